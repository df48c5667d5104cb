"""Keeps a service on its carriers of datagrams, and reports on them."""

import asyncio
import logging
from collections.abc import AsyncIterator, Iterator
from contextlib import ExitStack, asynccontextmanager, closing

from kernelmesh.replication.datagram.endpoint import REJECTIONS
from kernelmesh.service.lifecycle import Service
from kernelmesh.service.observe.logs import Complaints, sentence
from kernelmesh.service.observe.metrics import Metric, counter
from kernelmesh.service.transports.datagrams.channel import Channel
from kernelmesh.service.transports.datagrams.options import Datagrams

log = logging.getLogger(__name__)

_LOOK_S = 1.0


@asynccontextmanager
async def serving_datagrams(service: Service, datagrams: Datagrams) -> AsyncIterator[None]:
    channels = [Channel(service.driver, each, datagrams.key) for each in datagrams.carriers]
    with ExitStack() as stack:
        for channel in channels:
            await stack.enter_context(closing(channel)).open()
            service.spawn(channel.run())
            service.spawn(_log_problems(channel))
            service.problem_sources.append(lambda each=channel: each.problem)  # type: ignore[misc]
        if channels:
            service.collectors.append(lambda: _metrics(channels))
        yield


async def _log_problems(channel: Channel) -> None:
    complaints = Complaints(log)
    while True:
        if problem := channel.problem:
            complaints.warn(problem, sentence(problem))
        await asyncio.sleep(_LOOK_S)


def _metrics(channels: list[Channel]) -> Iterator[Metric]:
    endpoints = [channel.endpoint for channel in channels]
    rejected = {cause: sum(each.rejected[cause] for each in endpoints) for cause in REJECTIONS}
    yield counter("rejected_frames", "Datagrams that were not used.", rejected, "cause")
    airtime_s = sum(each.airtime_s for each in endpoints)
    yield counter("airtime_seconds", "Time for which the radio has sent.", airtime_s)
