from google.protobuf import duration_pb2 as _duration_pb2
from google.protobuf import field_mask_pb2 as _field_mask_pb2
from google.protobuf import timestamp_pb2 as _timestamp_pb2
from sledmesh.v1 import event_pb2 as _event_pb2
from sledmesh.v1 import session_pb2 as _session_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class AppendMessagesRequest(_message.Message):
    __slots__ = ("session", "format", "messages", "provenance", "position", "idempotency_key", "strict")
    SESSION_FIELD_NUMBER: _ClassVar[int]
    FORMAT_FIELD_NUMBER: _ClassVar[int]
    MESSAGES_FIELD_NUMBER: _ClassVar[int]
    PROVENANCE_FIELD_NUMBER: _ClassVar[int]
    POSITION_FIELD_NUMBER: _ClassVar[int]
    IDEMPOTENCY_KEY_FIELD_NUMBER: _ClassVar[int]
    STRICT_FIELD_NUMBER: _ClassVar[int]
    session: str
    format: str
    messages: str
    provenance: str
    position: int
    idempotency_key: str
    strict: bool
    def __init__(self, session: _Optional[str] = ..., format: _Optional[str] = ..., messages: _Optional[str] = ..., provenance: _Optional[str] = ..., position: _Optional[int] = ..., idempotency_key: _Optional[str] = ..., strict: bool = ...) -> None: ...

class AppendMessagesResponse(_message.Message):
    __slots__ = ("first_number", "count", "position", "duplicate", "may_diverge", "notes")
    FIRST_NUMBER_FIELD_NUMBER: _ClassVar[int]
    COUNT_FIELD_NUMBER: _ClassVar[int]
    POSITION_FIELD_NUMBER: _ClassVar[int]
    DUPLICATE_FIELD_NUMBER: _ClassVar[int]
    MAY_DIVERGE_FIELD_NUMBER: _ClassVar[int]
    NOTES_FIELD_NUMBER: _ClassVar[int]
    first_number: int
    count: int
    position: int
    duplicate: bool
    may_diverge: bool
    notes: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, first_number: _Optional[int] = ..., count: _Optional[int] = ..., position: _Optional[int] = ..., duplicate: bool = ..., may_diverge: bool = ..., notes: _Optional[_Iterable[str]] = ...) -> None: ...

class Message(_message.Message):
    __slots__ = ("number", "format", "json", "provenance", "tokens", "time", "compaction", "rewound")
    NUMBER_FIELD_NUMBER: _ClassVar[int]
    FORMAT_FIELD_NUMBER: _ClassVar[int]
    JSON_FIELD_NUMBER: _ClassVar[int]
    PROVENANCE_FIELD_NUMBER: _ClassVar[int]
    TOKENS_FIELD_NUMBER: _ClassVar[int]
    TIME_FIELD_NUMBER: _ClassVar[int]
    COMPACTION_FIELD_NUMBER: _ClassVar[int]
    REWOUND_FIELD_NUMBER: _ClassVar[int]
    number: int
    format: str
    json: str
    provenance: str
    tokens: int
    time: _timestamp_pb2.Timestamp
    compaction: Compaction
    rewound: bool
    def __init__(self, number: _Optional[int] = ..., format: _Optional[str] = ..., json: _Optional[str] = ..., provenance: _Optional[str] = ..., tokens: _Optional[int] = ..., time: _Optional[_Union[_timestamp_pb2.Timestamp, _Mapping]] = ..., compaction: _Optional[_Union[Compaction, _Mapping]] = ..., rewound: bool = ...) -> None: ...

class Compaction(_message.Message):
    __slots__ = ("through", "summarizer", "restated", "summary")
    THROUGH_FIELD_NUMBER: _ClassVar[int]
    SUMMARIZER_FIELD_NUMBER: _ClassVar[int]
    RESTATED_FIELD_NUMBER: _ClassVar[int]
    SUMMARY_FIELD_NUMBER: _ClassVar[int]
    through: int
    summarizer: str
    restated: int
    summary: str
    def __init__(self, through: _Optional[int] = ..., summarizer: _Optional[str] = ..., restated: _Optional[int] = ..., summary: _Optional[str] = ...) -> None: ...

