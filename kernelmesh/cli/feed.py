"""`kernelmesh feed`."""

from collections import Counter
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import click
import numpy as np

from kernelmesh.cli.resume import Fingerprint, Place, find_place
from kernelmesh.cli.streaming import open_chunks, report_skipped, streaming_options
from kernelmesh.client import Client, Receipt
from kernelmesh.client.description import unless_revised
from kernelmesh.client.session import rows_per_message
from kernelmesh.errors import InputError, KernelmeshError, RevisedError
from kernelmesh.schema.encoding import Encoded
from kernelmesh.schema.schema import Schema
from kernelmesh.service.transports.address import Address
from kernelmesh.tables.reading import Dialect
from kernelmesh.tables.rows import Chunk, read_rows

_UNVERIFIED = "note: the node has forgotten its oldest feeds, and cannot tell if this was one"


@click.command("feed")
@streaming_options
@click.option(
    "--again", is_flag=True, help="Also learn the rows that the node has been fed before."
)
def command(
    data: Path, dialect: Dialect, node: Address, tls: Path | None, retry: float, again: bool
) -> None:
    """Send the rows of DATA to a node, and print how many were accepted.

    DATA is CSV, JSON Lines, a workbook or Parquet, and its columns match the model's by name. With
    - the rows of standard input are passed on as they come. A bad row is skipped, and reported with
    its line number. If the node restarts meanwhile, each row is still learned once.

    A file that this node has been fed before is taken up where that stopped, so it is safe to
    repeat the command after an interruption, or when the file has grown.
    """
    counts, place, read = Counter[str](), None, partial(read_rows, data, dialect=dialect)
    try:
        with Client(node, tls, retry_s=retry) as client:
            schema = client.schema()
            if data != Path("-") and data.is_file():
                place = find_place(client, read, schema, again)
                _describe(place, data)
            while True:
                with open_chunks(data, schema, dialect, labels=True) as chunks:
                    if place is None:
                        _send(client, chunks, counts)
                        break
                    if (position := _send_from(place, client, chunks, schema, counts)) is None:
                        break
                # A place holds for one schema, so after a revision the file takes a new one.
                schema = client.schema()
                fresh = find_place(client, read, schema, again=True) or place
                place = place._replace(progress=fresh.progress, position=position)
    except KernelmeshError as error:
        if not counts["line"]:
            raise
        advice = "; run the command again to carry on" if place else ""
        raise KernelmeshError(
            f"{error}; the rows up to line {counts['line']} were dealt with{advice}"
        ) from error
    finally:
        if counts["line"]:
            click.echo(
                "accepted {accepted} rows ({learned} learned), skipped {skipped}".format_map(counts)
            )
    if not counts["accepted"] and not (place and place.rows):
        raise InputError("no row was accepted")


def _describe(place: Place | None, data: Path) -> None:
    if place and place.rows:
        click.echo(
            f"note: the node already has the first {place.rows} rows of {data}, so this carries "
            "on after them; --again would learn them once more",
            err=True,
        )
    elif place and place.has_namesake:
        click.echo(
            f"note: the node was fed a file that starts as {data} does, but whose rows then "
            "differ, so this one is learned from its start",
            err=True,
        )


def _send(client: Client, chunks: Iterator[Chunk], counts: Counter[str]) -> None:
    for chunk in chunks:
        _count(chunk, client.learn(chunk.encoded_for, skip_bad=True), counts)
        counts["line"] = max(counts["line"], *chunk.lines, 0)


def _send_from(
    place: Place, client: Client, chunks: Iterator[Chunk], schema: Schema, counts: Counter[str]
) -> int | None:
    """If a revision interrupts it, returns the position reached."""
    fingerprint, progress, position, offset = Fingerprint(), place.progress, place.position, 0
    for chunk in chunks:
        batch, rows, *_ = chunk.encoded
        fingerprint.add(batch[: np.searchsorted(rows, position - offset)])
        for part in _parts(chunk.encoded, position - offset):
            progress = progress.next(fingerprint.add(part.batch).bookmark)
            try:
                receipt = client.learn(
                    unless_revised(schema, part), skip_bad=True, progress=progress
                )
            except RevisedError:
                return position
            if receipt.unverified and not receipt.repeated:
                click.echo(_UNVERIFIED, err=True)
            _count(chunk, receipt, counts)
            position = max(position, offset + 1 + int(part.rows.max(initial=-1)))
        offset += len(chunk.lines)
        position = max(position, offset)
        counts["line"] = max(counts["line"], *chunk.lines, 0)
    return None


def _count(chunk: Chunk, receipt: Receipt, counts: Counter[str]) -> None:
    report_skipped(chunk, receipt.rejections)
    skipped = len(receipt.rejections)
    counts.update(accepted=receipt.accepted, learned=receipt.learned, skipped=skipped)


def _parts(encoded: Encoded, first: int) -> Iterator[Encoded]:
    """Cut the rows from that one on into messages."""
    batch, rows, rejections, unknown_categories = encoded
    known, size = int(np.searchsorted(rows, first)), rows_per_message(batch)
    rejections = [each for each in rejections if each.row >= first]
    for start in range(known, max(known + bool(rejections), len(batch)), size):
        cut = slice(start, start + size)
        yield Encoded(batch[cut], rows[cut], rejections, unknown_categories)
        rejections, unknown_categories = [], 0
