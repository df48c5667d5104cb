"""The shared model: a mean of the origins' site vectors, shrunk by the prior."""

from dataclasses import dataclass

import numpy as np

from kernelmesh.arrays import Floats, Integers, Singles
from kernelmesh.learners.base import Pooling, Standing
from kernelmesh.learners.consensus.problem import ConsensusSettings, Targets
from kernelmesh.learners.consensus.quantizer import LARGEST_ENTRY, quantize, squared_length
from kernelmesh.learners.consensus.report import CURVATURE, SOUND, UNIT, Report
from kernelmesh.learners.consensus.trust import Fleet
from kernelmesh.learners.settings import settings_of
from kernelmesh.model.file import Model
from kernelmesh.wire.update import Contribution, Increment, Layout

# The ridge starts this many times higher, and has come half-way down after this many samples.
_EARLY_RIDGE = 9.0
_EARLY_SAMPLES = 1000
_RIDGE = 0.7
# A centre publishes when the total has moved this far, in variances of its own statistical noise.
_TOTAL_CHANGE = 0.15
_TOTAL_STEP = 0.5  # in deviations of that noise
# A larger fleet has less noise, so it waits for more of it, or each node would get more messages.
_PROMPT_FLEET = 20
_BLOCK = 32


@dataclass(frozen=True, slots=True)
class Shared:
    vector: Floats  # (coordinates, outputs)
    weights: Singles  # (features, outputs): the same, with the basis folded in
    prior: Floats  # (coordinates, 1) precisions
    fleet: Report  # the samples that count, their typical loss, and the era


class ConsensusPooling(Pooling[Shared]):
    def __init__(self, model: Model) -> None:
        self._basis = model.arrays["basis"]
        self._prior = model.arrays["prior"][:, None]
        self._detail = settings_of(model, ConsensusSettings).detail
        self.shape = (len(self._prior), Targets(model).outputs)
        blocks = (self.shape[0] * self.shape[1],)
        self.layout = Layout(len(Report._fields), blocks)
        self.total_layout = Layout(len(Report._fields), blocks)

    def pool(self, contributions: tuple[Contribution, ...]) -> Shared:
        return self._shared(*self._total(contributions))

    def standings(self, contributions: tuple[Contribution, ...]) -> list[Standing]:
        reports = [Report(*each.figures) for each in contributions]
        verdicts = list(map(Fleet(reports).judge, reports))
        weights = [v.trust * report.memory for v, report in zip(verdicts, reports, strict=True)]
        total = sum(weights) or 1.0
        return [
            Standing(max(report.samples, 0), weight / total, verdict.suspect)
            for report, weight, verdict in zip(reports, weights, verdicts, strict=True)
        ]

    def summarise(
        self, contributions: tuple[Contribution, ...], published: Contribution
    ) -> Increment | None:
        vector, prior, fleet = self._total(contributions)
        change = vector.clip(-LARGEST_ENTRY, LARGEST_ENTRY) - self._vector_of(published)
        variance = fleet.loss / (fleet.curvature + 100) / self._detail
        increment = quantize(change, _TOTAL_STEP * variance**0.5, np.inf, fleet, self.total_layout)
        learned = freedom(fleet.curvature, prior) * self.shape[1]
        old = Report(*published.figures)
        is_news = fleet.era != old.era or not old.memory / 2 <= fleet.memory <= 2 * old.memory
        patience = max(1.0, len(contributions) / _PROMPT_FLEET) ** 0.5
        has_moved = squared_length(increment) > _TOTAL_CHANGE * patience * variance * learned
        return increment if is_news or has_moved else None

    def read_total(self, total: Contribution) -> Shared:
        fleet = Report._make(total.figures)
        return self._shared(self._vector_of(total), self._prior_for(fleet), fleet)

    def _vector_of(self, total: Contribution) -> Floats:
        return UNIT * total.vector.reshape(self.shape).astype(float)

    def _total(self, contributions: tuple[Contribution, ...]) -> tuple[Floats, Floats, Report]:
        """The shared vector, its prior, and the fleet's summary."""
        reports = [Report._make(each.figures) for each in contributions]
        fleet = Fleet(reports)
        vectors, memories, samples = [], [], 0
        for each, report in zip(contributions, reports, strict=True):
            if trust := fleet.judge(report).trust:
                vectors.append(each.vector)
                memories.append(trust * report.memory)
                samples += report.samples
        memory = sum(memories)
        summary = Report.of(samples, memory, fleet.loss, 1.0, fleet.era, SOUND)
        prior = self._prior_for(summary)
        total = _weighted_sum(memories, vectors, self.layout.size).reshape(self.shape)
        return total * (UNIT * CURVATURE / (CURVATURE * memory + prior)), prior, summary

    def _prior_for(self, fleet: Report) -> Floats:
        """Noisier labels need more shrinking, as does a young model, whose sites are coarse."""
        youth = 1 / (1 + fleet.memory / _EARLY_SAMPLES)
        loss = min(max(fleet.loss, 3e-4), 2.0)
        noise = min(loss**0.5, 10 * loss)
        return self._prior * (_RIDGE * noise * (1 + _EARLY_RIDGE * youth))

    def _shared(self, vector: Floats, prior: Floats, fleet: Report) -> Shared:
        weights = self._basis @ vector.astype(np.float32)
        return Shared(vector, weights, prior, fleet)


def freedom(curvature: float, prior: Floats) -> float:
    """How many coordinates the samples decide, and not the prior."""
    shares = (curvature / (curvature + prior)).ravel()
    return max(1.0, float(shares.dot(shares)))


def _weighted_sum(weights: list[float], vectors: list[Integers], size: int) -> Floats:
    total = np.zeros(size)
    # In blocks, so that the copy stays small however large the fleet is.
    for start in range(0, len(vectors), _BLOCK):
        block = slice(start, start + _BLOCK)
        total += np.dot(weights[block], np.array(vectors[block], float))
    return total
