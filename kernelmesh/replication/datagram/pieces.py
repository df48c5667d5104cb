"""Cuts a record that is too long for a frame into pieces, and joins them again.

Pieces are named by the record's hash, so those from different senders and attempts add up.
"""

from dataclasses import dataclass, field

from kernelmesh.errors import PeerError
from kernelmesh.replication.datagram.records import PIECE_ID_BYTES, Piece, bucket_in, identify

MAX_PIECES = 1024
# What is kept for joining, in all.
_MOST_RECORDS, _MOST_PIECES = 256, 2 * MAX_PIECES


def cut(record: bytes, bucket: int, room: int) -> list[Piece]:
    """Each piece takes at most `room` bytes when it is encoded."""
    size = room - PIECE_ID_BYTES - (3 if room < 32 else 5)
    if len(record) >= 127 * size:
        size -= 2  # for the longer numbers
    id, starts = identify(bucket, record, PIECE_ID_BYTES), range(0, len(record), size)
    return [Piece(id, at // size, len(starts), record[at : at + size]) for at in starts]


@dataclass
class _Unfinished:
    total: int
    heard_at: float
    parts: dict[int, bytes] = field(default_factory=dict)
    is_needless: bool = False


class Reassembly:
    def __init__(self, keep_s: float) -> None:
        self._keep_s = keep_s
        self._records: dict[bytes, _Unfinished] = {}  # the one heard longest ago first

    def __len__(self) -> int:
        return sum(len(each.parts) for each in self._records.values())

    def add(self, piece: Piece, now: float) -> bytes | None:
        """Returns the record, if this piece completes it."""
        id, place, total, data = piece
        if not place < total <= MAX_PIECES:
            raise PeerError(f"a record has at most {MAX_PIECES} pieces")
        self._forget_old(now)
        record = self._records.get(id)
        if record is None or record.total != total:
            record = _Unfinished(total, now)
        if record.is_needless:
            return None
        self._records.pop(id, None)
        record.parts[place], record.heard_at = data, now
        if len(record.parts) < total:
            self._records[id] = record
            return None
        whole = b"".join(record.parts[place] for place in range(total))
        return whole if identify(bucket_in(id), whole, len(id)) == id else None

    def ignore(self, piece: Piece, now: float) -> None:
        """We have what this piece is part of, though others may yet be sent it."""
        self._forget_old(now)
        self._records.pop(piece.id, None)
        self._records[piece.id] = _Unfinished(piece.total, now, is_needless=True)

    def held(self, bucket: int, now: float) -> dict[bytes, int]:
        """A bit for each piece held, of a bucket's latest unfinished record, if any."""
        self._forget_old(now)
        ids = [id for id, each in self._records.items() if each.parts and bucket_in(id) == bucket]
        return {id: sum(1 << place for place in self._records[id].parts) for id in ids[-1:]}

    def _forget_old(self, now: float) -> None:
        records = self._records
        while records:
            oldest = next(iter(records))
            is_full = len(records) >= _MOST_RECORDS or len(self) >= _MOST_PIECES
            if not is_full and now - records[oldest].heard_at < self._keep_s:
                return
            del records[oldest]
