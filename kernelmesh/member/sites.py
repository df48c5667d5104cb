"""Calibrating where samples say when and where they were taken."""

import math
from dataclasses import replace

import numpy as np

from kernelmesh import stored
from kernelmesh.learners.base import Estimate, Gauge
from kernelmesh.member.job import JobRunner
from kernelmesh.member.outcome import Outcome
from kernelmesh.member.pending import Pending, Windows
from kernelmesh.model.file import Model
from kernelmesh.model.quantiles import TARGET_RANGE
from kernelmesh.model.scaling import Mask
from kernelmesh.schema.batch import Batch
from kernelmesh.schema.schema import Schema
from kernelmesh.series.correction import SiteCorrection
from kernelmesh.series.joining import JoinState, Pair, TimeJoin
from kernelmesh.series.sites import SiteTable

# In widths of the target's range. A correction is fitted, and grows, only within this.
_REACH = 3.0


def calibrate_sites(model: Model, job: JobRunner, pending: Pending) -> JobRunner:
    """Add to a job, whose samples wait in `pending`, what the schema's site and step allow."""
    schema = model.schema
    if schema.site and not schema.classes:
        job = CorrectedBySite(job, pending, *model.arrays[TARGET_RANGE].tolist())
    return JoinedByTime(job, schema) if schema.step_s else job


def are_readings(batch: Batch, schema: Schema) -> Mask:
    """Which rows have an input. A label may come with its time, even where that is an input."""
    measured = [name != schema.time for name in schema.predictors]
    return np.count_nonzero(~np.isnan(batch.inputs[:, measured]), axis=1) > 0


class _Around(JobRunner):
    def __init__(self, inner: JobRunner) -> None:
        self._inner = inner

    def predict(self, batch: Batch) -> Estimate:
        return self._inner.predict(batch)

    def gauges(self) -> list[Gauge]:
        return self._inner.gauges()

    def problems(self) -> list[str]:
        return self._inner.problems()


class CorrectedBySite(_Around):
    """Each named site that has had labels gets its own offset and gain."""

    def __init__(self, inner: JobRunner, pending: Pending, lowest: float, highest: float) -> None:
        super().__init__(inner)
        self._pending = pending
        self._centre, self._width = (lowest + highest) / 2, highest - lowest or 1.0
        self._corrections = SiteTable(SiteCorrection)

    def predict(self, batch: Batch) -> Estimate:
        return self._correct(self._inner.predict(batch), _unlabelled(batch))

    def learn(self, batch: Batch, now: float, windows: Windows | None = None) -> Outcome:
        placed = replace(batch, sites=self._pending.sites_of(batch)) if batch.ids else batch
        outcome = self._inner.learn(batch, now, windows)
        return outcome._replace(estimate=self._correct(outcome.estimate, outcome.accepted(placed)))

    def relearn(self, row: Batch, wrong: Batch, now: float) -> Outcome:
        """The site learns nothing from the row, whose prediction the wrong label has spoilt."""
        mistake = (row.labels.item() - wrong.labels.item()) / self._width
        self._corrections.peek(row.sites[0]).doubt(mistake)
        outcome = self._inner.relearn(row, wrong, now)
        return outcome._replace(estimate=self._correct(outcome.estimate, _unlabelled(row)))

    def problems(self) -> list[str]:
        return super().problems() + self._corrections.problems()

    def save(self) -> bytes:
        return stored.encode(self._corrections.states)

    def load(self, state: bytes) -> None:
        self._corrections.states = stored.decode(state, dict[str, SiteCorrection])

    def _correct(self, estimate: Estimate, batch: Batch) -> Estimate:
        """Correct each row, and then learn from its label if it has one."""
        values = ((estimate.values - self._centre) / self._width).clip(-_REACH, _REACH).tolist()
        errors = ((batch.labels - estimate.values) / self._width).tolist()
        shifts = np.zeros(len(batch))
        for row, site in enumerate(batch.sites):
            shifts[row] = self._width * self._corrections.peek(site).at(values[row])
            if site and not math.isnan(errors[row]):
                self._corrections.touch(site).learn(values[row], errors[row])
        interval = None if estimate.interval is None else estimate.interval + shifts[:, None]
        return replace(estimate, values=estimate.values + shifts, interval=interval)


class JoinedByTime(_Around):
    """A label with a time, and with no inputs or id, is for its site's readings of that period."""

    def __init__(self, inner: JobRunner, schema: Schema) -> None:
        super().__init__(inner)
        self._schema = schema
        self._join = TimeJoin(schema)

    def learn(self, batch: Batch, now: float, windows: Windows | None = None) -> Outcome:
        if batch.times is None or windows is not None or not len(batch):
            return self._inner.learn(batch, now, windows)
        has_inputs = are_readings(batch, self._schema)
        is_apart = (has_inputs == np.isnan(batch.labels)) & ~np.isnan(batch.times)
        is_apart &= has_inputs | np.array([not each for each in batch.ids or [""]])
        # The inner job takes a label that came apart only once it is paired.
        rest = replace(batch, labels=np.where(is_apart, np.nan, batch.labels))
        outcomes, start, sites = [], 0, batch.row_sites()
        for row in np.flatnonzero(is_apart).tolist():
            site, time_s = sites[row], batch.times.item(row)
            if has_inputs[row]:
                pairs = self._join.add_reading(site, time_s, batch.inputs[row])
            else:
                pairs = self._join.add_label(site, time_s, batch.labels.item(row))
            if pairs or not has_inputs[row]:
                end = row + int(has_inputs[row])
                outcomes.append(self._inner.learn(rest[start:end], now))
                outcomes.append(self._learn_pairs(pairs, rest[end : row + 1], site, now))
                start = row + 1
        return Outcome.join([*outcomes, self._inner.learn(rest[start:], now)])

    def expired(self) -> int:
        return self._join.expired

    def save(self) -> bytes:
        return stored.encode((self._join.state, self._inner.save()))

    def load(self, state: bytes) -> None:
        joining, inner = stored.decode(state, tuple[JoinState, bytes])
        self._join = TimeJoin(self._schema, joining)
        if inner:
            self._inner.load(inner)

    def _learn_pairs(self, pairs: list[Pair], label: Batch, site: str, now: float) -> Outcome:
        """`label` is the row that brought the label, which gets an answer, or else is empty."""
        if not pairs:
            return Outcome(self.predict(label), served_earlier=(0,))
        outcomes = [
            self._inner.relearn(_row_of(each, site), _row_of(each.corrects, site), now)
            if each.corrects
            else self._inner.learn(_row_of(each, site), now)
            for each in pairs
        ]
        estimate = outcomes[0].estimate[: len(label)]
        return Outcome(estimate, len(pairs), served_earlier=(0,) * len(label))


def _unlabelled(batch: Batch) -> Batch:
    return replace(batch, labels=np.full(len(batch), np.nan))


def _row_of(pair: Pair, site: str) -> Batch:
    return Batch(pair.inputs[None], np.array([pair.label]), sites=(site,))
