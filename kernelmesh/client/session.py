"""All that the blocking and asyncio clients do, except waiting.

Each operation is a generator. It yields a Call, or seconds to sleep, and is sent the call's reply
or its error.
"""

import random
import time
import uuid
from collections import deque
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import grpc
import numpy as np
from numpy.typing import ArrayLike

from kernelmesh.errors import OverloadError
from kernelmesh.learners.base import Estimate
from kernelmesh.limits import MAX_BATCH_ROWS, MAX_MESSAGE_BYTES, MAX_NAME_LENGTH
from kernelmesh.predictions import Predictions, typed_classes
from kernelmesh.samples import RejectedError, Samples, encode
from kernelmesh.schema.batch import Batch
from kernelmesh.schema.encoding import Encoded, Encoder, Rejection
from kernelmesh.schema.schema import SAMPLE_ID, Schema
from kernelmesh.service.observe.status import status_to_dict
from kernelmesh.service.observe.tally import Metadata, Tally
from kernelmesh.service.security.tls import Credentials
from kernelmesh.service.transports.address import Address
from kernelmesh.service.transports.calls import UnreachableError, call_error
from kernelmesh.v1 import node_pb2 as api

CONNECT_S, RETRY_S = 5.0, 60.0
# Time for a small board to learn the largest message.
CALL_TIMEOUT_S = 120.0
# Each call under way has its own producer, and a node remembers only so many.
MAX_CONCURRENT_CALLS = 32
_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 0.05, 1.0
_ENVELOPE_BYTES = 1024


class Call(NamedTuple):
    method: str
    request: Any
    metadata: Metadata = ()


Result = TypeVar("Result")
Steps = Generator[Call | float, Any, Result]


@dataclass(frozen=True)
class Receipt:
    accepted: int
    learned: int  # of those, the rows that had a label
    rejections: list[Rejection]
    predictions: Predictions | None = None  # made before learning, if they were asked for


class _Fleet(NamedTuple):
    encoder: Encoder
    model_digest: str


class Session:
    def __init__(
        self, node: str | Address, tls: str | Path | None, connect_s: float, retry_s: float
    ) -> None:
        self.address = Address.parse(str(node))
        self.credentials = Credentials.load(Path(tls)) if tls else None
        self._connect_s, self._retry_s = connect_s, retry_s
        self._has_answered = False
        self._fleet: _Fleet | None = None
        self._idle_producers: deque[tuple[str, Iterator[int]]] = deque()

    def schema(self) -> Steps[Schema]:
        return (yield from self._describe()).encoder.schema

    def status(self) -> Steps[dict[str, object]]:
        return status_to_dict((yield from self._call(Call("GetStatus", api.StatusRequest()))))

    def predict(self, samples: Samples | Encoded, skip_bad: bool) -> Steps[Predictions]:
        receipt = yield from self._send("Predict", samples, None, skip_bad, with_predictions=True)
        assert receipt.predictions is not None
        return receipt.predictions

    def learn(
        self, samples: Samples | Encoded, labels: ArrayLike | None, skip_bad: bool, predict: bool
    ) -> Steps[Receipt]:
        return self._send("Learn", samples, labels, skip_bad, predict)

    def _describe(self) -> Steps[_Fleet]:
        if self._fleet is None:
            reply = yield from self._call(Call("Describe", api.DescribeRequest()))
            self._fleet = _Fleet(Encoder(Schema.unpack(reply.schema)), reply.model_digest)
        return self._fleet

    def _send(
        self,
        method: str,
        samples: Samples | Encoded,
        labels: ArrayLike | None,
        skip_bad: bool,
        with_predictions: bool,
    ) -> Steps[Receipt]:
        encoder, model_digest = yield from self._describe()
        if not isinstance(samples, Encoded):
            samples = encode(encoder, samples, labels, learning=method == "Learn")
        batch, rows, rejections, unknown_categories = samples
        if is_refused := bool(rejections) and not skip_bad:
            batch, unknown_categories = batch[:0], 0
        metadata = Tally.of(rejections, unknown_categories).to_metadata()

        estimates, unmatched, learned = [], dict[int, str](), 0
        with self._producer() as (producer, sequences):
            for start, part in _split(batch):
                request = api.Samples(
                    packed=part.pack(),
                    producer=producer,
                    sequence=next(sequences),
                    return_predictions=with_predictions,
                )
                request.packed.model_digest = model_digest
                reply = yield from self._call(Call(method, request, () if start else metadata))
                # Only the first try can have been learned, and its receipt was lost.
                repeated = np.count_nonzero(~np.isnan(part.labels)) if reply.duplicate else 0
                learned += reply.learned + int(repeated)
                unmatched |= {start + each.row: each.reason for each in reply.rejections}
                if with_predictions and (reply.accepted or not len(batch)):
                    estimates.append(_read_estimate(reply.predictions))

        if is_refused:
            raise RejectedError(rejections, "no row was used; skip_bad=True uses the good ones")
        if unmatched:
            late = [Rejection(int(rows[i]), SAMPLE_ID, why) for i, why in unmatched.items()]
            rejections, rows = sorted(rejections + late), np.delete(rows, list(unmatched))
            if not skip_bad:
                raise RejectedError(rejections, f"the other {len(rows):,} rows were used")
        if not with_predictions:
            return Receipt(len(rows), learned, rejections)
        estimate = Estimate.join(estimates or [_read_estimate(api.Predictions())])
        classes = typed_classes(encoder.schema.classes)
        predictions = Predictions(estimate, rows, rejections, classes)
        return Receipt(len(rows), learned, rejections, predictions)

    @contextmanager
    def _producer(self) -> Iterator[tuple[str, Iterator[int]]]:
        """Lend a producer to one operation, so that no later message can overtake its retries."""
        try:
            producer = self._idle_producers.pop()
        except IndexError:
            producer = uuid.uuid4().hex, count(1)
        try:
            yield producer
        finally:
            self._idle_producers.append(producer)

    def _call(self, call: Call) -> Steps[Any]:
        pause_s, give_up_at = _FIRST_PAUSE_S, None
        while isinstance(reply := (yield call), grpc.RpcError):
            patience_s = self._retry_s if self._has_answered else self._connect_s
            give_up_at = give_up_at or time.monotonic() + patience_s
            error = call_error(reply, self.address, secure=self.credentials is not None)
            may_pass = isinstance(error, UnreachableError | OverloadError)
            if not may_pass or time.monotonic() >= give_up_at:
                raise error
            yield pause_s * random.uniform(0.5, 1.0)
            pause_s = min(2 * pause_s, _LONGEST_PAUSE_S)
        self._has_answered = True
        return reply


def _split(batch: Batch) -> Iterator[tuple[int, Batch]]:
    """Yield parts that each fit in a message, with where they start. There is at least one."""
    row_bytes = 8 * (batch.inputs.shape[1] + 1) + (4 * MAX_NAME_LENGTH + 3) * bool(batch.ids)
    size = min(MAX_BATCH_ROWS, (MAX_MESSAGE_BYTES - _ENVELOPE_BYTES) // row_bytes)
    for start in range(0, max(1, len(batch)), size):
        yield start, batch[start : start + size]


def _read_estimate(message: api.Predictions) -> Estimate:
    values, chances = np.array(message.values), message.probabilities
    return Estimate(
        values,
        np.array(message.shared_values),
        np.column_stack([message.lower, message.upper]) if message.lower else None,
        np.reshape(chances, (len(values), -1)) if chances else None,
    )
