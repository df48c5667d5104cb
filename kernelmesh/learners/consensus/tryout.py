"""Ridge fits to one table of rows, by which features are tried before a fleet learns on them."""

import numpy as np

from kernelmesh.arrays import Floats
from kernelmesh.model.features import Features
from kernelmesh.model.kernels import FEW_INPUTS
from kernelmesh.model.scaling import Spread, without_faults
from kernelmesh.schema.batch import Batch
from kernelmesh.schema.schema import Schema

_FEWEST_FOR_RELEVANCE = 200  # rows
_MOST_ROWS = 800
_FOLDS = 4
# With one ridge only, a noisy target would favour whichever features are smoother.
_RIDGES = (0.5, 8.0)


def wants_relevance(schema: Schema, rows: int) -> bool:
    """Few inputs need none, and many classes have no bits to spare for more features."""
    is_wide = len(schema.inputs) > FEW_INPUTS
    return is_wide and len(schema.classes) <= 2 and rows >= _FEWEST_FOR_RELEVANCE


class Tryout:
    def __init__(self, schema: Schema, rows: Batch) -> None:
        """`rows` are labelled, and in the order in which they came."""
        rows = rows[np.linspace(0, len(rows) - 1, min(len(rows), _MOST_ROWS)).astype(np.int64)]
        self.inputs, labels = rows.inputs, rows.labels[:, None]
        if classes := len(schema.classes):
            self.targets = 2.0 * (labels == np.arange(classes == 2, classes)) - 1
        else:
            spread, (lowest, highest) = Spread.of(rows.labels), without_faults(rows.labels)[[0, -1]]
            self.targets = (labels.clip(lowest, highest) - spread.mean) / spread.deviation

    def held_out_errors(self, features: Features) -> Floats:
        """Each row's squared error, under a fit to the other spells of time."""
        rows, bounds = self._rows(features), (self.targets.min(), self.targets.max())
        kernel, trials = rows @ rows.T, []
        for ridge in _RIDGES:
            inverse = np.linalg.inv(kernel + ridge * np.eye(len(kernel)))
            duals = inverse @ self.targets
            folds = np.array_split(np.arange(len(kernel)), _FOLDS)
            # A fold's residuals follow from the fit to all rows, as in leaving one out.
            residuals = [np.linalg.solve(inverse[np.ix_(at, at)], duals[at]) for at in folds]
            fits = (self.targets - np.vstack(residuals)).clip(*bounds)
            trials.append(np.square(fits - self.targets).sum(axis=1))
        return min(trials, key=np.sum)

    def errors_of_mean(self) -> Floats:
        """Each row's squared error, if the inputs are ignored."""
        return np.square(self.targets - self.targets.mean(axis=0)).sum(axis=1)

    def relevance(self, features: Features) -> Floats:
        """Of each input, to a fit to all the rows."""
        rows = self._rows(features)
        duals = np.linalg.solve(rows @ rows.T + _RIDGES[0] * np.eye(len(rows)), self.targets)
        return features.relevance(self.inputs, features.amplitudes[:, None] * (rows.T @ duals))

    def _rows(self, features: Features) -> Floats:
        return (features.raw(self.inputs) * features.amplitudes).astype(float)
