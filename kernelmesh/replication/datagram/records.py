"""The bytes of a frame, inside its seal: a sender, a counter, and records.

A record starts with a byte that holds its kind and length. Protobuf would take a third of a radio's
frame for its tags. Records that say the same thing have the same bytes, whoever sends them.
"""

import hashlib
import zlib
from enum import IntEnum
from functools import lru_cache
from typing import NamedTuple

from kernelmesh.errors import PeerError
from kernelmesh.replication.ledger.ledger import Key
from kernelmesh.replication.ledger.names import CENTRE, FLEET, GENERATIONS, MEMBERSHIP

BUCKETS = 16
CENTRE_BUCKET = 0
HANDLE_BYTES, COUNTER_BYTES, PIECE_ID_BYTES, DIGEST_BYTES = 4, 3, 3, 4
HEADER_BYTES = HANDLE_BYTES + COUNTER_BYTES
_LONG = 31  # in place of a length, which then follows


class Kind(IntEnum):
    INCREMENT = 0
    WHOLE = 1
    BEACON = 2
    LISTING = 3
    PIECE = 4
    NOTE = 5


class Increment(NamedTuple):
    handle: bytes
    body: bytes


class Whole(NamedTuple):
    """An update that stands alone, and so spells out whose it is."""

    key: Key
    incarnation: int
    body: bytes


class Beacon(NamedTuple):
    """A digest of every version that the sender holds, and perhaps a byte for each bucket."""

    digest: bytes
    buckets: bytes


class Listing(NamedTuple):
    """The versions that the sender holds in one bucket. It asks one member for what is newer."""

    asked: int  # the last byte of that member's id
    bucket: int
    sequences: dict[bytes, int]  # by handle
    pieces: dict[bytes, int]  # a bit for each piece held, by the id of an unfinished record
    # A long listing goes in parts, each of which covers the handles from its first to its last.
    is_first: bool = True
    is_last: bool = True

    def covers(self, handle: bytes) -> bool:
        return (self.is_first or handle >= min(self.sequences)) and (
            self.is_last or handle <= max(self.sequences)
        )


class Piece(NamedTuple):
    id: bytes
    place: int
    total: int
    data: bytes


class Note(NamedTuple):
    """For a stream's subscriber at the other end, and not for the ledger."""

    stream: int
    body: bytes


Record = Increment | Whole | Beacon | Listing | Piece | Note


def bucket_of(origin: str) -> int:
    if origin in (CENTRE, FLEET):
        return CENTRE_BUCKET
    return 1 + zlib.crc32(origin.encode()) % (BUCKETS - 1)


def bucket_in(identifier: bytes) -> int:
    return identifier[0] % BUCKETS


