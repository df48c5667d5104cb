"""Damage to the real database is mended or reported, and what was found is kept byte for byte."""

import random
import sqlite3
from contextlib import closing

import numpy as np
import pytest

from kernelmesh.errors import StorageError
from kernelmesh.member.producers import Verdict
from kernelmesh.schema.batch import Batch
from kernelmesh.service.storage.database import FORMAT
from tests.faults.samples import SAMPLES
from tests.replication.bench import make_member
from tests.support.fleet import failure_to_start, make_batch
from tests.support.stored import checkpoint, contents, opened, put, submit

DB, LOG = "state.db", "state.db-wal"
ROWS, MESSAGES = 50, 8
WAITING = Batch(SAMPLES.inputs[:1], np.array([np.nan]), ("waiting",))


def new_node():
    return make_member(method="omkl", frequencies=64, nodes=1, levels=0)


def message(sequence):
    return SAMPLES[ROWS * sequence : ROWS * (sequence + 1)], "p", sequence


def live(path, **retention):
    """Returns the files as a kill leaves them, with the last five messages in the log alone."""
    node = new_node()
    with opened(path, node, **retention) as store:
        submit(node, store, WAITING)
        for sequence in range(1, MESSAGES + 1):
            submit(node, store, *message(sequence))
            if sequence == 3:
                node.replica.retire("gone", 0.0)
                checkpoint(node, store)
                store.database.empty_log()
        return contents(path), node


@pytest.fixture(scope="module")
def killed(tmp_path_factory):
    return live(tmp_path_factory.mktemp("state"))[0]


def flip(data, position, bit=0):
    return data[:position] + bytes([data[position] ^ 1 << bit]) + data[position + 1 :]


def messages_held(path):
    """Checks that the node holds whole messages from the first on, and takes the others again."""
    node = new_node()
    with opened(path, node) as store:
        held, spare = divmod(node.score.samples, ROWS)
        assert (spare, len(node.pending), node.ledger.retired) == (0, 1, {"gone"})
        for sequence in range(1, MESSAGES + 1):
            assert (submit(node, store, *message(sequence)) is Verdict.REPEAT) == (sequence <= held)
        assert node.score.samples == ROWS * MESSAGES
    return held


@pytest.mark.parametrize("fill", [b"", b"\0", b"\xff"], ids=["torn", "zeroed", "erased"])
def test_a_bad_tail_of_the_log_costs_only_the_commits_in_it(killed, tmp_path, fill):
    log, held = killed[LOG], []
    for end in np.linspace(0, len(log), 16).astype(int):
        files = killed | {LOG: log[:end] + fill * (len(log) - end)}
        held.append(messages_held(put(tmp_path / str(end), files)))
    assert held == sorted(held) and set(held) == set(range(3, MESSAGES + 1))


DAMAGE = {
    "missing": lambda data: None,
    "empty": lambda data: b"",
    "torn": lambda data: data[: len(data) // 4],
    "zeroed": lambda data: bytes(len(data)),
    "tail zeroed": lambda data: data[: len(data) // 4].ljust(len(data), b"\0"),
}


@pytest.mark.parametrize("stop", ["killed", "clean"])
@pytest.mark.parametrize("damage", DAMAGE)
def test_damage_to_the_file_is_reported_and_nothing_is_touched(killed, tmp_path, damage, stop):
    if stop == "clean":
        messages_held(put(tmp_path / "clean", killed))
        killed = contents(tmp_path / "clean")
    path = put(tmp_path / "state", killed | {DB: DAMAGE[damage](killed[DB])})
    files = contents(path)
    with pytest.raises(StorageError, match=r"is damaged .* restore .* or move the directory"):
        messages_held(path)
    assert contents(path) == files


def test_a_flipped_bit_never_gives_another_model_without_a_word(killed, tmp_path):
    def predictions(path):
        with opened(path, node := new_node()):
            return node.score.samples, node.predict(SAMPLES.inputs[:5]).values.round(9).tolist()

    rng, expected, reported = random.Random(1), predictions(put(tmp_path / "whole", killed)), 0
    used = [position for position, byte in enumerate(killed[DB]) if byte]
    for position in rng.sample(used, 40):
        files = killed | {DB: flip(killed[DB], position, rng.randrange(8))}
        path = put(tmp_path / str(position), files)
        try:
            assert predictions(path) == expected, position
        except StorageError:
            assert contents(path) == files, position
            reported += 1
    assert 0 < reported < 40


def damage_snapshot(files, path, how):
    with closing(sqlite3.connect(put(path, {DB: files[DB]}) / DB)) as connection:
        [(snapshot,)] = connection.execute("SELECT value FROM snapshot")
    data = files[DB]
    # The snapshot's latest rows are in the archive too.
    pieces = (snapshot[at : at + 20] for at in range(2000, len(snapshot), 20))
    position = data.index(next(each for each in pieces if data.count(each) == 1))
    page = position - position % 1024
    zeroed = data[:page] + bytes(1024) + data[page + 1024 :]
    return files | {DB: flip(data, position) if how == "flipped" else zeroed}


@pytest.mark.parametrize("how", ["flipped", "page zeroed"])
def test_a_damaged_snapshot_is_set_aside_and_rebuilt_from_a_complete_archive(tmp_path, how):
    files, before = live(tmp_path / "live")
    files = damage_snapshot(files, tmp_path / "scratch", how)
    path = put(tmp_path / "state", files)
    with opened(path, node := new_node()):
        assert node.score.exact == before.score.exact
        assert node.replica.origin.incarnation > before.replica.origin.incarnation
    assert contents(path / "set-aside-1") == {DB: files[DB], LOG: files[LOG]}
    assert messages_held(path) == MESSAGES


def test_without_a_complete_archive_the_node_stops_and_says_what_is_missing(tmp_path):
    files, _ = live(tmp_path / "live", archive_mb=0.001)
    files = damage_snapshot(files, tmp_path / "scratch", "flipped")
    path = put(tmp_path / "state", files)
    with pytest.raises(StorageError, match=r"snapshot fails .* no longer has the node's earliest"):
        messages_held(path)
    assert contents(path) == files


def test_a_newer_format_asks_for_an_upgrade(killed, tmp_path):
    path = put(tmp_path / "state", killed)
    with closing(sqlite3.connect(path / DB)) as connection:
        connection.execute(f"PRAGMA user_version = {FORMAT + 1}")
    with pytest.raises(StorageError, match="upgrade kernelmesh"):
        messages_held(path)


def test_a_node_refuses_damaged_state_in_one_line_whose_advice_works(fleet):
    node = fleet.add("a")
    node.learn(make_batch(100))
    node.stop()
    (node.state / DB).write_bytes(b"")
    assert "move the directory aside" in failure_to_start(node)
    node.state.rename(node.state.with_name("aside"))
    assert node.start().status().samples == 0
