"""The latest contribution of each origin to each stream, and enough history to catch a peer up."""

import hashlib
import zlib
from bisect import insort
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from kernelmesh.errors import PeerError
from kernelmesh.learners.base import Pooling, Standing
from kernelmesh.limits import MAX_GENERATION_BYTES, MAX_ORIGINS, MAX_OUTPUTS
from kernelmesh.replication.ledger.incarnation import LAST_INCARNATION, RETIRED
from kernelmesh.replication.ledger.names import (
    CENTRE,
    FIRST_STREAM,
    FLEET,
    GENERATIONS,
    MEMBERSHIP,
    is_name,
)
from kernelmesh.wire.update import Contribution, Layout, Opaque

_MAX_HISTORY = 256
# A million updates a second would take years to get here.
_MAX_SEQUENCE = 1 << 48
# The one figure is the number of the generation that the origin runs.
_MEMBER = Layout(1, ())
TOMBSTONE = _MEMBER.encode_whole(1, _MEMBER.empty)
_GENERATION = Opaque(MAX_GENERATION_BYTES)


class Key(NamedTuple):
    stream: int
    origin: str


class Version(NamedTuple):
    incarnation: int
    sequence: int


NOTHING = Version(0, 0)
# Its incarnation is the generation's rank, so the highest wins.
GENERATION = Key(GENERATIONS, FLEET)


class Entry(NamedTuple):
    version: Version
    contribution: Contribution
    recent: tuple[bytes, ...]  # the updates that led to `version`, oldest first


# The entry that an update leads to, by its key, incarnation and body. Ledgers in one process may
# share this, so that none decodes what another has.
UpdateCache = dict[tuple[Key, int, bytes], Entry]


