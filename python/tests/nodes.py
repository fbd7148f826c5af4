"""Real nodes on loopback, and a proxy that breaks their connections."""

import contextlib
import json
import os
import random
import signal
import socket
import subprocess
import threading
import time


def eventually(condition, timeout=60):
    """Wait until a condition gives a true value, and return it."""
    give_up = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < give_up, "the condition never held"
        time.sleep(0.02)
    return value


def reserve_ports():
    """Return the first of four free ports, and a socket on the fifth, which keeps other tests out of the block."""
    for _ in range(200):
        first = 20000 + 5 * random.SystemRandom().randrange(2400)
        with contextlib.suppress(OSError):
            for port in range(first, first + 4):
                socket.create_server(("127.0.0.1", port)).close()
            return first, socket.create_server(("127.0.0.1", first + 4))
    raise AssertionError("found no block of free ports")


class Node:
    """A sledd process."""

    def __init__(self, programs, directory, name, flags):
        self.name = name
        self._programs = programs
        self._log = directory / f"{name}.log"
        port, self._reservation = reserve_ports()
        self.address = f"127.0.0.1:{port}"
        self._command = [programs / "sledd", "--name", name, "--data", directory / name, "--port", str(port)]
        self._command += ["--log-format", "json", *flags]
        self._process = None

    def start(self, *flags):
        with self._log.open("w") as log:
            self._process = subprocess.Popen([*self._command, *flags], env={}, stdout=log, stderr=log)
        eventually(lambda: '"msg":"ready"' in self.log() or self._process.poll() is not None)
        assert self._process.poll() is None, self.log()

    def log(self):
        return self._log.read_text()

    def kill(self):
        self._process.kill()
        self._process.wait()

    def stop(self):
        self._process.terminate()
        self._process.wait()

    def freeze(self):
        self._process.send_signal(signal.SIGSTOP)
        os.waitpid(self._process.pid, os.WUNTRACED)  # a signal takes a moment to stop every thread

    def close(self):
        self.kill()
        self._reservation.close()

    def ctl(self, *args):
        command = [self._programs / "sledctl", "--addr", self.address, *args]
        done = subprocess.run(command, env={}, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def sees(self, count):
        """Tell whether so many members are up, and hold the same events as this one."""
        sleds = json.loads(self.ctl("--json", "sleds"))["sleds"]
        level = [
            s for s in sleds if s["state"] == "SLED_STATE_UP" and int(s.get("lag", 0)) + int(s.get("ahead", 0)) == 0
        ]
        return len(level) == count


class Proxy:
    """Passes gRPC connections on to a node, and can cut one between a call and its reply."""

    def __init__(self, node):
        self.node = node
        self.lost = 0
        self._plan = None
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        self._sockets = [self._listener]
        threading.Thread(target=self._accept, daemon=True).start()

    def lose_reply(self, text, then=lambda: None):
        """When the node answers the next request that holds the text, run `then` and hang up instead."""
        self._plan = text.encode(), then

    def close(self):
        self._hang_up(*self._sockets)
        for one in self._sockets:
            one.close()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                caller, _ = self._listener.accept()
                self._sockets.append(caller)
                try:
                    node = socket.create_connection(("127.0.0.1", int(self.node.address.split(":")[1])))
                except OSError:
                    self._hang_up(caller)
                    continue
                self._sockets.append(node)
                armed = []
                for copy in (self._copy_requests, self._copy_replies):
                    threading.Thread(target=copy, args=(caller, node, armed), daemon=True).start()

    def _copy_requests(self, caller, node, armed):
        with contextlib.suppress(OSError):
            while data := caller.recv(1 << 16):
                if self._plan and self._plan[0] in data:
                    armed.append(self._plan[1])
                    self._plan = None
                node.sendall(data)
        self._hang_up(caller, node)

    def _copy_replies(self, caller, node, armed):
        with contextlib.suppress(OSError), node.makefile("rb") as frames:
            while len(header := frames.read(9)) == 9:  # an HTTP/2 frame: 3 bytes of length, then its type
                payload = frames.read(int.from_bytes(header[:3]))
                if armed and header[3] == 0:  # DATA
                    self.lost += 1
                    armed[0]()
                    break
                caller.sendall(header + payload)
        self._hang_up(caller, node)

    @staticmethod
    def _hang_up(*sockets):
        for one in sockets:
            with contextlib.suppress(OSError):
                one.shutdown(socket.SHUT_RDWR)
