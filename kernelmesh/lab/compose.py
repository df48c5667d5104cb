"""Preparing and feeding the fleet of docker-compose.yml.

Each choice of data, method and topology is a *run*, with its own directory in every member's
volume. So switching deletes nothing, and switching back carries on where that run stopped.
"""

import asyncio
import fcntl
import hashlib
import json
import logging
import os
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path

import grpc
import numpy as np

from kernelmesh.errors import InputError
from kernelmesh.lab.field import FIELD_DESCRIPTION, simulated_field
from kernelmesh.lab.stream import Stream
from kernelmesh.lab.topology import edges, node_names
from kernelmesh.learners.base import Method
from kernelmesh.mesh.names import CENTRE
from kernelmesh.model.batch import Batch
from kernelmesh.runtime.address import Address
from kernelmesh.runtime.authority import Authority
from kernelmesh.runtime.files import write_whole
from kernelmesh.runtime.logs import Complaints
from kernelmesh.runtime.tls import Credentials
from kernelmesh.runtime.transport import explain, open_channel
from kernelmesh.v1.node_pb2 import Samples
from kernelmesh.v1.node_pb2_grpc import NodeStub

log = logging.getLogger(__name__)

NODES = node_names(20)
FEEDER = "feeder"
GRPC_PORT, METRICS_PORT = 7070, 9464
_FIELD_ROWS_AT_ONCE = 256
_CALL_TIMEOUT_S = 30.0

# From a node's index and the number of rows that it has had, to its next row. Empty at the end.
Source = Callable[[int, int], Batch]


@dataclass(frozen=True)
class Run:
    stream: Stream
    file: str  # that the stream came from. With none, it is the start of the simulated field.
    method: Method
    settings: Mapping[str, str]
    topology: str

    @property
    def source(self) -> str:
        return self.file or FIELD_DESCRIPTION

    @cached_property
    def name(self) -> str:
        stream = self.stream
        digest = hashlib.sha256(repr(sorted(self.settings.items())).encode())
        digest.update(stream.schema.pack().SerializeToString())
        for array in (stream.batch.inputs, stream.batch.labels, stream.owners):
            digest.update(array.tobytes())
        data = "csv" if self.file else "simulated"
        return f"{data}-{self.method.name}-{self.topology}-{digest.hexdigest()[:8]}"


def prepare(fleet: Path, run: Run) -> list[str]:
    """Point each member's directory under `fleet` at the run. Returns the runs that were there."""
    _refuse_while_another_runs(fleet, run.name)
    model = fleet / "_models" / f"{run.name}.km"
    earlier = sorted(path.stem for path in model.parent.glob("*.km"))
    if not model.exists():
        _write(model, run.stream.build_model(run.method, run.settings).to_bytes())
    members = [*NODES, CENTRE] if run.topology == "fusion" else NODES
    _enroll(fleet, members)
    _place_members(fleet, run.name, members, edges(run.topology, len(NODES)), model.read_bytes())
    _place_feeder(fleet / FEEDER, run.name, run.stream if run.file else None)
    # With the run as a label, Prometheus does not take a switch for a jump in the counters.
    labels = {"run": run.name, "data": run.source}
    targets = [
        {"targets": [f"{name}:{METRICS_PORT}"], "labels": {"instance": name, **labels}}
        for name in members
    ]
    _write(fleet / "prometheus" / "targets.json", json.dumps(targets).encode())
    return earlier


