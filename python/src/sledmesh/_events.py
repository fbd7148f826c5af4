"""Logs events once, and follows the log from node to node."""

import contextlib
import math
from collections.abc import AsyncGenerator

from grpc import StatusCode

from sledmesh import pb
from sledmesh._errors import Error, FailedPrecondition, OutcomeUnknown, Unavailable
from sledmesh._failover import Cluster, Deadline, Target, interrupted

_Stream = AsyncGenerator[pb.WatchEventsResponse, None]

_RESUME_PAUSE = 0.1


async def append(cluster: Cluster, request: pb.AppendEventsRequest, deadline: Deadline) -> pb.AppendEventsResponse:
    """Log a batch once. A request id holds in one log, so once a sled may have the batch, no other gets it."""
    named = request.sled.strip()
    reached = False

    async def attempt(target: Target) -> pb.AppendEventsResponse:
        nonlocal reached
        if not reached:
            # The sled is always named, in case another node has taken over the address.
            request.sled = named or target.info.name
        try:
            reply: pb.AppendEventsResponse = await target.call(request)
        except Error as error:
            if isinstance(error, FailedPrecondition) and await cluster.has_left(target):
                raise Unavailable(str(error)) from None  # a retired node has logged nothing
            reached = reached or not error.retry_delay
            raise
        return reply

    try:
        return await cluster.retry(attempt, deadline, fresh=True)
    except Error as error:
        gave_up = error.retry_delay or error.code in (StatusCode.DEADLINE_EXCEEDED, StatusCode.CANCELLED)
        if not (reached and gave_up):
            raise
        message = str(error)
        if error.reason != "OUTCOME_UNKNOWN":
            message = f'sled "{request.sled}" may or may not have logged the events: {message}'
        metadata = {"sled": request.sled, "request_id": request.request_id}
        raise OutcomeUnknown(message, code=error.code, reason="OUTCOME_UNKNOWN", metadata=metadata) from None


async def watch(cluster: Cluster, request: pb.WatchEventsRequest) -> AsyncGenerator[pb.WatchEventsResponse, None]:
    """Yield the responses of one stream after another, each resumed from the last cursor."""

    async def connect(target: Target) -> tuple[Target, _Stream, pb.WatchEventsResponse]:
        stream = target.node.channel.stream(request)
        return target, stream, await _receive(stream)

    while True:
        target, stream, reply = await cluster.retry(connect, Deadline(math.inf), fresh=True)
        async with contextlib.aclosing(stream):
            were_down = 0
            while True:
                request = pb.WatchEventsRequest(scope=request.scope, cursor=reply.cursor)
                down = len(reply.coverage.down)
                yield reply
                # A retired node sees every sled as down, and only its identity says that it is retired.
                if down > were_down and await cluster.has_left(target):
                    break
                were_down = down
                try:
                    reply = await _receive(stream)
                except Error as error:
                    if not interrupted(error) and not error.retry_delay:
                        raise
                    # A node that is stopping still sends a first response, so do not ask again at once.
                    await cluster.rest(error, max(error.retry_delay, _RESUME_PAUSE))
                    break


async def _receive(stream: _Stream) -> pb.WatchEventsResponse:
    async for reply in stream:
        return reply
    raise Unavailable("the node closed the watch")
