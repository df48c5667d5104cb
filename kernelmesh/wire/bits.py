"""Bit streams of single numbers and of whole arrays.

An array's unary parts are written together, then its binary parts. That costs no extra bits, and
lets numpy read and write each part in one pass. Arrays are short, so it is the number of numpy
calls that decides the cost.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from kernelmesh.arrays import Integers
from kernelmesh.errors import PeerError

_MAX_WIDTH = 62
_POWERS = 1 << np.arange(_MAX_WIDTH)
_CUT_SHORT = "an update is cut short"


class BitWriter:
    def __init__(self) -> None:
        self._value = 0
        self._length = 0

    def fixed(self, value: int, width: int) -> None:
        self._value = self._value << width | value
        self._length += width

    def natural(self, value: int) -> None:
        """Write the Elias gamma code of value + 1."""
        width = 2 * (value + 1).bit_length() - 1
        self._value = self._value << width | value + 1
        self._length += width

    def signed(self, value: int) -> None:
        self.natural(2 * value - 1 if value > 0 else -2 * value)

    def flags(self, values: NDArray[Any]) -> None:
        """Write whether each value is other than zero."""
        packed = np.packbits(values.astype(bool, copy=False)).tobytes()
        self.fixed(int.from_bytes(packed) >> (-values.size % 8), values.size)

    def naturals(self, values: Integers, total: float | None = None) -> None:
        """Write a non-empty array in a Rice code. Give their `total` if it is known."""
        if total is None:
            total = np.add.reduce(values, dtype=float).item()
        # This order keeps the unary parts short.
        order = max(0, int(total / len(values) * 0.96 + 0.45).bit_length() - 1)
        self.natural(order)
        ends = np.add.accumulate((values >> order if order else values) + 1)
        self.flags(np.bincount(ends)[1:])
        if order:
            self.flags(values & _POWERS[:order, None])

    def to_bytes(self) -> bytes:
        padding = -self._length % 8
        return (self._value << padding).to_bytes((self._length + padding) // 8)


class BitReader:
    """Reads what BitWriter wrote. Any other bytes give numbers below 2**63, or a PeerError."""

    def __init__(self, data: bytes) -> None:
        self._data = data
        self._unread = int.from_bytes(data)
        self._left = 8 * len(data)
        self._bits: NDArray[np.bool_] | None = None

    def fixed(self, width: int) -> int:
        if width > self._left:
            raise PeerError(_CUT_SHORT)
        self._left -= width
        value = self._unread >> self._left
        self._unread ^= value << self._left
        return value

    def natural(self) -> int:
        zeros = self._left - self._unread.bit_length()
        if zeros > _MAX_WIDTH:
            raise PeerError("an update holds a number that is cut short or too large")
        return self.fixed(2 * zeros + 1) - 1

    def signed(self) -> int:
        value = self.natural()
        return (value + 1) // 2 if value % 2 else -(value // 2)

    def flags(self, count: int) -> NDArray[np.bool_]:
        flags = self._unread_flags()[:count]
        self.fixed(count)
        return flags

    def naturals(self, count: int) -> Integers:
        order = self.natural()
        ends = self._unread_flags().nonzero()[0][:count]
        if len(ends) < count:
            raise PeerError(_CUT_SHORT)
        self.fixed(ends.item(-1) + 1)
        values = gaps_between(ends)
        if order:
            if values.max().item().bit_length() + order > _MAX_WIDTH:
                raise PeerError("an update holds a number that is too large")
            values <<= order
            values += _POWERS[:order].dot(self.flags(order * count).reshape(order, count))
        return values

    def finish(self) -> None:
        if self._left >= 8 or self._unread:
            raise PeerError("an update has bytes left over")

    def _unread_flags(self) -> NDArray[np.bool_]:
        if self._bits is None:
            self._bits = np.unpackbits(np.frombuffer(self._data, np.uint8)).view(bool)
        return self._bits[len(self._bits) - self._left :]


def gaps_between(places: Integers) -> Integers:
    """How many places are skipped before each of these, which ascend."""
    gaps = places.copy()
    gaps[1:] -= places[:-1] + 1
    return gaps
