"""Every command and interface, on narrow and wide inputs, few and many classes, short and long.

Each figure is microseconds of CPU per row in kernelmesh's own processes, start-up included for
commands, so a job that grows no faster than its stream costs the same or less when longer.
"""

import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.speed.data import batches, default_model, records, spelled, synthetic
from benchmarks.speed.in_process import learn_in_batches, learn_row_by_row
from benchmarks.speed.one_node import NodeProcess, running_node
from benchmarks.speed.report import heading, row
from kernelmesh.client import Client
from kernelmesh.errors import InputError
from kernelmesh.sim.ports import free_address
from kernelmesh.sim.stream import Stream
from kernelmesh.v1.node_pb2 import Samples, StatusRequest

_SHAPES = ((2, 2), (2, 20), (784, 2), (784, 20))
_USUAL_ROWS = 2000
_HTTP_ROWS = 100


def everything() -> None:
    streams = [
        synthetic(rows, inputs, classes)
        for inputs, classes in _SHAPES
        for rows in (_USUAL_ROWS, 10 * _USUAL_ROWS)
    ]
    heading(
        f"Width: CPU µs per row at {_USUAL_ROWS:,} and at {10 * _USUAL_ROWS:,} rows",
        "",
        *(f"{inputs} inputs, {classes} classes" for inputs, classes in _SHAPES),
    )
    with tempfile.TemporaryDirectory() as directory:
        tables = [_write_table(each, Path(directory, f"{i}.csv")) for i, each in enumerate(streams)]
        for title, job in _JOBS.items():
            cells = [
                _cost(job, stream, table) for stream, table in zip(streams, tables, strict=True)
            ]
            row(title, *map(" / ".join, zip(cells[::2], cells[1::2], strict=True)))


def _cost(job: Callable[[Stream, Path], float], stream: Stream, table: Path) -> str:
    try:
        return f"{1e6 * job(stream, table) / len(stream.batch):,.1f}"
    except InputError:
        return "refused"


def _write_table(stream: Stream, path: Path) -> Path:
    cells = np.column_stack([stream.batch.inputs, stream.batch.labels])
    np.savetxt(
        path, cells, "%g", ",", header=",".join([*stream.schema.names, "target"]), comments=""
    )
    return path


def _run(*arguments: object) -> float:
    command = [sys.executable, "-m", "kernelmesh", *map(str, arguments)]
    before = os.times()
    subprocess.run(command, check=True, capture_output=True)
    after = os.times()
    return sum(after[2:4]) - sum(before[2:4])


def _modelling(command: str, *options: str) -> Callable[[Stream, Path], float]:
    return lambda _, table: _run(
        command, table, "--target=target", "--task=classification", *options
    )


def _init(stream: Stream, table: Path) -> float:
    return _modelling("init", f"--output={table.with_suffix('.km')}")(stream, table)


def _with_node(command: str, stream: Stream, table: Path) -> float:
    with running_node(default_model(stream)) as node:
        return -node.cpu_s() + _run(command, table, f"--node={node.address}") + node.cpu_s()


def _fill(node: NodeProcess, stream: Stream) -> None:
    for _ in node.stub.LearnStream(Samples(packed=part.pack()) for part in _fitting(stream)):
        pass


def _fitting(stream: Stream) -> list:
    return [half for part in batches(stream) for half in (part[:500], part[500:])]


def _grpc(method: str, stream: Stream, _: Path) -> float:
    with running_node(default_model(stream, method)) as node:
        before = node.cpu_s()
        _fill(node, stream)
        return node.cpu_s() - before


def _client(stream: Stream, _: Path) -> float:
    labels = spelled(stream.batch.labels, stream)
    with running_node(default_model(stream)) as node, Client(node.address) as client:
        before = node.cpu_s() + time.process_time()
        client.learn(stream.batch.inputs, labels)
        return node.cpu_s() + time.process_time() - before


