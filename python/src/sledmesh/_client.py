"""The client for asyncio. It defines every call, and the blocking client runs the same code."""

from collections.abc import AsyncGenerator, Callable, Iterable, Sequence
from datetime import datetime
from typing import Any, Self

import grpc
from google.protobuf.message import Message

from sledmesh import _events, pb
from sledmesh._conversation import AsyncConversation, Format
from sledmesh._failover import Cluster
from sledmesh._runtime import Asyncio, Runtime
from sledmesh._session import AsyncSession
from sledmesh._values import Seconds, duration, new_id, timestamp

DEFAULT_ADDRESS = "127.0.0.1:7400"
DEFAULT_TIMEOUT = 20.0

# The requests, besides those of Get and List calls, that are always safe to send again.
_REPEATABLE = (
    pb.CommitRequest,
    pb.ResolveStoryRequest,
    pb.ReportPresenceRequest,
    pb.CreateClaimRequest,
    pb.CheckPathsRequest,
    pb.WaitForWakeRequest,
    pb.SyncMessagesRequest,
    pb.SearchMessagesRequest,
    pb.RecallRequest,
)
_WAITING = (pb.WaitForWakeRequest, pb.AssemblePromptContextRequest)


class AsyncClient:
    """Calls a cluster from one event loop. Share it among the loop's tasks.

    It connects on first use. It stays with the first node that answers until that one stops
    answering or is retired, and retries in ways that neither lose nor repeat an event.

    Args:
        address: HOST:PORT of one or more nodes of a cluster, as a list or with commas.
        token: A bearer token, which is sent with every call.
        tls: True for TLS that trusts the usual authorities, or the result of `grpc.ssl_channel_credentials`.
        timeout: How long a call may take, retries included. Each call can set its own; `math.inf` is no limit.
    """

    _runtime: Runtime = Asyncio()

    def __init__(
        self,
        address: str | Sequence[str] = DEFAULT_ADDRESS,
        *,
        token: str | None = None,
        tls: bool | grpc.ChannelCredentials = False,
        timeout: Seconds = DEFAULT_TIMEOUT,
    ) -> None:
        self._cluster = Cluster(self._runtime, address, token, tls, timeout)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        """End the connections. Calls in progress fail with the code CANCELLED."""
        await self._cluster.close()

    def session(self, session: str, *, cursor: str = "") -> AsyncSession:
        """Return a handle on a session. `cursor` is one that an earlier handle had, or "start"."""
        return AsyncSession(self._cluster, session, cursor)

    def conversation(self, session: str, *, format: Format, model: str = "", strict: bool = False) -> AsyncConversation:
        """Return a handle on a session's transcript. With `strict`, a call fails rather than let it branch."""
        return AsyncConversation(self._cluster, session, format, model, strict)

    async def node(self, *, timeout: Seconds | None = None) -> pb.GetNodeResponse:
        """Describe the node in use. Unlike other calls, it raises Unavailable at once if every address refuses."""
        return await self._cluster.describe(self._cluster.deadline(timeout))

    async def log(
        self,
        story: str,
        *,
        to: str = "",
        from_: str = "",
        label: str = "",
        note: str = "",
        project: str = "",
        session: str = "",
        agent: str = "",
        time: datetime | None = None,
        idempotency_key: str = "",
        sled: str = "",
        copies: int = 1,
        request_id: str = "",
        timeout: Seconds | None = None,
    ) -> pb.AppendEventsResponse:
        """Log one event, as `append` does. Without `to` it is a note, and the story stays in its stage.

        Args:
            session: The session that caused the event, which by default is not told of it.
            time: When it happened. Default: now.
            idempotency_key: Logging a key again adds nothing. It holds in one sled's log, so set `sled` too.
        """
        event = pb.Event(
            story=story,
            to_stage=to,
            from_stage=from_,
            label=label,
            note=note,
            project=project,
            session=session,
            agent=agent,
            time=timestamp(time),
            idempotency_key=idempotency_key,
        )
        return await self.append([event], sled=sled, copies=copies, request_id=request_id, timeout=timeout)

    async def append(
        self,
        events: Iterable[pb.Event],
        *,
        sled: str = "",
        copies: int = 1,
        request_id: str = "",
        timeout: Seconds | None = None,
    ) -> pb.AppendEventsResponse:
        """Log up to 10,000 events, all or none, and return when they are on disk. Retries never log them twice.

        Once an attempt may have reached a sled, the call waits for that sled and tries no other. If time
        runs out first, it raises OutcomeUnknown.

        Args:
            sled: The sled whose log gets them. Default: the node in use.
            copies: Return only when this many members hold them.
        """
        request = pb.AppendEventsRequest(events=events, sled=sled, copies=copies, request_id=request_id or new_id())
        return await _events.append(self._cluster, request, self._cluster.deadline(timeout))

    def events(
        self,
        scope: str = "",
        *,
        since: datetime | None = None,
        search: str = "",
        tail: int = 0,
        on_expired: Callable[[int], object] | None = None,
        timeout: Seconds | None = None,
    ) -> AsyncGenerator[pb.Event, None]:
        """Yield the events in a scope, oldest first.

        Args:
            tail: Keep only the last so many.
            on_expired: Called with the number of events, wherever the list passes over some that have expired.
        """
        request = pb.ListEventsRequest(scope=scope, since=timestamp(since), search=search, tail=tail)
        return self._cluster.pages(request, "events", timeout, on_expired)

    def watch(
        self, scope: str = "", *, cursor: str = "", tail: int | None = None
    ) -> AsyncGenerator[pb.WatchEventsResponse, None]:
        """Yield batches of events as they arrive, each with its `cursor`. The first comes at once, even if empty.

        When its node goes away it resumes on another, with no gap and no repeat. It has no timeout.
        A batch's `expired` counts the events before it that the retention policy removed before they were read.

        Args:
            cursor: Resume after an earlier batch.
            tail: Without a cursor, look back over only this many of each sled's events. 0 starts now.
        """
        return _events.watch(self._cluster, pb.WatchEventsRequest(scope=scope, cursor=cursor, tail=tail))

    def stories(
        self,
        scope: str = "",
        *,
        stage: str = "",
        idle: Seconds | None = None,
        search: str = "",
        timeout: Seconds | None = None,
    ) -> AsyncGenerator[pb.Event, None]:
        """Yield each story's latest event, whose `to_stage` is the story's stage."""
        request = pb.ListStoriesRequest(scope=scope, stage=stage, idle=duration(idle), search=search)
        return self._cluster.pages(request, "stories", timeout)

    def claims(self, *, session: str = "", timeout: Seconds | None = None) -> AsyncGenerator[pb.Claim, None]:
        """Yield the claims that are held, by anyone or by one session."""
        return self._cluster.pages(pb.ListClaimsRequest(session=session), "claims", timeout)

    def mail(
        self, *, session: str = "", undelivered: bool = False, timeout: Seconds | None = None
    ) -> AsyncGenerator[pb.Mail, None]:
        """Yield the cluster's mail, or that to and from one session, newest first. It marks none as told."""
        return self._cluster.pages(pb.ListMailRequest(session=session, undelivered=undelivered), "mail", timeout)

    async def call(self, request: Message, *, timeout: Seconds | None = None) -> Any:
        """Make any call of the API that has one reply. The type of the request says which.

        A call that may have reached a node is repeated only if that is always safe, as for a Get or a List.
        """
        wait = request.wait.ToNanoseconds() / 1e9 if isinstance(request, _WAITING) else 0
        deadline = self._cluster.deadline(timeout, wait)
        if type(request).__name__.startswith(("Get", "List")) or isinstance(request, _REPEATABLE):
            return await self._cluster.repeat(request, deadline, strict=getattr(request, "strict", False))
        return await self._cluster.once(request, deadline)
