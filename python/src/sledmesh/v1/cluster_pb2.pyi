from google.protobuf import duration_pb2 as _duration_pb2
from google.protobuf import timestamp_pb2 as _timestamp_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Role(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    ROLE_UNSPECIFIED: _ClassVar[Role]
    ROLE_SLED: _ClassVar[Role]
    ROLE_GATEWAY: _ClassVar[Role]

class SledState(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    SLED_STATE_UNSPECIFIED: _ClassVar[SledState]
    SLED_STATE_UP: _ClassVar[SledState]
    SLED_STATE_DOWN: _ClassVar[SledState]
    SLED_STATE_RETIRED: _ClassVar[SledState]
    SLED_STATE_AWAY: _ClassVar[SledState]

class InviteState(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    INVITE_STATE_UNSPECIFIED: _ClassVar[InviteState]
    INVITE_STATE_OPEN: _ClassVar[InviteState]
    INVITE_STATE_USED_UP: _ClassVar[InviteState]
    INVITE_STATE_EXPIRED: _ClassVar[InviteState]
    INVITE_STATE_REVOKED: _ClassVar[InviteState]

class TokenRole(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    TOKEN_ROLE_UNSPECIFIED: _ClassVar[TokenRole]
    TOKEN_ROLE_READ: _ClassVar[TokenRole]
    TOKEN_ROLE_WRITE: _ClassVar[TokenRole]
    TOKEN_ROLE_ADMIN: _ClassVar[TokenRole]
ROLE_UNSPECIFIED: Role
ROLE_SLED: Role
ROLE_GATEWAY: Role
SLED_STATE_UNSPECIFIED: SledState
SLED_STATE_UP: SledState
SLED_STATE_DOWN: SledState
SLED_STATE_RETIRED: SledState
SLED_STATE_AWAY: SledState
INVITE_STATE_UNSPECIFIED: InviteState
INVITE_STATE_OPEN: InviteState
INVITE_STATE_USED_UP: InviteState
INVITE_STATE_EXPIRED: InviteState
INVITE_STATE_REVOKED: InviteState
TOKEN_ROLE_UNSPECIFIED: TokenRole
TOKEN_ROLE_READ: TokenRole
TOKEN_ROLE_WRITE: TokenRole
TOKEN_ROLE_ADMIN: TokenRole

class Sled(_message.Message):
    __slots__ = ("name", "role", "state", "local", "peer_address", "last_contact_time", "events", "lag", "ahead", "clock_skew", "adopt_time", "fingerprint", "version", "notices", "disk_full", "cannot_dial", "outbound_only", "first_home", "ephemeral", "catch_up")
    NAME_FIELD_NUMBER: _ClassVar[int]
    ROLE_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    LOCAL_FIELD_NUMBER: _ClassVar[int]
    PEER_ADDRESS_FIELD_NUMBER: _ClassVar[int]
    LAST_CONTACT_TIME_FIELD_NUMBER: _ClassVar[int]
    EVENTS_FIELD_NUMBER: _ClassVar[int]
    LAG_FIELD_NUMBER: _ClassVar[int]
    AHEAD_FIELD_NUMBER: _ClassVar[int]
    CLOCK_SKEW_FIELD_NUMBER: _ClassVar[int]
    ADOPT_TIME_FIELD_NUMBER: _ClassVar[int]
    FINGERPRINT_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    NOTICES_FIELD_NUMBER: _ClassVar[int]
    DISK_FULL_FIELD_NUMBER: _ClassVar[int]
    CANNOT_DIAL_FIELD_NUMBER: _ClassVar[int]
    OUTBOUND_ONLY_FIELD_NUMBER: _ClassVar[int]
    FIRST_HOME_FIELD_NUMBER: _ClassVar[int]
    EPHEMERAL_FIELD_NUMBER: _ClassVar[int]
    CATCH_UP_FIELD_NUMBER: _ClassVar[int]
    name: str
    role: Role
    state: SledState
    local: bool
    peer_address: str
    last_contact_time: _timestamp_pb2.Timestamp
    events: int
    lag: int
    ahead: int
    clock_skew: _duration_pb2.Duration
    adopt_time: _timestamp_pb2.Timestamp
    fingerprint: str
    version: str
    notices: _containers.RepeatedScalarFieldContainer[str]
    disk_full: bool
    cannot_dial: bool
    outbound_only: bool
    first_home: bool
    ephemeral: bool
    catch_up: CatchUp
    def __init__(self, name: _Optional[str] = ..., role: _Optional[_Union[Role, str]] = ..., state: _Optional[_Union[SledState, str]] = ..., local: bool = ..., peer_address: _Optional[str] = ..., last_contact_time: _Optional[_Union[_timestamp_pb2.Timestamp, _Mapping]] = ..., events: _Optional[int] = ..., lag: _Optional[int] = ..., ahead: _Optional[int] = ..., clock_skew: _Optional[_Union[_duration_pb2.Duration, _Mapping]] = ..., adopt_time: _Optional[_Union[_timestamp_pb2.Timestamp, _Mapping]] = ..., fingerprint: _Optional[str] = ..., version: _Optional[str] = ..., notices: _Optional[_Iterable[str]] = ..., disk_full: bool = ..., cannot_dial: bool = ..., outbound_only: bool = ..., first_home: bool = ..., ephemeral: bool = ..., catch_up: _Optional[_Union[CatchUp, _Mapping]] = ...) -> None: ...

class CatchUp(_message.Message):
    __slots__ = ("events", "total_events")
    EVENTS_FIELD_NUMBER: _ClassVar[int]
    TOTAL_EVENTS_FIELD_NUMBER: _ClassVar[int]
    events: int
    total_events: int
    def __init__(self, events: _Optional[int] = ..., total_events: _Optional[int] = ...) -> None: ...

class GetNodeRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class GetNodeResponse(_message.Message):
    __slots__ = ("name", "role", "cluster", "version", "time", "http_address", "retired")
    NAME_FIELD_NUMBER: _ClassVar[int]
    ROLE_FIELD_NUMBER: _ClassVar[int]
    CLUSTER_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    TIME_FIELD_NUMBER: _ClassVar[int]
    HTTP_ADDRESS_FIELD_NUMBER: _ClassVar[int]
    RETIRED_FIELD_NUMBER: _ClassVar[int]
    name: str
    role: Role
    cluster: str
    version: str
    time: _timestamp_pb2.Timestamp
    http_address: str
    retired: bool
    def __init__(self, name: _Optional[str] = ..., role: _Optional[_Union[Role, str]] = ..., cluster: _Optional[str] = ..., version: _Optional[str] = ..., time: _Optional[_Union[_timestamp_pb2.Timestamp, _Mapping]] = ..., http_address: _Optional[str] = ..., retired: bool = ...) -> None: ...

class ListSledsRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class ListSledsResponse(_message.Message):
    __slots__ = ("sleds", "limited")
    SLEDS_FIELD_NUMBER: _ClassVar[int]
    LIMITED_FIELD_NUMBER: _ClassVar[int]
    sleds: _containers.RepeatedCompositeFieldContainer[Sled]
    limited: bool
    def __init__(self, sleds: _Optional[_Iterable[_Union[Sled, _Mapping]]] = ..., limited: bool = ...) -> None: ...

class WatchSledsRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class WatchSledsResponse(_message.Message):
    __slots__ = ("sleds",)
    SLEDS_FIELD_NUMBER: _ClassVar[int]
    sleds: _containers.RepeatedCompositeFieldContainer[Sled]
    def __init__(self, sleds: _Optional[_Iterable[_Union[Sled, _Mapping]]] = ...) -> None: ...

class CreateInviteRequest(_message.Message):
    __slots__ = ("ttl", "uses")
    TTL_FIELD_NUMBER: _ClassVar[int]
    USES_FIELD_NUMBER: _ClassVar[int]
    ttl: _duration_pb2.Duration
    uses: int
    def __init__(self, ttl: _Optional[_Union[_duration_pb2.Duration, _Mapping]] = ..., uses: _Optional[int] = ...) -> None: ...

class CreateInviteResponse(_message.Message):
    __slots__ = ("token", "id", "expire_time")
    TOKEN_FIELD_NUMBER: _ClassVar[int]
    ID_FIELD_NUMBER: _ClassVar[int]
    EXPIRE_TIME_FIELD_NUMBER: _ClassVar[int]
    token: str
    id: str
    expire_time: _timestamp_pb2.Timestamp
    def __init__(self, token: _Optional[str] = ..., id: _Optional[str] = ..., expire_time: _Optional[_Union[_timestamp_pb2.Timestamp, _Mapping]] = ...) -> None: ...

class Invite(_message.Message):
    __slots__ = ("id", "inviter", "state", "uses", "used", "expire_time")
    ID_FIELD_NUMBER: _ClassVar[int]
    INVITER_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    USES_FIELD_NUMBER: _ClassVar[int]
    USED_FIELD_NUMBER: _ClassVar[int]
    EXPIRE_TIME_FIELD_NUMBER: _ClassVar[int]
    id: str
    inviter: str
    state: InviteState
    uses: int
    used: int
    expire_time: _timestamp_pb2.Timestamp
    def __init__(self, id: _Optional[str] = ..., inviter: _Optional[str] = ..., state: _Optional[_Union[InviteState, str]] = ..., uses: _Optional[int] = ..., used: _Optional[int] = ..., expire_time: _Optional[_Union[_timestamp_pb2.Timestamp, _Mapping]] = ...) -> None: ...

class ListInvitesRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class ListInvitesResponse(_message.Message):
    __slots__ = ("invites",)
    INVITES_FIELD_NUMBER: _ClassVar[int]
    invites: _containers.RepeatedCompositeFieldContainer[Invite]
    def __init__(self, invites: _Optional[_Iterable[_Union[Invite, _Mapping]]] = ...) -> None: ...

class RevokeInviteRequest(_message.Message):
    __slots__ = ("id",)
    ID_FIELD_NUMBER: _ClassVar[int]
    id: str
    def __init__(self, id: _Optional[str] = ...) -> None: ...

class RevokeInviteResponse(_message.Message):
    __slots__ = ("invite", "unreached")
    INVITE_FIELD_NUMBER: _ClassVar[int]
    UNREACHED_FIELD_NUMBER: _ClassVar[int]
    invite: Invite
    unreached: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, invite: _Optional[_Union[Invite, _Mapping]] = ..., unreached: _Optional[_Iterable[str]] = ...) -> None: ...

class JoinClusterRequest(_message.Message):
    __slots__ = ("token",)
    TOKEN_FIELD_NUMBER: _ClassVar[int]
    token: str
    def __init__(self, token: _Optional[str] = ...) -> None: ...

class JoinClusterResponse(_message.Message):
    __slots__ = ("cluster", "sleds")
    CLUSTER_FIELD_NUMBER: _ClassVar[int]
    SLEDS_FIELD_NUMBER: _ClassVar[int]
    cluster: str
    sleds: _containers.RepeatedCompositeFieldContainer[Sled]
    def __init__(self, cluster: _Optional[str] = ..., sleds: _Optional[_Iterable[_Union[Sled, _Mapping]]] = ...) -> None: ...

class RetireSledRequest(_message.Message):
    __slots__ = ("name",)
    NAME_FIELD_NUMBER: _ClassVar[int]
    name: str
    def __init__(self, name: _Optional[str] = ...) -> None: ...

class RetireSledResponse(_message.Message):
    __slots__ = ("sled", "reusable_invites")
    SLED_FIELD_NUMBER: _ClassVar[int]
    REUSABLE_INVITES_FIELD_NUMBER: _ClassVar[int]
    sled: Sled
    reusable_invites: _containers.RepeatedCompositeFieldContainer[Invite]
    def __init__(self, sled: _Optional[_Union[Sled, _Mapping]] = ..., reusable_invites: _Optional[_Iterable[_Union[Invite, _Mapping]]] = ...) -> None: ...

class MoveFirstHomeRequest(_message.Message):
    __slots__ = ("name", "force")
    NAME_FIELD_NUMBER: _ClassVar[int]
    FORCE_FIELD_NUMBER: _ClassVar[int]
    name: str
    force: bool
    def __init__(self, name: _Optional[str] = ..., force: bool = ...) -> None: ...

class MoveFirstHomeResponse(_message.Message):
    __slots__ = ("name", "former", "unreached")
    NAME_FIELD_NUMBER: _ClassVar[int]
    FORMER_FIELD_NUMBER: _ClassVar[int]
    UNREACHED_FIELD_NUMBER: _ClassVar[int]
    name: str
    former: str
    unreached: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, name: _Optional[str] = ..., former: _Optional[str] = ..., unreached: _Optional[_Iterable[str]] = ...) -> None: ...

class DismissNoticesRequest(_message.Message):
    __slots__ = ("name",)
    NAME_FIELD_NUMBER: _ClassVar[int]
    name: str
    def __init__(self, name: _Optional[str] = ...) -> None: ...

class DismissNoticesResponse(_message.Message):
    __slots__ = ("fingerprints",)
    FINGERPRINTS_FIELD_NUMBER: _ClassVar[int]
    fingerprints: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, fingerprints: _Optional[_Iterable[str]] = ...) -> None: ...

class BackupRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class BackupResponse(_message.Message):
    __slots__ = ("data",)
    DATA_FIELD_NUMBER: _ClassVar[int]
    data: bytes
    def __init__(self, data: _Optional[bytes] = ...) -> None: ...

class Token(_message.Message):
    __slots__ = ("id", "name", "role", "sleds", "create_time", "calls_per_second")
    ID_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    ROLE_FIELD_NUMBER: _ClassVar[int]
    SLEDS_FIELD_NUMBER: _ClassVar[int]
    CREATE_TIME_FIELD_NUMBER: _ClassVar[int]
    CALLS_PER_SECOND_FIELD_NUMBER: _ClassVar[int]
    id: str
    name: str
    role: TokenRole
    sleds: _containers.RepeatedScalarFieldContainer[str]
    create_time: _timestamp_pb2.Timestamp
    calls_per_second: int
    def __init__(self, id: _Optional[str] = ..., name: _Optional[str] = ..., role: _Optional[_Union[TokenRole, str]] = ..., sleds: _Optional[_Iterable[str]] = ..., create_time: _Optional[_Union[_timestamp_pb2.Timestamp, _Mapping]] = ..., calls_per_second: _Optional[int] = ...) -> None: ...

class CreateTokenRequest(_message.Message):
    __slots__ = ("name", "role", "sleds", "calls_per_second")
    NAME_FIELD_NUMBER: _ClassVar[int]
    ROLE_FIELD_NUMBER: _ClassVar[int]
    SLEDS_FIELD_NUMBER: _ClassVar[int]
    CALLS_PER_SECOND_FIELD_NUMBER: _ClassVar[int]
    name: str
    role: TokenRole
    sleds: _containers.RepeatedScalarFieldContainer[str]
    calls_per_second: int
    def __init__(self, name: _Optional[str] = ..., role: _Optional[_Union[TokenRole, str]] = ..., sleds: _Optional[_Iterable[str]] = ..., calls_per_second: _Optional[int] = ...) -> None: ...

class CreateTokenResponse(_message.Message):
    __slots__ = ("secret", "info")
    SECRET_FIELD_NUMBER: _ClassVar[int]
    INFO_FIELD_NUMBER: _ClassVar[int]
    secret: str
    info: Token
    def __init__(self, secret: _Optional[str] = ..., info: _Optional[_Union[Token, _Mapping]] = ...) -> None: ...

class ListTokensRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class ListTokensResponse(_message.Message):
    __slots__ = ("tokens",)
    TOKENS_FIELD_NUMBER: _ClassVar[int]
    tokens: _containers.RepeatedCompositeFieldContainer[Token]
    def __init__(self, tokens: _Optional[_Iterable[_Union[Token, _Mapping]]] = ...) -> None: ...

class RevokeTokenRequest(_message.Message):
    __slots__ = ("id",)
    ID_FIELD_NUMBER: _ClassVar[int]
    id: str
    def __init__(self, id: _Optional[str] = ...) -> None: ...

class RevokeTokenResponse(_message.Message):
    __slots__ = ("info", "unreached")
    INFO_FIELD_NUMBER: _ClassVar[int]
    UNREACHED_FIELD_NUMBER: _ClassVar[int]
    info: Token
    unreached: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, info: _Optional[_Union[Token, _Mapping]] = ..., unreached: _Optional[_Iterable[str]] = ...) -> None: ...