class ListMessagesRequest(_message.Message):
    __slots__ = ("session", "branch", "page_size", "page_token")
    SESSION_FIELD_NUMBER: _ClassVar[int]
    BRANCH_FIELD_NUMBER: _ClassVar[int]
    PAGE_SIZE_FIELD_NUMBER: _ClassVar[int]
    PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    session: str
    branch: str
    page_size: int
    page_token: str
    def __init__(self, session: _Optional[str] = ..., branch: _Optional[str] = ..., page_size: _Optional[int] = ..., page_token: _Optional[str] = ...) -> None: ...

class ListMessagesResponse(_message.Message):
    __slots__ = ("messages", "next_page_token", "branches", "behind")
    MESSAGES_FIELD_NUMBER: _ClassVar[int]
    NEXT_PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    BRANCHES_FIELD_NUMBER: _ClassVar[int]
    BEHIND_FIELD_NUMBER: _ClassVar[int]
    messages: _containers.RepeatedCompositeFieldContainer[Message]
    next_page_token: str
    branches: _containers.RepeatedScalarFieldContainer[str]
    behind: bool
    def __init__(self, messages: _Optional[_Iterable[_Union[Message, _Mapping]]] = ..., next_page_token: _Optional[str] = ..., branches: _Optional[_Iterable[str]] = ..., behind: bool = ...) -> None: ...

class Block(_message.Message):
    __slots__ = ("name", "text")
    NAME_FIELD_NUMBER: _ClassVar[int]
    TEXT_FIELD_NUMBER: _ClassVar[int]
    name: str
    text: str
    def __init__(self, name: _Optional[str] = ..., text: _Optional[str] = ...) -> None: ...

class Sizing(_message.Message):
    __slots__ = ("window", "output_reserve", "compact_at", "keep_tokens")
    WINDOW_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_RESERVE_FIELD_NUMBER: _ClassVar[int]
    COMPACT_AT_FIELD_NUMBER: _ClassVar[int]
    KEEP_TOKENS_FIELD_NUMBER: _ClassVar[int]
    window: int
    output_reserve: int
    compact_at: float
    keep_tokens: int
    def __init__(self, window: _Optional[int] = ..., output_reserve: _Optional[int] = ..., compact_at: _Optional[float] = ..., keep_tokens: _Optional[int] = ...) -> None: ...

class Routing(_message.Message):
    __slots__ = ("key", "shards", "rotation", "openrouter", "cache_marks")
    KEY_FIELD_NUMBER: _ClassVar[int]
    SHARDS_FIELD_NUMBER: _ClassVar[int]
    ROTATION_FIELD_NUMBER: _ClassVar[int]
    OPENROUTER_FIELD_NUMBER: _ClassVar[int]
    CACHE_MARKS_FIELD_NUMBER: _ClassVar[int]
    key: str
    shards: int
    rotation: str
    openrouter: bool
    cache_marks: str
    def __init__(self, key: _Optional[str] = ..., shards: _Optional[int] = ..., rotation: _Optional[str] = ..., openrouter: bool = ..., cache_marks: _Optional[str] = ...) -> None: ...

class BuildPromptRequest(_message.Message):
    __slots__ = ("session", "format", "model", "sizing", "context", "params", "routing", "summarizer", "preview", "skip_events", "digest", "refresh", "strict", "position", "start", "recall")
    SESSION_FIELD_NUMBER: _ClassVar[int]
    FORMAT_FIELD_NUMBER: _ClassVar[int]
    MODEL_FIELD_NUMBER: _ClassVar[int]
    SIZING_FIELD_NUMBER: _ClassVar[int]
    CONTEXT_FIELD_NUMBER: _ClassVar[int]
    PARAMS_FIELD_NUMBER: _ClassVar[int]
    ROUTING_FIELD_NUMBER: _ClassVar[int]
    SUMMARIZER_FIELD_NUMBER: _ClassVar[int]
    PREVIEW_FIELD_NUMBER: _ClassVar[int]
    SKIP_EVENTS_FIELD_NUMBER: _ClassVar[int]
    DIGEST_FIELD_NUMBER: _ClassVar[int]
    REFRESH_FIELD_NUMBER: _ClassVar[int]
    STRICT_FIELD_NUMBER: _ClassVar[int]
    POSITION_FIELD_NUMBER: _ClassVar[int]
    START_FIELD_NUMBER: _ClassVar[int]
    RECALL_FIELD_NUMBER: _ClassVar[int]
    session: str
    format: str
    model: str
    sizing: Sizing
    context: _containers.RepeatedCompositeFieldContainer[Block]
    params: str
    routing: Routing
    summarizer: str
    preview: bool
    skip_events: bool
    digest: bool
    refresh: bool
    strict: bool
    position: int
    start: _session_pb2.Start
    recall: bool
    def __init__(self, session: _Optional[str] = ..., format: _Optional[str] = ..., model: _Optional[str] = ..., sizing: _Optional[_Union[Sizing, _Mapping]] = ..., context: _Optional[_Iterable[_Union[Block, _Mapping]]] = ..., params: _Optional[str] = ..., routing: _Optional[_Union[Routing, _Mapping]] = ..., summarizer: _Optional[str] = ..., preview: bool = ..., skip_events: bool = ..., digest: bool = ..., refresh: bool = ..., strict: bool = ..., position: _Optional[int] = ..., start: _Optional[_Union[_session_pb2.Start, str]] = ..., recall: bool = ...) -> None: ...

