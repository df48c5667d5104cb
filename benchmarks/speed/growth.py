"""Every command and interface, on a usual stream and on ten times its rows, inputs and classes.

Each figure is microseconds of CPU per row in kernelmesh's own processes, start-up included for
commands, so a job that grows no faster than its stream costs the same or less on more rows.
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
from benchmarks.speed.fleet import resident_bytes
from benchmarks.speed.in_process import learn_in_batches, learn_row_by_row
from benchmarks.speed.one_node import NodeProcess, running_node
from benchmarks.speed.report import heading, row
from kernelmesh.client import Client
from kernelmesh.sim.ports import free_address
from kernelmesh.sim.stream import Stream
from kernelmesh.v1.node_pb2 import Samples, StatusRequest

_ROWS, _INPUTS, _CLASSES = 1000, 10, 2
_HTTP_ROWS = 100


def every_interface() -> None:
    usual = f"{_ROWS:,} rows, {_INPUTS} inputs, {_CLASSES} classes"
    streams = {
        usual: synthetic(_ROWS, _INPUTS, _CLASSES),
        "Ten times the rows": synthetic(10 * _ROWS, _INPUTS, _CLASSES),
        "The inputs": synthetic(_ROWS, 10 * _INPUTS, _CLASSES),
        "The classes": synthetic(_ROWS, _INPUTS, 10 * _CLASSES),
    }
    heading("Growth: CPU µs per row", "", *streams)
    with tempfile.TemporaryDirectory() as directory:
        cases = [
            (stream, _write_table(stream, Path(directory, f"{index}.csv")))
            for index, stream in enumerate(streams.values())
        ]
        for title, job in _JOBS.items():
            row(title, *(1e6 * job(stream, table) / len(stream.batch) for stream, table in cases))
    row("A node's MB at the end", *map(_node_mb, streams.values()))


def _node_mb(stream: Stream) -> float:
    with running_node(default_model(stream)) as node:
        _fill(node, stream)
        return resident_bytes(node.process.pid) / 1e6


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
    for _ in node.stub.LearnStream(Samples(packed=part.pack()) for part in batches(stream)):
        pass


def _grpc(stream: Stream, _: Path) -> float:
    with running_node(default_model(stream)) as node:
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
    "`feed`": partial(_with_node, "feed"),
    "`predict`": partial(_with_node, "predict"),
    "Embedded, batches": lambda stream, _: len(stream.batch) / learn_in_batches(stream).rows_per_s,
    "Embedded, rows": lambda stream, _: len(stream.batch) / learn_row_by_row(stream).rows_per_s,
    "Python client": _client,
    "gRPC": _grpc,
    f"HTTP, {_HTTP_ROWS} rows a call": _http,
    "MQTT, one row a message": _mqtt,
    "Restart after `kill -9`": _restart,
    "Start and catch up": _catch_up,
}
