"""One consensus learner: what it may know when it predicts, and what it gives away."""

from random import Random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kernelmesh.learners.base import Estimate, NodeContext
from kernelmesh.learners.consensus import METHOD
from kernelmesh.learners.consensus.report import Report, weight_level
from kernelmesh.member.node import Node
from kernelmesh.schema.batch import Batch
from kernelmesh.schema.schema import Input, Kind, Schema
from kernelmesh.wire.update import MAX_MAGNITUDE, Contribution
from kernelmesh_research.accuracy.confidence import coverage
from tests.support.sensors import excess, readings, schema_for

pytestmark = pytest.mark.filterwarnings("error")
MODEL = METHOD.build_model(schema_for(3), readings(500), {})
POOLING = METHOD.pooling(MODEL)


def new_node():
    return Node(MODEL, METHOD, NodeContext("node", Random(0)))


def wandering(rows, step=0.2):
    """Past labels say much about the next, so a learner gains by any that it can see."""
    batch = readings(rows)
    level = np.convolve(np.random.default_rng(1).normal(0, step, rows), 0.97 ** np.arange(200))
    return Batch(batch.inputs, batch.labels + level[:rows])


@pytest.mark.parametrize("cut", [0, 3, 41, 700, 1333])
def test_no_estimate_in_a_batch_depends_on_its_own_or_a_later_label(cut):
    batch = wandering(1500)
    altered = Batch(batch.inputs, batch.labels + 2.0 * (np.arange(1500) >= cut))
    one, other = (new_node().learn(each, 0.0).estimate for each in (batch, altered))
    for part in ("values", "shared_values", "interval"):
        np.testing.assert_array_equal(
            getattr(one, part)[: cut + 1], getattr(other, part)[: cut + 1]
        )
    assert one.values[cut + 1] != other.values[cut + 1]


def test_predict_gives_what_learn_would_and_leaves_no_trace():
    batch, curious, plain = wandering(300), new_node(), new_node()
    for row in range(len(batch)):
        sample = batch[row : row + 1]
        curious.predict(np.array([[1e300, np.nan, -4e8]]))
        predicted = curious.predict(sample.inputs).values
        assert curious.learn(sample, 0.0).estimate.values == pytest.approx(predicted)
        plain.learn(sample, 0.0)
    assert curious.learner.save() == plain.learner.save()


def test_samples_enter_a_contribution_at_least_four_at_a_time():
    batch, node, counts = readings(60), new_node(), [0]
    for row in range(len(batch)):
        node.learn(batch[row : row + 1], 1e3 * row)
        for seconds in range(1, 900, 100):
            node.replica.tick(1e3 * row + seconds)
        counts.append(node.replica.published().figures[0])
    steps = np.diff(np.unique(counts))
    assert len(steps) > 3
    assert steps.min() >= 4


def test_samples_short_of_a_group_leave_the_contribution_untouched():
    def contribution(residual):
        batch, node = readings(7), new_node()
        node.learn(batch[:4], 0.0)
        batch.labels[4:] = node.predict(batch.inputs[4:]).shared_values + residual
        node.learn(batch[4:], 0.0)
        for seconds in range(1, 9):
            node.replica.tick(1e3 * seconds)
        return node.replica.published().vector

    assert contribution(1.0).any()
    np.testing.assert_array_equal(contribution(1.0), contribution(-1.0))


def test_late_labels_are_learned_and_the_intervals_allow_for_the_delay():
    batch, node, delay, estimates = wandering(2000, step=0.1), new_node(), 100, []
    for start in range(0, len(batch), delay):
        rows, ids = batch[start : start + delay], tuple(map(str, range(start, start + delay)))
        estimates.append(node.learn(Batch(rows.inputs, np.full(delay, np.nan), ids), 0.0).estimate)
        node.learn(Batch(np.full_like(rows.inputs, np.nan), rows.labels, ids), 0.0)
    served, late = Estimate.join(estimates)[500:], batch[500:]
    assert excess(served.values, late) < 1.15 * excess(served.shared_values, late) < 5
    assert 0.85 < coverage(served.interval, late.labels) < 0.95


def test_a_late_label_is_answered_by_the_learner_and_not_by_what_was_served():
    batch, node = readings(300), new_node()
    node.learn(batch[:-1], 0.0)
    inputs, served = batch.inputs[-2:-1], Estimate(np.array([-99.0]), np.array([-99.0]))
    estimate = node.learner.learn(inputs, batch.labels[-2:-1], served)
    assert estimate.values == pytest.approx(batch.labels[-2], abs=3)


