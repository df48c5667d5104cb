"""`kernelmesh feed`."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import click

from kernelmesh.cli.resume import Fingerprint, Place, find_place
from kernelmesh.cli.streaming import open_chunks, report_skipped, streaming_options
from kernelmesh.client import Client
from kernelmesh.client.session import rows_per_message
from kernelmesh.errors import InputError, KernelmeshError
from kernelmesh.schema.encoding import Encoded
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
    """Send the labelled rows of DATA to a node, and print how many were accepted.

    DATA is CSV or JSON Lines, perhaps gzipped, and its columns match the model's by name. With -
    the rows of standard input are passed on as they come. A bad row is skipped, and reported with
    its line number. If the node restarts meanwhile, each row is still learned once.

    A file that this node has been fed before is taken up where that stopped, so it is safe to
    repeat the command after an interruption, or when the file has grown.
    """
    counts, place = Counter[str](), None
    try:
        with Client(node, tls, retry_s=retry) as client:
            schema = client.schema()
            if data != Path("-") and data.is_file():
                batches = (chunk.encoded.batch for chunk in read_rows(data, schema, dialect))
                place = find_place(client, batches, again)
                _describe(place, data)
            with open_chunks(data, schema, dialect, labels=True) as chunks:
                _send(client, chunks, place, counts)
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


def _send(
    client: Client, chunks: Iterator[Chunk], place: Place | None, counts: Counter[str]
) -> None:
    fingerprint, progress = Fingerprint(), place.progress if place else None
    for chunk in chunks:
        batch = chunk.encoded.batch
        known = max(0, (place.rows if place else 0) - fingerprint.rows)
        fingerprint.add(batch[:known])
        for part in _parts(chunk.encoded, known):
            progress = progress and progress.next(fingerprint.add(part.batch).bookmark)
            receipt = client.learn(part, skip_bad=True, progress=progress)
            if receipt.unverified and not receipt.repeated and place:
                click.echo(_UNVERIFIED, err=True)
            report_skipped(chunk, receipt.rejections)
            skipped = len(receipt.rejections)
            counts.update(accepted=receipt.accepted, learned=receipt.learned, skipped=skipped)
        counts["line"] = max(counts["line"], *chunk.lines, 0)


def _parts(encoded: Encoded, known: int) -> Iterator[Encoded]:
    """Cut what follows the first `known` good rows into messages."""
    batch, rows, rejections, unknown_categories = encoded
    if known > len(batch):
        return
    rejections = [each for each in rejections if not known or each.row > rows[known - 1]]
    size = rows_per_message(batch)
    for start in range(known, max(known + 1, len(batch)), size):
        cut = slice(start, start + size)
        yield Encoded(batch[cut], rows[cut], rejections, unknown_categories)
        rejections, unknown_categories = [], 0
