import copy
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from river import checks, datasets, ensemble, evaluate, metrics, preprocessing

from kernelmesh.embedded import Classifier, Learner, Regressor
from kernelmesh.errors import InputError
from kernelmesh.learners.registry import LIVE_METHODS
from tests.support.fleet import make_batch, make_model
from tests.support.gateways import classifier, records


def stream(batch):
    return [(row, row.pop("y")) for row in records(batch)]


def test_rivers_evaluator_scores_regression():
    rows = list(datasets.synth.Friedman(seed=1).take(1000))
    learner = Learner.from_samples(*zip(*rows[:200], strict=True))
    assert isinstance(learner, Regressor)
    assert evaluate.progressive_val_score(rows, learner, metrics.R2()).get() > 0.6


@pytest.mark.parametrize(
    ("metric", "low", "high"), [(metrics.Accuracy, 0.85, 1), (metrics.LogLoss, 0, 0.4)]
)
def test_rivers_evaluator_scores_classification(metric, low, high):
    rows = list(datasets.Phishing().take(800))
    learner = Learner.from_samples(*zip(*rows[:200], strict=True))
    assert isinstance(learner, Classifier)
    assert low < evaluate.progressive_val_score(rows, learner, metric()).get() < high


@pytest.mark.parametrize("dataset", [datasets.TrumpApproval(), datasets.Phishing()], ids=type)
def test_rivers_own_checks_pass(dataset):
    checks.check_estimator(Learner.from_samples(*zip(*dataset.take(200), strict=True)))


def test_a_weight_counts_a_row_that_many_times():
    weighted, repeated = (Learner.from_model(make_model()) for _ in range(2))
    for at, (x, y) in enumerate(stream(make_batch(60))):
        weighted.learn_one(x, y, w=at % 3)
        for _ in range(at % 3):
            repeated.learn_one(x, y)
    assert weighted.predict_one({"a": 1, "b": 1}) == repeated.predict_one({"a": 1, "b": 1})
    learned = []
    weighted._node.learn_row = lambda *row: learned.append(row)
    for x, y in stream(make_batch(400)):
        weighted.learn_one(x, y, w=0.25)
    assert len(learned) == pytest.approx(100, abs=30)
    with pytest.raises(InputError, match="w must be"):
        weighted.learn_one(x, y, w=-1)


def test_a_clone_has_learned_nothing():
    learner, fresh = (Learner.from_model(make_model()) for _ in range(2))
    learner.learn_many(records(make_batch(100)))
    row = {"a": 1, "b": 1}
    assert learner.clone().predict_one(row) == fresh.predict_one(row) != learner.predict_one(row)
    assert learner.clone(include_attributes=True).predict_one(row) == learner.predict_one(row)


def test_it_can_be_bagged_and_end_a_pipeline():
    learner = preprocessing.PreviousImputer() | Learner.from_model(make_model())
    bag = ensemble.BaggingRegressor(learner, n_models=3, seed=0)
    assert evaluate.progressive_val_score(stream(make_batch(300)), bag, metrics.R2()).get() > 0.5


def test_a_counter_keeps_its_place_in_an_array():
    batch = make_batch(100)
    inputs = np.column_stack([np.arange(100), batch.inputs])
    learner = Learner.from_samples(inputs, batch.labels)
    learner.learn_many(inputs, batch.labels)
    (late,) = learner.explain([[9000, 1, 1]])
    assert late.effects["0"] == pytest.approx(0, abs=1e-6)


def test_rivers_evaluator_can_delay_labels():
    learner = Learner.from_model(make_model())
    score = evaluate.progressive_val_score(stream(make_batch(800)), learner, metrics.R2(), delay=20)
    assert score.get() > 0.7


@pytest.mark.parametrize("method", LIVE_METHODS)
def test_every_method_learns_and_carries_on_unchanged_after_loading(method, tmp_path):
    (tmp_path / "model.km").write_bytes(make_model(method).to_bytes())
    learner, test = Learner.from_model(tmp_path / "model.km"), make_batch(200, seed=2)
    first, second = make_batch(400), make_batch(100, seed=1)
    learner.learn_many(first.inputs, first.labels)
    learner.save(tmp_path / "state")
    twins = [learner, Learner.load(tmp_path / "state"), copy.deepcopy(learner)]
    for twin in twins:
        twin.learn_many(second.inputs, second.labels)
    expected, *others = (twin.predict_many(test.inputs) for twin in twins)
    assert np.mean((expected - test.labels) ** 2) < 0.6 * test.labels.var()
    for other in others:
        assert other == pytest.approx(expected, abs=1e-4)


