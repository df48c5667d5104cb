"""`kernelmesh predict`."""

import csv
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

import click

from kernelmesh.cli.spreadsheet import as_text
from kernelmesh.cli.streaming import open_chunks, report_skipped, streaming_options
from kernelmesh.client import Client, Prediction, Predictions
from kernelmesh.errors import InputError
from kernelmesh.service.transports.address import Address
from kernelmesh.tables.reading import Dialect


@click.command("predict")
@streaming_options
@click.option(
    "--uncertainty",
    is_flag=True,
    help="Add a 90% interval as `lower` and `upper`, or a `probability_CLASS` for each class.",
)
def command(
    data: Path, dialect: Dialect, node: Address, tls: Path | None, retry: float, uncertainty: bool
) -> None:
    """Ask a node to predict each row of DATA, and print CSV of `prediction` and `warnings`.

    DATA is CSV, JSON Lines, a workbook or Parquet, or - for standard input. The node learns
    nothing. A bad row is reported with its line number, and its cells are left empty.
    """
    # Taken now, since a progress bar diverts sys.stdout to the terminal.
    output = sys.stdout
    writer = csv.writer(output, lineterminator="\n")
    predicted = 0
    with Client(node, tls, retry_s=retry) as client:
        schema = client.schema()
        extras = [f"probability_{each}" for each in schema.classes] or ["lower", "upper"]
        header = ["prediction", *(extras if uncertainty else ()), "warnings"]
        with open_chunks(
            data, schema, dialect, labels=False, show_progress=not output.isatty()
        ) as chunks:
            for index, chunk in enumerate(chunks):
                predictions = client.predict(chunk.encoded, skip_bad=True)
                report_skipped(chunk, predictions.rejections)
                if index == 0:
                    writer.writerow(header)
                writer.writerows(_rows(predictions, schema.classes, len(header) - 2))
                output.flush()
                predicted += len(predictions.rows)
    if not predicted:
        raise InputError("no row could be predicted")


def _rows(predictions: Predictions, classes: Sequence[str], extras: int) -> Iterable[list[object]]:
    cells = dict(zip(predictions.classes, map(as_text, classes), strict=True))
    values = [each if each is None else cells.get(each, each) for each in predictions.values]
    for value, prediction in zip(values, predictions, strict=True):
        spread = (_uncertainty(prediction) if extras else []) or [None] * extras
        yield [value, *spread, as_text("; ".join(prediction.warnings))]


def _uncertainty(prediction: Prediction) -> Sequence[float | None]:
    return prediction.interval or [*(prediction.probabilities or {}).values()]
