"""The set-up step and the feeder of docker-compose.yml.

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
from functools import lru_cache
from pathlib import Path
from typing import Any

import click
import grpc
import numpy as np

from kernelmesh.cli.experiment import load_experiment
from kernelmesh.cli.model_options import model_options
from kernelmesh.errors import InputError
from kernelmesh.lab.field import FIELD_DESCRIPTION, simulated_field
from kernelmesh.lab.stream import SPLITS, Stream
from kernelmesh.lab.topology import edges, node_names
from kernelmesh.learners.registry import DEFAULT_METHOD, live_method
from kernelmesh.mesh.names import CENTRE
from kernelmesh.model.batch import Batch
from kernelmesh.runtime.address import Address
from kernelmesh.runtime.authority import Authority
from kernelmesh.runtime.logs import Complaints, configure_logging
from kernelmesh.runtime.process import run_command
from kernelmesh.runtime.tls import Credentials
from kernelmesh.runtime.transport import explain, open_channel
from kernelmesh.v1.node_pb2 import Samples
from kernelmesh.v1.node_pb2_grpc import NodeStub

log = logging.getLogger("kernelmesh.feeder")

NODES = node_names(20)
FEEDER = "feeder"
GRPC_PORT, METRICS_PORT = 7070, 9464
_FIELD_ROWS_AT_ONCE = 256
_CALL_TIMEOUT_S = 30.0

# From a node's index and the number of rows that it has had, to its next row. Empty at the end.
Source = Callable[[int, int], Batch]


@click.group()
def command() -> None:
    """Prepare and feed the fleet of docker-compose.yml."""


@command.command()
@click.argument("fleet", type=click.Path(path_type=Path))
@click.argument("mounted_csv", type=click.Path(readable=False, path_type=Path))
@click.option("--csv", envvar="KM_CSV", help="The user's own name for MOUNTED_CSV, if any.")
@click.option("--target", envvar="KM_TARGET")
@click.option("--method", envvar="KM_METHOD", default=DEFAULT_METHOD)
@click.option("--fusion", envvar="KM_FUSION", type=click.IntRange(0, 1), default=0)
@model_options
@click.option("--shuffle", type=click.IntRange(0))
@click.option("--limit", type=click.IntRange(1))
@click.option("--split", type=click.Choice(SPLITS), default=SPLITS[0])
def setup(
    fleet: Path,
    mounted_csv: Path,
    csv: str | None,
    method: str,
    fusion: int,
    settings: dict[str, str],
    **reading: Any,
) -> None:
    """Fill each member's directory under FLEET for the chosen run."""
    if bool(csv) != bool(reading["target"]):
        raise InputError("set both KM_CSV and KM_TARGET, the column to predict, or neither")
    if not csv and (reading["shuffle"], reading["limit"], reading["split"]) != (
        None,
        None,
        SPLITS[0],
    ):
        raise InputError("--shuffle, --limit and --split need a file in KM_CSV")
    if csv and not (mounted_csv.is_file() and os.access(mounted_csv, os.R_OK)):
        raise InputError(f"{csv} must be a file that all may read; the containers are not root")
    chosen = live_method(method)
    if fusion and chosen.pooling is None:
        raise InputError(f"{method} shares no model, so it cannot use a fusion centre")
    data = mounted_csv if csv else None
    experiment = load_experiment(data, nodes=len(NODES), site=None, position=None, **reading)
    stream, source = experiment.stream, Path(csv).name if csv else FIELD_DESCRIPTION
    topology = "fusion" if fusion else "mesh"
    run = f"{'csv' if csv else 'simulated'}-{method}-{topology}-{_digest(stream, settings)}"
    _refuse_while_another_runs(fleet, run)

    original = fleet / "_models" / f"{run}.km"
    is_new = not original.exists()
    if is_new:
        _write(original, stream.build_model(chosen, settings).to_bytes())
    members = [*NODES, CENTRE] if fusion else NODES
    _enroll(fleet, members)
    _place_members(fleet, run, members, edges(topology, len(NODES)), original.read_bytes())
    _place_feeder(fleet / FEEDER, run, stream if csv else None)
    labels = {"run": run, "data": source}
    targets = [
        {"targets": [f"{name}:{METRICS_PORT}"], "labels": {"instance": name, **labels}}
        for name in members
    ]
    _write(fleet / "prometheus" / "targets.json", json.dumps(targets).encode())
    click.echo(f"{'Starting' if is_new else 'Resuming'} the run {run}, on {source}.")
    if others := sorted(path.stem for path in original.parent.glob("*.km") if path != original):
        click.echo(f"Also kept: {', '.join(others)}.")
    click.echo("The dashboard is at http://127.0.0.1:3000")


def _digest(stream: Stream, settings: Mapping[str, str]) -> str:
    digest = hashlib.sha256(repr(sorted(settings.items())).encode())
    digest.update(stream.schema.pack().SerializeToString())
    for array in (stream.batch.inputs, stream.batch.labels, stream.owners):
        digest.update(array.tobytes())
    return digest.hexdigest()[:8]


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
    """The file appears whole or not at all."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_suffix(".draft")
    with draft.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)


@command.command()
@click.option("--state", envvar="KERNELMESH_STATE", type=Path, required=True)
@click.option("--tls", envvar="KERNELMESH_TLS", type=Path, required=True)
@click.option("--rate", type=click.FloatRange(0, min_open=True), required=True)
def feed(state: Path, tls: Path, rate: float) -> None:
    """Send each node its rows, at most RATE a second, until they run out."""
    configure_logging("info")
    addresses = [Address(name, GRPC_PORT) for name in NODES]
    asyncio.run(feed_nodes(state, addresses, Credentials.load(tls), rate))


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


if __name__ == "__main__":
    run_command(lambda: command)
