"""Each member of the fleet as the page shows it: how it is, why, and what to do."""

from msgspec import Struct

from kernelmesh.service.observe.logs import sentence
from kernelmesh.v1.node_pb2 import ContributionStatus, Status


class MemberRow(Struct):
    name: str
    state: str  # "well", "suspect", "silent" or "retired"
    via: str  # the neighbour through which it is heard, which may be itself
    samples: int
    weight: float
    generation: int
    advice: str


def member_rows(status: Status) -> list[MemberRow]:
    peers = {peer.name for peer in status.peers}
    contributions = {each.origin: each for each in status.contributions}
    rows = []
    for name in sorted({status.name, *peers, *contributions}):
        each = contributions.get(name, ContributionStatus())
        via = name if name in peers else each.via
        state, advice = "well", ""
        if each.retired:
            state = "retired"
        elif each.suspect:
            state = "suspect"
            advice = (
                f"{sentence(each.reason or 'its labels disagree with the others')} Check its "
                "sensors. If it cannot be mended, remove it with `kernelmesh retire`."
            )
        elif not via and name != status.name:
            state = "silent"
            advice = (
                "No link leads to it, so the fleet goes on with what it last learned. Check its "
                "power and network, and run `kernelmesh status` on it."
            )
        generation = status.generation if name == status.name else each.generation
        rows.append(MemberRow(name, state, via, each.samples, each.weight, generation, advice))
    return rows
