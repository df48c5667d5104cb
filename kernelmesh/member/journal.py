"""What makes a member survive a crash: a snapshot, and a journal of the samples since."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple, Protocol

import msgspec
from google.protobuf.message import DecodeError

from kernelmesh.errors import InputError, PeerError, StorageError
from kernelmesh.member.member import Member
from kernelmesh.member.node import Node
from kernelmesh.schema.batch import Batch
from kernelmesh.schema.schema import Schema
from kernelmesh.v1.node_pb2 import PackedRows
from kernelmesh.v1.state_pb2 import Snapshot

_Entry = tuple[bytes, bytes, list[str], str, int]  # inputs, labels, ids, producer, sequence
_UNREADABLE = (DecodeError, msgspec.DecodeError, InputError, PeerError, LookupError, ValueError)


class Store(Protocol):
    """A write is on disk when it returns. A failure raises StorageError."""

    def load(self) -> tuple[bytes | None, Iterable[bytes]]:
        """Return the snapshot, if there is one, and the journal."""

    def append(self, entries: Sequence[bytes]) -> None:
        """If this fails, each entry is still either whole or absent."""

    def checkpoint(self, snapshot: bytes) -> None:
        """Replace the snapshot and empty the journal, in one step."""


class Submission(NamedTuple):
    batch: Batch
    producer: str = ""
    sequence: int = 0

    @classmethod
    def from_bytes(cls, data: bytes, schema: Schema) -> "Submission":
        inputs, labels, ids, producer, sequence = msgspec.msgpack.decode(data, type=_Entry)
        rows = PackedRows(inputs=inputs, labels=labels, ids=ids)
        return cls(Batch.unpack(rows, len(schema.inputs)), producer, sequence)

    def to_bytes(self) -> bytes:
        # This copies the rows once, where a protobuf message would copy them five times.
        batch, producer, sequence = self
        inputs, labels = batch.inputs.ravel().data, batch.labels.ravel().data
        return msgspec.msgpack.encode((inputs, labels, batch.ids, producer, sequence))

    def is_repeat(self, node: Node) -> bool:
        return node.producers.has(self.producer, self.sequence)

    def mark_learned(self, node: Node) -> None:
        node.producers.add(self.producer, self.sequence)


def recover(member: Member, store: Store, now: float) -> None:
    """Bring a new member to the state it had when it stopped, under a new incarnation."""
    snapshot, journal = store.load()
    try:
        if snapshot is not None:
            member.load(Snapshot.FromString(snapshot))
        submissions = [Submission.from_bytes(entry, member.model.schema) for entry in journal]
    except _UNREADABLE as error:
        raise StorageError(
            f"the saved state cannot be read ({error!r}) and has been left as it is; restore it "
            "from a backup, or move it aside to start afresh under the same name"
        ) from error
    for submission in submissions:
        # A write that was reported as failed, and so retried, may have reached the disk.
        if isinstance(member, Node) and not submission.is_repeat(member):
            member.learn(submission.batch, now)
            submission.mark_learned(member)
    member.replica.restart(now)
