"""Chooses the node that gets a call, and repeats the calls that fail."""

import contextlib
import ipaddress
import logging
import random
import re
import time
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import grpc
from google.protobuf.message import Message
from grpc import StatusCode

from sledmesh import pb
from sledmesh._errors import DeadlineExceeded, Error, InvalidArgument, Unavailable
from sledmesh._runtime import Endpoint, Lock, Runtime, closed_error
from sledmesh._values import Seconds, seconds, strings

T = TypeVar("T")

logger = logging.getLogger("sledmesh")

_IDENTIFY_TIMEOUT = 2.0  # how long to wait for a silent address before trying the next
_IDENTITY_LIFETIME = 1.0  # so a client leaves a retired node within this time
_FIRST_PAUSE = 0.02
_LONGEST_PAUSE = 0.5

_ADDRESS = re.compile(r"(?:\[(?P<ipv6>[0-9A-Fa-f:.]+)\]|(?P<name>[\w.-]+)):(?P<port>[0-9]{1,5})")
_OPTIONS = (
    # One image can take a transcript or a prompt past gRPC's default of 4 MiB.
    ("grpc.max_receive_message_length", 64 << 20),
    ("grpc.max_metadata_size", 1 << 20),  # an error's message travels as metadata
    # Pings detect a node that freezes or loses its network, which does not close its connections.
    ("grpc.keepalive_time_ms", 10_000),
    ("grpc.keepalive_timeout_ms", 5_000),
    ("grpc.http2.ping_timeout_ms", 5_000),
    ("grpc.http2.max_pings_without_data", 0),
    # By default gRPC would leave a node that has restarted alone for up to two minutes.
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 500),
    ("grpc.dns_min_time_between_resolutions_ms", 500),
    ("grpc.use_local_subchannel_pool", 1),
)


def _endpoint(address: str, token: str | None, tls: bool | grpc.ChannelCredentials) -> Endpoint:
    parts = _ADDRESS.fullmatch(address)
    if not parts or not 0 < int(parts["port"]) < 1 << 16:
        raise InvalidArgument(f"address {address!r} is not HOST:PORT, such as 127.0.0.1:7400")
    if token and not re.fullmatch(r"[!-~]+", token):
        raise InvalidArgument("the token holds a space or a character that no token has")
    if not isinstance(tls, bool | grpc.ChannelCredentials):
        raise TypeError("tls must be a bool, or the result of grpc.ssl_channel_credentials")
    use_proxy = not _is_loopback(parts["ipv6"] or parts["name"])
    return Endpoint(
        target=f"dns:///{address}",
        credentials=grpc.ssl_channel_credentials() if tls is True else tls or None,
        options=(*_OPTIONS, ("grpc.enable_http_proxy", int(use_proxy))),
        metadata=(("authorization", f"Bearer {token}"),) if token else (),
    )


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def interrupted(error: Error) -> bool:
    """Tell whether an error may come from a broken connection or a temporary state of the cluster.

    That includes CANCELLED, because a node that stops cancels the calls that it is serving.
    """
    if error.code == StatusCode.UNAVAILABLE:
        return error.reason != "HOME_UNREACHABLE"
    return error.code == StatusCode.CANCELLED


class Deadline:
    """The time at which a call gives up."""

    def __init__(self, timeout: float) -> None:
        self._end = time.monotonic() + timeout

    def left(self) -> float:
        return max(self._end - time.monotonic(), 0)


@contextlib.asynccontextmanager
async def turn(lock: Lock, deadline: Deadline) -> AsyncIterator[None]:
    """Hold the lock of a handle whose calls run one at a time."""
    if not await lock.acquire(deadline.left()):
        raise DeadlineExceeded("an earlier call on this handle has not ended")
    try:
        yield
    finally:
        lock.release()


class Final(Exception):
    """An attempt raises this to end its call with an error that would otherwise be retried."""

    def __init__(self, error: Error) -> None:
        self.error = error


