from google.protobuf import duration_pb2 as _duration_pb2
from google.protobuf import field_mask_pb2 as _field_mask_pb2
from google.protobuf import timestamp_pb2 as _timestamp_pb2
from sledmesh.v1 import event_pb2 as _event_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Start(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    START_UNSPECIFIED: _ClassVar[Start]
    START_BEGINNING: _ClassVar[Start]
    START_NOW: _ClassVar[Start]
    START_SNAPSHOT: _ClassVar[Start]
START_UNSPECIFIED: Start
START_BEGINNING: Start
START_NOW: Start
START_SNAPSHOT: Start

class AssemblePromptContextRequest(_message.Message):
    __slots__ = ("session", "request_id", "cursor", "peek", "max_bytes", "max_events", "digest", "strict", "wait", "start", "scope", "text_only", "new_session")
    SESSION_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    CURSOR_FIELD_NUMBER: _ClassVar[int]
    PEEK_FIELD_NUMBER: _ClassVar[int]
    MAX_BYTES_FIELD_NUMBER: _ClassVar[int]
    MAX_EVENTS_FIELD_NUMBER: _ClassVar[int]
    DIGEST_FIELD_NUMBER: _ClassVar[int]
    STRICT_FIELD_NUMBER: _ClassVar[int]
    WAIT_FIELD_NUMBER: _ClassVar[int]
    START_FIELD_NUMBER: _ClassVar[int]
    SCOPE_FIELD_NUMBER: _ClassVar[int]
    TEXT_ONLY_FIELD_NUMBER: _ClassVar[int]
    NEW_SESSION_FIELD_NUMBER: _ClassVar[int]
    session: str
    request_id: str
    cursor: str
    peek: bool
    max_bytes: int
    max_events: int
    digest: bool
    strict: bool
    wait: _duration_pb2.Duration
    start: Start
    scope: str
    text_only: bool
    new_session: bool
    def __init__(self, session: _Optional[str] = ..., request_id: _Optional[str] = ..., cursor: _Optional[str] = ..., peek: bool = ..., max_bytes: _Optional[int] = ..., max_events: _Optional[int] = ..., digest: bool = ..., strict: bool = ..., wait: _Optional[_Union[_duration_pb2.Duration, _Mapping]] = ..., start: _Optional[_Union[Start, str]] = ..., scope: _Optional[str] = ..., text_only: bool = ..., new_session: bool = ...) -> None: ...

class AssemblePromptContextResponse(_message.Message):
    __slots__ = ("text", "lines", "events", "cursor", "remaining", "may_repeat", "omitted", "coverage", "provisional", "expired")
    TEXT_FIELD_NUMBER: _ClassVar[int]
    LINES_FIELD_NUMBER: _ClassVar[int]
    EVENTS_FIELD_NUMBER: _ClassVar[int]
    CURSOR_FIELD_NUMBER: _ClassVar[int]
    REMAINING_FIELD_NUMBER: _ClassVar[int]
    MAY_REPEAT_FIELD_NUMBER: _ClassVar[int]
    OMITTED_FIELD_NUMBER: _ClassVar[int]
    COVERAGE_FIELD_NUMBER: _ClassVar[int]
    PROVISIONAL_FIELD_NUMBER: _ClassVar[int]
    EXPIRED_FIELD_NUMBER: _ClassVar[int]
    text: str
    lines: _containers.RepeatedScalarFieldContainer[str]
    events: _containers.RepeatedCompositeFieldContainer[_event_pb2.Event]
    cursor: str
    remaining: int
    may_repeat: bool
    omitted: int
    coverage: _event_pb2.Coverage
    provisional: bool
    expired: int
    def __init__(self, text: _Optional[str] = ..., lines: _Optional[_Iterable[str]] = ..., events: _Optional[_Iterable[_Union[_event_pb2.Event, _Mapping]]] = ..., cursor: _Optional[str] = ..., remaining: _Optional[int] = ..., may_repeat: bool = ..., omitted: _Optional[int] = ..., coverage: _Optional[_Union[_event_pb2.Coverage, _Mapping]] = ..., provisional: bool = ..., expired: _Optional[int] = ...) -> None: ...

class StreamAssemblePromptContextRequest(_message.Message):
    __slots__ = ("calls",)
    CALLS_FIELD_NUMBER: _ClassVar[int]
    calls: _containers.RepeatedCompositeFieldContainer[AssemblePromptContextRequest]
    def __init__(self, calls: _Optional[_Iterable[_Union[AssemblePromptContextRequest, _Mapping]]] = ...) -> None: ...

class StreamAssemblePromptContextResponse(_message.Message):
    __slots__ = ("outcomes",)
    OUTCOMES_FIELD_NUMBER: _ClassVar[int]
    outcomes: _containers.RepeatedCompositeFieldContainer[ContextOutcome]
    def __init__(self, outcomes: _Optional[_Iterable[_Union[ContextOutcome, _Mapping]]] = ...) -> None: ...

class ContextOutcome(_message.Message):
    __slots__ = ("response", "error", "declined")
    RESPONSE_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    DECLINED_FIELD_NUMBER: _ClassVar[int]
    response: AssemblePromptContextResponse
    error: _event_pb2.CallError
    declined: bool
    def __init__(self, response: _Optional[_Union[AssemblePromptContextResponse, _Mapping]] = ..., error: _Optional[_Union[_event_pb2.CallError, _Mapping]] = ..., declined: bool = ...) -> None: ...

class CommitRequest(_message.Message):
    __slots__ = ("session", "cursor")
    SESSION_FIELD_NUMBER: _ClassVar[int]
    CURSOR_FIELD_NUMBER: _ClassVar[int]
    session: str
    cursor: str
    def __init__(self, session: _Optional[str] = ..., cursor: _Optional[str] = ...) -> None: ...

class CommitResponse(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class SessionSettings(_message.Message):
    __slots__ = ("persona", "scope", "include_own_events", "hook_scopes")
    PERSONA_FIELD_NUMBER: _ClassVar[int]
    SCOPE_FIELD_NUMBER: _ClassVar[int]
    INCLUDE_OWN_EVENTS_FIELD_NUMBER: _ClassVar[int]
    HOOK_SCOPES_FIELD_NUMBER: _ClassVar[int]
    persona: str
    scope: str
    include_own_events: bool
    hook_scopes: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, persona: _Optional[str] = ..., scope: _Optional[str] = ..., include_own_events: bool = ..., hook_scopes: _Optional[_Iterable[str]] = ...) -> None: ...

class Session(_message.Message):
    __slots__ = ("id", "settings", "generation", "home", "marks", "waiting", "last_told_time", "last_told_lines")
    ID_FIELD_NUMBER: _ClassVar[int]
    SETTINGS_FIELD_NUMBER: _ClassVar[int]
    GENERATION_FIELD_NUMBER: _ClassVar[int]
    HOME_FIELD_NUMBER: _ClassVar[int]
    MARKS_FIELD_NUMBER: _ClassVar[int]
    WAITING_FIELD_NUMBER: _ClassVar[int]
    LAST_TOLD_TIME_FIELD_NUMBER: _ClassVar[int]
    LAST_TOLD_LINES_FIELD_NUMBER: _ClassVar[int]
    id: str
    settings: SessionSettings
    generation: int
    home: str
    marks: _containers.RepeatedCompositeFieldContainer[Mark]
    waiting: int
    last_told_time: _timestamp_pb2.Timestamp
    last_told_lines: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, id: _Optional[str] = ..., settings: _Optional[_Union[SessionSettings, _Mapping]] = ..., generation: _Optional[int] = ..., home: _Optional[str] = ..., marks: _Optional[_Iterable[_Union[Mark, _Mapping]]] = ..., waiting: _Optional[int] = ..., last_told_time: _Optional[_Union[_timestamp_pb2.Timestamp, _Mapping]] = ..., last_told_lines: _Optional[_Iterable[str]] = ...) -> None: ...

