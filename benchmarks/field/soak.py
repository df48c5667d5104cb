"""A long stream through three nodes in a line. Run: python -m benchmarks.field.soak [SAMPLES]"""

import sys
from typing import NamedTuple

import numpy as np

from kernelmesh.limits import MAX_BATCH_ROWS
from kernelmesh.v1 import node_pb2 as api
from tests.field.load import disk_mb, resident_mb
from tests.support.fleet import make_batch, running_fleet, wait_for_agreement


class Reading(NamedTuple):
    samples: int
    resident_mb: float  # of the largest node
    disk_mb: float  # the most that any node has held since the last reading
    error: float  # of the worst node on unseen rows; their noise alone gives about 0.01
    shared_error: float
    payload_bits: int


def soak(fleet, samples, readings):
    nodes = []
    for name in "abc":
        nodes.append(fleet.add(name, "--archive-mb", 5, peers=nodes[-1:]))
    unseen, turn = make_batch(2000, seed=0), 0
    for reading in range(1, readings + 1):
        disk = 0.0
        while turn * MAX_BATCH_ROWS < samples * reading / readings:
            node, turn = nodes[turn % len(nodes)], turn + 1
            rows = make_batch(MAX_BATCH_ROWS, seed=turn).pack()
            node.stub.Learn(api.Samples(packed=rows, producer="soak", sequence=turn))
            disk = max(disk, disk_mb(node))
        if reading == readings:
            wait_for_agreement(*nodes)
        statuses = [node.status() for node in nodes]
        assert not any(status.problems for status in statuses)
        assert np.isfinite([[status.loss, status.network_loss] for status in statuses]).all()
        answers = [node.predict(unseen) for node in nodes]
        values = np.array([[each.values, each.shared_values] for each in answers])
        yield Reading(
            sum(status.samples for status in statuses),
            max(map(resident_mb, nodes)),
            disk,
            *((values - unseen.labels) ** 2).mean(axis=2).max(axis=0),
            sum(status.payload_bits for status in statuses),
        )


if __name__ == "__main__":
    print(*Reading._fields, sep=" | ")
    with running_fleet() as fleet:
        for each in soak(
            fleet, samples=int(sys.argv[1]) if sys.argv[1:] else 10_000_000, readings=10
        ):
            print("{:,} | {:.1f} | {:.1f} | {:.5f} | {:.5f} | {:,}".format(*each), flush=True)
