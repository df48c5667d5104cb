"""Every member of the fleet and its standing. A node under a fusion centre must ask for them."""

from collections.abc import Callable

from google.protobuf.message import DecodeError

from kernelmesh.errors import PeerError
from kernelmesh.member.member import Member
from kernelmesh.replication.ledger.ledger import Key
from kernelmesh.replication.ledger.names import CENTRE, MEMBERSHIP
from kernelmesh.replication.subscriber import Subscriber
from kernelmesh.v1.node_pb2 import ContributionStatus, Status


def fleet_rows(member: Member, now: float) -> list[ContributionStatus]:
    """The fleet as far as this member's own ledger and links show it."""
    ledger, via = member.ledger, member.replica.routes(now)
    rows = {
        name: ContributionStatus(origin=name, via=via.get(name), retired=name in ledger.retired)
        for name in sorted({*ledger.names, *via} - {CENTRE})
    }
    for name, row in rows.items():
        row.generation = ledger.generation_of(name)
    origins = [origin for origin in ledger.contributors() if origin != CENTRE]
    standings = ledger.standings(origins)
    for origin, standing in zip(origins, standings, strict=True):
        row = rows[origin]
        row.samples, row.weight = max(0, standing.samples), standing.weight
        row.suspect, row.reason = standing.suspect, standing.reason
        row.updates = ledger.version(Key(ledger.first_stream, origin)).sequence
    return list(rows.values())


class Roster(Subscriber):
    """Rows go only on demand, so that a node's traffic does not grow with the fleet."""

    def __init__(
        self, member: Member, on_answer: Callable[[list[ContributionStatus]], None]
    ) -> None:
        self._member, self._replica = member, member.replica
        self._on_answer = on_answer
        member.replica.subscribe(MEMBERSHIP, self)

    def ask_centre(self, now: float) -> None:
        self._replica.send_note(MEMBERSHIP, CENTRE, b"", now)

    def hear(self, neighbour: str, note: bytes, now: float) -> None:
        replica = self._replica
        if replica.name == CENTRE:
            answer = Status(contributions=fleet_rows(self._member, now))
            replica.send_note(MEMBERSHIP, neighbour, answer.SerializeToString(), now)
        elif neighbour == CENTRE:
            try:
                rows = list(Status.FromString(note).contributions)
            except DecodeError:
                raise PeerError("the list of the fleet could not be decoded") from None
            for row in rows:
                row.via = CENTRE if row.via and row.origin != replica.name else ""
            self._on_answer(rows)
