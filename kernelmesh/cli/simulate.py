"""`kernelmesh simulate`."""

import json
from pathlib import Path
from typing import Any

import click

from kernelmesh.cli.display import progress_bar
from kernelmesh.cli.experiment import describe, experiment_options, load_experiment
from kernelmesh.cli.plot_option import plot_option
from kernelmesh.cli.results import print_results, print_traffic, write_predictions
from kernelmesh.learners.registry import DEFAULT_METHOD, WATCH_METHOD
from kernelmesh.series.planning import Plan
from kernelmesh.sim import plots
from kernelmesh.sim.simulator import DEFAULT_INTERVAL_S
from kernelmesh.sim.topology import LORA_INTERVAL_S
from kernelmesh_research import contenders


@click.command("simulate")
@experiment_options
@click.option(
    "--method",
    "methods",
    multiple=True,
    default=[DEFAULT_METHOD],
    show_default=True,
    metavar="NAME",
    help=f"One of {', '.join(contenders.CONTENDERS)}. Give several, with commas, to compare.",
)
@click.option(
    "--interval",
    type=click.FloatRange(DEFAULT_INTERVAL_S, 86400),
    metavar="SECONDS",
    help="Virtual time between a node's samples. It matters to datagrams, and with "
    f"--set bytes_per_hour.  [default: {DEFAULT_INTERVAL_S}, or {LORA_INTERVAL_S:g} for lora]",
)
@click.option(
    "--predictions",
    type=click.Path(dir_okay=False, writable=True, path_type=Path),
    metavar="OUT.csv",
    help="Write all that was served. Rows without a label are then dealt too.",
)
@plot_option("error against samples and against bits")
def command(
    methods: tuple[str, ...],
    settings: dict[str, str],
    topology: str,
    interval: float | None,
    targets: tuple[str, ...],
    plan: Plan,
    predictions: Path | None,
    plot: Path | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Run a fleet on the rows of DATA, in one process and in virtual time.

    Every row is predicted before it is learned. Without DATA, the rows come from a simulated field
    of sensors. With several methods, --set applies to those that have the setting, and --json maps
    each method's name to its figures.

    \b
      kernelmesh simulate readings.csv --target no2 --method consensus,omkl,local
    """
    names = dict.fromkeys(name.strip() for each in methods for name in each.split(","))
    if plan.watch:
        names = {WATCH_METHOD if name == DEFAULT_METHOD else name: None for name in names}
    settings_of = _share_out(settings, list(names), plan.watch)
    for name in names:
        contenders.check(contenders.method_named(name, plan.watch), settings_of[name], topology)
    if plot and (plan.is_series or len(targets) > 1):
        raise click.UsageError("--plot draws the error of one target; try --predictions")
    if predictions:
        _check_output(predictions, options["data"], len(names))
    experiment = load_experiment(target=targets, plan=plan, every_row=bool(predictions), **options)
    results = {}
    for name in names:
        with progress_bar(len(experiment.stream.batch)) as show:
            results[name] = contenders.run(
                name,
                experiment.stream,
                settings_of[name],
                topology,
                interval or (LORA_INTERVAL_S if topology == "lora" else DEFAULT_INTERVAL_S),
                lambda dealt, _, name=name: show(dealt, name),  # type: ignore[misc]
            )
    if predictions:
        write_predictions(predictions, results[next(iter(names))], experiment.file_rows)
    if as_json:
        summaries = {name: result.summary(experiment.skipped) for name, result in results.items()}
        click.echo(json.dumps(summaries if len(names) > 1 else summaries.popitem()[1]))
    else:
        click.echo(describe(experiment, topology))
        print_results(results)
        for name, result in results.items():
            print_traffic(result, f"The links of {name}" if len(names) > 1 else "Links")
    if plot:
        plots.plot_results(list(results.values()), plot)


def _check_output(path: Path, data: Path | None, methods: int) -> None:
    if methods > 1:
        raise click.UsageError("--predictions takes one --method")
    if not path.parent.is_dir():
        raise click.UsageError(f"--predictions: there is no directory {path.parent}")
    if data and path.exists() and path.samefile(data):
        raise click.UsageError(f"{path} is the data; give --predictions another name")


def _share_out(
    settings: dict[str, str], names: list[str], watching: bool
) -> dict[str, dict[str, str]]:
    """Give each method the settings that it has. One that none has goes to all, to be refused."""
    kinds = {name: contenders.method_named(name, watching).settings for name in names}
    known = {key for kind in kinds.values() for key in kind.__struct_fields__}
    shares = {}
    for name, kind in kinds.items():
        others = known.difference(kind.__struct_fields__)
        shares[name] = {key: value for key, value in settings.items() if key not in others}
    return shares
