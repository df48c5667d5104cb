"""`kernelmesh predict`."""

import csv
import re
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

import click

from kernelmesh.cli.streaming import open_chunks, report_skipped, streaming_options
from kernelmesh.client import Client, Prediction, Predictions
from kernelmesh.errors import InputError
from kernelmesh.service.transports.address import Address
from kernelmesh.tables.reading import Dialect

_FORMULA = re.compile(r"[\t\r]|\s*[=+\-@＝＋－＠].", re.DOTALL)
_NUMBER = re.compile(r"[+-](\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?")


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
    """Ask a node to predict each row of DATA, and print CSV with the column `prediction`.

    DATA is CSV or JSON Lines, perhaps gzipped, or - for standard input. The node learns nothing.
    A bad row is reported with its line number, and its cell is left empty.
    """
    # Taken now, since a progress bar diverts sys.stdout to the terminal.
    output = sys.stdout
    writer = csv.writer(output, lineterminator="\n")
    predicted = 0
    with Client(node, tls, retry_s=retry) as client:
        schema = client.schema()
        extras = [f"probability_{each}" for each in schema.classes] or ["lower", "upper"]
        header = ["prediction", *(extras if uncertainty else ())]
        with open_chunks(
            data, schema, dialect, labels=False, show_progress=not output.isatty()
        ) as chunks:
            for index, chunk in enumerate(chunks):
                predictions = client.predict(chunk.encoded, skip_bad=True)
                report_skipped(chunk, predictions.rejections)
                if index == 0:
                    writer.writerow(header)
                writer.writerows(_rows(predictions, schema.classes, len(header) - 1))
                output.flush()
                predicted += len(predictions.rows)
    if not predicted:
        raise InputError("no row could be predicted")


def _rows(predictions: Predictions, classes: Sequence[str], extras: int) -> Iterable[list[object]]:
    cells = dict(zip(predictions.classes, map(_as_text, classes), strict=True))
    values = [each if each is None else cells.get(each, each) for each in predictions.values]
    if not extras:
        return ([value] for value in values)
    pairs = zip(values, map(_uncertainty, predictions), strict=True)
    return ([value, *(spread or [None] * extras)] for value, spread in pairs)


def _uncertainty(prediction: Prediction) -> Sequence[float | None]:
    return prediction.interval or [*(prediction.probabilities or {}).values()]


def _as_text(label: str) -> str:
    """Keep a spreadsheet from running a class's name as a formula."""
    return f"'{label}" if _FORMULA.match(label) and not _NUMBER.fullmatch(label) else label