class Node:
    """The connection to one address."""

    def __init__(self, address: str, endpoint: Endpoint, runtime: Runtime) -> None:
        self.address = address
        self.channel = runtime.channel(endpoint)
        self._identity: tuple[pb.GetNodeResponse, Deadline] | None = None

    async def identify(self, deadline: Deadline, *, fresh: bool) -> pb.GetNodeResponse:
        """Return the node's description of itself."""
        known = self._identity
        if known and known[1].left() and not fresh:
            return known[0]
        try:
            info: pb.GetNodeResponse = await self.channel.call(
                pb.GetNodeRequest(), min(deadline.left(), _IDENTIFY_TIMEOUT)
            )
        except Error:
            self.forget()
            raise
        self._identity = info, Deadline(_IDENTITY_LIFETIME)
        return info

    def forget(self) -> None:
        self._identity = None


@dataclass(frozen=True)
class Target:
    """A node that answered a moment ago, and the deadline of the call that is tried on it."""

    node: Node
    info: pb.GetNodeResponse
    deadline: Deadline

    async def call(self, request: Message, *, strict: bool = False) -> Any:
        """Make one attempt. The node's refusal of a strict call is final, though it looks like a broken connection."""
        try:
            return await self.node.channel.call(request, self.deadline.left())
        except Error as error:
            if strict and error.code == StatusCode.UNAVAILABLE:
                with contextlib.suppress(Error):
                    await self.node.identify(self.deadline, fresh=True)
                    raise Final(error) from None
            raise


class _Unreachable(Unavailable):
    """No address answered. Some may have been silent, while the others refused."""

    silent = False


