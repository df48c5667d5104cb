"""The latest contribution of every origin, and enough history to bring a peer up to date."""

import hashlib
from collections.abc import Callable, Iterable
from typing import NamedTuple

from kernelmesh.errors import PeerError
from kernelmesh.limits import MAX_ORIGINS
from kernelmesh.mesh.names import is_name
from kernelmesh.wire.update import Contribution, Layout

# Retiring a name is publishing an empty contribution under an incarnation that none can outbid.
RETIRED = (1 << 64) - 1


class Version(NamedTuple):
    incarnation: int
    sequence: int


NOTHING = Version(0, 0)


class Entry(NamedTuple):
    version: Version
    contribution: Contribution
    recent: tuple[bytes, ...]  # the updates that led to `version`, oldest first


class Ledger:
    def __init__(self, layout_of: Callable[[str], Layout]) -> None:
        self.entries: dict[str, Entry] = {}
        self.retired: set[str] = set()
        self.revision = 0  # rises with every change
        self._layout_of = layout_of

    def version(self, origin: str) -> Version:
        entry = self.entries.get(origin)
        return entry.version if entry else NOTHING

    def merge(self, origin: str, incarnation: int, body: bytes) -> tuple[Version, bool]:
        """Return an update's version, and whether it was news. A bad one changes nothing."""
        layout = self._layout_of(origin)
        whole, sequence = layout.peek(body)
        version = Version(incarnation, sequence)
        entry = self.entries.get(origin)
        if entry is None:
            self._check_new_origin(origin)
        elif version <= entry.version:
            return version, False

        recent: tuple[bytes, ...]
        if whole or sequence == 1:
            base, recent = layout.empty, (body,)
        elif entry and entry.version == (incarnation, sequence - 1):
            base, recent = entry.contribution, (*entry.recent, body)
        else:
            raise PeerError(f"update {sequence} of {origin} does not follow the one held")
        contribution = layout.apply(base, body)
        # History longer than a whole contribution would never be sent.
        while len(recent) > 1 and sum(map(len, recent)) > 3 * layout.size:
            recent = recent[1:]
        self.entries[origin] = Entry(version, contribution, recent)
        if incarnation == RETIRED:
            self.retired.add(origin)
        self.revision += 1
        return version, True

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
        version, contribution, _ = self.entries[origin]
        return self._layout_of(origin).encode_whole(version.sequence, contribution)

    def contributors(self) -> list[str]:
        return sorted(self.entries.keys() - self.retired)

    def contributions(self, origins: Iterable[str]) -> tuple[Contribution, ...]:
        return tuple(self.entries[origin].contribution for origin in origins)

    def digest(self, origins: Iterable[str]) -> str:
        digest = hashlib.sha256()
        for origin in sorted(origins):
            version, contribution, _ = self.entries[origin]
            digest.update(repr((origin, *version, contribution.figures)).encode())
            digest.update(contribution.vector.tobytes())
        return digest.hexdigest()[:16]

    def _check_new_origin(self, origin: str) -> None:
        if not is_name(origin):
            raise PeerError(f"an update names the invalid origin {origin[:80]!r}")
        if len(self.entries) >= MAX_ORIGINS:
            raise PeerError(f"the ledger is full: a fleet has at most {MAX_ORIGINS} origins")