def identify(bucket: int, content: bytes, size: int) -> bytes:
    """A short hash, which also tells its bucket."""
    digest = hashlib.blake2s(content, digest_size=size).digest()
    return bytes([digest[0] // BUCKETS * BUCKETS + bucket]) + digest[1:]


@lru_cache(1 << 14)
def handle_of(key: Key, incarnation: int) -> bytes:
    """Stands for one incarnation of one origin, in one stream."""
    return identify(bucket_of(key.origin), repr((*key, incarnation)).encode(), HANDLE_BYTES)


def sender_of(name: str, incarnation: int) -> bytes:
    return handle_of(Key(MEMBERSHIP, name), incarnation)


def encode(record: Record) -> bytes:
    match record:
        case Increment(handle, body):
            kind, content = Kind.INCREMENT, handle + body
        case Whole((stream, origin), incarnation, body):
            start = _number(stream - GENERATIONS) + _sized(origin.encode())
            kind, content = Kind.WHOLE, start + incarnation.to_bytes(8) + body
        case Beacon(digest, buckets):
            kind, content = Kind.BEACON, digest + buckets
        case Listing(asked, bucket, sequences, pieces, is_first, is_last):
            flags = (len(pieces) * 2 + is_first) * 2 + is_last
            kind, content = Kind.LISTING, bytes([asked]) + _number(flags * BUCKETS + bucket)
            for id, held in pieces.items():
                content += id + _sized(held.to_bytes((held.bit_length() + 7) // 8))
            content += b"".join(handle + _number(last) for handle, last in sequences.items())
        case Piece(id, place, total, data):
            kind, content = Kind.PIECE, id + _number(place) + _number(total) + data
        case Note(stream, body):
            kind, content = Kind.NOTE, _number(stream - GENERATIONS) + body
    if len(content) < _LONG:
        return bytes([kind << 5 | len(content)]) + content
    return bytes([kind << 5 | _LONG]) + _sized(content)


def split(listing: Listing, room: int) -> list[Listing]:
    """Parts of at most `room` bytes. Each repeats the last handle of the one before."""
    entries, parts = sorted(listing.sequences.items()), list[Listing]()
    while True:
        part = listing._replace(
            sequences=dict(entries[:2]), is_first=listing.is_first and not parts
        )
        if parts or len(encode(part)) > room:
            part = part._replace(pieces={})
        size = len(encode(part)) + (room > _LONG) * 2  # its length may come to need more
        for handle, last in entries[2:]:
            if (size := size + len(handle + _number(last))) > room:
                break
            part.sequences[handle] = last
        if len(part.sequences) == len(entries):
            return [*parts, part]
        parts.append(part._replace(is_last=False))
        entries = entries[len(part.sequences) - 1 :]


def decode(data: bytes) -> list[tuple[Record, bytes]]:
    """Each record with its bytes. Raises PeerError unless all of them are well formed."""
    reader, records = _Reader(data), []
    while reader.has_more:
        start = reader.place
        kind, length = divmod(reader.take(1)[0], 1 << 5)
        content = _Reader(reader.take(reader.number() if length == _LONG else length))
        records.append((_read_record(kind, content), data[start : reader.place]))
    return records


def _read_record(kind: int, reader: "_Reader") -> Record:
    match kind:
        case Kind.INCREMENT:
            return Increment(reader.take(HANDLE_BYTES), reader.rest())
        case Kind.WHOLE:
            key = Key(reader.number() + GENERATIONS, reader.sized().decode("latin-1"))
            return Whole(key, int.from_bytes(reader.take(8)), reader.rest())
        case Kind.BEACON:
            beacon = Beacon(reader.take(DIGEST_BYTES), reader.rest())
            if len(beacon.buckets) in (0, BUCKETS):
                return beacon
        case Kind.LISTING:
            [asked] = reader.take(1)
            flags, bucket = divmod(reader.number(), BUCKETS)
            listing = Listing(asked, bucket, {}, {}, bool(flags & 2), bool(flags & 1))
            for _ in range(flags // 4):
                id = reader.take(PIECE_ID_BYTES)
                listing.pieces[id] = int.from_bytes(reader.sized())
            while reader.has_more:
                handle = reader.take(HANDLE_BYTES)
                listing.sequences[handle] = reader.number()
            if listing.sequences or (listing.is_first and listing.is_last):
                return listing
        case Kind.PIECE:
            id = reader.take(PIECE_ID_BYTES)
            return Piece(id, reader.number(), reader.number(), reader.rest())
        case Kind.NOTE:
            return Note(reader.number() + GENERATIONS, reader.rest())
    raise PeerError("a frame holds a record that makes no sense")


def _number(value: int) -> bytes:
    """Seven bits to a byte, the lowest first."""
    return bytes([value]) if value < 128 else bytes([value % 128 + 128]) + _number(value // 128)


def _sized(data: bytes) -> bytes:
    return _number(len(data)) + data


class _Reader:
    def __init__(self, data: bytes) -> None:
        self.place = 0
        self._data = data

    @property
    def has_more(self) -> bool:
        return self.place < len(self._data)

    def take(self, size: int) -> bytes:
        if self.place + size > len(self._data):
            raise PeerError("a record is cut short")
        self.place += size
        return self._data[self.place - size : self.place]

    def rest(self) -> bytes:
        return self.take(len(self._data) - self.place)

    def sized(self) -> bytes:
        return self.take(self.number())

    def number(self) -> int:
        value = 0
        for shift in range(0, 56, 7):
            [byte] = self.take(1)
            value |= byte % 128 << shift
            if byte < 128:
                return value
        raise PeerError("a number in a record is too long")
