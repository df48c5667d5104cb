import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kernelmesh.schema.batch import Batch
from kernelmesh.schema.schema import Input, Schema
from kernelmesh.sim.stream import SPLITS, deal

SCHEMA = Schema((Input("x"),), "y")


def numbered(rows):
    """Each label is its row's number, and the input falls as the label rises."""
    return Batch(-np.arange(rows, dtype=float)[:, None], np.arange(rows, dtype=float))


def test_shuffles_and_then_limits():
    stream = deal(SCHEMA, numbered(50), 3, shuffle=7, limit=10)
    assert stream.batch.labels.tolist() == np.random.default_rng(7).permutation(50)[:10].tolist()
    assert stream.owners.tolist() == [0, 1, 2, 0, 1, 2, 0, 1, 2, 0]


@pytest.mark.parametrize(("split", "blocks"), [("label", [0, 1, 2]), ("feature", [2, 1, 0])])
def test_a_split_gives_equal_sorted_blocks_and_keeps_the_order(split, blocks):
    stream = deal(SCHEMA, numbered(12), 3, shuffle=1, split=split)
    order = np.random.default_rng(1).permutation(12)
    assert stream.batch.labels.tolist() == order.tolist()
    assert stream.owners.tolist() == [blocks[row // 4] for row in order]


def test_sites_take_turns_in_file_order_and_the_limit_counts_in_that_order():
    stream = deal(SCHEMA, numbered(7), sites=np.array([0, 0, 0, 0, 1, 2, 2]), limit=6)
    assert stream.batch.labels.tolist() == [0, 4, 5, 1, 6, 2]
    assert (stream.owners.tolist(), stream.nodes) == ([0, 1, 2, 0, 2, 0], 3)


@given(st.integers(1, 400), st.integers(1, 9), st.sampled_from(SPLITS), st.booleans())
def test_rounds_deal_every_row_once_and_never_ahead(rows, nodes, split, lockstep):
    stream = deal(SCHEMA, numbered(rows), nodes, shuffle=0, split=split)
    dealt = 0
    for turns in stream.rounds(lockstep):
        for owner, own in turns:
            assert (stream.owners[own] == owner).all()
            assert (np.diff(own) > 0).all()
            assert len(own) == 1 or not lockstep
        together = sorted(np.concatenate([own for _, own in turns]))
        assert together == list(range(dealt, dealt + len(together)))
        dealt += len(together)
    assert dealt == rows
