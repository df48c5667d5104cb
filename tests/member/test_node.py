"""One node: the order of its rows, late labels, and what it shows of them."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kernelmesh.limits import PUBLIC_BLOCK_LABELS
from kernelmesh.schema.batch import Batch
from tests.faults.disk import Disk
from tests.faults.samples import SAMPLES
from tests.replication.bench import exchange, make_member, teach

NAN = np.nan


def rows(*triples):
    """From (id, input, label)."""
    ids, inputs, labels = zip(*triples, strict=True)
    return Batch(np.array(inputs, float)[:, None], np.array(labels, float), ids)


def restarted(member, **how):
    successor = make_member(member.name, **how)
    Disk.of(member).recover(successor)
    return successor


def rejected(outcome):
    return [each.row for each in outcome.rejections]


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
            ("s", 2, NAN),  # another sample
            ("s", 1, NAN),  # the same one again
            ("", 3, 1),
            ("s", NAN, 1),
            ("s", NAN, 1),  # already matched
            ("t", 4, 1),  # complete, so it waits for nothing
            ("t", NAN, 1),
            ("u", 5, NAN),
        ),
        0.0,
    )
    assert (outcome.learned, rejected(outcome)) == (3, [0, 2, 6, 8])
    assert "another sample with sample_id 's'" in outcome.rejections[1].reason
    assert (len(outcome.estimate.values), outcome.served_earlier) == (6, (1, 3))
    assert len(node.pending) == 1 and node.pending.get("u")


def test_a_whole_sample_under_the_id_of_another_does_not_give_that_its_label():
    node = make_member()
    outcome = node.learn(rows(("s", 1, NAN), ("s", 2, 5), ("s", 1, 7)), 0.0)
    assert (outcome.learned, rejected(outcome), len(node.pending)) == (1, [1], 0)


ROW = st.tuples(
    st.sampled_from(["", "s", "t"]), st.sampled_from([NAN, 1, 3]), st.sampled_from([NAN, 2])
)


@given(st.lists(ROW, min_size=1, max_size=12))
def test_a_batch_learns_what_its_rows_would_one_by_one(triples):
    together, apart = make_member(), make_member()
    outcome = together.learn(rows(*triples), 0.0)
    singles = [apart.learn(rows(triple), 0.0) for triple in triples]
    assert outcome.learned == sum(each.learned for each in singles) == together.score.samples
    assert rejected(outcome) == [row for row, each in enumerate(singles) if each.rejections]
    assert list(together.pending.changes) == list(apart.pending.changes)


def test_the_learner_gets_rows_in_their_order_with_and_without_labels(monkeypatch):
    node, seen = make_member(), []
    for name in ("learn", "observe"):
        method = getattr(node.learner, name)

        def spy(inputs, *rest, name=name, method=method):
            seen.extend((name, value) for value in inputs[:, 0])
            return method(inputs, *rest)

        monkeypatch.setattr(node.learner, name, spy)
    labels = [1, NAN, NAN, 1, 1, NAN, 1]
    node.learn(Batch(np.arange(7.0)[:, None], np.array(labels)), 0.0)
    assert seen == [("learn" if y == 1 else "observe", row) for row, y in enumerate(labels)]
    assert node.score.samples == 4


def test_without_a_disk_the_oldest_waiting_sample_gives_way_and_is_counted(monkeypatch):
    monkeypatch.setattr("kernelmesh.member.pending.MAX_WAITING_BYTES", 1000)
    node = make_member()
    node.learn(rows(*((name, 0, NAN) for name in "abcde")), 0.0)
    assert (len(node.pending), node.pending.expired) == (3, 2)
    assert rejected(node.learn(rows(*((name, NAN, 1) for name in "abc")), 0.0)) == [0, 1]


def test_public_totals_move_only_in_blocks_of_labels_across_restarts_too():
    node, shown = make_member(), set()
    for _ in range(40):
        teach(node := restarted(node))
        shown.add(node.score.public.samples)
    assert shown == {0, PUBLIC_BLOCK_LABELS, 2 * PUBLIC_BLOCK_LABELS}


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
    assert node.ledger.contributions(["fusion"])[0].figures == (4,)
    assert centre.ledger.retired == {"old"}

    node = restarted(node)
    exchange(node, peer)
    assert node.ledger.contributors() == ["a", "b"]
    assert peer.ledger.contributions(["a"])[0].figures == (4,)
    assert node.replica.shared_digest() == peer.replica.shared_digest()
