"""Turns Python's values into those that requests hold."""

import json
import secrets
import time
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any, Literal, Protocol

from google.protobuf.duration_pb2 import Duration
from google.protobuf.timestamp_pb2 import Timestamp

from sledmesh import pb
from sledmesh._errors import InvalidArgument

Seconds = float | timedelta
Start = Literal["beginning", "now", "snapshot"]


class Model(Protocol):
    """A pydantic model, such as a response of the openai or anthropic package."""

    def model_dump(self, *, mode: str, by_alias: bool, exclude_unset: bool) -> Any: ...


Json = str | bytes | Mapping[str, Any] | Sequence[Any] | Model

_STARTS = {
    None: pb.START_UNSPECIFIED,
    "beginning": pb.START_BEGINNING,
    "now": pb.START_NOW,
    "snapshot": pb.START_SNAPSHOT,
}


def new_id() -> str:
    """Return a request id. Ids sort by time, so a sled stores them next to each other."""
    return f"{time.time_ns():016x}{secrets.token_hex(8)}"


def seconds(value: Seconds) -> float:
    return value.total_seconds() if isinstance(value, timedelta) else value


def duration(value: Seconds | None) -> Duration | None:
    if value is None:
        return None
    message = Duration()
    message.FromTimedelta(timedelta(seconds=seconds(value)))
    return message


def timestamp(value: datetime | None) -> Timestamp | None:
    """A datetime without a zone is local time, as elsewhere in Python. Protobuf alone would take it for UTC."""
    if value is None:
        return None
    message = Timestamp()
    message.FromDatetime(value.astimezone(UTC))
    return message


def start_of(name: Start | None) -> pb.Start:
    if name not in _STARTS:
        raise InvalidArgument(f'start: {name!r} is not "beginning", "now" or "snapshot"', field="start")
    return _STARTS[name]


def strings(values: str | Sequence[str]) -> list[str]:
    """One string stands for itself, and not for its characters."""
    return [values] if isinstance(values, str) else list(values)


def json_text(value: Json | None) -> str:
    """Return text as it is, and encode anything else as JSON."""
    if value is None:
        return ""
    if isinstance(value, str):
        return value
    if isinstance(value, bytes):
        return value.decode()
    text = json.dumps(value, ensure_ascii=False, separators=(",", ":"), default=_plain)
    # A lone surrogate, as in a file's name, has no UTF-8. Its backslash escape is also its escape in JSON.
    return text.encode(errors="backslashreplace").decode()


def _plain(value: Any) -> Any:
    if not hasattr(value, "model_dump"):
        raise TypeError(f"a {type(value).__name__} cannot be written as JSON")
    return value.model_dump(mode="json", by_alias=True, exclude_unset=True)
