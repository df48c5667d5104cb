"""`kernelmesh trials`."""

from collections.abc import Mapping
from pathlib import Path
from typing import SupportsFloat

import click

from kernelmesh.cli.display import print_table, progress_bar
from kernelmesh.errors import InputError
from kernelmesh_research.trials import TRIALS
from kernelmesh_research.trials.ablation import SHOWN_BY, losses_without
from kernelmesh_research.trials.recorded import recorded_trials
from kernelmesh_research.trials.trial import Setting, Trial


@click.command("trials")
@click.option(
    "--data",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    metavar="FOLDER",
    help="Also run some trials on this folder's air, gas-turbine and sites-beijing.",
)
@click.option(
    "--only",
    metavar="WORDS",
    default="",
    help="Only the trials, or with --ablate the mechanisms, whose names hold these words.",
)
@click.option("--seeds", type=click.IntRange(1, 100), show_default="3", help="Runs of each trial.")
@click.option("--ablate", is_flag=True, help="Show what fails without each mechanism, on one seed.")
def command(data: Path | None, only: str, seeds: int | None, ablate: bool) -> None:
    """Put the default method through what real fleets meet: broken references, extremes, seasons.

    Exits with 1 if a trial fails, or with --ablate if none fails without some mechanism.
    """
    if ablate and (data or seeds):
        raise click.UsageError("--ablate goes with neither --data nor --seeds")
    trials = TRIALS | (recorded_trials(data) if data else {})
    names = [name for name in (SHOWN_BY if ablate else trials) if only.lower() in name.lower()]
    if not names:
        raise InputError(f"no {'mechanism' if ablate else 'trial'} has {only!r} in its name")
    if not (_ablate(names) if ablate else _run({n: trials[n] for n in names}, seeds or 3)):
        raise SystemExit(1)


def _figure(value: SupportsFloat) -> str:
    return f"{float(value):.4g}"


def _run(trials: Mapping[str, Trial], seeds: int) -> bool:
    rows, failed = [], set[str]()
    with progress_bar(len(trials)) as show:
        for done, (name, trial) in enumerate(trials.items()):
            show(done, name)
            runs = [list(trial(Setting(seed))) for seed in range(seeds)]
            for checks in zip(*runs, strict=True):
                values = [float(check.value) for check in checks]
                failures = sum(not check.holds for check in checks)
                verdict = f"FAILS {failures} of {seeds}" if failures else "holds"
                span = _figure(min(values)), _figure(max(values))
                rows.append([name, checks[0].name, checks[0].bounds, verdict, *span])
                if failures:
                    failed.add(name)
    print_table(("trial", "check", "should be", "result", "lowest", "highest"), rows, 4)
    click.echo(f"\n{len(trials) - len(failed)} of {len(trials)} trials hold on every seed.")
    return not failed


def _ablate(mechanisms: list[str]) -> bool:
    rows, is_every_one_shown = [], True
    with progress_bar(len(mechanisms)) as show:
        for done, mechanism in enumerate(mechanisms):
            show(done, mechanism)
            shown = [
                [mechanism, trial, on.name, on.bounds, _figure(on.value), _figure(off.value)]
                for trial, on, off in losses_without(mechanism)
            ]
            rows += shown or [[mechanism, "NONE FAILS"]]
            is_every_one_shown &= bool(shown)
    print_table(("mechanism", "trial", "check", "should be", "with", "without"), rows, 4)
    return is_every_one_shown
