import asyncio
from datetime import timedelta

import pytest

import sledmesh
from nodes import eventually
from sledmesh import pb


def stories(reply):
    return [event.story for event in reply.events]


def test_a_session_whose_replies_are_lost_is_told_each_event_once(connect, proxy):
    client = connect(proxy)
    session = client.session("planner")
    for story in "123":
        client.log(story)
        proxy.lose_reply("planner")
        assert stories(session.next()) == [story]
    assert proxy.lost == 3
    assert session.next().text == client.session("planner").next().text == ""


def test_a_first_call_that_failed_can_be_made_again(connect, proxy, alpha):
    client = connect(proxy)
    client.log("42")
    session = client.session("planner")
    proxy.lose_reply("planner", then=alpha.kill)
    with pytest.raises(sledmesh.DeadlineExceeded):
        session.next(timeout=2)
    alpha.start()
    assert stories(session.next()) == ["42"]


def test_a_node_killed_in_mid_call_costs_no_event(connect, proxy, alpha, beta):
    client = connect(proxy, beta)
    session = client.session("planner")
    client.log("1", copies=2)
    assert stories(session.next()) == ["1"]
    client.log("2", copies=2)
    proxy.lose_reply("planner", then=alpha.kill)
    reply = session.next()
    assert (stories(reply), reply.may_repeat, proxy.lost) == (["2"], False, 1)
    assert session.next().text == ""


def test_a_wait_outlasts_the_clients_timeout_and_its_node(connect, alpha, beta, background):
    assert connect(alpha, timeout=1).session("idle").next(wait=timedelta(seconds=1.5)).text == ""

    client = connect(alpha, beta)
    session = client.session("planner")
    session.next()
    waiting = background(session.next, wait=60)
    eventually(waiting.running)
    alpha.kill()
    client.log("42")
    assert stories(waiting.result()) == ["42"]


def test_a_peek_moves_nothing_until_it_is_committed(client):
    client.log("42")
    session = client.session("planner")
    assert stories(session.next(peek=True)) == ["42"]
    again = session.next(peek=True)
    assert stories(again) == ["42"]
    session.commit(again.cursor)
    assert session.next().text == client.session("planner").next().text == ""


def test_a_saved_cursor_resumes_where_it_was_saved(client):
    session = client.session("planner")
    client.log("1")
    session.next()
    saved = session.cursor
    client.log("2")
    session.next()
    assert stories(client.session("planner", cursor=saved).next()) == ["2"]


def test_options_and_settings_reach_the_node(client):
    for story in ("a1", "a2", "b1"):
        client.log(story, to="qa")
    assert client.session("late").next(start="now").text == ""
    assert stories(client.session("slow").next(max_events=1)) == ["a1"]
    with pytest.raises(sledmesh.InvalidArgument, match="start"):
        client.session("late").next(start="yesterday")
    with pytest.raises(sledmesh.InvalidArgument, match="wait"):
        client.session("late").next(wait=601)

    session = client.session("narrow")
    session.update(scope="story:b*", include_own_events=True)
    settings = session.update(include_own_events=False).session.settings
    assert "story:b*" in settings.scope and not settings.include_own_events
    assert stories(session.next()) == ["b1"]
    session.delete()
    assert stories(session.next()) == ["a1", "a2", "b1"]


def test_away_from_its_home_a_strict_call_is_refused_and_another_is_flagged(connect, alpha, beta):
    connect(alpha).log("42", copies=2)
    connect(alpha).session("planner").next(max_bytes=100)
    other = connect(beta)
    eventually(lambda: other.call(pb.ListSessionsRequest()).sessions)
    alpha.kill()
    other.log("43")

    session = other.session("planner")
    with pytest.raises(sledmesh.Unavailable):
        session.next(strict=True)
    reply = session.next()
    assert reply.provisional and reply.may_repeat and "43" in stories(reply)
    assert session.cursor == ""


def test_threads_that_share_a_handle_share_out_the_events(client, background):
    client.append([pb.Event(story=str(n)) for n in range(24)])
    session = client.session("planner")
    calls = [background(session.next, max_events=3) for _ in range(8)]
    assert sorted(int(story) for call in calls for story in stories(call.result())) == list(range(24))


def test_a_cancelled_task_loses_no_event(alpha, loop):
    async def main():
        async with sledmesh.AsyncClient(alpha.address) as client:
            session = client.session("planner")
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(session.next(wait=60), 0.3)
            await client.log("42")
            return await session.next()

    assert stories(asyncio.run_coroutine_threadsafe(main(), loop).result()) == ["42"]


def test_a_session_that_is_said_to_be_new_starts_without_the_first_home(connect, alpha, beta):
    client = connect(beta)
    client.log("42")
    alpha.kill()
    assert client.session("unsaid").next().may_repeat
    assert stories(client.session("said").next(new_session=True, strict=True)) == ["42"]
    updated = client.session("updated")
    updated.update(scope="all", new_session=True)
    assert stories(updated.next(strict=True)) == ["42"]
