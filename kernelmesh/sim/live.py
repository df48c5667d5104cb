"""Runs a stream through real processes, in the same rounds as the simulator."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

from kernelmesh.errors import KernelmeshError
from kernelmesh.learners.base import Estimate, Method
from kernelmesh.model.file import Model
from kernelmesh.schema.batch import Batch
from kernelmesh.service.transports.address import Address
from kernelmesh.service.transports.messages import unpack_estimate
from kernelmesh.sim.fleet import LocalFleet, local_fleet
from kernelmesh.sim.result import Result
from kernelmesh.sim.stream import Stream
from kernelmesh.v1.node_pb2 import Samples, Status


class LiveResult(NamedTuple):
    result: Result
    wire_bytes: int  # on peer and fusion links, set-up included
    shared_digests: set[str]


async def run_live(
    stream: Stream,
    method: Method,
    model: Model,
    topology: str,
    after_round: Callable[[int, list[Status]], None] = lambda dealt, statuses: None,
    page: Address | None = None,
    keep: bool = False,
) -> LiveResult:
    """With `keep`, the fleet then stays up until this is cancelled, as by Ctrl-C."""
    async with local_fleet(model, stream.nodes, topology, stream.positions, page) as fleet:
        live = await _feed(fleet, stream, method, after_round)
        live.result.note_traffic(topology, live.wire_bytes)
        if keep:
            with suppress(asyncio.CancelledError):
                await asyncio.Event().wait()
        return live


async def _feed(
    fleet: LocalFleet,
    stream: Stream,
    method: Method,
    after_round: Callable[[int, list[Status]], None],
) -> LiveResult:
    """Each round waits for the links, so the result does not depend on the machine's speed."""
    result = Result(method.name, stream)
    calls = [node.stub.LearnStream() for node in fleet.nodes]
    before, dealt = await fleet.wait_until_delivered(), 0
    for messages in stream.messages(method.lockstep):
        asked = [_learn(calls[each.owner], each.batch) for each in messages]
        first = dealt
        for message, estimate in zip(messages, await asyncio.gather(*asked), strict=True):
            result.record(message.rows, estimate[message.places])
            dealt += len(message.rows)
        statuses = await fleet.wait_until_delivered()
        result.bits_so_far[first:dealt] = sum(status.payload_bits for status in statuses)
        after_round(dealt, statuses)
    after = await fleet.wait_until_settled()

    def total(field: str, statuses: list[Status] = after) -> Any:
        return sum(getattr(status, field) for status in statuses)

    result.payload_bits, result.messages = total("payload_bits"), total("messages_sent")
    result.cpu_seconds = total("cpu_seconds") - total("cpu_seconds", before)
    return LiveResult(result, total("wire_bytes"), {status.shared_digest for status in after})


async def _learn(call: Any, batch: Batch) -> Estimate:
    await call.write(Samples(packed=batch.pack(), return_predictions=True))
    receipt = await call.read()
    if not receipt or receipt.accepted != len(batch):
        raise KernelmeshError("a node did not take all of the rows that it was sent")
    return unpack_estimate(receipt.predictions)
