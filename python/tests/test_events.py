import contextlib
import threading
from datetime import UTC, datetime, timedelta, timezone

import grpc
import pytest

import sledmesh
from nodes import eventually
from sledmesh import pb


def logged(client):
    return [(event.sled, event.story) for event in client.events()]


def take(watch, count):
    stories = []
    while len(stories) < count:
        stories += [event.story for event in next(watch).events]
    return stories


def test_an_event_keeps_every_field(client):
    when = datetime(2026, 3, 2, 10, 14, 7, tzinfo=timezone(timedelta(hours=1)))
    texts = dict(label="DepsMet", note="é\n<b>", project="web", session="s", agent="ann", idempotency_key="k")
    assert client.log("42", from_="coding", to="qa", time=when, **texts).results[0].seq == 1
    assert client.log("42", from_="coding", to="qa", time=when, **texts).results[0].duplicate

    [event] = client.events()
    assert {name: getattr(event, name) for name in texts} == texts
    assert (event.from_stage, event.to_stage, event.time.ToDatetime(UTC)) == ("coding", "qa", when)


def test_lists_follow_every_page_and_take_filters(client):
    names = [f"s{n:04}" for n in range(1203)]
    client.append(pb.Event(story=name, to_stage="qa" if name.endswith("7") else "coding") for name in names)
    assert [event.story for event in client.events()] == names
    assert [event.story for event in client.events("story:s000?", tail=2)] == ["s0008", "s0009"]
    assert [event.story for event in client.events(search="S1202")] == ["s1202"]
    assert not list(client.events(since=datetime.now() + timedelta(minutes=5)))
    assert [event.story for event in client.stories()] == names
    assert [event.story for event in client.stories(stage="qa")] == names[7::10]
    assert not list(client.stories(idle=timedelta(hours=1)))


def test_an_append_whose_reply_is_lost_is_logged_once_in_the_same_log(connect, proxy, beta):
    proxy.lose_reply("42_login")
    assert connect(proxy, beta).log("42_login", copies=2).sled == "alpha"
    assert proxy.lost == 1
    assert logged(connect(beta)) == [("alpha", "42_login")]


def test_an_append_waits_for_a_sled_killed_mid_call_while_new_ones_move_on(connect, proxy, alpha, beta, background):
    client = connect(proxy, beta, timeout=90)
    killed = threading.Event()
    proxy.lose_reply("42_login", then=lambda: (alpha.kill(), killed.set()))
    waiting = background(client.log, "42_login")
    assert killed.wait(60)

    assert client.log("43_search").sled == "beta"
    assert not waiting.done()
    alpha.start()
    assert waiting.result().sled == "alpha"
    eventually(lambda: len(logged(client)) >= 2)
    assert sorted(logged(client)) == [("alpha", "42_login"), ("beta", "43_search")]


def test_an_append_that_gives_up_says_how_to_repeat_it(connect, proxy, alpha):
    client = connect(proxy)
    client.node()
    proxy.lose_reply("42_login", then=alpha.kill)
    with pytest.raises(sledmesh.OutcomeUnknown, match='sled "alpha" may or may not have logged') as caught:
        client.log("42_login", timeout=2)
    assert caught.value.code == grpc.StatusCode.DEADLINE_EXCEEDED

    alpha.start()
    client.log("42_login", **caught.value.metadata)
    assert logged(client) == [("alpha", "42_login")]


def test_an_append_after_an_idle_node_died_goes_to_the_next(connect, alpha, beta):
    client = connect(alpha, beta)
    assert client.log("1").sled == "alpha"
    alpha.kill()
    assert client.log("2").sled == "beta"
    alpha.start()
    assert client.log("3").sled == "beta"


def test_another_node_on_the_same_address_gets_the_next_append(connect, proxy, alpha, beta):
    client = connect(proxy)
    assert client.log("1").sled == "alpha"
    proxy.node = beta
    alpha.kill()
    assert client.log("2").sled == "beta"


def test_killing_each_node_under_load_loses_and_repeats_nothing(connect, alpha, beta, background):
    client = connect(alpha, beta, timeout=90)
    session = client.session("reader")
    session.next()
    stop = threading.Event()
    acknowledged, told = [], []

    def write(writer):
        for n in range(100_000):
            if stop.is_set():
                return
            client.log(f"{writer}-{n}")
            acknowledged.append(f"{writer}-{n}")

    def read():
        while not stop.is_set():
            told.extend(event.story for event in session.next(wait=0.1).events)

    def progress():
        goal = len(acknowledged) + 40
        eventually(lambda: len(acknowledged) > goal)

    work = [background(write, writer) for writer in "abc"] + [background(read)]
    try:
        for node in (alpha, beta, alpha):
            progress()
            node.kill()
            node.start()
        progress()
    finally:
        stop.set()
    for future in work:
        future.result()

    eventually(lambda: told.extend(event.story for event in session.next().events) or len(told) >= len(acknowledged))
    assert sorted(told) == sorted(acknowledged) == sorted(story for _, story in logged(client))


@pytest.mark.parametrize("end", ["kill", "stop"])
def test_a_watch_resumes_on_another_node_with_no_gap_or_repeat(connect, alpha, beta, end):
    client = connect(alpha, beta)
    client.log("before", copies=2)
    with contextlib.closing(client.watch("story:s*", tail=0)) as watch:
        assert not next(watch).events
        client.log("s1", copies=2)
        assert take(watch, 1) == ["s1"]
        getattr(alpha, end)()
        for story in ("s2", "other", "s3"):
            client.log(story)
        assert take(watch, 2) == ["s2", "s3"]


def test_a_watch_ends_with_a_refusal(client):
    with pytest.raises(sledmesh.InvalidArgument, match="scope"):
        next(client.watch("colour:red"))


def test_every_call_leaves_a_node_that_is_retired_and_still_runs(connect, alpha, beta):
    writer, reader, watcher = (connect(beta, alpha) for _ in range(3))
    session = reader.session("s")
    session.next()
    assert writer.node().name == "beta"
    with contextlib.closing(watcher.watch()) as watch:
        next(watch)
        alpha.ctl("retire", "beta")
        eventually(lambda: connect(beta).node().retired)

        assert writer.log("42").sled == "alpha"
        assert take(watch, 1) == ["42"]
    assert [event.story for event in eventually(lambda: session.next().events)] == ["42"]


def test_a_list_and_a_block_say_how_many_events_have_expired(client):
    client.log("seen", to="qa")
    session = client.session("s")
    session.next()
    client.log("missed", to="qa")
    client.call(pb.SetRetentionRequest(policy=pb.RetentionPolicy(events=timedelta(seconds=1))))
    eventually(lambda: not logged(client))
    counts = []
    assert list(client.events(on_expired=counts.append)) == []
    assert (counts, session.next().expired) == ([2], 1)
