from google.protobuf import duration_pb2 as _duration_pb2
from google.protobuf import timestamp_pb2 as _timestamp_pb2
from sledmesh.v1 import event_pb2 as _event_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class AgentState(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    AGENT_STATE_UNSPECIFIED: _ClassVar[AgentState]
    AGENT_STATE_WORKING: _ClassVar[AgentState]
    AGENT_STATE_IDLE: _ClassVar[AgentState]
    AGENT_STATE_GONE: _ClassVar[AgentState]

class ClaimState(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    CLAIM_STATE_UNSPECIFIED: _ClassVar[ClaimState]
    CLAIM_STATE_HELD: _ClassVar[ClaimState]
    CLAIM_STATE_CONTESTED: _ClassVar[ClaimState]
    CLAIM_STATE_LAPSED: _ClassVar[ClaimState]
AGENT_STATE_UNSPECIFIED: AgentState
AGENT_STATE_WORKING: AgentState
AGENT_STATE_IDLE: AgentState
AGENT_STATE_GONE: AgentState
CLAIM_STATE_UNSPECIFIED: ClaimState
CLAIM_STATE_HELD: ClaimState
CLAIM_STATE_CONTESTED: ClaimState
CLAIM_STATE_LAPSED: ClaimState

class Agent(_message.Message):
    __slots__ = ("name", "session", "tool", "sled", "repository", "branch", "state", "report_time", "claims", "waiting_mail")
    NAME_FIELD_NUMBER: _ClassVar[int]
    SESSION_FIELD_NUMBER: _ClassVar[int]
    TOOL_FIELD_NUMBER: _ClassVar[int]
    SLED_FIELD_NUMBER: _ClassVar[int]
    REPOSITORY_FIELD_NUMBER: _ClassVar[int]
    BRANCH_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    REPORT_TIME_FIELD_NUMBER: _ClassVar[int]
    CLAIMS_FIELD_NUMBER: _ClassVar[int]
    WAITING_MAIL_FIELD_NUMBER: _ClassVar[int]
    name: str
    session: str
    tool: str
    sled: str
    repository: str
    branch: str
    state: AgentState
    report_time: _timestamp_pb2.Timestamp
    claims: _containers.RepeatedScalarFieldContainer[str]
    waiting_mail: int
    def __init__(self, name: _Optional[str] = ..., session: _Optional[str] = ..., tool: _Optional[str] = ..., sled: _Optional[str] = ..., repository: _Optional[str] = ..., branch: _Optional[str] = ..., state: _Optional[_Union[AgentState, str]] = ..., report_time: _Optional[_Union[_timestamp_pb2.Timestamp, _Mapping]] = ..., claims: _Optional[_Iterable[str]] = ..., waiting_mail: _Optional[int] = ...) -> None: ...

class ReportPresenceRequest(_message.Message):
    __slots__ = ("session", "state", "name", "tool", "repository", "branch", "ttl")
    SESSION_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    TOOL_FIELD_NUMBER: _ClassVar[int]
    REPOSITORY_FIELD_NUMBER: _ClassVar[int]
    BRANCH_FIELD_NUMBER: _ClassVar[int]
    TTL_FIELD_NUMBER: _ClassVar[int]
    session: str
    state: AgentState
    name: str
    tool: str
    repository: str
    branch: str
    ttl: _duration_pb2.Duration
    def __init__(self, session: _Optional[str] = ..., state: _Optional[_Union[AgentState, str]] = ..., name: _Optional[str] = ..., tool: _Optional[str] = ..., repository: _Optional[str] = ..., branch: _Optional[str] = ..., ttl: _Optional[_Union[_duration_pb2.Duration, _Mapping]] = ...) -> None: ...

class ReportPresenceResponse(_message.Message):
    __slots__ = ("agent",)
    AGENT_FIELD_NUMBER: _ClassVar[int]
    agent: Agent
    def __init__(self, agent: _Optional[_Union[Agent, _Mapping]] = ...) -> None: ...

class ListAgentsRequest(_message.Message):
    __slots__ = ("page_size", "page_token")
    PAGE_SIZE_FIELD_NUMBER: _ClassVar[int]
    PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    page_size: int
    page_token: str
    def __init__(self, page_size: _Optional[int] = ..., page_token: _Optional[str] = ...) -> None: ...

class ListAgentsResponse(_message.Message):
    __slots__ = ("agents", "next_page_token", "coverage")
    AGENTS_FIELD_NUMBER: _ClassVar[int]
    NEXT_PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    COVERAGE_FIELD_NUMBER: _ClassVar[int]
    agents: _containers.RepeatedCompositeFieldContainer[Agent]
    next_page_token: str
    coverage: _event_pb2.Coverage
    def __init__(self, agents: _Optional[_Iterable[_Union[Agent, _Mapping]]] = ..., next_page_token: _Optional[str] = ..., coverage: _Optional[_Union[_event_pb2.Coverage, _Mapping]] = ...) -> None: ...

class ResolveStoryRequest(_message.Message):
    __slots__ = ("name", "project")
    NAME_FIELD_NUMBER: _ClassVar[int]
    PROJECT_FIELD_NUMBER: _ClassVar[int]
    name: str
    project: str
    def __init__(self, name: _Optional[str] = ..., project: _Optional[str] = ...) -> None: ...

class ResolveStoryResponse(_message.Message):
    __slots__ = ("project", "story", "exists", "other_projects")
    PROJECT_FIELD_NUMBER: _ClassVar[int]
    STORY_FIELD_NUMBER: _ClassVar[int]
    EXISTS_FIELD_NUMBER: _ClassVar[int]
    OTHER_PROJECTS_FIELD_NUMBER: _ClassVar[int]
    project: str
    story: str
    exists: bool
    other_projects: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, project: _Optional[str] = ..., story: _Optional[str] = ..., exists: bool = ..., other_projects: _Optional[_Iterable[str]] = ...) -> None: ...

class Claim(_message.Message):
    __slots__ = ("id", "project", "story", "repository", "paths", "session", "agent", "sled", "fence", "provisional", "state", "create_time", "expire_time")
    ID_FIELD_NUMBER: _ClassVar[int]
    PROJECT_FIELD_NUMBER: _ClassVar[int]
    STORY_FIELD_NUMBER: _ClassVar[int]
    REPOSITORY_FIELD_NUMBER: _ClassVar[int]
    PATHS_FIELD_NUMBER: _ClassVar[int]
    SESSION_FIELD_NUMBER: _ClassVar[int]
    AGENT_FIELD_NUMBER: _ClassVar[int]
    SLED_FIELD_NUMBER: _ClassVar[int]
    FENCE_FIELD_NUMBER: _ClassVar[int]
    PROVISIONAL_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    CREATE_TIME_FIELD_NUMBER: _ClassVar[int]
    EXPIRE_TIME_FIELD_NUMBER: _ClassVar[int]
    id: str
    project: str
    story: str
    repository: str
    paths: _containers.RepeatedScalarFieldContainer[str]
    session: str
    agent: str
    sled: str
    fence: int
    provisional: bool
    state: ClaimState
    create_time: _timestamp_pb2.Timestamp
    expire_time: _timestamp_pb2.Timestamp
    def __init__(self, id: _Optional[str] = ..., project: _Optional[str] = ..., story: _Optional[str] = ..., repository: _Optional[str] = ..., paths: _Optional[_Iterable[str]] = ..., session: _Optional[str] = ..., agent: _Optional[str] = ..., sled: _Optional[str] = ..., fence: _Optional[int] = ..., provisional: bool = ..., state: _Optional[_Union[ClaimState, str]] = ..., create_time: _Optional[_Union[_timestamp_pb2.Timestamp, _Mapping]] = ..., expire_time: _Optional[_Union[_timestamp_pb2.Timestamp, _Mapping]] = ...) -> None: ...

class CreateClaimRequest(_message.Message):
    __slots__ = ("session", "project", "story", "repository", "paths", "ttl", "strict")
    SESSION_FIELD_NUMBER: _ClassVar[int]
    PROJECT_FIELD_NUMBER: _ClassVar[int]
    STORY_FIELD_NUMBER: _ClassVar[int]
    REPOSITORY_FIELD_NUMBER: _ClassVar[int]
    PATHS_FIELD_NUMBER: _ClassVar[int]
    TTL_FIELD_NUMBER: _ClassVar[int]
    STRICT_FIELD_NUMBER: _ClassVar[int]
    session: str
    project: str
    story: str
    repository: str
    paths: _containers.RepeatedScalarFieldContainer[str]
    ttl: _duration_pb2.Duration
    strict: bool
    def __init__(self, session: _Optional[str] = ..., project: _Optional[str] = ..., story: _Optional[str] = ..., repository: _Optional[str] = ..., paths: _Optional[_Iterable[str]] = ..., ttl: _Optional[_Union[_duration_pb2.Duration, _Mapping]] = ..., strict: bool = ...) -> None: ...

class CreateClaimResponse(_message.Message):
    __slots__ = ("claim", "brief")
    CLAIM_FIELD_NUMBER: _ClassVar[int]
    BRIEF_FIELD_NUMBER: _ClassVar[int]
    claim: Claim
    brief: Brief
    def __init__(self, claim: _Optional[_Union[Claim, _Mapping]] = ..., brief: _Optional[_Union[Brief, _Mapping]] = ...) -> None: ...

class ClaimNextRequest(_message.Message):
    __slots__ = ("session", "project", "stage", "to_stage", "ttl", "strict", "request_id")
    SESSION_FIELD_NUMBER: _ClassVar[int]
    PROJECT_FIELD_NUMBER: _ClassVar[int]
    STAGE_FIELD_NUMBER: _ClassVar[int]
    TO_STAGE_FIELD_NUMBER: _ClassVar[int]
    TTL_FIELD_NUMBER: _ClassVar[int]
    STRICT_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    session: str
    project: str
    stage: str
    to_stage: str
    ttl: _duration_pb2.Duration
    strict: bool
    request_id: str
    def __init__(self, session: _Optional[str] = ..., project: _Optional[str] = ..., stage: _Optional[str] = ..., to_stage: _Optional[str] = ..., ttl: _Optional[_Union[_duration_pb2.Duration, _Mapping]] = ..., strict: bool = ..., request_id: _Optional[str] = ...) -> None: ...

class ClaimNextResponse(_message.Message):
    __slots__ = ("claim", "brief")
    CLAIM_FIELD_NUMBER: _ClassVar[int]
    BRIEF_FIELD_NUMBER: _ClassVar[int]
    claim: Claim
    brief: Brief
    def __init__(self, claim: _Optional[_Union[Claim, _Mapping]] = ..., brief: _Optional[_Union[Brief, _Mapping]] = ...) -> None: ...

class ReleaseClaimsRequest(_message.Message):
    __slots__ = ("session", "project", "story", "id", "force")
    SESSION_FIELD_NUMBER: _ClassVar[int]
    PROJECT_FIELD_NUMBER: _ClassVar[int]
    STORY_FIELD_NUMBER: _ClassVar[int]
    ID_FIELD_NUMBER: _ClassVar[int]
    FORCE_FIELD_NUMBER: _ClassVar[int]
    session: str
    project: str
    story: str
    id: str
    force: bool
    def __init__(self, session: _Optional[str] = ..., project: _Optional[str] = ..., story: _Optional[str] = ..., id: _Optional[str] = ..., force: bool = ...) -> None: ...

class ReleaseClaimsResponse(_message.Message):
    __slots__ = ("claims",)
    CLAIMS_FIELD_NUMBER: _ClassVar[int]
    claims: _containers.RepeatedCompositeFieldContainer[Claim]
    def __init__(self, claims: _Optional[_Iterable[_Union[Claim, _Mapping]]] = ...) -> None: ...

class ListClaimsRequest(_message.Message):
    __slots__ = ("session", "project", "story", "page_size", "page_token", "include_ended")
    SESSION_FIELD_NUMBER: _ClassVar[int]
    PROJECT_FIELD_NUMBER: _ClassVar[int]
    STORY_FIELD_NUMBER: _ClassVar[int]
    PAGE_SIZE_FIELD_NUMBER: _ClassVar[int]
    PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    INCLUDE_ENDED_FIELD_NUMBER: _ClassVar[int]
    session: str
    project: str
    story: str
    page_size: int
    page_token: str
    include_ended: bool
    def __init__(self, session: _Optional[str] = ..., project: _Optional[str] = ..., story: _Optional[str] = ..., page_size: _Optional[int] = ..., page_token: _Optional[str] = ..., include_ended: bool = ...) -> None: ...

class ListClaimsResponse(_message.Message):
    __slots__ = ("claims", "next_page_token", "coverage")
    CLAIMS_FIELD_NUMBER: _ClassVar[int]
    NEXT_PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    COVERAGE_FIELD_NUMBER: _ClassVar[int]
    claims: _containers.RepeatedCompositeFieldContainer[Claim]
    next_page_token: str
    coverage: _event_pb2.Coverage
    def __init__(self, claims: _Optional[_Iterable[_Union[Claim, _Mapping]]] = ..., next_page_token: _Optional[str] = ..., coverage: _Optional[_Union[_event_pb2.Coverage, _Mapping]] = ...) -> None: ...

class CheckPathsRequest(_message.Message):
    __slots__ = ("session", "repository", "paths")
    SESSION_FIELD_NUMBER: _ClassVar[int]
    REPOSITORY_FIELD_NUMBER: _ClassVar[int]
    PATHS_FIELD_NUMBER: _ClassVar[int]
    session: str
    repository: str
    paths: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, session: _Optional[str] = ..., repository: _Optional[str] = ..., paths: _Optional[_Iterable[str]] = ...) -> None: ...

