"""What neighbours say to each other. A note is a byte for its kind, then little-endian fields."""

import math
import struct
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from kernelmesh.arrays import Floats
from kernelmesh.errors import InputError, PeerError
from kernelmesh.schema.values import check_position

Position = tuple[float, float]  # latitude and longitude, in degrees

QUERY_NUMBERS = 1 << 16
# Inputs and function values travel as float32, and are held to this size.
LARGEST = 1e30

_WHERE, _HERE, _QUERY, _ANSWERS = range(1, 5)
_POSITION = struct.Struct("<dd")
_QUERY_HEAD = struct.Struct("<BH")
_ANSWER = struct.Struct("<Hf")


class Whereabouts(NamedTuple):
    position: Position | None
    wants_reply: bool

    def encode(self) -> bytes:
        kind = bytes([_WHERE if self.wants_reply else _HERE])
        return kind + (_POSITION.pack(*self.position) if self.position else b"")


class Query(NamedTuple):
    """Asks for the value of the receiver's function at a point."""

    number: int
    point: Floats

    def encode(self) -> bytes:
        return _QUERY_HEAD.pack(_QUERY, self.number) + self.point.astype("<f4").tobytes()


Answers = list[tuple[int, float]]  # each query's number, and the value there


def encode_answers(answers: Iterable[tuple[int, float]]) -> bytes:
    fields = (_ANSWER.pack(number, min(max(value, -LARGEST), LARGEST)) for number, value in answers)
    return bytes([_ANSWERS]) + b"".join(fields)


def decode(note: bytes, width: int) -> Whereabouts | Query | Answers:
    """Raises PeerError unless the note is whole and every number in it is finite."""
    kind, size = note[0] if note else 0, len(note) - 1
    if kind == _ANSWERS and size and not size % _ANSWER.size:
        answers: Answers = list(_ANSWER.iter_unpack(note[1:]))
        if not all(math.isfinite(value) for _, value in answers):
            raise PeerError("an answer is not a finite number")
        return answers
    if kind == _QUERY and len(note) == _QUERY_HEAD.size + 4 * width:
        point = np.frombuffer(note, "<f4", offset=_QUERY_HEAD.size)
        if not np.isfinite(point).all():
            raise PeerError("a query has an input that is not a finite number")
        return Query(_QUERY_HEAD.unpack_from(note)[1], point.astype(float))
    if kind in (_WHERE, _HERE) and size in (0, _POSITION.size):
        try:
            position = check_position(*_POSITION.unpack_from(note, 1)) if size else None
        except InputError as error:
            raise PeerError(str(error)) from None
        return Whereabouts(position, kind == _WHERE)
    raise PeerError(f"a note of kind {kind} and {len(note)} bytes is malformed")
