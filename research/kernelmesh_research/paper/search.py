"""Finds each method's scaling, bandwidth and step on a data set in hindsight, as the paper did."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from itertools import product
from typing import Any

import numpy as np

from kernelmesh.arrays import Floats
from kernelmesh.member.score import losses
from kernelmesh.sim.stream import Stream
from kernelmesh_research.baselines import gppm
from kernelmesh_research.paper.broadcast import broadcast
from kernelmesh_research.paper.choices import RETUNED, Choice
from kernelmesh_research.paper.fleets import FLEETS, Schedule
from kernelmesh_research.paper.sets import PaperSet, Scaling

# No reported draw uses these seeds, so none is one that the search got lucky with.
_SEED = 1_000_000
# A longer set is cut to this, and a shorter one is run under several draws to make it up.
_ROWS = 20_000
_MOST_DRAWS = 4
_GPPM_ROWS = 4_000
_STEPS = [2.0**power for power in range(-6, 10)]
_DECAYS = (0.0, 0.5, 1.0)
# As multiples of the typical distance between two rows.
_BANDWIDTHS = (1 / 16, 1 / 8, 1 / 4, 1 / 2, 1, 2, 8)
_KERNEL_SPREAD = (0.5, 1, 2)
_READINGS = ("sigma", "variance", "frequency-variance")
# GPPM's settings are multiplied or divided by these, one at a time, for as long as that helps.
_GPPM_FACTORS = {"step": 2, "bandwidth": 2, "parsimony": 8, "penalty_cap": 3}
_GPPM_MOVES = 3


def schedules(decays: Iterable[float] = _DECAYS) -> list[Schedule]:
    return [(step, decay) for decay in decays for step in _STEPS]


def paper_schedules(data: PaperSet) -> list[Schedule]:
    return schedules((0.5, 1.0) if data.published.classifying else (0.0, 1.0))


def fleet_errors(
    method: str, stream: Stream, options: Mapping[str, object], tried: Sequence[Schedule] = ()
) -> Floats:
    predictions = FLEETS[method](stream, options, tried).predictions()
    return losses(predictions, stream.batch.labels, bool(stream.schema.classes)).mean(axis=1)


def search(data: PaperSet) -> Iterator[tuple[str, Choice]]:
    streams = {scaling: data.stream(scaling, _ROWS) for scaling in data.scalings}
    widths = [
        (scaling, _two_digits(factor * _typical_distance(stream)))
        for (scaling, stream), factor in product(streams.items(), _BANDWIDTHS)
        # One factor on every input changes nothing once the bandwidth is free.
        if scaling != "longest-row"
    ]
    seeds = range(_SEED, _SEED + min(math.ceil(_ROWS / len(data.batch)), _MOST_DRAWS))

    def best(method: str, candidates: Iterable[Choice], tried: list[Schedule]) -> Choice:
        def tune(choice: Choice) -> tuple[float, Choice]:
            stream, options = streams[choice.scaling], data.options(method) | choice.options
            draws = [fleet_errors(method, stream, options | {"seed": s}, tried) for s in seeds]
            errors = np.mean(draws, axis=0)
            step, decay = tried[errors.argmin()]
            schedule = {"step": step, "decay": decay}
            return errors.min(), Choice(choice.scaling, choice.options | schedule)

        return min(map(tune, candidates), key=lambda pair: pair[0])[1]

    listed = {"bandwidths": data.published.kernels[3]}
    readings = [Choice(s, listed | {"bandwidths_are": r}) for s, r in product(streams, _READINGS)]
    yield "omkl", best("omkl", readings, paper_schedules(data))
    spreads = [Choice(s, {"bandwidths": [k * w for k in _KERNEL_SPREAD]}) for s, w in widths]
    yield RETUNED, best("omkl", [*readings, *spreads], schedules())
    singles = [Choice(scaling, {"bandwidth": width}) for scaling, width in widths]
    yield "rff-dokl", best("rff-dokl", singles, schedules())
    yield "rf-admm", (admm := best("rf-admm", singles, schedules()))
    yield "gppm", _search_gppm(data, admm.scaling, admm.options["bandwidth"])


def _search_gppm(data: PaperSet, scaling: Scaling, bandwidth: float) -> Choice:
    """It has no array form, so this climbs from RF-ADMM's kernel instead of trying a whole grid."""
    stream = data.stream(scaling, _GPPM_ROWS)

    @cache
    def error(*settings: tuple[str, Any]) -> float:
        options = data.options("gppm") | dict(settings)
        return float(broadcast(stream, gppm.METHOD, options).losses().mean())

    def better(*candidates: dict[str, float]) -> dict[str, float]:
        return min(candidates, key=lambda candidate: error(*candidate.items()))

    start = {
        "bandwidth": bandwidth,
        "step": 4.0 if data.published.classifying else 0.5,
        "decay": 0.25,
        "parsimony": 0.04,
        "penalty": 1e6,  # so that it is at its cap from the start
        "penalty_cap": 0.9,
    }
    chosen = better(start, start | {"penalty": 0.01})
    chosen = better(chosen, chosen | {"decay": 0.0}, chosen | {"decay": 0.5})
    for name, factor in _GPPM_FACTORS.items():
        for multiple in (1 / factor, factor):
            for _ in range(_GPPM_MOVES):
                moved = chosen | {name: _two_digits(chosen[name] * multiple)}
                if moved["penalty_cap"] > 1 or better(chosen, moved) is chosen:
                    break
                chosen = moved
    return Choice(scaling, chosen)


def _typical_distance(stream: Stream) -> float:
    inputs = stream.batch.inputs
    one, other = np.random.default_rng(_SEED).integers(len(inputs), size=(2, 1000))
    return float(np.median(np.linalg.norm(inputs[one] - inputs[other], axis=1))) or 1.0


def _two_digits(value: float) -> float:
    return float(f"{value:.2g}")
