"""`kernelmesh feed`."""

from pathlib import Path

import click

from kernelmesh.cli.streaming import open_chunks, report_skipped, streaming_options
from kernelmesh.client import Client
from kernelmesh.errors import InputError, KernelmeshError
from kernelmesh.service.transports.address import Address
from kernelmesh.tables.reading import Dialect


@click.command("feed")
@streaming_options
def command(data: Path, dialect: Dialect, node: Address, tls: Path | None, retry: float) -> None:
    """Send the labelled rows of DATA to a node, and print how many were accepted.

    DATA is CSV or JSON Lines, perhaps gzipped, and its columns match the model's by name. With -
    the rows of standard input are passed on as they come. A bad row is skipped, and reported with
    its line number. If the node restarts meanwhile, each row is still learned once.
    """
    accepted = learned = skipped = last_line = 0
    try:
        with (
            Client(node, tls, retry_s=retry) as client,
            open_chunks(data, client.schema(), dialect, labels=True) as chunks,
        ):
            for chunk in chunks:
                receipt = client.learn(chunk.encoded, skip_bad=True)
                report_skipped(chunk, receipt.rejections)
                accepted += receipt.accepted
                learned += receipt.learned
                skipped += len(receipt.rejections)
                last_line = max(chunk.lines, default=last_line)
    except KernelmeshError as error:
        if not last_line:
            raise
        raise KernelmeshError(
            f"{error}; the rows up to line {last_line} were dealt with"
        ) from error
    finally:
        if last_line:
            click.echo(f"accepted {accepted} rows ({learned} learned), skipped {skipped}")
    if not accepted:
        raise InputError("no row was accepted")
