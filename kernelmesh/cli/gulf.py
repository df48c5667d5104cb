"""`kernelmesh gulf`."""

from pathlib import Path

import click

from kernelmesh.cli.display import print_table, progress_bar
from kernelmesh.cli.experiment import load_experiment
from kernelmesh.cli.plot_option import plot_option
from kernelmesh.errors import InputError
from kernelmesh.schema.schema import Input
from kernelmesh.sim.stream import Stream
from kernelmesh.tables.reading import Reading
from kernelmesh_research.gulf.plot import plot_study
from kernelmesh_research.gulf.study import CONTENDERS, DEFAULT_ROUNDS, DEFAULT_STEP, Curve, Study

_TARGETS = ("temperature", "salinity")


@click.command("gulf")
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option(
    "--rounds",
    type=click.IntRange(1, 100_000),
    default=DEFAULT_ROUNDS,
    show_default=True,
    help="Samples per site, drawn from its rows with replacement.",
)
@click.option(
    "--step",
    type=click.FloatRange(0.001, 0.5),
    default=DEFAULT_STEP,
    show_default=True,
    help="For HALK and the penalty method. The published 0.01 needs far more rounds.",
)
@click.option("--seed", type=click.IntRange(0), default=0, show_default=True, help="For the draws.")
@plot_option("loss, disagreement and dictionary size over time")
def command(file: Path, rounds: int, step: float, seed: int, plot: Path | None) -> None:
    """Run the Gulf of Mexico study: each site learns temperature and salinity against depth.

    FILE has the columns site, lat, lon, depth, temperature and salinity. HALK is compared with the
    penalty method, a straight line per site, one central learner, and the default method.
    """
    studies = {target: Study(_load_survey(file, target), rounds, seed) for target in _TARGETS}
    curves: dict[str, list[Curve]] = {target: [] for target in _TARGETS}
    with progress_bar(len(_TARGETS) * len(CONTENDERS) * rounds) as bar:

        def show(at: int, name: str) -> None:
            bar(rounds * sum(map(len, curves.values())) + at, name)

        for target, study in studies.items():
            for curve in study.run(step, show):
                curves[target].append(curve)
    near = studies[_TARGETS[0]].near
    click.echo(
        f"{file.name}: {len(near)} sites, {near.sum() // 2:,} pairs of neighbours, "
        f"after {rounds:,} rounds"
    )
    headings = ["loss", "disagreement", "violation", "atoms", "payload bits\nper sample"]
    rows = [[target, *_cells(curve)] for target in _TARGETS for curve in curves[target]]
    print_table(["", "", *headings], rows, text_columns=2)
    click.echo("Loss is the mean squared error on the rows that the samples were drawn from.")
    if plot:
        plot_study(curves, plot)


def _load_survey(file: Path, target: str) -> Stream:
    others = tuple(other for other in _TARGETS if other != target)
    survey = load_experiment(
        file,
        target,
        reading=Reading(ignore=others, task="regression"),
        site="site",
        position="lat,lon",
    ).stream
    if survey.schema.inputs != (Input("depth"),):
        names = ", ".join(each.name for each in survey.schema.inputs)
        raise InputError(f"the study takes a numeric depth as its only input, and found {names}")
    return survey


def _cells(curve: Curve) -> list[str]:
    last = curve.readings[-1]
    return [
        curve.name,
        f"{last.loss:.3g}",
        f"{last.disagreement:.3f}",
        f"{last.violation:.3f}",
        "-" if last.atoms is None else f"{last.atoms:.1f}",
        "-" if curve.bits_per_sample is None else f"{curve.bits_per_sample:,.1f}",
    ]
