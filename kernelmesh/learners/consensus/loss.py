"""Huber loss for numbers and logistic loss for classes, each as reweighted least squares.

Labels become (rows, outputs) targets of about unit size. A model gives a row scores, and the scores
give means, which estimate its targets.
"""

from abc import ABC, abstractmethod

import numpy as np

from kernelmesh.arrays import Floats
from kernelmesh.model.scaling import Spread, wander

_LARGEST_TARGET = 1e6  # in deviations
# A Newton step moves no score further than this for one row.
_LARGEST_STEP = 3.0
# Labels that have changed are taken to have this many times the variance.
_CHANGED_VARIANCE = 32.0
# Beyond both this many of Huber's limits and this many deviations, a label's pull falls off.
_ABSURD_LIMITS, _ABSURD_SIZE = 3.0, 25.0
_NOISIEST = 25.0  # the variance at an extreme, over the usual


class Loss(ABC):
    outputs: int
    newton_steps = 1  # for a fit to rows that all have their full weight
    scale = 1.0  # of the labels, in their own units

    @abstractmethod
    def targets(self, labels: Floats) -> Floats: ...

    @abstractmethod
    def means(self, scores: Floats) -> Floats:
        """Outputs are on the last axis."""

    @abstractmethod
    def doubtful_means(self, scores: Floats, widening: Floats) -> Floats:
        """The same for (rows, models, outputs) scores that are in doubt by this squared reach."""

    @abstractmethod
    def values(self, means: Floats) -> Floats:
        """Each row's prediction, in the target's units or as a class index."""

    @abstractmethod
    def linearise(self, scores: Floats, targets: Floats, limit: float) -> tuple[Floats, Floats]:
        """The weights and working targets of the squared loss that stands in near these scores.

        A residual beyond `limit` is surprising.
        """

    @abstractmethod
    def surprise(self, scores: Floats, targets: Floats, variance: float) -> Floats:
        """Each row's negative log-likelihood."""

    @abstractmethod
    def surprise_if_changed(self, scores: Floats, targets: Floats, variance: float) -> Floats:
        """The same, if labels no longer follow the scores."""

    def squares(self, errors: Floats) -> Floats:
        """Each row's squared error, from errors with outputs on the last axis."""
        return np.square(errors[..., 0]) if self.outputs == 1 else np.vecdot(errors, errors) / 2

    def unit_variance(self, scores: Floats, variance: float) -> float:
        """That of a working target of weight 1, among rows with these scores."""
        return 1.0

    def noise(self, scores: Floats, targets: Floats) -> Floats:
        """Each row's squared error, on the scale that `surprise` takes its variance in."""
        return self.squares(targets - self.means(scores))


class Huber(Loss):
    outputs = 1

    def __init__(self, centre: float, scale: float) -> None:
        self.centre, self.scale = centre, scale
        self._limits = centre - _LARGEST_TARGET * scale, centre + _LARGEST_TARGET * scale

    def targets(self, labels: Floats) -> Floats:
        bounded = np.minimum(np.maximum(labels[:, None], self._limits[0]), self._limits[1])
        return (bounded - self.centre) / self.scale

    def means(self, scores: Floats) -> Floats:
        return scores

    def doubtful_means(self, scores: Floats, widening: Floats) -> Floats:
        return scores

    def values(self, means: Floats) -> Floats:
        return means[:, 0] * self.scale + self.centre

    def linearise(self, scores: Floats, targets: Floats, limit: float) -> tuple[Floats, Floats]:
        sizes, absurd = np.abs(targets - scores)[:, 0], max(_ABSURD_LIMITS * limit, _ABSURD_SIZE)
        return 1 / np.maximum(sizes / limit, 1.0) / np.maximum(sizes / absurd, 1.0), targets

    def surprise(self, scores: Floats, targets: Floats, variance: float) -> Floats:
        return (np.log(variance) + self.noise(scores, targets) / variance) / 2

    def surprise_if_changed(self, scores: Floats, targets: Floats, variance: float) -> Floats:
        return self.surprise(scores, targets, _CHANGED_VARIANCE * variance)

    def noise(self, scores: Floats, targets: Floats) -> Floats:
        return self.squares(targets - scores) / self._levels(scores)

    def unit_variance(self, scores: Floats, variance: float) -> float:
        return variance * float(self._levels(scores).mean())

    def _levels(self, scores: Floats) -> Floats:
        """Noise tends to grow with the reading, and an extreme that was foreseen is no fault."""
        return np.minimum(np.maximum(self.squares(scores), 1.0), _NOISIEST)


