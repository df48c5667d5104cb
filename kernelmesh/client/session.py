"""All that the blocking and asyncio clients do, except waiting.

Each operation is a generator. It yields a Call, or seconds to sleep, and is sent the call's reply
or its error.
"""

import os
import time
import uuid
from collections import defaultdict, deque
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import count, repeat
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import grpc
import numpy as np
from numpy.typing import ArrayLike

from kernelmesh.arrays import Floats, Integers
from kernelmesh.backoff import Backoff
from kernelmesh.client.changes import Moment, seconds_of, with_sample
from kernelmesh.client.description import Description, Rows
from kernelmesh.errors import InputError, OverloadError, RevisedError
from kernelmesh.explanations import Explanations
from kernelmesh.learners.base import Estimate
from kernelmesh.limits import MAX_BATCH_ROWS, MAX_EXPLAINED_ROWS, MAX_MESSAGE_BYTES, MAX_NAME_LENGTH
from kernelmesh.member.attribution import Attribution
from kernelmesh.member.revision import Revision
from kernelmesh.predictions import Predictions, typed_classes
from kernelmesh.samples import RejectedError, Samples
from kernelmesh.schema.batch import Batch
from kernelmesh.schema.encoding import Encoded, Rejection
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
from kernelmesh.service.transports.revisions import write_revision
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
    timeout_s: float | None = CALL_TIMEOUT_S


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


