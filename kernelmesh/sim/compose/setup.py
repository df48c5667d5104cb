"""Fills each member's volume before the fleet starts.

Each choice of data, method and topology is a *run*, with its own directory in every member's
volume. So switching deletes nothing, and switching back carries on where that run stopped.
"""

import fcntl
import hashlib
import json
import os
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from kernelmesh.errors import InputError
from kernelmesh.learners.base import Method
from kernelmesh.replication.ledger.names import CENTRE
from kernelmesh.service.security.authority import Authority
from kernelmesh.service.storage.files import write_whole
from kernelmesh.service.transports.datagrams.udp import DEFAULT_GROUP
from kernelmesh.sim.compose import ADMIN, FEEDER, GRPC_PORT, METRICS_PORT, NODES
from kernelmesh.sim.compose.feeder import store_rows
from kernelmesh.sim.field import FIELD_DESCRIPTION
from kernelmesh.sim.stream import Stream
from kernelmesh.sim.topology import WITH_CENTRE, edges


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
    members = [*NODES, CENTRE] if run.topology in WITH_CENTRE else NODES
    _enroll(fleet, members)
    _place_members(fleet, run.name, members, run.topology, model.read_bytes())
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
    roles = dict.fromkeys(members, "node") | {FEEDER: "feeder", ADMIN: "admin"}
    for name, role in roles.items():
        if authority.is_enrolled(name):
            authority.give_fleet_key(name, role)
        else:
            authority.enroll(name, role)


def _place_members(fleet: Path, run: str, members: list[str], topology: str, model: bytes) -> None:
    links = edges(topology, len(NODES))
    for index, name in enumerate(members):
        _write(fleet / name / "runs" / run / "model.km", model)
        options = {"NAME": name, "MODEL": f"runs/{run}/model.km", "STATE": f"runs/{run}/state"}
        peers = ",".join(f"{members[b]}:{GRPC_PORT}" for a, b in links if a == index)
        if topology == "broadcast":
            options["BROADCAST"] = DEFAULT_GROUP
        elif topology == "fusion-udp" and name == CENTRE:
            options["LISTEN_UDP"] = f"0.0.0.0:{GRPC_PORT}"
        else:
            options[{"fusion": "FUSION", "fusion-udp": "FUSION_UDP"}.get(topology, "PEER")] = peers
        _write_options(fleet / name, options)


def _place_feeder(home: Path, run: str, stream: Stream | None) -> None:
    directory = home / "runs" / run
    directory.mkdir(parents=True, exist_ok=True)
    if stream:
        store_rows(directory, stream)
    _write_options(home, {"STATE": f"runs/{run}"})


def _write_options(home: Path, options: Mapping[str, str]) -> None:
    lines = [f"KERNELMESH_{key}={value}\n" for key, value in options.items() if value]
    _write(home / "run.env", "".join(lines).encode())


def _write(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    write_whole(path, content)
