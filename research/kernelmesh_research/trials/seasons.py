"""Streams in time order: seasons that return, pauses, and how a stream is cut into calls."""

from collections.abc import Iterator

import numpy as np

from kernelmesh.arrays import Floats
from kernelmesh.learners.base import Estimate
from kernelmesh.schema.batch import Batch
from kernelmesh_research.trials.fleet import SimulatedFleet
from kernelmesh_research.trials.trial import Check, Setting, Trial, error, relabel


def a_season_returns(setting: Setting) -> Iterator[Check]:
    first, away, again = (
        setting.field(rows, (a, 0, 0)) for rows, a in ((6000, -3), (6000, 3), (300, -3))
    )
    fleet = setting.fleet(first[:500], 4)
    before = error(fleet.deal(first, 4)[-1000:], first[-1000:])
    yield Check(
        "error in the other season", error(fleet.deal(away, 4)[-1000:], away[-1000:]) / before, 0, 2
    )
    yield Check("error on its return", error(fleet.deal(again, 4), again) / before, 0, 2)


def uploads_with_pauses(setting: Setting) -> Iterator[Check]:
    """One of four sites reads two deviations high, and sends ten rows at a time."""
    sample, others, site = setting.field(500), setting.field(3000), setting.field(1000)
    site, errors, bits = relabel(site, site.labels + 2.7), [], []
    for pauses in (False, True):
        fleet, served = setting.fleet(sample, 4), []
        assert isinstance(fleet, SimulatedFleet)
        for first in range(0, len(site), 10):
            fleet.deal(others[3 * first : 3 * first + 30], 3)
            served.append(fleet.learn(3, site[first : first + 10]))
            if pauses:
                fleet.network.run_for(30)
        errors.append(error(Estimate.join(served)[100:], site[100:]))
        bits.append(fleet.network.payload_bits())
    yield Check("error, over that without pauses", errors[1] / errors[0], 0, 1.1)
    yield Check("bits, over those without pauses", bits[1] / bits[0], 0, 2)


def any_cut_into_calls(setting: Setting) -> Iterator[Check]:
    hours, parts, bits = setting.hourly_air(2000), list[Floats](), list[int]()
    hours.labels[setting.rng.random(len(hours)) < 0.05] = np.nan
    for rows in (1, 32, 1000):
        fleet, served = setting.fleet(hours[:500], 1), []
        assert isinstance(fleet, SimulatedFleet)
        node = fleet.network.nodes[0]
        for first in range(0, len(hours), rows):
            served.append(node.learn(hours[first : first + rows], 0.0).estimate)
            node.predict(hours.inputs[:rows])
        parts.append(np.column_stack(Estimate.join(served).parts()[:3]))
        bits.append(fleet.network.payload_bits())
    yield Check("the largest difference", np.ptp(parts, axis=0).max(), 0, 1e-6)
    yield Check("the difference in bits", np.ptp(bits), 0, 0)


def asked_about_another_site(
    setting: Setting, sites: tuple[Batch, Batch] | None = None
) -> Iterator[Check]:
    here, there = sites or (setting.hourly_air(3000), setting.hourly_air(3000))
    fleet = setting.fleet(here[:500], 1)
    fleet.stream({0: here})
    estimate = fleet.predict(0, there)
    shared = np.mean((estimate.shared_values - there.labels) ** 2)
    yield Check(
        "root error, over the shared model's", (error(estimate, there) / shared) ** 0.5, 0, 1.02
    )


def a_drifting_level(setting: Setting) -> Iterator[Check]:
    """The shared model must follow it for a node that has no labels."""
    batch = setting.field(6000)
    batch = relabel(
        batch, batch.labels + np.sin(np.arange(len(batch)) / 1500 + setting.rng.uniform(0, 6))
    )
    served = setting.fleet(batch[:500], 5).deal(batch, 5)[3000:]
    yield Check(
        "the shared model's error",
        np.mean((served.shared_values - batch.labels[3000:]) ** 2),
        0,
        0.2,
    )


TRIALS: dict[str, Trial] = {
    "a season returns": a_season_returns,
    "uploads with pauses": uploads_with_pauses,
    "any cut into calls": any_cut_into_calls,
    "asked about another site": asked_about_another_site,
    "a drifting level": a_drifting_level,
}
