"""State directories and saved learners of format 1, which release 0.1.0 wrote."""

import hashlib
import json
import struct
import zlib
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import msgspec
from google.protobuf.message import DecodeError

from kernelmesh import stored
from kernelmesh.arrays import Arrays, unpack_arrays
from kernelmesh.learners.base import Estimate
from kernelmesh.member.journal import Entry
from kernelmesh.member.node import Snapshot
from kernelmesh.member.pending import Key, Waiting
from kernelmesh.member.producers import Producer
from kernelmesh.member.score import ScoreState, Totals
from kernelmesh.migrations.learners import migrate_contribution, migrate_learner
from kernelmesh.model.file import Model
from kernelmesh.replication.ledger.names import FIRST_STREAM
from kernelmesh.replication.state import ReplicaState, SavedContribution
from kernelmesh.schema.batch import Batch
from kernelmesh.v1 import state_pb2
from kernelmesh.v1.node_pb2 import PackedRows

# The log is a signature and then records: the snapshot, and the journal. The tally holds the number
# of the last record known to be on disk, and its negative.
LOG, TALLY = "state.log", "state.tally"
SAVED_LEARNER = b"kernelmesh learner 1\n"
_LOG_SIGNATURE = b"kernelmesh state 1\n"
_RECORD = struct.Struct("<QII")  # number, size, and a checksum of those and the data
_RETIRED = (1 << 64) - 1
_WINDOW = 64


class OldSnapshot(NamedTuple):
    replica: ReplicaState
    snapshot: Snapshot | None
    waiting: dict[Key, Waiting]
    producers: dict[str, Producer]
    samples: int


def read_log(log: bytes, tally: bytes) -> tuple[state_pb2.Snapshot | None, list[bytes]]:
    """Return the snapshot, if one was ever taken, and the journal. Raises ValueError if damaged."""
    if not log.startswith(_LOG_SIGNATURE):
        raise ValueError("it is empty or is not a state file")
    if not (records := dict(_records(log, len(_LOG_SIGNATURE)))):
        raise ValueError("its snapshot fails its checksum")
    with suppress(struct.error):
        number, negative = struct.unpack("<qq", tally)
        if number == -negative and (lost := number - max(records)) > 0:
            raise ValueError(f"its last {lost} writes are missing; without {TALLY} it will open")
    snapshot, *journal = records.values()
    return _parse(snapshot) if snapshot else None, journal


def read_saved_learner(data: bytes) -> tuple[Model, OldSnapshot, list[Any], bool]:
    """Also returns its classes, and whether it had settled. Raises ValueError if damaged."""
    start = len(SAVED_LEARNER) + hashlib.sha256().digest_size
    if hashlib.sha256(data[start:]).digest() != data[len(SAVED_LEARNER) : start]:
        raise ValueError("it fails its checksum")
    saved = msgspec.msgpack.decode(data[start:])
    model = Model.from_bytes(saved["model"])
    snapshot = migrate_snapshot(model, _parse(saved["snapshot"]))
    return model, snapshot, saved["classes"], saved["is_settled"]


def migrate_entry(model: Model, record: bytes) -> Entry:
    inputs, labels, ids, producer, sequence = msgspec.msgpack.decode(record)
    rows = PackedRows(inputs=inputs, labels=labels, ids=ids)
    return Entry(Batch.unpack(rows, len(model.schema.inputs)), producer, sequence)


def migrate_snapshot(model: Model, old: state_pb2.Snapshot) -> OldSnapshot:
    arrays, updates = unpack_arrays(old.arrays), old.replica.contributions
    live = [each for each in updates if each.incarnation != _RETIRED]
    contributions = [
        SavedContribution(
            FIRST_STREAM,
            each.origin,
            each.incarnation,
            migrate_contribution(model, each.origin, each.body),
        )
        for each in live
    ]
    replica = ReplicaState(
        incarnation=old.replica.incarnation,
        payload_bits=old.replica.payload_bits,
        contributions=contributions,
        retired=[each.origin for each in updates if each.incarnation == _RETIRED],
        spent=arrays["budget.spent"].tolist(),
    )
    if not (score := _part(arrays, "score")):  # a fusion centre
        return OldSnapshot(replica, None, {}, {}, 0)
    totals = Totals(**{name: value.item() for name, value in score.items()})
    learner = migrate_learner(model, _part(arrays, "learner"))
    snapshot = Snapshot([learner], [totals.samples], stored.encode(ScoreState(totals, totals, [])))
    producers = {each.producer: _producer(each) for each in old.producers}
    waiting = _waiting(_part(arrays, "pending"))
    return OldSnapshot(replica, snapshot, waiting, producers, totals.samples + len(waiting))


def _records(log: bytes, end: int) -> Iterator[tuple[int, bytes]]:
    """Yield each record's number and data, up to the first that is torn or out of turn."""
    expected = None
    while (start := end + _RECORD.size) <= len(log):
        number, size, checksum = _RECORD.unpack_from(log, end)
        data = log[start : start + size]
        is_whole = zlib.crc32(data, zlib.crc32(log[end : start - 4])) == checksum
        if not is_whole or expected not in (None, number):
            return
        expected, end = number + 1, start + size
        yield number, data


def _parse(data: bytes) -> state_pb2.Snapshot:
    try:
        return state_pb2.Snapshot.FromString(data)
    except DecodeError as error:
        raise ValueError("its snapshot cannot be decoded") from error


def _part(arrays: Arrays, name: str) -> Arrays:
    prefix = f"{name}."
    return {key.removeprefix(prefix): arrays[key] for key in arrays if key.startswith(prefix)}


def _producer(old: state_pb2.ProducerState) -> Producer:
    """Bit i of its window stood for the highest number less i."""
    producer = Producer(forgotten_below=max(0, old.sequence - _WINDOW + 1))
    for age in range(_WINDOW):
        if old.window >> age & 1:
            producer.take(old.sequence - age)
    return producer


def _waiting(arrays: Arrays) -> dict[Key, Waiting]:
    if not arrays:
        return {}
    ids, inputs = json.loads(arrays.pop("ids").tobytes()), arrays.pop("inputs")
    served = Estimate(**arrays)
    return {sample_id: Waiting.of(inputs, served, row) for row, sample_id in enumerate(ids)}
