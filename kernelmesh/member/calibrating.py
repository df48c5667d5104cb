"""The calibrate job: labels come with their samples, or later."""

import math
from itertools import pairwise

import numpy as np

from kernelmesh.arrays import Floats
from kernelmesh.learners.base import Estimate, Gauge
from kernelmesh.member.job import JobRunner
from kernelmesh.member.outcome import Outcome
from kernelmesh.member.participant import Participant
from kernelmesh.member.pending import Pending, Windows
from kernelmesh.member.score import Score
from kernelmesh.schema.batch import Batch
from kernelmesh.schema.encoding import Rejection
from kernelmesh.schema.schema import SAMPLE_ID


class Calibrating(JobRunner):
    """It has no state of its own: whoever gives it its parts also saves them."""

    def __init__(self, participant: Participant, pending: Pending, score: Score) -> None:
        self._participant = participant
        self._pending = pending
        self._score = score

    def predict(self, batch: Batch) -> Estimate:
        return self._participant.predict(batch.inputs)

    def learn(self, batch: Batch, now: float, windows: Windows | None = None) -> Outcome:
        if not len(batch):
            return Outcome(self.predict(batch))
        if not batch.ids and windows is None:
            return self._learn_new(batch, now)
        joining = set(self._pending.rows_to_join(batch, windows))
        cuts = sorted({0, len(batch), *joining, *(row + 1 for row in joining)})
        outcomes = []
        for start, end in pairwise(cuts):
            part, its_windows = batch[start:end], None if windows is None else windows[start:end]
            outcome = self._join(part, its_windows, now) if start in joining else None
            if outcome is None:
                outcome = self._learn_new(part, now)
                self._pending.add(part, its_windows, outcome.estimate)
            outcomes.append(outcome)
        return Outcome.join(outcomes)

    def relearn(self, row: Batch, wrong: Batch, now: float) -> Outcome:
        self._participant.follow()
        self._participant.learner.unlearn(wrong.inputs[0], wrong.labels.item())
        return self.learn(row, now)

    def problems(self) -> list[str]:
        return self._participant.learner.problems()

    def gauges(self) -> list[Gauge]:
        self._participant.follow()
        return self._participant.learner.gauges()

    def _learn_new(self, batch: Batch, now: float) -> Outcome:
        """Take samples that come for the first time, in runs with labels and without."""
        inputs, labels, participant = batch.inputs, batch.labels, self._participant
        is_unlabelled = np.isnan(labels)
        if not np.count_nonzero(is_unlabelled):
            return self._scored(participant.learn(inputs, labels, now), labels)
        changes = np.flatnonzero(is_unlabelled[1:] != is_unlabelled[:-1]) + 1
        estimate = Estimate.join(
            [
                participant.observe(inputs[start:end], now)
                if is_unlabelled[start]
                else participant.learn(inputs[start:end], labels[start:end], now)
                for start, end in pairwise([0, *changes.tolist(), len(labels)])
            ]
        )
        labelled = np.flatnonzero(~is_unlabelled)
        return self._scored(estimate[labelled], labels[labelled])._replace(estimate=estimate)

    def _join(self, row: Batch, window: Windows | None, now: float) -> Outcome | None:
        """Take one row that may refer to a waiting sample. Returns None if it is a new sample."""
        sample_id, has_label = "".join(row.ids), not math.isnan(row.labels[0])
        if sample_id or window is None:
            sample, name = self._pending.get(sample_id), f"with {SAMPLE_ID} {sample_id!r}"
        else:
            sample = self._pending.latest("".join(row.sites), *window[0])
            name = "from the label's time"
        is_missing = np.isnan(row.inputs)
        if sample is None:
            if has_label and is_missing.all():
                return self._rejected(row, f"no sample {name} is waiting for a label")
            return None
        inputs, served = sample.unpack()
        # A label may come with some inputs, such as its own time. All of them make a sample.
        is_sample = not has_label or not is_missing.any()
        if is_sample and not np.array_equal(row.inputs, inputs, equal_nan=True):
            return self._rejected(row, f"another sample {name} is still waiting for its label")
        if not has_label:
            return Outcome(served, served_earlier=(0,))
        if sample_id:
            self._pending.remove(sample_id)
        self._participant.learn(inputs, row.labels, now, served)
        return self._scored(served, row.labels)._replace(served_earlier=(0,))

    def _scored(self, estimate: Estimate, labels: Floats) -> Outcome:
        self._score.add(estimate, labels, self._participant.learner.gauges)
        return Outcome(estimate, len(labels))

    def _rejected(self, row: Batch, reason: str) -> Outcome:
        return Outcome(self.predict(row[:0]), 0, (Rejection(0, SAMPLE_ID, reason),))
