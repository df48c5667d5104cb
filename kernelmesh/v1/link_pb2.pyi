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
ROLE_PEER: Role
ROLE_SPOKE: Role
ROLE_CENTRE: Role

class Hello(_message.Message):
    __slots__ = ("protocol", "model_digest", "name", "role", "incarnation")
    PROTOCOL_FIELD_NUMBER: _ClassVar[int]
    MODEL_DIGEST_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    ROLE_FIELD_NUMBER: _ClassVar[int]
    INCARNATION_FIELD_NUMBER: _ClassVar[int]
    protocol: int
    model_digest: bytes
    name: str
    role: Role
    incarnation: int
    def __init__(self, protocol: _Optional[int] = ..., model_digest: _Optional[bytes] = ..., name: _Optional[str] = ..., role: _Optional[_Union[Role, str]] = ..., incarnation: _Optional[int] = ...) -> None: ...

class Version(_message.Message):
    __slots__ = ("origin", "incarnation", "sequence")
    ORIGIN_FIELD_NUMBER: _ClassVar[int]
    INCARNATION_FIELD_NUMBER: _ClassVar[int]
    SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    origin: str
    incarnation: int
    sequence: int
    def __init__(self, origin: _Optional[str] = ..., incarnation: _Optional[int] = ..., sequence: _Optional[int] = ...) -> None: ...

class Update(_message.Message):
    __slots__ = ("origin", "incarnation", "body")
    ORIGIN_FIELD_NUMBER: _ClassVar[int]
    INCARNATION_FIELD_NUMBER: _ClassVar[int]
    BODY_FIELD_NUMBER: _ClassVar[int]
    origin: str
    incarnation: int
    body: bytes
    def __init__(self, origin: _Optional[str] = ..., incarnation: _Optional[int] = ..., body: _Optional[bytes] = ...) -> None: ...

class Frame(_message.Message):
    __slots__ = ("hello", "updates", "versions", "muted", "unmuted", "acknowledge", "acknowledged", "notes", "refusal", "retired", "lost", "probe", "muted_digest")
    HELLO_FIELD_NUMBER: _ClassVar[int]
    UPDATES_FIELD_NUMBER: _ClassVar[int]
    VERSIONS_FIELD_NUMBER: _ClassVar[int]
    MUTED_FIELD_NUMBER: _ClassVar[int]
    UNMUTED_FIELD_NUMBER: _ClassVar[int]
    ACKNOWLEDGE_FIELD_NUMBER: _ClassVar[int]
    ACKNOWLEDGED_FIELD_NUMBER: _ClassVar[int]
    NOTES_FIELD_NUMBER: _ClassVar[int]
    REFUSAL_FIELD_NUMBER: _ClassVar[int]
    RETIRED_FIELD_NUMBER: _ClassVar[int]
    LOST_FIELD_NUMBER: _ClassVar[int]
    PROBE_FIELD_NUMBER: _ClassVar[int]
    MUTED_DIGEST_FIELD_NUMBER: _ClassVar[int]
    hello: Hello
    updates: _containers.RepeatedCompositeFieldContainer[Update]
    versions: _containers.RepeatedCompositeFieldContainer[Version]
    muted: _containers.RepeatedScalarFieldContainer[int]
    unmuted: _containers.RepeatedScalarFieldContainer[int]
    acknowledge: bool
    acknowledged: int
    notes: _containers.RepeatedScalarFieldContainer[bytes]
    refusal: str
    retired: bool
    lost: _containers.RepeatedScalarFieldContainer[str]
    probe: bool
    muted_digest: int
    def __init__(self, hello: _Optional[_Union[Hello, _Mapping]] = ..., updates: _Optional[_Iterable[_Union[Update, _Mapping]]] = ..., versions: _Optional[_Iterable[_Union[Version, _Mapping]]] = ..., muted: _Optional[_Iterable[int]] = ..., unmuted: _Optional[_Iterable[int]] = ..., acknowledge: bool = ..., acknowledged: _Optional[int] = ..., notes: _Optional[_Iterable[bytes]] = ..., refusal: _Optional[str] = ..., retired: bool = ..., lost: _Optional[_Iterable[str]] = ..., probe: bool = ..., muted_digest: _Optional[int] = ...) -> None: ...
