import asyncio
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pandas as pd
import pytest

from kernelmesh.client import AsyncClient, Client, RejectedError, UnreachableError
from kernelmesh.client.session import Call, Session, rows_per_message
from kernelmesh.errors import InputError
from kernelmesh.learners.base import Doubt, Estimate, no_doubts
from kernelmesh.limits import MAX_BATCH_ROWS, MAX_INPUTS, MAX_MESSAGE_BYTES, MAX_NAME_LENGTH
from kernelmesh.predictions import typed_classes
from kernelmesh.schema.batch import Batch
from kernelmesh.service.transports.messages import pack_estimate, unpack_estimate
from kernelmesh.sim.ports import free_address
from kernelmesh.v1 import node_pb2 as api
from tests.support.fleet import make_batch
from tests.support.gateways import classifier, module_fleet, records  # noqa: F401


@pytest.fixture(scope="module")
def node(module_fleet):  # noqa: F811
    node = module_fleet.add("one")
    node.learn(make_batch(500))
    return node


@pytest.fixture
def client(node):
    with Client(node.address) as client:
        yield client


def test_every_container_gives_the_same_predictions(client):
    batch = make_batch(20, seed=1)
    frame = pd.DataFrame({"B": batch.inputs[:, 1], "extra": "x", "a": batch.inputs[:, 0]})
    expected = client.predict(batch.inputs).values
    assert np.mean((np.array(expected) - batch.labels) ** 2) < 0.2
    for samples in (records(batch), frame, frame.to_dict("list"), batch.inputs.tolist()):
        # The node may settle a little between calls.
        assert client.predict(samples).values == pytest.approx(expected, abs=0.1)
    for sample in (records(batch)[0], frame.iloc[0], batch.inputs[0]):
        assert client.predict(sample).values == pytest.approx(expected[:1], abs=0.1)
    assert client.predict([]).values == []


def test_labels_come_apart_or_under_the_targets_name(client, node):
    batch, before = make_batch(10, seed=2), node.status().samples
    frame = pd.DataFrame(batch.inputs, columns=["a", "b"])
    receipts = [
        client.learn(batch.inputs, batch.labels),
        client.learn(frame, pd.Series(batch.labels)),
        client.learn(frame.assign(y=batch.labels)),
        client.learn(records(batch), predict=True),
        client.learn(frame.to_dict("records"), batch.labels.tolist()),
    ]
    assert [each.learned for each in receipts] == [10] * 5
    assert len(receipts[3].predictions) == 10
    assert client.status()["samples"] == before + 50
    with pytest.raises(InputError, match="10 rows need 10 labels"):
        client.learn(batch.inputs, batch.labels[:3])
    with pytest.raises(InputError, match="one column for each of 'a', 'b'"):
        client.learn(np.zeros((4, 3)))


def test_a_bad_row_raises_or_is_listed_and_the_node_counts_it(client, node):
    rows = [{"a": 1, "b": 0, "y": 0.9}, {"a": "warm", "y": 1}, {}, {"a": 0, "b": 1, "y": 1}]
    samples, rejected = node.status().samples, node.metric("kernelmesh_rejected_samples_total")
    with pytest.raises(RejectedError, match="row 1: 'a' is 'warm'") as raised:
        client.learn(rows)
    assert pickle.loads(pickle.dumps(raised.value)).rejections == raised.value.rejections
    assert node.status().samples == samples

    receipt = client.learn(rows, skip_bad=True, predict=True)
    assert (receipt.learned, [each.row for each in receipt.rejections]) == (2, [1, 2])
    assert [each.value is None for each in receipt.predictions] == [False, True, True, False]
    assert node.metric("kernelmesh_rejected_samples_total") == rejected + 4
    assert node.metric("kernelmesh_rejected_samples_total", field="a") >= 2


def test_a_late_label_is_scored_against_the_earlier_prediction(client, node):
    (served,) = client.learn({"a": 1, "b": 1, "sample_id": 7}, predict=True).predictions.values
    loss = node.status().loss
    late = [{"sample_id": "never", "y": 1}, {"sample_id": 7, "y": 2}]
    receipt = client.learn(late, skip_bad=True, predict=True)
    assert receipt.predictions.values == [None, served]
    assert node.status().loss - loss == pytest.approx((served - 2) ** 2)
    with pytest.raises(RejectedError, match="is waiting for a label"):
        client.learn(late[0])


def test_more_rows_than_a_message_holds(client):
    inputs = make_batch(MAX_BATCH_ROWS + 5).inputs
    inputs[-1] = inputs[0]
    values = client.predict(inputs).values
    assert len(values) == len(inputs)
    assert values[-1] == pytest.approx(values[0], abs=0.1)


