"""The blocking client."""

import threading
import time
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Self

import grpc
from numpy.typing import ArrayLike

from kernelmesh.client.changes import Moment, revision_of
from kernelmesh.client.description import Rows
from kernelmesh.client.session import (
    CONNECT_S,
    MAX_CONCURRENT_CALLS,
    RETRY_S,
    Call,
    Progress,
    Receipt,
    Result,
    Session,
    Steps,
)
from kernelmesh.explanations import Explanations
from kernelmesh.predictions import Prediction, Predictions
from kernelmesh.samples import Sample, Samples
from kernelmesh.schema.schema import Input, Schema
from kernelmesh.service.transports.address import DEFAULT_NODE, Address
from kernelmesh.service.transports.channels import open_blocking_channel
from kernelmesh.v1.node_pb2_grpc import NodeStub


class Client:
    """A connection to one node. Threads and forked processes may share it.

    `tls` is a directory from `kernelmesh enroll`. A call that fails is tried again for `retry_s`
    seconds, or for `connect_s` if the node has never answered. A retried sample is learned once.
    """

    def __init__(
        self,
        node: str | Address = DEFAULT_NODE,
        tls: str | Path | None = None,
        *,
        connect_s: float = CONNECT_S,
        retry_s: float = RETRY_S,
    ) -> None:
        self._session = Session(node, tls, connect_s, retry_s)
        self._channel = open_blocking_channel(self._session.address, self._session.credentials)
        self._stub = NodeStub(self._channel)
        self._turns = threading.Semaphore(MAX_CONCURRENT_CALLS)

    def learn(
        self,
        samples: Rows,
        labels: ArrayLike | None = None,
        *,
        skip_bad: bool = False,
        predict: bool = False,
        progress: Progress | None = None,
    ) -> Receipt:
        """Return once the samples are on the node's disk, and learned.

        Labels come from `labels`, or else from the target's own key or column. A bad row raises
        RejectedError, unless `skip_bad` is set: the receipt then lists it. With `predict`, the
        receipt also holds what the node predicted before it saw each label. `progress` numbers
        the message, for a program that must carry on after its own restart.
        """
        return self._run(self._session.learn(samples, labels, skip_bad, predict, progress))

    def predict(self, samples: Rows, *, skip_bad: bool = False) -> Predictions:
        """Predict each row, and change nothing. With `skip_bad`, a bad row's value is None."""
        return self._run(self._session.predict(samples, skip_bad))

    def predict_one(self, sample: Sample) -> Prediction:
        (prediction,) = self.predict([sample])
        return prediction

    def explain(self, samples: Rows | None = None, *, skip_bad: bool = False) -> Explanations:
        """How much each input moved each prediction. With no samples, explain typical rows."""
        return self._run(self._session.explain(samples, skip_bad))

    def accept(self, site: str | None = None) -> list[str]:
        """As `kernelmesh accept`. Returns the sites whose change is now normal."""
        return self._run(self._session.accept(site))

    def revise(
        self,
        sample: Samples | None = None,
        *,
        add: Iterable[str | Input] = (),
        remove: Iterable[str] = (),
        add_classes: Iterable[str] = (),
        settings: Mapping[str, object] = {},
        dry_run: bool = False,
    ) -> list[str]:
        """As `kernelmesh revise`. A bare name adds a number. Returns the changes, in words."""
        revision = revision_of(add, remove, add_classes, settings)
        return self._run(self._session.revise(revision, sample, dry_run))

    def forget(
        self,
        since: Moment,
        until: Moment | None = None,
        *,
        drop_older: bool = False,
        dry_run: bool = False,
    ) -> list[str]:
        """As `kernelmesh forget`. Returns what was done, in words, once the node has refitted."""
        return self._run(self._session.forget(since, until, drop_older, dry_run))

    def progress(self, producer: str) -> Progress:
        """The highest-numbered message that the node has taken from a producer."""
        return self._run(self._session.progress(producer))

    def schema(self) -> Schema:
        """The inputs and target that the node expects now. Later arrays are read in its order."""
        return self._run(self._session.schema())

    def schemas(self) -> list[Schema]:
        """Every schema that the node has run, the first model file's first."""
        return self._run(self._session.schemas())

    def status(self) -> dict[str, object]:
        """What `kernelmesh status --json` prints."""
        return self._run(self._session.status())

    def close(self) -> None:
        self._channel.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _run(self, steps: Steps[Result]) -> Result:
        with self._turns:
            reply = None
            try:
                while True:
                    reply = self._take(steps.send(reply))
            except StopIteration as end:
                return end.value

    def _take(self, step: Call | float) -> Any:
        if not isinstance(step, Call):
            time.sleep(step)
            return None
        method = getattr(self._stub, step.method)
        try:
            return method(step.request, timeout=step.timeout_s, metadata=step.metadata)
        except grpc.RpcError as error:
            return error
