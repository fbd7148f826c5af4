"""Gives a pydantic-ai agent the fleet's events and mail, and the cache monitor.

agent = Agent("openai:gpt-5", capabilities=[Fleet(client, "planner")])
"""

import asyncio
import hashlib
from collections.abc import Callable, Coroutine, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, TypeVar

import pydantic_core
from grpc import StatusCode
from pydantic_ai import AgentRunResult, RunContext
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.messages import (
    BinaryContent,
    CapabilitySource,
    CompactionSurvival,
    DataCapabilityPart,
    ModelMessage,
    ModelResponse,
    SystemPromptPart,
)
from pydantic_ai.models import ModelRequestContext

from sledmesh._blocking import Client
from sledmesh._client import AsyncClient
from sledmesh._errors import Error, InvalidArgument
from sledmesh._failover import logger
from sledmesh._runtime import run
from sledmesh._values import Seconds, Start

__all__ = ["Fleet", "NewsPart"]

T = TypeVar("T")

_PASSING_FAULTS = (StatusCode.UNAVAILABLE, StatusCode.DEADLINE_EXCEEDED, StatusCode.RESOURCE_EXHAUSTED)
# The fields of a message's parts that reach a model. Others, such as times, do not affect its cache.
_SENT_FIELDS = ("tool_name", "tool_call_id", "args", "content")


@dataclass(kw_only=True)
class NewsPart(
    DataCapabilityPart[str],
    namespace="sledmesh",
    tag="fleet_news",
    note="The accompanying {frame} lists new events and mail from the other agents of your fleet.",
    compaction_survival=CompactionSurvival(keep_latest_by=("session",)),
):
    """Events and mail in an agent's message history. The model sees them as data, and not as the user's words."""

    session: str
    cursor: str
    """Where the next news starts. The model does not see it."""


@dataclass
class Fleet(AbstractCapability[Any]):
    """Adds what is new in the fleet to each model request, and reports each response to the cache monitor.

    The news goes in the message history with its cursor. So a history gets each event once, even if it is
    saved and loaded, or a run fails and is repeated. If no node answers, the agent goes on and is told later.

    Args:
        client: Either kind of client. A Client works in any event loop, and with `run_sync`.
        session: The session's id, or a function that takes the RunContext and returns one.
        start: Where a new session begins.
        timeout: How long a call to the cluster may hold the agent up.
    """

    client: Client | AsyncClient
    session: str | Callable[[RunContext[Any]], str]
    _: KW_ONLY
    start: Start = "snapshot"
    timeout: Seconds = 5

    @classmethod
    def get_serialization_name(cls) -> None:
        return None  # a client cannot be part of an agent's spec

    async def before_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        session = self._session(ctx)
        news = await self._attempt("get news", self._peek(session, _latest(ctx.messages, session)))
        if news:
            ctx.enqueue(news)
        return request_context

    async def after_model_request(
        self, ctx: RunContext[Any], *, request_context: ModelRequestContext, response: ModelResponse
    ) -> ModelResponse:
        session = self._session(ctx)
        conversation = self._core.conversation(session, format="openai-chat", model=request_context.model.model_name)
        report = conversation.report(
            _usage(response), request=_outline(request_context), run_id=ctx.conversation_id or "", timeout=self.timeout
        )
        verdict = await self._attempt("report usage", report)
        for warning in verdict.warnings if verdict else ():
            logger.warning("session %r: %s", session, warning.message)
        return response

    async def after_run(self, ctx: RunContext[Any], *, result: AgentRunResult[Any]) -> AgentRunResult[Any]:
        """Mark the news as told only now, because the history of a run that fails is usually dropped."""
        session = self._session(ctx)
        latest = _latest(result.all_messages(), session)
        if latest and latest.cursor:
            commit = self._core.session(session).commit(latest.cursor, timeout=self.timeout)
            await self._attempt("mark news as told", commit)
        return result

    async def _peek(self, session: str, latest: NewsPart | None) -> NewsPart | None:
        """Return what is new after the history's latest news or, without any, after the session's read positions."""
        handle = self._core.session(session, cursor=latest.cursor if latest else "")
        try:
            reply = await handle.next(peek=True, start=self.start, timeout=self.timeout)
        except InvalidArgument as error:
            if error.field != "cursor" or not latest or not latest.cursor:
                raise
            logger.warning("session %r starts afresh: %s", session, error)
            latest.cursor = ""
            return await self._peek(session, latest)
        if reply.lines:
            source = CapabilitySource("sledmesh", authority="none")
            return NewsPart(content="\n".join(reply.lines), source=source, session=session, cursor=reply.cursor)
        # Nothing can be lost by moving on. It fixes where a new session starts, and skips what a scope drops.
        if latest:
            latest.cursor = reply.cursor
        else:
            await handle.commit(reply.cursor, timeout=self.timeout)
        return None

    async def _attempt(self, purpose: str, call: Coroutine[Any, Any, T]) -> T | None:
        """Run a call of the core. A fault that may pass is only logged, and one of the setup is raised."""
        try:
            return await (asyncio.to_thread(run, call) if isinstance(self.client, Client) else call)
        except Error as error:
            if error.code not in _PASSING_FAULTS:
                raise
            logger.warning("could not %s: %s", purpose, error)
            return None

    @property
    def _core(self) -> AsyncClient:
        return self.client._inner if isinstance(self.client, Client) else self.client

    def _session(self, ctx: RunContext[Any]) -> str:
        return self.session if isinstance(self.session, str) else self.session(ctx)


def _latest(messages: Sequence[ModelMessage], session: str) -> NewsPart | None:
    parts = (part for message in reversed(messages) for part in reversed(message.parts))
    return next((part for part in parts if isinstance(part, NewsPart) and part.session == session), None)


def _usage(response: ModelResponse) -> dict[str, Any]:
    """Put the counts as OpenAI Chat has them. There too, the input includes what was read and written."""
    usage = response.usage
    cache = {"cached_tokens": usage.cache_read_tokens, "cache_write_tokens": usage.cache_write_tokens}
    return {"prompt_tokens": usage.input_tokens, "prompt_tokens_details": cache}


def _outline(request: ModelRequestContext) -> dict[str, Any]:
    """Return an OpenAI Chat body that changes where the request does. pydantic-ai does not show the body it sends."""
    parameters = request.model_request_parameters
    messages = [{"role": "system", "content": part.content} for part in parameters.instruction_parts or ()]
    for message in request.messages:
        role = "assistant" if isinstance(message, ModelResponse) else "user"
        for part in message.parts:
            sent = [_text(value) for name in _SENT_FIELDS if (value := getattr(part, name, None)) is not None]
            messages.append(
                {"role": "system" if isinstance(part, SystemPromptPart) else role, "content": " ".join(sent)}
            )
    tools = [
        {"name": tool.name, "description": tool.description or "", "parameters": tool.parameters_json_schema}
        for tool in (*parameters.function_tools, *parameters.output_tools)
    ]
    return {"messages": messages, "tools": [{"type": "function", "function": tool} for tool in tools]}


def _text(value: object) -> str:
    """Return text of about the value's size in a prompt. A file is only hashed, since its bytes are not tokens."""
    if isinstance(value, str):
        return value
    if isinstance(value, BinaryContent):
        return hashlib.sha256(value.data).hexdigest()
    if isinstance(value, list | tuple):
        return " ".join(map(_text, value))
    return pydantic_core.to_json(value, bytes_mode="base64", fallback=repr).decode()
