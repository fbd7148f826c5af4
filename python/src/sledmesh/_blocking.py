"""The blocking client. Its methods are those of the asyncio classes, run without an event loop."""

import contextlib
import functools
from collections.abc import AsyncGenerator, Callable, Coroutine, Generator, Sequence
from contextlib import AbstractAsyncContextManager
from typing import Any, Concatenate, Generic, ParamSpec, Self, TypeVar

import grpc

from sledmesh._client import DEFAULT_ADDRESS, DEFAULT_TIMEOUT, AsyncClient
from sledmesh._conversation import AsyncConversation, Format
from sledmesh._runtime import Blocking, run
from sledmesh._session import AsyncSession
from sledmesh._values import Seconds

A = TypeVar("A")
P = ParamSpec("P")
T = TypeVar("T")


class _Facade(Generic[A]):
    def __init__(self, inner: A) -> None:
        self._inner = inner


def _call(method: Callable[Concatenate[A, P], Coroutine[Any, Any, T]]) -> Callable[Concatenate[_Facade[A], P], T]:
    @functools.wraps(method)
    def call(self: _Facade[A], /, *args: P.args, **kwargs: P.kwargs) -> T:
        return run(method(self._inner, *args, **kwargs))

    return call


def _iterate(
    method: Callable[Concatenate[A, P], AsyncGenerator[T, None]],
) -> Callable[Concatenate[_Facade[A], P], Generator[T, None, None]]:
    @functools.wraps(method)
    def iterate(self: _Facade[A], /, *args: P.args, **kwargs: P.kwargs) -> Generator[T, None, None]:
        items = method(self._inner, *args, **kwargs)
        try:
            with contextlib.suppress(StopAsyncIteration):
                while True:
                    yield run(items.asend(None))
        finally:
            run(items.aclose())

    return iterate


class _Context(Generic[T]):
    def __init__(self, inner: AbstractAsyncContextManager[T]) -> None:
        self._inner = inner

    def __enter__(self) -> T:
        return run(self._inner.__aenter__())

    def __exit__(self, *exception: Any) -> None:
        run(self._inner.__aexit__(*exception))


def _enter(
    method: Callable[Concatenate[A, P], AbstractAsyncContextManager[T]],
) -> Callable[Concatenate[_Facade[A], P], _Context[T]]:
    @functools.wraps(method)
    def enter(self: _Facade[A], /, *args: P.args, **kwargs: P.kwargs) -> _Context[T]:
        return _Context(method(self._inner, *args, **kwargs))

    return enter


class Session(_Facade[AsyncSession]):
    __doc__ = AsyncSession.__doc__

    @property
    def id(self) -> str:
        return self._inner.id

    @property
    def cursor(self) -> str:
        """Where the next call starts. Save it with the conversation, and pass it to `session` after a restart."""
        return self._inner.cursor

    next = _call(AsyncSession.next)
    commit = _call(AsyncSession.commit)
    update = _call(AsyncSession.update)
    delete = _call(AsyncSession.delete)
    send_mail = _call(AsyncSession.send_mail)
    claim = _enter(AsyncSession.claim)
    claim_next = _enter(AsyncSession.claim_next)


class Conversation(_Facade[AsyncConversation]):
    __doc__ = AsyncConversation.__doc__

    @property
    def id(self) -> str:
        return self._inner.id

    append = _call(AsyncConversation.append)
    sync = _call(AsyncConversation.sync)
    build = _call(AsyncConversation.build)
    report = _call(AsyncConversation.report)
    compact = _call(AsyncConversation.compact)
    recall = _call(AsyncConversation.recall)
    search = _iterate(AsyncConversation.search)
    messages = _iterate(AsyncConversation.messages)


class _BlockingCore(AsyncClient):
    _runtime = Blocking()


class Client(_Facade[AsyncClient]):
    """Calls a cluster, and blocks until each call ends. Share it among threads.

    It takes the same arguments as AsyncClient, and has the same methods and promises.
    """

    def __init__(
        self,
        address: str | Sequence[str] = DEFAULT_ADDRESS,
        *,
        token: str | None = None,
        tls: bool | grpc.ChannelCredentials = False,
        timeout: Seconds = DEFAULT_TIMEOUT,
    ) -> None:
        super().__init__(_BlockingCore(address, token=token, tls=tls, timeout=timeout))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def session(self, session: str, *, cursor: str = "") -> Session:
        """Return a handle on a session. `cursor` is one that an earlier handle had, or "start"."""
        return Session(self._inner.session(session, cursor=cursor))

    def conversation(self, session: str, *, format: Format, model: str = "", strict: bool = False) -> Conversation:
        """Return a handle on a session's transcript. With `strict`, a call fails rather than let it branch."""
        return Conversation(self._inner.conversation(session, format=format, model=model, strict=strict))

    close = _call(AsyncClient.close)
    node = _call(AsyncClient.node)
    log = _call(AsyncClient.log)
    append = _call(AsyncClient.append)
    events = _iterate(AsyncClient.events)
    watch = _iterate(AsyncClient.watch)
    stories = _iterate(AsyncClient.stories)
    claims = _iterate(AsyncClient.claims)
    mail = _iterate(AsyncClient.mail)
    call = _call(AsyncClient.call)
