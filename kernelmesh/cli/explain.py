"""`kernelmesh explain`."""

import csv
import sys
from collections.abc import Iterator
from contextlib import redirect_stdout
from pathlib import Path

import click

from kernelmesh.cli.display import print_table
from kernelmesh.cli.plot_option import plot_option
from kernelmesh.cli.spreadsheet import as_text
from kernelmesh.cli.streaming import data_argument, open_chunks, reading_options, report_skipped
from kernelmesh.client import Client, Explanation
from kernelmesh.client.description import unless_revised
from kernelmesh.errors import InputError
from kernelmesh.explanations import ranked
from kernelmesh.member.attribution import Attribution, check_explainable
from kernelmesh.predictions import spelling
from kernelmesh.schema.schema import Schema
from kernelmesh.schema.values import printable
from kernelmesh.service.transports.address import Address
from kernelmesh.sim.effects import plot_effects
from kernelmesh.tables.reading import Dialect


@click.command("explain")
@data_argument(required=False)
@reading_options
@plot_option("each input's effect against its value")
def command(
    data: Path | None,
    dialect: Dialect,
    node: Address,
    tls: Path | None,
    retry: float,
    plot: Path | None,
) -> None:
    """Say which inputs matter, and how much each moved the prediction for each row of DATA.

    With DATA it prints CSV, in which `baseline`, the `effect_INPUT` columns and `local` add up to
    the prediction, or to its class's `probability`. The node learns nothing.
    """
    with Client(node, tls, retry_s=retry) as client:
        schema = client.schema()
        check_explainable(schema)
        if data is None:
            attribution = client.explain().attribution
            if client.schema() != schema:
                raise InputError("the fleet has just been revised; run the command again")
        elif parts := [*_explain_rows(client, schema, data, dialect)]:
            attribution = Attribution.join(parts)
        else:
            raise InputError("no row could be explained")
    with redirect_stdout(sys.stdout if data is None else sys.stderr):
        _print_importance(schema, attribution, "typical rows" if data is None else "these rows")
    if plot:
        plot_effects(schema, attribution, plot)


def _explain_rows(
    client: Client, schema: Schema, data: Path, dialect: Dialect
) -> Iterator[Attribution]:
    # Taken now, since a progress bar diverts sys.stdout to the terminal.
    output = sys.stdout
    writer = csv.writer(output, lineterminator="\n")
    chance = ["probability"] if schema.classes else []
    effects = [f"effect_{name}" for name in schema.names]
    header = ["prediction", *chance, "baseline", *effects, "local", "warnings"]
    with open_chunks(data, schema, dialect, False, show_progress=not output.isatty()) as chunks:
        for index, chunk in enumerate(chunks):
            # The header cannot follow a revision.
            explanations = client.explain(unless_revised(schema, chunk.encoded), skip_bad=True)
            report_skipped(chunk, explanations.rejections)
            if index == 0:
                writer.writerow(header)
            writer.writerows(_cells(each, len(header)) for each in explanations)
            output.flush()
            if len(explanations.rows):
                yield explanations.attribution


def _cells(row: Explanation, columns: int) -> list[object]:
    if row.prediction is None:
        return [None] * columns
    chance = [] if row.probability is None else [row.probability]
    prediction, warnings = as_text(spelling(row.prediction)), as_text("; ".join(row.warnings))
    return [prediction, *chance, row.baseline, *row.effects.values(), row.local, warnings]


def _print_importance(schema: Schema, attribution: Attribution, rows: str) -> None:
    importance = ranked(schema.names, attribution)
    total = sum(importance.values())
    if not total:
        click.echo("No input moves the prediction yet: the fleet needs labelled samples.")
        return
    table = ([printable(n), f"{size:.3g}", f"{size / total:.0%}"] for n, size in importance.items())
    print_table(["input", "mean effect", "share"], table)
    unit = "the predicted class's probability" if schema.classes else printable(schema.target)
    click.echo(f"The mean effect is how far an input moves {unit}, up or down, on {rows}.")
