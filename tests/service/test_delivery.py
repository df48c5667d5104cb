"""What a real node's receipts, status and metrics say, and what they keep to themselves."""

import grpc
import numpy as np
import pytest

from kernelmesh.client import Client, Progress, RejectedError
from kernelmesh.learners.registry import live_method
from kernelmesh.limits import MAX_BATCH_VALUES, PUBLIC_BLOCK_LABELS
from kernelmesh.schema.batch import Batch
from kernelmesh.schema.schema import Input, Schema
from kernelmesh.service.security.authority import Authority
from tests.service.test_node import records
from tests.support.fleet import kernelmesh, make_batch, make_model


def test_the_receipt_for_a_retry_names_the_same_rejections_even_after_a_crash(fleet):
    node = fleet.add("a")
    rows = [{"a": 1, "y": 1}, {"sample_id": "never", "y": 1}, {"a": 2}]
    for is_retry in (False, True, True):
        with Client(node.address) as client:
            receipt = client.learn(rows, skip_bad=True, progress=Progress("p", 1, b"here"))
            assert (receipt.accepted, receipt.learned, receipt.repeated) == (2, 1, is_retry)
            assert [each.row for each in receipt.rejections] == [1]
            assert client.progress("p") == ("p", 1, b"here")
        if is_retry:
            node.kill()
            node.start()
    with Client(node.address) as client, pytest.raises(RejectedError, match="sent other rows"):
        client.learn({"a": 3, "y": 3}, progress=Progress("p", 1))
    assert node.status().samples == 1


def test_rows_under_an_old_number_are_refused_or_else_not_called_learned(fleet):
    node = fleet.add("a")
    with Client(node.address) as client:
        for sequence in range(1, 11):
            client.learn({"a": sequence, "y": 1}, progress=Progress("p", sequence))
        with pytest.raises(RejectedError, match="sent other rows"):
            client.learn({"a": 0, "y": 0}, progress=Progress("p", 1))
        receipt = client.learn({"a": 0, "y": 0}, progress=Progress("p", 2))
    assert (receipt.learned, receipt.repeated, receipt.unverified) == (0, True, True)


def test_status_counts_samples_that_were_refused_or_gave_up_waiting(fleet):
    node = fleet.add("a", "--waiting-mb", 0.01)
    ids = tuple(map(str, range(100)))
    node.learn(Batch(make_batch(100).inputs, np.full(100, np.nan), ids))
    (refused,) = node.stub.Learn(records({"sample_id": "7", "a": 1, "b": 1})).rejections
    assert "another sample" in refused.reason
    assert kernelmesh("retire", "gone", "--force", "--node", node.address).returncode == 0
    waiting = node.metric("kernelmesh_pending_labels")
    expired = node.metric("kernelmesh_dropped_total", cause="expired_waiting")
    assert 0 < expired == 100 - waiting
    shown = kernelmesh("status", "--node", node.address).stdout
    assert f"1 rejected, {expired:.0f} expired waiting" in shown


@pytest.mark.parametrize("method", ["consensus", "omkl"])
def test_neither_metrics_nor_a_readers_status_move_with_a_single_label(fleet, tmp_path, method):
    fleet.use_model(make_model(method, **({"nodes": 1} if method == "omkl" else {})))
    authority = Authority(tmp_path / "fleet")
    node = fleet.add("a", tls=authority.enroll("a", "node"))
    node.learn(make_batch(100))
    seen, exact = set(), set()
    with Client(node.address, authority.enroll("screen", "reader")) as reader:
        for seed in range(PUBLIC_BLOCK_LABELS - 1):
            node.learn(make_batch(1, seed))
            status = reader.status()
            losses = [node.metric(f"kernelmesh_{name}_total") for name in ("loss", "network_loss")]
            seen.add(repr([*losses, *map(status.get, ("loss", "network_loss", "gauges"))]))
            exact.add(node.status().loss)
        assert (len(seen), len(exact)) == (1, PUBLIC_BLOCK_LABELS - 1)
        node.learn(make_batch(1))
        assert reader.status()["loss"] == node.metric("kernelmesh_loss_total") == node.status().loss
    assert node.metric("kernelmesh_scored_samples_total") == 100 + PUBLIC_BLOCK_LABELS


def test_a_small_call_that_would_unpack_into_a_huge_table_is_refused(fleet):
    schema = Schema(tuple(Input(f"x{index}") for index in range(512)), "y")
    sample = Batch(np.random.default_rng(0).normal(size=(50, 512)), np.arange(50.0))
    fleet.use_model(live_method("omkl").build_model(schema, sample, {"frequencies": 2}))
    node, most = fleet.add("a"), MAX_BATCH_VALUES // 512
    assert node.stub.Predict(records(*[{"x0": 1}] * most)).accepted == most
    with pytest.raises(grpc.RpcError, match=f"at most {most} rows"):
        node.stub.Predict(records(*[{"x0": 1}] * (most + 1)))


def test_warnings_reach_the_client_the_metrics_and_for_a_while_the_status(fleet):
    node = fleet.add("a")
    node.learn(make_batch(400))
    with Client(node.address) as client:
        sound, lacking = client.predict([{"a": 0.1, "b": 0.2}, {"a": 0.3}])
        assert (sound.warnings, lacking.warnings) == ((), ("b is missing",))
        client.learn([{"a": row / 10} for row in range(9)])
        assert node.metric("kernelmesh_warnings_total", kind="missing", input="b") == 10
        assert any("b is missing" in each for each in client.status()["problems"])
        client.predict(make_batch(30, seed=1).inputs / 2)
        assert client.status()["problems"] == []