class BuildPromptResponse(_message.Message):
    __slots__ = ("body", "tokens", "token_limit", "layout", "routing_key", "compacted", "compaction_error", "difference", "notes", "awaiting_results", "new_events", "remaining_events", "may_diverge", "coverage", "expired_events")
    BODY_FIELD_NUMBER: _ClassVar[int]
    TOKENS_FIELD_NUMBER: _ClassVar[int]
    TOKEN_LIMIT_FIELD_NUMBER: _ClassVar[int]
    LAYOUT_FIELD_NUMBER: _ClassVar[int]
    ROUTING_KEY_FIELD_NUMBER: _ClassVar[int]
    COMPACTED_FIELD_NUMBER: _ClassVar[int]
    COMPACTION_ERROR_FIELD_NUMBER: _ClassVar[int]
    DIFFERENCE_FIELD_NUMBER: _ClassVar[int]
    NOTES_FIELD_NUMBER: _ClassVar[int]
    AWAITING_RESULTS_FIELD_NUMBER: _ClassVar[int]
    NEW_EVENTS_FIELD_NUMBER: _ClassVar[int]
    REMAINING_EVENTS_FIELD_NUMBER: _ClassVar[int]
    MAY_DIVERGE_FIELD_NUMBER: _ClassVar[int]
    COVERAGE_FIELD_NUMBER: _ClassVar[int]
    EXPIRED_EVENTS_FIELD_NUMBER: _ClassVar[int]
    body: str
    tokens: int
    token_limit: int
    layout: str
    routing_key: str
    compacted: bool
    compaction_error: str
    difference: str
    notes: _containers.RepeatedScalarFieldContainer[str]
    awaiting_results: bool
    new_events: int
    remaining_events: int
    may_diverge: bool
    coverage: _event_pb2.Coverage
    expired_events: int
    def __init__(self, body: _Optional[str] = ..., tokens: _Optional[int] = ..., token_limit: _Optional[int] = ..., layout: _Optional[str] = ..., routing_key: _Optional[str] = ..., compacted: bool = ..., compaction_error: _Optional[str] = ..., difference: _Optional[str] = ..., notes: _Optional[_Iterable[str]] = ..., awaiting_results: bool = ..., new_events: _Optional[int] = ..., remaining_events: _Optional[int] = ..., may_diverge: bool = ..., coverage: _Optional[_Union[_event_pb2.Coverage, _Mapping]] = ..., expired_events: _Optional[int] = ...) -> None: ...

class CompactRequest(_message.Message):
    __slots__ = ("session", "model", "sizing", "summarizer", "summary", "through", "preview", "strict")
    SESSION_FIELD_NUMBER: _ClassVar[int]
    MODEL_FIELD_NUMBER: _ClassVar[int]
    SIZING_FIELD_NUMBER: _ClassVar[int]
    SUMMARIZER_FIELD_NUMBER: _ClassVar[int]
    SUMMARY_FIELD_NUMBER: _ClassVar[int]
    THROUGH_FIELD_NUMBER: _ClassVar[int]
    PREVIEW_FIELD_NUMBER: _ClassVar[int]
    STRICT_FIELD_NUMBER: _ClassVar[int]
    session: str
    model: str
    sizing: Sizing
    summarizer: str
    summary: str
    through: int
    preview: bool
    strict: bool
    def __init__(self, session: _Optional[str] = ..., model: _Optional[str] = ..., sizing: _Optional[_Union[Sizing, _Mapping]] = ..., summarizer: _Optional[str] = ..., summary: _Optional[str] = ..., through: _Optional[int] = ..., preview: bool = ..., strict: bool = ...) -> None: ...

