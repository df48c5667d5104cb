"""A member's right to publish under its name, and the updates that it makes."""

import numpy as np

from kernelmesh.mesh.ledger import NOTHING, RETIRED, Ledger, Version
from kernelmesh.wire.update import Contribution, Increment, Layout

# An incarnation is a counter, then random bits that break ties between copies of one state.
_TIE_BITS = 40
# Outbidding leaps, so that it also beats forgotten incarnations that only a distant peer holds.
_OUTBID_LEAP = 256


class Origin:
    def __init__(self, name: str, layout: Layout, ledger: Ledger, rng: np.random.Generator) -> None:
        self.name = name
        self.contribution: Contribution = layout.empty
        self.payload_bits = 0
        # Why this member may no longer publish, if so.
        self.silenced = ""
        self._layout = layout
        self._ledger = ledger
        self._rng = rng
        self._has_outbid = False
        self.version = Version(self._incarnation_after(NOTHING.incarnation, 1), 0)

    def publish(self, increment: Increment) -> int:
        """Returns the update's size in bytes."""
        body = self._layout.encode(self.version.sequence + 1, self.contribution, increment)
        self._commit(body)
        return len(body)

    def resume(self, incarnation: int) -> None:
        """Carry on from a restored ledger. Nothing may be sent until `reincarnate` is called."""
        self.version = Version(incarnation, 0)
        if self.name in self._ledger.retired:
            self.meet(Version(RETIRED, 1))
        elif entry := self._ledger.entries.get(self.name):
            self.version, self.contribution, _ = entry

    def reincarnate(self) -> None:
        """Start afresh after a restart, since peers may hold updates that the disk does not."""
        has_published = self.version.sequence > 0
        self.version = Version(self._incarnation_after(self.version.incarnation, 1), 0)
        if has_published:
            self._publish_whole()

    def meet(self, version: Version) -> bool:
        """React to a version of our own name that a peer holds. Returns whether we published."""
        if self.silenced:
            return False
        if version.incarnation == RETIRED:
            self.silenced = f"{self.name} has been retired; enroll this device under a new name"
        elif version > self.version and self._has_outbid:
            self.silenced = (
                f"another device is also called {self.name}, so this one has stopped publishing; "
                "give it its own name and an empty state directory"
            )
        elif version > self.version:
            self._has_outbid = True
            self.version = Version(self._incarnation_after(version.incarnation, _OUTBID_LEAP), 0)
        if self.silenced or self.version.sequence or version.sequence == 0:
            return False
        self._publish_whole()
        return True

    def _incarnation_after(self, incarnation: int, leap: int) -> int:
        counter = min((incarnation >> _TIE_BITS) + leap, (RETIRED >> _TIE_BITS) - 1)
        return counter << _TIE_BITS | int(self._rng.integers(1 << _TIE_BITS))

    def _publish_whole(self) -> None:
        self._commit(self._layout.encode_whole(1, self.contribution))

    def _commit(self, body: bytes) -> None:
        # Applying the bytes, as every peer will, leaves rounding error to the next update.
        self.version, _ = self._ledger.merge(self.name, self.version.incarnation, body)
        self.contribution = self._ledger.entries[self.name].contribution
        self.payload_bits += 8 * len(body)
