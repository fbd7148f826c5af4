from google.protobuf import duration_pb2 as _duration_pb2
from google.protobuf import field_mask_pb2 as _field_mask_pb2
from google.protobuf import timestamp_pb2 as _timestamp_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class RetentionPolicy(_message.Message):
    __slots__ = ("events", "stories", "sessions", "max_bytes")
    EVENTS_FIELD_NUMBER: _ClassVar[int]
    STORIES_FIELD_NUMBER: _ClassVar[int]
    SESSIONS_FIELD_NUMBER: _ClassVar[int]
    MAX_BYTES_FIELD_NUMBER: _ClassVar[int]
    events: _duration_pb2.Duration
    stories: _duration_pb2.Duration
    sessions: _duration_pb2.Duration
    max_bytes: int
    def __init__(self, events: _Optional[_Union[_duration_pb2.Duration, _Mapping]] = ..., stories: _Optional[_Union[_duration_pb2.Duration, _Mapping]] = ..., sessions: _Optional[_Union[_duration_pb2.Duration, _Mapping]] = ..., max_bytes: _Optional[int] = ...) -> None: ...

class Removal(_message.Message):
    __slots__ = ("events", "stories", "briefs", "sessions", "bytes", "notices")
    EVENTS_FIELD_NUMBER: _ClassVar[int]
    STORIES_FIELD_NUMBER: _ClassVar[int]
    BRIEFS_FIELD_NUMBER: _ClassVar[int]
    SESSIONS_FIELD_NUMBER: _ClassVar[int]
    BYTES_FIELD_NUMBER: _ClassVar[int]
    NOTICES_FIELD_NUMBER: _ClassVar[int]
    events: int
    stories: int
    briefs: int
    sessions: int
    bytes: int
    notices: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, events: _Optional[int] = ..., stories: _Optional[int] = ..., briefs: _Optional[int] = ..., sessions: _Optional[int] = ..., bytes: _Optional[int] = ..., notices: _Optional[_Iterable[str]] = ...) -> None: ...

class DiskUse(_message.Message):
    __slots__ = ("total_bytes", "event_bytes", "request_bytes", "story_bytes", "session_bytes", "work_bytes", "other_bytes")
    TOTAL_BYTES_FIELD_NUMBER: _ClassVar[int]
    EVENT_BYTES_FIELD_NUMBER: _ClassVar[int]
    REQUEST_BYTES_FIELD_NUMBER: _ClassVar[int]
    STORY_BYTES_FIELD_NUMBER: _ClassVar[int]
    SESSION_BYTES_FIELD_NUMBER: _ClassVar[int]
    WORK_BYTES_FIELD_NUMBER: _ClassVar[int]
    OTHER_BYTES_FIELD_NUMBER: _ClassVar[int]
    total_bytes: int
    event_bytes: int
    request_bytes: int
    story_bytes: int
    session_bytes: int
    work_bytes: int
    other_bytes: int
    def __init__(self, total_bytes: _Optional[int] = ..., event_bytes: _Optional[int] = ..., request_bytes: _Optional[int] = ..., story_bytes: _Optional[int] = ..., session_bytes: _Optional[int] = ..., work_bytes: _Optional[int] = ..., other_bytes: _Optional[int] = ...) -> None: ...

class Redaction(_message.Message):
    __slots__ = ("id", "by", "sled", "time", "event")
    ID_FIELD_NUMBER: _ClassVar[int]
    BY_FIELD_NUMBER: _ClassVar[int]
    SLED_FIELD_NUMBER: _ClassVar[int]
    TIME_FIELD_NUMBER: _ClassVar[int]
    EVENT_FIELD_NUMBER: _ClassVar[int]
    id: str
    by: str
    sled: str
    time: _timestamp_pb2.Timestamp
    event: str
    def __init__(self, id: _Optional[str] = ..., by: _Optional[str] = ..., sled: _Optional[str] = ..., time: _Optional[_Union[_timestamp_pb2.Timestamp, _Mapping]] = ..., event: _Optional[str] = ...) -> None: ...

class GetRetentionRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class GetRetentionResponse(_message.Message):
    __slots__ = ("policy", "disk", "due", "redactions", "pending_sleds")
    POLICY_FIELD_NUMBER: _ClassVar[int]
    DISK_FIELD_NUMBER: _ClassVar[int]
    DUE_FIELD_NUMBER: _ClassVar[int]
    REDACTIONS_FIELD_NUMBER: _ClassVar[int]
    PENDING_SLEDS_FIELD_NUMBER: _ClassVar[int]
    policy: RetentionPolicy
    disk: DiskUse
    due: Removal
    redactions: _containers.RepeatedCompositeFieldContainer[Redaction]
    pending_sleds: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, policy: _Optional[_Union[RetentionPolicy, _Mapping]] = ..., disk: _Optional[_Union[DiskUse, _Mapping]] = ..., due: _Optional[_Union[Removal, _Mapping]] = ..., redactions: _Optional[_Iterable[_Union[Redaction, _Mapping]]] = ..., pending_sleds: _Optional[_Iterable[str]] = ...) -> None: ...