class CheckPathsResponse(_message.Message):
    __slots__ = ("held",)
    HELD_FIELD_NUMBER: _ClassVar[int]
    held: _containers.RepeatedCompositeFieldContainer[HeldPath]
    def __init__(self, held: _Optional[_Iterable[_Union[HeldPath, _Mapping]]] = ...) -> None: ...

class HeldPath(_message.Message):
    __slots__ = ("path", "claim")
    PATH_FIELD_NUMBER: _ClassVar[int]
    CLAIM_FIELD_NUMBER: _ClassVar[int]
    path: str
    claim: Claim
    def __init__(self, path: _Optional[str] = ..., claim: _Optional[_Union[Claim, _Mapping]] = ...) -> None: ...

class Mail(_message.Message):
    __slots__ = ("id", "from_agent", "to", "to_agent", "text", "state", "time", "reply_to", "depth", "no_wake")
    ID_FIELD_NUMBER: _ClassVar[int]
    FROM_FIELD_NUMBER: _ClassVar[int]
    FROM_AGENT_FIELD_NUMBER: _ClassVar[int]
    TO_FIELD_NUMBER: _ClassVar[int]
    TO_AGENT_FIELD_NUMBER: _ClassVar[int]
    TEXT_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    TIME_FIELD_NUMBER: _ClassVar[int]
    REPLY_TO_FIELD_NUMBER: _ClassVar[int]
    DEPTH_FIELD_NUMBER: _ClassVar[int]
    NO_WAKE_FIELD_NUMBER: _ClassVar[int]
    id: str
    from_agent: str
    to: str
    to_agent: str
    text: str
    state: str
    time: _timestamp_pb2.Timestamp
    reply_to: str
    depth: int
    no_wake: bool
    def __init__(self, id: _Optional[str] = ..., from_agent: _Optional[str] = ..., to: _Optional[str] = ..., to_agent: _Optional[str] = ..., text: _Optional[str] = ..., state: _Optional[str] = ..., time: _Optional[_Union[_timestamp_pb2.Timestamp, _Mapping]] = ..., reply_to: _Optional[str] = ..., depth: _Optional[int] = ..., no_wake: bool = ..., **kwargs) -> None: ...

