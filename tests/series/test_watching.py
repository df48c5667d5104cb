from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from kernelmesh.errors import InputError
from kernelmesh.learners.base import Doubt
from kernelmesh.learners.registry import live_method
from kernelmesh.learners.watch.checks import clamped_sums
from kernelmesh.learners.watch.pooling import Figures, WatchPooling
from kernelmesh.member.roster import fleet_rows
from kernelmesh.schema.batch import Batch
from kernelmesh.sim.network import Network
from kernelmesh.wire.update import MAX_MAGNITUDE, Contribution
from tests.series.fleets import (
    HOUR,
    START,
    interleaved,
    node_of,
    pump,
    restored,
    served,
    watch_model,
)

ONSET, FORTNIGHT = 1200, 14 * 24
FAULTS = {
    "offset": lambda x: x + 2 * x.std(),
    "gain": lambda x: x / 2,
    "stuck": lambda x: np.full(len(x), x.mean()),
    "drift": lambda x: x + 2 * x.std() * np.arange(len(x)) / FORTNIGHT,
}


def faulty(batch, fault, onset=0):
    """With a fault in `pressure`."""
    inputs = batch.inputs.copy()
    inputs[onset:, 1] = FAULTS[fault](inputs[onset:, 1])
    return replace(batch, inputs=inputs)


def timed(batch, start=START, step=HOUR):
    return replace(batch, times=start + step * np.arange(len(batch)))


def weather(rows, seed=0, hour=1):
    """A pump whose `pressure` has a daily cycle and slow swings that nothing else follows."""
    batch, rng, days = pump(rows, seed), np.random.default_rng(seed), np.arange(rows) / hour / 24
    swings = sum(np.sin(2 * np.pi * days / period) for period in (1, 4.3, 11)) / 1.2
    batch.inputs[:, 1] = 2 + 0.1 * (swings + rng.normal(0, 0.05, rows))
    return timed(batch, step=HOUR / hour)


def alarms(node, batch):
    return served(node, batch).values > 1


def gauges(node):
    return {(name, label): value for name, label, value in node.job.gauges()}


@pytest.fixture(scope="module")
def settled():
    node = node_of(watch_model())
    served(node, pump(ONSET))
    return node


@pytest.mark.parametrize("tails", [1000, 3])
def test_about_one_normal_reading_in_a_hundred_alarms(tails):
    batch = pump(8000)
    noise = np.random.default_rng(1).standard_t(tails, batch.inputs.shape) * [4, 0.1, 0.5]
    scores = served(node_of(watch_model()), replace(batch, inputs=batch.inputs + noise)).values
    assert 0.003 < np.mean(scores[2000:] > 1) < 0.02


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_is_blamed_on_its_input_and_still_flagged_two_weeks_later(settled, fault):
    node = restored(settled)
    estimate = served(node, faulty(pump(2 * FORTNIGHT, seed=1), fault))
    assert (estimate.values[FORTNIGHT if fault == "drift" else 24 :] > 1).all()
    assert (estimate.culprits[FORTNIGHT:] == 1).all()
    assert gauges(node)["alarming_sites", "pressure"] == 1


def test_a_step_stays_flagged_while_the_weather_half_hides_it():
    batch, hours = pump(2500), np.arange(2500)
    batch.inputs[:, 1] += 0.2 * np.sin(2 * np.pi * hours / 600) + 0.7 * (hours >= 1900)
    assert np.mean(served(node_of(watch_model()), batch).values[1900 + FORTNIGHT :] > 1) > 0.95


@pytest.mark.parametrize("hour", [1, 20])
def test_an_offset_that_only_its_jump_gives_away_is_flagged_for_a_month_and_then_learned(hour):
    batch, onset, day = weather(100 * 24 * hour, hour=hour), 1210 * hour, 24 * hour
    batch.inputs[onset:, 1] += 0.2
    found = alarms(node_of(watch_model()), batch)
    assert found[14 * day : onset].mean() < 0.02
    assert found[onset : onset + 27 * day].mean() > 0.9
    assert found[onset + 40 * day :].mean() < 0.03