class SetRetentionRequest(_message.Message):
    __slots__ = ("policy", "update_mask", "dry_run")
    POLICY_FIELD_NUMBER: _ClassVar[int]
    UPDATE_MASK_FIELD_NUMBER: _ClassVar[int]
    DRY_RUN_FIELD_NUMBER: _ClassVar[int]
    policy: RetentionPolicy
    update_mask: _field_mask_pb2.FieldMask
    dry_run: bool
    def __init__(self, policy: _Optional[_Union[RetentionPolicy, _Mapping]] = ..., update_mask: _Optional[_Union[_field_mask_pb2.FieldMask, _Mapping]] = ..., dry_run: bool = ...) -> None: ...

class SetRetentionResponse(_message.Message):
    __slots__ = ("policy", "due")
    POLICY_FIELD_NUMBER: _ClassVar[int]
    DUE_FIELD_NUMBER: _ClassVar[int]
    policy: RetentionPolicy
    due: Removal
    def __init__(self, policy: _Optional[_Union[RetentionPolicy, _Mapping]] = ..., due: _Optional[_Union[Removal, _Mapping]] = ...) -> None: ...

class ApplyRetentionRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class ApplyRetentionResponse(_message.Message):
    __slots__ = ("removed",)
    REMOVED_FIELD_NUMBER: _ClassVar[int]
    removed: Removal
    def __init__(self, removed: _Optional[_Union[Removal, _Mapping]] = ...) -> None: ...

class RedactRequest(_message.Message):
    __slots__ = ("text", "event", "dry_run")
    TEXT_FIELD_NUMBER: _ClassVar[int]
    EVENT_FIELD_NUMBER: _ClassVar[int]
    DRY_RUN_FIELD_NUMBER: _ClassVar[int]
    text: str
    event: str
    dry_run: bool
    def __init__(self, text: _Optional[str] = ..., event: _Optional[str] = ..., dry_run: bool = ...) -> None: ...

class RedactResponse(_message.Message):
    __slots__ = ("redaction", "events", "mail", "stories", "sessions", "personas", "briefs", "claims", "names", "pending_sleds")
    REDACTION_FIELD_NUMBER: _ClassVar[int]
    EVENTS_FIELD_NUMBER: _ClassVar[int]
    MAIL_FIELD_NUMBER: _ClassVar[int]
    STORIES_FIELD_NUMBER: _ClassVar[int]
    SESSIONS_FIELD_NUMBER: _ClassVar[int]
    PERSONAS_FIELD_NUMBER: _ClassVar[int]
    BRIEFS_FIELD_NUMBER: _ClassVar[int]
    CLAIMS_FIELD_NUMBER: _ClassVar[int]
    NAMES_FIELD_NUMBER: _ClassVar[int]
    PENDING_SLEDS_FIELD_NUMBER: _ClassVar[int]
    redaction: Redaction
    events: int
    mail: int
    stories: int
    sessions: int
    personas: int
    briefs: int
    claims: int
    names: int
    pending_sleds: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, redaction: _Optional[_Union[Redaction, _Mapping]] = ..., events: _Optional[int] = ..., mail: _Optional[int] = ..., stories: _Optional[int] = ..., sessions: _Optional[int] = ..., personas: _Optional[int] = ..., briefs: _Optional[int] = ..., claims: _Optional[int] = ..., names: _Optional[int] = ..., pending_sleds: _Optional[_Iterable[str]] = ...) -> None: ...

class DeleteSessionsRequest(_message.Message):
    __slots__ = ("prefix", "idle", "dry_run")
    PREFIX_FIELD_NUMBER: _ClassVar[int]
    IDLE_FIELD_NUMBER: _ClassVar[int]
    DRY_RUN_FIELD_NUMBER: _ClassVar[int]
    prefix: str
    idle: _duration_pb2.Duration
    dry_run: bool
    def __init__(self, prefix: _Optional[str] = ..., idle: _Optional[_Union[_duration_pb2.Duration, _Mapping]] = ..., dry_run: bool = ...) -> None: ...

class DeleteSessionsResponse(_message.Message):
    __slots__ = ("deleted", "sessions", "bytes", "notices")
    DELETED_FIELD_NUMBER: _ClassVar[int]
    SESSIONS_FIELD_NUMBER: _ClassVar[int]
    BYTES_FIELD_NUMBER: _ClassVar[int]
    NOTICES_FIELD_NUMBER: _ClassVar[int]
    deleted: int
    sessions: _containers.RepeatedScalarFieldContainer[str]
    bytes: int
    notices: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, deleted: _Optional[int] = ..., sessions: _Optional[_Iterable[str]] = ..., bytes: _Optional[int] = ..., notices: _Optional[_Iterable[str]] = ...) -> None: ...
