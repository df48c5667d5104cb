"""What the commands that build a model from a file have in common."""

import click

from kernelmesh.model.inference import TASKS
from kernelmesh.runtime.options import combine
from kernelmesh.tables.dataset import Dataset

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


# Adds the parameters `ignore`, `missing`, `task` and `settings`.
model_options = combine(
    click.option("--ignore", multiple=True, metavar="COL", help="Leave out a column. Repeatable."),
    click.option(
        "--missing",
        multiple=True,
        metavar="CODE",
        help="A value that stands for no reading, such as -200. Repeatable.",
    ),
    click.option(
        "--task",
        type=click.Choice(TASKS),
        help="By default, classification if the target is not numeric or has two values.",
    ),
    click.option(
        "--set",
        "settings",
        multiple=True,
        metavar="KEY=VALUE",
        callback=_read_settings,
        help="Change a setting of the method; see `kernelmesh init --list-settings`. Repeatable.",
    ),
)


def report_dataset(dataset: Dataset) -> None:
    """Print a file's warnings and its first skipped rows to standard error."""
    for note in dataset.notes:
        click.echo(f"note: {note}", err=True)
    for line, reason in dataset.skipped[:_SKIPPED_ROWS_SHOWN]:
        click.echo(f"skipped line {line}: {reason}", err=True)
    if len(dataset.skipped) > _SKIPPED_ROWS_SHOWN:
        click.echo(f"skipped {len(dataset.skipped):,} rows in all", err=True)
