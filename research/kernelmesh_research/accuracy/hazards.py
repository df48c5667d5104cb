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

Change = Callable[[Floats, Floats], Floats]  # takes the labels to spoil, and those before them

BAD_NODES = (3, 11)
GOOD_SAMPLES = 75
FLIP_AT = 20_000
RECOVERY_ROWS = 4_000
# The error after recovery is taken over this many rows on either side of its deadline.
_MARGIN_ROWS = 500
FLIP_ROWS = FLIP_AT + RECOVERY_ROWS + _MARGIN_ROWS


def flip(labels: Floats, earlier: Floats) -> Floats:
    """Mirror labels about their earlier mean. Two classes swap."""
    is_binary = np.isin(earlier, (0, 1)).all()
    return 1 - labels if is_binary else 2 * earlier.mean() - labels


def _noise(labels: Floats, earlier: Floats) -> Floats:
    """Anything in the range seen, or either class."""
    rng = np.random.default_rng(0)
    if np.isin(earlier, (0, 1)).all():
        return rng.integers(2, size=len(labels)).astype(float)
    return rng.uniform(earlier.min(), earlier.max(), len(labels))


class Fault(NamedTuple):
    change: Change
    suits_classes: bool = False
    good_samples: int = GOOD_SAMPLES


FAULTS = {
    "stuck": Fault(lambda labels, earlier: np.full_like(labels, labels[0]), suits_classes=True),
    "noise": Fault(_noise, suits_classes=True),
    "flipped": Fault(flip, suits_classes=True),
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


def recovery_from_flip(stream: Stream, dead: int, at: int = FLIP_AT) -> float:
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


def suspects(network: Network) -> set[int]:
    """The nodes that the last member's ledger points at, which is the centre's if there is one."""
    ledger, pooling = network.members[-1].ledger, network.nodes[0].pooling
    assert pooling is not None
    names = [node.name for node in network.nodes]
    origins = [origin for origin in ledger.contributors() if origin in names]
    standings = zip(origins, pooling.standings(ledger.contributions(origins)), strict=True)
    return {names.index(origin) for origin, standing in standings if standing.suspect}
