"""The asyncio client."""

import asyncio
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
from kernelmesh.service.transports.channels import open_channel
from kernelmesh.v1.node_pb2_grpc import NodeStub


class AsyncClient:
    """As Client, with methods to await. Make it inside its event loop, whose tasks may share it."""

    def __init__(
        self,
        node: str | Address = DEFAULT_NODE,
        tls: str | Path | None = None,
        *,
        connect_s: float = CONNECT_S,
        retry_s: float = RETRY_S,
    ) -> None:
        self._session = Session(node, tls, connect_s, retry_s)
        self._channel = open_channel(self._session.address, self._session.credentials)
        self._stub = NodeStub(self._channel)
        self._turns = asyncio.Semaphore(MAX_CONCURRENT_CALLS)

    async def learn(
        self,
        samples: Rows,
        labels: ArrayLike | None = None,
        *,
        skip_bad: bool = False,
        predict: bool = False,
        progress: Progress | None = None,
    ) -> Receipt:
        return await self._run(self._session.learn(samples, labels, skip_bad, predict, progress))

    async def predict(self, samples: Rows, *, skip_bad: bool = False) -> Predictions:
        return await self._run(self._session.predict(samples, skip_bad))

    async def predict_one(self, sample: Sample) -> Prediction:
        (prediction,) = await self.predict([sample])
        return prediction

    async def explain(self, samples: Rows | None = None, *, skip_bad: bool = False) -> Explanations:
        return await self._run(self._session.explain(samples, skip_bad))

    async def accept(self, site: str | None = None) -> list[str]:
        return await self._run(self._session.accept(site))

    async def revise(
        self,
        sample: Samples | None = None,
        *,
        add: Iterable[str | Input] = (),
        remove: Iterable[str] = (),
        add_classes: Iterable[str] = (),
        settings: Mapping[str, object] = {},
        dry_run: bool = False,
    ) -> list[str]:
        revision = revision_of(add, remove, add_classes, settings)
        return await self._run(self._session.revise(revision, sample, dry_run))

    async def forget(
        self,
        since: Moment,
        until: Moment | None = None,
        *,
        drop_older: bool = False,
        dry_run: bool = False,
    ) -> list[str]:
        return await self._run(self._session.forget(since, until, drop_older, dry_run))

    async def progress(self, producer: str) -> Progress:
        return await self._run(self._session.progress(producer))

    async def schema(self) -> Schema:
        return await self._run(self._session.schema())

    async def schemas(self) -> list[Schema]:
        return await self._run(self._session.schemas())

    async def status(self) -> dict[str, object]:
        return await self._run(self._session.status())

    async def close(self) -> None:
        await self._channel.close(None)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def _run(self, steps: Steps[Result]) -> Result:
        async with self._turns:
            reply = None
            try:
                while True:
                    reply = await self._take(steps.send(reply))
            except StopIteration as end:
                return end.value

    async def _take(self, step: Call | float) -> Any:
        if not isinstance(step, Call):
            return await asyncio.sleep(step)
        method = getattr(self._stub, step.method)
        try:
            return await method(step.request, timeout=step.timeout_s, metadata=step.metadata)
        except grpc.RpcError as error:
            return error
