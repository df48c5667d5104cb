"""OMKL's regret against the best fixed single-kernel model in hindsight, beside its bound."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from kernelmesh.arrays import Floats, Integers
from kernelmesh.learners.omkl.settings import OmklSettings
from kernelmesh.learners.settings import settings_of
from kernelmesh.sim.plots import two_panels
from kernelmesh.sim.stream import Stream
from kernelmesh.wire.qsgd import variance_factor
from kernelmesh_research.paper.findings import LEVELS
from kernelmesh_research.paper.fleets import OmklFleets
from kernelmesh_research.paper.sets import PaperSet

REGRET_SET = "air-paper"
_STEP = 0.005
# The paper does not list its ten kernels. These start with its usual three, and fill the gaps.
_BANDWIDTHS = (1, 0.1, 10, 0.3, 3, 0.5, 2, 0.2, 5, 0.7)
_KERNEL_COUNTS = (1, 3, 5, 7, 10)
_CHECKPOINTS = 60


class Regret(NamedTuple):
    rounds: Integers
    regrets: Floats  # summed over the fleet
    bounds: Floats  # these hold for a constant step


class RegretStudy(NamedTuple):
    by_levels: dict[str, Regret]
    by_kernels: dict[str, Regret]


def measure_regret(
    stream: Stream, options: Mapping[str, object], rivals: Mapping[str, object] | None = None
) -> Regret:
    """For regression. The best model has one of the kernels of `rivals`, or of the fleet's own."""
    fleet = OmklFleets(stream, options)
    suffered, largest_gradients = [], []
    for features, targets, steps in fleet.rounds():
        gradients = fleet.gradients(features, targets)
        largest_gradients.append(np.vecdot(gradients, gradients).max())
        ridge = fleet.ridge * (fleet.weights() * np.vecdot(fleet.thetas, fleet.thetas)).sum()
        suffered.append(((fleet.learn(features, targets, steps) - targets) ** 2 + ridge).sum())

    rounds = np.unique(np.linspace(1, len(suffered), _CHECKPOINTS).astype(int))
    least, squared_lengths = _best_in_hindsight(OmklFleets(stream, rivals or options), rounds)
    settings, step = settings_of(fleet.model, OmklSettings), fleet.problem.step
    noise = settings.levels and variance_factor(2 * settings.frequencies, settings.levels)
    squared_gradients = np.maximum.accumulate(largest_gradients)[rounds - 1]
    bounds = stream.nodes * (
        (np.log(fleet.problem.kernels) + squared_lengths / 2) / step
        + step * rounds * (squared_gradients * (1 + noise) / 2 + 1)
    )
    return Regret(rounds, np.cumsum(suffered)[rounds - 1] - least, bounds)


def _best_in_hindsight(fleet: OmklFleets, checkpoints: Integers) -> tuple[Floats, Floats]:
    """Up to each checkpoint: the least loss of any one kernel's ridge fit, and its |theta|²."""
    kernels, _, size = fleet.thetas.shape
    grams, moments, energy = np.zeros((kernels, size, size)), np.zeros((kernels, size)), 0.0
    found = []
    for number, (features, targets, _) in enumerate(fleet.rounds(), 1):
        grams += features.mT @ features + len(targets) * fleet.ridge * np.eye(size)
        moments += targets @ features
        energy += float(targets @ targets)
        if number in checkpoints:
            thetas = np.linalg.solve(grams, moments[..., None])[..., 0]
            totals = energy - np.vecdot(thetas, moments)
            found.append((totals.min(), np.vecdot(thetas, thetas)[totals.argmin()]))
    least, squared_lengths = np.array(found).T
    return least, squared_lengths


def study_regret(data: PaperSet) -> RegretStudy:
    stream = data.stream("none")
    ten = data.options("omkl") | {"step": _STEP, "decay": 0, "bandwidths": _BANDWIDTHS}
    by_levels = {f"M={m}": measure_regret(stream, ten | {"levels": m}) for m in LEVELS}
    by_kernels = {
        f"P={count}": measure_regret(stream, ten | {"bandwidths": _BANDWIDTHS[:count]}, ten)
        for count in _KERNEL_COUNTS
    }
    return RegretStudy(by_levels | {"unquantized": measure_regret(stream, ten)}, by_kernels)


def plot_regret(study: RegretStudy, path: Path) -> None:
    with two_panels(path) as (left, right):
        for name, (rounds, regrets, bounds) in study.by_levels.items():
            (line,) = left.plot(rounds, regrets, label=name)
            left.plot(rounds, bounds, linestyle="--", color=line.get_color())
        for name, (rounds, regrets, _) in study.by_kernels.items():
            right.plot(rounds, regrets, label=name)
        left.set(title="Ten kernels: regret, and its bound dashed", yscale="log", ylabel="regret")
        right.set(title="Unquantized, against the best of all ten kernels")
        for axes in (left, right):
            axes.set_xlabel("round")
            axes.legend()
