"""Every member must derive the same model from a recipe, and it must be a good one."""

from dataclasses import replace
from pathlib import Path
from random import Random

import numpy as np
import pytest

from kernelmesh.draws import Draws
from kernelmesh.embedded import Learner
from kernelmesh.errors import InputError
from kernelmesh.learners.consensus.problem import Problem
from kernelmesh.learners.registry import live_method
from kernelmesh.member.streams import build_model, model_of_recipe
from kernelmesh.model.file import Model
from kernelmesh.model.recipe import Recipe
from kernelmesh.schema.batch import Batch
from kernelmesh.schema.schema import Input, Kind, Schema

pytestmark = pytest.mark.filterwarnings("error")
CONSENSUS = live_method("consensus")
ROOM = Input("room", Kind.CATEGORY, ("a", "b", "c"))
MIXED = Schema((Input("heat"), Input("dust"), ROOM, Input("at", Kind.TIME)), "y")


def numbers(width):
    return Schema(tuple(Input(f"sensor_{index:05}") for index in range(width)), "y")


def mixed_rows(rows, seed=0):
    rng = np.random.default_rng(seed)
    heat, noise = rng.normal(size=(2, rows))
    dust, room = np.exp(0.8 * heat + 0.6 * noise), rng.choice(3, rows, p=[0.7, 0.2, 0.1])
    inputs = np.column_stack([1013 + heat / 100, dust, room, rng.uniform(1.7e9, 1.8e9, rows)])
    labels = np.sin(2 * heat) + np.log(dust) + room + rng.normal(0, 0.3, rows)
    return Batch(inputs, labels.clip(0))


def test_draws_are_fixed_by_their_seed_for_good():
    """These are the first outputs of the Mersenne Twister from the key (0,)."""
    assert (Draws(0).uniform(2) * 2**32).tolist() == [3626764237, 1654615998]


def test_twenty_inputs_fit_in_a_kilobyte_and_a_half():
    rows = np.random.default_rng(0).lognormal(size=(500, 21)) * np.logspace(-9, 9, 21)
    recipe = Recipe.of_sample(numbers(20), Batch(rows[:, 1:], rows[:, 0]))
    assert len(recipe.to_bytes()) < 1500
    assert Recipe.from_bytes(recipe.to_bytes()) == recipe
    assert not np.isin(recipe.draw(500), rows).any()


def test_drawn_rows_are_like_the_sample():
    sample = mixed_rows(2000)
    drawn = Recipe.of_sample(MIXED, sample).sample(2000)
    for real, made in zip(sample.inputs.T[:3], drawn.inputs.T, strict=False):
        assert abs(made.mean() - real.mean()) < 0.1 * real.std()
        assert made.std() == pytest.approx(real.std(), rel=0.15)
    correlation = np.corrcoef(drawn.inputs[:, 0], np.log(drawn.inputs[:, 1]))[0, 1]
    assert correlation == pytest.approx(0.8, abs=0.04)
    assert np.quantile(drawn.labels, 0.01) == 0


def test_a_revision_keeps_columns_and_categories_by_name():
    recipe = Recipe.of_sample(MIXED, mixed_rows(500))
    room = replace(ROOM, categories=("d", "c", "b", "a"))
    schema = Schema((Input("wind"), Input("new"), room, Input("heat")), "y")
    wind, new, rooms, heat = recipe.revised(schema, {"wind": np.linspace(40, 60, 50)}).draw(2000).T
    assert [wind.mean(), new.mean(), heat.mean()] == pytest.approx([50, 0, 1013], abs=0.5)
    assert np.mean(rooms == 3) == pytest.approx(0.64, abs=0.06)
    assert recipe.revised(MIXED, {}) == recipe


