"""What `simulate` and `demo` have in common: the stream that they run, and how they report."""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import click

from kernelmesh.cli.display import print_table
from kernelmesh.cli.model_options import model_options, read_dataset, report_dataset
from kernelmesh.limits import MAX_ORIGINS
from kernelmesh.service.options import combine
from kernelmesh.sim.field import FIELD_DESCRIPTION, simulated_field
from kernelmesh.sim.result import Result
from kernelmesh.sim.sites import Sites
from kernelmesh.sim.stream import SPLITS, Stream, deal
from kernelmesh.sim.topology import TOPOLOGIES
from kernelmesh.tables.reading import DEFAULT_READING, Reading

_FIELD_ROWS_PER_NODE = 400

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
    dealing_options,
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
    *,
    reading: Reading = DEFAULT_READING,
    nodes: int = 20,
    shuffle: int | None = None,
    limit: int | None = None,
    split: str = "round-robin",
    site: str | None = None,
    position: str | None = None,
) -> Experiment:
    if data is None:
        if target or reading != DEFAULT_READING or site or position:
            raise click.UsageError("options that describe columns need a DATA file")
        field = simulated_field(limit or _FIELD_ROWS_PER_NODE * nodes, nodes)
        stream = deal(field.schema, field.batch, nodes, shuffle=shuffle, split=split)
        return Experiment(stream, 0, FIELD_DESCRIPTION)
    if site and split != "round-robin":
        raise click.UsageError("--site and --split both say which node gets a row; give only one")
    coordinates = position.split(",") if position else []
    if position and (not site or len(coordinates) != 2):
        raise click.UsageError("--position takes two column names, and needs --site")

    keep = [site, *coordinates] if site else []
    dataset = read_dataset(data, target, reading, keep=keep)
    report_dataset(dataset)
    sites = Sites(dataset, site) if site else None
    if sites and "" in sites.names:
        click.echo(f"note: rows whose {site!r} is empty get a node of their own", err=True)
    stream = deal(
        dataset.schema,
        dataset.batch,
        nodes,
        shuffle=shuffle,
        limit=limit,
        split=split,
        sites=sites.of_rows if sites else None,
    )
    if sites and coordinates:
        stream = replace(stream, positions=sites.positions(*coordinates))
    return Experiment(stream, len(dataset.skipped), data.name)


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
    click.echo(f"A raw sample is {8 * stream.schema.raw_sample_bytes:,} bits as float32.")
