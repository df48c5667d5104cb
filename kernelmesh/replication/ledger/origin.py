"""A member's right to publish under its name, and the updates that it makes."""

from collections import Counter
from random import Random

from kernelmesh.errors import PeerError
from kernelmesh.replication.ledger.incarnation import LAST_INCARNATION, TAG_BITS, Bid, age_after
from kernelmesh.replication.ledger.ledger import Key, Ledger, Version
from kernelmesh.replication.ledger.names import MEMBERSHIP, retirement_notice
from kernelmesh.wire.update import Contribution, Increment

_MOST_CONTESTS = 2  # with one process


class Origin:
    """One incarnation covers all of a member's streams. Each stream numbers its own updates."""

    def __init__(self, name: str, ledger: Ledger, rng: Random) -> None:
        self.name = name
        self.payload_bits = 0
        self.problem = ""
        self._ledger = ledger
        self._lost_name = ""  # how, in words
        # Drawn anew by each process, so that copies of one state take different incarnations.
        self._tag, self._nobody = rng.getrandbits(TAG_BITS), rng.getrandbits(TAG_BITS)
        self._started_at = 0.0
        self._contests: Counter[int] = Counter()  # by the rival's tag
        self._inherited: set[tuple[int, int]] = set()  # streams and earlier incarnations
        self.incarnation = Bid(1, self._tag, self._nobody, 0).incarnation

    @property
    def silenced(self) -> str:
        """Why this member may no longer publish, if so."""
        if self.name in self._ledger.retired:
            return retirement_notice(self.name)
        return self._lost_name

    def version(self, stream: int) -> Version:
        return max(self._ledger.version(Key(stream, self.name)), Version(self.incarnation, 0))

    def contribution(self, stream: int) -> Contribution:
        key = Key(stream, self.name)
        entry = self._ledger.entries.get(key)
        return entry.contribution if entry else self._ledger.layout_of(key).empty

    def publish(self, stream: int, increment: Increment) -> int:
        """Returns the update's size in bytes, or 0 if no ledger could hold it."""
        layout = self._ledger.layout_of(Key(stream, self.name))
        sequence = self.version(stream).sequence + 1
        try:
            body, result = layout.advance(sequence, self.contribution(stream), increment)
        except PeerError:
            # A peer's wild values can pull ours out of range, which must not stop this member.
            self.problem = (
                f"the last update of {self.name} was out of range, and was not published; look "
                "for a node with wild values in `kernelmesh status`, and retire it"
            )
            return 0
        self.problem = ""
        self._commit(stream, sequence, result, body)
        return len(body)

    def publish_whole(self, stream: int) -> None:
        """Begin this incarnation's part of a stream, unless it has begun."""
        if not self.silenced and not self.version(stream).sequence:
            layout = self._ledger.layout_of(Key(stream, self.name))
            contribution = self.contribution(stream)
            self._commit(stream, 1, contribution, layout.encode_whole(1, contribution))

    def resume(self, incarnation: int, payload_bits: int) -> None:
        """Carry on from a restored ledger. Nothing may be sent until `reincarnate` is called."""
        self.incarnation, self.payload_bits = incarnation, payload_bits

    def reincarnate(self, now: float) -> None:
        """Start afresh after a restart, since peers may hold updates that the disk does not."""
        self._started_at = now
        self._bid(Bid.of(self.incarnation).counter, self._nobody, age=0)

    def meet(self, stream: int, version: Version, now: float) -> None:
        """React to a version of our own name that a peer holds."""
        if version > self.version(stream) and not self.silenced:
            self._contest(Bid.of(version.incarnation), age_after(now - self._started_at))
        # With nothing to say, we must still replace what an earlier life left behind.
        self.publish_whole(stream)

    def inherit(self, stream: int, incarnation: int, body: bytes) -> bool:
        """Publish as our own an earlier life's whole contribution, if it has more samples."""
        ledger = self._ledger
        layout = ledger.layout_of(Key(stream, self.name))
        is_earlier = incarnation != self.incarnation and layout.peek(body)[0]
        # Once only, or every link that hands it back would undo what the learner has done since.
        if not is_earlier or self.silenced or (stream, incarnation) in self._inherited:
            return False
        legacy = layout.apply(layout.empty, body)
        if ledger.samples_in(stream, legacy) <= ledger.samples_in(
            stream, self.contribution(stream)
        ):
            return False
        self._inherited.add((stream, incarnation))
        sequence = self.version(stream).sequence + 1
        self._commit(stream, sequence, legacy, layout.encode_whole(sequence, legacy))
        return True

    def _contest(self, rival: Bid, age: int) -> None:
        # An earlier life of this device cannot have seen this process's tag. Only a clone can.
        # Three clones may outbid each other in a ring, but then the same one keeps coming back.
        self._contests[rival.tag] += 1
        is_clone = rival.outbid_tag == self._tag or self._contests[rival.tag] > _MOST_CONTESTS
        if is_clone and rival.age >= age:
            self._lost_name = (
                f"another device is also called {self.name}, so this one has stopped publishing; "
                "give it its own name and an empty state directory"
            )
        else:
            self._bid(rival.counter, rival.tag, age)

    def _bid(self, counter: int, outbid_tag: int, age: int) -> None:
        incarnation = Bid(counter + 1, self._tag, outbid_tag, age).incarnation
        if incarnation > LAST_INCARNATION:
            self._lost_name = f"{self.name} has no incarnations left; enroll it under a new name"
            return
        self.incarnation = incarnation
        for key in self._ledger.keys_of(self.name):
            self.publish_whole(key.stream)

    def _commit(self, stream: int, sequence: int, result: Contribution, body: bytes) -> None:
        version = Version(self.incarnation, sequence)
        self._ledger.record(Key(stream, self.name), version, result, body)
        if stream != MEMBERSHIP:
            self.payload_bits += 8 * len(body)