class CompactResponse(_message.Message):
    __slots__ = ("compacted", "compaction", "tokens_before", "tokens_after", "history", "may_diverge")
    COMPACTED_FIELD_NUMBER: _ClassVar[int]
    COMPACTION_FIELD_NUMBER: _ClassVar[int]
    TOKENS_BEFORE_FIELD_NUMBER: _ClassVar[int]
    TOKENS_AFTER_FIELD_NUMBER: _ClassVar[int]
    HISTORY_FIELD_NUMBER: _ClassVar[int]
    MAY_DIVERGE_FIELD_NUMBER: _ClassVar[int]
    compacted: bool
    compaction: Compaction
    tokens_before: int
    tokens_after: int
    history: str
    may_diverge: bool
    def __init__(self, compacted: bool = ..., compaction: _Optional[_Union[Compaction, _Mapping]] = ..., tokens_before: _Optional[int] = ..., tokens_after: _Optional[int] = ..., history: _Optional[str] = ..., may_diverge: bool = ...) -> None: ...

class ReportUsageRequest(_message.Message):
    __slots__ = ("session", "format", "model", "usage", "run_id", "idempotency_key", "time", "collapse_ratio", "min_prefix_tokens", "cache_ttl", "fail_on_warning", "request")
    SESSION_FIELD_NUMBER: _ClassVar[int]
    FORMAT_FIELD_NUMBER: _ClassVar[int]
    MODEL_FIELD_NUMBER: _ClassVar[int]
    USAGE_FIELD_NUMBER: _ClassVar[int]
    RUN_ID_FIELD_NUMBER: _ClassVar[int]
    IDEMPOTENCY_KEY_FIELD_NUMBER: _ClassVar[int]
    TIME_FIELD_NUMBER: _ClassVar[int]
    COLLAPSE_RATIO_FIELD_NUMBER: _ClassVar[int]
    MIN_PREFIX_TOKENS_FIELD_NUMBER: _ClassVar[int]
    CACHE_TTL_FIELD_NUMBER: _ClassVar[int]
    FAIL_ON_WARNING_FIELD_NUMBER: _ClassVar[int]
    REQUEST_FIELD_NUMBER: _ClassVar[int]
    session: str
    format: str
    model: str
    usage: str
    run_id: str
    idempotency_key: str
    time: _timestamp_pb2.Timestamp
    collapse_ratio: float
    min_prefix_tokens: int
    cache_ttl: _duration_pb2.Duration
    fail_on_warning: bool
    request: str
    def __init__(self, session: _Optional[str] = ..., format: _Optional[str] = ..., model: _Optional[str] = ..., usage: _Optional[str] = ..., run_id: _Optional[str] = ..., idempotency_key: _Optional[str] = ..., time: _Optional[_Union[_timestamp_pb2.Timestamp, _Mapping]] = ..., collapse_ratio: _Optional[float] = ..., min_prefix_tokens: _Optional[int] = ..., cache_ttl: _Optional[_Union[_duration_pb2.Duration, _Mapping]] = ..., fail_on_warning: bool = ..., request: _Optional[str] = ...) -> None: ...

class CacheWarning(_message.Message):
    __slots__ = ("cause", "message", "difference", "gap")
    CAUSE_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    DIFFERENCE_FIELD_NUMBER: _ClassVar[int]
    GAP_FIELD_NUMBER: _ClassVar[int]
    cause: str
    message: str
    difference: str
    gap: _duration_pb2.Duration
    def __init__(self, cause: _Optional[str] = ..., message: _Optional[str] = ..., difference: _Optional[str] = ..., gap: _Optional[_Union[_duration_pb2.Duration, _Mapping]] = ...) -> None: ...

