"""Entropy coding of a vector of integers, most of which are zero or small."""

import numpy as np

from kernelmesh.arrays import Integers
from kernelmesh.errors import PeerError
from kernelmesh.wire.bits import BitReader, BitWriter

# A Rice code spends at least a bit on every value. Below this share of values that are not zero,
# listing those is shorter.
_SPARSE_SHARE = 0.33


def write_codes(writer: BitWriter, codes: Integers) -> None:
    """Write how many entries are not zero, the gaps between them, their signs and their sizes."""
    places = codes.nonzero()[0]
    writer.natural(len(places))
    if not len(places):
        return
    if len(places) < len(codes):
        _write_naturals(writer, _gaps(places))
    values = codes[places]
    writer.flags(values < 0)
    _write_naturals(writer, np.abs(values) - 1)


def read_codes(reader: BitReader, size: int) -> Integers:
    count = reader.natural()
    if count > size:
        raise PeerError(f"an update has {count} entries where the model has {size}")
    codes = np.zeros(size, np.int64)
    if count:
        places = _places(_read_naturals(reader, count), size) if count < size else slice(None)
        signs = 1 - 2 * reader.flags(count).astype(np.int64)
        codes[places] = signs * (_read_naturals(reader, count) + 1)
    return codes


def _write_naturals(writer: BitWriter, values: Integers) -> None:
    places = values.nonzero()[0]
    is_sparse = len(places) < _SPARSE_SHARE * len(values)
    writer.fixed(is_sparse, 1)
    if not is_sparse:
        writer.naturals(values)
        return
    writer.natural(len(places))
    if len(places):
        writer.naturals(_gaps(places))
        _write_naturals(writer, values[places] - 1)


def _read_naturals(reader: BitReader, size: int) -> Integers:
    if not reader.fixed(1):
        return reader.naturals(size)
    count = reader.natural()
    # This also bounds the recursion.
    if count >= _SPARSE_SHARE * size:
        raise PeerError(f"an update lists {count} of {size} values as few")
    values = np.zeros(size, np.int64)
    if count:
        places = _places(reader.naturals(count), size)
        values[places] = _read_naturals(reader, count) + 1
    return values


def _gaps(places: Integers) -> Integers:
    gaps = places.copy()
    gaps[1:] -= places[:-1] + 1
    return gaps


def _places(gaps: Integers, size: int) -> Integers:
    places = np.cumsum(np.minimum(gaps, size) + 1) - 1
    if places[-1] >= size:
        raise PeerError(f"an update has entries beyond the {size} that it may have")
    return places