@pytest.mark.parametrize("fault", ["gain", "stuck"])
def test_a_gross_fault_is_never_learned_and_hides_no_later_one(settled, fault):
    node, batch = restored(settled), faulty(pump(4000, seed=1), fault)
    batch.inputs[3000:, 2] += 40
    estimate = served(node, batch)
    assert (estimate.values[24:] > 1).all() and (estimate.culprits[24:3000] == 1).all()
    mended = pump(500, seed=2)
    mended.inputs[:, 2] += 40
    estimate = served(node, mended)
    assert (estimate.values > 1).all() and (estimate.culprits == 2).all()


def test_two_faults_at_once_are_both_kept_out_and_neither_is_blamed_on_a_third(settled):
    node, batch = restored(settled), pump(1000, seed=1)
    batch.inputs[:, 1:] += [1, 4]
    estimate = served(node, batch)
    assert estimate.values.min() > 1 and estimate.values.max() < 20
    assert set(estimate.culprits[400:]) <= {1, 2}
    assert alarms(node, pump(200, seed=2))[48:].mean() < 0.03


def test_a_fast_site_that_starts_at_night_learns_its_working_day():
    batch = timed(pump(10 * 1440), step=60)
    batch.inputs[:, 2] += 20 * (np.arange(len(batch)) % 1440 >= 900)
    found = alarms(node_of(watch_model()), batch)
    assert found[900:1440].all() and found[5 * 1440 :].mean() < 0.02


def test_a_fast_young_site_keeps_its_first_fault_flagged():
    batch = timed(faulty(pump(12_000), "gain", onset=2000), step=60)
    assert alarms(node_of(watch_model()), batch)[2000:].all()


def test_spikes_do_not_blunt_the_checks():
    batch = weather(2500)
    batch.inputs[2100:, 1] += 0.25
    batch.inputs[100:2000:150, 1] = 999
    assert alarms(node_of(watch_model()), batch)[2100:].mean() > 0.9


def test_inputs_that_go_wild_together_alarm():
    batch = pump(1000)
    batch.inputs[:, 1] = batch.inputs[:, 0] / 15
    batch.inputs[:, 2] = batch.inputs[:, 0] / 6
    batch.inputs[900:] *= 5
    assert alarms(node_of(watch_model()), batch)[900:].all()


