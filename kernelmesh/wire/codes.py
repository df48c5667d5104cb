"""Entropy coding of a vector of integers, most of which are zero or small."""

import numpy as np

from kernelmesh.arrays import Integers
from kernelmesh.errors import PeerError
from kernelmesh.wire.bits import BitReader, BitWriter


def write_codes(writer: BitWriter, codes: Integers) -> None:
    """Write how many entries are not zero, the gaps between them, their signs and their sizes."""
    places = np.flatnonzero(codes)
    writer.natural(len(places))
    if not len(places):
        return
    if len(places) < len(codes):
        gaps = places.copy()
        gaps[1:] -= places[:-1] + 1
        writer.naturals(gaps)
    values = codes[places]
    writer.flags(values < 0)
    excess = np.abs(values) - 1
    beyond_one = bool(excess.any())
    writer.fixed(beyond_one, 1)
    if beyond_one:
        writer.naturals(excess)


def read_codes(reader: BitReader, size: int) -> Integers:
    count = reader.natural()
    if count > size:
        raise PeerError(f"an update has {count} entries where the model has {size}")
    codes = np.zeros(size, np.int64)
    if not count:
        return codes
    places = np.arange(count)
    if count < size:
        places += np.cumsum(np.minimum(reader.naturals(count), size))
        if places[-1] >= size:
            raise PeerError(f"an update has entries beyond the model's {size}")
    values = 1 - 2 * reader.flags(count).astype(np.int64)
    if reader.fixed(1):
        values *= reader.naturals(count) + 1
    codes[places] = values
    return codes
