"""One node: late labels, retries, and what survives a restart."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kernelmesh.errors import StorageError
from kernelmesh.limits import MAX_PENDING_LABELS, MAX_PRODUCERS
from kernelmesh.member.journal import Submission, recover
from kernelmesh.member.producers import Producers
from kernelmesh.schema.batch import Batch
from tests.faults.disk import Disk
from tests.faults.samples import SAMPLES
from tests.replication.bench import exchange, make_member, teach

NAN = np.nan


def rows(*triples):
    """From (id, input, label)."""
    ids, inputs, labels = zip(*triples, strict=True)
    return Batch(np.array(inputs, float)[:, None], np.array(labels, float), ids)


def restarted(member, *journal, **how):
    disk = Disk(member.save().SerializeToString(), tuple(each.to_bytes() for each in journal))
    successor = make_member(member.name, **how)
    recover(successor, disk, 0.0)
    return successor


def test_a_late_label_is_scored_on_the_prediction_that_was_served():
    node = make_member()
    node.learn(rows(("s", 1, NAN)), 0.0)
    teach(node, 5)
    loss = node.score.loss
    outcome = node.learn(rows(("s", NAN, 3)), 0.0)
    assert (outcome.learned, outcome.estimate.values.tolist()) == (1, [0])
    assert node.score.loss - loss == pytest.approx(9)


def test_a_late_label_is_learned_with_its_samples_inputs():
    late, prompt = make_member(method="omkl"), make_member(method="omkl")
    late.learn(rows(("s", 0.5, NAN), ("t", -2, NAN)), 0.0)
    late.learn(rows(("s", NAN, 1)), 0.0)
    prompt.learn(rows(("s", 0.5, 1)), 0.0)
    assert np.array_equal(*(each.predict(SAMPLES.inputs[:9]).values for each in (late, prompt)))


def test_ids_that_repeat_within_one_batch():
    node = make_member()
    outcome = node.learn(
        rows(
            ("s", NAN, 1),  # before its sample
            ("s", 1, NAN),
            ("s", 2, NAN),  # replaces the last
            ("", 3, 1),
            ("s", NAN, 1),
            ("s", NAN, 1),  # already matched
            ("t", 4, 1),  # complete, so it waits for nothing
            ("t", NAN, 1),
            ("u", 5, NAN),
        ),
        0.0,
    )
    assert (outcome.learned, outcome.unmatched) == (3, (0, 5, 7))
    assert len(outcome.estimate.values) == 9
    assert len(node.pending) == 1 and "u" in node.pending


ROW = st.tuples(
    st.sampled_from(["", "s", "t"]), st.sampled_from([NAN, 1]), st.sampled_from([NAN, 2])
)


@given(st.lists(ROW, min_size=1, max_size=12))
def test_a_batch_learns_what_its_rows_would_one_by_one(triples):
    together, apart = make_member(), make_member()
    outcome = together.learn(rows(*triples), 0.0)
    singles = [apart.learn(rows(triple), 0.0) for triple in triples]
    assert outcome.learned == sum(each.learned for each in singles) == together.score.samples
    assert list(outcome.unmatched) == [row for row, each in enumerate(singles) if each.unmatched]
    assert [each in together.pending for each in "st"] == [each in apart.pending for each in "st"]


def test_the_oldest_waiting_sample_gives_way_and_a_snapshot_keeps_the_order():
    node = make_member()
    node.learn(rows(*((str(row), row, NAN) for row in range(MAX_PENDING_LABELS + 1))), 0.0)
    node = restarted(node)
    node.learn(rows(("new", 0, NAN)), 0.0)
    assert len(node.pending) == MAX_PENDING_LABELS
    assert node.learn(rows(*((name, NAN, 1) for name in "012")), 0.0).unmatched == (0, 1)


@given(st.lists(st.integers(1, 64)), st.sampled_from([0, 1000, 2**64 - 65]))
def test_producers_know_exactly_what_was_learned_within_the_window(numbers, offset):
    producers = Producers()
    for number in numbers:
        producers.add("p", offset + number)
    for each in (producers, Producers(producers.save())):
        assert {n for n in range(1, 65) if each.has("p", offset + n)} == set(numbers)
        assert not each.has("q", offset + 1)


def test_a_number_behind_the_window_counts_as_learned():
    producers = Producers()
    producers.add("p", 2**63)
    producers.add("p", 1)
    assert producers.has("p", 2**63 - 64) and not producers.has("p", 2**63 - 63)


def test_the_producer_heard_least_recently_is_forgotten():
    producers = Producers()
    for index in range(MAX_PRODUCERS):
        producers.add(str(index), 1)
    producers.add("0", 2)
    producers = Producers(producers.save())
    producers.add("new", 1)
    assert len(producers.save()) == MAX_PRODUCERS
    assert producers.has("0", 1) and not producers.has("1", 1)


@pytest.mark.parametrize("method", ["consensus", "omkl", "halk"])
def test_a_snapshot_and_its_journal_give_back_the_same_node(method):
    how = {"method": method} | ({"nodes": 1} if method == "omkl" else {})
    node = make_member(**how)
    teach(node, 60)
    batch = Submission(SAMPLES[60:90], "p", 1)
    successor = restarted(node, batch, batch, **how)
    node.learn(batch.batch, 0.0)
    assert successor.score.samples == 90 and batch.is_repeat(successor)
    assert successor.replica.origin.version.incarnation > node.replica.origin.version.incarnation
    expected = node.predict(SAMPLES.inputs[:20]).values
    assert successor.predict(SAMPLES.inputs[:20]).values == pytest.approx(expected)


def test_a_node_moves_from_peers_to_a_centre_and_back():
    node, peer, centre = make_member("a"), make_member("b"), make_member("fusion")
    teach(node, 3)
    teach(peer, 2)
    peer.replica.retire("old", 0.0)
    exchange(node, peer)

    node = restarted(node, has_centre=True)
    teach(node)
    exchange(node, centre)
    assert node.ledger.contributors() == centre.ledger.contributors() == ["a", "fusion"]
    assert node.ledger.entries["fusion"].contribution.figures == (4,)
    assert centre.ledger.retired == {"old"}

    node = restarted(node)
    exchange(node, peer)
    assert node.ledger.contributors() == ["a", "b"]
    assert peer.ledger.entries["a"].contribution.figures == (4,)
    assert node.replica.shared_digest() == peer.replica.shared_digest()


def test_state_of_another_name_or_model_is_refused_with_both_named():
    saved = make_member("a")
    disk = Disk(saved.save().SerializeToString())
    with pytest.raises(StorageError, match="belongs to a, not b"):
        recover(make_member("b"), disk, 0.0)
    other = make_member("a", seed=1)
    with pytest.raises(
        StorageError, match=f"{saved.model.digest.hex()}.*{other.model.digest.hex()}"
    ):
        recover(other, disk, 0.0)


@pytest.mark.parametrize("damage", ["bytes", "array", "contribution", "journal"])
def test_state_that_cannot_be_read_is_reported(damage):
    node = make_member()
    teach(node)
    snapshot = node.save()
    if damage == "array":
        del snapshot.arrays[0]
    if damage == "contribution":
        snapshot.replica.contributions[0].body = b"\0"
    data = b"\xff" * 9 if damage == "bytes" else snapshot.SerializeToString()
    with pytest.raises(StorageError, match="cannot be read"):
        recover(make_member(), Disk(data, (b"\xff",) if damage == "journal" else ()), 0.0)
