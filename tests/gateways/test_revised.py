"""Every way in and out follows a running node's schema when a revision changes it."""

import json
import subprocess
import sys
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import grpc
import numpy as np
import onnxruntime
import pytest

from kernelmesh.client import Client
from kernelmesh.learners.base import Doubt, Estimate
from kernelmesh.schema.batch import Batch
from kernelmesh.schema.encoding import Encoder
from kernelmesh.schema.schema import Input, Schema
from kernelmesh.service.translation import convert_estimate, convert_message
from kernelmesh.sim.ports import free_address
from kernelmesh.v1 import node_pb2 as api
from tests.gateways.broker import Broker
from tests.gateways.test_mqtt import subscribed, subscriber, wait_for_samples
from tests.support.fleet import eventually, make_batch
from tests.support.gateways import classifier
from tests.support.revising import as_csv, error_on, revise, run, with_c

TEST = with_c(200, seed=99)


def digest_of(node):
    return node.stub.Describe(api.DescribeRequest()).model_digest


def packed(rows, digest="", **fields):
    message = Batch(np.array(rows, float), np.full(len(rows), np.nan)).pack()
    message.MergeFrom(api.PackedRows(model_digest=digest, **fields))
    return api.Samples(packed=message)


def test_packed_rows_and_arrays_keep_their_meaning(fleet, tmp_path):
    node = fleet.add("a")
    first = digest_of(node)
    revise(node, "--set", "highest=100")
    assert digest_of(node) == first
    with Client(node.address) as client, Client(node.address) as early:
        early.predict([[0, 1]])
        revise(node, "--add", "c")
        second = digest_of(node)
        assert len(early.predict([[0, 1, 2]])) == 1
        revise(node, "--remove", "a")
        client.learn(with_c(600))
        node.kill()
        node.start()

        expected = client.predict([{"b": 1.5}, {"b": 1.5, "c": 0.5}]).values
        assert expected[1] - expected[0] == pytest.approx(1, abs=0.4)
        # The model is still settling. A misread row would be out by about 2.
        without_c, given_c = (pytest.approx([each], abs=0.2) for each in expected)
        for request in (packed([[-1, 1.5]]), packed([[-1, 1.5]], first)):
            receipt = node.stub.Predict(request)
            assert receipt.predictions.values == without_c
            assert receipt.model_digest == digest_of(node)
        request = packed([[-1, 1.5, 0.5]], second)
        request.return_predictions = True
        receipt = node.stub.Learn(request)
        assert receipt.predictions.values == given_c
        assert early.predict([[-1, 1.5]]).values == without_c
        assert early.schema().names == ("b", "c")
        assert early.predict([[1.5, 0.5]]).values == given_c

        old = node.stub.Explain(packed([[-1, 1.5]]))
        assert old.effects[0] == 0
        total = old.baselines[0] + sum(old.effects)
        assert total == pytest.approx(old.predictions.shared_values[0])
        assert client.explain().importance.keys() == {"b", "c"}

    for request in (packed([[0, 0]], first, refuse_if_revised=True), packed([[0]], f"{first}-0")):
        with pytest.raises(grpc.RpcError) as refusal:
            node.stub.Learn(request)
        assert refusal.value.code() == grpc.StatusCode.ABORTED

    eventually(lambda: not node.status().settling)
    run(node, "export", "-o", tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    [exported] = session.run(None, {"inputs": np.float32([[1.5, 0.5]])})[0]
    [shared] = node.stub.Predict(packed([[1.5, 0.5]], digest_of(node))).predictions.shared_values
    assert exported == pytest.approx(shared, abs=0.01)


def test_a_new_class_is_learned_at_once_and_never_misnamed(fleet):
    fleet.use_model(classifier("low", "high"))
    http = free_address()
    node = fleet.add("a", "--http", http)
    rows = [
        {"a": a, "b": b, "y": "odd" if b > 1 else "high" if a > 0 else "low"}
        for a, b in make_batch(900).inputs.tolist()
    ]
    with Client(node.address) as client:
        assert client.learn(rows[:100], skip_bad=True).rejections
        revise(node, "--add-class", "odd")
        assert client.learn(iter(rows)).learned == 900
        assert client.predict_one({"a": 1, "b": 1.8}).value == "odd"

    old = node.stub.Predict(packed([[1, 1.8], [1, -1]])).predictions
    assert len(old.probabilities) == 4 and old.values[0] in (0, 1) and old.values[1] == 1
    assert [(w.kind, w.input, w.rows) for w in old.warnings] == [("revised", "odd", [0])]

    def ask(path, body=None):
        return json.load(urllib.request.urlopen(f"http://{http}/v1/{path}", body))

    assert ask("samples", b'{"a": 1, "b": 1.8, "y": "odd"}')["prediction"] == "odd"
    assert ask("readings")["latest"]["label"] == "odd"
    page = ask("fleet")
    assert (page["classes"], page["generation"]) == (["low", "high", "odd"], 1)
    assert node.metric("kernelmesh_generation") == 1


def test_culprits_and_classes_go_by_name():
    old, new = (Schema(tuple(map(Input, names)), "") for names in ("abc", "bcd"))
    scores = np.ones(3)
    answer = convert_estimate(Estimate(scores, scores, culprits=np.arange(3)), new, old)
    assert answer.culprits[:2].tolist() == [1, 2]
    assert answer.doubts.tolist() == [(), (), (Doubt("revised", "d"),)]

    lost, won = (Schema(old.inputs, "y", tuple(classes)) for classes in ("pqr", "pqs"))
    message = Encoder(lost).records([{"a": 1, "y": "r"}, {"a": 2, "y": "q"}, {"a": 3}])
    converted = convert_message(message, lost, won)
    assert (converted.rows.tolist(), converted.batch.labels[0]) == ([1, 2], 1)
    assert [each.row for each in converted.rejections] == [0]


def test_rows_that_are_under_way_are_each_learned_once(fleet):
    node, retry = fleet.add("a"), {"producer": "p", "sequence": 1}
    node.learn(make_batch(1), **retry)

    def send(seed):
        """Until some time after the revision. Returns the rows that were acknowledged."""
        learned = 0
        while not node.status().generation:
            learned += client.learn(with_c(2, [seed, learned])).learned
        return learned + client.learn(with_c(learned + 200, seed)).learned

    with Client(node.address) as client, ThreadPoolExecutor(4) as pool:
        senders = [pool.submit(send, seed) for seed in range(4)]
        eventually(lambda: node.status().samples > 20)
        revise(node, "--add", "c", "--remove", "a")
        acknowledged = 1 + sum(each.result() for each in senders)
        assert node.learn(make_batch(1), **retry).duplicate
        node.kill()
        assert node.start().status().samples == acknowledged
        assert error_on(client, TEST) < 1.2  # the least is 0.55, and 1.9 if c were dropped


def test_a_pipe_follows_and_a_file_is_not_learned_again(fleet, tmp_path, monkeypatch):
    node, path = fleet.add("a"), tmp_path / "rows.csv"
    command = [sys.executable, "-m", "kernelmesh", "feed", "-", "--node", str(node.address)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, text=True) as pipe:
        header, first, rest = as_csv(with_c(601)).split("\n", 2)
        print(header, first, sep="\n", file=pipe.stdin, flush=True)
        wait_for_samples(node, 1)
        revise(node, "--add", "c")
        pipe.communicate(rest)
    with Client(node.address) as client:
        assert error_on(client, TEST) < 0.3

    def learn(client, rows, learn=Client.learn, **options):
        if options["progress"].sequence == 2 and node.status().generation == 1:
            revise(node, "--remove", "a")
        return learn(client, rows, **options)

    rows = with_c(2400, seed=1)
    rows[5]["a"] = "warm"  # which makes a good row once `a` is gone
    path.write_text(as_csv(rows[:2200]))
    with monkeypatch.context() as patch:
        patch.setattr(Client, "learn", learn)
        assert "accepted 2199 rows" in run(node, "feed", path).stdout
    assert node.status().generation == 2
    revise(node, "--add", "d")
    path.write_text(as_csv(rows))
    assert "accepted 200 rows" in run(node, "feed", path).stdout
    assert node.status().samples == 601 + 2199 + 200


TOPICS = """
[[subscribe]]
topic = "a"
field = "a"
trigger = false
[[subscribe]]
topic = "c"
field = "c"
trigger = false
[[subscribe]]
topic = "rest"
[publish]
topic = "out"
"""


def test_mqtt_may_name_an_input_before_it_is_added_and_after_it_is_removed(fleet, tmp_path):
    def publish(rows):
        for row in rows:
            broker.publish(("a", row.pop("a")), ("c", row.pop("c")), ("rest", json.dumps(row)))

    with closing(Broker(tmp_path)) as broker:
        node = subscribed(subscriber(fleet, broker.start(), TOPICS))
        assert "the model has no 'c'" in node.status().problems[0]
        revise(node, "--add", "c", "--remove", "a")
        publish(with_c(200))
        wait_for_samples(node, 200)
        node.stop()
        publish(with_c(100, seed=1))  # kept for the node only if its client id is the same
        wait_for_samples(node.start(), 300)
    assert not any(each.count for each in node.status().dropped)
    assert not any("toml" in each for each in node.status().problems)
    with Client(node.address) as client:
        assert error_on(client, TEST) < 1.2
