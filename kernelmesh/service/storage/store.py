"""A member's state: a checkpoint, and the journal of the samples that have come since."""

import time
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from kernelmesh.errors import KernelmeshError
from kernelmesh.limits import MAX_PRODUCERS
from kernelmesh.member.generations import Proposals
from kernelmesh.member.history import Events
from kernelmesh.member.journal import Entry
from kernelmesh.member.member import Member
from kernelmesh.member.node import Node, Snapshot
from kernelmesh.member.outcome import Outcome
from kernelmesh.member.pending import Key, Waiting, waiting_bytes
from kernelmesh.member.producers import Producer, Verdict
from kernelmesh.replication.ledger.names import FIRST_STREAM
from kernelmesh.replication.state import ReplicaState
from kernelmesh.schema.schema import Schema
from kernelmesh.service.heap import trim_heap
from kernelmesh.service.storage.archive import Archive
from kernelmesh.service.storage.database import Database, pack, pack_in_pieces
from kernelmesh.service.storage.retention import Retention
from kernelmesh.service.storage.waiting import WaitingTable

T = TypeVar("T")

# These bound what has come since the checkpoint, and so the time and memory that a replay takes.
_MAX_ENTRIES = 4_000
_MAX_ROWS = 100_000
_MAX_BYTES = 16 << 20
_MAX_WAITING_IN_MEMORY = 20_000
# Either of these takes about a quarter of a second to replay.
_MANY_ENTRIES, _MANY_ROWS = 1_000, 10_000
_DAY_S = 86_400


class StaleMemberError(KernelmeshError):
    """The disk holds more than the member, which must therefore stop."""


class Head(Struct, frozen=True):
    """Whose state it is, and where the checkpoint stands."""

    name: str
    model_digest: bytes
    last_entry: int = 0
    uptime: float = 0.0
    has_forgotten_producers: bool = False
    schema_id: int = 1  # of the waiting samples, and of the entries since
    first_stream: int = FIRST_STREAM  # of the snapshot's generation
    first_entry: int = 1  # the node has given up the samples of any before it


class Checkpoint(NamedTuple):
    replica: ReplicaState
    snapshot: Snapshot | None = None  # a fusion centre has none
    waiting: Mapping[Key, Waiting | None] = {}  # changes since the last one
    proposals: Proposals = Proposals()

    @classmethod
    def of(cls, member: Member) -> "Checkpoint":
        replica, proposals = member.replica.save(), member.generations.proposals
        if not isinstance(member, Node):
            return cls(replica, proposals=proposals)
        member.take_history()  # the snapshot has it all
        return cls(replica, member.save(), member.pending.changes, proposals)


class JournalSize(NamedTuple):
    entries: int = 0
    rows: int = 0
    bytes: int = 0


class Admission(NamedTuple):
    verdict: Verdict
    rejected_rows: Sequence[int] = ()  # of a repeat, when it first came
    is_compared: bool = True  # whether a repeat is known to have the same rows


