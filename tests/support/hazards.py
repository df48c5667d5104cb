"""Things that happen to fleets in the field, done to a stream, and what each one costs."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from kernelmesh.arrays import Floats, Integers
from kernelmesh.learners.consensus import METHOD
from kernelmesh.schema.batch import Batch
from kernelmesh.sim.network import Network
from kernelmesh.sim.result import Result
from kernelmesh.sim.simulator import simulate
from kernelmesh.sim.stream import Stream
from kernelmesh_research.trials.fleet import suspects

Change = Callable[[Floats, Floats], Floats]  # takes the labels to spoil, and those before them

BAD_NODES = (3, 11)
GOOD_SAMPLES = 75
RECOVERY_ROWS = 4_000
# The error after recovery is taken over this many rows on either side of its deadline.
_MARGIN_ROWS = 500


def flip(labels: Floats, earlier: Floats) -> Floats:
    """Mirror labels about their earlier mean. Two classes swap."""
    is_binary = np.isin(earlier, (0, 1)).all()
    return 1 - labels if is_binary else 2 * earlier.mean() - labels


def _noise(labels: Floats, earlier: Floats) -> Floats:
    return np.random.default_rng(0).uniform(earlier.min(), earlier.max(), len(labels))


class Fault(NamedTuple):
    change: Change
    good_samples: int = GOOD_SAMPLES


FAULTS = {
    "stuck": Fault(lambda labels, earlier: np.full_like(labels, labels[0])),
    "noise": Fault(_noise),
    "flipped": Fault(flip),
    "times 1000": Fault(lambda labels, earlier: 1000 * labels),
    "code -200": Fault(lambda labels, earlier: np.full_like(labels, -200)),
    "code 65535": Fault(lambda labels, earlier: np.full_like(labels, 65535)),
    "offset": Fault(lambda labels, earlier: labels + 1.5 * earlier.std(), good_samples=0),
    "gain": Fault(lambda labels, earlier: 1.6 * labels, good_samples=0),
}


class Harm(NamedTuple):
    healthy: float  # the healthy nodes' error, over what it is without the fault
    faulty: float  # the same for the faulty nodes, against their own labels
    flagged: int  # faulty nodes that end as suspects
    wrongly_flagged: int


def shorten(stream: Stream, rows: int) -> Stream:
    return replace(stream, batch=stream.batch[:rows], owners=stream.owners[:rows])


def spoil(stream: Stream, rows: Integers, change: Change) -> Stream:
    labels = stream.batch.labels.copy()
    labels[rows] = change(labels[rows], labels[: max(rows[0], 500)])
    return replace(stream, batch=Batch(stream.batch.inputs, labels))


def recovery_from_flip(stream: Stream, dead: int, at: int) -> float:
    """The shared model's error RECOVERY_ROWS after the target flips, over its error before."""

    def kill(dealt: int, network: Network) -> None:
        if dealt >= at - 2 * _MARGIN_ROWS and not network.stopped:
            for node in network.nodes[:dead]:
                network.stop(node)

    end = at + RECOVERY_ROWS + _MARGIN_ROWS
    stream = shorten(stream, end)
    result = simulate(spoil(stream, np.arange(at, end), flip), METHOD, after_round=kill)
    losses = np.where(np.isnan(result.values), np.nan, result.losses(shared=True))
    return float(np.nanmean(losses[-2 * _MARGIN_ROWS :]) / np.nanmean(losses[at // 2 : at]))


def harm_of(fault: Fault, sound: Result) -> Harm:
    """`sound` is the same run without the fault. Errors count from when the fault starts."""
    stream = sound.stream
    is_bad = np.isin(stream.owners, BAD_NODES)
    is_after = np.arange(len(is_bad)) >= fault.good_samples * stream.nodes
    networks: list[Network] = []
    result = simulate(
        spoil(stream, np.flatnonzero(is_bad & is_after), fault.change),
        METHOD,
        after_round=lambda dealt, network: networks.append(network),
    )
    healthy, faulty = (
        float(result.losses()[rows].mean() / sound.losses()[rows].mean())
        for rows in (is_after & ~is_bad, is_after & is_bad)
    )
    flagged = suspects(networks[-1])
    return Harm(healthy, faulty, len(flagged & {*BAD_NODES}), len(flagged - {*BAD_NODES}))
