"""The versions that a ledger holds, by bucket and handle, and the beacon that sums them up."""

import hashlib
from collections.abc import Callable, Iterable

from kernelmesh.replication.datagram.records import (
    BUCKETS,
    DIGEST_BYTES,
    Beacon,
    bucket_in,
    handle_of,
)
from kernelmesh.replication.ledger.ledger import Key, Ledger


class Index:
    def __init__(self, ledger: Ledger, scope: Callable[[], Iterable[Key]]) -> None:
        """`scope` gives the keys that both sides should hold."""
        self._ledger = ledger
        self._scope = scope
        self._revision: int | None = None  # of the ledger, as it was indexed
        self._keys: dict[bytes, tuple[Key, int]] = {}  # with the incarnation, by handle
        self._buckets: list[dict[bytes, int]] = []  # sequence numbers by handle
        self._states: list[bytes] = []  # the same, to be hashed, or empty until a beacon needs it
        self._digest = b""

    @property
    def keys(self) -> dict[bytes, tuple[Key, int]]:
        self._refresh()
        return self._keys

    @property
    def buckets(self) -> list[dict[bytes, int]]:
        self._refresh()
        return self._buckets

    def rescope(self) -> None:
        self._revision = None

    def note_change(self, key: Key) -> None:
        """Spares the index a rebuild, which takes as long as the fleet is large."""
        ledger = self._ledger
        if self._revision == ledger.revision - 1:
            incarnation, sequence = ledger.version(key)
            handle = handle_of(key, incarnation)
            bucket = self._buckets[bucket_in(handle)]
            # A restart, a retirement or a generation also removes handles.
            is_all = len(self._keys) + (handle not in bucket) == len(ledger.entries)
            if is_all and bucket.get(handle) != sequence:
                self._keys[handle], bucket[handle] = (key, incarnation), sequence
                self._revision, self._states = ledger.revision, []

    def beacon(self, salt: bytes | None) -> Beacon:
        """The salt keeps a difference from hiding for long behind one byte. None omits buckets."""
        buckets = self.buckets
        if not self._states:
            self._states = [repr(sorted(bucket.items())).encode() for bucket in buckets]
            whole = b"".join(self._states)
            self._digest = hashlib.blake2s(whole, digest_size=DIGEST_BYTES).digest()
        if salt is None:
            return Beacon(self._digest, b"")
        hashes = (hashlib.blake2s(salt + state, digest_size=1).digest() for state in self._states)
        return Beacon(self._digest, b"".join(hashes))

    def compare(self, theirs: Beacon, salt: bytes) -> list[int] | None:
        """The buckets that are seen to differ, or None if the ledgers agree."""
        if self.beacon(None).digest == theirs.digest:
            return None
        if not theirs.buckets:
            return list(range(BUCKETS))
        ours = self.beacon(salt).buckets
        return [bucket for bucket in range(BUCKETS) if ours[bucket] != theirs.buckets[bucket]]

    def _refresh(self) -> None:
        ledger = self._ledger
        if self._revision != ledger.revision:
            self._revision = ledger.revision
            self._keys, self._buckets = {}, [{} for _ in range(BUCKETS)]
            for key in sorted(self._scope()):
                incarnation, sequence = ledger.version(key)
                handle = handle_of(key, incarnation)
                self._keys[handle] = key, incarnation
                self._buckets[bucket_in(handle)][handle] = sequence
            self._states = []
