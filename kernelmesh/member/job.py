"""What stands between a node's samples and its learners. Each job has its own."""

from abc import ABC, abstractmethod

from kernelmesh.learners.base import Estimate, Gauge
from kernelmesh.member.outcome import Outcome
from kernelmesh.member.pending import Windows
from kernelmesh.schema.batch import Batch


class JobRunner(ABC):
    @abstractmethod
    def predict(self, batch: Batch) -> Estimate:
        """Answer any number of rows, zero too, and change nothing."""

    @abstractmethod
    def learn(self, batch: Batch, now: float, windows: Windows | None = None) -> Outcome:
        """Answer each row from earlier ones alone, and take it in."""

    @abstractmethod
    def gauges(self) -> list[Gauge]: ...

    @abstractmethod
    def problems(self) -> list[str]:
        """What an operator should look into."""

    def relearn(self, row: Batch, wrong: Batch, now: float) -> Outcome:
        """Learn one labelled row in place of one that was learned before."""
        return self.learn(row, now)

    def waiting(self) -> int:
        """Samples that await a label by id, other than those in its node's `pending`."""
        return 0

    def expired(self) -> int:
        """Samples and labels that it has stopped waiting to join, with the same exception."""
        return 0

    def succeed(self, old: "JobRunner") -> None:  # noqa: B027 (most jobs need nothing)
        """Take from the last generation's job what the archive may be too short to give."""

    def save(self) -> bytes:
        """What it holds beside its learners. If that is empty, `load` is not called."""
        return b""

    def load(self, state: bytes) -> None:
        raise ValueError("the saved state is of another job")
