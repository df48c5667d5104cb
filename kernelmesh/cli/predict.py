"""`kernelmesh predict`."""

import csv
import sys
from pathlib import Path

import click

from kernelmesh.cli.spreadsheet import table_rows
from kernelmesh.cli.streaming import open_chunks, report_skipped, streaming_options
from kernelmesh.client import Client
from kernelmesh.errors import InputError
from kernelmesh.predictions import keys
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
    nothing. A bad row is reported with its line number, and its cells are left empty. A fleet that
    forecasts has a prediction for each horizon, and one that watches has `score`, `alarm`, `input`.
    """
    # Taken now, since a progress bar diverts sys.stdout to the terminal.
    output = sys.stdout
    writer = csv.writer(output, lineterminator="\n")
    predicted = 0
    with Client(node, tls, retry_s=retry) as client:
        schema = client.schema()
        header = keys(schema, intervals=uncertainty and not schema.classes)
        header += [f"probability_{each}" for each in schema.classes if uncertainty]
        with open_chunks(
            data, schema, dialect, labels=False, show_progress=not output.isatty()
        ) as chunks:
            for index, chunk in enumerate(chunks):
                predictions = client.predict(chunk.encoded_for, skip_bad=True)
                report_skipped(chunk, predictions.rejections)
                if index == 0:
                    writer.writerow([*header, "warnings"])
                writer.writerows(table_rows(predictions, header))
                output.flush()
                predicted += len(predictions.rows)
    if not predicted:
        raise InputError("no row could be predicted")
