from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kernelmesh.learners.base import Doubt
from kernelmesh.learners.registry import live_method
from kernelmesh.member.streams import build_model
from kernelmesh.schema.batch import Batch
from kernelmesh.schema.schema import Schema
from kernelmesh.series.examples import Histories
from kernelmesh.series.features import feature_names
from kernelmesh.sim.network import Network
from tests.series.fleets import (
    HOUR,
    START,
    building,
    forecast_model,
    interleaved,
    node_of,
    restored,
    served,
)

STEPS = (2, 24)


def lone():
    return node_of(forecast_model("2h", "24h"))


def errors(estimate, batch, since):
    """The mean absolute error at each horizon."""
    return np.array(
        [
            np.abs(estimate.values[since:-steps, at] - batch.labels[since + steps :]).mean()
            for at, steps in enumerate(STEPS)
        ]
    )


@pytest.fixture(scope="module")
def season():
    batch = building(100)
    return batch, served(lone(), batch)


def test_it_beats_yesterday_and_its_intervals_cover_nine_in_ten(season):
    batch, estimate = season
    yesterday = np.abs(batch.labels[24:] - batch.labels[:-24]).mean()
    assert (errors(estimate, batch, 1200) / yesterday < [0.3, 0.75]).all()
    for at, steps in enumerate(STEPS):
        lower, upper = estimate.interval[1200:-steps, at].T
        outcomes = batch.labels[1200 + steps :]
        assert 0.86 < np.mean((lower <= outcomes) & (outcomes <= upper)) < 0.94


def solar(days):
    rng, hours = np.random.default_rng(0), np.arange(24 * days)
    clouds = rng.uniform(0.4, 1, days).repeat(24) * rng.uniform(0.8, 1, len(hours))
    power = 900 * clouds * np.sin(2 * np.pi * (hours - 6) / 24).round(9).clip(0)
    return replace(building(days), labels=power)


def test_intervals_are_narrow_by_night_and_no_forecast_of_sunshine_is_negative():
    batch = solar(40)
    estimate = served(lone(), batch)[480:]
    assert estimate.interval.min() == 0
    for at, steps in enumerate(STEPS):
        lower, upper = estimate.interval[:-steps, at].T
        outcomes, hours = batch.labels[480 + steps :], np.arange(steps, 480) % 24
        is_night, is_day = hours < 4, abs(hours - 12) < 4
        assert (upper - lower)[is_night].mean() < 0.1 * (upper - lower)[is_day].mean()
        assert np.mean(((lower <= outcomes) & (outcomes <= upper))[is_day]) > 0.8


def test_one_sites_drift_is_not_expected_of_another():
    rng, node = np.random.default_rng(0), lone()
    served(node, replace(building(9), labels=rng.normal(0.3, 1, 24 * 9).cumsum()))
    noise = replace(building(3, site="new"), labels=rng.normal(0, 1, 72))
    mirrored = replace(noise, labels=-noise.labels, inputs=-noise.inputs)
    ups, downs = (served(restored(node), each).values[48:, 1] for each in (noise, mirrored))
    assert abs((ups + downs).mean() / 2) < 0.15


def test_the_settings_lowest_and_highest_bound_the_forecast_itself():
    batch, free = building(5), forecast_model("2h", "24h")
    bounds = {"lowest": 10, "highest": 14}
    bounded = served(
        node_of(build_model(live_method("consensus"), free.schema, batch, bounds)), batch
    )
    expected = served(node_of(free), batch)
    np.testing.assert_array_equal(bounded.values, expected.values.clip(10, 14))
    np.testing.assert_array_equal(bounded.interval, expected.interval.clip(10, 14))


def test_another_column_is_used_where_it_helps(season):
    batch, estimate = season
    blind = served(lone(), replace(batch, inputs=np.full_like(batch.inputs, np.nan)))
    assert errors(estimate, batch, 1200)[0] < 0.75 * errors(blind, batch, 1200)[0]


def test_changing_the_future_changes_no_earlier_forecast():
    batch = interleaved(building(12, 1, "a"), building(12, 2, "b"))
    cut = 333  # inside a chunk of rows, and inside a group of examples
    future = np.arange(len(batch)) >= cut
    changed = replace(
        batch, labels=batch.labels + 50 * future, inputs=batch.inputs - future[:, None]
    )
    first, second = served(lone(), batch), served(lone(), changed)
    np.testing.assert_array_equal(first.values[:cut], second.values[:cut])
    np.testing.assert_array_equal(first.interval[:cut], second.interval[:cut])
    assert (first.values[cut:] != second.values[cut:]).all()


def test_the_cut_into_batches_and_a_restart_change_nothing(monkeypatch):
    monkeypatch.setattr("kernelmesh.member.forecasting._EARLY_EXAMPLES", 128)
    batch = interleaved(building(6, 1, "a"), building(6, 2, "b"))
    node = lone()
    served(node, batch[:201], size=7)
    later = served(restored(node), batch[201:], size=1)
    np.testing.assert_allclose(later.values, served(lone(), batch).values[201:], rtol=1e-4)


def test_predicting_answers_as_learning_would_and_changes_nothing():
    batch, node = building(6), lone()
    served(node, batch[:100])
    before = node.save()
    answer = node.predict_batch(batch[100:101])
    assert node.save() == before
    np.testing.assert_allclose(answer.values, served(node, batch[100:101]).values, rtol=1e-6)


def test_a_site_that_joins_with_two_days_gains_from_unlike_sites_in_its_fleet():
    model = forecast_model("2h", "24h")
    network = Network(model, live_method("consensus"), 3, "mesh")
    for node, size in zip(network.nodes, (0.3, 900), strict=False):
        node.learn(building(40, seed=round(size), size=size), network.now)
        network.settle()
    batch = building(6, seed=5, size=20)
    together = errors(served(network.nodes[2], batch), batch, 48)
    assert together[0] < 0.8 * errors(served(lone(), batch), batch, 48)[0]