class SendMailRequest(_message.Message):
    __slots__ = ("session", "to", "text", "reply_to", "no_wake", "project", "request_id")
    SESSION_FIELD_NUMBER: _ClassVar[int]
    TO_FIELD_NUMBER: _ClassVar[int]
    TEXT_FIELD_NUMBER: _ClassVar[int]
    REPLY_TO_FIELD_NUMBER: _ClassVar[int]
    NO_WAKE_FIELD_NUMBER: _ClassVar[int]
    PROJECT_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    session: str
    to: str
    text: str
    reply_to: str
    no_wake: bool
    project: str
    request_id: str
    def __init__(self, session: _Optional[str] = ..., to: _Optional[str] = ..., text: _Optional[str] = ..., reply_to: _Optional[str] = ..., no_wake: bool = ..., project: _Optional[str] = ..., request_id: _Optional[str] = ...) -> None: ...

class SendMailResponse(_message.Message):
    __slots__ = ("mail",)
    MAIL_FIELD_NUMBER: _ClassVar[int]
    mail: Mail
    def __init__(self, mail: _Optional[_Union[Mail, _Mapping]] = ...) -> None: ...

class ListMailRequest(_message.Message):
    __slots__ = ("session", "undelivered", "since", "page_size", "page_token")
    SESSION_FIELD_NUMBER: _ClassVar[int]
    UNDELIVERED_FIELD_NUMBER: _ClassVar[int]
    SINCE_FIELD_NUMBER: _ClassVar[int]
    PAGE_SIZE_FIELD_NUMBER: _ClassVar[int]
    PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    session: str
    undelivered: bool
    since: _timestamp_pb2.Timestamp
    page_size: int
    page_token: str
    def __init__(self, session: _Optional[str] = ..., undelivered: bool = ..., since: _Optional[_Union[_timestamp_pb2.Timestamp, _Mapping]] = ..., page_size: _Optional[int] = ..., page_token: _Optional[str] = ...) -> None: ...