def test_a_copy_made_at_any_point_carries_on_bit_for_bit():
    learner, test = Learner.from_model(make_model()), make_batch(20, seed=99)
    for seed, rows in enumerate([9, 2, 0, 0, 20, 3, 1, 40, 5, 0, 0, 300, 2, 2, 1, 900, 3, 0]):
        batch, twin = make_batch(max(rows, 1), seed=seed), copy.deepcopy(learner)
        for each in (learner, twin):
            if rows:
                each.learn_many(batch.inputs, batch.labels)
            else:
                each.settle()
        expected = learner.predict_interval_many(test.inputs)
        for other in (twin, copy.deepcopy(learner)):
            np.testing.assert_array_equal(other.predict_interval_many(test.inputs), expected)


def test_a_damaged_file_is_refused(tmp_path):
    path = tmp_path / "state"
    Learner.from_model(make_model()).save(path)
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(InputError, match="is damaged"):
        Learner.load(path)
    assert list(tmp_path.iterdir()) == [path]


def test_frames_arrays_and_single_rows_agree_and_settle():
    batch, test = make_batch(1000), make_batch(300, seed=1)
    learner = Learner.from_samples(pd.DataFrame(records(batch)), target="y")
    served = learner.learn_many(pd.DataFrame(records(batch)))
    assert len(served) == 1000
    assert abs(served.values[0] - batch.labels[0]) > 0.01
    learner.settle()
    values = learner.predict_many(test.inputs)
    assert np.mean((values - test.labels) ** 2) < 0.05
    assert learner.predict_one(records(test)[0]) == pytest.approx(values[0], abs=1e-4)
    lower, upper = learner.predict_interval_one(records(test)[0])
    assert lower < values[0] < upper
    assert learner.predict_interval_many(test.inputs).shape == (300, 2)


def test_predicting_changes_nothing_even_if_the_row_is_then_altered():
    asked, left_alone = (Learner.from_model(make_model()) for _ in range(2))
    reused = {}
    for x, y in stream(make_batch(100)):
        reused.update(a=4e8, b=-127)
        asked.predict_one(reused)
        reused.update(x)
        asked.learn_one(reused, y)
        left_alone.learn_one(x, y)
    assert asked.predict_one({"a": 1, "b": 1}) == left_alone.predict_one({"a": 1, "b": 1})


def test_bad_rows_raise_and_change_nothing():
    learner = Learner.from_model(make_model())
    learner.learn_many(records(make_batch(50)))
    before = learner.predict_one({"a": 1})
    with pytest.raises(InputError, match="'y' is 'high'"):
        learner.learn_one({"a": 1}, "high")
    with pytest.raises(InputError, match="expects 'a', 'b'"):
        learner.predict_one({})
    with pytest.raises(InputError, match="row 1: 'b' is 'warm'"):
        learner.learn_many([[1, 1], [1, "warm"]], [50, 50])
    learner.learn_one({"a": 1}, None)
    assert learner.predict_one({"a": 1}) == before


@pytest.mark.parametrize("labels", [(False, True), (0.0, 1.0), ("0", "1"), (0, 1)])
def test_classes_come_back_as_the_program_gave_them(labels):
    learner = Learner.from_model(classifier("0", "1"))
    for x, _ in stream(make_batch(100)):
        learner.learn_one(x, labels[x["a"] > 0])
    learner = copy.deepcopy(learner)
    assert repr(learner.predict_one({"a": 1.5, "b": 0})) == repr(labels[1])
    assert learner.predict_many([[-1.5, 0], [1.5, 0]]).tolist() == [*labels]
    assert learner.predict_proba_one({"a": 1.5, "b": 0})[labels[1]] > 0.5
    assert learner.predict_proba_many([[1.5, 0]]).sum() == pytest.approx(1)


def test_it_needs_neither_river_nor_grpc():
    check = "import sys, kernelmesh.embedded; print({'river', 'grpc', 'pandas'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", check], text=True) == "set()\n"


def test_a_nested_row_that_is_changed_in_place_is_read_again():
    values = np.linspace(0, 4, 300)
    learner = Learner.from_samples({"air.t": values}, values)
    learner.learn_many({"air.t": values[::7].repeat(9)}, values[::7].repeat(9))
    learner.settle()
    row = {"air": {"t": 1.0}}
    low = learner.predict_one(row)
    row["air"]["t"] = 3.0
    assert learner.predict_one(row) - low > 1


def test_omkl_takes_whole_steps_when_it_is_alone():
    batch = make_batch(50)
    learner = Learner.from_samples(records(batch), target="y", method="omkl")
    assert '"nodes":1,' in learner.model.settings.replace("}", ",")