def without_labels(batch):
    return Batch(batch.inputs, np.full(len(batch), np.nan))


def test_the_last_labels_stop_counting_once_labels_stop_coming():
    batch, node, unseen = wandering(1500), new_node(), readings(1000, seed=5)
    batch.labels[-3:] = readings(1500).labels[-3:] + 4
    node.learn(batch, 0.0)
    tracking = excess(node.predict(unseen.inputs).values, unseen)
    assert excess(node.learn(without_labels(unseen), 0.0).estimate.values, unseen) < tracking / 5


def test_intervals_widen_once_labels_stop_coming():
    batch, node = wandering(4000, step=0.3), new_node()
    node.learn(batch[:2000], 0.0)
    later = batch[2000:]
    intervals = node.learn(without_labels(later), 0.0).estimate.interval
    assert 0.8 < coverage(intervals, later.labels) < 0.97


@pytest.mark.parametrize("missing", [[0], [1], [0, 1, 2]])
@pytest.mark.parametrize("share_in_training", [0, 0.2])
def test_intervals_widen_only_for_rows_with_missing_inputs(missing, share_in_training):
    batch, node, unseen = readings(3000), new_node(), readings(2000, seed=5)
    batch.inputs[np.random.default_rng(0).random(3000) < share_in_training, 1] = np.nan
    node.learn(batch, 0.0)
    unseen.inputs[:1000, missing] = np.nan
    intervals = node.predict(unseen.inputs).interval
    assert coverage(intervals[:1000], unseen.labels[:1000]) > 0.8
    assert 0.85 < coverage(intervals[1000:], unseen.labels[1000:]) < 0.96


def test_memory_stays_flat_and_error_low_on_a_long_stream():
    node, sizes = new_node(), []
    for seed in range(30):
        batch = readings(10_000, seed)
        values = node.learn(batch, 0.0).estimate.values
        sizes.append(len(node.learner.save()))
    assert excess(values, batch) < 1.1
    assert max(sizes[15:]) < 1.2 * max(sizes[:15])
    assert len(node.learner.state.regimes.kept) == 1


def test_expert_weights_are_exported():
    node = new_node()
    node.learn(wandering(1000), 0.0)
    weights = {g.label: g.value for g in node.learner.gauges() if g.name == "expert_weight"}
    assert sum(weights.values()) == pytest.approx(1)
    assert weights["shared"] < 0.1


FIGURE = st.sampled_from([-MAX_MAGNITUDE, -1, 0, 1, 2, 50, MAX_MAGNITUDE])


@given(st.lists(st.tuples(st.tuples(*[FIGURE] * len(Report._fields)), FIGURE), max_size=4))
def test_any_decodable_contributions_leave_everything_finite(drawn):
    layout = POOLING.layout
    contributions = tuple(Contribution(f, np.full(layout.size, value)) for f, value in drawn)
    assert all(0 <= standing.weight <= 1 for standing in POOLING.standings(contributions))
    if increment := POOLING.summarise(contributions, layout.empty):
        layout.apply(layout.empty, layout.encode(1, layout.empty, increment))
    learner, batch = new_node().learner, readings(6)
    for shared in (POOLING.pool(contributions), *map(POOLING.read_total, contributions)):
        learner.follow(shared)
        for row in range(len(batch)):
            estimate = learner.learn(batch.inputs[row : row + 1], batch.labels[row : row + 1])
            assert np.isfinite(estimate.interval).all()
        if increment := learner.propose(layout.empty, paused=True):
            layout.apply(layout.empty, layout.encode(1, layout.empty, increment))


@pytest.mark.parametrize("seed", range(4))
def test_a_mature_classifier_outlives_the_largest_shared_model(seed):
    batch, rng = readings(12_000, seed), np.random.default_rng(seed)
    batch = Batch(batch.inputs, (batch.labels > 20).astype(float))
    model = METHOD.build_model(schema_for(3, 2), batch[:500], {})
    node = Node(model, METHOD, NodeContext("node", Random(0)))
    node.learn(batch[:5000], 0.0)
    vector = rng.choice([-MAX_MAGNITUDE, MAX_MAGNITUDE], node.pooling.layout.size)
    peer = Contribution(Report(5000, 99, weight_level(5000), -10, 0, 0, 0, 0, 0, 0, 0), vector)
    pool = node.pooling.pool
    node.pooling.pool = lambda contributions: pool((*contributions, peer))
    node.learn(batch[5000:10_000], 0.0)
    node.pooling.pool = pool
    node.learn(batch[10_000:11_000], 0.0)
    while node.replica.settling:
        node.replica.tick(node.replica.deadline)
    assert np.mean(node.predict(batch.inputs[11_000:]).values != batch.labels[11_000:]) < 0.12


