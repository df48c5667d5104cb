"""The bytes that a node writes to its disk for each sample, snapshots included. Linux only."""

import sqlite3
import tempfile
from contextlib import closing

import numpy as np
import psutil

from kernelmesh.client import Client
from kernelmesh.learners.registry import live_method
from kernelmesh.schema.batch import Batch
from kernelmesh.schema.schema import Input, Schema
from kernelmesh.v1.node_pb2 import RetireRequest
from tests.support.fleet import running_fleet

INPUTS = 8
RNG = np.random.default_rng(0)


def rows(count):
    inputs = RNG.normal(size=(count, INPUTS))
    return Batch(inputs, np.sin(inputs[:, 0]) + inputs[:, 1] + RNG.normal(0, 0.1, count))


def written(node):
    """As the kernel counts it: whole 4 KiB pages, without the file system's own records."""
    return psutil.Process(node.popen.pid).io_counters().write_bytes


def archived(node):
    """The file's size would count snapshots too, which do not grow with the samples."""
    with closing(sqlite3.connect(node.state / "state.db")) as database:
        query = "SELECT sum(pgsize) FROM dbstat WHERE name = 'archive'"
        return database.execute(query).fetchone()[0]


def measure(size, messages):
    with running_fleet() as fleet:
        schema = Schema(tuple(Input(f"x{index}") for index in range(INPUTS)), "y")
        fleet.use_model(live_method("consensus").build_model(schema, rows(500), {}))
        node = fleet.add("a")
        before = written(node)
        with Client(node.address) as client:
            for _ in range(messages):
                batch = rows(size)
                client.learn(batch.inputs, batch.labels)
        during = written(node)
        node.stub.Retire(RetireRequest(name="gone", force=True))  # which takes a snapshot
        snapshot = written(node) - during
        node.stop()
        kept = archived(node)
    samples = size * messages
    print(
        f"{size:>5} rows a message: {(during - before) / samples:,.0f} bytes written and "
        f"{kept / samples:,.0f} kept a sample; a snapshot writes {snapshot / 1e3:,.0f} kB"
    )


if __name__ == "__main__":
    print(f"{INPUTS} inputs, in {tempfile.gettempdir()}, which must be on a real disk")
    for size, messages in ((1, 10_000), (10, 5000), (1000, 500)):
        measure(size, messages)
