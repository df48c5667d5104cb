"""The forecast job: a node keeps each site's history, and labels itself as time passes."""

from collections.abc import Sequence

import numpy as np
from msgspec import Struct

from kernelmesh import stored
from kernelmesh.arrays import Floats
from kernelmesh.learners.base import Doubt, Estimate, Gauge, no_doubts
from kernelmesh.learners.consensus.intervals import Conformal
from kernelmesh.learners.consensus.settings import ConsensusSettings
from kernelmesh.learners.settings import settings_of
from kernelmesh.member.job import JobRunner
from kernelmesh.member.outcome import Outcome
from kernelmesh.member.participant import Participant
from kernelmesh.member.pending import Windows
from kernelmesh.member.score import Score
from kernelmesh.model.file import Model
from kernelmesh.model.scaling import Mask
from kernelmesh.schema.batch import Batch
from kernelmesh.series.examples import Examples, Histories, Moments
from kernelmesh.series.fallbacks import Fallbacks, Record
from kernelmesh.series.history import History, Window

# Examples are made and learned in groups, at fixed counts however the readings are cut into
# batches. The first groups are small, since each then changes the model much.
_EARLY_GROUP, _GROUP, _EARLY_EXAMPLES = 16, 64, 1024
# Each row is worked on with a few copies of its site's history.
_CHUNK_ROWS = 64
_INTERVAL_WINDOW = 400  # examples
_UNTRAINED, _SHORT_HISTORY = Doubt("untrained"), Doubt("short_history")


class _State(Struct):
    sites: dict[str, History]
    records: dict[str, Record]
    intervals: list[Conformal]  # for each stream, on errors over their spreads
    waiting: list[Window]  # that end at a completed step, until they make a group
    learned: int = 0  # windows that came before those


