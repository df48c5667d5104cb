"""What the commands that build a model from a file have in common."""

from pathlib import Path
from typing import Any

import click

from kernelmesh.cli.dialect_options import dialect_options, gather
from kernelmesh.cli.display import progress_bar
from kernelmesh.learners.registry import DEFAULT_METHOD, LIVE_METHODS
from kernelmesh.schema.inference import TASKS
from kernelmesh.service.options import combine
from kernelmesh.tables.block import SkippedRow
from kernelmesh.tables.dataset import Dataset, load_dataset
from kernelmesh.tables.reading import Reading

_SKIPPED_ROWS_SHOWN = 5


def _read_settings(
    context: click.Context, option: click.Parameter, pairs: tuple[str, ...]
) -> dict[str, str]:
    settings = {}
    for pair in pairs:
        key, equals, value = pair.partition("=")
        if not equals or not key.strip():
            raise click.BadParameter(f"{pair!r} must have the form KEY=VALUE")
        settings[key.strip()] = value.strip()
    return settings


settings_option = click.option(
    "--set",
    "settings",
    multiple=True,
    metavar="KEY=VALUE",
    callback=_read_settings,
    help="Change a setting of the method; see `kernelmesh init --list-settings`. Repeatable.",
)

# Adds the parameters `reading` and `settings`.
model_options = combine(
    click.option("--ignore", multiple=True, metavar="COL", help="Leave out a column. Repeatable."),
    click.option(
        "--task",
        type=click.Choice(TASKS),
        help="By default, classification if the target is not numeric or has two values.",
    ),
    click.option(
        "--time",
        metavar="COL",
        help="Take the rows in the order of this column, or of two, as in date,clock.",
    ),
    dialect_options,
    gather(Reading, "reading"),
    settings_option,
)

live_method_option = click.option(
    "--method", type=click.Choice(LIVE_METHODS), default=DEFAULT_METHOD, show_default=True
)


def read_dataset(path: Path, target: str | None, reading: Reading, **options: Any) -> Dataset:
    """`load_dataset`, with a progress bar."""
    if target is None and not options.get("as_series"):
        raise click.UsageError("name the column to predict with --target")
    with progress_bar(1) as show:
        return load_dataset(
            path, target, reading, on_progress=lambda done: show(done, "reading"), **options
        )


def report_dataset(dataset: Dataset) -> None:
    report_reading(dataset.notes, dataset.skipped)


def report_reading(notes: list[str], skipped: list[SkippedRow]) -> None:
    """Print a file's warnings and its first skipped rows to standard error."""
    for note in notes:
        click.echo(f"note: {note}", err=True)
    for line, reason in skipped[:_SKIPPED_ROWS_SHOWN]:
        click.echo(f"skipped line {line}: {reason}", err=True)
    if len(skipped) > _SKIPPED_ROWS_SHOWN:
        click.echo(f"skipped {len(skipped):,} rows in all", err=True)
