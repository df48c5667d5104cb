"""Each site's own offset and gain, on top of what its node predicts for all of its sites."""

from dataclasses import dataclass

_MEMORY = 0.99  # per label
# The belief that a site needs no correction is worth this many labels.
_PRIOR_LABELS = 4.0
# Of a prediction, in widths of the target's range.
_TYPICAL_VARIANCE = 0.05
_HARMLESS_MISTAKE = 0.05  # in widths too: a label that was this wrong halves what has been learned


@dataclass(slots=True)
class SiteCorrection:
    """A ridge fit of recent errors to a line in the prediction. Both are in widths of the range."""

    weight: float = 0.0
    predictions: float = 0.0  # this and the rest are discounted sums
    squares: float = 0.0
    errors: float = 0.0
    products: float = 0.0

    def at(self, prediction: float) -> float:
        if self.weight < 1e-9:
            return 0.0
        centre = self.predictions / self.weight
        spread = self.squares - centre * self.predictions + _PRIOR_LABELS * _TYPICAL_VARIANCE
        slope = (self.products - centre * self.errors) / spread
        return self.errors / (self.weight + _PRIOR_LABELS) + slope * (prediction - centre)

    def doubt(self, mistake: float) -> None:
        """A label was wrong by this much, and so were the predictions that followed it."""
        kept = 1 / (1 + (min(abs(mistake), 1e3) / _HARMLESS_MISTAKE) ** 2)
        for name in self.__slots__:
            setattr(self, name, kept * getattr(self, name))

    def learn(self, prediction: float, error: float) -> None:
        # A wild label moves the line no further than one that is half of the range away.
        expected = self.at(prediction)
        error = min(max(error, expected - 0.5), expected + 0.5)
        self.weight = _MEMORY * self.weight + 1
        self.predictions = _MEMORY * self.predictions + prediction
        self.squares = _MEMORY * self.squares + prediction**2
        self.errors = _MEMORY * self.errors + error
        self.products = _MEMORY * self.products + prediction * error
