from dataclasses import replace

import numpy as np
import onnxruntime
import pytest

from kernelmesh.embedded import Learner
from kernelmesh.learners.registry import live_method
from kernelmesh.schema.schema import Input, Kind
from tests.support.fleet import SCHEMA, kernelmesh, make_batch, make_model, wait_for_agreement


def export(member, path):
    return kernelmesh("export", "--node", member.address, "-o", path)


@pytest.mark.parametrize("has_centre", [False, True])
def test_a_node_with_no_labels_exports_what_the_fleet_has_learned(fleet, tmp_path, has_centre):
    first = fleet.add("fusion" if has_centre else "hub")
    links = {"fusion": first} if has_centre else {"peers": [first]}
    teacher, pupil = (fleet.add(name, **links) for name in ("teacher", "pupil"))
    assert "learned nothing yet" in export(pupil, tmp_path / "early.onnx").stderr
    teacher.learn(make_batch(800))
    wait_for_agreement(teacher, pupil)
    for name in ("model.onnx", "learner.state", "model.h"):
        assert export(pupil, tmp_path / name).returncode == 0

    test = make_batch(100, seed=1)
    expected = pytest.approx([*pupil.predict(test).values], abs=1e-3 * test.labels.std())
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    assert session.run(None, {"inputs": test.inputs.astype(np.float32)})[0] == expected
    assert "float model_predict(" in (tmp_path / "model.h").read_text()
    learner = Learner.load(tmp_path / "learner.state")
    assert learner.predict_many(test.inputs) == expected

    more = make_batch(30, seed=2)
    learner.learn_many(more.inputs, more.labels)
    learner.settle()
    assert np.mean((learner.predict_many(test.inputs) - test.labels) ** 2) < 0.05


@pytest.mark.parametrize(
    ("method", "words"), [("omkl", "learner.state"), ("halk", "its own model")]
)
def test_a_model_that_cannot_be_exported_says_why(fleet, tmp_path, method, words):
    fleet.use_model(make_model(method, **({"nodes": 1} if method == "omkl" else {})))
    node = fleet.add("one")
    node.learn(make_batch(50))
    assert words in export(node, tmp_path / "model.onnx").stderr
    assert not (tmp_path / "model.onnx").exists()


def test_a_model_with_a_time_says_how_to_give_it(fleet, tmp_path):
    schema = replace(SCHEMA, inputs=(SCHEMA.inputs[0], Input("when", Kind.TIME)))
    fleet.use_model(live_method("consensus").build_model(schema, make_batch(300), {}))
    node = fleet.add("one")
    node.learn(make_batch(300))
    assert "'when' as seconds since 1970 modulo" in export(node, tmp_path / "model.onnx").stderr