def _refuse_while_another_runs(fleet: Path, run: str) -> None:
    """Compose restarts the members when a switch changes, but not when the file's contents do."""
    for state in fleet.glob("*/runs/*/state"):
        if state.parent.name == run:
            continue
        descriptor = os.open(state, os.O_RDONLY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(
                f"the run {state.parent.name} is still going, on other data or switches; "
                "`docker compose down` stops it and keeps its state"
            ) from None
        finally:
            os.close(descriptor)


def _enroll(fleet: Path, members: list[str]) -> None:
    authority = Authority(fleet)
    for name in (*members, FEEDER):
        if not authority.is_enrolled(name):
            authority.enroll(name, "feeder" if name == FEEDER else "node")


def _place_members(
    fleet: Path, run: str, members: list[str], links: list[tuple[int, int]], model: bytes
) -> None:
    flag = "FUSION" if CENTRE in members else "PEER"
    for index, name in enumerate(members):
        _write(fleet / name / "runs" / run / "model.km", model)
        options = {"NAME": name, "MODEL": f"runs/{run}/model.km", "STATE": f"runs/{run}/state"}
        options[flag] = ",".join(f"{members[b]}:{GRPC_PORT}" for a, b in links if a == index)
        _write_options(fleet / name, options)


def _place_feeder(home: Path, run: str, stream: Stream | None) -> None:
    directory = home / "runs" / run
    directory.mkdir(parents=True, exist_ok=True)
    if stream and not (directory / "rows.npz").exists():
        draft, batch = directory / "draft.npz", stream.batch
        np.savez(draft, inputs=batch.inputs, labels=batch.labels, owners=stream.owners)
        draft.replace(directory / "rows.npz")
    _write_options(home, {"STATE": f"runs/{run}"})


def _write_options(home: Path, options: Mapping[str, str]) -> None:
    lines = [f"KERNELMESH_{key}={value}\n" for key, value in options.items() if value]
    _write(home / "run.env", "".join(lines).encode())


def _write(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    write_whole(path, content)


async def feed_nodes(state: Path, nodes: list[Address], tls: Credentials, rate: float) -> None:
    rows, progress = state / "rows.npz", state / "fed.json"
    source = _stored_rows(rows) if rows.exists() else simulated_row
    fed: list[int] = json.loads(progress.read_text()) if progress.exists() else [0] * len(nodes)
    complaints = Complaints(log)

    async def feed_node(node: int) -> None:
        async with open_channel(nodes[node], tls) as channel:
            stub = NodeStub(channel)
            await asyncio.sleep(node / len(nodes) / rate)
            while row := source(node, fed[node]):
                due = time.monotonic() + 1 / rate
                # The saved progress lags, and a node knows by its number a row that it has had.
                message = Samples(packed=row.pack(), producer=FEEDER, sequence=fed[node] + 1)
                try:
                    await stub.Learn(message, timeout=_CALL_TIMEOUT_S, wait_for_ready=True)
                    fed[node] += 1
                except grpc.RpcError as error:
                    cause = explain(error, secure=True)
                    complaints.warn(str(node), f"Cannot feed {nodes[node]}: {cause}. Retrying.")
                    due += 1
                await asyncio.sleep(due - time.monotonic())

    log.info("Feeding %s.", "the file's rows" if rows.exists() else FIELD_DESCRIPTION)
    feeding = asyncio.gather(*map(feed_node, range(len(nodes))))
    while not feeding.done():
        await asyncio.wait([feeding], timeout=2)
        _write(progress, json.dumps(fed).encode())
    feeding.result()
    log.info("All %d rows have been fed. The nodes keep running.", sum(fed))


def _stored_rows(path: Path) -> Source:
    with np.load(path) as arrays:
        batch, owners = Batch(arrays["inputs"], arrays["labels"]), arrays["owners"]
    shares = [batch[np.flatnonzero(owners == node)] for node in range(len(NODES))]
    return lambda node, count: shares[node][count : count + 1]


def simulated_row(node: int, count: int) -> Batch:
    seed, turn = divmod(count, _FIELD_ROWS_AT_ONCE)
    row = turn * len(NODES) + node
    return _field(seed)[row : row + 1]


@lru_cache(2 * len(NODES))
def _field(seed: int) -> Batch:
    return simulated_field(_FIELD_ROWS_AT_ONCE * len(NODES), len(NODES), seed).batch
