"""The file that an embedded learner saves."""

from pathlib import Path

from msgspec import Struct

from kernelmesh import stored
from kernelmesh.envelope import Envelope
from kernelmesh.errors import InputError
from kernelmesh.member.node import Node, Snapshot
from kernelmesh.member.pending import Key, Waiting
from kernelmesh.member.shared_model import SharedModel
from kernelmesh.migrations.state import SAVED_LEARNER, read_saved_learner
from kernelmesh.predictions import Value
from kernelmesh.replication.state import ReplicaState
from kernelmesh.service.storage.files import write_whole

_ENVELOPE = Envelope(b"kernelmesh saved", 2, "saved learner", "Learner.save")


class Saved(Struct):
    model: bytes
    replica: ReplicaState
    snapshot: Snapshot
    waiting: list[tuple[Key, Waiting]]
    classes: list[Value]  # as the program gave them
    is_settled: bool
    fleet: SharedModel | None = None  # that it was exported from

    @classmethod
    def of(cls, node: Node, classes: list[Value], fleet: SharedModel | None) -> "Saved":
        waiting = [(key, sample) for key, sample in node.pending.changes.items() if sample]
        model, replica = node.model.to_bytes(), node.replica
        return cls(
            model, replica.save(), node.save(), waiting, classes, not replica.settling, fleet
        )

    def restore(self, node: Node) -> None:
        node.replica.load(self.replica)
        node.load(self.snapshot)
        for key, sample in self.waiting:
            node.pending.put(key, sample)
        if not self.is_settled:
            node.replica.restart(0.0)  # which leaves `settle` work to do

    def write(self, path: Path) -> None:
        write_whole(path, _ENVELOPE.seal(stored.encode(self)))

    @classmethod
    def read(cls, path: Path) -> "Saved":
        data = path.read_bytes()
        try:
            if not data.startswith(SAVED_LEARNER):
                return stored.decode(_ENVELOPE.open(data)[0], cls)
            model, old, classes, is_settled = read_saved_learner(data)
        except InputError as error:
            raise InputError(f"{path}: {error}") from error
        except ValueError as error:
            raise InputError(f"{path} is damaged: {error}") from error
        assert old.snapshot
        waiting = list(old.waiting.items())
        return cls(model.to_bytes(), old.replica, old.snapshot, waiting, classes, is_settled)
