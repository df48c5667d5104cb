"""Labels joined by time, each site's correction, and several targets."""

import pickle
from dataclasses import replace

import numpy as np
import pytest

from kernelmesh.embedded import Learner
from kernelmesh.errors import InputError
from kernelmesh.learners.base import Estimate
from kernelmesh.learners.consensus.receipts import find, keys_of
from kernelmesh.learners.registry import live_method
from kernelmesh.member.pending import Pending, waiting_bytes
from kernelmesh.member.streams import build_model
from kernelmesh.schema.batch import Batch
from kernelmesh.schema.schema import Input, Schema
from kernelmesh.series.joining import TimeJoin
from tests.series.fleets import (
    HOUR,
    START,
    forecast_model,
    interleaved,
    node_of,
    restored,
    served,
    watch_model,
)

SCHEMA = Schema((Input("raw"),), "ppm", time="time", site="site", step_s=HOUR)
NAN = np.nan


def pairs_of(*events):
    """From (minute, reading) and (minute, None, label), each with the pairs that it completed."""
    join, found = TimeJoin(SCHEMA), []
    for minute, value, *label in events:
        at = START + 60 * minute
        pairs = (
            join.add_label("", at, *label) if label else join.add_reading("", at, np.array([value]))
        )
        found += [(minute, inputs.item(), its_label) for inputs, its_label, _ in pairs]
    return found


HOUR_OF_READINGS = [(-20, 0), (0, 1), (20, 2), (40, 6)]


@pytest.mark.parametrize(
    ("events", "expected"),
    [
        pytest.param([*HOUR_OF_READINGS, (0, None, 7)], [(0, 3, 7)], id="label last"),
        pytest.param([(0, None, 7), *HOUR_OF_READINGS], [(40, 3, 7)], id="label first"),
        pytest.param([(0, None, 9), (0, None, 7), *HOUR_OF_READINGS], [(40, 3, 7)], id="replaced"),
        pytest.param(
            [*HOUR_OF_READINGS, (0, None, 9), (0, None, 9), (0, None, 7)],
            [(0, 3, 9), (0, 3, 7)],
            id="repeated, then corrected",
        ),
        pytest.param(
            [*HOUR_OF_READINGS[:3], (20, 2), (0, None, 7), (200, 5)], [(200, 1.5, 7)], id="outage"
        ),
        pytest.param([*HOUR_OF_READINGS, (60, None, 7), (130, 1)], [], id="no reading"),
        pytest.param(
            [(0, None, 7), (-40, 0), (0, 1), (-20, 0), (20, 2), (40, 6)],
            [(40, 3, 7)],
            id="a late reading of the hour before",
        ),
    ],
)
def test_a_label_is_paired_with_the_mean_of_its_period(events, expected):
    assert pairs_of(*events) == expected


def test_an_hourly_reference_teaches_readings_by_the_minute_however_its_zone_is_written():
    sample = {
        "time": [f"2026-01-01T{hour:02}:00Z" for hour in range(24)],
        "raw": np.arange(24.0) * 7 % 24,
    }
    learner = Learner.from_samples(sample, 2 * sample["raw"], time="time")
    rng = np.random.default_rng(0)
    for hour in range(96):
        day, clock, level = f"2026-01-0{2 + hour // 24}", hour % 24, rng.uniform(4, 20)
        # No single reading is near the mean of its hour.
        readings = [
            {"time": f"{day}T{clock:02}:{10 * at:02}:00+00:00", "raw": level + 6 * (-1) ** at}
            for at in range(6)
        ]
        zone = f"{clock:02}:00:00Z" if clock % 2 else f"{clock + 1:02}:00:00+01:00"
        label = [{"time": f"{day}T{zone}", "target": 2 * level}]
        for rows in (label, readings) if hour % 3 else (readings, label):
            learner.learn_many(rows)
    learner.settle()
    # Pairing a label with the hour's first or last reading would give 12 or 36.
    asked = [{"raw": 12, "time": time} for time in sample["time"]]
    assert learner.predict_many(asked).mean() == pytest.approx(24, abs=2)


def test_a_sample_in_memory_may_have_its_labels_on_rows_of_their_own():
    rows = []
    for hour, level in enumerate(np.random.default_rng(0).uniform(4, 20, 100)):
        start = START + HOUR * hour
        rows += [{"time": start + 1800 * half, "raw": level + (-1) ** half} for half in (0, 1)]
        rows.append({"time": start, "target": 2 * level})
    learner = Learner.from_samples(rows, time="time")
    learner.learn_many(rows)
    asked = [{"raw": raw, "time": START + HOUR * 100} for raw in (6, 18)]
    assert learner.predict_many(asked) == pytest.approx([12, 36], abs=2)


