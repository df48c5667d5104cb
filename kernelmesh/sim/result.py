"""The one evaluator: every method, simulated or live, is scored here."""

from dataclasses import dataclass, field

import numpy as np

from kernelmesh.arrays import Floats, Integers
from kernelmesh.learners.base import Estimate
from kernelmesh.member.score import losses
from kernelmesh.sim.stream import Stream


@dataclass
class Result:
    method: str
    stream: Stream
    # For each row of the stream: the predictions made before its label was seen.
    values: Floats = field(init=False)
    shared_values: Floats = field(init=False)
    # For each row: the fleet's payload bits at the end of that row's round.
    bits_so_far: Floats = field(init=False)
    payload_bits: int = 0
    messages: int = 0
    cpu_seconds: float = 0.0

    def __post_init__(self) -> None:
        rows = len(self.stream.batch)
        self.values, self.shared_values, self.bits_so_far = np.full((3, rows), np.nan)

    def record(self, rows: Integers, estimate: Estimate) -> None:
        self.values[rows] = estimate.values
        self.shared_values[rows] = estimate.shared_values

    def losses(self, shared: bool = False) -> Floats:
        values = self.shared_values if shared else self.values
        return losses(values, self.stream.batch.labels, bool(self.stream.schema.classes))

    def summary(self, skipped: int = 0) -> dict[str, str | int | float]:
        rows = len(self.stream.batch)
        served, shared = self.losses(), self.losses(shared=True)
        return {
            "method": self.method,
            "task": self.stream.schema.task,
            "samples": rows,
            "skipped": skipped,
            "error": float(served.mean()),
            "error_second_half": float(served[rows // 2 :].mean()),
            "network_error": float(shared.mean()),
            "network_error_second_half": float(shared[rows // 2 :].mean()),
            "payload_bits_per_sample": self.payload_bits / rows,
            "messages_per_node": self.messages / self.stream.nodes,
            "cpu_seconds": self.cpu_seconds,
        }