class Ledger:
    def __init__(self, owner: str, cache: UpdateCache | None = None) -> None:
        self.entries: dict[Key, Entry] = {}
        self.names: dict[str, int] = {}  # every origin, with its highest incarnation
        self.retired: set[str] = set()
        self.revision = 0  # rises with every change
        self.revisions: Counter[int] = Counter()  # the same, by stream
        # What an earlier life of an origin left, while it holds more samples than its successor.
        # It is handed back, so that a node that was wiped does not take its knowledge with it.
        self.displaced: dict[Key, Entry] = {}
        self.rules = 0  # a checksum of how the streams of generation 0 are pooled
        self.first_stream = FIRST_STREAM  # of the latest generation
        self._owner = owner
        self._poolings: dict[int, Pooling[Any]] = {}
        self._cache = cache
        self._layouts = {MEMBERSHIP: (_MEMBER, _MEMBER)}
        self._contributors: dict[int, list[str]] = {MEMBERSHIP: []}
        self._last_whole = Key(0, ""), NOTHING, b""

    @property
    def streams(self) -> list[int]:
        return list(self._layouts)

    def replace_streams(self, first: int, poolings: Sequence[Pooling[Any]]) -> None:
        """Drop the learners' streams with all that they hold, and open a generation's."""
        for stream in self._poolings:
            for origin in self._contributors.pop(stream):
                del self.entries[Key(stream, origin)]
            del self._layouts[stream], self.revisions[stream]
        self.displaced.clear()
        self.first_stream, self._poolings = first, dict(enumerate(poolings, first))
        for stream, pooling in self._poolings.items():
            self._layouts[stream] = pooling.layout, pooling.total_layout
            self._contributors[stream] = []
        if first == FIRST_STREAM:
            self.rules = zlib.crc32("".join(each.rules for each in poolings).encode())

    def is_of_other_generation(self, stream: int) -> bool:
        return stream >= FIRST_STREAM and not 0 <= stream - self.first_stream < MAX_OUTPUTS

    def generation_of(self, origin: str) -> int:
        entry = self.entries.get(Key(MEMBERSHIP, origin))
        return max(0, entry.contribution.figures[0]) if entry else 0

    def layout_of(self, key: Key) -> Layout:
        if key == GENERATION:
            return _GENERATION
        if key.stream not in self._layouts:
            raise PeerError(f"this fleet has no stream {key.stream}")
        return self._layouts[key.stream][key.origin == CENTRE]

    def version(self, key: Key) -> Version:
        entry = self.entries.get(key)
        return entry.version if entry else NOTHING

    def keys_of(self, origin: str) -> list[Key]:
        return [key for stream in self._layouts if (key := Key(stream, origin)) in self.entries]

    def keys_between(self, node: str) -> list[Key]:
        """What a node and a fusion centre share: the generation, their origins, and retirements."""
        names = sorted({node, CENTRE, *self.retired})
        generation = [GENERATION] * (GENERATION in self.entries)
        return generation + [key for name in names for key in self.keys_of(name)]

    def contributors(self, stream: int | None = None) -> list[str]:
        """In order of name. The default is the first stream of the latest generation."""
        return list(self._contributors.get(self.first_stream if stream is None else stream, ()))

    def contributions(
        self, origins: Iterable[str], stream: int | None = None
    ) -> tuple[Contribution, ...]:
        stream = self.first_stream if stream is None else stream
        return tuple([self.entries[Key(stream, origin)].contribution for origin in origins])

    def standings(self, origins: Sequence[str]) -> list[Standing]:
        """Of contributors to the first stream."""
        pooling = self._poolings.get(self.first_stream)
        return pooling.standings(self.contributions(origins)) if pooling else []

    def samples_in(self, stream: int, contribution: Contribution) -> int:
        pooling = self._poolings.get(stream)
        return pooling.standings((contribution,))[0].samples if pooling else 0

    def has_room_for(self, origin: str) -> bool:
        """The owner's place is kept for it."""
        others = len(self.names) - (self._owner in self.names)
        return origin in (self._owner, FLEET) or origin in self.names or others < MAX_ORIGINS - 1

    def check_version(self, key: Key, version: Version) -> None:
        """Raise a PeerError unless a member that follows the protocol could have made it."""
        self.layout_of(key)
        incarnation, sequence = version
        if not is_name(key.origin) and key != GENERATION:
            raise PeerError(f"a frame names the invalid origin {key.origin[:80]!r}")
        if incarnation == RETIRED:
            if key.stream != MEMBERSHIP or key.origin == CENTRE or sequence != 1:
                raise PeerError(f"the retirement of {key.origin} is not valid")
        elif not (0 < incarnation <= LAST_INCARNATION and 0 < sequence < _MAX_SEQUENCE):
            raise PeerError(f"a version of {key.origin} is out of range")

    def merge(self, key: Key, incarnation: int, body: bytes) -> tuple[Version, bool]:
        """Return an update's version, and whether it was news. A bad one changes nothing."""
        entry = self._cache.get((key, incarnation, body)) if self._cache else None
        version = entry.version if entry else Version(incarnation, self.peek(key, body)[1])
        if version <= self.version(key) or key.origin in self.retired:
            return version, False
        if not self.has_room_for(key.origin):
            raise PeerError(f"the ledger is full: a fleet has at most {MAX_ORIGINS} origins")
        if entry:
            self._store(key, entry)
        else:
            self.record(key, version, self._decode(key, version, body), body)
        return version, True

    def peek(self, key: Key, body: bytes) -> tuple[bool, int]:
        """Whether an update stands without the one before it, and its sequence number."""
        is_whole, sequence = self.layout_of(key).peek(body)
        return is_whole or sequence == 1, sequence

    def record(self, key: Key, version: Version, result: Contribution, body: bytes) -> None:
        """Store an update that is known to be sound, and the contribution that results."""
        held, recent = self.entries.get(key), tuple[bytes, ...]()
        # History longer than a whole contribution would never be sent.
        kept = min(3 * len(result.vector) // len(body), _MAX_HISTORY)
        if kept and held and held.version == (version.incarnation, version.sequence - 1):
            recent = held.recent[-kept:]
        entry = Entry(version, result, (*recent, body))
        if self._cache is not None:
            self._cache[key, version.incarnation, body] = entry
        self._store(key, entry)

    def since(self, key: Key, held: Version) -> tuple[bytes, ...]:
        """The shortest updates that take a peer from `held` to this ledger's newer version."""
        version, _, recent = self.entries[key]
        lacking = version.sequence
        if held.incarnation == version.incarnation:
            lacking -= held.sequence
        if lacking == 1:
            return recent[-1:]
        whole = self.whole(key)
        if lacking <= len(recent) and sum(map(len, recent[-lacking:])) < len(whole):
            return recent[-lacking:]
        return (whole,)

    def whole(self, key: Key) -> bytes:
        # Links that fell behind together ask for the same one in turn.
        version, contribution, _ = self.entries[key]
        if self._last_whole[:2] != (key, version):
            body = self.layout_of(key).encode_whole(version.sequence, contribution)
            self._last_whole = key, version, body
        return self._last_whole[2]

    def displaced_update(self, key: Key) -> tuple[int, bytes]:
        """Its incarnation and body."""
        (incarnation, sequence), contribution, _ = self.displaced[key]
        return incarnation, self.layout_of(key).encode_whole(sequence, contribution)

    def digest(self, keys: Iterable[Key]) -> str:
        digest = hashlib.sha256()
        for key in sorted(keys):
            version, contribution, _ = self.entries[key]
            digest.update(repr((*key, *version, contribution.figures)).encode())
            digest.update(contribution.vector.tobytes())
        return digest.hexdigest()[:16]

    def _decode(self, key: Key, version: Version, body: bytes) -> Contribution:
        self.check_version(key, version)
        layout = self.layout_of(key)
        if self.peek(key, body)[0]:
            return layout.apply(layout.empty, body)
        if self.version(key) != (version.incarnation, version.sequence - 1):
            raise PeerError(
                f"update {version.sequence} of {key.origin} does not follow the one held"
            )
        return layout.apply(self.entries[key].contribution, body)

    def _store(self, key: Key, entry: Entry) -> None:
        stream, origin = key
        incarnation = entry.version.incarnation
        self.revision += 1
        self.revisions[stream] += 1
        if key == GENERATION:
            self.entries[key] = entry
            return
        if incarnation == RETIRED:
            self.retired.add(origin)
            for each in self.keys_of(origin):
                del self.entries[each]
                self.displaced.pop(each, None)
                self._contributors[each.stream].remove(origin)
                self.revisions[each.stream] += 1
        elif key not in self.entries:
            insort(self._contributors[stream], origin)
        elif origin not in (self._owner, CENTRE):
            self._note_displaced(key, entry)
        self.entries[key] = entry
        if incarnation > self.names.get(origin, 0):
            self.names[origin] = incarnation

    def _note_displaced(self, key: Key, successor: Entry) -> None:
        held = self.displaced.pop(key, None) or self.entries[key]
        if held.version.incarnation != successor.version.incarnation:
            old, new = (self.samples_in(key.stream, e.contribution) for e in (held, successor))
            if old > new:
                self.displaced[key] = held
