"""Log an event to sledmesh, and get what a session has not been told.

Usage: example.py HOST:PORT SESSION
"""

import os
import sys
import time
import uuid
from collections.abc import Callable
from typing import TypeVar

import grpc
from sledmesh.v1 import (
    cluster_pb2,
    cluster_pb2_grpc,
    event_pb2,
    event_pb2_grpc,
    session_pb2,
    session_pb2_grpc,
)

Reply = TypeVar("Reply")

TOKEN = os.environ.get("SLEDMESH_TOKEN")
METADATA = [("authorization", f"Bearer {TOKEN}")] if TOKEN else []
# One image can take a transcript or a prompt past gRPC's default of 4 MiB.
OPTIONS = [("grpc.max_receive_message_length", 64 << 20)]


def call(method: Callable[..., Reply], request: object) -> Reply:
    """Make a call that is safe to repeat, and wait out a restart or a busy node."""
    give_up = time.monotonic() + 10
    while True:
        try:
            return method(request, timeout=10, metadata=METADATA)
        except grpc.RpcError as error:
            passing = error.code() in (
                grpc.StatusCode.UNAVAILABLE,
                grpc.StatusCode.RESOURCE_EXHAUSTED,
            )
            if not passing or time.monotonic() > give_up:
                raise
            time.sleep(0.5)


def log(channel: grpc.Channel, event: event_pb2.Event) -> None:
    """Log an event once. A request id holds in one log, so name the sled."""
    node: cluster_pb2.GetNodeResponse = call(
        cluster_pb2_grpc.ClusterServiceStub(channel).GetNode,
        cluster_pb2.GetNodeRequest(),
    )
    call(
        event_pb2_grpc.EventServiceStub(channel).AppendEvents,
        event_pb2.AppendEventsRequest(
            events=[event], sled=node.name, request_id=str(uuid.uuid4())
        ),
    )


class Session:
    """One conversation. Carrying the cursor gives it each event once."""

    def __init__(self, channel: grpc.Channel, session_id: str) -> None:
        self._stub = session_pb2_grpc.SessionServiceStub(channel)
        # The first call resumes from the cluster's marks; the request id
        # makes it safe to repeat. Later calls are answered from the cursor.
        self._request = session_pb2.AssemblePromptContextRequest(
            session=session_id, request_id=str(uuid.uuid4())
        )

    def news(self) -> str:
        """Return a block for the next prompt, or "" if nothing is new."""
        reply: session_pb2.AssemblePromptContextResponse = call(
            self._stub.AssemblePromptContext, self._request
        )
        self._request.cursor = reply.cursor
        return str(reply.text)


def main(address: str, session_id: str) -> None:
    with grpc.insecure_channel(address, options=OPTIONS) as channel:
        event = event_pb2.Event(
            story="42_login",
            from_stage="backlog",
            to_stage="coding",
            label="DepsMet",
        )
        log(channel, event)
        session = Session(channel, session_id)
        for _ in range(2):
            print(session.news() or "Nothing is new.\n", end="")


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    try:
        main(sys.argv[1], sys.argv[2])
    except grpc.RpcError as failure:
        sys.exit(f"{failure.code().name}: {failure.details()}")
