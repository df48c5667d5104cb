"""The set-up step and the feeder that docker-compose.yml runs. Not listed under `kernelmesh`."""

import asyncio
import os
from pathlib import Path
from typing import Any

import click

from kernelmesh.cli.experiment import dealing_options, load_experiment
from kernelmesh.cli.model_options import model_options
from kernelmesh.errors import InputError
from kernelmesh.learners.registry import DEFAULT_METHOD, live_method
from kernelmesh.service.observe.logs import configure_logging
from kernelmesh.service.process import run_command
from kernelmesh.service.transports.address import Address
from kernelmesh.sim.compose import GRPC_PORT, NODES
from kernelmesh.sim.compose.feeder import feed_nodes
from kernelmesh.sim.compose.setup import Run, prepare
from kernelmesh.sim.stream import SPLITS
from kernelmesh_research import contenders

_TOPOLOGIES = (("mesh", "broadcast"), ("fusion", "fusion-udp"))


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
@click.option("--broadcast", envvar="KM_BROADCAST", type=click.IntRange(0, 1), default=0)
@model_options
@dealing_options
def setup(
    fleet: Path,
    mounted_csv: Path,
    csv: str | None,
    method: str,
    fusion: int,
    broadcast: int,
    settings: dict[str, str],
    **reading: Any,
) -> None:
    """Fill each member's directory under FLEET for the chosen run."""
    if bool(csv) != bool(reading["target"]):
        raise InputError("set both KM_CSV and KM_TARGET, the column to predict, or neither")
    deals = reading["shuffle"] is not None or reading["limit"] or reading["split"] != SPLITS[0]
    if deals and not csv:
        raise InputError("--shuffle, --limit and --split need a file in KM_CSV")
    if csv and not (mounted_csv.is_file() and os.access(mounted_csv, os.R_OK)):
        raise InputError(f"{csv} must be a file that all may read; the containers are not root")
    chosen, topology = live_method(method), _TOPOLOGIES[fusion][broadcast]
    contenders.check(chosen, settings, topology)

    data = mounted_csv if csv else None
    stream = load_experiment(data, nodes=len(NODES), **reading).stream
    run = Run(stream, Path(csv or "").name, chosen, settings, topology)
    earlier = prepare(fleet, run)
    click.echo(f"{'Resuming' if run.name in earlier else 'Starting'} {run.name}: {run.source}")
    if others := [name for name in earlier if name != run.name]:
        click.echo(f"Also kept: {', '.join(others)}")
    click.echo("The dashboard is at http://127.0.0.1:3000")


@command.command()
@click.option("--state", envvar="KERNELMESH_STATE", type=Path, required=True)
@click.option("--tls", envvar="KERNELMESH_TLS", type=Path, required=True)
@click.option("--rate", type=click.FloatRange(0, min_open=True), required=True)
def feed(state: Path, tls: Path, rate: float) -> None:
    """Send each node its rows, at most RATE a second, until they run out."""
    configure_logging("info")
    addresses = [Address(name, GRPC_PORT) for name in NODES]
    asyncio.run(feed_nodes(state, addresses, tls, rate))


if __name__ == "__main__":
    run_command(lambda: command)
