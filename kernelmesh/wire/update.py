"""Contributions, the increments that change them, and the bytes that carry both.

Everything here is an integer, so members that hold the same updates hold the same contributions,
bit for bit, on any processor. Each method says what one unit is worth.
"""

import math
from dataclasses import dataclass
from itertools import compress

import numpy as np

from kernelmesh.arrays import Integers
from kernelmesh.errors import PeerError
from kernelmesh.wire.bits import BitReader, BitWriter
from kernelmesh.wire.codes import read_codes, write_codes

# Small enough that a sum over the largest fleet fits in 63 bits.
MAX_MAGNITUDE = 1 << 50
_EXPONENT_BITS = 6


@dataclass(frozen=True, slots=True, eq=False)
class Contribution:
    """What one origin adds to the shared model. Never changed in place."""

    figures: tuple[int, ...]  # counts and health, as the method defines them
    vector: Integers


@dataclass(frozen=True, slots=True, eq=False)
class Increment:
    """Replaces the figures, and adds `step * codes` to each block of the vector."""

    figures: tuple[int, ...]
    steps: tuple[int, ...]  # one per block, each from Layout.round_step; 0 leaves the block out
    codes: Integers  # of the blocks that are not left out


class Layout:
    """The shape of one method's contributions, and their encoding.

    An update is a kind bit, a sequence number, each figure's change, and then steps and codes.
    If blocks are `optional`, a bit before each step says whether the block is there.
    """

    def __init__(
        self, figures: int, blocks: tuple[int, ...], step_bits: int = 2, optional: bool = False
    ) -> None:
        self.blocks = blocks
        self.size = sum(blocks)
        self.empty = Contribution((0,) * figures, np.zeros(self.size, np.int64))
        self.max_bytes = 16 * (figures + len(blocks) + 2) + 9 * self.size
        self._step_bits = step_bits
        self._optional = optional

    def round_step(self, units: float) -> int:
        """Round up to a step that can be sent: at least 1, with `step_bits` of mantissa."""
        if units <= 1:
            return 1
        step = math.ceil(units) if units < MAX_MAGNITUDE else MAX_MAGNITUDE
        shift = step.bit_length() - 1 - self._step_bits
        return -(-step >> shift) << shift if shift > 0 else step

    def encode(self, sequence: int, base: Contribution, increment: Increment) -> bytes:
        writer = _start(False, sequence, base.figures, increment.figures)
        for step in increment.steps:
            self._write_step(writer, step)
        write_codes(writer, increment.codes)
        return writer.to_bytes()

    def encode_whole(self, sequence: int, contribution: Contribution) -> bytes:
        writer = _start(True, sequence, self.empty.figures, contribution.figures)
        write_codes(writer, contribution.vector)
        return writer.to_bytes()

    def advance(
        self, sequence: int, base: Contribution, increment: Increment
    ) -> tuple[bytes, Contribution]:
        """Return an increment's update, and what `apply` would make of it, refusals included."""
        result = self._add(base, increment)  # first, as the wildest codes cannot even be encoded
        return self.encode(sequence, base, increment), result

    def peek(self, body: bytes) -> tuple[bool, int]:
        """Return whether an update is a whole contribution, and its sequence number."""
        return _read_start(BitReader(body[:16]))

    def apply(self, base: Contribution, body: bytes) -> Contribution:
        """Return the contribution after an update. A whole one ignores `base`."""
        if len(body) > self.max_bytes:
            raise PeerError(f"an update has {len(body)} bytes; the most is {self.max_bytes}")
        reader = BitReader(body)
        whole, _ = _read_start(reader)
        if whole:
            base = self.empty
        figures = tuple([figure + reader.signed() for figure in base.figures])
        steps = tuple([1 if whole else self._read_step(reader) for _ in self.blocks])
        codes = read_codes(reader, sum(compress(self.blocks, steps)))
        reader.finish()
        return self._add(base, Increment(figures, steps, codes))

    def _add(self, base: Contribution, increment: Increment) -> Contribution:
        # Floating point cannot wrap around, and is exact for every result that is in range.
        vector = np.array(increment.steps, float).repeat(self.blocks)
        vector[vector > 0] *= increment.codes
        vector += base.vector
        if max(np.abs(vector).max(initial=0), 0, *map(abs, increment.figures)) > MAX_MAGNITUDE:
            raise PeerError("an update holds a value that is out of range")
        return Contribution(tuple(increment.figures), vector.astype(np.int64))

    def _write_step(self, writer: BitWriter, step: int) -> None:
        if self._optional:
            writer.fixed(bool(step), 1)
            if not step:
                return
        if step != self.round_step(step):
            raise ValueError(f"step {step} did not come from round_step")
        bits, exponent = self._step_bits, step.bit_length() - 1
        mantissa = (step - (1 << exponent) << bits) >> exponent
        writer.fixed(exponent << bits | mantissa, _EXPONENT_BITS + bits)

    def _read_step(self, reader: BitReader) -> int:
        if self._optional and not reader.fixed(1):
            return 0
        bits = self._step_bits
        exponent, mantissa = divmod(reader.fixed(_EXPONENT_BITS + bits), 1 << bits)
        if 1 << exponent > MAX_MAGNITUDE:
            raise PeerError("an update holds a step that is out of range")
        return (1 << exponent) + (mantissa << exponent >> bits)


class Opaque(Layout):
    """For bytes that are written once, and that mean nothing to a ledger."""

    def __init__(self, max_bytes: int) -> None:
        super().__init__(0, ())
        self.max_bytes = max_bytes

    def encode_whole(self, sequence: int, contribution: Contribution) -> bytes:
        return contribution.vector.astype(np.uint8).tobytes()

    def peek(self, body: bytes) -> tuple[bool, int]:
        if not 0 < len(body) <= self.max_bytes:
            raise PeerError(f"an update has {len(body)} bytes; the most is {self.max_bytes}")
        return True, 1

    def apply(self, base: Contribution, body: bytes) -> Contribution:
        return Contribution((), np.frombuffer(body, np.uint8).astype(np.int64))


def _start(whole: bool, sequence: int, old: tuple[int, ...], new: tuple[int, ...]) -> BitWriter:
    writer = BitWriter()
    writer.fixed(whole, 1)
    writer.natural(sequence - 1)
    for before, after in zip(old, new, strict=True):
        writer.signed(after - before)
    return writer


def _read_start(reader: BitReader) -> tuple[bool, int]:
    return bool(reader.fixed(1)), reader.natural() + 1
