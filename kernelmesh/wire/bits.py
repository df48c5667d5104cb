"""Bit streams of single numbers and of whole arrays.

An array's unary parts are written together, then its binary parts. That costs no extra bits, and
lets numpy read and write each part in one pass.
"""

import numpy as np
from numpy.typing import NDArray

from kernelmesh.arrays import Integers
from kernelmesh.errors import PeerError

_MAX_WIDTH = 62


class BitWriter:
    def __init__(self) -> None:
        self._value = 0
        self._length = 0

    def fixed(self, value: int, width: int) -> None:
        self._value = self._value << width | value
        self._length += width

    def natural(self, value: int) -> None:
        """Write the Elias gamma code of value + 1."""
        self.fixed(value + 1, 2 * (value + 1).bit_length() - 1)

    def signed(self, value: int) -> None:
        self.natural(2 * value - 1 if value > 0 else -2 * value)

    def flags(self, bits: NDArray[np.bool_] | NDArray[np.uint8]) -> None:
        self.fixed(int.from_bytes(np.packbits(bits).tobytes()) >> (-bits.size % 8), bits.size)

    def naturals(self, values: Integers) -> None:
        """Write a non-empty array in a Rice code. Its order keeps the unary parts short."""
        order = max(0, int(values.mean() * 0.96 + 0.45).bit_length() - 1)
        self.natural(order)
        ends = np.cumsum((values >> order) + 1)
        unary = np.zeros(ends[-1], np.uint8)
        unary[ends - 1] = 1
        self.flags(unary)
        if order:
            self.flags((values[:, None] >> np.arange(order) & 1).astype(np.uint8).ravel())

    def to_bytes(self) -> bytes:
        padding = -self._length % 8
        return (self._value << padding).to_bytes((self._length + padding) // 8)


class BitReader:
    """Reads what BitWriter wrote. Any other bytes give numbers below 2**63, or a PeerError."""

    def __init__(self, data: bytes) -> None:
        self._data = data
        self._bits = np.unpackbits(np.frombuffer(data, np.uint8))
        self._position = 0

    def fixed(self, width: int) -> int:
        start = self._advance(width)
        end = self._position
        window = int.from_bytes(self._data[start // 8 : (end + 7) // 8])
        return window >> (-end % 8) & ((1 << width) - 1)

    def natural(self) -> int:
        zeros = self._bits[self._position : self._position + _MAX_WIDTH + 1].tobytes().find(1)
        if zeros < 0:
            raise PeerError("an update holds a number that is cut short or too large")
        return self.fixed(2 * zeros + 1) - 1

    def signed(self) -> int:
        value = self.natural()
        return (value + 1) // 2 if value % 2 else -(value // 2)

    def flags(self, count: int) -> NDArray[np.uint8]:
        return self._bits[self._advance(count) : self._position]

    def naturals(self, count: int) -> Integers:
        order = self.natural()
        ends = np.flatnonzero(self._bits[self._position :])[:count]
        if len(ends) < count:
            raise PeerError("an update is cut short")
        self._advance(int(ends[-1]) + 1)
        values = ends.copy()
        values[1:] -= ends[:-1] + 1
        if int(values.max()).bit_length() + order > _MAX_WIDTH:
            raise PeerError("an update holds a number that is too large")
        if order:
            low = self.flags(count * order).reshape(count, order)
            values = values << order | low @ (1 << np.arange(order))
        return values

    def finish(self) -> None:
        rest = self._bits[self._position :]
        if len(rest) >= 8 or rest.any():
            raise PeerError("an update has bytes left over")

    def _advance(self, count: int) -> int:
        start = self._position
        if start + count > len(self._bits):
            raise PeerError("an update is cut short")
        self._position += count
        return start
