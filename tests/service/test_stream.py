"""A stream whose caller does not wait for receipts behaves like one whose caller does."""

import resource
import sys

import grpc
import numpy as np
import pytest

from kernelmesh.schema.batch import Batch
from kernelmesh.v1 import node_pb2 as api
from tests.support.fleet import make_batch, make_model


def message(batch, **fields):
    return api.Samples(packed=batch.pack(), return_predictions=True, **fields)


def singles(count):
    return [message(make_batch(1, seed)) for seed in range(count)]


def until_refused(node, messages, why):
    receipts = []
    with pytest.raises(grpc.RpcError, match=why):
        receipts.extend(node.stub.LearnStream(iter(messages)))
    return receipts


def test_receipts_are_those_of_one_call_after_another(fleet):
    # With no timer and no random rounding, predictions depend on the rows alone.
    fleet.use_model(make_model("omkl", frequencies=8, levels=0, nodes=1))
    messages = singles(200)
    messages[50] = message(make_batch(1500))
    messages[90] = message(Batch(make_batch(3).inputs, np.full(3, np.nan)))
    messages[120] = messages[121] = message(make_batch(2), producer="p", sequence=1)
    node = fleet.add("a")
    receipts = list(node.stub.LearnStream(iter(messages)))
    assert [each.learned for each in receipts[119:123]] == [1, 2, 0, 1]
    assert [each.accepted for each in receipts] == [len(m.packed.labels) // 8 for m in messages]
    other = fleet.add("b")
    expected = [other.stub.Learn(each) for each in messages]
    for receipt, alone in zip(receipts, expected, strict=True):
        assert receipt.predictions.values == pytest.approx(alone.predictions.values, abs=1e-4)
    node.kill()
    assert node.start().status().samples == sum(each.learned for each in receipts)


def test_a_bad_message_ends_the_stream_after_the_receipts_that_are_due(fleet):
    node = fleet.add("a")
    messages = singles(100)
    messages[70].packed.inputs = b"odd"
    assert len(until_refused(node, messages, "whole rows")) == node.status().samples == 70


@pytest.mark.skipif(sys.platform != "linux", reason="needs prlimit")
def test_a_disk_that_fills_takes_the_samples_that_have_receipts_and_no_others(fleet):
    node = fleet.add("a")
    size = max(path.stat().st_size for path in node.state.iterdir())
    resource.prlimit(node.popen.pid, resource.RLIMIT_FSIZE, (size + 40_000,) * 2)
    receipts = until_refused(node, singles(1500), "until the disk has room")
    node.kill()
    assert "Traceback" not in node.log() and "never retrieved" not in node.log()
    assert node.start().status().samples == len(receipts)
