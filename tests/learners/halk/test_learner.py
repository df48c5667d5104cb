"""One learner among neighbours that are slow, silent, restarted or wrong."""

import struct
from random import Random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kernelmesh.errors import InputError, PeerError
from kernelmesh.learners.base import NodeContext
from kernelmesh.learners.halk import METHOD
from kernelmesh.learners.halk.exchange import MAX_QUEUED, distance_km
from kernelmesh.learners.halk.notes import Query, Whereabouts, decode, encode_answers
from kernelmesh.schema.batch import Batch
from kernelmesh.schema.schema import Input, Schema

SCHEMA = Schema((Input("pascals"), Input("volts")), "y")
PARIS, LONDON, SYDNEY = (48.857, 2.352), (51.507, -0.128), (-33.869, 151.209)


def samples(rows, seed=0, offset=0.0):
    """In raw units. The target's variance is about 1000."""
    a, b = np.random.default_rng(seed).uniform(-2, 2, (2, rows))
    labels = 500 + offset + 25 * (np.sin(a) + b)
    return Batch(np.column_stack([1e5 + 300 * a, 1e-3 * b]), labels)


def make(name, position=None, **options):
    model = METHOD.build_model(SCHEMA, samples(300, seed=9), options)
    learner = METHOD.learner(model, NodeContext(name, Random(0), position))
    learner.name = name
    return learner


def link(*learners):
    for learner in learners:
        for other in learners:
            if other is not learner:
                learner.greet(other.name)


def deliver(*learners, is_lost=lambda: False):
    while notes := [(learner, note) for learner in learners for note in learner.speak()]:
        for sender, (to, body) in notes:
            for receiver in learners:
                if receiver is not sender and to in (None, receiver.name) and not is_lost():
                    receiver.hear(sender.name, body)


def feed(learner, batch):
    rows = (batch[row : row + 1] for row in range(len(batch)))
    return np.array([learner.learn(row.inputs, row.labels).values[0] for row in rows])


def error(learner):
    batch = samples(200, seed=8)
    return np.mean((learner.predict(batch.inputs).values - batch.labels) ** 2)


def gap(one, other):
    inputs = samples(200, seed=8).inputs
    return np.abs(one.predict(inputs).values - other.predict(inputs).values).mean()


def test_a_silent_neighbour_changes_no_prediction():
    alone, ignored = make("a"), make("a")
    ignored.greet("silent")
    assert np.array_equal(feed(alone, samples(600)), feed(ignored, samples(600)))
    assert len(ignored.speak()) == MAX_QUEUED
    ignored.part("silent")
    assert ignored.speak() == []
    assert ignored.save() == alone.save()


