"""Array types, and their form inside model files and snapshots."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields
from random import Random
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from kernelmesh.v1 import model_pb2

Floats = NDArray[np.float64]
Singles = NDArray[np.float32]
Reals = NDArray[np.floating[Any]]  # of either precision
Integers = NDArray[np.int64]
Arrays = dict[str, NDArray[Any]]

DTYPES = frozenset({"<f8", "<f4", "<i8", "|u1", "|b1"})


@dataclass(frozen=True)
class ArrayGroup:
    """Some of a model file's arrays. A subclass is a dataclass with one field for each.

    An array's name in the file is `PREFIX` and then its field's, so renaming needs a migration.
    A field that defaults to None is for an array that a file may lack.
    """

    PREFIX: ClassVar[str] = ""

    def to_arrays(self) -> Arrays:
        return {self.PREFIX + name: each for name, each in vars(self).items() if each is not None}

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        """Raises KeyError with the name of an array that is missing."""
        names = [
            field.name
            for field in fields(cls)
            if field.default is not None or cls.PREFIX + field.name in arrays
        ]
        return cls(**{name: arrays[cls.PREFIX + name] for name in names})


def pack_arrays(arrays: Mapping[str, NDArray[Any]]) -> list[model_pb2.NamedArray]:
    packed = []
    for name, array in sorted(arrays.items()):
        if array.dtype.str not in DTYPES:
            raise TypeError(f"array {name} has type {array.dtype}, which cannot be stored")
        message = model_pb2.Array(dtype=array.dtype.str, shape=array.shape, data=array.tobytes())
        packed.append(model_pb2.NamedArray(name=name, array=message))
    return packed


def unpack_arrays(packed: Iterable[model_pb2.NamedArray]) -> Arrays:
    """Return read-only arrays. Raises ValueError if one does not match its declared form."""
    arrays = {}
    for named in packed:
        array = named.array
        if array.dtype not in DTYPES:
            raise ValueError(f"array {named.name!r} has the unknown type {array.dtype!r}")
        arrays[named.name] = np.frombuffer(array.data, array.dtype).reshape(tuple(array.shape))
    return arrays


def uniforms(rng: Random, count: int) -> Floats:
    """Draws from 0 up to 1."""
    return np.frombuffer(rng.randbytes(4 * count), "<u4") * 2.0**-32
