"""`kernelmesh accuracy`."""

from pathlib import Path

import click

from kernelmesh.cli.display import print_table, progress_bar
from kernelmesh.cli.plot_option import plot_option
from kernelmesh_research.accuracy.plot import plot_dial
from kernelmesh_research.accuracy.server import has_lightgbm
from kernelmesh_research.accuracy.subject import Subject, find_files
from kernelmesh_research.accuracy.tables import TABLES, Row

_NOTES = """\
Error is percent wrong, or 1000 × mean squared error / (max - min)². Bits are payload per sample.
* A reference figure that was measured once, and not by this command."""


@click.command("accuracy")
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option(
    "--only", metavar="SET", multiple=True, help="A file's name without .csv. Repeatable."
)
@click.option(
    "--table",
    "names",
    type=click.Choice(list(TABLES)),
    multiple=True,
    help="Print only this table. Repeatable.",
)
@click.option(
    "--seeds",
    type=click.IntRange(1, 100),
    default=3,
    show_default=True,
    help="Runs of consensus to average in all tables but layouts and dial.",
)
@plot_option("error against bits")
def command(
    folder: Path, only: tuple[str, ...], names: tuple[str, ...], seeds: int, plot: Path | None
) -> None:
    """Measure the default method's error and bits on every CSV file in FOLDER.

    A file needs a column called target. With a column called site, each site is a node; otherwise
    20 nodes share its rows. Every row is predicted before it is learned. LightGBM is measured too,
    if it is installed.
    """
    wanted = {*(names or TABLES), *(("steady", "dial") if plot else ())}
    rows: dict[str, list[Row]] = {name: [] for name in TABLES if name in wanted}
    paths, reasons = find_files(folder, only)
    for reason in reasons:
        click.echo(f"skipped: {reason}", err=True)
    if not has_lightgbm():
        click.echo("note: to fill the column LightGBM, `pip install lightgbm`", err=True)
    with progress_bar(len(paths) * len(rows)) as show:
        for at, (set_name, path) in enumerate(paths.items()):
            show(at * len(rows), f"{set_name}: reading")
            subject = Subject(set_name, path, seeds)
            for done, name in enumerate(rows, at * len(rows)):
                show(done, f"{set_name}: {name}")
                if name in subject.tables:
                    rows[name] += TABLES[name].measure(subject)
    for name, table in TABLES.items():
        if rows.get(name):
            click.echo(f"{table.title}\n")
            print_table(table.headings, table.cells(rows[name]))
            click.echo()
    click.echo(_NOTES)
    if plot:
        plot_dial(rows, plot)