@pytest.mark.parametrize(
    ("burst", "loss", "silent"), [(1, 0, False), (1, 0, True), (20, 0, False), (5, 0.3, True)]
)
def test_late_and_lost_answers_still_pull_neighbours_together(burst, loss, silent):
    rng, gaps = np.random.default_rng(0), []
    for is_linked in (True, False):
        a, b = make("a"), make("b")
        if is_linked:
            link(a, b)
        if silent:
            a.greet("silent")
        for turn in range(400 // burst):
            feed(a, samples(burst, seed=turn))
            feed(b, samples(burst, seed=1000 + turn, offset=20))
            deliver(*[a, b][: 1 + is_linked], is_lost=lambda: rng.random() < loss)
        gaps.append(gap(a, b))
    assert gaps[0] < 0.8 * gaps[1]


def test_a_neighbour_that_answers_wildly_has_a_bounded_effect():
    learner = make("a")
    learner.greet("broken")
    for turn in range(400):
        feed(learner, samples(1, seed=turn))
        (note,) = learner.speak()
        learner.hear("broken", encode_answers([(decode(note.body, 2).number, 1e300)]))
        learner.speak()
    assert error(learner) < 100


def test_repeated_and_unasked_answers_are_ignored():
    once, noisy = make("a"), make("a")
    for learner in (once, noisy):
        learner.greet("b")
        feed(learner, samples(1))
        number = decode(learner.speak()[0].body, 2).number
        learner.hear("b", encode_answers([(number, 3.0)]))
    noisy.hear("b", encode_answers([(number, -9.0), (number + 1, 5.0)]))
    noisy.hear("stranger", encode_answers([(number, 5.0)]))
    once.speak(), noisy.speak()
    assert once.save() == noisy.save()
    assert once.constraints["b"].dual > 0


def test_positions_choose_neighbours_and_tolerances_and_who_sees_the_inputs():
    fleet = [make("paris", PARIS), make("london", LONDON), make("sydney", SYDNEY), make("lost")]
    link(*fleet)
    deliver(*fleet)
    paris = fleet[0]
    assert distance_km(PARIS, LONDON) == pytest.approx(344, abs=1)
    assert paris.tolerance("london") == pytest.approx(0.1 * np.exp(0.344), rel=1e-3)
    assert paris.tolerance("lost") == fleet[3].tolerance("paris") == 0.1
    feed(paris, samples(1))
    assert {note.to for note in paris.speak()} == {"london", "lost"}


def test_a_lost_position_is_asked_for_again():
    a, b = make("a", PARIS), make("b", LONDON)
    link(a, b)
    deliver(a, b, is_lost=lambda: True)
    assert not a.exchange.neighbours
    feed(a, samples(32))
    deliver(a, b)
    assert (list(a.exchange.neighbours), list(b.exchange.neighbours)) == (["b"], ["a"])


@pytest.mark.parametrize("mid_step", [False, True])
def test_a_restarted_node_continues_identically(mid_step):
    def run(restarts):
        a, b, served = make("a", PARIS), make("b", LONDON), []
        link(a, b)
        deliver(a, b)
        for turn in range(120):
            served.append(feed(a, samples(1, seed=turn)))
            feed(b, samples(1, seed=1000 + turn, offset=20))
            deliver(a, b, is_lost=lambda turn=turn: mid_step and turn == 60)
            if turn == 60 and restarts:
                saved, a = a.save(), make("a", PARIS)
                a.load(saved)
                b.part("a")
                link(a, b)
                deliver(a, b)
            elif restarts:
                a.predict(samples(3).inputs)
        return np.array(served).tobytes(), a.save(), b.save()

    assert run(restarts=True) == run(restarts=False)


def test_defaults_cope_with_missing_inputs_and_wild_values():
    batch, rng = samples(1000), np.random.default_rng(1)
    batch.inputs[rng.random(batch.inputs.shape) < 0.02] = np.nan
    batch.inputs[50:900:100] = [1.7e308, -1e30]
    batch.labels[70:900:100] = -1.7e308
    learner = make("a")
    with np.errstate(all="raise", under="ignore"):
        assert np.abs(feed(learner, batch) - 500).max() < 500
    assert error(learner) < 50


def test_a_step_far_too_large_diverges_without_overflowing():
    a, b = (make(name, step=1000, decay=0, max_pull=1e30) for name in "ab")
    link(a, b)
    for turn in range(200):
        assert np.isfinite([feed(each, samples(1, seed=turn)) for each in (a, b)]).all()
        deliver(a, b)


def test_more_than_two_classes_are_refused():
    schema = Schema(SCHEMA.inputs, "y", ("a", "b", "c"))
    with pytest.raises(InputError, match="two classes"):
        METHOD.build_model(schema, samples(10), {})


def waiting_pair():
    pair = make("a", PARIS), make("a", PARIS)
    for learner in pair:
        learner.greet("b")
        learner.hear("b", Whereabouts(LONDON, False).encode())
        feed(learner, samples(3))
    return pair


def assert_same_future(heard, spared):
    assert heard.speak() == spared.speak()
    assert heard.exchange.neighbours == spared.exchange.neighbours
    assert np.array_equal(feed(heard, samples(2, seed=1)), feed(spared, samples(2, seed=1)))
    assert heard.save() == spared.save()


@pytest.mark.parametrize(
    "note",
    [
        b"",
        b"\xff",
        Query(1, np.array([0.0, np.inf])).encode(),
        Query(1, np.zeros(3)).encode(),
        encode_answers([]),
        encode_answers([(3, 1.0)])[:-1],
        encode_answers([(3, 1.0)]) + struct.pack("<Hf", 2, np.nan),
        Whereabouts((np.nan, 0.0), True).encode(),
        Whereabouts((91.0, 0.0), True).encode(),
    ],
)
def test_a_bad_note_is_refused_and_changes_nothing(note):
    heard, spared = waiting_pair()
    with pytest.raises(PeerError):
        heard.hear("b", note)
    assert_same_future(heard, spared)


@given(
    st.integers(0, 5),
    st.binary(max_size=20)
    | st.sampled_from([6, 10, 16]).flatmap(lambda size: st.binary(min_size=size, max_size=size))
    | st.floats(width=32).map(lambda value: struct.pack("<Hf", 3, value)),
)
def test_any_note_is_refused_cleanly_or_leaves_predictions_finite(kind, body):
    heard, spared = waiting_pair()
    try:
        heard.hear("b", bytes([kind]) + body)
    except PeerError:
        assert_same_future(heard, spared)
    else:
        for note in heard.speak():
            decode(note.body, 2)
        assert np.isfinite(feed(heard, samples(3))).all()