class Mark(_message.Message):
    __slots__ = ("sled", "run", "seq")
    SLED_FIELD_NUMBER: _ClassVar[int]
    RUN_FIELD_NUMBER: _ClassVar[int]
    SEQ_FIELD_NUMBER: _ClassVar[int]
    sled: str
    run: str
    seq: int
    def __init__(self, sled: _Optional[str] = ..., run: _Optional[str] = ..., seq: _Optional[int] = ...) -> None: ...

class GetSessionRequest(_message.Message):
    __slots__ = ("session", "include_waiting")
    SESSION_FIELD_NUMBER: _ClassVar[int]
    INCLUDE_WAITING_FIELD_NUMBER: _ClassVar[int]
    session: str
    include_waiting: bool
    def __init__(self, session: _Optional[str] = ..., include_waiting: bool = ...) -> None: ...

class GetSessionResponse(_message.Message):
    __slots__ = ("session", "waiting_lines", "remaining")
    SESSION_FIELD_NUMBER: _ClassVar[int]
    WAITING_LINES_FIELD_NUMBER: _ClassVar[int]
    REMAINING_FIELD_NUMBER: _ClassVar[int]
    session: Session
    waiting_lines: _containers.RepeatedScalarFieldContainer[str]
    remaining: int
    def __init__(self, session: _Optional[_Union[Session, _Mapping]] = ..., waiting_lines: _Optional[_Iterable[str]] = ..., remaining: _Optional[int] = ...) -> None: ...

