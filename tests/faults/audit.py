"""What must hold at every moment, whatever has gone wrong."""

from typing import TYPE_CHECKING

from kernelmesh.member.node import Node
from kernelmesh.replication.ledger.ledger import Entry, Key, Version
from kernelmesh.replication.link.handshake import Closure
from kernelmesh.v1 import link_pb2
from tests.faults.samples import Witness

if TYPE_CHECKING:
    from tests.faults.device import Device

# The only reasons for which members that follow the protocol may close a link.
_FAIR_REFUSALS = (
    link_pb2.REASON_RETIRED,
    link_pb2.REASON_SILENCED,
    link_pb2.REASON_SAME_NAME,
    link_pb2.REASON_NO_ANSWER,
    link_pb2.REASON_OVER_BUDGET,
)


class BrokenPromiseError(Exception):
    pass


def require(holds: object, promise: str) -> None:
    if not holds:
        raise BrokenPromiseError(promise)


class Audit:
    def __init__(self) -> None:
        self._contents: dict[tuple[Key, Version], object] = {}
        self._checked: dict[object, tuple[int, dict[Key, Entry]]] = {}  # by ledger

    def check_samples(self, device: "Device") -> None:
        if isinstance(device.member, Node) and isinstance(device.member.score, Witness):
            learned = device.member.score.learned.tolist()
            require(len(set(learned)) == len(learned), f"{device} learned a sample twice")
            require(device.disk.acknowledged <= set(learned), f"{device} lost a sample")

    def check_ledger(self, device: "Device") -> None:
        ledger = device.member.ledger
        revision, before = self._checked.get(ledger, (-1, {}))
        if revision == ledger.revision:
            return
        self._checked[ledger] = ledger.revision, dict(ledger.entries)
        for key, entry in ledger.entries.items():
            if (old := before.get(key)) is not entry:
                require(not old or old.version < entry.version, f"{key} went back at {device}")
                content = entry.contribution.figures, entry.contribution.vector.tobytes()
                first = self._contents.setdefault((key, entry.version), content)
                require(first == content, f"two updates of {key} share an identity")

    def check_refusal(self, device: "Device", closure: Closure) -> None:
        require(closure.reason in _FAIR_REFUSALS, f"{device} saw: {closure.words}")
