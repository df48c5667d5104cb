"""Which of a producer's numbered messages a node has taken, so that a retry is not learned."""

from enum import Enum

from msgspec import Struct

from kernelmesh.limits import MAX_SEQUENCE_GAPS

# Besides that of a producer's first message, which catches a count that has restarted.
_LATEST_CHECKSUMS = 7


class Verdict(Enum):
    """What a message's number says of it. A value that is a sentence is a reason to refuse it."""

    NEW = 1
    UNVERIFIED = 2  # from a producer that is new, or has been forgotten
    REPEAT = 3
    REUSED = "its producer has sent other rows under this sequence number; use a new producer name"
    TOO_OLD = (
        "its sequence number is so far behind that the node cannot tell whether it has had it; "
        "to learn it all the same, give it a new one"
    )

    @property
    def is_taken(self) -> bool:
        return self in (Verdict.NEW, Verdict.UNVERIFIED)


class Producer(Struct, array_like=True):
    runs: list[tuple[int, int]] = []  # the first and last of each run of numbers taken, in order
    forgotten_below: int = 0  # nothing is known of lower numbers
    checksums: dict[int, int] = {}  # by number
    # Of the message with the highest number.
    bookmark: bytes = b""
    rejected_rows: list[int] = []

    @property
    def highest(self) -> int:
        return self.runs[-1][1] if self.runs else 0

    def judge(self, sequence: int, checksum: int) -> Verdict:
        if sequence < self.forgotten_below:
            return Verdict.TOO_OLD
        if self.checksums.get(sequence, checksum) != checksum:
            return Verdict.REUSED
        is_taken = any(first <= sequence <= last for first, last in self.runs)
        return Verdict.REPEAT if is_taken else Verdict.NEW

    def take(self, sequence: int, checksum: int | None = None, bookmark: bytes = b"") -> None:
        if sequence > self.highest:
            self.bookmark, self.rejected_rows = bookmark, []
        if checksum is not None:
            first_message, *later = sorted({**self.checksums, sequence: checksum}.items())
            self.checksums = dict([first_message, *later[-_LATEST_CHECKSUMS:]])
        runs: list[tuple[int, int]] = []
        for first, last in sorted([*self.runs, (sequence, sequence)]):
            if runs and first == runs[-1][1] + 1:
                first, _ = runs.pop()
            runs.append((first, last))
        if len(runs) > MAX_SEQUENCE_GAPS + 1:
            self.forgotten_below = runs.pop(0)[1] + 1
        self.runs = runs
