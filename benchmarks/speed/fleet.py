"""Twenty real processes: CPU and memory beside Flower, bytes on the wire, and cost when idle."""

import asyncio
import json
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil

from benchmarks.speed import floor
from benchmarks.speed.data import default_model, error_of, lengthened, shuffled
from benchmarks.speed.flower import CLIENTS
from benchmarks.speed.report import heading, row
from kernelmesh.learners.registry import live_method
from kernelmesh.replication.link.timing import Timing
from kernelmesh.sim.fleet import LocalFleet, local_fleet
from kernelmesh.sim.live import run_live
from kernelmesh.sim.ports import free_address
from kernelmesh.sim.stream import Stream, deal
from kernelmesh.v1.node_pb2 import Samples


class FleetRun(NamedTuple):
    cpu_s_per_sample: float
    resident_bytes: float
    error: str


def beside_flower(folder: Path) -> None:
    air = shuffled(folder, "air")
    stream = deal(air.schema, air.batch, CLIENTS, limit=len(air.batch) // CLIENTS * CLIENTS)
    flower = _flower(stream)
    heading(
        "20 nodes, one sample per message, on `air`",
        *("", "CPU µs per sample, all processes", "Flower ÷ this", "MB per node", "Error"),
    )
    runs = {"Flower": flower}
    for topology in ("fusion", "mesh"):
        runs[f"kernelmesh, {topology}"] = asyncio.run(_singly(stream, topology))
    echoes = floor.measure(
        CLIENTS, len(stream.batch) // CLIENTS, _message(stream, 0).SerializeToString()
    )
    runs["No learning: a gRPC echo and one synced write"] = FleetRun(*asyncio.run(echoes), "")
    for title, (cpu_s, resident, error) in runs.items():
        row(title, 1e6 * cpu_s, flower.cpu_s_per_sample / cpu_s, resident / 1e6, error)


def wire_bytes(folder: Path) -> None:
    air = shuffled(folder, "air")
    heading(
        "Bytes on the wire on `air`, set-up included, without TLS",
        *("Topology", "Samples", "Wire bytes per sample", "Payload bits per sample", "Error"),
    )
    for topology in ("fusion", "mesh", "ring"):
        for stream in (air, lengthened(air, 10)):
            method, model, rows = live_method("consensus"), default_model(stream), len(stream.batch)
            result, wire, _ = asyncio.run(run_live(stream, method, model, topology))
            row(
                topology,
                rows,
                wire / rows,
                result.payload_bits / rows,
                error_of(result.values, stream),
            )


def idle(folder: Path) -> None:
    heading("An idle fleet", "Share of a core per node", "Bytes an hour per link")
    stream = shuffled(folder, "air", 2000)

    async def measure() -> None:
        async with local_fleet(default_model(stream), stream.nodes, "mesh") as fleet:
            await feed_singly(fleet, stream)
            before = await fleet.wait_until_settled()
            # Long enough for each link to be probed exactly once.
            seconds = 1.05 * Timing().heartbeat_s
            await asyncio.sleep(seconds)
            pairs = list(zip(before, await fleet.statuses(), strict=True))
        cpu_s = np.mean([new.cpu_seconds - old.cpu_seconds for old, new in pairs])
        sent = sum(new.wire_bytes - old.wire_bytes for old, new in pairs)
        links = stream.nodes * (stream.nodes - 1) / 2
        row(f"{cpu_s / seconds:.3%}", sent / links * 3600 / Timing().heartbeat_s)

    asyncio.run(measure())


async def feed_singly(fleet: LocalFleet, stream: Stream) -> list[float]:
    """Give every node one sample, wait for the receipts, and repeat. Returns the predictions."""
    calls = [node.stub.LearnStream() for node in fleet.nodes]

    async def learn(index: int) -> float:
        call = calls[stream.owners[index]]
        await call.write(_message(stream, index))
        return (await call.read()).predictions.values[0]

    values, rows = [], range(len(stream.batch))
    for start in rows[:: stream.nodes]:
        values += await asyncio.gather(*map(learn, rows[start : start + stream.nodes]))
    return values


def resident_bytes(pid: int) -> int:
    return psutil.Process(pid).memory_info().rss


def _message(stream: Stream, index: int) -> Samples:
    packed = stream.batch[index : index + 1].pack()
    return Samples(packed=packed, producer="bench", sequence=index + 1, return_predictions=True)


async def _singly(stream: Stream, topology: str) -> FleetRun:
    async with local_fleet(default_model(stream), stream.nodes, topology) as fleet:
        before = await fleet.wait_until_delivered()
        values = await feed_singly(fleet, stream)
        after = await fleet.statuses()
        resident = np.mean([resident_bytes(node.process.pid) for node in fleet.nodes])
    cpu_s = sum(new.cpu_seconds - old.cpu_seconds for old, new in zip(before, after, strict=True))
    return FleetRun(cpu_s / len(values), resident, error_of(values, stream))


def _flower(stream: Stream) -> FleetRun:
    table = np.column_stack([stream.batch.inputs, stream.batch.labels])
    centre, scale = table.mean(axis=0), table.std(axis=0)
    address = free_address()
    with ExitStack() as stack:
        data = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "rows.npy"
        np.save(data, (table - centre) / scale)

        def start(*arguments: object) -> subprocess.Popen[bytes]:
            command = [sys.executable, "-m", "benchmarks.speed.flower", *map(str, arguments)]
            process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
            stack.callback(process.kill)
            return process

        processes = [start(address, len(table) // CLIENTS)]
        while not psutil.Process(processes[0].pid).net_connections():
            time.sleep(0.2)
        processes += [start(address, data, index) for index in range(CLIENTS)]
        reports = [json.loads(process.communicate(timeout=900)[0]) for process in processes]
    values = np.column_stack([report["values"] for report in reports[1:]]).ravel()
    return FleetRun(
        sum(report["cpu_s_per_round"] for report in reports) / CLIENTS,
        np.mean([report["resident_bytes"] for report in reports[1:]]),
        error_of(centre[-1] + scale[-1] * values, stream),
    )
