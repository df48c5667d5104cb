"""A node's peak memory under the heaviest calls, backlogs and restarts. Linux only.

Each node runs under a cap on its memory, so a load that passed the bound would fail here.
"""

import re
from collections import Counter
from contextlib import suppress
from pathlib import Path

import grpc
import numpy as np
from google.protobuf.struct_pb2 import Struct

from kernelmesh.learners.registry import live_method
from kernelmesh.limits import MAX_BATCH_ROWS, MAX_BATCH_VALUES, MAX_CLASSES, MAX_INPUTS
from kernelmesh.schema.batch import Batch
from kernelmesh.schema.schema import Input, Kind, Schema
from kernelmesh.service.transports.channels import open_blocking_channel
from kernelmesh.v1 import node_pb2 as api
from kernelmesh.v1.node_pb2_grpc import NodeStub
from tests.support.fleet import running_fleet

CAP = ["prlimit", f"--data={512 << 20}"]
RNG = np.random.default_rng(0)
CALLERS = 200


def peak_mb(node):
    status = Path(f"/proc/{node.popen.pid}/status").read_text()
    return round(int(re.search(r"VmHWM:\s*(\d+)", status)[1]) * 1024 / 1e6)


def start(fleet, inputs, categories=0, classes=0):
    """Returns a node, and a function that makes rows for it."""
    kind, names = Kind.CATEGORY if categories else Kind.NUMBER, tuple(map(str, range(categories)))
    fields = tuple(Input(f"x{index}", kind, names) for index in range(inputs))
    schema = Schema(fields, "y", tuple(map(str, range(classes))))

    def rows(count):
        values = RNG.integers(0, categories or 1000, (count, inputs)).astype(float)
        return Batch(values, RNG.integers(0, classes or 100, count).astype(float))

    fleet.use_model(live_method("consensus").build_model(schema, rows(1000), {}))
    return fleet.add("a", start=False).start(prefix=CAP), rows


def waiting_rows_then_a_kill(fleet):
    node, rows = start(fleet, inputs=10, categories=256)
    yield "at rest, 10 inputs of 256 categories", peak_mb(node)
    for turn, name in ((1, "10,000"), (20, "200,000 more")):
        for message in range(turn):
            ids = tuple(f"{turn}-{message}-{row}" for row in range(MAX_BATCH_ROWS))
            node.learn(Batch(rows(MAX_BATCH_ROWS).inputs, np.full(MAX_BATCH_ROWS, np.nan), ids))
        yield f"{name} waiting rows", peak_mb(node)
        node.kill()
        yield "the restart after kill -9", peak_mb(node.start(prefix=CAP))


def small_calls_on_a_wide_model(fleet):
    node, _ = start(fleet, MAX_INPUTS, classes=MAX_CLASSES)
    yield "at rest, 2,048 inputs and 64 classes", peak_mb(node)
    record = Struct()
    record["x0"] = 1
    for count in (MAX_BATCH_ROWS, MAX_BATCH_VALUES // MAX_INPUTS):
        with suppress(grpc.RpcError):
            node.stub.Predict(api.Samples(records=[record] * count))
        yield f"a prediction of {count:,} rows that name one input", peak_mb(node)
    with suppress(grpc.RpcError):
        node.stub.Predict(api.Samples(records=[Struct()] * 2_000_000))
    yield "4 MiB of empty records", peak_mb(node)


def backlogs(fleet):
    node, rows = start(fleet, inputs=50)
    message = api.Samples(packed=rows(MAX_BATCH_ROWS).pack())
    channels = [open_blocking_channel(node.address, None) for _ in range(20)]
    stubs = [NodeStub(channel) for channel in channels] * (CALLERS // len(channels))
    for method in ("Learn", "Predict", "LearnStream"):
        if method == "LearnStream":
            calls = [stub.LearnStream(iter([message])) for stub in stubs]
            for call in calls:
                with suppress(grpc.RpcError):
                    list(call)
        else:
            calls = [getattr(stub, method).future(message) for stub in stubs]
        codes = dict(Counter(call.code().name for call in calls))
        yield f"{CALLERS} {method} calls of 4 MB at once, {codes}", peak_mb(node)
    node.kill()
    yield "the restart after kill -9", peak_mb(node.start(prefix=CAP))


if __name__ == "__main__":
    for load in (waiting_rows_then_a_kill, small_calls_on_a_wide_model, backlogs):
        with running_fleet() as fleet:
            for name, megabytes in load(fleet):
                print(f"{megabytes:>5} MB  {name}", flush=True)