@pytest.mark.parametrize("every", [1, 3])
def test_an_input_is_stuck_only_if_its_values_are_equal_however_seldom_they_come(every):
    batch = faulty(pump(1500), "stuck", onset=1200)
    batch.inputs[np.arange(1500) % every > 0, 1] = np.nan
    found = alarms(node_of(watch_model()), batch)[::every]
    assert found[: 1200 // every].mean() < 0.02 and found[1200 // every + 20 :].all()


def test_late_and_repeated_readings_and_a_wild_time_are_scored_and_change_nothing():
    batch = timed(faulty(pump(900), "gain", onset=800))
    wild = replace(batch[600:601], times=np.array([4e9]))
    parts = [batch[:500], *[batch[499:500]] * 30, batch[400:480], batch[500:601], wild, batch[601:]]
    scores = served(node_of(watch_model()), Batch.join([*parts, batch[850:851]])).values
    expected = served(node_of(watch_model()), batch).values
    np.testing.assert_array_equal(np.delete(scores, [*range(500, 610), 711, 1011]), expected)
    assert scores[500:610].min() > 0 and np.mean(scores[500:610] > 1) < 0.05 and scores[-1] > 1


@pytest.mark.parametrize("leap", [-1e9, 0, 1e9])
def test_a_fault_is_found_after_the_clock_is_set_or_stops(leap):
    batch = timed(faulty(pump(900), "stuck", onset=800))
    batch.times[600:] = batch.times[600:] + leap if leap else batch.times[600]
    found = alarms(node_of(watch_model()), batch)
    assert found[:800].mean() < 0.02 and found[820:].all()


@pytest.mark.parametrize(("days", "change"), [(2, 0.2), (150, 0.5)])
def test_what_changed_during_a_gap_is_no_offset(days, change):
    batch = weather(1600)
    batch.inputs[1210:, 1] += change
    assert alarms(node_of(watch_model()), batch)[1210:].mean() > 0.9
    batch.times[1210:] += days * 24 * HOUR
    assert alarms(node_of(watch_model()), batch)[1210:].mean() < 0.2


@given(st.data())
def test_clamped_sums_are_those_of_a_loop(data):
    halves = st.integers(-8, 8).map(lambda number: number / 2)
    steps, lows, widths = data.draw(
        arrays(float, (3, data.draw(st.integers(1, 20))), elements=halves)
    )
    highs, total, expected = lows + abs(widths), data.draw(halves), []
    lows[lows < -2] = -np.inf
    found = clamped_sums(np.array([total]), steps, lows, highs)
    for step, low, high in zip(steps, lows, highs, strict=True):
        expected.append(total := min(max(total + step, low), high))
    assert found.tolist() == expected


def test_a_young_site_takes_in_a_mild_change_but_not_a_gross_one():
    mild, gross = pump(400), faulty(pump(400), "gain", onset=200)
    mild.inputs[80:, 1] += 0.12
    assert served(node_of(watch_model()), mild).values.max() < 1
    assert served(node_of(watch_model()), gross).values[200:].min() > 1


def test_a_mended_fault_stops_alarming(settled):
    node = restored(settled)
    served(node, faulty(pump(FORTNIGHT, seed=1), "offset"))
    assert np.mean(served(node, pump(FORTNIGHT, seed=2)).values[48:] > 1) < 0.03
    assert node.problems == []


def test_a_spike_alarms_once(settled):
    batch = pump(200, seed=1)
    batch.inputs[20, 2] = 1e30
    estimate = served(restored(settled), batch)
    assert (estimate.values[20] > 1, estimate.culprits[20]) == (True, 2)
    assert np.count_nonzero(estimate.values > 1) < 4


def test_a_missing_input_is_no_alarm_and_hides_no_fault_in_another(settled):
    batch = faulty(pump(400, seed=1), "offset", onset=300)
    batch.inputs[:, 0] = np.nan
    estimate = served(restored(settled), batch)
    assert np.mean(estimate.values[:300] > 1) < 0.03 and (estimate.values[324:] > 1).all()
    assert estimate.doubts[0] == (Doubt("missing", "flow"),)


def test_an_input_that_was_missing_at_first_is_learned_when_it_comes():
    batch = pump(1500)
    batch.inputs[:500, 0] = np.nan
    assert np.mean(served(node_of(watch_model()), batch).values[500:] > 1) < 0.03


def test_rain_is_neither_stuck_when_it_stops_nor_a_fault_when_it_comes():
    batch, hours = pump(3000), np.arange(3000)
    is_raining = hours % 300 < 20
    batch.inputs[:, 2] = is_raining * np.random.default_rng(0).exponential(size=3000)
    batch.inputs[500, 2] = -0.1
    estimate = served(node_of(watch_model()), batch)[1000:]
    assert np.mean((estimate.values > 1) & (estimate.culprits == 2)) < 0.005


def test_a_level_that_seldom_steps_is_not_stuck():
    batch = pump(3000)
    batch.inputs[:, 2] = 5 - 0.1 * (np.arange(3000) // 300)
    assert alarms(node_of(watch_model()), batch).mean() < 0.02


@pytest.mark.parametrize("fault", ["gain", "stuck"])
def test_an_accepted_change_is_normal_and_the_next_is_not(settled, fault):
    node, batch = restored(settled), faulty(pump(1000, seed=1), fault)
    served(node, batch[:100])
    assert "a fault: alarms at this device (pressure)" in node.problems[0]
    assert (node.accept(None, 0.0), node.accept(None, 0.0), node.problems) == ([""], [], [])
    assert np.mean(served(node, batch[100:]).values > 1) < 0.03
    following = batch[:50].inputs + np.array([0, 1, 0])
    assert (served(node, replace(batch[:50], inputs=following)).values > 1).all()
    with pytest.raises(InputError, match="no reading from the site 'roof'"):
        node.accept("Roof", 0.0)


def test_the_cut_into_batches_a_restart_and_the_future_change_nothing():
    batch = interleaved(timed(pump(150, 1, "a")), timed(faulty(pump(150, 2, "b"), "gain", 120)))
    batch.inputs[::11, 0] = np.nan
    batch.times[199:] += 1e7
    batch.times[230] -= 2 * HOUR
    whole = served(node_of(watch_model()), batch)
    node = node_of(watch_model())
    served(node, batch[:101], size=7)
    node = restored(node)
    for row in range(101, 280):
        one = batch[row : row + 1]
        for estimate in node.predict_batch(one), served(node, one):
            assert (estimate.values[0], estimate.doubts[0]) == (
                whole.values[row],
                whole.doubts[row],
            )
        node = restored(node) if row == 250 else node


@pytest.mark.parametrize("topology", ["mesh", "fusion"])
def test_a_fleet_tells_a_fault_from_an_event_and_gives_a_newcomer_its_normal(topology):
    network = Network(watch_model(), live_method("watch"), 4, topology)
    *nodes, newcomer = network.nodes

    def feed(node, batch):
        estimate = node.learn(batch, network.now).estimate
        network.settle()
        return estimate

    def suspects():
        views = (fleet_rows(member, network.now) for member in network.members)
        return {row.origin for rows in views for row in rows if row.suspect}

    for seed, node in enumerate(nodes):
        feed(node, pump(300, seed))
    broken = faulty(pump(30, seed=7), "gain")
    assert (newcomer.predict_batch(broken).values > 1).all()
    assert (newcomer.predict_batch(pump(30, seed=7)).values < 1).all()
    alone = node_of(watch_model()).predict_batch(broken)
    assert (alone.values.max(), alone.doubts[0]) == (0, (Doubt("warming_up"),))

    assert feed(nodes[0], broken).doubts[-1] == ()
    assert nodes[0].problems[0].startswith("a fault")
    assert gauges(nodes[2])["fleet_event", ""] == 0
    assert suspects() == {nodes[0].name}
    feed(nodes[1], broken[:10])
    assert feed(nodes[1], broken[10:]).doubts[-1] == (Doubt("event"),)
    assert nodes[0].problems[0].startswith("an event")
    assert gauges(nodes[2])["fleet_event", ""] == 1
    assert suspects() == set()


@pytest.mark.parametrize(("alarming", "is_suspect"), [(1, False), (5, False), (6, True)])
def test_a_gateway_is_suspect_only_if_most_of_its_sites_alarm(alarming, is_suspect):
    pooling = WatchPooling(watch_model())
    vector = np.zeros(pooling.layout.blocks, np.int64)
    gateways = [Contribution(Figures(1000, 10, count), vector) for count in (alarming, 0)]
    assert [each.suspect for each in pooling.standings(tuple(gateways))] == [is_suspect, False]


def test_a_newcomer_to_a_fleet_of_unlike_sites_raises_no_alarm():
    node = node_of(watch_model())
    for seed, offsets in enumerate([(0, 0, 0), (30, 1, 4), (10, -1, 9), (-25, 2, -3)]):
        batch = pump(200, seed, site=str(seed))
        assert served(node, replace(batch, inputs=batch.inputs + offsets)).values[:64].max() < 1


@given(arrays(np.int64, (2, 13), elements=st.integers(-MAX_MAGNITUDE, MAX_MAGNITUDE)))
@pytest.mark.filterwarnings("error")
def test_any_contributions_give_finite_scores(numbers):
    pooling, watch = WatchPooling(watch_model()), node_of(watch_model()).learner
    contributions = tuple(Contribution(tuple(each[:4].tolist()), each[4:]) for each in numbers)
    watch.follow(pooling.pool(contributions))
    assert np.isfinite(watch.predict(pump(2).inputs).values).all()
    if increment := pooling.summarise(contributions, pooling.layout.empty):
        pooling.layout.advance(1, pooling.layout.empty, increment)


@given(arrays(float, (30, 3), elements=st.floats(allow_infinity=False) | st.just(np.nan)))
@pytest.mark.filterwarnings("error")
def test_any_readings_give_finite_scores(inputs):
    wild = Batch(inputs, np.full(30, np.nan))
    batch = Batch.join([wild, pump(50), wild, pump(20)])
    assert np.isfinite(served(node_of(watch_model()), batch).values).all()
