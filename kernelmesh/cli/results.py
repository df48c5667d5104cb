"""How `simulate` and `demo` report."""

import csv
import io
from pathlib import Path
from typing import Any

import click
import numpy as np

from kernelmesh.arrays import Integers
from kernelmesh.cli.display import print_table
from kernelmesh.cli.spreadsheet import table_rows
from kernelmesh.errors import InputError
from kernelmesh.predictions import Predictions, keys, typed_classes
from kernelmesh.schema.schema import Job
from kernelmesh.service.storage.files import write_whole
from kernelmesh.sim.result import Result
from kernelmesh.sim.stream import Stream

# By the key of a figure: its heading, and its format unless it is an error.
_COLUMNS = {
    "error": ("error", None),
    "error_second_half": ("second\nhalf", None),
    "network_error_second_half": ("shared model,\nsecond half", None),
    "unlabelled_error": ("unlabelled\nsites", None),
    "absolute_error": ("absolute\nerror", ".4g"),
    "relative_error": ("relative\nerror", ".3f"),
    "coverage": ("90% interval\ncovers", ".1%"),
    "alarms": ("alarms", ","),
    "alarm_share": ("share of\nreadings", ".2%"),
    "payload_bits_per_sample": ("payload bits\nper sample", ",.1f"),
    "messages_per_node": ("messages\nper node", ",.0f"),
    "cpu_seconds": ("CPU\nseconds", ".1f"),
}


def format_error(error: float, stream: Stream) -> str:
    return f"{error:.2%}" if stream.schema.classes else f"{error:.4g}"


def print_results(results: dict[str, Result]) -> None:
    """One line for each result and output. The fleet's costs stand on the first of its lines."""
    lines: dict[str, dict[str, Any]] = {}
    for title, result in results.items():
        stream, whole = result.stream, result.summary()
        for output, scores in (result.scores() or {"": {}}).items():
            lines[f"{title} {output}".strip()], whole = whole | scores, {}
    shown = [key for key in _COLUMNS if any(key in line for line in lines.values())]
    if stream.schema.job != Job.FORECAST:
        shown = [key for key in shown if key != "coverage"]
    rows = [[title, *(_cell(line, key, stream) for key in shown)] for title, line in lines.items()]
    print_table(["", *(_COLUMNS[key][0] for key in shown)], rows)
    if stream.schema.job == Job.FORECAST:
        click.echo(
            "Errors are over the second half. Repeating the latest day has relative error 1."
        )
    elif stream.schema.job == Job.CALIBRATE:
        meaning = (
            "the share of wrong answers" if stream.schema.classes else "the mean squared error"
        )
        click.echo(f"Error is {meaning}, each row predicted before it was learned.")
    click.echo(f"A raw sample is {8 * stream.schema.raw_sample_bytes:,} bits as float32.")


def write_predictions(path: Path, result: Result, file_rows: Integers) -> None:
    """In the order of the file."""
    schema, order = result.stream.schema, np.argsort(file_rows)
    classes, header = typed_classes(schema.classes), keys(schema)
    predictions = Predictions(result.served[order], np.arange(len(order)), [], classes, schema)
    writer = csv.writer(text := io.StringIO(), lineterminator="\n")
    writer.writerow(["row", *header, "warnings"])
    for row, cells in zip(file_rows[order].tolist(), table_rows(predictions, header), strict=True):
        writer.writerow([row, *cells])
    try:
        write_whole(path, text.getvalue().encode())
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from error


def _cell(figures: dict[str, Any], key: str, stream: Stream) -> str:
    value, form = figures.get(key), _COLUMNS[key][1]
    if value is None:
        return ""
    return format(value, form) if form else format_error(value, stream)


def print_traffic(result: Result, subject: str = "Links") -> None:
    traffic = result.traffic
    if "airtime_seconds_per_sample" in traffic:
        click.echo(
            f"{subject} took {traffic['airtime_seconds_per_sample']:.2f} s of airtime per sample, "
            "with relays and repairs. Sending each raw sample once to a gateway in range would "
            f"take {traffic['raw_airtime_seconds_per_sample']:.2f} s."
        )
    elif traffic:
        click.echo(
            f"{subject} carried {traffic['wire_bytes_per_sample']:,.1f} bytes per sample, all "
            "overhead included. Each raw sample sent once on such a link would take "
            f"{traffic['raw_wire_bytes_per_sample']:,.0f}."
        )
