"""One real node: ingest, the latency of a prediction, memory and start-up."""

import multiprocessing
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import cycle
from pathlib import Path

import numpy as np
import psutil
from grpc_health.v1.health_pb2 import HealthCheckRequest
from grpc_health.v1.health_pb2_grpc import HealthStub

from benchmarks.speed.data import (
    BATCH_ROWS,
    LIMIT,
    batches,
    default_model,
    error_of,
    lengthened,
    shuffled,
)
from benchmarks.speed.fleet import resident_bytes
from benchmarks.speed.in_process import SETS
from benchmarks.speed.peers import vowpal_wabbit
from benchmarks.speed.report import heading, row, table
from kernelmesh.model.file import Model
from kernelmesh.schema.batch import Batch
from kernelmesh.service.transports.address import Address
from kernelmesh.service.transports.channels import open_blocking_channel
from kernelmesh.sim.ports import free_address
from kernelmesh.sim.stream import Stream
from kernelmesh.v1.node_pb2 import Samples, StatusRequest
from kernelmesh.v1.node_pb2_grpc import NodeStub

_CALLS = 3000
_REST_S = 1.5  # after which a node has given back its working memory


class NodeProcess:
    def __init__(self, directory: Path, name: str, options: tuple[str, ...]) -> None:
        self.address = free_address()
        self._command = [sys.executable, "-m", "kernelmesh_node", f"--name={name}", *options]
        self._command += [f"--model={directory / 'model.km'}", f"--state={directory / name}"]
        self.start()

    def start(self) -> None:
        started = time.monotonic()
        command = [*self._command, f"--listen={self.address}"]
        self.process = subprocess.Popen(command, stderr=subprocess.PIPE)
        if not any(b"is listening" in line for line in self.process.stderr):
            raise RuntimeError(f"the node did not start: {command}")
        self.start_s = time.monotonic() - started
        self.channel = open_blocking_channel(self.address, None)
        self.stub = NodeStub(self.channel)

    def kill(self) -> None:
        self.process.kill()
        self.process.communicate()
        self.channel.close()

    def cpu_s(self) -> float:
        return self.stub.GetStatus(StatusRequest(brief=True)).cpu_seconds


@contextmanager
def running_node(model: Model, *options: str, name: str = "bench") -> Iterator[NodeProcess]:
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "model.km").write_bytes(model.to_bytes())
        node = NodeProcess(Path(directory), name, options)
        try:
            yield node
        finally:
            node.kill()


def ingest(folder: Path) -> None:
    def measure(name: str) -> tuple[str | float, ...]:
        stream = shuffled(folder, name, LIMIT)
        model, theirs = default_model(stream), vowpal_wabbit(stream).rows_per_s
        ours, *rest = _ingest(model, stream)
        longer = _ingest(model, lengthened(stream, 10))[0]
        return name, ours, theirs, ours / theirs, longer / theirs, *rest

    heading(
        f"gRPC ingest, batches of {BATCH_ROWS:,}, journalled, with metrics on",
        *("Set", "Rows per node CPU second", "Vowpal Wabbit", "Ratio", "Ratio, ten times as long"),
        *("Error", "MB at the end", "MB at rest", "Of which private", "Seconds until ready"),
    )
    table(map(measure, SETS), ratios=(3, 4))


def _ingest(model: Model, stream: Stream) -> tuple[str | float, ...]:
    requests = (Samples(packed=part.pack(), return_predictions=True) for part in batches(stream))
    metrics = free_address()
    with running_node(model, f"--metrics={metrics}") as node:
        before = node.cpu_s()
        receipts = list(node.stub.LearnStream(requests))
        seconds, busy = node.cpu_s() - before, resident_bytes(node.process.pid)
        urllib.request.urlopen(f"http://{metrics}/metrics").close()
        time.sleep(_REST_S)
        resting = psutil.Process(node.process.pid).memory_info()
    sizes = (each / 1e6 for each in (busy, resting.rss, resting.rss - resting.shared))
    values = [value for each in receipts for value in each.predictions.values]
    return len(values) / seconds, error_of(values, stream), *sizes, node.start_s


def latency(folder: Path) -> None:
    heading(
        "One prediction over gRPC, on `air`",
        *(
            "While ingesting",
            "p99, ms",
            "Empty call to the idle node",
            "Ratio",
            "Empty call meanwhile",
        ),
    )
    stream = shuffled(folder, "air")
    request = Samples(packed=stream.batch[:1].pack())
    with running_node(default_model(stream)) as node:
        health = HealthStub(node.channel)

        def measure() -> tuple[float, float]:
            return _p99_ms(
                lambda: node.stub.Predict(request), lambda: health.Check(HealthCheckRequest())
            )

        parts = batches(lengthened(stream, 10))
        started = time.monotonic()
        for part in parts:
            node.stub.Learn(Samples(packed=part.pack()))
        period_s = 2 * (time.monotonic() - started) / len(parts)
        node.stub.Predict(request)
        ours, idle = measure()
        row("nothing", ours, idle, ours / idle, idle)
        feeder = multiprocessing.get_context("spawn").Process(
            target=_feed_steadily, args=(node.address, parts[:7], period_s), daemon=True
        )
        fed = node.stub.GetStatus(StatusRequest()).samples
        feeder.start()
        while node.stub.GetStatus(StatusRequest()).samples == fed:
            time.sleep(0.1)
        started, fed = time.monotonic(), node.stub.GetStatus(StatusRequest()).samples
        ours, meanwhile = measure()
        rate = (node.stub.GetStatus(StatusRequest()).samples - fed) / (time.monotonic() - started)
        feeder.kill()
        load = f"{rate:,.0f} rows a second, of a limit of {2 * BATCH_ROWS / period_s:,.0f}"
        row(load, ours, idle, ours / idle, meanwhile)


def _p99_ms(*calls: Callable[[], object]) -> tuple[float, ...]:
    """The calls take turns, so that all meet the same noise."""
    seconds = np.empty((_CALLS, len(calls)))
    for index in np.ndindex(seconds.shape):
        started = time.perf_counter()
        calls[index[1]]()
        seconds[index] = time.perf_counter() - started
    return tuple(1e3 * np.quantile(seconds, 0.99, axis=0))


def _feed_steadily(address: Address, parts: list[Batch], period_s: float) -> None:
    stub = NodeStub(open_blocking_channel(address, None))
    due = time.monotonic()
    for request in cycle([Samples(packed=part.pack()) for part in parts]):
        stub.Learn(request)
        due += period_s
        time.sleep(max(0, due - time.monotonic()))
