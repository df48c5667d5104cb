"""The one path that samples take, whichever way they came in: journal, then learner."""

import asyncio
import logging
import math
import os
import time
from collections import Counter
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from typing import NamedTuple

import numpy as np

from kernelmesh.arrays import Floats, Integers
from kernelmesh.client.tally import Tally
from kernelmesh.errors import InputError, OverloadError, StorageError
from kernelmesh.learners.base import Forecast
from kernelmesh.limits import MAX_BATCH_ROWS, MAX_NAME_LENGTH
from kernelmesh.mesh.journal import Submission
from kernelmesh.mesh.node import Node, Outcome
from kernelmesh.model.batch import Batch
from kernelmesh.model.encoding import SAMPLE_ID, Encoded, Encoder, Rejection
from kernelmesh.runtime.logs import Complaints
from kernelmesh.runtime.metrics import Metric, counter
from kernelmesh.runtime.service import Service

_MAX_QUEUED = 1024
_MAX_QUEUED_BYTES = 16 << 20
# A long batch gives way to other calls after this many rows. Short slices cost more per row, so
# they are used only while somebody is asking for predictions.
_SLICE_ROWS = 1000
_SHORT_SLICE_ROWS = 128
_ASKED_RECENTLY_S = 5.0
# Answering a gRPC call takes several turns of the event loop.
_TURNS_BETWEEN_SLICES = 8


class Answer(NamedTuple):
    forecast: Forecast  # one entry for each of `rows`
    rows: Integers  # the positions of the rows that were accepted
    rejections: list[Rejection]
    learned: int = 0
    duplicate: bool = False


class _Waiting(NamedTuple):
    submission: Submission
    outcome: asyncio.Future[Outcome | None]  # None for a repeat