class ReportUsageResponse(_message.Message):
    __slots__ = ("warnings", "request_number", "uncached_tokens", "read_tokens", "written_tokens", "mark_tokens", "wasted_tokens", "total_wasted_tokens", "skipped", "duplicate", "may_diverge", "cache_unknown", "warned_at", "ongoing")
    WARNINGS_FIELD_NUMBER: _ClassVar[int]
    REQUEST_NUMBER_FIELD_NUMBER: _ClassVar[int]
    UNCACHED_TOKENS_FIELD_NUMBER: _ClassVar[int]
    READ_TOKENS_FIELD_NUMBER: _ClassVar[int]
    WRITTEN_TOKENS_FIELD_NUMBER: _ClassVar[int]
    MARK_TOKENS_FIELD_NUMBER: _ClassVar[int]
    WASTED_TOKENS_FIELD_NUMBER: _ClassVar[int]
    TOTAL_WASTED_TOKENS_FIELD_NUMBER: _ClassVar[int]
    SKIPPED_FIELD_NUMBER: _ClassVar[int]
    DUPLICATE_FIELD_NUMBER: _ClassVar[int]
    MAY_DIVERGE_FIELD_NUMBER: _ClassVar[int]
    CACHE_UNKNOWN_FIELD_NUMBER: _ClassVar[int]
    WARNED_AT_FIELD_NUMBER: _ClassVar[int]
    ONGOING_FIELD_NUMBER: _ClassVar[int]
    warnings: _containers.RepeatedCompositeFieldContainer[CacheWarning]
    request_number: int
    uncached_tokens: int
    read_tokens: int
    written_tokens: int
    mark_tokens: int
    wasted_tokens: int
    total_wasted_tokens: int
    skipped: bool
    duplicate: bool
    may_diverge: bool
    cache_unknown: bool
    warned_at: int
    ongoing: CacheWarning
    def __init__(self, warnings: _Optional[_Iterable[_Union[CacheWarning, _Mapping]]] = ..., request_number: _Optional[int] = ..., uncached_tokens: _Optional[int] = ..., read_tokens: _Optional[int] = ..., written_tokens: _Optional[int] = ..., mark_tokens: _Optional[int] = ..., wasted_tokens: _Optional[int] = ..., total_wasted_tokens: _Optional[int] = ..., skipped: bool = ..., duplicate: bool = ..., may_diverge: bool = ..., cache_unknown: bool = ..., warned_at: _Optional[int] = ..., ongoing: _Optional[_Union[CacheWarning, _Mapping]] = ...) -> None: ...

class ListUsageRequest(_message.Message):
    __slots__ = ("session", "page_size", "page_token")
    SESSION_FIELD_NUMBER: _ClassVar[int]
    PAGE_SIZE_FIELD_NUMBER: _ClassVar[int]
    PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    session: str
    page_size: int
    page_token: str
    def __init__(self, session: _Optional[str] = ..., page_size: _Optional[int] = ..., page_token: _Optional[str] = ...) -> None: ...

class ListUsageResponse(_message.Message):
    __slots__ = ("entries", "next_page_token")
    ENTRIES_FIELD_NUMBER: _ClassVar[int]
    NEXT_PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    entries: _containers.RepeatedCompositeFieldContainer[UsageEntry]
    next_page_token: str
    def __init__(self, entries: _Optional[_Iterable[_Union[UsageEntry, _Mapping]]] = ..., next_page_token: _Optional[str] = ...) -> None: ...

class UsageEntry(_message.Message):
    __slots__ = ("time", "model", "report", "compaction")
    TIME_FIELD_NUMBER: _ClassVar[int]
    MODEL_FIELD_NUMBER: _ClassVar[int]
    REPORT_FIELD_NUMBER: _ClassVar[int]
    COMPACTION_FIELD_NUMBER: _ClassVar[int]
    time: _timestamp_pb2.Timestamp
    model: str
    report: ReportUsageResponse
    compaction: Compaction
    def __init__(self, time: _Optional[_Union[_timestamp_pb2.Timestamp, _Mapping]] = ..., model: _Optional[str] = ..., report: _Optional[_Union[ReportUsageResponse, _Mapping]] = ..., compaction: _Optional[_Union[Compaction, _Mapping]] = ...) -> None: ...

class GetMemoryRequest(_message.Message):
    __slots__ = ("session",)
    SESSION_FIELD_NUMBER: _ClassVar[int]
    session: str
    def __init__(self, session: _Optional[str] = ...) -> None: ...