class UpdateSessionRequest(_message.Message):
    __slots__ = ("session", "settings", "update_mask", "new_session")
    SESSION_FIELD_NUMBER: _ClassVar[int]
    SETTINGS_FIELD_NUMBER: _ClassVar[int]
    UPDATE_MASK_FIELD_NUMBER: _ClassVar[int]
    NEW_SESSION_FIELD_NUMBER: _ClassVar[int]
    session: str
    settings: SessionSettings
    update_mask: _field_mask_pb2.FieldMask
    new_session: bool
    def __init__(self, session: _Optional[str] = ..., settings: _Optional[_Union[SessionSettings, _Mapping]] = ..., update_mask: _Optional[_Union[_field_mask_pb2.FieldMask, _Mapping]] = ..., new_session: bool = ...) -> None: ...

class UpdateSessionResponse(_message.Message):
    __slots__ = ("session", "coverage")
    SESSION_FIELD_NUMBER: _ClassVar[int]
    COVERAGE_FIELD_NUMBER: _ClassVar[int]
    session: Session
    coverage: _event_pb2.Coverage
    def __init__(self, session: _Optional[_Union[Session, _Mapping]] = ..., coverage: _Optional[_Union[_event_pb2.Coverage, _Mapping]] = ...) -> None: ...

class ListSessionsRequest(_message.Message):
    __slots__ = ("page_size", "page_token")
    PAGE_SIZE_FIELD_NUMBER: _ClassVar[int]
    PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    page_size: int
    page_token: str
    def __init__(self, page_size: _Optional[int] = ..., page_token: _Optional[str] = ...) -> None: ...

class ListSessionsResponse(_message.Message):
    __slots__ = ("sessions", "next_page_token")
    SESSIONS_FIELD_NUMBER: _ClassVar[int]
    NEXT_PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    sessions: _containers.RepeatedCompositeFieldContainer[Session]
    next_page_token: str
    def __init__(self, sessions: _Optional[_Iterable[_Union[Session, _Mapping]]] = ..., next_page_token: _Optional[str] = ...) -> None: ...

class DeleteSessionRequest(_message.Message):
    __slots__ = ("session",)
    SESSION_FIELD_NUMBER: _ClassVar[int]
    session: str
    def __init__(self, session: _Optional[str] = ...) -> None: ...

class DeleteSessionResponse(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...
