"""The calls of an agent loop whose prompts the cluster builds."""

import json
from collections import deque
from collections.abc import AsyncGenerator, Mapping
from typing import Any, Literal

from google.protobuf.message import Message

from sledmesh import pb
from sledmesh._errors import FailedPrecondition
from sledmesh._failover import Cluster, Deadline, Target, turn
from sledmesh._values import Json, Seconds, Start, duration, json_text, new_id, start_of

Format = Literal["openai-chat", "openai-responses", "anthropic"]

# The latest appends are kept, up to these limits, in case they must be sent again.
_KEPT_APPENDS = 32
_KEPT_CHARACTERS = 8 << 20


class AsyncConversation:
    """A handle on a session's transcript, which it continues. Each of its calls is safe to retry.

    If the node in use dies before the latest messages have been replicated, the handle sends them again
    to the node that takes its place. Only one handle may append to a session: after another has,
    `append` fails with the code ABORTED.

    Messages, parameters and usage can be JSON text, dicts and lists, or the objects of a provider's SDK.
    A call's own `format` or `model` takes the place of the handle's.
    """

    def __init__(self, cluster: Cluster, session: str, format: Format, model: str, strict: bool) -> None:
        self.id = session
        self._format = format
        self._model = model
        self._cluster = cluster
        self._strict = strict
        self._lock = cluster.runtime.lock()  # guards the rest
        self._recent: deque[pb.AppendMessagesRequest] = deque(maxlen=_KEPT_APPENDS)
        self._position = 0  # where this handle's last write ended

    async def append(
        self,
        messages: Json,
        *,
        provenance: Literal["user", "scaffolding", "reminder", "summary", "restated_task"] | None = None,
        idempotency_key: str = "",
        format: Format | None = None,
        timeout: Seconds | None = None,
    ) -> pb.AppendMessagesResponse:
        """Store a message, a list of them, a request body or a response, once.

        After DeadlineExceeded they may be stored all the same. To be able to call again, set `idempotency_key`.

        Args:
            provenance: Where its user messages came from. Use "scaffolding" for what your loop wrote.
        """
        request = pb.AppendMessagesRequest(
            session=self.id,
            format=format or self._format,
            messages=json_text(messages),
            provenance=provenance,
            idempotency_key=idempotency_key or new_id(),
            strict=self._strict,
        )
        deadline = self._cluster.deadline(timeout)
        async with turn(self._lock, deadline):
            if self._position:
                request.position = self._position
            reply: pb.AppendMessagesResponse = await self._call(request, deadline)
            if reply.position > self._position or not reply.duplicate:
                self._keep(request, reply.position)
            return reply

    async def sync(
        self, history: Json, *, format: Format | None = None, timeout: Seconds | None = None
    ) -> pb.SyncMessagesResponse:
        """Store what is new in the whole history that your loop keeps.

        Where the history was edited or cut, the transcript rewinds to there. The handle keeps no copy to send
        again. To get a request that holds the history whichever node answers, pass it to `build` instead.
        """
        return await self._sync(history, format, None, timeout)

    async def build(
        self,
        history: Json | None = None,
        *,
        params: Json | None = None,
        context: Mapping[str, str] | None = None,
        start: Start | None = None,
        digest: bool = False,
        skip_events: bool = False,
        recall: bool = False,
        refresh: bool = False,
        preview: bool = False,
        summarizer: str = "",
        sizing: pb.Sizing | None = None,
        routing: pb.Routing | None = None,
        format: Format | None = None,
        model: str = "",
        timeout: Seconds | None = None,
    ) -> pb.BuildPromptResponse:
        """Return the next request, with new events in it and within the model's window. `body` is its JSON.

        Args:
            history: First store what is new in this whole history, as `sync` does, in the same write.
            params: Further fields for the body, such as temperature.
            context: Runtime-context blocks to change, by name. Blank text withdraws one.
            start: Where the events begin, if the session has never been told of any.
            digest: Fold a backlog of events to each story's latest state.
            skip_events: Leave new events for a later call.
            recall: Offer the model the tool "recall", whose calls `recall` answers. Set it on every build.
            refresh: Rewrite the system prompt with today's blocks, at the cost of the cache.
            preview: Store nothing, and mark no event as told.
            summarizer: "extractive", or one of the node's summarising models.
        """
        request = pb.BuildPromptRequest(
            session=self.id,
            format=format or self._format,
            model=model or self._model,
            params=json_text(params),
            context=[pb.Block(name=name, text=text) for name, text in (context or {}).items()],
            start=start_of(start),
            digest=digest,
            skip_events=skip_events,
            recall=recall,
            refresh=refresh,
            preview=preview,
            summarizer=summarizer,
            sizing=sizing,
            routing=routing,
            strict=self._strict,
        )
        if history is not None:
            return (await self._sync(history, format, request, timeout)).prompt
        deadline = self._cluster.deadline(timeout)
        async with turn(self._lock, deadline):
            request.position = self._position
            reply: pb.BuildPromptResponse = await self._call(request, deadline)
            return reply

    async def report(
        self,
        usage: Json,
        *,
        request: Json | None = None,
        run_id: str = "",
        collapse_ratio: float | None = None,
        min_prefix_tokens: int | None = None,
        cache_ttl: Seconds | None = None,
        fail_on_warning: bool = False,
        idempotency_key: str = "",
        format: Format | None = None,
        model: str = "",
        timeout: Seconds | None = None,
    ) -> pb.ReportUsageResponse:
        """Hand a response, or its usage, to the cache monitor. The reply's `warnings` explain a miss.

        A whole response is known by its id, so reporting it again changes nothing.

        Args:
            request: The body that was sent, if `build` did not build it. A warning can then say where it changed.
            run_id: A new value starts the monitor afresh.
            fail_on_warning: Raise FailedPrecondition for a warning. The usage is stored all the same.
        """
        report = pb.ReportUsageRequest(
            session=self.id,
            format=format or self._format,
            model=model or self._model,
            usage=json_text(usage),
            request=json_text(request),
            run_id=run_id,
            collapse_ratio=collapse_ratio,
            min_prefix_tokens=min_prefix_tokens,
            cache_ttl=duration(cache_ttl),
            fail_on_warning=fail_on_warning,
            idempotency_key=idempotency_key,
        )
        if not idempotency_key and not _has_response_id(report.usage):
            report.idempotency_key = new_id()
        reply: pb.ReportUsageResponse = await self._cluster.repeat(report, self._cluster.deadline(timeout))
        return reply

    async def compact(
        self,
        *,
        summary: str | None = None,
        through: int = 0,
        summarizer: str = "",
        sizing: pb.Sizing | None = None,
        preview: bool = False,
        model: str = "",
        timeout: Seconds | None = None,
    ) -> pb.CompactResponse:
        """Replace the older messages with a summary in later requests. `build` does that when it is due."""
        request = pb.CompactRequest(
            session=self.id,
            model=model or self._model,
            summary=summary,
            through=through,
            summarizer=summarizer,
            sizing=sizing,
            preview=preview,
            strict=self._strict,
        )
        reply: pb.CompactResponse = await self._cluster.once(request, self._cluster.deadline(timeout))
        return reply

    async def recall(self, arguments: Json, *, timeout: Seconds | None = None) -> str:
        """Answer the model's call of the recall tool. Append the text as that call's result."""
        request = pb.RecallRequest(session=self.id, arguments=json_text(arguments))
        reply: pb.RecallResponse = await self._cluster.repeat(request, self._cluster.deadline(timeout))
        return reply.text

    def search(self, query: str, *, timeout: Seconds | None = None) -> AsyncGenerator[pb.MessageMatch, None]:
        """Yield the messages that hold all the words, newest first. That includes those before a compaction."""
        return self._cluster.pages(pb.SearchMessagesRequest(session=self.id, query=query), "matches", timeout)

    def messages(self, *, branch: str = "", timeout: Seconds | None = None) -> AsyncGenerator[pb.Message, None]:
        """Yield the whole transcript, oldest first."""
        return self._cluster.pages(pb.ListMessagesRequest(session=self.id, branch=branch), "messages", timeout)

    async def _sync(
        self, history: Json, format: Format | None, build: pb.BuildPromptRequest | None, timeout: Seconds | None
    ) -> pb.SyncMessagesResponse:
        request = pb.SyncMessagesRequest(
            session=self.id,
            format=format or self._format,
            messages=json_text(history),
            strict=self._strict,
            build=build,
        )
        deadline = self._cluster.deadline(timeout)
        async with turn(self._lock, deadline):
            reply: pb.SyncMessagesResponse = await self._cluster.repeat(request, deadline, strict=self._strict)
            if not request.build.preview:
                self._recent.clear()
                self._position = reply.position
            return reply

    def _keep(self, request: pb.AppendMessagesRequest, position: int) -> None:
        self._position = position
        self._recent.append(request)
        sizes = deque(len(kept.messages) for kept in self._recent)
        while len(sizes) > 1 and sum(sizes) > _KEPT_CHARACTERS:
            sizes.popleft()
            self._recent.popleft()

    async def _call(self, request: Message, deadline: Deadline) -> Any:
        """Make a call that names its position. A node that lacks messages first gets the recent ones again."""

        async def attempt(target: Target) -> Any:
            try:
                return await target.call(request, strict=self._strict)
            except FailedPrecondition:
                if not await self._resend(target):
                    raise
            return await target.call(request, strict=self._strict)

        return await self._cluster.retry(attempt, deadline)

    async def _resend(self, target: Target) -> bool:
        """Step back through the recent appends until the node accepts one, and then send the later ones in order.

        Return whether the node stored anything new.
        """
        stored = forward = False
        index = len(self._recent) - 1
        while 0 <= index < len(self._recent):
            try:
                reply = await target.call(self._recent[index], strict=self._strict)
            except FailedPrecondition:
                if forward:
                    raise
                index -= 1
                continue
            forward = True
            index += 1
            stored = stored or not reply.duplicate
        return stored


def _has_response_id(usage: str) -> bool:
    """Tell whether a node will find a response's own id in the usage, to use as its key."""
    try:
        response = json.loads(usage.encode())
    except (ValueError, RecursionError):
        return False  # the node will say what is wrong
    if not isinstance(response, dict):
        return False
    for wrapper in ("response", "message"):  # a stream's event wraps its response
        if isinstance(response.get(wrapper), dict):
            response = response[wrapper]
    return isinstance(response.get("id"), str) and response["id"] != ""
