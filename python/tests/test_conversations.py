import base64
import json

import anthropic.types
import grpc
import openai.types.chat
import pytest

import sledmesh
from nodes import eventually
from sledmesh import pb


def user(text):
    return {"role": "user", "content": text}


def assistant(text):
    return {"role": "assistant", "content": text}


def texts(chat, **options):
    return [message["content"] for message in json.loads(chat.build(**options).body)["messages"]]


def conversation(client, **options):
    return client.conversation("helper", format="openai-chat", model="gpt-5", **options)


def test_a_loop_takes_the_objects_of_openais_package(client):
    message = {"role": "assistant", "content": "Nöne."}
    usage = {"prompt_tokens": 2000, "completion_tokens": 2, "total_tokens": 2002}
    reply = openai.types.chat.ChatCompletion(
        id="r1",
        created=1,
        model="gpt-5",
        object="chat.completion",
        choices=[{"index": 0, "finish_reason": "stop", "message": message}],
        usage={**usage, "prompt_tokens_details": {"cached_tokens": 1500}},
    )
    client.log("42_login", to="qa")
    chat = conversation(client)
    chat.append(user("Which stories are blocked?"))
    body = json.loads(chat.build(params={"temperature": 0}, context={"branch": "on main"}).body)
    assert (body["model"], body["temperature"]) == ("gpt-5", 0)
    assert "42_login" in str(body) and "on main" in str(body)

    chat.append(reply)
    verdict = chat.report(reply)
    assert (verdict.read_tokens, verdict.uncached_tokens) == (1500, 500)
    assert chat.report(reply).duplicate
    assert json.loads(list(chat.messages())[-1].json) == message


def test_a_message_can_hold_the_objects_of_anthropics_package_and_be_built_in_another_format(client):
    chat = client.conversation("helper", format="anthropic", model="claude-opus-4-5")
    chat.append([user("Hello."), assistant([anthropic.types.TextBlock(type="text", text="Hi.")]), user("Bye.")])
    assert texts(chat, format="openai-chat", model="gpt-5") == ["Hello.", "Hi.", "Bye."]


def test_text_bytes_and_lone_surrogates_are_stored_and_bad_messages_are_not(client):
    chat = conversation(client)
    chat.append('{"role":"user","content":"a"}')
    chat.append('{"role":"assistant","content":"é"}'.encode())
    chat.append(user("file\udcff"), provenance="scaffolding")
    with pytest.raises(sledmesh.InvalidArgument, match='unknown role "robot"'):
        chat.append({"role": "robot", "content": "b"})
    with pytest.raises(TypeError, match="a set cannot be written as JSON"):
        chat.append(user({"b"}))
    stored = [(json.loads(message.json)["content"], message.provenance) for message in chat.messages()]
    assert stored == [("a", "user"), ("é", "model"), ("file\udcff", "scaffolding")]


def test_a_reply_can_be_larger_than_4_mib(client):
    one_pixel = b"GIF89a\1\0\1\0\x80\0\0\0\0\0\0\0\0,\0\0\0\0\1\0\1\0\0\2\2D\1\0;"
    url = "data:image/gif;base64," + base64.b64encode(one_pixel + bytes(5 << 20)).decode()
    chat = conversation(client)
    chat.append(user([{"type": "image_url", "image_url": {"url": url}}]))
    assert url in chat.build().body and url in next(chat.messages()).json


def test_calls_whose_replies_are_lost_count_once(connect, proxy):
    client = connect(proxy)
    chat = conversation(client)
    client.log("42_login", to="qa")
    proxy.lose_reply("helper")
    chat.append(user("a"))
    proxy.lose_reply("helper")
    assert [text.count("42_login") for text in texts(chat)] == [0, 1]
    proxy.lose_reply("helper")
    chat.report({"prompt_tokens": 100})
    assert proxy.lost == 3 and len(client.call(pb.ListUsageRequest(session="helper")).entries) == 1


def test_a_node_that_takes_over_is_sent_the_messages_that_it_lacks(connect, alpha, beta):
    chat = conversation(connect(alpha, beta))
    beta.stop()
    chat.append(user("a"))
    chat.append(assistant("b"))
    chat.append(user("c"))
    alpha.kill()
    beta.start()
    assert texts(chat) == ["a", "b", "c"]
    assert chat.append(assistant("d")).position == 4


def test_a_strict_conversation_is_refused_while_its_home_is_down(connect, alpha, beta):
    chat = conversation(connect(alpha, beta), strict=True)
    chat.append(user("a"))
    eventually(lambda: connect(beta).call(pb.ListSessionsRequest()).sessions)
    alpha.kill()
    with pytest.raises(sledmesh.Unavailable):
        chat.append(assistant("b"))


def test_a_second_writer_makes_an_append_fail(client):
    chat = conversation(client)
    chat.append(user("a"))
    conversation(client).append(assistant("b"))
    with pytest.raises(sledmesh.Error) as caught:
        chat.append(assistant("c"))
    assert caught.value.code == grpc.StatusCode.ABORTED


def test_sync_stores_what_is_new_and_rewinds_to_an_edit(connect, proxy):
    chat = conversation(connect(proxy))
    chat.append(user("a"))
    reply = chat.sync([user("a"), assistant("b"), user("c")])
    assert (reply.kept, reply.added) == (1, 2)
    proxy.lose_reply("helper")
    chat.sync([user("a"), assistant("edited")])
    chat.append(user("d"))
    assert (texts(chat), proxy.lost) == (["a", "edited", "d"], 1)


def test_a_build_with_a_history_holds_it_on_a_node_that_lacks_it(connect, alpha, beta):
    chat = conversation(connect(alpha, beta))
    history = [user("a"), assistant("b"), user("c")]
    beta.stop()
    assert texts(chat, history=history, preview=True) == ["a", "b", "c"]
    assert chat.append(history[0]).position == 1
    chat.sync(history)
    alpha.kill()
    beta.start()
    with pytest.raises(sledmesh.FailedPrecondition):
        chat.build()
    assert texts(chat, history=history) == ["a", "b", "c"]
    assert chat.append(assistant("d")).position == 4


def test_search_and_recall_find_what_a_summary_replaced(client):
    chat = conversation(client)
    chat.append([user("The password hint is zebra."), assistant("Noted. " * 400), user("Go on."), assistant("Yes.")])
    chat.append(user("And now?"))
    assert chat.compact(summary="We talked.", through=2).compacted
    body = json.loads(chat.build(recall=True).body)
    assert "zebra" not in str(body) and body["tools"][0]["function"]["name"] == "recall"

    assert [match.message.number for match in chat.search("ZEBRA hint")] == [1]
    assert "The password hint is zebra." in chat.recall({"query": "zebra"})


def test_a_reported_request_shows_where_the_prefix_changed(client):
    chat = conversation(client)
    for clock, read in [("09:00", 0), ("09:00", 8000), ("09:02", 0)]:
        request = {"messages": [{"role": "system", "content": f"It is {clock}."}, user("a")]}
        verdict = chat.report(
            {"prompt_tokens": 8100, "prompt_tokens_details": {"cached_tokens": read}}, request=request
        )
    assert verdict.warnings[0].cause == "prefix_changed" and "system prompt" in verdict.warnings[0].difference
