"""The two ways to wait: in an event loop, or by blocking the thread.

Every call is written once, as a coroutine that waits only through a Runtime. Under Blocking such a
coroutine never suspends, so `run` takes it to its end without an event loop.
"""

import asyncio
import contextlib
import functools
import math
import threading
from collections.abc import AsyncGenerator, Awaitable, Callable, Coroutine, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

import grpc
import grpc.aio
from google.protobuf import message_factory
from google.protobuf.descriptor import ServiceDescriptor
from google.protobuf.message import Message
from grpc import StatusCode

from sledmesh._errors import Error, from_rpc

T = TypeVar("T")


def closed_error() -> Error:
    return Error("the client is closed", code=StatusCode.CANCELLED)


def run(coroutine: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine that waits only through Blocking."""
    try:
        coroutine.send(None)
    except StopIteration as end:
        result: T = end.value
        return result
    raise RuntimeError("a blocking call tried to wait in an event loop")


@functools.cache
def _method(descriptor: Any, streaming: bool) -> tuple[str, Any, Any]:
    """Return the path, encoder and decoder of the RPC that takes a type of request. Each has its own."""
    service: ServiceDescriptor
    for service in descriptor.file.services_by_name.values():
        for method in service.methods:
            if method.input_type is descriptor and method.server_streaming == streaming:
                request_type = message_factory.GetMessageClass(method.input_type)
                reply_type = message_factory.GetMessageClass(method.output_type)
                return f"/{service.full_name}/{method.name}", request_type.SerializeToString, reply_type.FromString
    raise TypeError(f"{descriptor.name} is not the request of a call with one reply")


def _limit(seconds: float) -> float | None:
    return None if seconds == math.inf else max(seconds, 0)


@dataclass(frozen=True)
class Endpoint:
    """What it takes to connect to one node."""

    target: str
    credentials: grpc.ChannelCredentials | None
    options: Sequence[tuple[str, int]]
    metadata: tuple[tuple[str, str], ...]


class Channel(Protocol):
    """A connection to one node. A call that fails raises Error."""

    async def call(self, request: Message, timeout: float) -> Any: ...
    def stream(self, request: Message) -> AsyncGenerator[Any, None]: ...
    async def close(self) -> None: ...


class Flag(Protocol):
    """An event that is set once."""

    def set(self) -> None: ...
    def is_set(self) -> bool: ...
    async def wait(self, timeout: float) -> None: ...


class Lock(Protocol):
    async def acquire(self, timeout: float) -> bool: ...
    def release(self) -> None: ...


class Runtime(Protocol):
    def channel(self, endpoint: Endpoint) -> Channel: ...
    def flag(self) -> Flag: ...
    def lock(self) -> Lock: ...
    def spawn(self, work: Coroutine[Any, Any, None]) -> Callable[[], Awaitable[None]]:
        """Start work in the background, and return a function that waits for its end."""


class _BlockingChannel:
    def __init__(self, endpoint: Endpoint) -> None:
        self._metadata = endpoint.metadata
        self._closed = False
        if endpoint.credentials is None:
            self._channel = grpc.insecure_channel(endpoint.target, endpoint.options)
        else:
            self._channel = grpc.secure_channel(endpoint.target, endpoint.credentials, endpoint.options)

    @contextlib.contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except grpc.RpcError as failure:
            raise from_rpc(failure) from None
        except ValueError:  # gRPC's answer to a call on a closed channel
            if self._closed:
                raise closed_error() from None
            raise

    async def call(self, request: Message, timeout: float) -> Any:
        with self._errors():
            rpc = self._channel.unary_unary(*_method(request.DESCRIPTOR, False))
            return rpc(request, timeout=_limit(timeout), metadata=self._metadata)

    async def stream(self, request: Message) -> AsyncGenerator[Any, None]:
        with self._errors():
            replies = self._channel.unary_stream(*_method(request.DESCRIPTOR, True))(request, metadata=self._metadata)
            try:
                for reply in replies:
                    yield reply
            finally:
                replies.cancel()

    async def close(self) -> None:
        self._closed = True
        self._channel.close()


class _BlockingFlag:
    def __init__(self) -> None:
        self._event = threading.Event()

    def set(self) -> None:
        self._event.set()

    def is_set(self) -> bool:
        return self._event.is_set()

    async def wait(self, timeout: float) -> None:
        self._event.wait(_limit(timeout))


class _BlockingLock:
    def __init__(self) -> None:
        self._lock = threading.Lock()

    async def acquire(self, timeout: float) -> bool:
        return self._lock.acquire(timeout=-1 if timeout == math.inf else max(timeout, 0))

    def release(self) -> None:
        self._lock.release()


class Blocking:
    """Waits by blocking the calling thread."""

    def channel(self, endpoint: Endpoint) -> Channel:
        return _BlockingChannel(endpoint)

    def flag(self) -> Flag:
        return _BlockingFlag()

    def lock(self) -> Lock:
        return _BlockingLock()

    def spawn(self, work: Coroutine[Any, Any, None]) -> Callable[[], Awaitable[None]]:
        thread = threading.Thread(target=run, args=(work,), name="sledmesh", daemon=True)
        thread.start()

        async def join() -> None:
            thread.join()

        return join


class _AsyncioChannel:
    """It connects on first use, because a gRPC channel belongs to the event loop that made it."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._closed = False
        self._channel: grpc.aio.Channel | None = None
        self._loop: asyncio.AbstractEventLoop | None = None

    def _open(self) -> grpc.aio.Channel:
        if self._closed:
            raise closed_error()
        if self._channel is None:
            self._loop = asyncio.get_running_loop()
            endpoint = self._endpoint
            if endpoint.credentials is None:
                self._channel = grpc.aio.insecure_channel(endpoint.target, endpoint.options)
            else:
                self._channel = grpc.aio.secure_channel(endpoint.target, endpoint.credentials, endpoint.options)
        elif self._loop is not asyncio.get_running_loop():
            raise RuntimeError("this AsyncClient was first used in another event loop: make one for each loop")
        return self._channel

    @contextlib.contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except grpc.RpcError as failure:
            raise from_rpc(failure) from None
        except asyncio.CancelledError:
            # Closing a channel cancels its calls. Their tasks must not look cancelled.
            task = asyncio.current_task()
            if self._closed and task is not None and not task.cancelling():
                raise closed_error() from None
            raise

    async def call(self, request: Message, timeout: float) -> Any:
        with self._errors():
            rpc = self._open().unary_unary(*_method(request.DESCRIPTOR, False))
            return await rpc(request, timeout=_limit(timeout), metadata=self._endpoint.metadata)

    async def stream(self, request: Message) -> AsyncGenerator[Any, None]:
        with self._errors():
            rpc = self._open().unary_stream(*_method(request.DESCRIPTOR, True))
            replies = rpc(request, metadata=self._endpoint.metadata)
            try:
                async for reply in replies:
                    yield reply
            finally:
                replies.cancel()

    async def close(self) -> None:
        self._closed = True
        if self._channel is not None:
            await self._channel.close(None)


class _AsyncioFlag:
    def __init__(self) -> None:
        self._event = asyncio.Event()

    def set(self) -> None:
        self._event.set()

    def is_set(self) -> bool:
        return self._event.is_set()

    async def wait(self, timeout: float) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_limit(timeout)):
                await self._event.wait()


class _AsyncioLock:
    def __init__(self) -> None:
        self._lock = asyncio.Lock()

    async def acquire(self, timeout: float) -> bool:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_limit(timeout)):
                return await self._lock.acquire()
        return False

    def release(self) -> None:
        self._lock.release()


class Asyncio:
    """Waits in the running event loop."""

    def channel(self, endpoint: Endpoint) -> Channel:
        return _AsyncioChannel(endpoint)

    def flag(self) -> Flag:
        return _AsyncioFlag()

    def lock(self) -> Lock:
        return _AsyncioLock()

    def spawn(self, work: Coroutine[Any, Any, None]) -> Callable[[], Awaitable[None]]:
        task = asyncio.create_task(work, name="sledmesh")
        return lambda: task
