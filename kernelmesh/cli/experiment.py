"""What `simulate` and `demo` have in common: the stream that they run."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import timedelta
from pathlib import Path
from typing import NamedTuple

import click
import numpy as np

from kernelmesh.arrays import Integers
from kernelmesh.cli.job_options import job_options, read_for_job
from kernelmesh.cli.model_options import model_options, report_dataset
from kernelmesh.errors import InputError
from kernelmesh.limits import MAX_ORIGINS
from kernelmesh.schema.durations import parse_duration
from kernelmesh.schema.schema import Job
from kernelmesh.series.planning import Plan
from kernelmesh.series.steps import DAY_S
from kernelmesh.service.options import combine
from kernelmesh.sim.field import FIELD_DESCRIPTION, simulated_field
from kernelmesh.sim.sites import Sites
from kernelmesh.sim.stream import SPLITS, Stream, deal
from kernelmesh.sim.topology import TOPOLOGIES
from kernelmesh.tables.reading import DEFAULT_READING, Reading

_NODES, _FIELD_ROWS_PER_NODE = 20, 400
# A mesh's cost grows with the square of its size, and a node can serve many sites.
_MOST_SERIES_NODES = 50
_CALIBRATE = Plan()

dealing_options = combine(
    click.option(
        "--shuffle", type=click.IntRange(0), metavar="SEED", help="Shuffle the rows first."
    ),
    click.option("--limit", type=click.IntRange(1), metavar="N", help="Use only the first N rows."),
    click.option(
        "--split",
        type=click.Choice(SPLITS),
        default="round-robin",
        show_default=True,
        help="label and feature give each node a block of rows sorted by target or first input.",
    ),
)

experiment_options = combine(
    click.argument(
        "data", required=False, type=click.Path(exists=True, dir_okay=False, path_type=Path)
    ),
    job_options,
    model_options,
    click.option(
        "--nodes",
        type=click.IntRange(1, MAX_ORIGINS - 1),
        show_default=str(_NODES),
        help="How many nodes, unless --site says. A series' sites are shared among this many.",
    ),
    click.option(
        "--topology",
        type=click.Choice(TOPOLOGIES),
        default="mesh",
        show_default=True,
        help="mesh links every pair of nodes, and sparse gives each about four links. broadcast, "
        "fusion-udp and lora send datagrams.",
    ),
    dealing_options,
    click.option("--site", metavar="COL", help="Give each value of this column its own node."),
    click.option(
        "--position",
        metavar="LAT,LON",
        help="With --site: the columns that place each site, for halk.",
    ),
    click.option(
        "--unlabelled",
        multiple=True,
        metavar="SITE",
        help="Hide this site's labels from the fleet, and score it apart. Repeatable.",
    ),
    click.option(
        "--label-delay", metavar="24h|ROWS", help="Send each label this long after its row."
    ),
    click.option("--json", "as_json", is_flag=True, help="Print one JSON object and nothing else."),
)


class Experiment(NamedTuple):
    stream: Stream
    skipped: int
    source: str
    file_rows: Integers  # where each row of the stream stands among the file's data rows


def load_experiment(
    data: Path | None,
    target: str | Sequence[str] | None,
    *,
    plan: Plan = _CALIBRATE,
    reading: Reading = DEFAULT_READING,
    nodes: int | None = None,
    shuffle: int | None = None,
    limit: int | None = None,
    split: str = "round-robin",
    site: str | None = None,
    position: str | None = None,
    unlabelled: Sequence[str] = (),
    label_delay: str | None = None,
    every_row: bool = False,
) -> Experiment:
    """With `every_row`, rows that have no label are dealt too."""
    coordinates = position.split(",") if position else []
    faults = {
        "options that describe columns need a DATA file": not data
        and (target or reading != DEFAULT_READING or plan != _CALIBRATE or site or position),
        "--site and --split both say which node gets a row; give only one": site
        and split != "round-robin",
        "--position takes two column names, and needs --site": position
        and (not site or len(coordinates) != 2),
        "--unlabelled names a site, so it needs --site": unlabelled and not site,
        "--time and --shuffle both give the order; give only one": reading.time
        and shuffle is not None,
        "--step goes with --forecast here": plan.step and not plan.forecast,
        "a series has no labels, and stays whole and in order, so --forecast and --watch go with "
        "none of --shuffle, --split, --unlabelled and --label-delay": plan.is_series
        and (shuffle is not None or split != "round-robin" or unlabelled or label_delay),
    }
    if fault := next((words for words, is_so in faults.items() if is_so), None):
        raise click.UsageError(fault)
    delay = _read_delay(label_delay, reading)
    if data is None:
        nodes = nodes or _NODES
        field = simulated_field(limit or _FIELD_ROWS_PER_NODE * nodes, nodes)
        stream = deal(field.schema, field.batch, nodes, shuffle=shuffle, split=split)
        return Experiment(_delayed(stream, delay), 0, FIELD_DESCRIPTION, stream.sources)

    dataset = read_for_job(
        data,
        [target] if isinstance(target, str) else target or [],
        plan,
        reading,
        keep=[site, *coordinates] if site else [],
        site=site if plan.is_series else None,
        unlabelled=every_row,
    )
    report_dataset(dataset)
    sites = Sites(dataset, site) if site else None
    if sites and "" in sites.names:
        click.echo(f"note: rows whose {site!r} is empty count as a site of their own", err=True)
    schema, owners = dataset.schema, sites.of_rows if sites else None
    if not plan.is_series:
        # Here a label comes with its row or by its id, and a node has one site.
        schema = replace(schema, time="", step_s=0.0)
    elif sites:
        owners = sites.of_rows % (nodes or _MOST_SERIES_NODES)
    nodes = 1 if plan.is_series else nodes or _NODES
    stream = deal(
        schema, dataset.batch, nodes, shuffle=shuffle, limit=limit, split=split, sites=owners
    )
    if sites and coordinates:
        stream = replace(stream, positions=sites.positions(*coordinates))
    if sites and unlabelled:
        stream = replace(stream, hidden=np.isin(stream.owners, sites.numbers(unlabelled)))
    if schema.job == Job.CALIBRATE and np.isnan(stream.visible.labels).all():
        raise InputError("none of the rows that are dealt has a label for the fleet to learn from")
    skipped, rows = len(dataset.skipped), dataset.rows[stream.sources]
    return Experiment(_delayed(stream, delay), skipped, data.name, rows)


def _read_delay(text: str | None, reading: Reading) -> int | timedelta | None:
    """A number of rows, or a time."""
    if text is None or (text.isascii() and text.isdigit()):
        return None if text is None else int(text[:18])
    seconds = parse_duration(text)
    if not reading.time:
        raise click.UsageError("a --label-delay in time needs --time; or give a number of rows")
    return timedelta(seconds=min(seconds, timedelta.max.days * DAY_S))


def _delayed(stream: Stream, delay: int | timedelta | None) -> Stream:
    if not delay:
        return stream
    if isinstance(delay, int):
        return replace(stream, labels_due=np.arange(len(stream.batch)) + 1 + delay)
    times = stream.batch.times
    assert times is not None
    return replace(stream, labels_due=np.searchsorted(times, times + delay.total_seconds()))


def describe(experiment: Experiment, topology: str) -> str:
    stream = experiment.stream
    fleet = f"{stream.nodes} nodes, {topology}" if stream.nodes > 1 else "1 node"
    inputs = f"{len(stream.schema.predictors)} inputs, " * bool(stream.schema.target)
    return (
        f"{experiment.source}: {len(stream.batch):,} samples, {inputs}{stream.schema.purpose}; "
        f"{fleet}"
    )
