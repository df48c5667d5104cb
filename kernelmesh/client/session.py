"""All that the blocking and asyncio clients do, except waiting.

Each operation is a generator. It yields a Call, or seconds to sleep, and is sent the call's reply
or its error.
"""

import os
import time
import uuid
from collections import defaultdict, deque
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count, repeat
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import grpc
import numpy as np
from numpy.typing import ArrayLike

from kernelmesh.arrays import Floats
from kernelmesh.backoff import Backoff
from kernelmesh.errors import InputError, OverloadError
from kernelmesh.explanations import Explanations
from kernelmesh.learners.base import Estimate
from kernelmesh.limits import MAX_BATCH_ROWS, MAX_EXPLAINED_ROWS, MAX_MESSAGE_BYTES, MAX_NAME_LENGTH
from kernelmesh.member.attribution import Attribution
from kernelmesh.predictions import Predictions, typed_classes
from kernelmesh.samples import RejectedError, Samples, encode
from kernelmesh.schema.batch import Batch
from kernelmesh.schema.encoding import Encoded, Encoder, Rejection
from kernelmesh.schema.schema import SAMPLE_ID, Schema
from kernelmesh.service.security.tls import Credentials
from kernelmesh.service.transports.address import Address
from kernelmesh.service.transports.attributions import unpack_attribution
from kernelmesh.service.transports.calls import UnreachableError, call_error
from kernelmesh.service.transports.messages import (
    LeftOut,
    Metadata,
    status_to_dict,
    unpack_estimate,
)
from kernelmesh.v1 import node_pb2 as api

CONNECT_S, RETRY_S = 5.0, 60.0
# Time for a small board to learn the largest message.
CALL_TIMEOUT_S = 120.0
# Each call under way has its own producer, which the node must remember.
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
    # The node had taken some of the rows at an earlier try, so their predictions came afterwards.
    repeated: bool = False
    # The node cannot be sure whether it has had these rows. If `repeated`, it did not learn them.
    unverified: bool = False


