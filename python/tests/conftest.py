"""A test that takes `connect` or `client` runs twice: with Client, and with AsyncClient."""

import asyncio
import contextlib
import inspect
import os
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import sledmesh
from nodes import Node, Proxy, eventually

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="session")
def programs(tmp_path_factory):
    if built := os.environ.get("SLEDMESH_TEST_BIN"):
        return Path(built)
    directory = tmp_path_factory.mktemp("bin")
    subprocess.run(["go", "build", "-o", directory, "./cmd/sledd", "./cmd/sledctl"], cwd=ROOT, check=True)
    return directory


@pytest.fixture
def cleanup():
    with contextlib.ExitStack() as stack:
        yield stack.callback


@pytest.fixture
def start(programs, tmp_path, cleanup):
    def start(name, *flags, join=None):
        node = Node(programs, tmp_path, name, flags)
        cleanup(node.close)
        node.start(*(["--join", join.ctl("invite")] if join else []))
        return node

    return start


@pytest.fixture
def alpha(start):
    return start("alpha")


@pytest.fixture
def beta(start, alpha):
    """A second member of alpha's cluster."""
    node = start("beta", join=alpha)
    eventually(lambda: alpha.sees(2) and node.sees(2))
    return node


@pytest.fixture
def proxy(alpha, cleanup):
    """A proxy in front of alpha."""
    proxy = Proxy(alpha)
    cleanup(proxy.close)
    return proxy


@pytest.fixture
def background(cleanup):
    """Starts a function in another thread, and returns its future."""
    pool = ThreadPoolExecutor(16)
    cleanup(pool.shutdown, wait=False)
    return pool.submit


@pytest.fixture(scope="session")
def loop():
    """The one event loop of all tests, which runs in a thread of its own."""
    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()
    yield loop
    loop.call_soon_threadsafe(loop.stop)
    thread.join()
    loop.close()


class Awaited:
    """Gives an asyncio object a blocking interface, by running its calls in an event loop."""

    def __init__(self, inner, loop):
        self._inner = inner
        self._loop = loop

    def _run(self, function, *args, **kwargs):
        async def call():
            result = function(*args, **kwargs)
            return await result if inspect.isawaitable(result) else result

        result = asyncio.run_coroutine_threadsafe(call(), self._loop).result()
        is_handle = isinstance(result, sledmesh.AsyncSession | sledmesh.AsyncConversation)
        if is_handle or hasattr(result, "__anext__") or hasattr(result, "__aenter__"):
            return Awaited(result, self._loop)
        return result

    def __getattr__(self, name):
        value = getattr(self._inner, "aclose" if name == "close" and inspect.isasyncgen(self._inner) else name)
        return (lambda *args, **kwargs: self._run(value, *args, **kwargs)) if callable(value) else value

    def __enter__(self):
        return self._run(self._inner.__aenter__)

    def __exit__(self, *exception):
        return self._run(self._inner.__aexit__, *exception)

    def __iter__(self):
        return self

    def __next__(self):
        try:
            return self._run(self._inner.__anext__)
        except StopAsyncIteration:
            raise StopIteration from None


@pytest.fixture(params=["blocking", "asyncio"])
def connect(request, loop, cleanup):
    def connect(*nodes, **options):
        addresses = [getattr(node, "address", node) for node in nodes]
        if request.param == "blocking":
            client = sledmesh.Client(addresses, **options)
        else:
            client = Awaited(sledmesh.AsyncClient(addresses, **options), loop)
        cleanup(client.close)
        return client

    return connect


@pytest.fixture
def client(connect, alpha):
    return connect(alpha)
