"""The exceptions that calls raise."""

from collections.abc import Mapping
from typing import Any

from google.rpc import error_details_pb2, status_pb2
from grpc import StatusCode


class Error(Exception):
    """A call failed. Its text is the node's message, which is for people and may change.

    Attributes:
        code: The gRPC status code.
        reason: A name for the cause, such as "RATE_LIMITED", if the node gave one.
        metadata: Facts that go with the reason.
        field: The field of the request that was at fault, if one was.
        retry_delay: If not 0, the call had no effect and may be repeated after this many seconds.
    """

    code = StatusCode.UNKNOWN

    def __init__(
        self,
        message: str,
        *,
        code: StatusCode | None = None,
        reason: str = "",
        metadata: Mapping[str, str] | None = None,
        field: str = "",
        retry_delay: float = 0,
    ) -> None:
        super().__init__(message)
        self.code = code or self.code
        self.reason = reason
        self.metadata = dict(metadata or {})
        self.field = field
        self.retry_delay = retry_delay


class InvalidArgument(Error):
    """A field is malformed or past its limit. Nothing changed."""

    code = StatusCode.INVALID_ARGUMENT


class NotFound(Error):
    """There is no such session, sled, story or recipient."""

    code = StatusCode.NOT_FOUND


class FailedPrecondition(Error):
    """The state of the cluster or of the session forbids the call."""

    code = StatusCode.FAILED_PRECONDITION


class Unavailable(Error):
    """No node answers, or a strict call was refused."""

    code = StatusCode.UNAVAILABLE


class DeadlineExceeded(Error):
    """The call's timeout passed. The message says why its last attempt failed."""

    code = StatusCode.DEADLINE_EXCEEDED


class Claimed(Error):
    """Another session holds the story or path. `metadata` has its "session" and "agent"."""

    code = StatusCode.ALREADY_EXISTS


class ClaimLost(Error):
    """A claim ended while it was in use, so another session may be doing the same work."""

    code = StatusCode.ABORTED


class OutcomeUnknown(Error):
    """The events may or may not have been logged.

    To find out, repeat the call with the "sled" and the "request_id" that `metadata` holds.
    """


_BY_REASON: dict[str, type[Error]] = {"CLAIMED": Claimed, "OUTCOME_UNKNOWN": OutcomeUnknown}
_BY_CODE: dict[StatusCode, type[Error]] = {
    kind.code: kind for kind in (InvalidArgument, NotFound, FailedPrecondition, Unavailable, DeadlineExceeded)
}


def from_rpc(failure: Any) -> Error:  # noqa: ANN401 - grpc.RpcError declares none of the methods that it has
    """Convert a failed gRPC call, with the details of its status."""
    info = error_details_pb2.ErrorInfo()
    retry = error_details_pb2.RetryInfo()
    bad = error_details_pb2.BadRequest()
    for key, value in failure.trailing_metadata() or ():
        if key == "grpc-status-details-bin":
            for detail in status_pb2.Status.FromString(value).details:
                for known in (info, retry, bad):
                    detail.Unpack(known)  # does nothing for another type
    code: StatusCode = failure.code()
    kind = _BY_REASON.get(info.reason) or _BY_CODE.get(code, Error)
    return kind(
        failure.details() or code.name,
        code=code,
        reason=info.reason,
        metadata=info.metadata,
        field=bad.field_violations[0].field if bad.field_violations else "",
        retry_delay=retry.retry_delay.ToNanoseconds() / 1e9,
    )
