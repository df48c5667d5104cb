"""Calibrating several targets from the same inputs. A row may have labels for only some."""

from collections.abc import Sequence

import numpy as np
from msgspec import Struct

from kernelmesh import stored
from kernelmesh.learners.base import Estimate, Gauge
from kernelmesh.member.calibrating import Calibrating
from kernelmesh.member.job import JobRunner
from kernelmesh.member.outcome import Outcome
from kernelmesh.member.participant import Participant
from kernelmesh.member.pending import Key, Pending, Waiting, Windows
from kernelmesh.member.score import Score
from kernelmesh.member.sites import are_readings, calibrate_sites
from kernelmesh.member.streams import split_targets
from kernelmesh.model.file import Model
from kernelmesh.schema.batch import Batch
from kernelmesh.schema.schema import Schema

# For each target. These samples are in every snapshot, so fewer wait than for a single target.
_WAITING_BYTES = 4 << 20


class _Target(Struct):
    job: bytes
    waiting: list[tuple[Key, Waiting]]


class SeveralTargets(JobRunner):
    """Each target is a job of its own. The node's score is of the first."""

    def __init__(
        self,
        schema: Schema,
        models: Sequence[Model],
        participants: Sequence[Participant],
        score: Score,
    ) -> None:
        self._schema = schema
        self._pendings = [Pending(each.schema, _WAITING_BYTES) for each in models]
        scores = [score, *map(Score, models[1:])]
        plain = map(Calibrating, participants, self._pendings, scores)
        self._jobs = list(map(calibrate_sites, models, plain, self._pendings))

    def predict(self, batch: Batch) -> Estimate:
        pairs = zip(self._jobs, split_targets(self._schema, batch), strict=True)
        return Estimate.side_by_side([job.predict(part) for job, part in pairs])

    def learn(self, batch: Batch, now: float, windows: Windows | None = None) -> Outcome:
        """A row counts as rejected if any target refuses it, and `learned` counts labels."""
        parts = split_targets(self._schema, batch)
        has_inputs = are_readings(parts[0], self._schema)
        estimates, rejections, learned = [], {}, 0
        for job, part in zip(self._jobs, parts, strict=True):
            # A late label for another target is nothing to this one.
            rows = np.flatnonzero(has_inputs | ~np.isnan(part.labels))
            outcome = job.learn(part[rows], now, None if windows is None else windows[rows])
            learned += outcome.learned
            for each in outcome.rejections:
                rejections[rows.item(each.row)] = each._replace(row=rows.item(each.row))
            answered = np.delete(rows, [each.row for each in outcome.rejections])
            others = np.delete(np.arange(len(batch)), answered)
            order = np.argsort(np.concatenate([answered, others]))
            estimates.append(Estimate.join([outcome.estimate, job.predict(part[others])])[order])
        kept = np.delete(np.arange(len(batch)), list(rejections))
        labels_alone = tuple(np.flatnonzero(~has_inputs[kept]).tolist())
        estimate = Estimate.side_by_side(estimates)[kept]
        return Outcome(estimate, learned, tuple(sorted(rejections.values())), labels_alone)

    def gauges(self) -> list[Gauge]:
        return self._jobs[0].gauges()

    def problems(self) -> list[str]:
        pairs = zip(self._schema.targets, self._jobs, strict=True)
        return [f"{target}: {problem}" for target, job in pairs for problem in job.problems()]

    def waiting(self) -> int:
        return max(map(len, self._pendings))

    def expired(self) -> int:
        joined = sum(job.expired() for job in self._jobs)
        return joined + max(pending.expired for pending in self._pendings)

    def save(self) -> bytes:
        return stored.encode(
            [
                _Target(
                    job.save(), [(k, sample) for k, sample in pending.changes.items() if sample]
                )
                for job, pending in zip(self._jobs, self._pendings, strict=True)
            ]
        )

    def load(self, state: bytes) -> None:
        saved = stored.decode(state, list[_Target])
        for job, pending, target in zip(self._jobs, self._pendings, saved, strict=True):
            if target.job:
                job.load(target.job)
            for key, sample in target.waiting:
                pending.put(key, sample)