class Store:
    """A call that returns is on disk. One that fails is on disk whole, or not at all."""

    def __init__(
        self,
        database: Database,
        member: Member,
        retention: Retention,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self.database = database
        self.archive = Archive(database)
        self.waiting = WaitingTable(database)
        self.head = Head(member.name, member.founding.digest)
        self.last_entry = 0
        self.journal = JournalSize()  # what has come since the checkpoint
        self._member = member
        self._retention = retention
        self._clock = clock
        self._started_at = clock()

    @property
    def uptime(self) -> float:
        return self._clock() - self._started_at

    @property
    def is_full(self) -> bool:
        """Whether a checkpoint is due."""
        if not isinstance(node := self._member, Node):
            return False
        history_bytes = sum(each.history.untaken_bytes for each in node.participants)
        return (
            self.journal.entries >= _MAX_ENTRIES
            or self.journal.rows >= _MAX_ROWS
            or self.journal.bytes + history_bytes >= _MAX_BYTES
            or node.pending.in_memory >= _MAX_WAITING_IN_MEMORY
            or self.is_outdated
        )

    @property
    def is_slow_to_replay(self) -> bool:
        return self.journal.entries >= _MANY_ENTRIES or self.journal.rows >= _MANY_ROWS

    @property
    def is_outdated(self) -> bool:
        """Whether the node has refitted since the checkpoint, whose schema new entries get."""
        node = self._member
        return isinstance(node, Node) and node.participant.stream != self.head.first_stream

    def is_archive_whole(self) -> bool:
        """Whether it reaches back to the first sample that the member has learned."""
        return self._first_kept() == self.head.first_entry

    def create(self, checkpoint: Checkpoint) -> None:
        self.database.create()
        with self.database.transaction():
            self.archive.schema_id(self._member.founding.schema)
            model_file = pack(self._member.founding.to_bytes())
            self.database.run("INSERT INTO parts VALUES ('model', ?)", model_file)
        self.checkpoint(checkpoint)

    def open(self) -> None:
        self.database.check_format()
        self.head = self.read("parts WHERE name = 'head'", Head, "its heading")
        last_entry, uptime, _ = self.archive.end()
        self.last_entry = max(last_entry, self.head.last_entry)
        self._started_at = self._clock() - max(uptime, self.head.uptime)

    def read(self, source: str, kind: type[T], what: str) -> T:
        """A value may be in pieces. Any that is not bytes is left out, and fails the checksum."""
        rows = self.database.rows(f"SELECT value FROM {source}")
        value = b"".join(piece for (piece,) in rows if isinstance(piece, bytes))
        return self.database.unpack(value, kind, what)

    def append(
        self,
        entries: Sequence[Entry],
        history: Sequence[Events] = (),
        gateway_state: Mapping[str, bytes] = {},
    ) -> tuple[list[Admission], dict[Key, Waiting]]:
        """Write the entries that are new, in one commit. Also finds the samples that they name."""
        run, admissions, waiting = self.database.run, [], dict[Key, Waiting]()
        number, rows, size = self.last_entry, 0, 0
        with self.database.transaction():
            if self.archive.end()[0] > number:
                raise StaleMemberError(
                    "a write that was reported as failed has reached the disk after all; start "
                    "the node again, and it will learn those samples"
                )
            for entry in entries:
                admissions.append(self._admit(entry, number + 1))
                if admissions[-1].verdict.is_taken and (len(entry.batch) or entry.accepted):
                    number, rows = number + 1, rows + len(entry.batch)
                    size += self.archive.add(number, entry, self.head.schema_id, self.uptime)
                    waiting |= self.waiting.find(entry)
            if history:
                run("INSERT INTO history VALUES (?)", value := pack(history))
                size += len(value)
            for key, value in gateway_state.items():
                run("DELETE FROM gateway WHERE key = ?", key)
                if value:
                    run("INSERT INTO gateway VALUES (?, ?)", key, pack(value))
        self.count(number - self.last_entry, rows, size)
        self.last_entry = number
        return admissions, waiting

    def count(self, entries: int, rows: int, size: int) -> None:
        held = self.journal
        self.journal = JournalSize(held.entries + entries, held.rows + rows, held.bytes + size)

    def note_rejections(self, entry: Entry, outcome: Outcome) -> None:
        """Keep which rows the node refused, so that the receipt for a retry says so too."""
        producer = self.producer(entry.producer)
        rows = [each.row for each in outcome.rejections]
        if producer and producer.highest == entry.sequence and producer.rejected_rows != rows:
            value = pack(replace(producer, rejected_rows=rows))
            with self.database.transaction() as connection:
                update = "UPDATE producers SET value = ? WHERE name = ?"
                connection.execute(update, (value, entry.producer))

    def checkpoint(
        self,
        checkpoint: Checkpoint,
        last_entry: int | None = None,
        erase: Callable[[], None] | None = None,
    ) -> int:
        """Also deletes what is past its bounds. Returns the waiting samples that expired."""
        run, uptime, keep = self.database.run, self.uptime, self._retention
        last_entry = self.last_entry if last_entry is None else last_entry
        with self.database.transaction():
            for table in ("replica", "snapshot", "history", "parts WHERE name = 'spent'"):
                run(f"DELETE FROM {table}")
            run("INSERT INTO replica VALUES (?)", pack(checkpoint.replica))
            trim_heap()  # since the snapshot's copy makes a node's peak
            for piece in pack_in_pieces(checkpoint.snapshot):
                run("INSERT INTO snapshot VALUES (?)", piece)
            run("REPLACE INTO parts VALUES ('proposals', ?)", pack(checkpoint.proposals))
            schema_id = self._change_schema(self._member.model.schema)
            self.waiting.update(checkpoint.waiting, uptime)
            if erase:
                erase()
            most_waiting = int(1e6 * keep.waiting_mb / waiting_bytes(self._member.model.schema))
            expired = self.waiting.trim(most_waiting, uptime - _DAY_S * keep.waiting_days)
            oldest_kept = uptime - _DAY_S * keep.archive_days
            if not (checkpoint.snapshot and checkpoint.snapshot.has_forgotten):
                # Otherwise the node is about to learn all of it again, and has no other copy.
                self.archive.trim(last_entry, 1e6 * keep.archive_mb, oldest_kept)
            has_forgotten = self._trim_producers() or self.head.has_forgotten_producers
            first_stream = checkpoint.snapshot.generation.first_stream if checkpoint.snapshot else 0
            head = Head(
                self.head.name,
                self.head.model_digest,
                last_entry,
                uptime,
                has_forgotten,
                schema_id,
                first_stream,
                self._first_kept() if erase else self.head.first_entry,
            )
            run("REPLACE INTO parts VALUES ('head', ?)", pack(head))
        self.head, self.journal = head, JournalSize()
        return expired

    def note_saved(self, expired: int) -> None:
        """Tell the member that a checkpoint has its waiting samples. Call in its own thread."""
        if isinstance(self._member, Node):
            self._member.pending.note_saved()
            self._member.pending.note_expired(expired)

    def save_spent(self, spent: list[int]) -> None:
        """Save a budget's spending, which must outlast a crash, without the cost of a snapshot."""
        with self.database.transaction():
            self.database.run("REPLACE INTO parts VALUES ('spent', ?)", pack(spent))

    def producer(self, name: str) -> Producer | None:
        found = self.database.run("SELECT value FROM producers WHERE name = ?", name)
        return self.database.unpack(found[0][0], Producer, "a producer") if found else None

    def put_producer(self, name: str, producer: Producer, last_entry: int) -> None:
        replacing = "REPLACE INTO producers VALUES (?, ?, ?)"
        self.database.run(replacing, name, last_entry, pack(producer))

    def drop_checksums(self) -> None:
        for name, last_entry in self.database.run("SELECT name, last_entry FROM producers"):
            if (producer := self.producer(name)) and producer.checksums:
                self.put_producer(name, replace(producer, checksums={}), last_entry)

    def gateway_state(self) -> dict[str, bytes]:
        rows = self.database.run("SELECT key, value FROM gateway")
        return {key: self.database.unpack(value, bytes, "a gateway's state") for key, value in rows}

    def _first_kept(self) -> int:
        return self.archive.first() or self.last_entry + 1

    def _change_schema(self, schema: Schema) -> int:
        """Bring what is held in the last checkpoint's schema to this one. Returns its id."""
        schema_id = self.archive.schema_id(schema)
        if schema_id != self.head.schema_id:
            self.waiting.convert(self.archive.schema(self.head.schema_id), schema)
            # A retry is now encoded otherwise, and must not be taken for other rows.
            self.drop_checksums()
        return schema_id

    def _admit(self, entry: Entry, number: int) -> Admission:
        if not entry.producer:
            return Admission(Verdict.NEW)
        known, checksum = self.producer(entry.producer), entry.checksum()
        producer = known or Producer()
        verdict = producer.judge(entry.sequence, checksum)
        if verdict is not Verdict.NEW:
            is_latest = entry.sequence == producer.highest
            rejected_rows = producer.rejected_rows if is_latest else ()
            return Admission(verdict, rejected_rows, entry.sequence in producer.checksums)
        producer.take(entry.sequence, checksum, entry.bookmark)
        self.put_producer(entry.producer, producer, number)
        is_sure = known or not self.head.has_forgotten_producers
        return Admission(Verdict.NEW if is_sure else Verdict.UNVERIFIED)

    def _trim_producers(self) -> bool:
        run = self.database.run
        if (excess := run("SELECT count(*) FROM producers")[0][0] - MAX_PRODUCERS) > 0:
            quietest = "SELECT name FROM producers ORDER BY last_entry LIMIT ?"
            run(f"DELETE FROM producers WHERE name IN ({quietest})", excess)
        return excess > 0
