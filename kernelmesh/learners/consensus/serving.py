"""From inputs to estimates. A row is only scored and kept: it is learned later, with its block."""

from typing import NamedTuple

import numpy as np

from kernelmesh.arrays import Arrays, Floats, Singles
from kernelmesh.learners.base import Estimate
from kernelmesh.learners.consensus.confidence import Confidence, Widths
from kernelmesh.learners.consensus.personal import Personal
from kernelmesh.learners.consensus.pooling import Shared
from kernelmesh.learners.consensus.problem import Targets
from kernelmesh.learners.consensus.trace import Trace, Windows
from kernelmesh.model.features import Features
from kernelmesh.stateful import Stateful

# A label this many target deviations from the shared model's score is not learned. The reach
# widens if the whole fleet is that far out, since it is then the model file that is wrong.
_BELIEVABLE = 10.0


class Stride(NamedTuple):
    """Rows that came together."""

    raw: Singles
    scores: Singles
    widths: Widths
    targets: Floats
    believed: Floats  # the targets, with the shared score in place of a wild one

    def head(self, rows: int) -> "Stride":
        return Stride._make(None if part is None else part[:rows] for part in self)


class _Block(NamedTuple):
    raw: Singles
    targets: Floats
    served: Floats


class Server(Stateful):
    """Scores are (rows, 2, outputs): the shared model's, and the node's own correction to it.

    One row goes through as an array with no first axis, since it pays for every numpy call.
    """

    STATE = ("trace", "personal", "confidence", "last_raw", "were_late")

    def __init__(self, features: Features, targets: Targets, most_rows: int, in_time: bool) -> None:
        self._features, self._targets = features, targets
        self.trace = Trace(most_rows, targets.outputs)
        self.personal = Personal(targets, in_time)
        self.confidence = Confidence(targets)
        self.last_raw: Singles = np.zeros(features.size, np.float32)
        self.were_late = False  # of any label in the block
        self._block: list[tuple[Singles, Floats, Floats]] = []
        # A row is often learned just after it was predicted, so the work on it is kept until
        # anything changes.
        self._row_key: bytes | None = None
        self._row: tuple[Singles, Singles, Floats, Widths]

    def use(self, shared: Shared, correction: Singles, own_share: float) -> None:
        """Called before first use, and after `restore`."""
        self._weights = np.concatenate([shared.weights, correction], axis=1)
        self._believable = max(_BELIEVABLE, 2 * shared.fleet.loss**0.5)
        self._row_key = None
        self.confidence.follow(shared.fleet.loss)
        self.personal.lean(own_share)
        self.trace.rescore_last(self._score(self.last_raw))

    def pause(self) -> None:
        self.personal.is_stale, self._row_key = True, None

    def predict(self, inputs: Floats) -> Estimate:
        if len(inputs) == 1:
            _, scores, mixed, widths = self._read_row(inputs[0])
            return self.confidence.estimate(mixed[None], scores[:1], widths)
        _, scores, widths = self._read(inputs, len(inputs))
        mixed = self.trace.apply_to_each(self.personal.next_filter, scores)
        return self.confidence.estimate(mixed, scores[:, 0], widths)

    def predict_value(self, row: Floats) -> float:
        return self._targets.decode_one(self._read_row(row)[2])

    def read(self, inputs: Floats, labels: Floats) -> Stride:
        """Score rows for `serve`, and change nothing."""
        raw, scores, widths = self._read(inputs, 1)
        targets = believed = self._targets.encode(labels)
        if not self._targets.classes:
            shared = scores[:, 0]
            believed = np.where(np.abs(targets - shared) > self._believable, shared, targets)
        return Stride(raw, scores, widths, targets, believed)

    def serve(self, stride: Stride) -> Estimate:
        """Keep rows in order, and predict each from the labels before it."""
        raw, scores, widths, targets, believed = stride
        first = self.trace.apply_to_one(self.personal.next_filter, scores[0])
        self.trace.add(scores, believed)
        mixed = self.trace.apply_to_last(self.personal.mixture, len(raw))
        mixed[0] = first
        self.last_raw = raw[-1].copy()
        # As `use` would, or a restored node would differ: a product of many rows rounds otherwise.
        self.trace.rescore_last(self._score(self.last_raw))
        self._keep(raw, targets, mixed, widths)
        return self.confidence.estimate(mixed, scores[:, 0], widths)

    def keep_row(self, row: Floats, label: float, served: Estimate | None = None) -> None:
        """`served` is the estimate that was made for the row, if its label came late."""
        raw, scores, mixed, widths = self._read_row(row)
        target = believed = self._targets.encode_one(label)
        if not self._targets.classes and abs(target.item() - scores.item(0)) > self._believable:
            believed = scores[0]
        if served is not None:
            self.were_late = True
            # Intervals must cover the errors of what was served, before newer labels had come.
            mixed = mixed if self._targets.classes else self._targets.encode(served.values)
        self.trace.add_one(scores, believed)
        self.last_raw = raw
        self._keep(raw, target, mixed, widths)

    def review(self, in_time: bool) -> tuple[Singles, Floats, Windows]:
        """Adapt to the block of rows kept so far, and hand over their features and targets."""
        raw, targets, served = self._joined()
        windows = self.trace.take()
        self.personal.review(windows, self.were_late, in_time)
        self.confidence.review(served, targets)
        self._block, self.were_late, self._row_key = [], False, None
        return raw, targets, windows

    def forget(self, in_time: bool) -> None:
        self.personal.forget(in_time)
        self._row_key = None

    def snapshot(self) -> Arrays:
        arrays = super().snapshot()
        if self._block:
            arrays |= {f"block.{name}": part for name, part in self._joined()._asdict().items()}
        return arrays

    def restore(self, arrays: Arrays) -> None:
        super().restore(arrays)
        self._block = []
        if "block.raw" in arrays:
            self._block.append(_Block(*(arrays[f"block.{name}"].copy() for name in _Block._fields)))

    def _read_row(self, row: Floats) -> tuple[Singles, Singles, Floats, Widths]:
        """Return its raw features, its scores, their mixture, and the width of its interval."""
        if (key := row.tobytes()) != self._row_key:
            raw, scores, widths = self._read(row, 1)
            mixed = self.trace.apply_to_one(self.personal.next_filter, scores)
            self._row_key, self._row = key, (raw, scores, mixed, widths)
        return self._row

    def _read(self, inputs: Floats, leading: int) -> tuple[Singles, Singles, Widths]:
        """The `leading` rows will be served before any more labels have come."""
        columns, gaps = self._features.columns(inputs)
        raw = self._features.of_columns(columns)
        if self._targets.classes or (gaps is None and not self.personal.is_stale):
            return raw, self._score(raw), None
        columns = np.atleast_2d(columns)
        losses = np.ones(len(columns))
        losses[:leading] += self.personal.staleness
        if gaps is not None:
            doubts = self._features.doubts(columns, np.atleast_2d(gaps), self._weights.sum(axis=1))
            losses += doubts / self.confidence.usual_loss
        return raw, self._score(raw), np.sqrt(losses)[:, None]

    def _score(self, raw: Singles) -> Singles:
        scores: Singles = raw.dot(self._weights)
        return (
            scores.reshape(2, -1) if raw.ndim == 1 else scores.reshape(-1, 2, self._targets.outputs)
        )

    def _keep(self, raw: Singles, targets: Floats, served: Floats, widths: Widths) -> None:
        if widths is not None:
            # An error is judged against its own row's interval.
            served = targets + (served - targets) / widths
        self._block.append((raw, targets, served))
        self.personal.is_stale, self._row_key = False, None

    def _joined(self) -> _Block:
        parts = zip(*self._block, strict=True)
        joined = (each[0] if len(each) == 1 else np.concatenate(each, axis=None) for each in parts)
        return _Block(*(part.reshape(self.trace.rows, -1) for part in joined))