class ListMailResponse(_message.Message):
    __slots__ = ("mail", "next_page_token", "coverage")
    MAIL_FIELD_NUMBER: _ClassVar[int]
    NEXT_PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    COVERAGE_FIELD_NUMBER: _ClassVar[int]
    mail: _containers.RepeatedCompositeFieldContainer[Mail]
    next_page_token: str
    coverage: _event_pb2.Coverage
    def __init__(self, mail: _Optional[_Iterable[_Union[Mail, _Mapping]]] = ..., next_page_token: _Optional[str] = ..., coverage: _Optional[_Union[_event_pb2.Coverage, _Mapping]] = ...) -> None: ...

class WaitForWakeRequest(_message.Message):
    __slots__ = ("session", "wait", "max_depth", "max_per_hour")
    SESSION_FIELD_NUMBER: _ClassVar[int]
    WAIT_FIELD_NUMBER: _ClassVar[int]
    MAX_DEPTH_FIELD_NUMBER: _ClassVar[int]
    MAX_PER_HOUR_FIELD_NUMBER: _ClassVar[int]
    session: str
    wait: _duration_pb2.Duration
    max_depth: int
    max_per_hour: int
    def __init__(self, session: _Optional[str] = ..., wait: _Optional[_Union[_duration_pb2.Duration, _Mapping]] = ..., max_depth: _Optional[int] = ..., max_per_hour: _Optional[int] = ...) -> None: ...

