from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Role(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    ROLE_PEER: _ClassVar[Role]
    ROLE_SPOKE: _ClassVar[Role]
    ROLE_CENTRE: _ClassVar[Role]

class Reason(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    REASON_ENDED: _ClassVar[Reason]
    REASON_RETIRED: _ClassVar[Reason]
    REASON_MISMATCH: _ClassVar[Reason]
    REASON_SAME_NAME: _ClassVar[Reason]
    REASON_OWN_ADDRESS: _ClassVar[Reason]
    REASON_BAD_FRAME: _ClassVar[Reason]
    REASON_NO_ANSWER: _ClassVar[Reason]
    REASON_OVER_BUDGET: _ClassVar[Reason]
    REASON_SILENCED: _ClassVar[Reason]
ROLE_PEER: Role
ROLE_SPOKE: Role
ROLE_CENTRE: Role
REASON_ENDED: Reason
REASON_RETIRED: Reason
REASON_MISMATCH: Reason
REASON_SAME_NAME: Reason
REASON_OWN_ADDRESS: Reason
REASON_BAD_FRAME: Reason
REASON_NO_ANSWER: Reason
REASON_OVER_BUDGET: Reason
REASON_SILENCED: Reason

class Hello(_message.Message):
    __slots__ = ("protocol", "model_digest", "name", "role", "incarnation", "rules")
    PROTOCOL_FIELD_NUMBER: _ClassVar[int]
    MODEL_DIGEST_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    ROLE_FIELD_NUMBER: _ClassVar[int]
    INCARNATION_FIELD_NUMBER: _ClassVar[int]
    RULES_FIELD_NUMBER: _ClassVar[int]
    protocol: int
    model_digest: bytes
    name: str
    role: Role
    incarnation: int
    rules: int
    def __init__(self, protocol: _Optional[int] = ..., model_digest: _Optional[bytes] = ..., name: _Optional[str] = ..., role: _Optional[_Union[Role, str]] = ..., incarnation: _Optional[int] = ..., rules: _Optional[int] = ...) -> None: ...

class Version(_message.Message):
    __slots__ = ("origin", "incarnation", "sequence", "stream")
    ORIGIN_FIELD_NUMBER: _ClassVar[int]
    INCARNATION_FIELD_NUMBER: _ClassVar[int]
    SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    STREAM_FIELD_NUMBER: _ClassVar[int]
    origin: str
    incarnation: int
    sequence: int
    stream: int
    def __init__(self, origin: _Optional[str] = ..., incarnation: _Optional[int] = ..., sequence: _Optional[int] = ..., stream: _Optional[int] = ...) -> None: ...

class Update(_message.Message):
    __slots__ = ("origin", "incarnation", "body", "stream")
    ORIGIN_FIELD_NUMBER: _ClassVar[int]
    INCARNATION_FIELD_NUMBER: _ClassVar[int]
    BODY_FIELD_NUMBER: _ClassVar[int]
    STREAM_FIELD_NUMBER: _ClassVar[int]
    origin: str
    incarnation: int
    body: bytes
    stream: int
    def __init__(self, origin: _Optional[str] = ..., incarnation: _Optional[int] = ..., body: _Optional[bytes] = ..., stream: _Optional[int] = ...) -> None: ...

class Note(_message.Message):
    __slots__ = ("body", "stream")
    BODY_FIELD_NUMBER: _ClassVar[int]
    STREAM_FIELD_NUMBER: _ClassVar[int]
    body: bytes
    stream: int
    def __init__(self, body: _Optional[bytes] = ..., stream: _Optional[int] = ...) -> None: ...

class Frame(_message.Message):
    __slots__ = ("hello", "updates", "versions", "muted", "unmuted", "acknowledge", "acknowledged", "notes", "refusal", "reason", "lost", "probe")
    HELLO_FIELD_NUMBER: _ClassVar[int]
    UPDATES_FIELD_NUMBER: _ClassVar[int]
    VERSIONS_FIELD_NUMBER: _ClassVar[int]
    MUTED_FIELD_NUMBER: _ClassVar[int]
    UNMUTED_FIELD_NUMBER: _ClassVar[int]
    ACKNOWLEDGE_FIELD_NUMBER: _ClassVar[int]
    ACKNOWLEDGED_FIELD_NUMBER: _ClassVar[int]
    NOTES_FIELD_NUMBER: _ClassVar[int]
    REFUSAL_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    LOST_FIELD_NUMBER: _ClassVar[int]
    PROBE_FIELD_NUMBER: _ClassVar[int]
    hello: Hello
    updates: _containers.RepeatedCompositeFieldContainer[Update]
    versions: _containers.RepeatedCompositeFieldContainer[Version]
    muted: _containers.RepeatedScalarFieldContainer[int]
    unmuted: _containers.RepeatedScalarFieldContainer[int]
    acknowledge: bool
    acknowledged: int
    notes: _containers.RepeatedCompositeFieldContainer[Note]
    refusal: str
    reason: Reason
    lost: _containers.RepeatedScalarFieldContainer[str]
    probe: bool
    def __init__(self, hello: _Optional[_Union[Hello, _Mapping]] = ..., updates: _Optional[_Iterable[_Union[Update, _Mapping]]] = ..., versions: _Optional[_Iterable[_Union[Version, _Mapping]]] = ..., muted: _Optional[_Iterable[int]] = ..., unmuted: _Optional[_Iterable[int]] = ..., acknowledge: bool = ..., acknowledged: _Optional[int] = ..., notes: _Optional[_Iterable[_Union[Note, _Mapping]]] = ..., refusal: _Optional[str] = ..., reason: _Optional[_Union[Reason, str]] = ..., lost: _Optional[_Iterable[str]] = ..., probe: bool = ...) -> None: ...
