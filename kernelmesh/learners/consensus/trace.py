"""A node's last rows as scores and labels, and linear filters over them.

A filter weighs a row's *window*: its own line of the trace, and the lines of the rows before it.
Filters are made by adding up the ones named here, as in `LABEL - SHARED` for the residual.
"""

import numpy as np

from kernelmesh.arrays import Arrays, Floats, Singles
from kernelmesh.stateful import Stateful

_LAGS = 8
# A line. The scores are the shared model's and the node's own correction to it. The row before is
# scored again, so that a change in either model does not look like a residual.
_LINE = 6
_ONE, _SHARED, _OWN, _SHARED_BEFORE, _OWN_BEFORE, _LABEL = range(_LINE)
_PAST = -_LINE * np.arange(1, _LAGS + 1)
_WINDOW = _LINE * _LAGS + np.concatenate([np.arange(_LINE), _PAST + _LABEL, _PAST + _SHARED])

ONE, SHARED, OWN, SHARED_BEFORE, OWN_BEFORE, LABEL = np.eye(len(_WINDOW))[:_LINE]
PAST_LABELS, PAST_SCORES = np.eye(len(_WINDOW))[_LINE:].reshape(2, _LAGS, -1)  # latest first


class Windows:
    """The windows of a block of rows."""

    def __init__(self, cells: Floats) -> None:
        _, self.rows, self.outputs = cells.shape
        self._cells = cells.reshape(len(cells), -1)
        self.shared, self.labels = cells[_SHARED], cells[_LABEL]  # (rows, outputs)

    def flat(self, filters: Floats) -> Floats:
        """Each filter's values, with rows and outputs on one axis."""
        return filters.dot(self._cells)


class Trace(Stateful):
    """Scores are (rows, 2, outputs) and labels (rows, outputs), without `rows` for just one."""

    def __init__(self, most_rows: int, outputs: int) -> None:
        self.rows = 0  # since the last `take`
        self._lines = np.zeros((_LAGS + most_rows + 1, _LINE, outputs))
        self._lines[:, _ONE] = 1.0
        self._cells = self._lines.reshape(-1, outputs)
        self._places = _WINDOW[:, None] + _LINE * np.arange(most_rows)

    def snapshot(self) -> Arrays:
        lines = self._lines[: _LAGS + self.rows + 1].copy()
        lines[-1, [_SHARED, _OWN, _LABEL]] = 0.0  # left over from a prediction, or an older row
        return {"lines": lines}

    def restore(self, arrays: Arrays) -> None:
        self.rows = len(arrays["lines"]) - _LAGS - 1
        self._lines[: _LAGS + self.rows + 1] = arrays["lines"]

    def apply_to_one(self, weights: Floats, scores: Singles) -> Floats:
        """Filter a row as if it came next."""
        window = self._cells[_LINE * self.rows :].take(_WINDOW, axis=0)
        window[_SHARED : _OWN + 1] = scores
        return weights.dot(window)

    def apply_to_each(self, weights: Floats, scores: Singles) -> Floats:
        """Filter each row as if it came next."""
        past = self.apply_to_one(weights, np.zeros(scores.shape[1:], np.float32))
        return np.matmul(weights[_SHARED : _OWN + 1], scores, dtype=float) + past

    def apply_to_last(self, weights: Floats, rows: int) -> Floats:
        windows = self._windows(self.rows - rows)
        return windows.flat(weights).reshape(rows, -1)

    def add_one(self, scores: Singles, label: Floats) -> None:
        line = _LINE * (_LAGS + self.rows)
        cells = self._cells
        cells[line + _SHARED : line + _OWN + 1] = scores
        cells[line + _LABEL] = label
        cells[line + _LINE + _SHARED_BEFORE : line + _LINE + _OWN_BEFORE + 1] = scores
        self.rows += 1

    def add(self, scores: Singles, labels: Floats) -> None:
        lines = self._lines[_LAGS + self.rows : _LAGS + self.rows + len(scores) + 1]
        lines[:-1, _SHARED : _OWN + 1] = lines[1:, _SHARED_BEFORE : _OWN_BEFORE + 1] = scores
        lines[:-1, _LABEL] = labels
        self.rows += len(scores)

    def rescore_last(self, scores: Singles) -> None:
        self._lines[_LAGS + self.rows, _SHARED_BEFORE : _OWN_BEFORE + 1] = scores

    def take(self) -> Windows:
        """Hand over the rows, and keep what the next ones need of them."""
        windows = self._windows(0)
        self._lines[: _LAGS + 1] = self._lines[self.rows : self.rows + _LAGS + 1]
        self.rows = 0
        return windows

    def _windows(self, first: int) -> Windows:
        return Windows(self._cells.take(self._places[:, first : self.rows], axis=0))
