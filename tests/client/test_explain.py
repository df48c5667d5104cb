from pathlib import Path

import numpy as np
import pytest

from kernelmesh.embedded import Learner
from kernelmesh.errors import InputError
from kernelmesh.learners.base import Estimate
from kernelmesh.member.attribution import Explainer
from tests.support.fleet import make_batch, make_model
from tests.support.gateways import classifier


def test_a_product_is_shared_equally_and_a_sum_by_its_terms():
    def predict(inputs):
        a, b = inputs.T  # whose typical values are about 0
        return Estimate(*[70 + 2 * a + a * b] * 2)

    attribution = Explainer(make_model(), predict).explain(np.array([[30.0, 40], [30, 0]]))
    assert attribution.baselines == pytest.approx([70, 70], abs=1)
    assert attribution.effects == pytest.approx(np.array([[60 + 600, 600], [60, 0]]), abs=4)


@pytest.mark.parametrize("method", ["consensus", "omkl", "halk"])
def test_the_parts_add_up_to_the_prediction(method):
    learner, batch = Learner.from_model(make_model(method)), make_batch(200)
    learner.learn_many(batch.inputs, batch.labels)
    rows = [{"a": 1, "b": -1}, {"a": 0.3}]
    for row, each in zip(rows, learner.explain(rows), strict=True):
        total = each.baseline + sum(each.effects.values()) + each.local
        assert [total, each.prediction] == pytest.approx([learner.predict_one(row)] * 2, abs=1e-4)
        assert each.effects["a"] > 0


def test_inputs_are_ranked_by_their_effect_in_the_targets_units():
    rng = np.random.default_rng(0)
    rows = {"idle": rng.normal(size=800), "strong": rng.normal(500, 20, 800)}
    rows["door"] = rng.choice(["open", "shut"], 800)
    labels = rows["strong"] / 2 + 6 * (rows["door"] == "open")
    learner = Learner.from_samples(rows, labels)
    learner.learn_many(rows, labels)
    learner.settle()
    importance = learner.explain().importance
    assert [*importance] == ["strong", "door", "idle"]
    assert [*importance.values()] == pytest.approx([10 * (2 / np.pi) ** 0.5, 3, 0], abs=0.6)


def test_for_classes_it_is_the_predicted_one_s_probability_that_is_explained():
    learner, batch = Learner.from_model(classifier("low", "high")), make_batch(300)
    learner.learn_many(batch.inputs, np.where(batch.inputs[:, 0] > 0, "high", "low"))
    row = {"a": -1.5, "b": 0.5}
    (each,) = learner.explain(row)
    assert each.prediction == "low"
    assert each.probability == pytest.approx(learner.predict_proba_one(row)["low"], abs=1e-4)
    assert each.effects["a"] > 0.25 > abs(each.effects["b"])


def test_an_input_that_is_rarely_set_has_a_small_effect_on_most_rows():
    rng = np.random.default_rng(0)
    rows = {"rare": 50.0 * (np.arange(800) % 100 == 7), "usual": rng.normal(size=800)}
    learner = Learner.from_samples(rows, labels := rows["rare"] / 2 + rows["usual"])
    learner.learn_many(rows, labels)
    learner.settle()
    assert [*learner.explain().importance] == ["usual", "rare"]


def test_a_model_file_of_the_first_release_can_be_explained():
    learner = Learner.from_model(Path(__file__).parents[1] / "formats/0.1.0/consensus/model.km")
    drawn = learner.explain().attribution.inputs
    assert np.isfinite(drawn).all() and drawn.std(axis=0).all()


def test_too_many_inputs_are_refused():
    rows = np.random.default_rng(0).normal(size=(20, 257))
    with pytest.raises(InputError, match="up to 256 inputs"):
        Learner.from_samples(rows, rows[:, 0], method="omkl").explain()