@pytest.mark.parametrize(
    ("method", "schema"),
    [
        ("consensus", numbers(1)),
        ("consensus", numbers(12)),
        ("consensus", numbers(270)),
        ("consensus", replace(MIXED, classes=("p", "q", "r"))),
        ("consensus", replace(MIXED, other_targets=("dust",))),
        ("consensus", replace(numbers(1), horizons=("1h",), step_s=3600, time="at")),
        ("watch", replace(numbers(3), target="")),
    ],
)
def test_errors_in_the_last_bits_do_not_grow(method, schema, monkeypatch):
    method, rng = live_method(method), np.random.default_rng(0)
    width = len(schema.inputs)
    rows = mixed_rows(300).inputs if "room" in schema.names else rng.normal(size=(300, width))
    rows[:, 4:5], rows[:, 5:6], rows[:, 6:7] = 7.0, rows[:, :1], rows[:, 6:7] > 1
    recipe = Recipe.of_sample(schema, Batch(rows, rng.integers(3, size=300).astype(float)))
    here = model_of_recipe(method, recipe, "{}")
    assert Recipe.of_model(Model.from_bytes(here.to_bytes())) == recipe
    Learner.from_model(here)

    exact = Draws.normal
    monkeypatch.setattr(
        Draws, "normal", lambda *given: exact(*given) * rng.normal(1, 1e-14, given[1:])
    )
    there = model_of_recipe(method, recipe, "{}")
    for name, array in here.arrays.items():
        difference = np.abs(there.arrays[name].astype(float) - array)
        # An array of zeros holds nothing but rounding errors.
        assert difference.max(initial=0) <= 1e-5 * np.abs(array).max(initial=1e-9), name


def test_a_model_from_a_recipe_is_as_good_as_one_from_its_sample():
    def error(model):
        problem, rows = Problem(model), mixed_rows(6000, seed=1)
        seen, unseen = np.split(problem.whiten(problem.features.raw(rows.inputs)), 2)
        targets, truth = np.split(problem.loss.targets(rows.labels), 2)
        fit = np.linalg.solve(seen.T @ seen + np.diag(0.1 * problem.prior), seen.T @ targets)
        return np.mean(np.square(unseen @ fit - truth)) * problem.loss.scale**2

    direct = build_model(CONSENSUS, MIXED, mixed_rows(500), {})
    derived = model_of_recipe(CONSENSUS, Recipe.of_model(direct), direct.settings)
    assert error(derived) < 1.03 * error(direct)


def test_a_model_file_from_the_first_release_has_a_recipe():
    path = Path(__file__).parents[1] / "formats/0.1.0/consensus/model.km"
    old = Model.from_bytes(path.read_bytes())
    recipe = Recipe.of_model(old)
    before, after = Problem(old), Problem(model_of_recipe(CONSENSUS, recipe, "{}"))
    assert after.features.scaler.gains == pytest.approx(before.features.scaler.gains, rel=0.1)
    assert after.loss.scale == pytest.approx(before.loss.scale, rel=0.3)


def test_a_model_file_with_no_recipe_still_says_how_its_numbers_go_together():
    schema = Schema(tuple(map(Input, "abc")), "y")
    inputs = np.random.default_rng(0).normal(size=(300, 3)) @ [[1, -1, 0], [0, 0.4, 0], [0, 0, 1]]
    model = CONSENSUS.build_model(schema, Batch(inputs, inputs[:, 0]), {})
    drawn = Recipe.of_model(model).draw(2000)
    assert np.corrcoef(drawn.T) == pytest.approx(np.corrcoef(inputs.T), abs=0.12)


def test_a_damaged_recipe_is_refused_or_still_draws_finite_rows():
    data, rng, refused = Recipe.of_sample(MIXED, mixed_rows(100)).to_bytes(), Random(0), 0
    for at in range(len(data)):
        damaged = data[:at] + rng.randbytes(1) + data[at + 1 :]
        try:
            assert np.isfinite(Recipe.from_bytes(damaged).draw(20)).all()
        except InputError:
            refused += 1
    assert refused > 20
