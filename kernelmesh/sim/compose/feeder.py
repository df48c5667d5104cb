"""Sends each node its rows, one at a time, and carries on from there after a restart.

A Client takes a new producer name in each process. Here a row's number must outlast the process,
so that a node knows a row that it has had, and the feeder makes its own calls.
"""

import asyncio
import json
import logging
import time
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path

import grpc
import numpy as np

from kernelmesh.schema.batch import Batch
from kernelmesh.service.observe.logs import Complaints
from kernelmesh.service.security.tls import Credentials
from kernelmesh.service.storage.files import write_whole
from kernelmesh.service.transports.address import Address
from kernelmesh.service.transports.calls import call_error
from kernelmesh.service.transports.channels import open_channel
from kernelmesh.sim.compose import FEEDER, NODES
from kernelmesh.sim.field import FIELD_DESCRIPTION, simulated_field
from kernelmesh.sim.stream import Stream
from kernelmesh.v1.node_pb2 import Samples
from kernelmesh.v1.node_pb2_grpc import NodeStub

log = logging.getLogger(__name__)

_ROWS_FILE = "rows.npz"
_FIELD_ROWS_AT_ONCE = 256
_CALL_TIMEOUT_S = 30.0

# From a node's index and the number of rows that it has had, to its next row. Empty at the end.
Source = Callable[[int, int], Batch]


def store_rows(state: Path, stream: Stream) -> None:
    """Without stored rows, the feeder sends the simulated field."""
    if not (state / _ROWS_FILE).exists():
        draft, batch = state / "draft.npz", stream.batch
        np.savez(draft, inputs=batch.inputs, labels=batch.labels, owners=stream.owners)
        draft.replace(state / _ROWS_FILE)


async def feed_nodes(state: Path, nodes: list[Address], tls: Credentials, rate: float) -> None:
    rows, progress = state / _ROWS_FILE, state / "fed.json"
    source = _stored_rows(rows) if rows.exists() else simulated_row
    fed: list[int] = json.loads(progress.read_text()) if progress.exists() else [0] * len(nodes)
    complaints = Complaints(log)

    async def feed_node(node: int) -> None:
        async with open_channel(nodes[node], tls) as channel:
            stub = NodeStub(channel)
            await asyncio.sleep(node / len(nodes) / rate)
            while row := source(node, fed[node]):
                due = time.monotonic() + 1 / rate
                message = Samples(packed=row.pack(), producer=FEEDER, sequence=fed[node] + 1)
                try:
                    await stub.Learn(message, timeout=_CALL_TIMEOUT_S, wait_for_ready=True)
                    fed[node] += 1
                except grpc.RpcError as error:
                    cause = call_error(error, nodes[node], secure=True)
                    complaints.warn(str(node), f"Cannot feed {cause}. Retrying.")
                    due += 1
                await asyncio.sleep(due - time.monotonic())

    log.info("Feeding %s.", "the file's rows" if rows.exists() else FIELD_DESCRIPTION)
    feeding = asyncio.gather(*map(feed_node, range(len(nodes))))
    while not feeding.done():
        await asyncio.wait([feeding], timeout=2)
        write_whole(progress, json.dumps(fed).encode())
    feeding.result()
    log.info("All %d rows have been fed. The nodes keep running.", sum(fed))


def _stored_rows(path: Path) -> Source:
    with np.load(path) as arrays:
        batch, owners = Batch(arrays["inputs"], arrays["labels"]), arrays["owners"]
    shares = [batch[np.flatnonzero(owners == node)] for node in range(len(NODES))]
    return lambda node, count: shares[node][count : count + 1]


def simulated_row(node: int, count: int) -> Batch:
    seed, turn = divmod(count, _FIELD_ROWS_AT_ONCE)
    row = turn * len(NODES) + node
    return _field(seed)[row : row + 1]


@lru_cache(2 * len(NODES))
def _field(seed: int) -> Batch:
    return simulated_field(_FIELD_ROWS_AT_ONCE * len(NODES), len(NODES), seed).batch