class WaitForWakeResponse(_message.Message):
    __slots__ = ("wake",)
    WAKE_FIELD_NUMBER: _ClassVar[int]
    wake: bool
    def __init__(self, wake: bool = ...) -> None: ...

class Brief(_message.Message):
    __slots__ = ("project", "story", "text", "authors", "update_time", "version")
    PROJECT_FIELD_NUMBER: _ClassVar[int]
    STORY_FIELD_NUMBER: _ClassVar[int]
    TEXT_FIELD_NUMBER: _ClassVar[int]
    AUTHORS_FIELD_NUMBER: _ClassVar[int]
    UPDATE_TIME_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    project: str
    story: str
    text: str
    authors: _containers.RepeatedScalarFieldContainer[str]
    update_time: _timestamp_pb2.Timestamp
    version: str
    def __init__(self, project: _Optional[str] = ..., story: _Optional[str] = ..., text: _Optional[str] = ..., authors: _Optional[_Iterable[str]] = ..., update_time: _Optional[_Union[_timestamp_pb2.Timestamp, _Mapping]] = ..., version: _Optional[str] = ...) -> None: ...

class GetBriefRequest(_message.Message):
    __slots__ = ("project", "story")
    PROJECT_FIELD_NUMBER: _ClassVar[int]
    STORY_FIELD_NUMBER: _ClassVar[int]
    project: str
    story: str
    def __init__(self, project: _Optional[str] = ..., story: _Optional[str] = ...) -> None: ...

class GetBriefResponse(_message.Message):
    __slots__ = ("brief",)
    BRIEF_FIELD_NUMBER: _ClassVar[int]
    brief: Brief
    def __init__(self, brief: _Optional[_Union[Brief, _Mapping]] = ...) -> None: ...

class UpdateBriefRequest(_message.Message):
    __slots__ = ("project", "story", "session", "text", "append", "base_version")
    PROJECT_FIELD_NUMBER: _ClassVar[int]
    STORY_FIELD_NUMBER: _ClassVar[int]
    SESSION_FIELD_NUMBER: _ClassVar[int]
    TEXT_FIELD_NUMBER: _ClassVar[int]
    APPEND_FIELD_NUMBER: _ClassVar[int]
    BASE_VERSION_FIELD_NUMBER: _ClassVar[int]
    project: str
    story: str
    session: str
    text: str
    append: bool
    base_version: str
    def __init__(self, project: _Optional[str] = ..., story: _Optional[str] = ..., session: _Optional[str] = ..., text: _Optional[str] = ..., append: bool = ..., base_version: _Optional[str] = ...) -> None: ...

class UpdateBriefResponse(_message.Message):
    __slots__ = ("brief",)
    BRIEF_FIELD_NUMBER: _ClassVar[int]
    brief: Brief
    def __init__(self, brief: _Optional[_Union[Brief, _Mapping]] = ...) -> None: ...
