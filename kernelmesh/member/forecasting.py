"""The forecast job: a node keeps each site's history, and labels itself as time passes."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from msgspec import Struct

from kernelmesh import stored
from kernelmesh.arrays import Floats
from kernelmesh.learners.base import Doubt, Estimate, Gauge, no_doubts
from kernelmesh.member.job import JobRunner
from kernelmesh.member.outcome import Outcome
from kernelmesh.member.participant import Participant
from kernelmesh.member.pending import Windows
from kernelmesh.member.score import Score
from kernelmesh.schema.batch import Batch
from kernelmesh.schema.schema import Schema
from kernelmesh.series.examples import Histories, Lesson
from kernelmesh.series.features import feature_names
from kernelmesh.series.history import History

# Examples are learned in groups of this size, however the readings are cut into batches.
_GROUP = 16
# Each row is worked on with two copies of its site's history.
_CHUNK_ROWS = 128


@dataclass
class _Waiting:
    """A stream's examples, until they make a group."""

    features: Floats
    labels: Floats


class _State(Struct):
    sites: dict[str, History]
    waiting: list[_Waiting]


class Forecasting(JobRunner):
    """Estimates have one column for each of the schema's outputs.

    The score is of the first, in units of each site's scale.
    """

    def __init__(self, schema: Schema, participants: Sequence[Participant], score: Score) -> None:
        self._score = score
        self._schema = schema
        self._participants = participants
        self._histories = Histories(schema)
        width = len(feature_names(len(schema.predictors)))
        self._waiting = [_Waiting(np.empty((0, width)), np.empty(0)) for _ in participants]

    def predict(self, batch: Batch) -> Estimate:
        estimates = []
        for chunk in _chunks(batch):
            lessons = self._histories.peek(chunk)
            pairs = zip(self._participants, lessons, strict=True)
            outputs = [each.predict(lesson.origins.features) for each, lesson in pairs]
            estimates.append(self._estimate(chunk, lessons, outputs))
        return Estimate.join(estimates)

    def learn(self, batch: Batch, now: float, windows: Windows | None = None) -> Outcome:
        estimates = []
        for chunk in _chunks(batch):
            lessons = self._histories.add(chunk)
            outputs = [self._teach(stream, each, now) for stream, each in enumerate(lessons)]
            estimates.append(self._estimate(chunk, lessons, outputs))
        return Outcome(Estimate.join(estimates), int(np.count_nonzero(~np.isnan(batch.labels))))

    def gauges(self) -> list[Gauge]:
        return [Gauge("sites", "", len(self._histories.sites.states))]

    def problems(self) -> list[str]:
        return self._histories.sites.problems()

    def save(self) -> bytes:
        return stored.encode(_State(self._histories.sites.states, self._waiting))

    def load(self, state: bytes) -> None:
        saved = stored.decode(state, _State)
        self._histories.sites.states, self._waiting = saved.sites, saved.waiting

    def _teach(self, stream: int, lesson: Lesson, now: float) -> Estimate:
        """Predict each row from the examples that earlier rows completed, and learn the rest."""
        participant, waiting = self._participants[stream], self._waiting[stream]
        features = np.concatenate([waiting.features, lesson.features])
        labels = np.concatenate([waiting.labels, lesson.labels])
        outputs, served, learned = [], 0, 0
        for end in range(_GROUP, len(labels) + 1, _GROUP):
            row = int(lesson.rows[end - 1 - len(waiting.labels)])
            outputs.append(participant.predict(lesson.origins.features[served:row]))
            estimate = participant.learn(features[learned:end], labels[learned:end], now)
            if stream == 0:
                self._score.add(estimate, labels[learned:end], self.gauges)
            served, learned = row, end
        outputs.append(participant.predict(lesson.origins.features[served:]))
        self._waiting[stream] = _Waiting(features[learned:].copy(), labels[learned:].copy())
        return Estimate.join(outputs)

    def _estimate(self, batch: Batch, lessons: list[Lesson], outputs: list[Estimate]) -> Estimate:
        """Return the learners' outputs to each site's own units."""
        levels = np.stack([each.origins.level for each in lessons], axis=1)
        scales = np.stack([each.origins.scale for each in lessons], axis=1)
        joined = Estimate.side_by_side(outputs)
        assert joined.interval is not None
        return Estimate(
            levels + scales * joined.values,
            levels + scales * joined.shared_values,
            levels[..., None] + scales[..., None] * joined.interval,
            doubts=self._doubts(batch, lessons, joined),
        )

    def _doubts(
        self, batch: Batch, lessons: list[Lesson], outputs: Estimate
    ) -> np.typing.NDArray[np.object_]:
        """The learners' other doubts are about features, which mean nothing to a user."""
        doubts, untrained = no_doubts(len(batch)), Doubt("untrained")
        names = [self._schema.target, *self._schema.names]
        gaps = np.isnan(np.column_stack([batch.labels, batch.inputs]))
        is_new = ~lessons[0].origins.is_seasoned
        is_untrained = np.array([untrained in each for each in outputs.row_doubts()], bool)
        for row in np.flatnonzero(is_untrained | is_new | gaps.any(axis=1)).tolist():
            found = [untrained] if is_untrained[row] else []
            found += [Doubt("short_history")] if is_new[row] else []
            doubts[row] = (*found, *(Doubt("missing", names[at]) for at in gaps[row].nonzero()[0]))
        return doubts


def _chunks(batch: Batch) -> list[Batch]:
    return [batch[at : at + _CHUNK_ROWS] for at in range(0, max(1, len(batch)), _CHUNK_ROWS)]