@pytest.mark.parametrize("width", [30, MAX_INPUTS])
def test_parts_fit_the_byte_limit(width):
    rows = 2 * MAX_MESSAGE_BYTES // (8 * width + 4 * MAX_NAME_LENGTH)
    batch = Batch(np.zeros((rows, width)), np.zeros(rows), ("🌡" * MAX_NAME_LENGTH,) * rows)
    part = batch[: rows_per_message(batch)]
    assert MAX_MESSAGE_BYTES / 2 < part.pack().ByteSize() < MAX_MESSAGE_BYTES - 600


def test_threads_and_tasks_share_a_client(client, node):
    rows, before = records(make_batch(150, seed=3)), node.status().samples
    with ThreadPoolExecutor(8) as threads:
        assert sum(each.learned for each in threads.map(client.learn, rows)) == 150

    async def learn_all():
        async with AsyncClient(node.address) as shared:
            await asyncio.gather(*map(shared.learn, rows))
            return await shared.status(), await shared.predict_one({"a": 0, "b": 1})

    status, prediction = asyncio.run(learn_all())
    assert status["samples"] == before + 300
    assert prediction.value == pytest.approx(1, abs=0.4)


FORKING = """
import multiprocessing, sys
from kernelmesh.client import Client

def work(worker):
    rows = [{"a": worker / 4, "b": row / 25, "y": 1} for row in range(25)]
    return sum(client.learn(row).learned for row in rows)

client = Client(sys.argv[1])
client.learn({"a": 0, "b": 0, "y": 0})
with multiprocessing.get_context("fork").Pool(4) as pool:
    print(sum(pool.map(work, range(4), chunksize=1)))
"""


def test_workers_forked_from_a_used_client_have_every_row_learned(node):
    before = node.status().samples
    assert subprocess.check_output([sys.executable, "-c", FORKING, str(node.address)]) == b"100\n"
    assert node.status().samples == before + 101


def test_warnings_cross_the_wire_once_each_and_come_back_on_their_rows():
    doubts = no_doubts(1000)
    doubts[3], doubts[7] = (Doubt("missing", "a"), Doubt("untrained")), (Doubt("missing", "a"),)
    message = api.Predictions()
    pack_estimate(Estimate(np.zeros(1000), np.zeros(1000), doubts=doubts), message)
    assert (message.warnings[0].text, message.warnings[0].rows) == ("a is missing", [3, 7])
    assert len(message.warnings) == 2
    assert unpack_estimate(message).doubts.tolist() == doubts.tolist()


def test_a_retry_after_a_lost_receipt_is_learned_once_whatever_came_between(node):
    session, before = Session(node.address, None, 5, 60), node.status().samples
    lost = grpc.aio.AioRpcError(grpc.StatusCode.UNAVAILABLE, None, None, "Socket closed")

    def finish(steps, reply=None):
        try:
            while True:
                step = steps.send(reply)
                reply = (
                    getattr(node.stub, step.method)(step.request) if type(step) is Call else None
                )
        except StopIteration as end:
            return end.value

    finish(session.schema())
    learned, undelivered = (session.learn({"a": 0, "y": 1}, None, False, False) for _ in range(2))
    assert isinstance(node.stub.Learn(next(learned).request), api.Receipt)
    next(undelivered)
    for row in records(make_batch(70)):
        finish(session.learn(row, None, False, False))
    assert finish(learned, lost).learned == finish(undelivered, lost).learned == 1
    assert node.status().samples == before + 72


def test_an_absent_node_is_named():
    address = free_address()
    with Client(address, connect_s=0.1) as client, pytest.raises(UnreachableError) as raised:
        client.status()
    assert str(raised.value) == f"{address}: nothing is listening there"


def test_classes_come_back_as_spelled(fleet):
    fleet.use_model(classifier("OFF", "ON"))
    inputs = make_batch(200).inputs
    with Client(fleet.add("one").address) as client:
        client.learn(inputs, np.where(inputs[:, 0] > 0, "on", "off"))
        assert client.predict([[1.5, 0], [-1.5, 0]]).values == ["ON", "OFF"]
        with pytest.raises(RejectedError, match="'maybe'"):
            client.learn({"a": 1, "y": "maybe"})
    assert typed_classes(["-1", "1"]) == (-1, 1)
    assert typed_classes(["false", "true"]) == (False, True)
    assert typed_classes(["01", "2"]) == ("01", "2")


def test_the_client_imports_nothing_heavy():
    check = "import sys, kernelmesh.client; print({'pandas', 'rich', 'aiohttp'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", check], text=True) == "set()\n"