def _labelled(stream: Stream) -> list[dict[str, float]]:
    labels = spelled(stream.batch.labels, stream).tolist()
    return [each | {"target": label} for each, label in zip(records(stream), labels, strict=True)]


def _http(stream: Stream, _: Path) -> float:
    address, rows = free_address(), _labelled(stream)
    with running_node(default_model(stream), f"--http={address}") as node:
        before = node.cpu_s()
        for start in range(0, len(rows), _HTTP_ROWS):
            body = json.dumps(rows[start : start + _HTTP_ROWS]).encode()
            urllib.request.urlopen(f"http://{address}/v1/samples", body).close()
        return node.cpu_s() - before


def _mqtt(stream: Stream, table: Path) -> float:
    address, config = free_address(), table.with_suffix(".toml")
    config.write_text(f'broker.port = {address.port}\n[[subscribe]]\ntopic = "bench"\n')
    messages = [json.dumps(each) + "\n" for each in _labelled(stream)]
    publish = ["mosquitto_pub", "-p", str(address.port), "-t", "bench", "-q", "1", "-l"]
    mosquitto = shutil.which("mosquitto", path=os.environ["PATH"] + ":/usr/sbin")
    with subprocess.Popen(
        [mosquitto, "-p", str(address.port)], stderr=subprocess.DEVNULL
    ) as broker:
        try:
            _wait_for(lambda: _is_listening(address))
            with running_node(default_model(stream), f"--mqtt={config}") as node:
                time.sleep(1)
                before = node.cpu_s()
                # In parts, since a broker drops what overflows its queue.
                for start in range(0, len(messages), 500):
                    lines = "".join(messages[start : start + 500])
                    subprocess.run(publish, input=lines, text=True, check=True)
                    _wait_for(lambda start=start: _status(node).samples >= start + 500)
                return node.cpu_s() - before
        finally:
            broker.kill()


def _restart(stream: Stream, _: Path) -> float:
    with running_node(default_model(stream)) as node:
        _fill(node, stream)
        node.kill()
        node.start()
        return node.cpu_s()


def _catch_up(stream: Stream, _: Path) -> float:
    model = default_model(stream)
    with running_node(model) as old:
        _fill(old, stream)
        _wait_for(lambda: not _status(old).settling)
        before = old.cpu_s()
        with running_node(model, f"--peer={old.address}", name="new") as new:
            _wait_for(lambda: _status(new).shared_digest == _status(old).shared_digest)
            return old.cpu_s() - before + new.cpu_s()


def _status(node: NodeProcess):
    return node.stub.GetStatus(StatusRequest(brief=True))


def _is_listening(address: tuple[str, int]) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(tuple(address)) == 0


def _wait_for(condition: Callable[[], bool], timeout_s: float = 120) -> None:
    deadline = time.monotonic() + timeout_s
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError
        time.sleep(0.05)


_JOBS: dict[str, Callable[[Stream, Path], float]] = {
    "`init`": _init,
    "`simulate`": _modelling("simulate"),
    "`demo`, 2 nodes": _modelling("demo", "--nodes=2"),
    "`feed`": partial(_with_node, "feed"),
    "`predict`": partial(_with_node, "predict"),
    "Embedded, batches": lambda stream, _: len(stream.batch) / learn_in_batches(stream).rows_per_s,
    "Embedded, rows": lambda stream, _: len(stream.batch) / learn_row_by_row(stream).rows_per_s,
    "Python client": _client,
    "gRPC, `consensus`": partial(_grpc, "consensus"),
    "gRPC, `omkl`": partial(_grpc, "omkl"),
    "gRPC, `halk`": partial(_grpc, "halk"),
    f"HTTP, {_HTTP_ROWS} rows a call": _http,
    "MQTT, one row a message": _mqtt,
    "Restart after `kill -9`": _restart,
    "Start and catch up": _catch_up,
}
