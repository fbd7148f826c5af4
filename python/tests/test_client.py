import asyncio
import inspect
import logging
import math
import pickle
import re
import subprocess
import sys
from pathlib import Path

import grpc
import pytest
import trustme

import sledmesh
from nodes import eventually
from sledmesh import pb

ROOT = Path(__file__).parents[2]


def test_the_example_is_told_each_event_once(alpha):
    alpha.ctl("log", "41_signup", "--to", "qa")
    own = "alpha 42_login: backlog -> coding (DepsMet)\n</system-reminder>\nNothing is new.\n"
    for earlier in ("alpha 41_signup: -> qa\n", ""):
        command = [sys.executable, ROOT / "examples/python/example.py", alpha.address, "s"]
        out = subprocess.run(command, env={}, capture_output=True, text=True, check=True).stdout
        assert re.sub(r"(?m)^\S+Z ", "", out) == "<system-reminder>\n" + earlier + own


@pytest.mark.parametrize("name", ["Client", "Session", "Conversation"])
def test_both_clients_have_the_same_methods_with_the_same_parameters(name):
    def methods(kind):
        public = inspect.getmembers(kind, inspect.isfunction)
        return {name: inspect.signature(method).parameters for name, method in public if name[0] != "_"}

    assert methods(getattr(sledmesh, name)) == methods(getattr(sledmesh, "Async" + name))


def test_pb_has_the_messages_of_every_proto():
    protos = "".join(path.read_text() for path in ROOT.glob("proto/sledmesh/v1/*.proto"))
    names = re.findall(r"(?m)^(?:message|enum) (\w+)", protos)
    assert names and [name for name in names if not hasattr(pb, name)] == []


def test_an_error_has_the_nodes_message_and_details(client):
    with pytest.raises(sledmesh.InvalidArgument) as caught:
        client.log("")
    for error in (caught.value, pickle.loads(pickle.dumps(caught.value))):
        assert str(error) == "events[0].story: is empty; every event needs a story"
        assert (error.code, error.field) == (grpc.StatusCode.INVALID_ARGUMENT, "events[0].story")


@pytest.mark.parametrize(
    "address", ["", "localhost", "http://localhost:7400", "localhost:", "::1:7400", "localhost:99999"]
)
def test_a_bad_address_is_refused(connect, address):
    with pytest.raises(sledmesh.InvalidArgument, match="is not HOST:PORT"):
        connect(address)


def test_bad_options_are_refused(connect):
    with pytest.raises(sledmesh.InvalidArgument, match="no address"):
        connect()
    with pytest.raises(sledmesh.InvalidArgument, match="token holds a space"):
        connect("127.0.0.1:7400", token="Bearer abc")
    with pytest.raises(TypeError, match="ssl_channel_credentials"):
        connect("127.0.0.1:7400", tls="ca.pem")
    for timeout in (0, -1, math.nan):
        with pytest.raises(sledmesh.InvalidArgument, match="timeout"):
            connect("127.0.0.1:7400", timeout=timeout)


