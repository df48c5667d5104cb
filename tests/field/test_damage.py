"""Damaged state is reported, with what to do, and is kept byte for byte."""

import random
import shutil
from contextlib import closing

import pytest

from kernelmesh.errors import StorageError
from kernelmesh.service.storage.store import FILE_NAME, FORMAT, TALLY_NAME, FileStore
from kernelmesh.v1.state_pb2 import Snapshot
from tests.support.fleet import failure_to_start, make_batch

SNAPSHOT = random.Random(0).randbytes(9000)
JOURNAL = [random.Random(size).randbytes(size) for size in (20, 5000, 300, 40)]


def flip(data, position, bit=0):
    return data[:position] + bytes([data[position] ^ 1 << bit]) + data[position + 1 :]


def end_of(entry, data):
    return data.index(JOURNAL[entry]) + len(JOURNAL[entry])


DAMAGE = {
    "missing": lambda data: None,
    "empty": lambda data: b"",
    "truncated": lambda data: data[: end_of(1, data)],
    "zero-filled": lambda data: bytes(len(data)),
    "half zero-filled": lambda data: data[: end_of(1, data)].ljust(len(data), b"\0"),
    "snapshot flipped": lambda data: flip(data, data.index(SNAPSHOT) + 7),
    "journal flipped": lambda data: flip(data, data.index(JOURNAL[2]) + 7),
    "last entry flipped": lambda data: flip(data, data.index(JOURNAL[3]) + 7),
    "entry cut out": lambda data: data[: end_of(1, data)] + data[end_of(2, data) :],
}


def contents(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


def put(directory, files):
    shutil.rmtree(directory, ignore_errors=True)
    directory.mkdir()
    for name, data in files.items():
        if data is not None:
            (directory / name).write_bytes(data)
    return contents(directory)


def load(directory):
    with closing(FileStore(directory)) as store:
        return store.load()


@pytest.fixture(scope="module")
def state(tmp_path_factory):
    directory = tmp_path_factory.mktemp("state")
    with closing(FileStore(directory)) as store:
        store.load()
        store.append([b"replaced by the snapshot"])
        store.checkpoint(SNAPSHOT)
        store.append(JOURNAL[:1])
        store.append(JOURNAL[1:])
    return contents(directory)


@pytest.mark.parametrize("damage", DAMAGE)
def test_damage_is_reported_and_nothing_is_touched(state, tmp_path, damage):
    files = put(tmp_path, state | {FILE_NAME: DAMAGE[damage](state[FILE_NAME])})
    with pytest.raises(StorageError, match=r"is damaged .* restore .* or move it aside"):
        load(tmp_path)
    assert contents(tmp_path) == files


def test_a_flipped_bit_anywhere_is_reported_or_harmless(state, tmp_path):
    rng, data = random.Random(1), state[FILE_NAME]
    heads = [data.index(record) - back for record in (SNAPSHOT, *JOURNAL) for back in range(1, 17)]
    for position in [*range(20), *heads, *rng.sample(range(len(data)), 100)]:
        files = put(tmp_path, state | {FILE_NAME: flip(data, position, rng.randrange(8))})
        try:
            assert load(tmp_path) == (SNAPSHOT, JOURNAL), position
        except StorageError:
            assert contents(tmp_path) == files, position


@pytest.mark.parametrize("tally", [None, b"", bytes(16), b"\x7f" * 16])
def test_a_tally_that_a_power_cut_has_torn_is_harmless(state, tmp_path, tally):
    put(tmp_path, state | {TALLY_NAME: tally})
    assert load(tmp_path) == (SNAPSHOT, JOURNAL)


def test_what_a_power_cut_left_of_a_write_never_comes_back(state, tmp_path):
    data = state[FILE_NAME]
    put(tmp_path, {FILE_NAME: flip(data, data.index(JOURNAL[2]))})
    replacement = bytes(len(JOURNAL[2]))
    with closing(FileStore(tmp_path)) as store:
        assert store.load() == (SNAPSHOT, JOURNAL[:2])
        store.append([replacement])
    assert load(tmp_path) == (SNAPSHOT, [*JOURNAL[:2], replacement])


def test_a_snapshot_that_a_power_cut_interrupted_is_harmless(state, tmp_path):
    put(tmp_path, state | {"state.new": state[FILE_NAME][:5000]})
    with closing(FileStore(tmp_path)) as store:
        assert store.load() == (SNAPSHOT, JOURNAL)
        store.checkpoint(b"short")
    assert load(tmp_path) == (b"short", [])
    assert contents(tmp_path).keys() == state.keys()


def test_a_newer_format_asks_for_an_upgrade(state, tmp_path):
    newer = state[FILE_NAME].replace(b"%d\n" % FORMAT, b"%d\n" % (FORMAT + 1), 1)
    put(tmp_path, state | {FILE_NAME: newer})
    with pytest.raises(StorageError, match="upgrade kernelmesh"):
        load(tmp_path)


def test_a_node_refuses_damaged_state_in_one_line_whose_advice_works(fleet):
    node = fleet.add("a")
    for seed in range(3):
        node.learn(make_batch(100, seed))
    node.kill()
    files = contents(node.state)

    whole = files[FILE_NAME]
    for data, advice in [
        (b"", "move it aside"),
        (flip(whole, len(whole.rstrip(b"\0")) - 9), f"delete {TALLY_NAME}"),
    ]:
        damaged = put(node.state, files | {FILE_NAME: data})
        assert advice in failure_to_start(node)
        assert contents(node.state) == damaged
    (node.state / TALLY_NAME).unlink()
    assert node.start().status().samples == 200
    node.stop()

    with closing(FileStore(node.state)) as store:
        snapshot = Snapshot.FromString(store.load()[0])
        del snapshot.arrays[:]
        store.checkpoint(snapshot.SerializeToString())
    assert "move it aside" in failure_to_start(node)
