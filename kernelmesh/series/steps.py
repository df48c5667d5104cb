"""The step that readings are resampled to, and horizons counted in it."""

import numpy as np

from kernelmesh.arrays import Integers
from kernelmesh.errors import InputError
from kernelmesh.limits import MAX_HORIZON_STEPS
from kernelmesh.schema.batch import Batch
from kernelmesh.schema.durations import parse_duration

DAY_S = 86_400.0
_UNITS = {"w": 7 * DAY_S, "d": DAY_S, "h": 3600.0, "min": 60.0, "s": 1.0, "ms": 0.001}
_PARTS_OF_SIXTY = (1, 2, 3, 4, 5, 6, 10, 12, 15, 20, 30)
_ROUND_STEPS_S = np.array(
    [0.001 * count for count in (1, 2, 5, 10, 20, 50, 100, 200, 250, 500)]
    + [unit * count for unit in (1, 60) for count in _PARTS_OF_SIXTY]
    + [3600 * count for count in (1, 2, 3, 4, 6, 8, 12, 24, 7 * 24)]
)
# Readings may come this much further apart than the step, which then leaves a few steps empty.
_SLACK = 1.15


def spell_duration(seconds: float) -> str:
    """In the largest unit that gives a whole number."""
    unit = next((name for name, size in _UNITS.items() if _is_multiple(seconds, size)), "s")
    return f"{seconds / _UNITS[unit]:.10g}{unit}"


def infer_step(sample: Batch, horizons: tuple[str, ...] = ()) -> float:
    """The shortest round step that a typical site fills, and in which the horizons can be counted.

    If the horizons allow no such step, the error that `count_steps` gives for it says why.
    """
    candidates = _ROUND_STEPS_S[_typical_spacing(sample) <= _ROUND_STEPS_S * _SLACK].tolist()
    if not candidates:
        raise InputError("the readings are more than a week apart; give their step with --step")
    lengths = [parse_duration(horizon) for horizon in horizons]
    fitting = (
        step
        for step in candidates
        if all(_is_multiple(each, step) and each <= MAX_HORIZON_STEPS * step for each in lengths)
    )
    return next(fitting, candidates[0])


def count_steps(horizons: tuple[str, ...], step_s: float) -> tuple[int, ...]:
    """Each horizon in steps. Raises InputError for any that a fleet cannot forecast."""
    if not _ROUND_STEPS_S[0] <= step_s <= 366 * DAY_S:
        raise InputError(f"the step must be from 1ms to 366d, not {step_s:g}s")
    step, counts = spell_duration(step_s), dict[int, str]()
    for horizon in horizons:
        seconds = parse_duration(horizon)
        count = round(seconds / step_s)
        if not _is_multiple(seconds, step_s):
            raise InputError(
                f"the horizon {horizon} is not one or more whole steps of {step}; change it, or "
                "give another --step"
            )
        if count > MAX_HORIZON_STEPS:
            raise InputError(
                f"the horizon {horizon} is {count:,} steps of {step}, and the limit is "
                f"{MAX_HORIZON_STEPS:,}; give a longer --step"
            )
        if count in counts:
            raise InputError(f"the horizons {counts[count]} and {horizon} are the same")
        counts[count] = horizon
    return tuple(counts)


def site_numbers(batch: Batch) -> Integers:
    return np.unique(batch.row_sites(), return_inverse=True)[1]


def places_within(sites: Integers) -> Integers:
    """For each row, how many earlier rows its site has."""
    order = np.argsort(sites, kind="stable")
    return (np.arange(len(sites)) - np.searchsorted(sites[order], sites[order]))[np.argsort(order)]


def _typical_spacing(sample: Batch) -> float:
    """The median time from one reading to the next at the same site."""
    times = np.zeros(len(sample)) if sample.times is None else sample.times
    sites = site_numbers(sample)
    order = np.lexsort((times, sites))
    gaps = np.diff(times[order])[np.diff(sites[order]) == 0]
    if not np.any(gaps > 0):
        raise InputError("no site has readings at two times, so the step is unknown; give --step")
    return float(np.median(gaps[gaps > 0]))


def _is_multiple(seconds: float, unit: float) -> bool:
    count = round(seconds / unit)
    return count >= 1 and abs(seconds / unit - count) < 1e-6