def model_of(schema, sample):
    return build_model(live_method("consensus"), schema, sample, {})


def hours_of(raw, labels, hours):
    """Each hour's reading, if given, and then its label."""
    times, sites = START + HOUR * hours, ("a",) * len(hours)
    apart = Batch(np.full((len(hours), 1), NAN), labels[hours], (), times, sites)
    if raw is None:
        return apart
    return interleaved(replace(apart, inputs=raw[hours, None], labels=labels[hours] * NAN), apart)


def settled(node):
    while node.replica.settling:
        node.replica.tick(node.replica.deadline)
    return node


@pytest.mark.parametrize(
    ("wrong", "spoil"),
    [
        pytest.param(np.s_[:200:3], lambda labels: labels + 8, id="a third a little"),
        pytest.param(np.s_[2:3], lambda labels: labels + 300, id="an early one at full weight"),
        pytest.param(np.s_[20:200:9], lambda labels: labels * 0 - 999, id="some at low weight"),
        pytest.param(np.s_[-2:], lambda labels: labels + 30, id="not yet reviewed"),
        pytest.param(np.s_[120:], lambda labels: labels * 3, id="set aside as a change"),
    ],
)
def test_a_corrected_label_replaces_the_one_that_was_learned(wrong, spoil):
    rng, hours = np.random.default_rng(0), np.arange(200)
    raw = rng.uniform(0, 20, 200)
    right = 2 * raw + rng.normal(0, 0.5, 200)
    sent = right.copy()
    sent[wrong] = spoil(right[wrong])
    node = node_of(model_of(SCHEMA, Batch(raw[:, None], right)))
    served(node, hours_of(raw, sent, hours))
    node = restored(settled(node))
    assert node.learn(hours_of(None, right, hours), 0.0).learned == len(hours[wrong])
    asked = Batch(raw[:, None], right, sites=("a",) * 200)
    estimate = settled(node).predict_batch(asked)
    assert np.abs(estimate.shared_values - 2 * raw).mean() < 0.25
    assert np.abs(estimate.values - 2 * raw).mean() < 1  # it also follows recent errors
    regimes, block = node.learner.state.regimes, node.learner.state.predictor.block
    waiting = sum(len(part.targets) for part in (regimes.held, *block))
    assert waiting + sum(each.statistics.weight for each in regimes.kept) == pytest.approx(200)


def test_a_corrected_class_replaces_the_one_that_was_learned():
    raw, hours = np.random.default_rng(0).uniform(0, 20, 200), np.arange(200)
    right = (raw > 10).astype(float)
    node = node_of(model_of(replace(SCHEMA, classes=("off", "on")), Batch(raw[:, None], right)))
    served(node, hours_of(raw, np.where(hours % 3, right, 1 - right), hours))
    served(node, hours_of(None, right, hours))
    assert settled(node).predict(np.array([[18.0]])).probabilities[0, 1] > 0.9


def test_a_receipt_tells_its_row_from_thousands_with_the_same_label():
    features = np.random.default_rng(0).normal(size=(10_000, 30))
    keys = keys_of(features, np.ones((10_000, 1)))
    again = keys_of(features[:100].astype(np.float32), np.ones((100, 1)))
    assert [find(key, keys) for key in again] == list(range(100))


def test_periods_that_wait_survive_a_restart():
    raw = np.arange(20.0)
    node = node_of(model_of(SCHEMA, Batch(raw[:, None], raw)))
    times = START + HOUR * raw[:2]
    node.learn(Batch(np.array([[3.0], [NAN]]), np.array([NAN, 5.0]), (), times, ("a", "a")), 0.0)
    other_halves = Batch(np.array([[NAN], [5.0]]), np.array([3.0, NAN]), (), times, ("a", "a"))
    outcome = restored(node).learn(other_halves, 0.0)
    assert (outcome.learned, len(outcome.estimate.values)) == (2, 2)
    assert restored(node).learn(replace(other_halves, sites=("b", "b")), 0.0).learned == 0


def with_labels_by_id(batch):
    """Each sample, and then its label with nothing but its id."""
    batch = replace(batch, ids=tuple(map(str, range(len(batch)))))
    samples = replace(batch, labels=batch.labels * NAN)
    return interleaved(samples, replace(batch, inputs=batch.inputs * NAN, sites=("",) * len(batch)))