class Intake:
    def __init__(self, node: Node, service: Service) -> None:
        self.schema = node.model.schema
        self.encoder = Encoder(self.schema)
        self._node = node
        self._service = service
        self._queue: list[_Waiting] = []
        self._queued_bytes = 0
        self._has_work = asyncio.Event()
        self._rejected: Counter[str] = Counter({"": 0})
        self._unknown_categories = 0
        self._predictions = 0
        self._asked_at = -math.inf
        self._complaints = Complaints(logging.getLogger(__name__))
        service.collectors.append(self._metrics)

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Count a message that is refused whole, and whose rows cannot be told apart, as one."""
        try:
            yield
        except InputError:
            self._rejected[""] += 1
            raise

    def check_size(self, rows: int) -> None:
        """Call while `reading`, before encoding: too large a message is refused quickly."""
        if rows > MAX_BATCH_ROWS:
            self._rejected[""] += rows - 1  # `reading` counts one more
            raise InputError(f"a message has at most {MAX_BATCH_ROWS} rows, and this has {rows}")

    def count_left_out(self, tally: Tally) -> None:
        """Count what was rejected, or treated as missing, before it came this far."""
        fields = {*self.schema.names, self.schema.target, SAMPLE_ID}
        for field, rows in tally.rejected.items():
            self._rejected[field if field in fields else ""] += rows
        self._count_unknown(tally.unknown_categories)

    def await_label(self, sample_id: str, inputs: Floats, served: Forecast) -> None:
        """Let a label with this id find a sample that was predicted without one. Not journalled."""
        self._node.pending.add(Batch(inputs[None], np.array([np.nan]), (sample_id,)), served)

    def predict(self, encoded: Encoded) -> Answer:
        self._asked_at = time.monotonic()
        self._count(encoded)
        return Answer(self._node.predict(encoded.batch.inputs), encoded.rows, encoded.rejections)

    async def learn(self, encoded: Encoded, producer: str = "", sequence: int = 0) -> Answer:
        """Returns once the rows are on disk and learned. Raises StorageError or OverloadError."""
        if len(producer) > MAX_NAME_LENGTH or bool(producer) != bool(sequence):
            raise InputError(
                f"give both a producer of up to {MAX_NAME_LENGTH} characters and a sequence "
                "number from 1, or neither"
            )
        batch = encoded.batch
        if not batch.ids and np.isnan(batch.labels).all():
            return self.predict(encoded)
        if len(self._queue) >= _MAX_QUEUED or self._queued_bytes >= _MAX_QUEUED_BYTES:
            raise OverloadError("the node has too many samples waiting; try again shortly")
        waiting = _Waiting(Submission(batch, producer, sequence), asyncio.Future())
        self._queue.append(waiting)
        self._queued_bytes += batch.inputs.nbytes
        self._has_work.set()
        outcome = await waiting.outcome
        if outcome is None:
            forecast = self._node.predict(batch.inputs)
            return Answer(forecast, encoded.rows, encoded.rejections, duplicate=True)
        if outcome.unmatched:
            encoded, outcome = _without_unmatched(encoded, outcome)
        self._count(encoded)
        return Answer(outcome.forecast, encoded.rows, encoded.rejections, outcome.learned)

    @asynccontextmanager
    async def serving(self) -> AsyncIterator[None]:
        self._service.spawn(self._work())
        yield

    async def _work(self) -> None:
        keeper = self._service.keeper
        while True:
            await self._has_work.wait()
            async with keeper.lock:
                # All that came while the last group was being written shares one write.
                self._has_work.clear()
                group, self._queue, self._queued_bytes = self._queue, [], 0
                await self._commit(group)
            if keeper.journal_is_full:
                with suppress(StorageError):
                    await keeper.checkpoint()

    async def _commit(self, group: list[_Waiting]) -> None:
        node = self._node
        fresh = [each.submission for each in group if not each.submission.is_repeat(node)]
        try:
            if fresh:
                entries = [submission.to_bytes() for submission in fresh]
                await self._service.keeper.append(entries, sum(len(each.batch) for each in fresh))
        except StorageError as error:
            for _, future in group:
                if not future.cancelled():
                    future.set_exception(StorageError(f"the samples were not taken: {error}"))
            return
        for submission, future in group:
            # A caller that has gone changes nothing: what is in the journal gets learned.
            outcome = None if submission.is_repeat(node) else await self._learn(submission)
            if not future.cancelled():
                future.set_result(outcome)

    async def _learn(self, submission: Submission) -> Outcome:
        batch = submission.batch
        forecasts, learned, unmatched = [], 0, list[int]()
        is_asked = time.monotonic() - self._asked_at < _ASKED_RECENTLY_S
        rows = _SHORT_SLICE_ROWS if is_asked else _SLICE_ROWS
        for start in range(0, len(batch), rows):
            if start:
                await _give_way()
            outcome = self._node.learn(batch[start : start + rows], time.monotonic())
            forecasts.append(outcome.forecast)
            learned += outcome.learned
            unmatched += [start + row for row in outcome.unmatched]
        submission.mark_learned(self._node)
        self._service.driver.pump()
        return Outcome(Forecast.join(forecasts), learned, tuple(unmatched))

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
        raw_bytes = 4 * (len(self.schema.inputs) + 1) * score.samples
        yield counter("samples", "Labelled samples learned.", score.samples)
        yield counter("predictions", "Rows predicted, labelled or not.", self._predictions)
        yield counter("loss", "Squared error, or wrong answers, summed over samples.", score.loss)
        yield counter("network_loss", "The same for the shared model alone.", score.network_loss)
        yield counter("raw_sample_bytes", "The size of those samples as float32.", raw_bytes)
        yield counter("rejected_samples", "Rows refused.", self._rejected, "field")
        yield counter("unknown_categories", "Values treated as missing.", self._unknown_categories)


async def _give_way() -> None:
    for _ in range(_TURNS_BETWEEN_SLICES):
        # gRPC's own threads may be waiting for this very core.
        os.sched_yield()
        await asyncio.sleep(0)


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
        outcome._replace(forecast=outcome.forecast[kept]),
    )