def test_addresses_can_be_one_string_and_loopback_takes_no_proxy(connect, start, alpha, monkeypatch):
    dead = start("dead")
    dead.kill()
    for name in ("grpc_proxy", "https_proxy", "http_proxy"):
        monkeypatch.setenv(name, f"http://{dead.address}")
    for name in ("no_grpc_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
    assert connect(f"{dead.address}, {alpha.address.replace('127.0.0.1', 'localhost')}").node().name == "alpha"


def test_with_no_node_errors_name_the_address(client, alpha):
    alpha.kill()
    with pytest.raises(sledmesh.Unavailable, match=f"no node answers: {alpha.address}: .*refused"):
        client.node()
    with pytest.raises(sledmesh.DeadlineExceeded, match=f"no node answers: {alpha.address}: .*refused"):
        client.log("42", timeout=1)


def test_closing_ends_the_calls_in_progress(client, background):
    watch = client.watch()
    next(watch)
    calls = [background(client.session("s").next, wait=600, timeout=math.inf), background(next, watch)]
    eventually(lambda: client.call(pb.ListSessionsRequest()).sessions)
    client.close()
    for call in [*calls, background(client.log, "42"), background(client.node)]:
        with pytest.raises(sledmesh.Error, match="the client is closed"):
            call.result(30)


def test_a_silent_node_is_passed_over(connect, alpha, beta):
    client = connect(alpha, beta)
    client.node()
    alpha.freeze()
    assert client.log("42").sled == "beta"


def test_calls_leave_a_node_that_freezes_in_mid_call(connect, alpha, beta, background):
    watch = connect(alpha, beta).watch()
    next(watch)
    alpha.freeze()
    beta.ctl("log", "42", "--to", "qa")
    assert background(eventually, lambda: next(watch).events).result(40)[0].story == "42"
    watch.close()


def test_any_read_is_repeated_and_no_other_call(connect, proxy):
    client = connect(proxy)
    proxy.lose_reply("planner")
    with pytest.raises(sledmesh.Unavailable):
        client.call(pb.UpdateMemoryRequest(session="planner", blocks=[pb.Block(name="style", text="short")]))
    proxy.lose_reply("planner")
    assert client.call(pb.GetMemoryRequest(session="planner")).blocks[0].text == "short"
    assert proxy.lost == 2
    with pytest.raises(TypeError, match="WatchEventsRequest is not the request of a call with one reply"):
        client.call(pb.WatchEventsRequest())


def test_the_token_is_sent_over_tls(connect, start, tmp_path):
    authority = trustme.CA()
    certificate = authority.issue_cert("127.0.0.1")
    certificate.cert_chain_pems[0].write_to_path(tmp_path / "cert")
    certificate.private_key_pem.write_to_path(tmp_path / "key")
    flags = ["--tls-cert-file", tmp_path / "cert", "--tls-key-file", tmp_path / "key"]
    node = start("alpha", *flags, "--admin-token-file", tmp_path / "token")
    tls = grpc.ssl_channel_credentials(authority.cert_pem.bytes())
    token = (tmp_path / "token").read_text()

    client = connect(node, tls=tls, token=token)
    client.log("42")
    assert next(client.watch()).events[0].story == "42"
    with pytest.raises(sledmesh.Error, match="token") as caught:
        connect(node, tls=tls).log("43")
    assert caught.value.code == grpc.StatusCode.UNAUTHENTICATED
    with pytest.raises(sledmesh.Unavailable, match="(?i)certificate"):
        connect(node, tls=True, token=token).node()


def test_a_call_past_its_tokens_rate_waits_unless_time_would_run_out(connect, start, tmp_path, caplog):
    node = start("alpha", "--admin-token-file", tmp_path / "token")
    token = node.ctl("--token-file", tmp_path / "token", "token", "create", "ci", "--role", "write", "--rate", "1")
    client = connect(node, token=token)
    with caplog.at_level(logging.DEBUG, "sledmesh"):
        assert [client.log("42").results[0].seq for _ in range(3)] == [1, 2, 3]
    assert 1 <= len(caplog.messages) <= 4
    with pytest.raises(sledmesh.Error) as caught:
        client.log("42", timeout=0.4)
    assert caught.value.reason == "RATE_LIMITED" and caught.value.retry_delay > 0


def test_the_blocking_client_works_inside_an_event_loop(alpha):
    async def notebook():
        with sledmesh.Client(alpha.address) as client:
            client.log("42")
            return [event.story for event in client.events()], next(client.watch()).events[0].story

    assert asyncio.run(notebook()) == (["42"], "42")


def test_an_async_client_refuses_a_second_event_loop(alpha, loop):
    client = sledmesh.AsyncClient(alpha.address)
    asyncio.run_coroutine_threadsafe(client.node(), loop).result()
    with pytest.raises(RuntimeError, match="another event loop"):
        asyncio.run(client.node())
    asyncio.run_coroutine_threadsafe(client.close(), loop).result()
