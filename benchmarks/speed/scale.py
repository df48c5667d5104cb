"""What each node pays as the fleet grows. Every node gets the same number of samples."""

import asyncio
from dataclasses import replace

import numpy as np

from benchmarks.speed.data import default_model, error_of
from benchmarks.speed.fleet import feed_singly, resident_bytes
from benchmarks.speed.report import heading, row
from kernelmesh.sim.field import simulated_field
from kernelmesh.sim.fleet import local_fleet
from kernelmesh.sim.stream import MODEL_SAMPLE_ROWS, Stream, deal
from kernelmesh_research import contenders

_ROWS_PER_NODE = 100
# On a broadcast channel all hear all, so one process does a thousand times one node's listening.
_SIMULATED_ROWS_PER_NODE = 20
_SITES = 20
_MOST_NODES = 1000
_LEAST_NODES_IN_ALL = 100


def real_fleets() -> None:
    heading(
        f"Real processes on one fusion centre, {_ROWS_PER_NODE} simulated samples a node",
        *("Nodes", "Error", "Node: kB sent", "Node: kB received", "Node: CPU ms", "Node: MB"),
        *("Centre: CPU ms per node", "Centre: MB"),
    )
    for nodes in (20, 200):
        asyncio.run(_real_fleet(nodes))


def simulated_fleets() -> None:
    heading(
        f"Simulated fleets, {_SIMULATED_ROWS_PER_NODE} samples a node",
        *("Topology", "Nodes", "Error", "Messages per node", "Payload bits per sample"),
        "CPU ms per node",
    )
    for topology in ("fusion", "fusion-udp", "broadcast"):
        for nodes in (20, 200, _MOST_NODES):
            # A few rare readings make much of the error, so one small fleet says little.
            streams = _fields_for(nodes, _SIMULATED_ROWS_PER_NODE)
            row(topology, nodes, *np.mean([_simulate(each, topology) for each in streams], axis=0))


def _simulate(stream: Stream, topology: str) -> tuple[float, ...]:
    result = contenders.run("consensus", stream, {}, topology)
    return (
        result.losses().mean(),
        result.messages / stream.nodes,
        result.payload_bits / len(stream.batch),
        1e3 * result.cpu_seconds / stream.nodes,
    )


def _fields_for(nodes: int, rows_per_node: int) -> list[Stream]:
    """Fleets share out one field's rows, and one model file, made from rows that none learns.

    A file made from the first rows would suit a small fleet's first steps better than a large's.
    """
    field = simulated_field(rows_per_node * _MOST_NODES, _SITES)
    sample = simulated_field(MODEL_SAMPLE_ROWS, _SITES, seed=1).batch
    fleets = max(1, _LEAST_NODES_IN_ALL // nodes)
    parts = np.arange(len(field.batch)).reshape(-1, rows_per_node * nodes)[:fleets]
    return [replace(deal(field.schema, field.batch[part], nodes), sample=sample) for part in parts]


async def _real_fleet(nodes: int) -> None:
    stream = _fields_for(nodes, _ROWS_PER_NODE)[0]
    async with local_fleet(default_model(stream), nodes, "fusion") as fleet:
        before = await fleet.statuses()
        values = await feed_singly(fleet, stream)
        after = await fleet.statuses()
        *node_mb, centre_mb = (resident_bytes(each.process.pid) / 1e6 for each in fleet.members)
    pairs = zip(before, after, strict=True)
    *node_ms, centre_ms = (1e3 * (new.cpu_seconds - old.cpu_seconds) for old, new in pairs)
    *node_kb, centre_kb = (status.wire_bytes / 1e3 for status in after)
    row(
        *(nodes, error_of(values, stream), np.mean(node_kb), centre_kb / nodes),
        *(np.mean(node_ms), np.mean(node_mb), centre_ms / nodes, centre_mb),
    )
