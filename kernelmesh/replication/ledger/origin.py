"""A member's right to publish under its name, and the updates that it makes."""

from random import Random

from kernelmesh.errors import PeerError
from kernelmesh.replication.ledger.incarnation import (
    LAST_INCARNATION,
    RETIRED,
    TAG_BITS,
    Bid,
    age_after,
)
from kernelmesh.replication.ledger.ledger import NOTHING, Ledger, Version
from kernelmesh.replication.link.handshake import retirement_notice
from kernelmesh.wire.update import Contribution, Increment, Layout


class Origin:
    def __init__(self, name: str, layout: Layout, ledger: Ledger, rng: Random) -> None:
        self.name = name
        self.contribution: Contribution = layout.empty
        self.payload_bits = 0
        # Why this member may no longer publish, if so.
        self.silenced = ""
        self.problem = ""
        self._layout = layout
        self._ledger = ledger
        # Drawn anew by each process, so that copies of one state take different incarnations.
        self._tag, self._nobody = rng.getrandbits(TAG_BITS), rng.getrandbits(TAG_BITS)
        self._started_at = 0.0
        self.version = Version(Bid(1, self._tag, self._nobody, 0).incarnation, 0)

    def use(self, layout: Layout) -> None:
        self._layout, self.contribution = layout, layout.empty

    def publish(self, increment: Increment) -> int:
        """Returns the update's size in bytes, or 0 if no ledger could hold it."""
        sequence = self.version.sequence + 1
        try:
            body, self.contribution = self._layout.advance(sequence, self.contribution, increment)
        except PeerError:
            # A peer's wild values can pull ours out of range, which must not stop this member.
            self.problem = (
                f"the last update of {self.name} was out of range, and was not published; look "
                "for a node with wild values in `kernelmesh status`, and retire it"
            )
            return 0
        self.problem = ""
        self._commit(body)
        return len(body)

    def resume(self, incarnation: int) -> None:
        """Carry on from a restored ledger. Nothing may be sent until `reincarnate` is called."""
        self.version = Version(incarnation, 0)
        if self.name in self._ledger.retired:
            self.meet(Version(RETIRED, 1), self._started_at)
        elif entry := self._ledger.entries.get(self.name):
            self.version, self.contribution, _ = entry

    def reincarnate(self, now: float) -> None:
        """Start afresh after a restart, since peers may hold updates that the disk does not."""
        self._started_at = now
        has_published = self.version.sequence > 0
        self._bid(Bid.of(self.version.incarnation).counter, self._nobody, age=0)
        if has_published:
            self._publish_whole()

    def meet(self, version: Version, now: float) -> bool:
        """React to a version of our own name that a peer holds. Returns whether we published."""
        if version.incarnation == RETIRED:
            self.silenced = retirement_notice(self.name)
        elif version > self.version and not self.silenced:
            self._contest(Bid.of(version.incarnation), age_after(now - self._started_at))
        # With nothing to say, we must still replace what an earlier life left behind.
        return version != NOTHING and not self.version.sequence and self._publish_whole()

    def _contest(self, rival: Bid, age: int) -> None:
        # An earlier life of this device cannot have seen this process's tag. Only a clone can.
        if rival.outbid_tag == self._tag and rival.age >= age:
            self.silenced = (
                f"another device is also called {self.name}, so this one has stopped publishing; "
                "give it its own name and an empty state directory"
            )
        else:
            self._bid(rival.counter, rival.tag, age)

    def _bid(self, counter: int, outbid_tag: int, age: int) -> None:
        incarnation = Bid(counter + 1, self._tag, outbid_tag, age).incarnation
        if incarnation <= LAST_INCARNATION:
            self.version = Version(incarnation, 0)
        else:
            self.silenced = f"{self.name} has no incarnations left; enroll it under a new name"

    def _publish_whole(self) -> bool:
        if not self.silenced:
            self._commit(self._layout.encode_whole(1, self.contribution))
        return not self.silenced

    def _commit(self, body: bytes) -> None:
        self.version = Version(self.version.incarnation, self.version.sequence + 1)
        self._ledger.record(self.name, self.version, self.contribution, body)
        self.payload_bits += 8 * len(body)
