"""What has become of the rows that reached a node, for its status, metrics and log."""

import logging
from collections import Counter
from collections.abc import Iterable, Iterator

from kernelmesh.member.node import Node
from kernelmesh.schema.encoding import Rejection
from kernelmesh.schema.schema import SAMPLE_ID
from kernelmesh.service.observe.doubts import Doubts
from kernelmesh.service.observe.logs import Complaints
from kernelmesh.service.observe.metrics import Metric, counter
from kernelmesh.service.transports.messages import LeftOut


class Counts:
    def __init__(self, node: Node) -> None:
        self.predictions = 0
        self.doubts = Doubts()
        self.lost: Counter[str] = Counter()  # by a gateway, by cause
        self._node = node
        self._rejected: Counter[str] = Counter({"": 0})  # by field
        self._unknown_categories = 0
        self._complaints = Complaints(logging.getLogger(__name__))

    def add_rejections(self, rejections: Iterable[Rejection], unknown_categories: int) -> None:
        rejected: Counter[str] = Counter()
        for _, field, reason in rejections:
            rejected[field] += 1
            self._complaints.warn(field, f"Rejected a sample: {reason}")
        self.add_left_out(LeftOut(rejected, unknown_categories))

    def add_left_out(self, left_out: LeftOut) -> None:
        for field, rows in left_out.rejected.items():
            schema = self._node.model.schema
            is_known = field in (*schema.names, schema.target, schema.time, schema.site, SAMPLE_ID)
            self._rejected[field if is_known else ""] += rows
        if left_out.unknown_categories:
            self._unknown_categories += left_out.unknown_categories
            self._complaints.warn(
                " categories", "A category that the model file does not list counts as missing."
            )

    def dropped(self) -> dict[str, int]:
        expired = self._node.expired
        return {"rejected": self._rejected.total(), "expired_waiting": expired, **self.lost}

    def metrics(self) -> Iterator[Metric]:
        score = self._node.score
        # By the first schema, since a counter must not fall when an input is removed.
        raw_bytes = self._node.founding.schema.raw_sample_bytes * score.samples
        scored, loss, shared = score.public.samples, score.public.loss, score.public.network_loss
        yield counter("samples", "Labelled samples learned.", score.samples)
        yield counter("predictions", "Rows predicted, labelled or not.", self.predictions)
        yield counter("scored_samples", "Samples in the loss, which moves in blocks.", scored)
        yield counter("loss", "Squared error, or wrong answers, summed over samples.", loss)
        yield counter("network_loss", "The same for the shared model alone.", shared)
        yield counter("raw_sample_bytes", "The size of those samples as float32.", raw_bytes)
        yield counter("rejected_samples", "Rows refused.", self._rejected, "field")
        yield counter("dropped", "Rows and messages not learned.", self.dropped(), "cause")
        yield counter("unknown_categories", "Values treated as missing.", self._unknown_categories)
        yield self.doubts.metric()
