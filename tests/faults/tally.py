"""The smallest method that uses the ledger: it adds up its labels. Any slip shows in the sums."""

import numpy as np

from kernelmesh import stored
from kernelmesh.arrays import Floats, Integers
from kernelmesh.learners.base import Estimate, Learner, Method, NodeContext, Pooling, Standing
from kernelmesh.learners.settings import Settings, settings_of
from kernelmesh.model.file import Model
from kernelmesh.wire.update import Contribution, Increment, Layout


class TallySettings(Settings, frozen=True, kw_only=True):
    size: int = 12
    acknowledged: bool = False  # wait for a link after each update, as omkl does


class TallyPooling(Pooling[Integers]):
    def __init__(self, model: Model) -> None:
        self.layout = self.total_layout = Layout(1, (settings_of(model, TallySettings).size,))

    def pool(self, contributions: tuple[Contribution, ...]) -> Integers:
        return sum((each.vector for each in contributions), self.layout.empty.vector)

    def standings(self, contributions: tuple[Contribution, ...]) -> list[Standing]:
        return [Standing(each.figures[0], 1 / len(contributions)) for each in contributions]

    def summarise(
        self, contributions: tuple[Contribution, ...], published: Contribution
    ) -> Increment | None:
        samples = sum(each.figures[0] for each in contributions)
        return _step(published, samples, self.pool(contributions))

    def read_total(self, total: Contribution) -> Integers:
        return total.vector


class Tally(Learner):
    def __init__(self, model: Model, context: NodeContext) -> None:
        settings = settings_of(model, TallySettings)
        self.awaits_acknowledgement = settings.acknowledged
        self.samples = 0
        self.sums = np.zeros(settings.size, np.int64)

    def save(self) -> bytes:
        return stored.encode((self.samples, self.sums))

    def load(self, state: bytes) -> None:
        self.samples, self.sums = stored.decode(state, tuple[int, Integers])

    def predict(self, inputs: Floats) -> Estimate:
        """The number of samples so far, which shows when a prediction was made."""
        values = np.full(len(inputs), float(self.samples))
        return Estimate(values, values)

    def learn(self, inputs: Floats, labels: Floats, served: Estimate | None = None) -> Estimate:
        estimate = self.predict(inputs)
        self.sums[self.samples % len(self.sums)] += int(1e6 * labels[0])
        self.samples += 1
        return estimate

    def propose(self, published: Contribution, paused: bool) -> Increment | None:
        return _step(published, self.samples, self.sums)


def _step(published: Contribution, samples: int, sums: Integers) -> Increment | None:
    change = sums - published.vector
    is_news = published.figures != (samples,) or change.any()
    return Increment((samples,), (1,), change) if is_news else None


TALLY = Method("tally", TallySettings, lambda *_: {}, Tally, TallyPooling)
