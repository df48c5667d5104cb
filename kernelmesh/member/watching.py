"""The watch job: every reading gets a score, and none needs a label."""

from collections.abc import Sequence

from kernelmesh.learners.base import Estimate, Gauge
from kernelmesh.learners.watch.learner import Watch
from kernelmesh.member.job import JobRunner
from kernelmesh.member.outcome import Outcome
from kernelmesh.member.participant import Participant
from kernelmesh.member.pending import Windows
from kernelmesh.member.score import Score
from kernelmesh.schema.batch import Batch


class Watching(JobRunner):
    def __init__(self, participant: Participant, score: Score) -> None:
        assert isinstance(participant.learner, Watch)
        self._watch = participant.learner
        self._participant = participant
        self._score = score

    def predict(self, batch: Batch) -> Estimate:
        self._participant.follow()
        return self._watch.score(batch)

    def learn(self, batch: Batch, now: float, windows: Windows | None = None) -> Outcome:
        estimates, start = [], 0
        while start < len(batch):
            self._participant.follow()
            part = batch[start : start + self._watch.stride()]
            estimates.append(self._watch.watch(part))
            start += len(part)
            self._participant.history.rows += len(part)
            self._participant.note_learned(now)
        self._score.add_unscored(len(batch))
        return Outcome(Estimate.join(estimates or [self.predict(batch)]), len(batch))

    def sites_to_accept(self, site: str | None) -> tuple[str, ...]:
        return self._watch.sites_to_accept(site)

    def accept(self, sites: Sequence[str], now: float) -> None:
        self._watch.accept(sites)
        self._participant.note_learned(now)

    def gauges(self) -> list[Gauge]:
        self._participant.follow()
        return self._watch.gauges()

    def problems(self) -> list[str]:
        self._participant.follow()
        return self._watch.problems()
