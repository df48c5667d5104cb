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
_SITES = 20
_MOST_NODES = 1000
_MOST_FLEETS = 5


def real_fleets() -> None:
    heading(
        f"Real processes on one fusion centre, {_ROWS_PER_NODE} simulated samples a node",
        *("Nodes", "Error", "Node: kB sent", "Node: kB received", "Node: CPU ms", "Node: MB"),
        *("Centre: CPU ms per node", "Centre: MB"),
    )
    for nodes in (5, 20, 200):
        asyncio.run(_real_fleet(nodes))


def simulated_fleets() -> None:
    heading(
        f"Simulated fleets, {_ROWS_PER_NODE} samples a node: means of up to {_MOST_FLEETS} fleets",
        *("Topology", "Nodes", "Error", "Messages per node", "Payload bits per sample"),
        "CPU ms per node",
    )
    large = dict.fromkeys(("fusion", "fusion-udp", "sparse", "broadcast"), (20, 200, 1000))
    sizes = large | {"mesh": (20, 100)}
    for topology, counts in sizes.items():
        for nodes in counts:
            # A few rare readings make much of the error, so one small fleet says little.
            streams = _fields_for(nodes)
            row(topology, nodes, *np.mean([_simulate(each, topology) for each in streams], axis=0))


def _simulate(stream: Stream, topology: str) -> tuple[float, ...]:
    result = contenders.run("consensus", stream, {}, topology)
    return (
        result.losses().mean(),
        result.messages / stream.nodes,
        result.payload_bits / len(stream.batch),
        1e3 * result.cpu_seconds / stream.nodes,
    )


def _fields_for(nodes: int) -> list[Stream]:
    """Fleets share out one field's rows, and one model file, made from rows that none learns.

    A file made from the first rows would suit a small fleet's first steps better than a large's.
    """
    field = simulated_field(_ROWS_PER_NODE * _MOST_NODES, _SITES)
    sample = simulated_field(MODEL_SAMPLE_ROWS, _SITES, seed=1).batch
    parts = np.arange(len(field.batch)).reshape(-1, _ROWS_PER_NODE * nodes)[:_MOST_FLEETS]
    return [replace(deal(field.schema, field.batch[part], nodes), sample=sample) for part in parts]


async def _real_fleet(nodes: int) -> None:
    stream = _fields_for(nodes)[0]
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
