"""What a watching fleet shares: a Gaussian of normal readings, and how many sites are alarming.

A contribution holds each input's mean, the logarithm of its deviation, and the correlations, all
rounded. The fleet's Gaussian is the mixture of its sites', so it spans their differences too.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from kernelmesh.arrays import Integers
from kernelmesh.learners.base import Pooling, Standing
from kernelmesh.learners.watch.gaussian import Gaussian
from kernelmesh.limits import MAX_ORIGINS
from kernelmesh.model.file import Model
from kernelmesh.wire.update import MAX_MAGNITUDE, Contribution, Increment, Layout

_UNITS_PER_SPREAD = 1024
_UNITS_PER_OCTAVE, _MOST_OCTAVES = 16, 30
_UNITS_PER_CORRELATION = 256
_UNSEEN_DIFFERENCES = 50.0
_LARGEST_MEAN = 1e9  # in spreads


class Figures(NamedTuple):
    readings: int = 0
    sites: int = 0
    alarming: int = 0  # of those sites
    described: int = 0  # how many sites the Gaussian is of


class Summary(NamedTuple):
    """Of one node's sites, or of a whole fleet's."""

    figures: Figures = Figures()
    normal: Gaussian | None = None


def mixture(parts: Sequence[Gaussian], weights: Sequence[float]) -> Gaussian | None:
    if not parts:
        return None
    shares = np.array(weights) / sum(weights)
    means = np.array([part.mean for part in parts])
    mean = shares @ means
    within = np.tensordot(shares, np.array([part.covariance for part in parts]), 1)
    between = ((means - mean).T * shares) @ (means - mean)
    # A few sites that differ show only some of the ways in which the next one may.
    unseen = np.diag(between.diagonal()) * _UNSEEN_DIFFERENCES / sum(weights)
    return Gaussian(mean, within + between + unseen)


class WatchPooling(Pooling[Summary]):
    def __init__(self, model: Model) -> None:
        self._inputs = inputs = len(model.schema.inputs)
        self._pairs = np.triu_indices(inputs, 1)
        size = 2 * inputs + len(self._pairs[0])
        self.layout = self.total_layout = Layout(len(Figures._fields), (size,))

    def pool(self, contributions: tuple[Contribution, ...]) -> Summary:
        figures = [_figures(each) for each in contributions]
        pairs = zip(contributions, figures, strict=True)
        parts = [self._decode(each.vector) for each, counts in pairs if counts.described]
        normal = mixture(parts, [counts.described for counts in figures if counts.described])
        return Summary(Figures(*map(sum, zip(*figures, strict=True))), normal)

    def standings(self, contributions: tuple[Contribution, ...]) -> list[Standing]:
        total = Figures(*map(sum, zip(*map(_figures, contributions), strict=True)))
        # A node under a centre has only its own contribution, which cannot rule out an event.
        are_faults = len(contributions) > 1 and not is_event(total.alarming, total.sites)
        standings = []
        for each in map(_figures, contributions):
            # A gateway is not at fault for a few of its sites, which have alarms of their own.
            is_faulty = are_faults and 2 * each.alarming > each.sites
            reason = f"{each.alarming} of its {each.sites} sites alarm" if is_faulty else ""
            share = each.described / max(total.described, 1)
            standings.append(Standing(each.readings, share, is_faulty, reason))
        return standings

    def summarise(
        self, contributions: tuple[Contribution, ...], published: Contribution
    ) -> Increment | None:
        return self.change(published, self.pool(contributions))

    def read_total(self, total: Contribution) -> Summary:
        return self.pool((total,))

    def change(self, published: Contribution, summary: Summary) -> Increment | None:
        """The increment that makes a contribution say this, or None if it already does."""
        vector = self._encode(summary.normal) if summary.normal else published.vector
        codes = vector - published.vector
        if summary.figures == published.figures and not codes.any():
            return None
        return Increment(tuple(summary.figures), (1,), codes)

    def _encode(self, normal: Gaussian) -> Integers:
        deviations = np.sqrt(normal.covariance.diagonal()).clip(2.0**-_MOST_OCTAVES)
        correlations = (normal.covariance / np.outer(deviations, deviations))[self._pairs]
        parts = [
            normal.mean.clip(-_LARGEST_MEAN, _LARGEST_MEAN) * _UNITS_PER_SPREAD,
            np.log2(deviations) * _UNITS_PER_OCTAVE,
            correlations * _UNITS_PER_CORRELATION,
        ]
        return np.rint(np.concatenate(parts)).astype(np.int64)

    def _decode(self, vector: Integers) -> Gaussian:
        means, octaves, pairs = np.split(vector, [self._inputs, 2 * self._inputs])
        deviations = 2.0 ** (octaves / _UNITS_PER_OCTAVE).clip(-_MOST_OCTAVES, _MOST_OCTAVES)
        correlations = np.eye(self._inputs)
        correlations[self._pairs] = (pairs / _UNITS_PER_CORRELATION).clip(-1, 1)
        # Rounding, or a faulty peer, may leave a matrix that no readings could have.
        energies, directions = np.linalg.eigh(correlations, UPLO="U")
        correlations = (directions * energies.clip(0)) @ directions.T
        return Gaussian(means / _UNITS_PER_SPREAD, correlations * np.outer(deviations, deviations))


def is_event(alarming: int, sites: int) -> bool:
    """What most sites see together is an event. What few see is a fault of theirs."""
    return alarming > 1 and 2 * alarming > sites


def _figures(contribution: Contribution) -> Figures:
    return Figures(
        *(min(max(0, figure), MAX_MAGNITUDE // MAX_ORIGINS) for figure in contribution.figures)
    )
