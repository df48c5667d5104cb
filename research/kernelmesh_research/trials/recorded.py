"""Some of the trials again, on public data in place of synthetic."""

from functools import partial
from pathlib import Path

import numpy as np

from kernelmesh.errors import InputError
from kernelmesh.schema.batch import Batch
from kernelmesh.sim.sites import Sites
from kernelmesh.tables.dataset import load_dataset
from kernelmesh_research.accuracy.references import reference_for
from kernelmesh_research.accuracy.subject import SITE, TARGET, find_files
from kernelmesh_research.trials import doubts, extremes, references, seasons
from kernelmesh_research.trials.trial import Trial

_SETS = ("air", "gas-turbine", "sites-beijing")


def recorded_trials(folder: Path) -> dict[str, Trial]:
    paths, _ = find_files(folder, _SETS)
    for name in _SETS:
        if name not in paths or reference_for(paths[name]).name != name:
            raise InputError(f"the file {name} in {folder} is not the public set of that name")
    air, turbine = (load_dataset(paths[name], TARGET).batch for name in ("air", "gas-turbine"))
    beijing = load_dataset(paths["sites-beijing"], TARGET, keep=[SITE])
    sites = Sites(beijing, SITE).of_rows
    here, there = (beijing.batch[np.flatnonzero(sites == site)] for site in (0, 5))

    def months(*numbers: int) -> Batch:
        """Without the first two inputs, which are the month and the hour."""
        rows = here[np.flatnonzero(np.isin(here.inputs[:, 0], numbers))]
        return Batch(rows.inputs[:, 2:], rows.labels)

    return {
        "labels double for a week, on air": partial(references.labels_double_for_a_week, hours=air),
        "a winter after a summer, in Beijing": partial(
            extremes.a_winter_after_a_summer, seasons=(months(6, 7, 8), months(12, 1, 2))
        ),
        "a calm sample, in Beijing": partial(extremes.a_calm_sample, hours=here[:8000]),
        "asked about another site, in Beijing": partial(
            seasons.asked_about_another_site, sites=(here, there)
        ),
        "no labels, on air": partial(doubts.no_labels_on_a_drifting_stream, hours=air),
        "no labels, on gas-turbine": partial(
            doubts.no_labels_on_a_drifting_stream, hours=turbine[15_000:27_000]
        ),
    }
