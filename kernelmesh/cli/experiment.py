"""What `simulate` and `demo` have in common: the stream that they run, and how they report."""

import math
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import click
import numpy as np

from kernelmesh.arrays import Integers
from kernelmesh.cli.display import print_table, progress_bar
from kernelmesh.cli.model_options import model_options, report_dataset
from kernelmesh.errors import InputError
from kernelmesh.lab.field import FIELD_DESCRIPTION, simulated_field
from kernelmesh.lab.result import Result
from kernelmesh.lab.stream import SPLITS, Stream, deal
from kernelmesh.lab.topology import TOPOLOGIES
from kernelmesh.limits import MAX_ORIGINS
from kernelmesh.model.values import Values, check_position, fold, show, show_all
from kernelmesh.runtime.options import combine
from kernelmesh.tables.dataset import load_dataset

_FIELD_ROWS_PER_NODE = 400

experiment_options = combine(
    click.argument(
        "data", required=False, type=click.Path(exists=True, dir_okay=False, path_type=Path)
    ),
    click.option("--target", metavar="COL", help="The column to predict."),
    model_options,
    click.option(
        "--nodes",
        type=click.IntRange(1, MAX_ORIGINS - 1),
        default=20,
        show_default=True,
        help="How many nodes, unless --site says.",
    ),
    click.option(
        "--topology",
        type=click.Choice(TOPOLOGIES),
        default="mesh",
        show_default=True,
        help="mesh links every pair of nodes, and sparse gives each about four links.",
    ),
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
    click.option("--site", metavar="COL", help="Give each value of this column its own node."),
    click.option(
        "--position",
        metavar="LAT,LON",
        help="With --site: the columns that place each site, for halk.",
    ),
    click.option("--json", "as_json", is_flag=True, help="Print one JSON object and nothing else."),
)


class Experiment(NamedTuple):
    stream: Stream
    skipped: int
    source: str


def load_experiment(
    data: Path | None,
    target: str | None,
    ignore: tuple[str, ...],
    missing: tuple[str, ...],
    task: str | None,
    nodes: int,
    shuffle: int | None,
    limit: int | None,
    split: str,
    site: str | None,
    position: str | None,
) -> Experiment:
    if data is None:
        if target or ignore or missing or task or site or position:
            raise click.UsageError("options that describe columns need a DATA file")
        field = simulated_field(limit or _FIELD_ROWS_PER_NODE * nodes, nodes)
        stream = deal(field.schema, field.batch, nodes, shuffle=shuffle, split=split)
        return Experiment(stream, 0, FIELD_DESCRIPTION)
    if target is None:
        raise click.UsageError("name the column to predict with --target")
    if site and split != "round-robin":
        raise click.UsageError("--site and --split both say which node gets a row; give only one")
    coordinates = position.split(",") if position else []
    if position and (not site or len(coordinates) != 2):
        raise click.UsageError("--position takes two column names, and needs --site")

    keep = [site, *coordinates] if site else []
    with progress_bar(1) as advance:
        dataset = load_dataset(
            data,
            target,
            ignore=ignore,
            missing=missing,
            task=task,
            keep=keep,
            on_progress=lambda done: advance(done, "reading"),
        )
    report_dataset(dataset)
    sites = _number_sites(site, dataset.kept[site]) if site else None
    stream = deal(
        dataset.schema, dataset.batch, nodes, shuffle=shuffle, limit=limit, split=split, sites=sites
    )
    if site and coordinates:
        names, values = dataset.kept[site], Values(missing)
        degrees = [_degrees(each, dataset.kept[each], names, values) for each in coordinates]
        stream = replace(stream, positions=tuple(map(check_position, *degrees)))
    return Experiment(stream, len(dataset.skipped), data.name)


def _number_sites(column: str, cells: list[str]) -> Integers:
    """As with categories, `Roof` and `roof` are one site."""
    folded = {cell: fold(cell) for cell in dict.fromkeys(cells)}
    numbers = {name: number for number, name in enumerate(dict.fromkeys(folded.values()))}
    if len(numbers) >= MAX_ORIGINS:
        raise InputError(
            f"{column} has {len(numbers):,} values, and a fleet has under {MAX_ORIGINS:,} nodes"
        )
    if "" in numbers:
        click.echo(f"note: rows whose {column!r} is empty get a node of their own", err=True)
    return np.array([numbers[folded[cell]] for cell in cells])


def _degrees(column: str, cells: list[str], sites: list[str], values: Values) -> list[float]:
    """The first value that each site has in a column, in the order that numbers the sites."""
    found = dict.fromkeys(map(fold, dict.fromkeys(sites)), math.nan)
    for site, cell in dict.fromkeys(zip(sites, cells, strict=True)):
        try:
            if math.isnan(found[fold(site)]):
                found[fold(site)] = values.number(cell)
        except ValueError as error:
            raise InputError(f"--position: {column!r} is {show(cell)}, which {error}") from None
    if lacking := [site for site, number in found.items() if math.isnan(number)]:
        raise InputError(f"--position: {column!r} has no value for {show_all(lacking)}")
    return list(found.values())


def describe(experiment: Experiment, topology: str) -> str:
    stream = experiment.stream
    fleet = f"{stream.nodes} nodes, {topology}" if stream.nodes > 1 else "1 node"
    return (
        f"{experiment.source}: {len(stream.batch):,} samples, {len(stream.schema.inputs)} inputs, "
        f"{stream.schema.task} of {stream.schema.target}; {fleet}"
    )


def format_error(error: float, stream: Stream) -> str:
    return f"{error:.2%}" if stream.schema.classes else f"{error:.4g}"


def print_results(results: dict[str, Result]) -> None:
    rows = []
    for title, result in results.items():
        stream, summary = result.stream, result.summary()
        errors = ("error", "error_second_half", "network_error_second_half")
        rows.append(
            [
                title,
                *(format_error(float(summary[key]), stream) for key in errors),
                f"{summary['payload_bits_per_sample']:,.1f}",
                f"{summary['messages_per_node']:,.0f}",
                f"{summary['cpu_seconds']:.1f}",
            ]
        )
    headings = ["", "error", "second\nhalf", "shared model,\nsecond half"]
    print_table([*headings, "payload bits\nper sample", "messages\nper node", "CPU\nseconds"], rows)
    meaning = "the share of wrong answers" if stream.schema.classes else "the mean squared error"
    click.echo(f"Error is {meaning}, each row predicted before it was learned.")
    click.echo(f"A raw sample is {32 * (len(stream.schema.inputs) + 1):,} bits as float32.")
