"""`kernelmesh demo`."""

import asyncio
import json
import signal
from typing import Any

import click

from kernelmesh.cli.display import progress_bar
from kernelmesh.cli.experiment import (
    describe,
    experiment_options,
    load_experiment,
)
from kernelmesh.cli.job_options import method_for
from kernelmesh.cli.model_options import live_method_option
from kernelmesh.cli.results import format_error, print_results, print_traffic
from kernelmesh.errors import InputError
from kernelmesh.learners.base import Method
from kernelmesh.learners.registry import DEFAULT_METHOD, live_method
from kernelmesh.series.planning import Plan
from kernelmesh.service.process import require_posix
from kernelmesh.sim.live import LiveResult, run_live
from kernelmesh.sim.ports import free_address
from kernelmesh.sim.stream import Stream
from kernelmesh.v1.node_pb2 import Status
from kernelmesh_research import contenders

# Each node is a process of about 60 MB.
_MAX_NODES = 250


@click.command("demo")
@experiment_options
@live_method_option
@click.option("--keep", is_flag=True, help="Leave the fleet and its page up until Ctrl-C.")
def command(
    targets: tuple[str, ...],
    plan: Plan,
    method: str,
    settings: dict[str, str],
    topology: str,
    as_json: bool,
    keep: bool,
    **options: Any,
) -> None:
    """Start a fleet of real node processes on this machine, and feed it the rows of DATA.

    Without DATA, the rows come from a simulated field of sensors. Nothing is left behind.
    """
    require_posix("demo, unlike simulate,")
    if topology == "lora":
        raise InputError("demo has no radio; use `kernelmesh simulate --topology lora`")
    chosen = live_method(method_for(plan, method))
    contenders.check(chosen, settings, topology)
    experiment = load_experiment(target=targets, plan=plan, **options)
    stream = experiment.stream
    if stream.nodes > _MAX_NODES:
        raise InputError(f"demo starts at most {_MAX_NODES} nodes; use `kernelmesh simulate`")
    click.echo(describe(experiment, topology), err=as_json)
    live = _run(stream, chosen, settings, topology, keep)
    if as_json:
        summary = live.result.summary(experiment.skipped) | {
            "shared_digests": sorted(live.shared_digests),
        }
        click.echo(json.dumps(summary))
        return

    alone = contenders.run("local", stream, settings if method == DEFAULT_METHOD else {})
    alone_title = "nodes alone" if method == DEFAULT_METHOD else f"{DEFAULT_METHOD} alone"
    print_results({"fleet": live.result, alone_title: alone})
    print_traffic(live.result)
    if chosen.pooling:
        click.echo(f"Shared models held at the end: {', '.join(sorted(live.shared_digests))}.")


def _run(
    stream: Stream, method: Method, settings: dict[str, str], topology: str, keep: bool
) -> LiveResult:
    model = stream.build_model(method, settings)
    # Unwind as on Ctrl-C, so that the nodes and their files go too.
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's & has it ignored
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: signal.raise_signal(signal.SIGINT))
    page, until = free_address(), "Ctrl-C" if keep else "the run ends; --keep leaves it up"
    click.echo(f"Once the nodes are up, watch them at http://{page} until {until}.", err=True)
    with progress_bar(len(stream.batch)) as show:
        show(0, f"starting {stream.nodes} nodes")

        def after_round(dealt: int, statuses: list[Status]) -> None:
            bits = sum(status.payload_bits for status in statuses) / dealt
            words, labels = f"{bits:,.1f} bits per sample", sum(each.samples for each in statuses)
            if labels and stream.schema.has_one_prediction:
                error = sum(status.loss for status in statuses) / labels
                words = f"error {format_error(error, stream)}, {words}"
            show(dealt, words)

        return asyncio.run(run_live(stream, method, model, topology, after_round, page, keep))
