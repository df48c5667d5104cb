"""Sends each node its rows, one at a time, starting after those that the node says it has had."""

import asyncio
import logging
import math
import time
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path

import numpy as np

from kernelmesh.client import AsyncClient
from kernelmesh.schema.batch import Batch
from kernelmesh.schema.encoding import Encoded
from kernelmesh.service.transports.address import Address
from kernelmesh.sim.compose import FEEDER, NODES
from kernelmesh.sim.field import FIELD_DESCRIPTION, simulated_field
from kernelmesh.sim.stream import Stream

log = logging.getLogger(__name__)

_ROWS_FILE = "rows.npz"
_HEALTH_FILE = "fed"  # the container's health check looks at its age
_FIELD_ROWS_AT_ONCE = 256

# From a node's index and the number of rows that it has had, to its next row. Empty at the end.
Source = Callable[[int, int], Batch]


def store_rows(state: Path, stream: Stream) -> None:
    """Without stored rows, the feeder sends the simulated field."""
    if not (state / _ROWS_FILE).exists():
        draft, batch = state / "draft.npz", stream.batch
        np.savez(draft, inputs=batch.inputs, labels=batch.labels, owners=stream.owners)
        draft.replace(state / _ROWS_FILE)


async def feed_nodes(state: Path, nodes: list[Address], tls: Path, rate: float) -> None:
    rows = state / _ROWS_FILE
    source = _stored_rows(rows) if rows.exists() else simulated_row

    async def feed_node(node: int) -> int:
        async with AsyncClient(nodes[node], tls, connect_s=math.inf, retry_s=math.inf) as client:
            await asyncio.sleep(node / len(nodes) / rate)
            progress = await client.progress(FEEDER)
            while row := source(node, progress.sequence):
                due, progress = time.monotonic() + 1 / rate, progress.next()
                await client.learn(Encoded(row, np.arange(1), [], 0), progress=progress)
                (state / _HEALTH_FILE).touch()
                await asyncio.sleep(due - time.monotonic())
            return progress.sequence

    log.info("Feeding %s.", "the file's rows" if rows.exists() else FIELD_DESCRIPTION)
    fed = await asyncio.gather(*map(feed_node, range(len(nodes))))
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
