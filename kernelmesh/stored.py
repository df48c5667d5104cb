"""Typed state as bytes: MessagePack of structs and dataclasses whose fields may be arrays."""

from typing import Any, TypeVar

import msgspec
import numpy as np

from kernelmesh.arrays import DTYPES

T = TypeVar("T")


def encode(state: object) -> bytes:
    return msgspec.msgpack.encode(state, enc_hook=_pack)


def decode(data: bytes | memoryview, kind: type[T]) -> T:
    """Raises ValueError if the bytes are not of this type. Arrays come back writable."""
    try:
        return msgspec.msgpack.decode(data, type=kind, dec_hook=_unpack)
    except msgspec.DecodeError as error:
        raise ValueError(str(error)) from error


def _pack(value: object) -> object:
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, np.ndarray) and value.dtype.str in DTYPES:
        return value.dtype.str, value.shape, value.tobytes()
    raise TypeError(f"{type(value).__name__} cannot be stored")


def _unpack(_: type, packed: Any) -> object:
    dtype, shape, data = packed
    if dtype not in DTYPES:
        raise ValueError(f"an array has the unknown type {dtype!r}")
    return np.frombuffer(data, dtype).reshape(shape).copy()