class Progress(NamedTuple):
    """A message's place among those of one producer. A node learns each place once."""

    producer: str
    sequence: int  # from 1; 0 for a producer that has sent nothing
    bookmark: bytes = b""  # the producer's own, saved with the rows

    def next(self, bookmark: bytes = b"") -> "Progress":
        return Progress(self.producer, self.sequence + 1, bookmark)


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
        # By process: a forked child that kept its parent's names would repeat their numbers.
        self._idle_producers: defaultdict[int, deque[Iterator[Progress]]] = defaultdict(deque)

    def schema(self) -> Steps[Schema]:
        return (yield from self._describe()).encoder.schema

    def status(self) -> Steps[dict[str, object]]:
        return status_to_dict((yield from self._call(Call("GetStatus", api.StatusRequest()))))

    def progress(self, producer: str) -> Steps[Progress]:
        reply = yield from self._call(Call("GetProgress", api.ProgressRequest(producer=producer)))
        return Progress(producer, reply.sequence, reply.bookmark)

    def accept(self, site: str | None) -> Steps[list[str]]:
        return list((yield from self._call(Call("Accept", api.AcceptRequest(site=site)))).sites)

    def predict(self, samples: Samples | Encoded, skip_bad: bool) -> Steps[Predictions]:
        receipt = yield from self._send("Predict", samples, None, skip_bad, True, None)
        assert receipt.predictions is not None
        return receipt.predictions

    def explain(self, samples: Samples | Encoded | None, skip_bad: bool) -> Steps[Explanations]:
        encoder, model_digest = yield from self._describe()
        schema, rows, rejections, requests = (
            encoder.schema,
            None,
            list[Rejection](),
            [api.Samples()],
        )
        if samples is not None:
            if not isinstance(samples, Encoded):
                samples = encode(encoder, samples, learning=False)
            batch, rows, rejections, _ = samples
            if rejections and not skip_bad:
                raise RejectedError(rejections)
            starts = range(0, max(1, len(batch)), MAX_EXPLAINED_ROWS)
            requests = [
                api.Samples(packed=batch[at : at + MAX_EXPLAINED_ROWS].pack()) for at in starts
            ]
            for request in requests:
                request.packed.model_digest = model_digest
        parts = []
        for request in requests:
            reply = yield from self._call(Call("Explain", request))
            parts.append(unpack_attribution(reply, len(schema.inputs)))
        attribution = Attribution.join(parts)
        rows = np.arange(len(attribution.inputs)) if rows is None else rows
        return Explanations(
            attribution, rows, rejections, schema.names, typed_classes(schema.classes)
        )

    def learn(
        self,
        samples: Samples | Encoded,
        labels: ArrayLike | None,
        skip_bad: bool,
        predict: bool,
        progress: Progress | None = None,
    ) -> Steps[Receipt]:
        return self._send("Learn", samples, labels, skip_bad, predict, progress)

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
        progress: Progress | None,
    ) -> Steps[Receipt]:
        encoder, model_digest = yield from self._describe()
        if not isinstance(samples, Encoded):
            samples = encode(encoder, samples, labels, learning=method == "Learn")
        batch, rows, rejections, unknown_categories = samples
        if is_refused := bool(rejections) and not skip_bad:
            batch, unknown_categories = batch[:0], 0
            progress = None  # its number is still free for the mended rows
        metadata = LeftOut.of(rejections, unknown_categories).to_metadata()
        size = rows_per_message(batch)
        if progress and len(batch) > size:
            raise InputError(f"one numbered message holds up to {size:,} of these rows")

        estimates, refused, repeated, unverified = [], dict[int, str](), False, False
        learned = 0
        with self._producer() as places:
            for start in range(0, max(1, len(batch)), size):
                part = batch[start : start + size].pack()
                request = api.Samples(packed=part, return_predictions=with_predictions)
                if method == "Learn" and (progress or len(batch)):
                    request.producer, request.sequence, request.bookmark = progress or next(places)
                request.packed.model_digest = model_digest
                reply = yield from self._call(Call(method, request, () if start else metadata))
                repeated, unverified = repeated or reply.duplicate, unverified or reply.unverified
                learned += _learned(reply, batch.labels[start : start + size])
                refused |= {start + each.row: each.reason for each in reply.rejections}
                if with_predictions and (reply.accepted or not len(batch)):
                    estimates.append(unpack_estimate(reply.predictions))

        if is_refused:
            raise RejectedError(rejections, "no row was used; skip_bad=True uses the good ones")
        if refused:
            late = [Rejection(int(rows[i]), SAMPLE_ID, why) for i, why in refused.items()]
            rejections, rows = sorted(rejections + late), np.delete(rows, list(refused))
            if not skip_bad:
                raise RejectedError(rejections, f"the other {len(rows):,} rows were used")
        predictions = None
        if with_predictions:
            estimate = Estimate.join(estimates or [unpack_estimate(api.Predictions())])
            classes = typed_classes(encoder.schema.classes)
            predictions = Predictions(estimate, rows, rejections, classes, encoder.schema)
        return Receipt(len(rows), learned, rejections, predictions, repeated, unverified)

    @contextmanager
    def _producer(self) -> Iterator[Iterator[Progress]]:
        """Lend a producer to one operation, so that no later message can overtake its retries."""
        idle = self._idle_producers[os.getpid()]
        try:
            places = idle.pop()
        except IndexError:
            places = map(Progress, repeat(uuid.uuid4().hex), count(1))
        try:
            yield places
        finally:
            idle.append(places)

    def _call(self, call: Call) -> Steps[Any]:
        backoff, give_up_at = Backoff(_FIRST_PAUSE_S, _LONGEST_PAUSE_S), None
        while isinstance(reply := (yield call), grpc.RpcError):
            patience_s = self._retry_s if self._has_answered else self._connect_s
            give_up_at = give_up_at or time.monotonic() + patience_s
            error = call_error(reply, self.address, secure=self.credentials is not None)
            may_pass = isinstance(error, UnreachableError | OverloadError)
            if not may_pass or time.monotonic() >= give_up_at:
                raise error
            yield backoff.next_wait_s()
        self._has_answered = True
        return reply


def _learned(receipt: api.Receipt, labels: Floats) -> int:
    """The receipt of a retry says that it changed nothing, but an earlier try learned the rows."""
    if not receipt.duplicate or receipt.unverified:
        return receipt.learned
    rejected = [each.row for each in receipt.rejections]
    return int(np.count_nonzero(~np.isnan(np.delete(labels, rejected))))


def rows_per_message(batch: Batch) -> int:
    names = bool(batch.ids) + bool(batch.sites)
    row_bytes = 8 * (batch.inputs.shape[1] + 2) + (4 * MAX_NAME_LENGTH + 3) * names
    return min(MAX_BATCH_ROWS, (MAX_MESSAGE_BYTES - _ENVELOPE_BYTES) // row_bytes)