class Cluster:
    """The nodes that a client can call."""

    def __init__(
        self,
        runtime: Runtime,
        address: str | Sequence[str],
        token: str | None,
        tls: bool | grpc.ChannelCredentials,
        timeout: Seconds,
    ) -> None:
        addresses = [one.strip() for listed in strings(address) for one in listed.split(",")]
        if not addresses:
            raise InvalidArgument("no address given")
        endpoints = [(one, _endpoint(one, token and token.strip(), tls)) for one in addresses]
        self.runtime = runtime
        self.timeout = _checked(timeout)
        self._nodes = [Node(one, endpoint, runtime) for one, endpoint in endpoints]
        self._current = 0  # the index of the node to try first
        self._closed = runtime.flag()

    @property
    def closed(self) -> bool:
        return self._closed.is_set()

    async def close(self) -> None:
        self._closed.set()
        for node in self._nodes:
            await node.channel.close()

    def deadline(self, timeout: Seconds | None, wait: float = 0) -> Deadline:
        """Start a call's time. The client's own timeout counts from the end of a wait that the caller asked for."""
        return Deadline(self.timeout + max(wait, 0) if timeout is None else _checked(timeout))

    async def reach(self, deadline: Deadline, *, skip: int = 0, fresh: bool = True) -> Target:
        """Return the first node that answers, starting `skip` places after the current one.

        The current node changes only when it is found not to answer, so that one call's trouble does
        not move other callers' events to another log. A retired node is used only if no other answers.
        """
        first = self._current
        causes = []
        retired = None
        silent = False
        for step in range(len(self._nodes)):
            index = (first + skip + step) % len(self._nodes)
            node = self._nodes[index]
            try:
                info = await node.identify(deadline, fresh=fresh)
            except Error as error:
                if self.closed:
                    raise closed_error() from None
                if error.code == StatusCode.DEADLINE_EXCEEDED:
                    silent = True
                    causes.append(f"{node.address} is silent")
                elif interrupted(error):
                    causes.append(f"{node.address}: {str(error).rpartition('last error: ')[2]}")
                else:
                    raise
                continue
            if info.retired:
                retired = Target(node, info, deadline)
                continue
            if skip == 0 and self._current == first:
                self._current = index
            return Target(node, info, deadline)
        if retired:
            return retired
        unreachable = _Unreachable("no node answers: " + "; ".join(causes))
        unreachable.silent = silent
        raise unreachable

    async def describe(self, deadline: Deadline) -> pb.GetNodeResponse:
        """Describe the node in use, or fail at once if every address refuses."""
        while True:
            try:
                return (await self.reach(deadline)).info
            except Error as error:
                may_pass = error.retry_delay or (isinstance(error, _Unreachable) and error.silent)
                if not may_pass or deadline.left() <= error.retry_delay:
                    raise
                await self.rest(error, error.retry_delay)

    async def has_left(self, target: Target) -> bool:
        """Move on to an active node if the target has been retired, and tell whether that happened."""
        with contextlib.suppress(Error):
            if len(self._nodes) > 1 and (await target.node.identify(target.deadline, fresh=True)).retired:
                return not (await self.reach(target.deadline)).info.retired
        return False

    async def retry(self, attempt: Callable[[Target], Awaitable[T]], deadline: Deadline, *, fresh: bool = False) -> T:
        """Run an attempt until it succeeds, fails for a lasting reason, or runs out of time.

        From the third try it takes the nodes in turn, because a node that answers may still be cut off
        from the sled that the call needs. A refusal with a retry delay is repeated on the same node.

        gRPC for Python does not say whether a failed call was sent. So a call that cannot simply go to
        another node sets `fresh`, and is only tried on a node that has just answered.
        """
        cause: Error | None = None  # the last failure before time ran out
        failures = 0
        pause = 0.0
        while not self.closed:
            target = None
            try:
                target = await self.reach(deadline, skip=max(failures - 1, 0), fresh=fresh)
                return await attempt(target)
            except Final as final:
                error, again = final.error, False
            except Error as failure:
                error, again = failure, interrupted(failure)
            if target and (interrupted(error) or error.code == StatusCode.DEADLINE_EXCEEDED):
                target.node.forget()
            delay = error.retry_delay
            if self.closed:
                break
            if delay > deadline.left():
                raise error
            if error.code == StatusCode.DEADLINE_EXCEEDED or (again and not deadline.left()):
                last = cause or error
                raise DeadlineExceeded(str(last), reason=last.reason, metadata=last.metadata)
            if not delay and not again:
                raise error
            failures += not delay
            cause = error
            await self.rest(error, min(delay + pause / 2 + random.uniform(0, (pause + delay) / 2), deadline.left()))
            pause = min(max(2 * pause, _FIRST_PAUSE), _LONGEST_PAUSE)
        raise closed_error()

    async def rest(self, error: Error, pause: float) -> None:
        """Log a failure that will be retried, and wait."""
        logger.debug("retrying: %s", error)
        await self._closed.wait(pause)

    async def repeat(self, request: Message, deadline: Deadline, *, strict: bool = False) -> Any:
        """Make a call that is safe to repeat on any node."""
        return await self.retry(lambda target: target.call(request, strict=strict), deadline)

    async def pages(
        self, request: Any, field: str, timeout: Seconds | None, on_expired: Callable[[int], object] | None = None
    ) -> AsyncGenerator[Any, None]:
        """Yield the items in one field of every page of a list. The timeout is for each page."""
        while True:
            page = await self.repeat(request, self.deadline(timeout))
            if on_expired and page.expired:
                on_expired(page.expired)
            for item in getattr(page, field):
                yield item
            if not page.next_page_token:
                return
            request.page_token = page.next_page_token

    async def once(self, request: Message, deadline: Deadline) -> Any:
        """Make a call that must not be repeated after it may have reached a node."""

        async def attempt(target: Target) -> Any:
            try:
                return await target.call(request)
            except Error as error:
                raise Final(error) from None

        return await self.retry(attempt, deadline, fresh=True)

    async def on_one_sled(self, request: Message, deadline: Deadline) -> Any:
        """Make a call with a request id. Only the sled that it may have reached knows that id, so it waits for it."""
        reached = ""

        async def attempt(target: Target) -> Any:
            nonlocal reached
            if reached and target.info.name != reached:
                raise Unavailable(f'sled "{reached}" may have served the call, and does not answer')
            try:
                return await target.call(request)
            except Error as error:
                if not error.retry_delay:
                    reached = target.info.name
                raise

        return await self.retry(attempt, deadline, fresh=True)


def _checked(timeout: Seconds) -> float:
    if not seconds(timeout) > 0:
        raise InvalidArgument(f"timeout: {timeout} is not more than 0 seconds", field="timeout")
    return seconds(timeout)
