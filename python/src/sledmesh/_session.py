"""What one agent does in the fleet: it reads what is new, claims work, and sends mail."""

import contextlib
from collections.abc import AsyncIterator, Sequence

from google.protobuf.field_mask_pb2 import FieldMask

from sledmesh import pb
from sledmesh._claim import DEFAULT_TTL, Claim, keep
from sledmesh._failover import Cluster, Deadline, Target, turn
from sledmesh._values import Seconds, Start, duration, new_id, seconds, start_of, strings


class AsyncSession:
    """A handle on one session, which the cluster makes on first use.

    Its first `next` resumes from the read positions that the cluster keeps. After that the handle
    carries its own cursor, and gets each event exactly once through any node. Keep one handle for
    each conversation: two that read the same id at once each get every event.
    """

    def __init__(self, cluster: Cluster, session: str, cursor: str) -> None:
        self.id = session
        self._cluster = cluster
        self._lock = cluster.runtime.lock()  # guards the rest
        self._cursor = cursor
        self._request_id = new_id()  # used again after a failed first call, whose reply may have been lost
        self._provisional = False  # the last reply's cursor may be behind the cluster's read positions

    @property
    def cursor(self) -> str:
        """Where the next call starts. Save it with the conversation, and pass it to `session` after a restart."""
        return self._cursor

    async def next(
        self,
        *,
        wait: Seconds = 0,
        peek: bool = False,
        start: Start | None = None,
        scope: str = "",
        digest: bool = False,
        max_bytes: int = 0,
        max_events: int = 0,
        text_only: bool = False,
        strict: bool = False,
        new_session: bool = False,
        timeout: Seconds | None = None,
    ) -> pb.AssemblePromptContextResponse:
        """Return the mail and events that the session has not been told of. `text` is a block for its next prompt.

        After an error, call it again: nothing was skipped.

        Args:
            wait: If nothing is new, wait this long for news: at most 10 minutes.
            peek: Stay in place until `commit` gets the reply's cursor.
            start: Where a new session begins. Default: with the first event ever logged.
            scope: A scope for this call, in place of the session's own.
            digest: Fold a backlog to each story's latest state.
            max_bytes: The most bytes of text. Default: 8,000.
            max_events: The most events. Default: as many as fit.
            text_only: Leave `lines` and `events` out of the reply.
            strict: Raise Unavailable rather than answer with `may_repeat`.
            new_session: The id is new, and no other node is using it. The session then needs no other member to start.
        """
        request = pb.AssemblePromptContextRequest(
            session=self.id,
            peek=peek,
            start=start_of(start),
            scope=scope,
            digest=digest,
            max_bytes=max_bytes,
            max_events=max_events,
            text_only=text_only,
            strict=strict,
            new_session=new_session,
            wait=duration(wait or None),
        )
        deadline = self._cluster.deadline(timeout, seconds(wait))
        waiting = Deadline(seconds(wait))

        async def attempt(target: Target) -> pb.AssemblePromptContextResponse:
            if seconds(wait) > 0:
                request.wait.FromNanoseconds(min(int(waiting.left() * 1e9), request.wait.ToNanoseconds()))
            reply: pb.AssemblePromptContextResponse = await target.call(request, strict=strict)
            return reply

        async with turn(self._lock, deadline):
            request.cursor = self._cursor
            if not self._cursor and not peek:
                request.request_id = self._request_id
            reply = await self._cluster.retry(attempt, deadline)
            self._provisional = reply.provisional
            if not peek:
                self._move_to(reply.cursor)
            return reply

    async def commit(self, cursor: str, *, timeout: Seconds | None = None) -> None:
        """Mark the events up to the cursor of a peek as told, and move the handle there."""
        deadline = self._cluster.deadline(timeout)
        async with turn(self._lock, deadline):
            await self._cluster.repeat(pb.CommitRequest(session=self.id, cursor=cursor), deadline)
            self._move_to(cursor)

    def _move_to(self, cursor: str) -> None:
        """A provisional cursor may be behind what the session has read elsewhere, so the next call goes without."""
        self._cursor = cursor
        if self._provisional:
            self._cursor = ""
            self._request_id = new_id()

    async def update(
        self,
        *,
        scope: str | None = None,
        persona: str | None = None,
        include_own_events: bool | None = None,
        new_session: bool = False,
        timeout: Seconds | None = None,
    ) -> pb.UpdateSessionResponse:
        """Change the settings that are given, and keep the others. An empty value restores a default.

        Args:
            new_session: As for `next`. Give it in the first call of a conversation that sledmesh builds prompts for.
        """
        given = {"scope": scope, "persona": persona, "include_own_events": include_own_events}
        request = pb.UpdateSessionRequest(
            session=self.id,
            settings=pb.SessionSettings(scope=scope, persona=persona, include_own_events=bool(include_own_events)),
            update_mask=FieldMask(paths=[name for name, value in given.items() if value is not None]),
            new_session=new_session,
        )
        reply: pb.UpdateSessionResponse = await self._cluster.once(request, self._cluster.deadline(timeout))
        return reply

    async def delete(self, *, timeout: Seconds | None = None) -> None:
        """Free the session's read positions, settings and transcript. The handle then starts a new session."""
        deadline = self._cluster.deadline(timeout)
        async with turn(self._lock, deadline):
            await self._cluster.once(pb.DeleteSessionRequest(session=self.id), deadline)
            self._cursor = ""
            self._request_id = new_id()

    async def send_mail(
        self,
        to: str,
        text: str,
        *,
        reply_to: str = "",
        wake: bool = True,
        project: str = "",
        request_id: str = "",
        timeout: Seconds | None = None,
    ) -> pb.Mail:
        """Send a message once, however often the call is retried. It heads the recipient's next block.

        Args:
            to: An agent's name, a session's id, or "story:NAME" for whoever holds that story.
            reply_to: The id of the message that this one answers.
            wake: Whether the message may start a turn in an idle agent.
            project: The project of a story in `to`.
        """
        request = pb.SendMailRequest(
            session=self.id,
            to=to,
            text=text,
            reply_to=reply_to,
            no_wake=not wake,
            project=project,
            request_id=request_id or new_id(),
        )
        reply: pb.SendMailResponse = await self._cluster.on_one_sled(request, self._cluster.deadline(timeout))
        return reply.mail

    @contextlib.asynccontextmanager
    async def claim(
        self,
        story: str = "",
        *,
        project: str = "",
        paths: str | Sequence[str] = (),
        repository: str = "",
        ttl: Seconds = DEFAULT_TTL,
        strict: bool = False,
        timeout: Seconds | None = None,
    ) -> AsyncIterator[Claim]:
        """Hold a story, some paths, or both for the length of a `with` block.

        It raises Claimed if another session holds any of that. The claim is renewed in the background
        and released at the end. If it was lost meanwhile, the end of the block raises ClaimLost.

        Args:
            paths: Globs, relative to the root of `repository`.
            ttl: How long the claim outlasts this process.
            strict: Raise Unavailable rather than take a provisional claim.
        """
        request = pb.CreateClaimRequest(
            session=self.id,
            story=story,
            project=project,
            paths=strings(paths),
            repository=repository,
            ttl=duration(ttl),
            strict=strict,
        )
        expiry = Deadline(seconds(ttl))
        reply: pb.CreateClaimResponse = await self._cluster.repeat(request, self._cluster.deadline(timeout))
        request.project = reply.claim.project  # a bare name could come to mean another project's story
        request.story = reply.claim.story
        async with keep(self._cluster, Claim(reply.claim, reply.brief, expiry), request, seconds(ttl)) as claim:
            yield claim

    @contextlib.asynccontextmanager
    async def claim_next(
        self,
        stage: str,
        *,
        to: str = "",
        project: str = "",
        ttl: Seconds = DEFAULT_TTL,
        strict: bool = False,
        timeout: Seconds | None = None,
    ) -> AsyncIterator[Claim | None]:
        """Like `claim`, for the free story that has waited longest in a stage. With no such story, it gives None.

        Args:
            to: If set, also log the story's move to this stage.
            project: Only this project's stories.
        """
        request = pb.ClaimNextRequest(
            session=self.id,
            stage=stage,
            to_stage=to,
            project=project,
            ttl=duration(ttl),
            strict=strict,
            request_id=new_id(),
        )
        expiry = Deadline(seconds(ttl))
        reply: pb.ClaimNextResponse = await self._cluster.on_one_sled(request, self._cluster.deadline(timeout))
        if not reply.HasField("claim"):
            yield None
            return
        renewal = pb.CreateClaimRequest(
            session=self.id, project=reply.claim.project, story=reply.claim.story, ttl=request.ttl, strict=strict
        )
        async with keep(self._cluster, Claim(reply.claim, reply.brief, expiry), renewal, seconds(ttl)) as claim:
            yield claim
