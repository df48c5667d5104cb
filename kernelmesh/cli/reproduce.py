"""`kernelmesh reproduce`."""

from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

import click

from kernelmesh.cli.display import progress_bar
from kernelmesh.cli.plot_option import plot_option
from kernelmesh.errors import InputError
from kernelmesh_research.paper.choices import RETUNED, Choices, read_choices, write_choices
from kernelmesh_research.paper.findings import measure
from kernelmesh_research.paper.regret import REGRET_SET, plot_regret, study_regret
from kernelmesh_research.paper.report import report
from kernelmesh_research.paper.search import search
from kernelmesh_research.paper.sets import METHODS, NODES, PUBLISHED, PaperSet, find_sets, load_set

_FILE = click.Path(dir_okay=False, path_type=Path)


@click.command("reproduce")
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option(
    "--only",
    multiple=True,
    type=click.Choice(list(PUBLISHED)),
    metavar="SET",
    help=f"Run this set alone; may be repeated. The sets are {', '.join(PUBLISHED)}.",
)
@click.option(
    "--method",
    "methods",
    multiple=True,
    type=click.Choice(METHODS),
    help="Run this method alone; may be repeated.",
)
@click.option(
    "--draws",
    type=click.IntRange(1, 1000),
    default=1,
    show_default=True,
    help="Draws of the random features for the error table. The paper took 10.",
)
@click.option("--limit", type=click.IntRange(NODES), help="Keep only each set's first rows.")
@plot_option("the regret curves")
@click.option("--settings", type=_FILE, help="Take steps and bandwidths from a file of --search.")
@click.option(
    "--search",
    "search_to",
    type=_FILE,
    help="Search for every method's steps and bandwidths, write them to this file, and stop.",
)
def command(
    folder: Path,
    only: tuple[str, ...],
    methods: tuple[str, ...],
    draws: int,
    limit: int | None,
    plot: Path | None,
    settings: Path | None,
    search_to: Path | None,
) -> None:
    """Rerun the OMKL paper's experiments, and print our figures beside the published ones.

    FOLDER holds each data set as SET.csv or SET.csv.gz, with a column named `target`. Sets that
    are not there are left out. All of them take some minutes.

    \b
      kernelmesh reproduce data --only banana --only air-paper --plot regret.png
    """
    paths = _choose_sets(folder, only)
    if search_to:
        _search(paths, limit, search_to)
        return
    methods = tuple(dict.fromkeys(methods)) or METHODS
    choices = read_choices(settings)
    _check_choices(choices, paths, methods)
    regret = None
    if REGRET_SET in paths and "omkl" in methods:
        regret = study_regret(load_set(REGRET_SET, paths[REGRET_SET], limit))
    if plot:
        if regret is None:
            raise InputError(f"--plot draws omkl's regret on {REGRET_SET}, which is not being run")
        plot_regret(regret, plot)
    found = {
        data.name: measure(data, choices[data.name], methods, draws, announce)
        for data, announce in _each_set(paths, limit)
    }
    click.echo(report(found, regret))


def _choose_sets(folder: Path, only: tuple[str, ...]) -> dict[str, Path]:
    paths = find_sets(folder)
    absent = ", ".join(name for name in only or PUBLISHED if name not in paths)
    if absent and only:
        raise InputError(f"{folder} has no .csv or .csv.gz file for {absent}")
    if absent:
        click.echo(f"Not in {folder}, so left out: {absent}", err=True)
    return {name: path for name, path in paths.items() if name in only or not only}


def _check_choices(choices: Choices, paths: Mapping[str, Path], methods: tuple[str, ...]) -> None:
    for name in paths:
        for method in (*methods, RETUNED) if "omkl" in methods else methods:
            if method not in choices.get(name, {}):
                raise InputError(f"the settings have no {method} for {name}; run --search on it")


def _search(paths: Mapping[str, Path], limit: int | None, destination: Path) -> None:
    choices = read_choices(destination) if destination.exists() else {}
    for data, announce in _each_set(paths, limit):
        announce("searching")
        choices[data.name] = dict(search(data))
        write_choices(choices, destination)
    click.echo(f"Wrote {destination}; use it with --settings.")


def _each_set(
    paths: Mapping[str, Path], limit: int | None
) -> Iterator[tuple[PaperSet, Callable[[str], None]]]:
    """Load one at a time, with a function that puts a caption on the progress bar."""
    with progress_bar(len(paths)) as show:
        for done, (name, path) in enumerate(paths.items()):

            def announce(doing: str, done: int = done, name: str = name) -> None:
                show(done, f"{name}: {doing}")

            announce("reading")
            yield load_set(name, path, limit), announce
