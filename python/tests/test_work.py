import asyncio

import pytest

import sledmesh
from nodes import eventually
from sledmesh import pb


def holders(client):
    return [(claim.session, claim.story, list(claim.paths)) for claim in client.claims()]


def test_a_claim_keeps_others_out_until_its_block_ends(client):
    client.log("42", project="web", to="backlog")
    client.call(pb.UpdateBriefRequest(story="42", session="pm", text="Use passkeys.\n"))
    with client.session("ann").claim("42", paths="src/**", repository="r") as claim:
        assert (claim.story, claim.grant.project, claim.brief.text, claim.held) == (
            "42",
            "web",
            "Use passkeys.\n",
            True,
        )
        assert holders(client) == [("ann", "42", ["src/**"])]
        with pytest.raises(sledmesh.Claimed, match="ann") as caught:
            with client.session("bob").claim(paths=["src/a.py"], repository="r"):
                pytest.fail("two sessions hold one path")
        assert caught.value.metadata["session"] == "ann"
    assert not claim.held and holders(client) == []


def test_a_claim_is_released_when_its_block_raises(client):
    with pytest.raises(KeyError), client.session("ann").claim("42"):
        raise KeyError
    assert holders(client) == []


def test_a_claim_outlives_its_ttl_and_its_node(connect, alpha, beta):
    client, other = connect(alpha, beta), connect(beta)
    with client.session("ann").claim("42", ttl=3) as claim:
        first = claim.grant
        eventually(lambda: holders(other))
        alpha.kill()
        eventually(lambda: claim.grant.expire_time.seconds > first.expire_time.seconds + 3)
        assert claim.grant.id == first.id and holders(other) == [("ann", "42", [])]
    assert holders(other) == []


@pytest.mark.parametrize("rival", [False, True])
def test_a_claim_released_by_force_is_lost_and_not_taken_again(client, rival):
    with pytest.raises(sledmesh.ClaimLost, match="the claim on 42 has ended: (it was released|.*bob)"):
        with client.session("ann").claim("42", ttl=3) as claim:
            client.call(pb.ReleaseClaimsRequest(story="42", force=True))
            if rival:
                client.call(pb.CreateClaimRequest(session="bob", story="42"))
            eventually(lambda: not claim.held)
    assert holders(client) == [("bob", "42", [])] * rival
    with pytest.raises(sledmesh.ClaimLost):
        claim.check()


def test_a_loss_that_no_renewal_saw_is_raised_at_the_end(client):
    with pytest.raises(sledmesh.ClaimLost), client.session("ann").claim("42"):
        client.call(pb.ReleaseClaimsRequest(story="42", force=True))


def test_a_release_whose_reply_is_lost_is_no_loss(connect, proxy):
    client = connect(proxy)
    with client.session("ann").claim("42") as claim:
        proxy.lose_reply(claim.grant.id)
    assert proxy.lost == 1 and holders(client) == []


def test_a_claim_that_cannot_be_renewed_is_not_held_past_its_ttl(connect, alpha):
    with pytest.raises(sledmesh.ClaimLost, match="not renewed in time"):
        with connect(alpha, timeout=1).session("ann").claim("42", ttl=2) as claim:
            alpha.kill()
            eventually(lambda: not claim.held)


def test_a_strict_claim_is_refused_while_the_home_is_down(connect, alpha, beta):
    connect(alpha).call(pb.CreateClaimRequest(session="bob", story="41"))
    client = connect(beta)
    eventually(lambda: holders(client))
    alpha.kill()
    with pytest.raises(sledmesh.Unavailable) as caught, client.session("ann").claim("42", strict=True):
        pytest.fail("it was granted")
    assert caught.value.reason == "HOME_UNREACHABLE"


def test_a_cancelled_task_releases_its_claim(alpha, loop):
    async def main():
        async with sledmesh.AsyncClient(alpha.address) as client:
            claimed = asyncio.Event()

            async def work():
                async with client.session("ann").claim("42"):
                    claimed.set()
                    await asyncio.Event().wait()

            task = asyncio.create_task(work())
            await claimed.wait()
            task.cancel()
            await asyncio.wait([task])
            return task.cancelled(), [claim async for claim in client.claims()]

    assert asyncio.run_coroutine_threadsafe(main(), loop).result() == (True, [])


def test_claim_next_takes_one_story_though_its_reply_is_lost(connect, proxy):
    client = connect(proxy)
    for story in "12":
        client.log(story, project="web", to="backlog")
    proxy.lose_reply("backlog")
    with client.session("ann").claim_next("backlog", to="coding", ttl=3) as claim:
        first = claim.grant
        eventually(lambda: claim.grant.expire_time != first.expire_time)
        assert (proxy.lost, holders(client)) == (1, [("ann", "1", [])])
    assert [story.to_stage for story in client.stories()] == ["coding", "backlog"]
    with client.session("ann").claim_next("qa") as claim:
        assert claim is None


def test_mail_is_sent_once_though_its_node_is_killed_in_mid_call(connect, proxy, alpha, beta):
    client = connect(proxy, beta, timeout=90)
    bob = client.session("bob")
    bob.next()
    proxy.lose_reply("The API is merged.", then=lambda: (alpha.kill(), alpha.start()))
    sent = client.session("ann").send_mail("bob", "The API is merged.", wake=False)
    assert proxy.lost == 1 and sent.no_wake

    assert [(event.mail_id, event.note) for event in bob.next(wait=30).events] == [(sent.id, "The API is merged.")]
    assert bob.send_mail("ann", "Thanks.", reply_to=sent.id).reply_to == sent.id
    assert [mail.text for mail in client.mail(session="ann")] == ["Thanks.", "The API is merged."]
    with pytest.raises(sledmesh.NotFound, match="nobody"):
        bob.send_mail("nobody", "Hello?")


def test_mail_that_one_sled_may_hold_goes_to_no_other(connect, proxy, alpha, beta):
    connect(beta).session("bob").next()
    eventually(lambda: connect(alpha).call(pb.ListSessionsRequest()).sessions)
    proxy.lose_reply("Hello.", then=alpha.kill)
    with pytest.raises(sledmesh.DeadlineExceeded, match='sled "alpha" may have served the call'):
        connect(proxy, beta).session("ann").send_mail("bob", "Hello.", timeout=3)
    assert not [mail for mail in connect(beta).mail() if mail.id.startswith("beta")]
