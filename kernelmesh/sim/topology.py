"""The graphs that the simulator and the demo link their nodes by."""

from itertools import combinations

import numpy as np

from kernelmesh.errors import InputError
from kernelmesh.replication.datagram.medium import LoRa, Medium
from kernelmesh.service.transports.meter import MESSAGE_OVERHEAD_BYTES

TOPOLOGIES = ("mesh", "fusion", "ring", "sparse", "broadcast", "fusion-udp", "lora")
WITH_CENTRE = ("fusion", "fusion-udp")
# The topologies that send datagrams, and on what.
MEDIA = {"broadcast": Medium(), "fusion-udp": Medium(), "lora": Medium.of_radio(LoRa())}
LORA_LOSS, LORA_INTERVAL_S = 0.1, 600.0
_LORA_HOPS = 3


def raw_wire_bytes(topology: str, sample_bytes: int) -> int:
    """What a raw sample would take on the topology's kind of link, as one message."""
    medium = MEDIA.get(topology)
    return sample_bytes + (medium.message_overhead_bytes if medium else MESSAGE_OVERHEAD_BYTES)


def node_names(count: int) -> list[str]:
    return [f"node-{index + 1:0{max(2, len(str(count)))}}" for index in range(count)]


def edges(topology: str, nodes: int) -> list[tuple[int, int]]:
    """Pairs of who dials and who is dialled, or who hear each other. A centre comes last."""
    match topology:
        case "mesh" | "broadcast":
            return [(later, earlier) for earlier, later in combinations(range(nodes), 2)]
        case "fusion" | "fusion-udp":
            return [(node, nodes) for node in range(nodes)]
        case "lora":
            # Groups in a row, each in range of the next.
            group = [(_LORA_HOPS + 1) * node // nodes for node in range(nodes)]
            rank = {each: place for place, each in enumerate(sorted(set(group)))}
            pairs = edges("mesh", nodes)
            return [(a, b) for a, b in pairs if rank[group[a]] - rank[group[b]] <= 1]
        case "ring":
            return _ring(list(range(nodes)))
        case "sparse":
            # Two rings in different orders: four links a node, and short paths.
            shuffled = np.random.default_rng(0).permutation(nodes).tolist()
            return sorted({*_ring(list(range(nodes))), *_ring(shuffled)})
    raise InputError(f"unknown topology {topology!r}; choose from {', '.join(TOPOLOGIES)}")


def _ring(order: list[int]) -> list[tuple[int, int]]:
    pairs = zip(order, order[1:] + order[:1], strict=True)
    return sorted({(max(pair), min(pair)) for pair in pairs if pair[0] != pair[1]})
