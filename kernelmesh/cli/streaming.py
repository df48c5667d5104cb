"""What `feed`, `predict` and `explain` have in common: a file or pipe, read a chunk at a time."""

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import click

from kernelmesh.cli.dialect_options import dialect_options, gather
from kernelmesh.cli.display import progress_bar
from kernelmesh.client.session import RETRY_S
from kernelmesh.schema.encoding import Rejection
from kernelmesh.schema.schema import Schema
from kernelmesh.service.options import Command, client_options, combine, option
from kernelmesh.tables.reading import Dialect
from kernelmesh.tables.rows import Chunk, read_rows


def data_argument(required: bool) -> Callable[[Command], Command]:
    path = click.Path(exists=True, dir_okay=False, allow_dash=True, path_type=Path)
    return click.argument("data", required=required, type=path)


reading_options = combine(
    client_options,
    dialect_options,
    gather(Dialect, "dialect"),
    option(
        "--retry",
        type=click.FloatRange(0),
        default=RETRY_S,
        metavar="SECONDS",
        help="How long to wait for a node that stops answering.",
    ),
)
streaming_options = combine(data_argument(required=True), reading_options)


@contextmanager
def open_chunks(
    data: Path, schema: Schema, dialect: Dialect, labels: bool, show_progress: bool = True
) -> Iterator[Iterator[Chunk]]:
    def chunks(stack: ExitStack) -> Iterator[Chunk]:
        update, rows = None, 0
        for chunk in read_rows(
            sys.stdin.buffer if data == Path("-") else data, schema, dialect, labels=labels
        ):
            for note in chunk.notes:
                click.echo(f"note: {note}", err=True)
            yield chunk
            rows += len(chunk.lines)
            if show_progress and chunk.progress is not None:
                update = update or stack.enter_context(progress_bar(1.0))
                update(chunk.progress, f"{rows:,} rows")

    with ExitStack() as stack:
        yield chunks(stack)


def report_skipped(chunk: Chunk, rejections: Iterable[Rejection]) -> None:
    for row, _, reason in rejections:
        click.echo(f"skipped line {chunk.lines[row]}: {reason}", err=True)