def test_an_old_site_also_teaches_what_to_do_without_a_weekly_profile():
    histories = Histories(forecast_model("2h", "24h").schema)
    _, completed = histories.add(building(30))
    examples = histories.examples(list(completed.values())[-200:], 0)[1]
    columns = dict(zip(feature_names(["0"]), examples.features.T, strict=True))
    lacks_week = np.isclose(columns["weekly_ahead"], columns["daily_ahead"], atol=1e-4)
    assert 0.02 < lacks_week.mean() < 0.1
    assert not examples.is_whole[lacks_week].any()


def test_gaps_jitter_and_a_spike_cost_little(season):
    batch, estimate = season
    rng = np.random.default_rng(0)
    labels = np.where(np.arange(len(batch)) == 1100, 65535, batch.labels)
    rough = replace(batch, labels=labels, times=batch.times + rng.normal(0, 200, len(batch)))
    kept = np.flatnonzero(rng.random(len(batch)) > 0.1)
    values = np.full_like(estimate.values, np.nan)
    values[kept] = served(lone(), rough[kept]).values
    gaps = np.isnan(values)
    mixed = replace(estimate, values=np.where(gaps, estimate.values, values))
    assert (errors(mixed, batch, 1200) < 1.25 * errors(estimate, batch, 1200)).all()


def test_a_step_in_the_level_is_followed_within_hours():
    noise = np.random.default_rng(0).normal(0, 1, 480)  # which teaches a return to the mean
    batch = replace(building(20), labels=noise + 40 * (np.arange(480) >= 400))
    last_value = np.abs(noise[412:] - noise[410:-2]).mean()
    assert errors(served(lone(), batch), batch, 410)[0] < 1.3 * last_value


def test_a_newcomer_is_not_misled_by_a_fleet_that_is_unlike_it():
    rng, node = np.random.default_rng(0), lone()
    served(node, replace(building(30), labels=rng.normal(0, 1, 24 * 30)))
    walk = replace(building(6, site="new"), labels=rng.normal(0, 1, 24 * 6).cumsum())
    in_fleet, alone = (errors(served(each, walk), walk, 48) for each in (node, lone()))
    assert (in_fleet < 1.15 * alone).all()


def test_a_spike_does_not_come_back_the_next_day():
    batch = replace(building(14), labels=np.random.default_rng(0).normal(0, 1, 24 * 14))
    batch.labels[290] = 65535
    assert np.abs(served(lone(), batch).values[291:]).max() < 10


def test_a_series_that_repeats_exactly_is_forecast_almost_exactly():
    batch = building(21)
    timer = replace(batch, labels=10 + 5 * np.sin(2 * np.pi * np.arange(len(batch)) / 24).round(3))
    assert (errors(served(lone(), timer), timer, 400) < 0.1).all()


def test_readings_by_the_minute_are_learned_within_their_first_day():
    minutes = np.arange(900)
    batch = Batch(np.empty((900, 0)), np.sin(minutes / 10), times=START + 60 * minutes)
    schema = Schema((), "level", time="time", step_s=60, horizons=("5min",))
    node = node_of(build_model(live_method("consensus"), schema, batch, {}))
    error = np.abs(served(node, batch).values[600:-5, 0] - batch.labels[605:]).mean()
    assert error < 0.6 * np.abs(batch.labels[600:-5] - batch.labels[605:]).mean()


def test_answers_say_what_is_lacking():
    batch = building(5)
    batch.labels[[0, 110]] = np.nan
    estimate = served(lone(), batch)
    assert np.isnan(estimate.values[0]).all() and np.isfinite(estimate.values[1:]).all()
    assert estimate.doubts[1] == (Doubt("untrained"), Doubt("short_history"))
    assert estimate.doubts[110] == (Doubt("missing", "kwh"),)
    assert estimate.doubts[111] == ()


@settings(max_examples=25)
@given(
    st.lists(
        st.tuples(
            st.integers(-40, 40) | st.floats(-1e7, 1e7),
            st.floats(allow_nan=False, allow_infinity=False),
        ),
        max_size=40,
    )
)
@pytest.mark.filterwarnings("error")
def test_any_times_and_values_give_finite_forecasts(readings):
    hours, values = np.array(readings, float).reshape(-1, 2).T
    wild = Batch(values[:, None], values, (), START + HOUR * (48 + hours))
    estimate = served(lone(), Batch.join([building(2), wild, building(1)]))
    assert np.isfinite(estimate.values).all() and np.isfinite(estimate.interval).all()


def test_past_the_limit_the_longest_silent_site_is_forgotten(monkeypatch):
    monkeypatch.setattr("kernelmesh.series.sites.MAX_SITES", 2)
    node = lone()
    served(node, Batch.join([building(1, site=site) for site in "abac"]))
    asking = Batch(np.zeros((3, 1)), np.full(3, np.nan), sites=("a", "b", "c"))
    assert np.isnan(node.predict_batch(asking).values[:, 0]).tolist() == [False, True, False]
    assert "the longest silent have been forgotten" in node.problems[-1]


@pytest.mark.parametrize("noise", [0, 0.2])
def test_a_series_that_repeats_each_day_is_forecast_through_its_jumps(noise):
    batch, rng = building(6), np.random.default_rng(0)
    on_a_timer = 450.0 * (np.arange(len(batch)) % 24 // 6) + rng.normal(0, noise, len(batch))
    batch = replace(batch, labels=on_a_timer)
    assert (errors(served(lone(), batch), batch, 48) <= 50 * noise).all()
