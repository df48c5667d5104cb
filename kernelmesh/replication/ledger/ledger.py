"""The latest contribution of every origin, and enough history to bring a peer up to date."""

import hashlib
from bisect import insort
from collections.abc import Callable, Iterable
from typing import NamedTuple

from kernelmesh.errors import PeerError
from kernelmesh.limits import MAX_ORIGINS
from kernelmesh.replication.ledger.incarnation import LAST_INCARNATION, RETIRED
from kernelmesh.replication.ledger.names import CENTRE, is_name
from kernelmesh.wire.update import Contribution, Layout

_MAX_HISTORY = 256
# A million updates a second would take years to get here.
_MAX_SEQUENCE = 1 << 48


class Version(NamedTuple):
    incarnation: int
    sequence: int


NOTHING = Version(0, 0)


class Entry(NamedTuple):
    version: Version
    contribution: Contribution
    recent: tuple[bytes, ...]  # the updates that led to `version`, oldest first


def check_version(origin: str, version: Version) -> None:
    """Raise a PeerError if no member that follows the protocol could have made this version."""
    if not is_name(origin):
        raise PeerError(f"a frame names the invalid origin {origin[:80]!r}")
    if version.incarnation == RETIRED:
        if origin == CENTRE or version.sequence != 1:
            raise PeerError(f"the retirement of {origin} is not valid")
    elif not (0 < version.incarnation <= LAST_INCARNATION and 0 < version.sequence < _MAX_SEQUENCE):
        raise PeerError(f"a version of {origin} is out of range")


def tombstone(layout: Layout) -> bytes:
    return layout.encode_whole(1, layout.empty)


def read_update(
    layout: Layout, origin: str, held: Entry | None, incarnation: int, body: bytes
) -> tuple[Version, Entry | None]:
    """Check a peer's update. Returns its version and, if it is news, the entry that results."""
    whole, sequence = layout.peek(body)
    version = Version(incarnation, sequence)
    if held and version <= held.version:
        return version, None
    check_version(origin, version)
    if incarnation == RETIRED and body != tombstone(layout):
        raise PeerError(f"the retirement of {origin} is not empty")
    if whole or sequence == 1:
        base = layout.empty
    elif held and held.version == (incarnation, sequence - 1):
        base = held.contribution
    else:
        raise PeerError(f"update {sequence} of {origin} does not follow the one held")
    return version, _next_entry(held, version, layout.apply(base, body), body)


def _next_entry(held: Entry | None, version: Version, result: Contribution, body: bytes) -> Entry:
    # History longer than a whole contribution would never be sent.
    kept = min(3 * len(result.vector) // len(body), _MAX_HISTORY)
    if kept and held and held.version == (version.incarnation, version.sequence - 1):
        return Entry(version, result, (*held.recent[-kept:], body))
    return Entry(version, result, (body,))


class Ledger:
    def __init__(self, owner: str, layout_of: Callable[[str], Layout]) -> None:
        self.entries: dict[str, Entry] = {}
        self.retired: set[str] = set()
        self.revision = 0  # rises with every change
        self.layout_of = layout_of
        self.read = read_update  # a simulator may share one memory of its results among ledgers
        self._owner = owner
        self._contributors: list[str] = []
        self._last_whole = "", NOTHING, b""

    def version(self, origin: str) -> Version:
        entry = self.entries.get(origin)
        return entry.version if entry else NOTHING

    def merge(self, origin: str, incarnation: int, body: bytes) -> tuple[Version, bool]:
        """Return an update's version, and whether it was news. A bad one changes nothing."""
        held = self.entries.get(origin)
        version, entry = self.read(self.layout_of(origin), origin, held, incarnation, body)
        if entry is None:
            return version, False
        if held is None and not self.has_room_for(origin):
            raise PeerError(f"the ledger is full: a fleet has at most {MAX_ORIGINS} origins")
        self._store(origin, entry)
        return version, True

    def record(self, origin: str, version: Version, result: Contribution, body: bytes) -> None:
        """Store an update that is known to be sound, and the contribution that results."""
        self._store(origin, _next_entry(self.entries.get(origin), version, result, body))

    def _store(self, origin: str, entry: Entry) -> None:
        if entry.version.incarnation == RETIRED:
            self.retired.add(origin)
            self._contributors = [name for name in self._contributors if name != origin]
        elif origin not in self.entries:
            insort(self._contributors, origin)
        self.entries[origin] = entry
        self.revision += 1

    @property
    def names(self) -> set[str]:
        return set(self.entries)

    def has_room_for(self, origin: str) -> bool:
        """The owner's place is kept for it."""
        others = len(self.entries) - (self._owner in self.entries)
        return origin == self._owner or origin in self.entries or others < MAX_ORIGINS - 1

    def since(self, origin: str, held: Version) -> tuple[bytes, ...]:
        """The shortest updates that take a peer from `held` to this ledger's newer version."""
        version, _, recent = self.entries[origin]
        lacking = version.sequence
        if held.incarnation == version.incarnation:
            lacking -= held.sequence
        if lacking == 1:
            return recent[-1:]
        whole = self.whole(origin)
        if lacking <= len(recent) and sum(map(len, recent[-lacking:])) < len(whole):
            return recent[-lacking:]
        return (whole,)

    def whole(self, origin: str) -> bytes:
        # Links that fell behind together ask for the same one in turn.
        version, contribution, _ = self.entries[origin]
        if self._last_whole[:2] != (origin, version):
            body = self.layout_of(origin).encode_whole(version.sequence, contribution)
            self._last_whole = origin, version, body
        return self._last_whole[2]

    def contributors(self, stream: int = 0) -> list[str]:
        """In order of name."""
        return self._contributors.copy()

    def contributions(self, origins: Iterable[str], stream: int = 0) -> tuple[Contribution, ...]:
        return tuple([self.entries[origin].contribution for origin in origins])

    def digest(self, origins: Iterable[str]) -> str:
        digest = hashlib.sha256()
        for origin in sorted(origins):
            version, contribution, _ = self.entries[origin]
            digest.update(repr((origin, *version, contribution.figures)).encode())
            digest.update(contribution.vector.tobytes())
        return digest.hexdigest()[:16]
