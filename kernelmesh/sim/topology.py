"""The graphs that the simulator and the demo link their nodes by."""

from itertools import combinations

import numpy as np

from kernelmesh.errors import InputError

TOPOLOGIES = ("mesh", "fusion", "ring", "sparse")


def node_names(count: int) -> list[str]:
    return [f"node-{index + 1:0{max(2, len(str(count)))}}" for index in range(count)]


def edges(topology: str, nodes: int) -> list[tuple[int, int]]:
    """Pairs of who dials and who is dialled. A fusion centre comes after the last node."""
    match topology:
        case "mesh":
            return [(later, earlier) for earlier, later in combinations(range(nodes), 2)]
        case "fusion":
            return [(node, nodes) for node in range(nodes)]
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
