"""Brings a new member to the state that it had when it stopped."""

from contextlib import suppress

from msgspec.structs import replace

from kernelmesh.errors import InputError, PeerError, StorageError
from kernelmesh.member.generations import Proposals
from kernelmesh.member.history import Events
from kernelmesh.member.member import Member
from kernelmesh.member.node import Node, Snapshot
from kernelmesh.member.outcome import Outcome
from kernelmesh.replication.state import ReplicaState
from kernelmesh.service.storage.database import DamagedError
from kernelmesh.service.storage.store import Checkpoint, Store

UNREADABLE = (InputError, PeerError, LookupError, ValueError)


class DamagedSnapshotError(StorageError):
    """Nothing has been loaded, so the member is still new."""


def recover(member: Member, store: Store, now: float) -> None:
    """Load the checkpoint, replay the journal, and take a new incarnation."""
    store.open()
    check_owner(member, store.head.name, store.head.model_digest)
    database = store.database
    try:
        replica = store.read("replica", ReplicaState, "its ledger")
        for (value,) in database.run("SELECT value FROM parts WHERE name = 'spent'"):
            replica = replace(replica, spent=database.unpack(value, list[int], "its budget"))
        if isinstance(member, Node):
            _load_node(member, store, replica)
        else:
            member.replica.load(replica)
        for (value,) in database.run("SELECT value FROM parts WHERE name = 'proposals'"):
            member.generations.proposals = database.unpack(value, Proposals, "its revisions")
    except UNREADABLE as error:
        raise DamagedError(database.path, f"it cannot be read: {error!r}") from error
    if isinstance(member, Node):
        _replay(member, store, now)
    member.replica.restart(now)


def check_owner(member: Member, name: str, model_digest: bytes) -> None:
    if name != member.name:
        raise StorageError(
            f"the state belongs to {name}, not {member.name}; use that name, or an empty state "
            "directory"
        )
    if model_digest != member.founding.digest:
        raise StorageError(
            f"the state was learned with model file {model_digest.hex()}, not "
            f"{member.founding.digest.hex()}; use that file, or an empty state directory"
        )


def _load_node(node: Node, store: Store, replica: ReplicaState) -> None:
    """First read all that a replay of the whole archive could make again."""
    database = store.database
    try:
        snapshot = store.read("snapshot", Snapshot, "the learner's snapshot")
        records = database.run("SELECT value FROM history ORDER BY rowid")
        history = [database.unpack(value, list[Events], "its history") for (value,) in records]
        waiting = store.waiting.check()
    except DamagedError as error:
        raise DamagedSnapshotError(error.cause) from error
    node.replica.load(replica)
    node.load(snapshot)
    for stream, participant in enumerate(node.participants):
        participant.history.replay(record[stream] for record in history)
    node.pending.count = waiting


def _replay(node: Node, store: Store, now: float) -> None:
    for participant in node.participants:
        participant.act(now)
    first = store.head.last_entry + 1
    entries = store.archive.read(first, store.last_entry, node.model.schema)
    for number, (entry, size) in enumerate(entries, first):
        node.pending.recall(store.waiting.find(entry))
        outcome = Outcome.join(list(entry.learn(node, lambda: now)))
        store.count(1, len(entry.batch), size)
        # A node starts on a disk that it cannot write to, and says so afterwards.
        with suppress(StorageError):
            store.note_rejections(entry, outcome)
            if store.is_full and number < store.last_entry:
                store.note_saved(store.checkpoint(Checkpoint.of(node), number))
    for participant in node.participants:
        participant.history.record()
