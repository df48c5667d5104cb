"""The one path that samples take, whichever way they came in: journal, then learner."""

import asyncio
import logging
import math
import time
from collections import Counter
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager
from typing import NamedTuple

import numpy as np

from kernelmesh.arrays import Floats, Integers
from kernelmesh.errors import InputError, OverloadError, StorageError
from kernelmesh.learners.base import Estimate
from kernelmesh.limits import MAX_BATCH_ROWS, MAX_NAME_LENGTH
from kernelmesh.member.journal import Submission
from kernelmesh.member.node import Node, Outcome
from kernelmesh.schema.batch import Batch
from kernelmesh.schema.encoding import Encoded, Encoder, Rejection
from kernelmesh.schema.schema import SAMPLE_ID
from kernelmesh.service.lifecycle import Service
from kernelmesh.service.observe.logs import Complaints
from kernelmesh.service.observe.metrics import Metric, counter
from kernelmesh.service.transports.messages import LeftOut
from kernelmesh_node.slicer import Slicer

_MAX_QUEUED = 1024
_MAX_QUEUED_BYTES = 16 << 20
_TEXT_BYTES = 256  # for a sample's id, or the reason for a rejection
# A stream reads ahead only while its messages are this small, and the queue is this short.
_SMALL_BYTES = 16 << 10
_SHARING = 64
# A long group of messages gives way after this time.
_BUSY_S = 0.001


class TooManyRowsError(InputError):
    def __init__(self, rows: int) -> None:
        super().__init__(f"a message has at most {MAX_BATCH_ROWS} rows, and this has {rows}")
        self.rows = rows


def check_size(rows: int) -> None:
    """Call before encoding, so that too large a message is refused quickly."""
    if rows > MAX_BATCH_ROWS:
        raise TooManyRowsError(rows)


class Answer(NamedTuple):
    estimate: Estimate  # one entry for each of `rows`
    rows: Integers  # the positions of the rows that were accepted
    rejections: list[Rejection]
    learned: int = 0
    duplicate: bool = False


class _Waiting(NamedTuple):
    submission: Submission
    encoded: Encoded
    answer: asyncio.Future[Answer]