class GetMemoryResponse(_message.Message):
    __slots__ = ("blocks",)
    BLOCKS_FIELD_NUMBER: _ClassVar[int]
    blocks: _containers.RepeatedCompositeFieldContainer[Block]
    def __init__(self, blocks: _Optional[_Iterable[_Union[Block, _Mapping]]] = ...) -> None: ...

class UpdateMemoryRequest(_message.Message):
    __slots__ = ("session", "blocks")
    SESSION_FIELD_NUMBER: _ClassVar[int]
    BLOCKS_FIELD_NUMBER: _ClassVar[int]
    session: str
    blocks: _containers.RepeatedCompositeFieldContainer[Block]
    def __init__(self, session: _Optional[str] = ..., blocks: _Optional[_Iterable[_Union[Block, _Mapping]]] = ...) -> None: ...

class UpdateMemoryResponse(_message.Message):
    __slots__ = ("blocks",)
    BLOCKS_FIELD_NUMBER: _ClassVar[int]
    blocks: _containers.RepeatedCompositeFieldContainer[Block]
    def __init__(self, blocks: _Optional[_Iterable[_Union[Block, _Mapping]]] = ...) -> None: ...

class Persona(_message.Message):
    __slots__ = ("name", "blocks", "stable_blocks", "tools")
    NAME_FIELD_NUMBER: _ClassVar[int]
    BLOCKS_FIELD_NUMBER: _ClassVar[int]
    STABLE_BLOCKS_FIELD_NUMBER: _ClassVar[int]
    TOOLS_FIELD_NUMBER: _ClassVar[int]
    name: str
    blocks: _containers.RepeatedCompositeFieldContainer[Block]
    stable_blocks: int
    tools: str
    def __init__(self, name: _Optional[str] = ..., blocks: _Optional[_Iterable[_Union[Block, _Mapping]]] = ..., stable_blocks: _Optional[int] = ..., tools: _Optional[str] = ...) -> None: ...

class GetPersonaRequest(_message.Message):
    __slots__ = ("name",)
    NAME_FIELD_NUMBER: _ClassVar[int]
    name: str
    def __init__(self, name: _Optional[str] = ...) -> None: ...

class GetPersonaResponse(_message.Message):
    __slots__ = ("persona",)
    PERSONA_FIELD_NUMBER: _ClassVar[int]
    persona: Persona
    def __init__(self, persona: _Optional[_Union[Persona, _Mapping]] = ...) -> None: ...

class UpdatePersonaRequest(_message.Message):
    __slots__ = ("name", "persona", "update_mask")
    NAME_FIELD_NUMBER: _ClassVar[int]
    PERSONA_FIELD_NUMBER: _ClassVar[int]
    UPDATE_MASK_FIELD_NUMBER: _ClassVar[int]
    name: str
    persona: Persona
    update_mask: _field_mask_pb2.FieldMask
    def __init__(self, name: _Optional[str] = ..., persona: _Optional[_Union[Persona, _Mapping]] = ..., update_mask: _Optional[_Union[_field_mask_pb2.FieldMask, _Mapping]] = ...) -> None: ...

class UpdatePersonaResponse(_message.Message):
    __slots__ = ("persona",)
    PERSONA_FIELD_NUMBER: _ClassVar[int]
    persona: Persona
    def __init__(self, persona: _Optional[_Union[Persona, _Mapping]] = ...) -> None: ...

class ListPersonasRequest(_message.Message):
    __slots__ = ("page_size", "page_token")
    PAGE_SIZE_FIELD_NUMBER: _ClassVar[int]
    PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    page_size: int
    page_token: str
    def __init__(self, page_size: _Optional[int] = ..., page_token: _Optional[str] = ...) -> None: ...

class ListPersonasResponse(_message.Message):
    __slots__ = ("names", "next_page_token")
    NAMES_FIELD_NUMBER: _ClassVar[int]
    NEXT_PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    names: _containers.RepeatedScalarFieldContainer[str]
    next_page_token: str
    def __init__(self, names: _Optional[_Iterable[str]] = ..., next_page_token: _Optional[str] = ...) -> None: ...

class DeletePersonaRequest(_message.Message):
    __slots__ = ("name",)
    NAME_FIELD_NUMBER: _ClassVar[int]
    name: str
    def __init__(self, name: _Optional[str] = ...) -> None: ...

class DeletePersonaResponse(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...