class Session:
    def __init__(
        self, node: str | Address, tls: str | Path | None, connect_s: float, retry_s: float
    ) -> None:
        self.address = Address.parse(str(node))
        self.credentials = Credentials.load(Path(tls)) if tls else None
        self._connect_s, self._retry_s = connect_s, retry_s
        self._has_answered = False
        self._fleet: Description | None = None
        self._expected: Schema | None = None  # the last that the program asked for
        # By process: a forked child that kept its parent's names would repeat their numbers.
        self._idle_producers: defaultdict[int, deque[Iterator[Progress]]] = defaultdict(deque)

    def schema(self) -> Steps[Schema]:
        self._expected = schema = (yield from self._describe()).schema
        return schema

    def schemas(self) -> Steps[list[Schema]]:
        return (yield from self._describe()).schemas

    def status(self) -> Steps[dict[str, object]]:
        return status_to_dict((yield from self._call(Call("GetStatus", api.StatusRequest()))))

    def progress(self, producer: str) -> Steps[Progress]:
        reply = yield from self._call(Call("GetProgress", api.ProgressRequest(producer=producer)))
        return Progress(producer, reply.sequence, reply.bookmark)

    def accept(self, site: str | None) -> Steps[list[str]]:
        return list((yield from self._call(Call("Accept", api.AcceptRequest(site=site)))).sites)

    def revise(self, revision: Revision, sample: Samples | None, dry_run: bool) -> Steps[list[str]]:
        schema = (yield from self._describe()).schema
        if sample is not None:
            revision = with_sample(revision, sample, schema)
        return (yield from self._change(Call("Revise", write_revision(revision, dry_run))))

    def forget(
        self, since: Moment, until: Moment | None, drop_older: bool, dry_run: bool
    ) -> Steps[list[str]]:
        schema = (yield from self._describe()).schema
        request = api.ForgetRequest(
            since=seconds_of(since, schema),
            until=None if until is None else seconds_of(until, schema),
            drop_older=drop_older,
            dry_run=dry_run,
        )
        # The node learns its archive again before it answers.
        return (yield from self._change(Call("Forget", request, timeout_s=None)))

    def predict(self, samples: Rows, skip_bad: bool) -> Steps[Predictions]:
        send = partial(self._send, "Predict", _repeatable(samples), None, skip_bad, True, None)
        receipt = yield from self._following(send)
        assert receipt.predictions is not None
        return receipt.predictions

    def explain(self, samples: Rows | None, skip_bad: bool) -> Steps[Explanations]:
        if samples is None:
            return self._following(self._explain_typical_rows)
        rows = _repeatable(samples)
        return self._following(lambda fleet: self._explain(fleet, rows, skip_bad))

    def learn(
        self,
        samples: Rows,
        labels: ArrayLike | None,
        skip_bad: bool,
        predict: bool,
        progress: Progress | None = None,
    ) -> Steps[Receipt]:
        rows = _repeatable(samples)
        return self._following(
            partial(self._send, "Learn", rows, labels, skip_bad, predict, progress)
        )

    def _describe(self) -> Steps[Description]:
        fleet = Description((yield from self._call(Call("Describe", api.DescribeRequest()))))
        self._fleet = fleet
        return fleet

    def _change(self, call: Call) -> Steps[list[str]]:
        """It is tried once, since a second try would be refused if the first had been made."""
        if isinstance(reply := (yield call), grpc.RpcError):
            raise call_error(reply, self.address, secure=self.credentials is not None)
        return list(reply.changes)

    def _following(self, operation: Callable[[Description], Steps[Result]]) -> Steps[Result]:
        """Start again if the node's schema has changed, which it says before it takes a row."""
        fleet = self._fleet or (yield from self._describe())
        while True:
            try:
                return (yield from operation(fleet))
            except RevisedError:
                stale, fleet = fleet, (yield from self._describe())
                if fleet.digest == stale.digest:
                    raise

    def _encode(
        self, fleet: Description, samples: Rows, labels: ArrayLike | None, learning: bool
    ) -> Steps[Encoded]:
        try:
            return fleet.encode(samples, labels, learning, self._expected)
        except InputError as error:
            # They may fit a schema that this client has not heard of.
            if (yield from self._describe()).digest != fleet.digest:
                raise RevisedError(str(error)) from error
            raise

    def _explain_typical_rows(self, fleet: Description) -> Steps[Explanations]:
        reply = yield from self._call(Call("Explain", api.Samples()))
        if reply.model_digest != fleet.digest:
            raise RevisedError("the fleet is being revised; try again")
        return _explanations([reply], None, [], fleet.schema)

    def _explain(self, fleet: Description, samples: Rows, skip_bad: bool) -> Steps[Explanations]:
        batch, rows, rejections, _ = yield from self._encode(fleet, samples, None, False)
        if is_refused := bool(rejections) and not skip_bad:
            batch = batch[:0]  # the node may yet say that the schema has changed
        replies = []
        for start in range(0, max(1, len(batch)), MAX_EXPLAINED_ROWS):
            request = _message(batch[start : start + MAX_EXPLAINED_ROWS], fleet, not start)
            replies.append((yield from self._call(Call("Explain", request))))
        if is_refused:
            raise RejectedError(rejections)
        return _explanations(replies, rows, rejections, fleet.schema)

    def _send(
        self,
        method: str,
        samples: Rows,
        labels: ArrayLike | None,
        skip_bad: bool,
        with_predictions: bool,
        progress: Progress | None,
        fleet: Description,
    ) -> Steps[Receipt]:
        encoded = yield from self._encode(fleet, samples, labels, method == "Learn")
        batch, rows, rejections, unknown_categories = encoded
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
                request = _message(batch[start : start + size], fleet, not start)
                request.return_predictions = with_predictions
                if method == "Learn" and (progress or len(batch)):
                    request.producer, request.sequence, request.bookmark = progress or next(places)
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
            classes = typed_classes(fleet.schema.classes)
            predictions = Predictions(estimate, rows, rejections, classes, fleet.schema)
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
            if call.method == "Learn" and isinstance(error, UnreachableError):
                # It may have been learned, so it must go again as it is, and not be encoded anew.
                call.request.packed.refuse_if_revised = False
            elif call.method == "Learn" and isinstance(error, RevisedError):
                # To start again is safe only at an operation's first message and first try.
                error = error if call.request.packed.refuse_if_revised else InputError(str(error))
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


def _message(batch: Batch, fleet: Description, is_first: bool) -> api.Samples:
    """Once an operation is under way, the node converts the rest of it."""
    request = api.Samples(packed=batch.pack())
    request.packed.model_digest, request.packed.refuse_if_revised = fleet.digest, is_first
    return request


def _repeatable(samples: Any) -> Rows:
    return list(samples) if isinstance(samples, Iterator) else samples


def _explanations(
    replies: list[api.Explanations],
    rows: Integers | None,
    rejections: list[Rejection],
    schema: Schema,
) -> Explanations:
    whole = Attribution.join([unpack_attribution(each, len(schema.inputs)) for each in replies])
    rows = np.arange(len(whole.inputs)) if rows is None else rows
    return Explanations(whole, rows, rejections, schema.names, typed_classes(schema.classes))