class Intake:
    def __init__(self, node: Node, service: Service) -> None:
        self.schema = node.model.schema
        self.encoder = Encoder(self.schema)
        self._node = node
        self._service = service
        self._loop = asyncio.get_running_loop()
        self._queue: list[_Waiting] = []
        self._queued_bytes = 0
        self._has_work = asyncio.Event()
        self._rejected: Counter[str] = Counter({"": 0})
        self._unknown_categories = 0
        self._predictions = 0
        self._slicer = Slicer(node, service.door)
        self._complaints = Complaints(logging.getLogger(__name__))
        service.collectors.append(self._metrics)

    def count_unreadable(self, error: InputError) -> None:
        """Count a message that is refused whole: as one, unless its rows could be told apart."""
        self._rejected[""] += error.rows if isinstance(error, TooManyRowsError) else 1

    def count_left_out(self, left_out: LeftOut) -> None:
        """Count what was rejected, or treated as missing, before it came this far."""
        fields = {*self.schema.names, self.schema.target, SAMPLE_ID}
        for field, rows in left_out.rejected.items():
            self._rejected[field if field in fields else ""] += rows
        self._count_unknown(left_out.unknown_categories)

    def await_label(self, sample_id: str, inputs: Floats, served: Estimate) -> None:
        """Let a label with this id find a sample that was predicted without one. Not journalled."""
        self._node.pending.add(Batch(inputs[None], np.array([np.nan]), (sample_id,)), served)

    def predict(self, encoded: Encoded) -> Answer:
        self._slicer.note_prediction()
        self._count(encoded)
        return Answer(self._node.predict(encoded.batch.inputs), encoded.rows, encoded.rejections)

    def learn(
        self, encoded: Encoded, producer: str = "", sequence: int = 0
    ) -> asyncio.Future[Answer]:
        """Queue the rows. The answer comes once they are on disk and learned.

        Raises OverloadError, or gives StorageError as the answer.
        """
        if len(producer) > MAX_NAME_LENGTH or bool(producer) != bool(sequence):
            raise InputError(
                f"give both a producer of up to {MAX_NAME_LENGTH} characters and a sequence "
                "number from 1, or neither"
            )
        batch, answer = encoded.batch, self._loop.create_future()
        if not _needs_journal(batch):
            answer.set_result(self.predict(encoded))
            return answer
        if len(self._queue) >= _MAX_QUEUED or self._queued_bytes >= _MAX_QUEUED_BYTES:
            raise OverloadError("the node has too many samples waiting; try again shortly")
        self._queue.append(_Waiting(Submission(batch, producer, sequence), encoded, answer))
        self._queued_bytes += _size_of(encoded)
        self._has_work.set()
        return answer

    def can_share_write(self, encoded: Encoded) -> bool:
        """Whether a stream should queue these rows behind its last, rather than wait for those."""
        is_small = _size_of(encoded) <= _SMALL_BYTES and not encoded.rejections
        return is_small and len(self._queue) < _SHARING and _needs_journal(encoded.batch)

    @asynccontextmanager
    async def serving(self) -> AsyncIterator[None]:
        self._service.spawn(self._work())
        yield

    async def _work(self) -> None:
        keeper = self._service.keeper
        while True:
            await self._has_work.wait()
            # A failure keeps the lock, so that no snapshot can hold half of a batch.
            await keeper.lock.acquire()
            await self._commit(self._take_queue())
            keeper.lock.release()
            await keeper.checkpoint_if_full()

    def _take_queue(self) -> list[_Waiting]:
        self._has_work.clear()
        group, self._queue, self._queued_bytes = self._queue, [], 0
        return group

    async def _commit(self, group: list[_Waiting]) -> None:
        """All that came while the last group was being written shares one write."""
        fresh = [each.submission for each in group if not each.submission.is_repeat(self._node)]
        try:
            if fresh:
                await self._service.keeper.append(fresh)
        except StorageError as error:
            # Those that came meanwhile too, or a stream's later rows could overtake its earlier.
            for _, _, future in group + self._take_queue():
                if not future.cancelled():
                    future.set_exception(StorageError(f"the samples were not taken: {error}"))
            return
        pause_at = time.monotonic() + _BUSY_S
        for submission, encoded, future in group:
            if time.monotonic() > pause_at:
                await self._service.door.give_way()
                pause_at = time.monotonic() + _BUSY_S
            # A caller that has gone changes nothing: what is in the journal gets learned.
            answer = await self._answer(submission, encoded)
            if not future.cancelled():
                future.set_result(answer)
        self._service.driver.pump()

    async def _answer(self, submission: Submission, encoded: Encoded) -> Answer:
        node, batch = self._node, submission.batch
        if submission.is_repeat(node):
            return Answer(node.predict(batch.inputs), encoded.rows, encoded.rejections, 0, True)
        outcome = await self._slicer.learn(batch)
        submission.mark_learned(node)
        if outcome.unmatched:
            encoded, outcome = _without_unmatched(encoded, outcome)
        self._count(encoded)
        return Answer(outcome.estimate, encoded.rows, encoded.rejections, outcome.learned)

    def _count(self, encoded: Encoded) -> None:
        self._predictions += len(encoded.rows)
        self._count_unknown(encoded.unknown_categories)
        for _, field, reason in encoded.rejections:
            self._rejected[field] += 1
            self._complaints.warn(field, f"Rejected a sample: {reason}")

    def _count_unknown(self, categories: int) -> None:
        if categories:
            self._unknown_categories += categories
            self._complaints.warn(
                " categories", "A category that the model file does not list counts as missing."
            )

    def _metrics(self) -> Iterator[Metric]:
        score = self._node.score
        raw_bytes = self.schema.raw_sample_bytes * score.samples
        yield counter("samples", "Labelled samples learned.", score.samples)
        yield counter("predictions", "Rows predicted, labelled or not.", self._predictions)
        yield counter("loss", "Squared error, or wrong answers, summed over samples.", score.loss)
        yield counter("network_loss", "The same for the shared model alone.", score.network_loss)
        yield counter("raw_sample_bytes", "The size of those samples as float32.", raw_bytes)
        yield counter("rejected_samples", "Rows refused.", self._rejected, "field")
        yield counter("unknown_categories", "Values treated as missing.", self._unknown_categories)


def _size_of(encoded: Encoded) -> int:
    """About the memory that a message takes while it waits."""
    batch = encoded.batch
    return batch.inputs.nbytes + _TEXT_BYTES * (len(batch.ids) + len(encoded.rejections))


def _needs_journal(batch: Batch) -> bool:
    return bool(batch.ids) or not all(map(math.isnan, batch.labels.tolist()))


def _without_unmatched(encoded: Encoded, outcome: Outcome) -> tuple[Encoded, Outcome]:
    kept = np.delete(np.arange(len(encoded.rows)), outcome.unmatched)
    rejections = [
        Rejection(
            int(encoded.rows[row]),
            SAMPLE_ID,
            f"no sample with {SAMPLE_ID} {encoded.batch.ids[row]!r} is waiting for a label",
        )
        for row in outcome.unmatched
    ]
    return (
        encoded._replace(
            rows=encoded.rows[kept], rejections=sorted(encoded.rejections + rejections)
        ),
        outcome._replace(estimate=outcome.estimate[kept]),
    )
