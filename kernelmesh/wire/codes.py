"""Entropy coding of a vector of integers, most of which are zero or small."""

import numpy as np

from kernelmesh.arrays import Integers
from kernelmesh.errors import PeerError
from kernelmesh.wire.bits import BitReader, BitWriter, gaps_between

# A Rice code spends at least a bit on every value. Below these shares of values that are not zero,
# listing those is shorter.
_SPARSE_SHARE_OF_CODES = 0.67
_SPARSE_SHARE = 0.33
_SIGNS = np.array([1, -1])
_NOWHERE = np.zeros(0, np.int64)


def write_codes(writer: BitWriter, codes: Integers) -> None:
    """Write every entry, or else the places, signs and sizes of those that are not zero."""
    places = _write_places(writer, codes, _SPARSE_SHARE_OF_CODES)
    if places is None:
        writer.naturals(codes << 1 ^ codes >> 63)  # 0, -1, 1, -2 become 0, 1, 2, 3
    elif len(places):
        values = codes[places]
        writer.flags(values < 0)
        _write_naturals(writer, np.abs(values) - 1)


def read_codes(reader: BitReader, size: int) -> Integers:
    places = _read_places(reader, size, _SPARSE_SHARE_OF_CODES)
    if places is None:
        folded = reader.naturals(size)
        return folded >> 1 ^ -(folded & 1)
    codes = np.zeros(size, np.int64)
    if count := len(places):
        codes[places] = _SIGNS.take(reader.flags(count)) * (_read_naturals(reader, count) + 1)
    return codes


def _write_naturals(writer: BitWriter, values: Integers) -> None:
    places = _write_places(writer, values, _SPARSE_SHARE)
    if places is None:
        writer.naturals(values)
    elif len(places):
        _write_naturals(writer, values[places] - 1)


def _read_naturals(reader: BitReader, size: int) -> Integers:
    places = _read_places(reader, size, _SPARSE_SHARE)
    if places is None:
        return reader.naturals(size)
    values = np.zeros(size, np.int64)
    if len(places):
        values[places] = _read_naturals(reader, len(places)) + 1
    return values


def _write_places(writer: BitWriter, values: Integers, share: float) -> Integers | None:
    """Write and return the places of the values that are not zero, unless those are too many."""
    places = values.astype(bool).nonzero()[0]
    is_dense = len(places) > share * len(values)
    writer.fixed(is_dense, 1)
    if is_dense:
        return None
    writer.natural(len(places))
    if len(places):
        writer.naturals(gaps_between(places), places.item(-1) + 1 - len(places))
    return places


def _read_places(reader: BitReader, size: int, share: float) -> Integers | None:
    if reader.fixed(1):
        if not size:
            raise PeerError("an update has entries where the model has none")
        return None
    count = reader.natural()
    # This also bounds the recursion.
    if count > share * size:
        raise PeerError(f"an update lists {count} entries of {size}, which is too many")
    if not count:
        return _NOWHERE
    places = np.add.accumulate(np.minimum(reader.naturals(count), size) + 1) - 1
    if places[-1] >= size:
        raise PeerError(f"an update has entries beyond the {size} that it may have")
    return places
