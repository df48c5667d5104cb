"""The one evaluator: every method, simulated or live, is scored here."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from kernelmesh.arrays import Floats, Integers
from kernelmesh.learners.base import ALARM_SCORE, Estimate, no_doubts
from kernelmesh.member.score import losses
from kernelmesh.member.streams import split_targets
from kernelmesh.model.scaling import Mask
from kernelmesh.schema.schema import Job
from kernelmesh.sim.forecast_scores import score_forecasts
from kernelmesh.sim.stream import Stream
from kernelmesh.sim.topology import MEDIA, raw_wire_bytes

# None stands for a figure that no row gave.
Figures = dict[str, Any]


@dataclass
class Result:
    method: str
    stream: Stream
    # For each row of the stream: the parts of what was served, before its label was seen.
    values: Floats = field(init=False)
    shared_values: Floats = field(init=False)
    interval: Floats | None = None
    probabilities: Floats | None = None
    doubts: np.typing.NDArray[np.object_] = field(init=False)
    culprits: Integers | None = None
    # For each row: the fleet's payload bits at the end of that row's round.
    bits_so_far: Floats = field(init=False)
    payload_bits: int = 0
    messages: int = 0
    cpu_seconds: float = 0.0
    # What links carried, beside what raw samples would take. Not for simulated gRPC links.
    traffic: dict[str, float] = field(default_factory=dict)

    def __post_init__(self) -> None:
        rows, outputs = len(self.stream.batch), len(self.stream.schema.outputs)
        self.values, self.shared_values = np.full(
            (2, rows, outputs) if outputs else (2, rows), np.nan
        )
        self.doubts, self.bits_so_far = no_doubts(rows), np.full(rows, np.nan)

    @property
    def served(self) -> Estimate:
        return Estimate(*(getattr(self, name) for name in Estimate.__slots__))

    def record(self, rows: Integers, estimate: Estimate) -> None:
        for name, part in zip(Estimate.__slots__, estimate.parts(), strict=True):
            if part is not None:
                if getattr(self, name) is None:
                    shape = len(self.values), *part.shape[1:]
                    setattr(self, name, np.full(shape, 0 if name == "culprits" else np.nan))
                getattr(self, name)[rows] = part

    def losses(self, shared: bool = False) -> Floats:
        """For each row of a stream that has one prediction a row."""
        values = self.shared_values if shared else self.values
        return losses(values, self.stream.batch.labels, bool(self.stream.schema.classes))

    def summary(self, skipped: int = 0) -> Figures:
        schema, rows = self.stream.schema, len(self.stream.batch)
        is_calibrating = schema.job == Job.CALIBRATE
        figures: Figures = {
            "method": self.method,
            "task": schema.task if is_calibrating else schema.job.value,
            "samples": rows,
            "skipped": skipped,
        }
        if schema.job == Job.WATCH:
            alarms = int(np.count_nonzero(self.values > ALARM_SCORE))
            figures |= {"alarms": alarms, "alarm_share": alarms / rows}
        for output, scores in self.scores().items():
            figures |= {f"{key}_{output}" if output else key: each for key, each in scores.items()}
        return figures | {
            "payload_bits_per_sample": self.payload_bits / rows,
            "messages_per_node": self.messages / self.stream.nodes,
            "cpu_seconds": self.cpu_seconds,
            **self.traffic,
        }

    def note_traffic(self, topology: str, wire_bytes: int, airtime_s: float = 0.0) -> None:
        rows, sample_bytes = len(self.stream.batch), self.stream.schema.raw_sample_bytes
        self.traffic = {
            "wire_bytes_per_sample": wire_bytes / rows,
            "raw_wire_bytes_per_sample": raw_wire_bytes(topology, sample_bytes),
        }
        if airtime_s:
            self.traffic["airtime_seconds_per_sample"] = airtime_s / rows
            raw_s = MEDIA[topology].raw_airtime_s(sample_bytes)
            self.traffic["raw_airtime_seconds_per_sample"] = raw_s

    def scores(self) -> dict[str, Figures]:
        """By the name of each output, or under "" if there is just the target."""
        schema, batch, served = self.stream.schema, self.stream.batch, self.served
        if schema.job == Job.FORECAST:
            scores = score_forecasts(schema, batch, served)
            return {output: each._asdict() for output, each in scores.items()}
        if not schema.other_targets:
            return {"": self._score(served, batch.labels)} if schema.target else {}
        return {
            target: self._score(_column(served, at), part.labels)
            for at, (target, part) in enumerate(
                zip(schema.targets, split_targets(schema, batch), strict=True)
            )
        }

    def _score(self, served: Estimate, labels: Floats) -> Figures:
        stream, places = self.stream, np.arange(len(labels))
        hidden = np.zeros(len(labels), bool) if stream.hidden is None else stream.hidden
        is_judged = ~np.isnan(labels) & (places >= stream.model_rows)
        scored, apart = is_judged & ~hidden, is_judged & hidden
        later = scored & (places >= len(labels) // 2)
        errors, shared_errors = (
            losses(values, labels, bool(stream.schema.classes))
            for values in (served.values, served.shared_values)
        )
        covered = None
        if served.interval is not None:
            covered = (served.interval[:, 0] <= labels) & (labels <= served.interval[:, 1])
        figures: Figures = {
            "scored": int(scored.sum()),
            "error": _mean(errors, scored),
            "error_second_half": _mean(errors, later),
            "network_error": _mean(shared_errors, scored),
            "network_error_second_half": _mean(shared_errors, later),
            "coverage": _mean(covered, scored),
        }
        if stream.hidden is not None:
            figures["unlabelled_samples"] = int(apart.sum())
            figures["unlabelled_error"] = _mean(errors, apart)
            figures["unlabelled_coverage"] = _mean(covered, apart)
        return figures


def _column(served: Estimate, at: int) -> Estimate:
    interval = None if served.interval is None else served.interval[:, at]
    return Estimate(served.values[:, at], served.shared_values[:, at], interval)


def _mean(values: Floats | Mask | None, rows: Mask) -> float | None:
    return float(values[rows].mean()) if values is not None and rows.any() else None