def test_rare_categories_are_learned_without_a_pause():
    rng, rows = np.random.default_rng(0), 30_000
    numbers, kinds = rng.normal(size=(rows, 6)), np.minimum(rng.zipf(1.7, rows), 40) - 1
    labels = numbers[:, 0] + rng.normal(0, 2, 40)[kinds] + rng.normal(0, 0.3, rows)
    batch = Batch(np.column_stack([numbers, kinds]), labels)
    kind = Input("kind", Kind.CATEGORY, tuple(f"k{index}" for index in range(40)))
    model = METHOD.build_model(Schema((*schema_for(6).inputs, kind), "y"), batch[:1000], {})
    estimate = Node(model, METHOD, NodeContext("node", Random(0))).learn(batch, 0.0).estimate
    assert excess(estimate.values[-5000:], batch[-5000:]) < 1.08


@pytest.mark.parametrize("classes", [0, 2, 4])
def test_the_quick_calls_for_one_row_do_what_the_full_ones_do(classes):
    batch = wandering(600)
    batch.inputs[5::50, 1] = np.nan
    if classes:
        batch = Batch(batch.inputs, np.floor(batch.labels) % classes)
    model = METHOD.build_model(schema_for(3, classes), batch[:500], {})
    quick, full = (Node(model, METHOD, NodeContext("node", Random(0))) for _ in range(2))
    for row, (inputs, label) in enumerate(zip(batch.inputs, batch.labels.tolist(), strict=True)):
        value = quick.predict_value(inputs)
        quick.learn_row(inputs, label, 0.0)
        assert full.learn(batch[row : row + 1], 0.0).estimate.values.item() == value
    assert quick.replica.shared_digest() == full.replica.shared_digest()


@pytest.mark.parametrize(
    ("batch", "margin"), [(readings(5000, 3), 1.03), (wandering(5000), 1.1)], ids=["steady", "time"]
)
def test_a_batch_is_served_about_as_well_as_its_rows_one_by_one(batch, margin):
    node = new_node()
    singly = [node.learn(batch[row : row + 1], 0.0).estimate.values.item() for row in range(5000)]
    together = new_node().learn(batch, 0.0).estimate.values
    assert excess(together, batch) < margin * excess(singly, batch)


def test_a_long_stride_does_not_bring_back_experts_that_have_lost():
    rng, node = np.random.default_rng(0), new_node()
    inputs = readings(20_000).inputs
    labels = 20 + (inputs[:, 0] - 20) / 3 + rng.normal(0, 1e-3, len(inputs))
    estimate = node.learn(Batch(inputs, labels), 0.0).estimate
    assert np.median((estimate.values - labels)[-5000:] ** 2) < 2e-6


@pytest.mark.parametrize("at", [9050, 9500, 9900])
def test_a_sudden_change_in_a_long_batch_is_met_as_soon_as_row_by_row(at):
    batch = readings(at + 1500)
    flipped = Batch(batch.inputs, np.concatenate([batch.labels[:at], 40 - batch.labels[at:]]))
    estimate = new_node().learn(flipped, 0.0).estimate
    assert excess(estimate.values[at + 150 : at + 400], flipped[at + 150 : at + 400]) < 8


def test_a_sample_without_labels_sets_no_floor():
    batch = readings(500)
    model = METHOD.build_model(schema_for(3), without_labels(batch), {})
    node = Node(model, METHOD, NodeContext("node", Random(0)))
    assert node.predict(batch.inputs[:1]).interval[0, 0] < 0


def test_the_first_class_is_no_pile_at_zero_and_no_class_loses_weight():
    batch = readings(3000)
    batch = Batch(batch.inputs, (batch.inputs[:, 1] > 1100).astype(float))
    model = METHOD.build_model(schema_for(3, 2), batch[:500], {})
    node = Node(model, METHOD, NodeContext("node", Random(0)))
    node.learn(batch, 0.0)
    assert Report(*node.replica.published().figures).floor == 0
    assert node.learner.state.regimes.downweighted == 0


def test_one_dissenter_among_hundreds_shows():
    sound = Report(100, 999, weight_level(100), -10, 0, 0, 0, 0, 0, 0, 0)
    reports = [sound._replace(vote=1), *[sound] * 300]
    contributions = [Contribution(r, POOLING.layout.empty.vector) for r in reports]
    assert POOLING.pool(tuple(contributions)).fleet.vote == 1