class Forecasting(JobRunner):
    """Estimates have one column for each of the schema's outputs.

    The score is of the first one's shared model, in units of each site's scale.
    """

    def __init__(self, model: Model, participants: Sequence[Participant], score: Score) -> None:
        schema, settings = model.schema, settings_of(model, ConsensusSettings)
        self._lowest = -np.inf if settings.lowest is None else settings.lowest
        self._highest = np.inf if settings.highest is None else settings.highest
        self._score, self._predictors = score, schema.predictors
        self._participants = participants
        self._missing = [Doubt("missing", name) for name in (schema.target, *schema.names)]
        self._histories = Histories(schema)
        self._fallbacks = Fallbacks(self._histories.horizons)
        intervals = [Conformal(_INTERVAL_WINDOW) for _ in participants]
        self._state = _State(
            self._histories.sites.states, self._fallbacks.sites.states, intervals, []
        )

    def predict(self, batch: Batch) -> Estimate:
        return Estimate.join([self._predict(chunk) for chunk in _chunks(batch)])

    def learn(self, batch: Batch, now: float, windows: Windows | None = None) -> Outcome:
        estimate = Estimate.join([self._learn(chunk, now) for chunk in _chunks(batch)])
        return Outcome(estimate, int(np.count_nonzero(~np.isnan(batch.labels))))

    def gauges(self) -> list[Gauge]:
        return [Gauge("sites", "", len(self._histories.sites.states))]

    def problems(self) -> list[str]:
        return self._histories.sites.problems()

    def succeed(self, old: JobRunner) -> None:
        assert isinstance(old, Forecasting)
        before = {name: at for at, name in enumerate(old._predictors)}
        places = [before.get(name, -1) for name in self._predictors]
        for name, history in old._state.sites.items():
            self._state.sites[name] = history.with_inputs(places)
        self._state.records.update(old._state.records)

    def save(self) -> bytes:
        return stored.encode(self._state)

    def load(self, state: bytes) -> None:
        self._state = stored.decode(state, _State)
        self._histories.sites.states = self._state.sites
        self._fallbacks.sites.states = self._state.records

    def _predict(self, batch: Batch) -> Estimate:
        moments = self._histories.peek(batch)
        return self._estimate(batch, moments, [self._outputs(moments, slice(None))], keeps=False)

    def _learn(self, batch: Batch, now: float) -> Estimate:
        """Answer each row from the groups of examples that it and earlier rows completed."""
        state, (moments, completed) = self._state, self._histories.add(batch)
        rows = [0] * len(state.waiting) + [*completed]
        state.waiting += completed.values()
        if not (groups := _groups(state.learned, len(rows))):
            return self._estimate(batch, moments, [self._outputs(moments, slice(None))], keeps=True)
        count = groups[-1].stop
        by_stream = self._histories.examples(state.waiting[:count], state.learned)
        state.waiting, state.learned = state.waiting[count:], state.learned + count
        outputs, start = [], 0
        for group in groups:
            if start < (row := rows[group.stop - 1]):
                outputs.append(self._outputs(moments, slice(start, row)))
            for stream, examples in enumerate(by_stream):
                self._teach(stream, examples, group, now)
            start = row
        outputs.append(self._outputs(moments, slice(start, None)))
        return self._estimate(batch, moments, outputs, keeps=True)

    def _teach(self, stream: int, examples: Examples, group: slice, now: float) -> None:
        rows = group.start + np.flatnonzero(~np.isnan(examples.labels[group]))
        if not len(rows):
            return
        features, labels, spreads, floors, signs, is_whole = (part[rows] for part in examples)
        estimate = self._participants[stream].learn(signs[:, None] * features, signs * labels, now)
        if stream == 0:
            self._score.add(estimate, signs * labels, self.gauges)
        errors = np.maximum(signs * estimate.shared_values, floors) - labels
        squares = np.square(errors / spreads)[is_whole]
        self._state.intervals[stream].review(squares, np.zeros(len(squares)))

    def _outputs(self, moments: Moments, rows: slice) -> tuple[Floats, Mask]:
        """(rows, 2, streams): the shared model's output, and the interval's reach.

        Also whether, for each row, any stream was untrained.
        """
        by_stream = [
            part for each in moments.origins for part in each.features[rows].swapaxes(0, 1)
        ]
        outputs = np.empty((len(by_stream[0]), 2, len(by_stream)))
        is_untrained = np.zeros(len(outputs), bool)
        for stream, features in enumerate(by_stream):
            estimate = self._participants[stream].predict(features)
            outputs[:, 0, stream] = estimate.shared_values
            outputs[:, 1, stream] = self._state.intervals[stream].reach
            # The learners' other doubts are about features, which mean nothing to a user.
            if estimate.doubts is not None:
                is_untrained |= np.array([_UNTRAINED in each for each in estimate.doubts], bool)
        return outputs, is_untrained

    def _estimate(
        self, batch: Batch, moments: Moments, runs: list[tuple[Floats, Mask]], keeps: bool
    ) -> Estimate:
        """Return the learners' outputs, for each run of rows, to each site's own units."""
        origins, steps, present = moments
        outputs, is_untrained = map(np.concatenate, zip(*runs, strict=True))
        level, scale, spread, floor, simple = (
            np.concatenate(part, axis=1) for part in list(zip(*origins, strict=True))[1:6]
        )
        shared = np.maximum(level + scale * outputs[:, 0], floor)
        candidates = np.concatenate([shared[..., None], simple], axis=-1)
        present = present.repeat(shared.shape[1] // len(origins), axis=1)
        values = self._fallbacks.mix(batch.row_sites(), steps, present, scale, candidates, keeps)
        values = np.maximum(values, floor)
        reach = scale * spread * outputs[:, 1]
        parts = np.array([values, shared, np.maximum(values - reach, floor), values + reach])
        parts = np.minimum(np.maximum(parts, self._lowest), self._highest)
        flags = [is_untrained[:, None], ~origins[0].is_seasoned]
        flags += [np.isnan(batch.labels[:, None]), np.isnan(batch.inputs)]
        doubts = self._doubts(np.concatenate(flags, axis=1))
        return Estimate(parts[0], parts[1], parts[2:].transpose(1, 2, 0), doubts=doubts)

    def _doubts(self, flags: Mask) -> np.typing.NDArray[np.object_]:
        doubts, kinds = no_doubts(len(flags)), [_UNTRAINED, _SHORT_HISTORY, *self._missing]
        for row, kind in zip(*(each.tolist() for each in flags.nonzero()), strict=True):
            doubts[row] += (kinds[kind],)
        return doubts


def _groups(learned: int, waiting: int) -> list[slice]:
    """Those that are full, of the examples that wait."""
    groups, start = [], 0
    while (
        end := start + (_EARLY_GROUP if learned + start < _EARLY_EXAMPLES else _GROUP)
    ) <= waiting:
        groups.append(slice(start, end))
        start = end
    return groups


def _chunks(batch: Batch) -> list[Batch]:
    if len(batch) <= _CHUNK_ROWS:
        return [batch]
    return [batch[at : at + _CHUNK_ROWS] for at in range(0, len(batch), _CHUNK_ROWS)]
