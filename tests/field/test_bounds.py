"""What a node keeps does not grow with its stream."""

import sqlite3
from contextlib import closing

from kernelmesh.limits import MAX_BATCH_ROWS
from tests.support.fleet import make_batch, make_model


def test_a_node_told_to_keep_no_archive_holds_only_the_samples_since_its_snapshot(fleet):
    fleet.use_model(make_model("omkl", frequencies=4, batch=1000, nodes=1))
    node = fleet.add("a", "--archive-mb", 0)
    for seed in range(12):
        node.learn(make_batch(MAX_BATCH_ROWS, seed))
    node.kill()
    with closing(sqlite3.connect(node.state / "state.db")) as database:
        assert database.execute("SELECT id FROM archive").fetchall() == [(11,), (12,)]
    assert node.start().status().samples == 12 * MAX_BATCH_ROWS
