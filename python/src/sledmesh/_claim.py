"""A claim that is renewed for as long as a block of code runs."""

import contextlib
from collections.abc import AsyncIterator

from sledmesh import pb
from sledmesh._errors import Claimed, ClaimLost, Error, NotFound
from sledmesh._failover import Cluster, Deadline, Target, logger

DEFAULT_TTL = 15 * 60.0
_RENEWALS_PER_TTL = 3


class Claim:
    """A session's hold on a story, some paths, or both.

    Attributes:
        grant: The latest grant, with its id, story, paths, fencing number and whether it is provisional.
        brief: The story's brief as it was when the claim was granted. Its text is "" if there is none.
    """

    def __init__(self, grant: pb.Claim, brief: pb.Brief, expiry: Deadline) -> None:
        self.grant = grant
        self.brief = brief
        self._expiry = expiry
        self._ended = ""  # why the claim holds nothing, once that is final
        self._renewal_error = "no renewal has been answered"

    @property
    def story(self) -> str:
        """The story's name without its project, or "" for a claim on paths alone."""
        return self.grant.story

    @property
    def held(self) -> bool:
        """Whether the last renewal found the claim intact, and is less than its ttl ago. It calls no node."""
        return not self._why_not_held()

    def check(self) -> None:
        """Raise ClaimLost unless the claim is held. Call it before a step that only the holder may take."""
        if why := self._why_not_held():
            raise self._lost(why)

    def _why_not_held(self) -> str:
        if self._ended or self._expiry.left():
            return self._ended
        return f"it was not renewed in time: {self._renewal_error}"

    def _lost(self, why: str) -> ClaimLost:
        return ClaimLost(f"the claim on {self.grant.story or ', '.join(self.grant.paths)} has ended: {why}")


class _Keeper:
    """Renews one claim until it is told to stop, and releases it."""

    def __init__(self, cluster: Cluster, claim: Claim, renewal: pb.CreateClaimRequest, ttl: float) -> None:
        self._cluster = cluster
        self._claim = claim
        self._renewal = renewal
        self._ttl = ttl
        self.stop = cluster.runtime.flag()

    async def renew_until_stopped(self) -> None:
        claim = self._claim
        interval = self._ttl / _RENEWALS_PER_TTL
        least_pause = min(interval / 4, 5)  # after a renewal that failed, the next one is overdue
        while not claim._ended:
            age = self._ttl - claim._expiry.left()
            await self.stop.wait(max(interval - age, least_pause))
            if self.stop.is_set() or self._cluster.closed:
                return
            try:
                await self._renew()
            except Claimed as error:
                claim._ended = str(error)
            except Error as error:
                claim._renewal_error = str(error)
                logger.warning("claim %s was not renewed: %s", claim.grant.id, error)

    async def _renew(self) -> None:
        expiry = Deadline(self._ttl)  # the node starts its count later, so this one ends first
        reply: pb.CreateClaimResponse = await self._cluster.repeat(self._renewal, self._cluster.deadline(None))
        if reply.claim.id == self._claim.grant.id:
            self._claim.grant = reply.claim
            self._claim._expiry = expiry
        else:
            # The renewal has made a new claim, which would undo a release by force.
            self._claim._ended = "it was released, or it lapsed and another session held it"
            await self.release(reply.claim.id)

    async def release(self, claim_id: str) -> bool:
        """Release a claim. Return False if it certainly held nothing any more."""
        request = pb.ReleaseClaimsRequest(session=self._renewal.session, id=claim_id)
        attempts = 0

        async def attempt(target: Target) -> pb.ReleaseClaimsResponse:
            nonlocal attempts
            attempts += 1
            reply: pb.ReleaseClaimsResponse = await target.call(request)
            return reply

        try:
            reply = await self._cluster.retry(attempt, self._cluster.deadline(None), fresh=True)
        except NotFound:
            return attempts > 1  # an earlier attempt may have released it
        except Error as error:
            logger.warning("claim %s was not released, and will lapse: %s", claim_id, error)
            return True
        return all(claim.state != pb.CLAIM_STATE_CONTESTED for claim in reply.claims)


@contextlib.asynccontextmanager
async def keep(cluster: Cluster, claim: Claim, renewal: pb.CreateClaimRequest, ttl: float) -> AsyncIterator[Claim]:
    """Renew a claim during a block and then release it. A block that ends normally learns of a loss by ClaimLost."""
    keeper = _Keeper(cluster, claim, renewal, ttl)
    join = cluster.runtime.spawn(keeper.renew_until_stopped())
    try:
        yield claim
    finally:
        keeper.stop.set()
        await join()  # a renewal that came after the release would claim it again
        why = claim._why_not_held()
        claim._ended = why or "its block has ended"
        existed = await keeper.release(claim.grant.id)
    if why or not existed:
        raise claim._lost(why or "it was released, or another session won it")
