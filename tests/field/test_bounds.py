"""What a node keeps does not grow with its stream."""

from contextlib import closing

from kernelmesh.limits import MAX_BATCH_ROWS
from kernelmesh.service.storage.store import FileStore
from tests.support.fleet import make_batch, make_model


def test_a_snapshot_takes_the_place_of_a_long_journal(fleet):
    fleet.use_model(make_model("omkl", frequencies=4, batch=1000, nodes=1))
    node = fleet.add("a")
    for seed in range(12):
        node.learn(make_batch(MAX_BATCH_ROWS, seed))
    node.kill()
    with closing(FileStore(node.state)) as store:
        assert len(store.load()[1]) <= 2
    assert node.start().status().samples == 12 * MAX_BATCH_ROWS