class Logistic(Loss):
    """A target is ±1 for each class, or for the second of two, and a score is half a logit."""

    newton_steps = 3

    def __init__(self, classes: int, centres: Floats) -> None:
        self.classes, self.centres = classes, centres
        self.outputs = classes if classes > 2 else 1
        self._codes = (2 * np.eye(classes) - 1)[:, -self.outputs :]

    def targets(self, labels: Floats) -> Floats:
        return self._codes[labels.astype(np.intp)]

    def means(self, scores: Floats) -> Floats:
        return self._means_of(scores + self.centres)

    def doubtful_means(self, scores: Floats, widening: Floats) -> Floats:
        # The mean of a sigmoid over a normal logit is about the sigmoid of a shrunken logit.
        return self._means_of((scores + self.centres) / np.sqrt(1 + widening)[:, None, None])

    def _means_of(self, halves: Floats) -> Floats:
        if self.outputs == 1:
            return np.tanh(halves)
        odds = np.exp(2 * (halves - halves.max(axis=-1, keepdims=True)))
        return 2 * odds / odds.sum(axis=-1, keepdims=True) - 1

    def values(self, means: Floats) -> Floats:
        return (means[:, 0] > 0 if self.outputs == 1 else means.argmax(axis=1)).astype(float)

    def probabilities(self, means: Floats) -> Floats:
        """(rows, classes), also for mixed means that have left the range of ±1."""
        shares = np.maximum(1 + (means * self._codes.T if self.outputs == 1 else means), 1e-9)
        return shares / shares.sum(axis=1, keepdims=True)

    def linearise(self, scores: Floats, targets: Floats, limit: float) -> tuple[Floats, Floats]:
        means = self.means(scores)
        errors = targets - means
        # All classes share one curvature, the largest, so that they can share one matrix.
        curvatures = np.maximum(1 - np.square(means), np.abs(errors) / _LARGEST_STEP).max(axis=1)
        curvatures += 1e-9
        return curvatures, scores + errors / curvatures[:, None]

    def surprise(self, scores: Floats, targets: Floats, variance: float) -> Floats:
        chances = (1 + self.means(scores) * targets) / 2
        return -np.log(1e-9 + (chances[:, 0] if self.outputs == 1 else chances[targets > 0]))

    def surprise_if_changed(self, scores: Floats, targets: Floats, variance: float) -> Floats:
        return np.full(len(targets), np.log(self.classes) + 0.1)


def fit_target(classes: int, labels: Floats) -> Floats:
    """The centres and scale that `loss_for` takes, from a sample's labels."""
    if classes:
        # Starting from the classes' shares spares a rare class a long climb.
        halves = np.log(np.bincount(labels.astype(np.intp), minlength=classes) + 2) / 2
        return np.append(np.diff(halves) if classes == 2 else halves, 1.0)
    spread = Spread.of(labels)
    tamed = (labels - spread.mean).clip(-3 * spread.deviation, 3 * spread.deviation)
    wandering = wander(tamed[:, None] / spread.deviation).item()
    return np.array([spread.mean, spread.deviation * (1 + wandering)])


def loss_for(classes: int, target: Floats) -> Loss:
    return Logistic(classes, target[:-1]) if classes else Huber(*target.tolist())
