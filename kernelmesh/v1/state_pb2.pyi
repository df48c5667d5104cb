from kernelmesh.v1 import link_pb2 as _link_pb2
from kernelmesh.v1 import model_pb2 as _model_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class ReplicaState(_message.Message):
    __slots__ = ("incarnation", "contributions", "payload_bits")
    INCARNATION_FIELD_NUMBER: _ClassVar[int]
    CONTRIBUTIONS_FIELD_NUMBER: _ClassVar[int]
    PAYLOAD_BITS_FIELD_NUMBER: _ClassVar[int]
    incarnation: int
    contributions: _containers.RepeatedCompositeFieldContainer[_link_pb2.Update]
    payload_bits: int
    def __init__(self, incarnation: _Optional[int] = ..., contributions: _Optional[_Iterable[_Union[_link_pb2.Update, _Mapping]]] = ..., payload_bits: _Optional[int] = ...) -> None: ...

class ProducerState(_message.Message):
    __slots__ = ("producer", "sequence", "window")
    PRODUCER_FIELD_NUMBER: _ClassVar[int]
    SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    WINDOW_FIELD_NUMBER: _ClassVar[int]
    producer: str
    sequence: int
    window: int
    def __init__(self, producer: _Optional[str] = ..., sequence: _Optional[int] = ..., window: _Optional[int] = ...) -> None: ...

class Snapshot(_message.Message):
    __slots__ = ("format", "name", "model_digest", "replica", "arrays", "producers")
    FORMAT_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    MODEL_DIGEST_FIELD_NUMBER: _ClassVar[int]
    REPLICA_FIELD_NUMBER: _ClassVar[int]
    ARRAYS_FIELD_NUMBER: _ClassVar[int]
    PRODUCERS_FIELD_NUMBER: _ClassVar[int]
    format: int
    name: str
    model_digest: bytes
    replica: ReplicaState
    arrays: _containers.RepeatedCompositeFieldContainer[_model_pb2.NamedArray]
    producers: _containers.RepeatedCompositeFieldContainer[ProducerState]
    def __init__(self, format: _Optional[int] = ..., name: _Optional[str] = ..., model_digest: _Optional[bytes] = ..., replica: _Optional[_Union[ReplicaState, _Mapping]] = ..., arrays: _Optional[_Iterable[_Union[_model_pb2.NamedArray, _Mapping]]] = ..., producers: _Optional[_Iterable[_Union[ProducerState, _Mapping]]] = ...) -> None: ...
