from sledmesh.v1 import prompt_pb2 as _prompt_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class SyncMessagesRequest(_message.Message):
    __slots__ = ("session", "format", "messages", "strict", "build", "retell")
    SESSION_FIELD_NUMBER: _ClassVar[int]
    FORMAT_FIELD_NUMBER: _ClassVar[int]
    MESSAGES_FIELD_NUMBER: _ClassVar[int]
    STRICT_FIELD_NUMBER: _ClassVar[int]
    BUILD_FIELD_NUMBER: _ClassVar[int]
    RETELL_FIELD_NUMBER: _ClassVar[int]
    session: str
    format: str
    messages: str
    strict: bool
    build: _prompt_pb2.BuildPromptRequest
    retell: bool
    def __init__(self, session: _Optional[str] = ..., format: _Optional[str] = ..., messages: _Optional[str] = ..., strict: bool = ..., build: _Optional[_Union[_prompt_pb2.BuildPromptRequest, _Mapping]] = ..., retell: bool = ...) -> None: ...

class SyncMessagesResponse(_message.Message):
    __slots__ = ("kept", "added", "rewound", "position", "may_diverge", "prompt")
    KEPT_FIELD_NUMBER: _ClassVar[int]
    ADDED_FIELD_NUMBER: _ClassVar[int]
    REWOUND_FIELD_NUMBER: _ClassVar[int]
    POSITION_FIELD_NUMBER: _ClassVar[int]
    MAY_DIVERGE_FIELD_NUMBER: _ClassVar[int]
    PROMPT_FIELD_NUMBER: _ClassVar[int]
    kept: int
    added: int
    rewound: int
    position: int
    may_diverge: bool
    prompt: _prompt_pb2.BuildPromptResponse
    def __init__(self, kept: _Optional[int] = ..., added: _Optional[int] = ..., rewound: _Optional[int] = ..., position: _Optional[int] = ..., may_diverge: bool = ..., prompt: _Optional[_Union[_prompt_pb2.BuildPromptResponse, _Mapping]] = ...) -> None: ...

class SearchMessagesRequest(_message.Message):
    __slots__ = ("session", "query", "page_size", "page_token")
    SESSION_FIELD_NUMBER: _ClassVar[int]
    QUERY_FIELD_NUMBER: _ClassVar[int]
    PAGE_SIZE_FIELD_NUMBER: _ClassVar[int]
    PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    session: str
    query: str
    page_size: int
    page_token: str
    def __init__(self, session: _Optional[str] = ..., query: _Optional[str] = ..., page_size: _Optional[int] = ..., page_token: _Optional[str] = ...) -> None: ...

class SearchMessagesResponse(_message.Message):
    __slots__ = ("matches", "next_page_token")
    MATCHES_FIELD_NUMBER: _ClassVar[int]
    NEXT_PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    matches: _containers.RepeatedCompositeFieldContainer[MessageMatch]
    next_page_token: str
    def __init__(self, matches: _Optional[_Iterable[_Union[MessageMatch, _Mapping]]] = ..., next_page_token: _Optional[str] = ...) -> None: ...

class MessageMatch(_message.Message):
    __slots__ = ("message", "excerpt")
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    EXCERPT_FIELD_NUMBER: _ClassVar[int]
    message: _prompt_pb2.Message
    excerpt: str
    def __init__(self, message: _Optional[_Union[_prompt_pb2.Message, _Mapping]] = ..., excerpt: _Optional[str] = ...) -> None: ...

class RecallRequest(_message.Message):
    __slots__ = ("session", "arguments")
    SESSION_FIELD_NUMBER: _ClassVar[int]
    ARGUMENTS_FIELD_NUMBER: _ClassVar[int]
    session: str
    arguments: str
    def __init__(self, session: _Optional[str] = ..., arguments: _Optional[str] = ...) -> None: ...

class RecallResponse(_message.Message):
    __slots__ = ("text",)
    TEXT_FIELD_NUMBER: _ClassVar[int]
    text: str
    def __init__(self, text: _Optional[str] = ...) -> None: ...