@pytest.mark.parametrize("send", [lambda batch: batch, with_labels_by_id])
def test_each_site_of_a_node_gets_its_own_offset_and_gain(send):
    rng = np.random.default_rng(0)
    raw, site = rng.uniform(0, 100, 2000), rng.integers(8, size=2000)
    labels = raw * rng.uniform(0.7, 1.3, 8)[site] + rng.normal(0, 8, 8)[site]
    batch = Batch(raw[:, None], labels, sites=tuple(map(str, site)))
    node = node_of(model_of(replace(SCHEMA, step_s=0), batch))
    served(node, send(batch[:1800]), size=3)
    named, nameless = (
        np.abs(restored(node).predict_batch(each).values - each.labels).mean()
        for each in (batch[1800:], replace(batch[1800:], sites=()))
    )
    assert named < nameless / 4


TWO = Schema((Input("raw"), Input("o3")), "no2", other_targets=("o3",))


def two_targets(rows):
    raw = np.random.default_rng(0).uniform(0, 10, rows)
    is_even = np.arange(rows) % 2 == 0
    return Batch(
        np.column_stack([raw, np.where(is_even, 50 - raw, NAN)]), np.where(is_even, NAN, 3 * raw)
    )


def test_a_row_may_label_only_some_targets_and_none_is_an_input():
    batch = two_targets(400)
    learner = Learner.from_model(model_of(TWO, batch))
    learner.learn_many(batch.inputs, batch.labels)
    learner.settle()
    answer = learner.predict_one({"raw": 5})
    assert answer == learner.predict_one({"raw": 5, "o3": 0})
    assert answer.to_dict()["prediction_no2"] == pytest.approx(15, abs=0.5)
    assert answer.outputs["o3"].value == pytest.approx(45, abs=0.5)


def test_each_targets_label_finds_the_sample_by_its_id(tmp_path):
    learner = Learner.from_model(model_of(TWO, two_targets(100)))
    first = learner.learn_one({"raw": 5, "sample_id": "a"})
    learner.save(tmp_path / "saved")
    learner = Learner.load(tmp_path / "saved")
    assert learner.learn_one({"o3": 45, "sample_id": "a"}).outputs["o3"] == first.outputs["o3"]
    assert learner.learn_one({"no2": 15, "sample_id": "a"}).outputs["no2"] == first.outputs["no2"]
    with pytest.raises(InputError, match="no sample with sample_id 'a' is waiting"):
        learner.learn_one({"o3": 45, "sample_id": "a"})


@pytest.mark.parametrize("windows", [None, np.empty((0, 2))])
def test_every_job_takes_an_empty_batch(windows):
    sample = two_targets(20)
    timed = replace(SCHEMA, inputs=TWO.inputs)
    for model in (
        forecast_model("2h", "24h"),
        watch_model(),
        model_of(TWO, sample),
        model_of(timed, sample),
    ):
        node = node_of(model)
        empty = Batch(np.empty((0, len(model.schema.inputs))), np.empty(0), times=np.empty(0))
        assert len(node.learn(empty, 0.0, windows).estimate.values) == 0
        assert len(node.predict_batch(empty).values) == 0


def test_samples_of_several_targets_are_counted_while_they_wait_and_when_they_expire(monkeypatch):
    monkeypatch.setattr("kernelmesh.member.targets._WAITING_BYTES", 3 * waiting_bytes(SCHEMA))
    node = node_of(model_of(TWO, two_targets(20)))
    node.learn(Batch(np.tile([1.0, NAN], (5, 1)), np.full(5, NAN), tuple("abcde")), 0.0)
    assert (node.waiting, node.expired) == (3, 2)


def test_a_label_that_never_finds_its_readings_is_counted(monkeypatch):
    monkeypatch.setattr("kernelmesh.series.joining.MAX_OPEN_PERIODS", 3)
    raw = np.arange(20.0)
    node = node_of(model_of(SCHEMA, Batch(raw[:, None], raw)))
    node.learn(Batch(np.full((20, 1), NAN), raw, times=START + HOUR * raw), 0.0)
    assert node.expired == 17


def test_samples_that_wait_by_time_leave_nothing_behind():
    pending, sizes = Pending(SCHEMA, 3 * waiting_bytes(SCHEMA)), []
    for at in range(50):
        sample, windows = Batch(np.ones((1, 1)), np.full(1, NAN)), np.full((1, 2), float(at))
        pending.add(sample, windows, Estimate(np.ones(1), np.ones(1)))
        sizes.append(len(pickle.dumps(pending)))
    assert sizes[-1] == sizes[5]
    assert pending.latest("", 49, 49) and not pending.latest("", 0, 46)
