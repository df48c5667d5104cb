"""Damaged state is reported, with what to do, and is kept byte for byte."""

import random
import shutil
import sqlite3
from contextlib import closing

import pytest

from kernelmesh.errors import StorageError
from kernelmesh.runtime.store import FILE_NAME, FORMAT, TALLY_NAME, SqliteStore
from kernelmesh.v1.state_pb2 import Snapshot
from tests.support.fleet import failure_to_start, make_batch

LOG_NAME = f"{FILE_NAME}-wal"
SNAPSHOT = random.Random(0).randbytes(9000)
JOURNAL = [random.Random(size).randbytes(size) for size in (20, 5000, 300, 40)]


def flip(data, position, bit=0):
    return data[:position] + bytes([data[position] ^ 1 << bit]) + data[position + 1 :]


DAMAGE = {
    "missing": lambda data: None,
    "empty": lambda data: b"",
    "truncated": lambda data: data[: len(data) // 2],
    "zero-filled": lambda data: bytes(len(data)),
    "half zero-filled": lambda data: data[: len(data) // 2].ljust(len(data), b"\0"),
    "bit-flipped": lambda data: flip(data, data.rindex(JOURNAL[2]) + 7),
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
    with closing(SqliteStore(directory)) as store:
        return store.load()


@pytest.fixture(scope="module")
def states(tmp_path_factory):
    """By the file that holds the journal: the log after a crash, the database after a close."""
    directory = tmp_path_factory.mktemp("state")
    with closing(SqliteStore(directory)) as store:
        store.load()
        store.checkpoint(SNAPSHOT)
        for entry in JOURNAL:
            store.append([entry])
        crashed = contents(directory)
    return {LOG_NAME: crashed, FILE_NAME: contents(directory)}


@pytest.mark.parametrize("name", [FILE_NAME, LOG_NAME])
@pytest.mark.parametrize("damage", DAMAGE)
def test_damage_is_reported_and_nothing_is_touched(states, tmp_path, name, damage):
    files = put(tmp_path, states[name] | {name: DAMAGE[damage](states[name][name])})
    with pytest.raises(StorageError, match=r"is damaged .* restore .* or move it aside"):
        load(tmp_path)
    assert contents(tmp_path) == files


@pytest.mark.parametrize("name", [FILE_NAME, LOG_NAME])
def test_a_flipped_bit_anywhere_is_reported_or_harmless(states, tmp_path, name):
    rng, data = random.Random(1), states[name][name]
    structure = [*range(108), *range(3800, 4112, 2), *range(8192, 8212)]
    for position in structure + rng.sample(range(len(data)), 100):
        files = put(tmp_path, states[name] | {name: flip(data, position, rng.randrange(8))})
        try:
            assert load(tmp_path) == (SNAPSHOT, JOURNAL), position
        except StorageError:
            assert contents(tmp_path) == files, position


@pytest.mark.parametrize("tally", [None, b"", bytes(16), b"\x7f" * 16])
def test_a_tally_that_a_power_cut_has_torn_is_harmless(states, tmp_path, tally):
    put(tmp_path, states[LOG_NAME] | {TALLY_NAME: tally})
    assert load(tmp_path) == (SNAPSHOT, JOURNAL)


def test_a_newer_format_asks_for_an_upgrade(states, tmp_path):
    put(tmp_path, states[FILE_NAME])
    with closing(sqlite3.connect(tmp_path / FILE_NAME)) as connection:
        connection.execute(f"PRAGMA user_version = {FORMAT + 1}")
    with pytest.raises(StorageError, match="upgrade kernelmesh"):
        load(tmp_path)


def test_a_node_refuses_damaged_state_in_one_line_whose_advice_works(fleet):
    node = fleet.add("a")
    for seed in range(3):
        node.learn(make_batch(100, seed))
    node.kill()
    files = contents(node.state)

    for name, data, advice in [
        (FILE_NAME, b"", "move it aside"),
        (LOG_NAME, flip(files[LOG_NAME], len(files[LOG_NAME]) - 9), f"delete {TALLY_NAME}"),
    ]:
        damaged = put(node.state, files | {name: data})
        assert advice in failure_to_start(node)
        assert contents(node.state) == damaged
    (node.state / TALLY_NAME).unlink()
    assert node.start().status().samples == 200
    node.stop()

    with closing(SqliteStore(node.state)) as store:
        snapshot = Snapshot.FromString(store.load()[0])
        del snapshot.arrays[:]
        store.checkpoint(snapshot.SerializeToString())
    assert "move it aside" in failure_to_start(node)
