"""One real node, through gRPC."""

import os
import sys

import grpc
import numpy as np
import pytest
from google.protobuf.struct_pb2 import Struct
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)

from kernelmesh.limits import MAX_BATCH_ROWS
from kernelmesh.schema.batch import Batch
from kernelmesh.v1 import node_pb2 as api
from tests.support.fleet import eventually, make_batch, make_model


def records(*rows):
    structs = [Struct() for _ in rows]
    for struct, row in zip(structs, rows, strict=True):
        struct.update(row)
    return api.Samples(records=structs, return_predictions=True)


def test_learns_singly_in_batches_and_as_a_stream(fleet):
    node = fleet.add("a")
    assert node.stub.Learn(records({"a": 1, "b": "0.5", "y": 1.2})).learned == 1
    assert node.learn(make_batch(500)).learned == 500
    stream = (api.Samples(packed=make_batch(50, seed).pack()) for seed in range(1, 11))
    assert [receipt.learned for receipt in node.stub.LearnStream(stream)] == [50] * 10
    assert node.status().samples == node.metric("kernelmesh_samples_total") == 1001
    assert node.error_on(make_batch(200, seed=50)) < 0.1


def test_bad_rows_are_named_and_counted_and_the_rest_are_learned(fleet):
    node = fleet.add("a")
    receipt = node.stub.Learn(records({"a": "warm", "y": 1}, {"a": 1, "y": 2}, {"a": 1}))
    assert (receipt.accepted, receipt.learned, len(receipt.predictions.values)) == (2, 1, 2)
    assert [(each.row, "warm" in each.reason) for each in receipt.rejections] == [(0, True)]
    assert node.metric("kernelmesh_rejected_samples_total", field="a") == 1

    with pytest.raises(grpc.RpcError, match=f"at most {MAX_BATCH_ROWS} rows"):
        node.learn(make_batch(MAX_BATCH_ROWS + 1))
    with pytest.raises(grpc.RpcError, match="whole rows of 2"):
        node.stub.Learn(api.Samples(packed=api.PackedRows(inputs=bytes(24))))
    assert node.status().samples == 1


def test_a_late_label_is_scored_against_the_earlier_prediction_even_after_a_crash(fleet):
    node = fleet.add("a")
    (early,) = node.stub.Learn(records({"a": 1, "b": 1, "sample_id": "x"})).predictions.values
    node.learn(make_batch(300))
    node.kill()
    loss = node.start().status().loss
    receipt = node.stub.Learn(records({"sample_id": "x", "y": 7}, {"sample_id": "z", "y": 7}))
    assert (receipt.learned, [each.row for each in receipt.rejections]) == (1, [1])
    assert node.status().loss - loss == pytest.approx((7 - early) ** 2)


def test_kill_9_keeps_what_was_acknowledged_and_a_retry_is_learned_once(fleet):
    node = fleet.add("a")
    for sequence in (1, 3):
        node.learn(make_batch(200, sequence), producer="p", sequence=sequence)
    node.kill()
    assert node.start().status().samples == 400
    assert node.learn(make_batch(200, 3), producer="p", sequence=3).duplicate
    assert node.learn(make_batch(200, 2), producer="p", sequence=2).learned == 200
    assert node.status().samples == 600
    assert node.error_on(make_batch(200, seed=50)) < 0.1


def test_sigterm_stops_cleanly_and_the_model_comes_back(fleet):
    node = fleet.add("a")
    node.learn(make_batch(400))
    assert node.stop() == 0
    assert node.start().status().samples == 400
    assert np.isfinite(node.predict(make_batch(5)).values).all()
    assert node.error_on(make_batch(200, seed=50)) < 0.1


def test_serves_health_and_reflection(fleet):
    node = fleet.add("a")
    reply = health_pb2_grpc.HealthStub(node.channel).Check(health_pb2.HealthCheckRequest())
    assert reply.status == health_pb2.HealthCheckResponse.SERVING
    assert "kernelmesh.v1.Node" in ProtoReflectionDescriptorDatabase(node.channel).get_services()


def test_a_wild_label_does_not_freeze_the_error_counters(fleet):
    node = fleet.add("a")
    node.stub.Learn(records({"a": 1, "b": 1, "y": 4e8}))
    before = node.status().loss
    node.learn(make_batch(300))
    assert 100 < before < 1e4
    assert node.status().loss - before > 3


def test_a_message_that_is_refused_whole_is_counted(fleet):
    node = fleet.add("a")
    with pytest.raises(grpc.RpcError):
        node.stub.Learn(api.Samples(packed=api.PackedRows(inputs=bytes(24))))
    assert node.metric("kernelmesh_rejected_samples_total", field="") == 1


def test_an_omkl_node_with_no_link_says_that_it_is_not_learning(fleet):
    fleet.use_model(make_model("omkl"))
    node = fleet.add("a")
    node.learn(make_batch(10))
    assert "--set nodes=1" in node.status().problems[0]


# Runs a node whose checkpoints wait for ever, once the pipe in its first argument exists.
HANGING = """
import os, runpy, sys
from kernelmesh.service.storage.store import Store

def checkpoint(*arguments, checkpoint=Store.checkpoint, pipe=sys.argv[1]):
    if os.path.exists(pipe):
        open(pipe).read()
    return checkpoint(*arguments)

Store.checkpoint, sys.argv = checkpoint, sys.argv[4:]
runpy.run_module("kernelmesh_node", run_name="__main__")
"""


@pytest.fixture
def hanging(fleet, tmp_path):
    """A node that has learned something, and whose next checkpoint hangs."""
    pipe = tmp_path / "pipe"
    node = fleet.add("a", start=False).start(prefix=[sys.executable, "-c", HANGING, pipe])
    node.learn(make_batch(400))
    os.mkfifo(pipe)
    return node


def test_predictions_are_answered_while_the_disk_hangs(hanging):
    node = hanging
    retiring = node.stub.Retire.future(api.RetireRequest(name="gone", force=True))
    eventually(lambda: any(each.retired for each in node.status().contributions))
    learning = node.stub.Learn.future(api.Samples(packed=make_batch(10).pack()))
    assert node.error_on(make_batch(200, seed=50)) < 0.1
    assert not retiring.done() and not learning.done()


def test_messages_that_wait_for_a_hanging_disk_are_bounded_by_all_that_they_hold(hanging):
    node = hanging
    retiring = node.stub.Retire.future(api.RetireRequest(name="gone", force=True))
    eventually(lambda: any(each.retired for each in node.status().contributions))
    # Their inputs alone are a tenth of the bound.
    rows = make_batch(10_000)
    packed = Batch(rows.inputs, rows.labels, tuple(map(str, range(10_000)))).pack()
    calls = [node.stub.Learn.future(api.Samples(packed=packed)) for _ in range(10)]
    eventually(lambda: any(call.done() for call in calls))
    assert "too many samples waiting" in next(each for each in calls if each.done()).details()
    assert not retiring.done()


def test_a_batch_that_is_sliced_keeps_its_rows_in_place(fleet):
    node = fleet.add("a")
    rows = make_batch(3000)
    inputs, strays = rows.inputs.copy(), [5, 700, 2999]
    inputs[strays] = np.nan
    receipt = node.learn(
        Batch(inputs, rows.labels, tuple(map(str, range(3000)))), return_predictions=True
    )
    assert [each.row for each in receipt.rejections] == strays
    errors = np.array(receipt.predictions.values) - np.delete(rows.labels, strays)
    assert receipt.learned == 2997 and np.mean(errors[500:] ** 2) < 0.1
