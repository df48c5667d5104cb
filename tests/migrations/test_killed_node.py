"""The state of a 0.1.0 node that was killed opens whole, however its migration is interrupted.

Its snapshot has the producer `long` (numbers 1 to 100, but not 90), two waiting samples and a
retirement. Its journal has the producer `short`, a third waiting sample and a late label.
"""

import json
import os
import shutil
from itertools import count
from pathlib import Path
from random import Random

import numpy as np
import pytest

from kernelmesh.errors import StorageError
from kernelmesh.learners.base import NodeContext
from kernelmesh.learners.registry import live_method
from kernelmesh.member.node import Node
from kernelmesh.member.producers import Verdict
from kernelmesh.schema.batch import Batch
from kernelmesh.service.storage.database import Database
from kernelmesh.service.storage.model_file import read_model
from tests.support.fleet import make_batch
from tests.support.stored import contents, opened, put, submit

KEPT = Path(__file__).parents[1] / "formats" / "0.1.0"
STATE = KEPT / "killed" / "roof"
RECORDED = json.loads((KEPT / "killed" / "recorded.json").read_text())


def new_node(name="roof"):
    model = read_model(KEPT / "consensus" / "model.km")
    return Node(model, live_method(model.method), NodeContext(name, Random(0)))


def check_whole(path):
    with opened(path, node := new_node()) as store:
        assert (node.score.samples, node.ledger.retired) == (RECORDED["samples"], {"gone"})
        assert submit(node, store, make_batch(50, 200), "short", 1) is Verdict.REPEAT
        assert submit(node, store, make_batch(2, 100), "long", 100) is Verdict.REPEAT
        assert submit(node, store, make_batch(2, 3), "long", 3) is Verdict.TOO_OLD
        assert submit(node, store, make_batch(2, 90), "long", 90).learned == 2
        ids = ("in-snapshot", "labelled-in-journal", "in-journal")
        late = submit(node, store, Batch(np.full((3, 2), np.nan), np.ones(3), ids))
        assert [each.row for each in late.rejections] == [1]
        assert late.estimate.values[0] == RECORDED["served_in_snapshot"]
    assert [each.read_bytes() for each in path.glob("set-aside-*/state.log")] == [
        (STATE / "state.log").read_bytes()
    ]


class Crash(BaseException):
    pass


def test_a_crash_before_any_write_sync_or_rename_loses_nothing(tmp_path, monkeypatch):
    def crashing(call):
        def wrapper(*arguments, **options):
            if next(steps) == last_step:
                raise Crash
            return call(*arguments, **options)

        return wrapper

    for last_step in count():
        path, steps = shutil.copytree(STATE, tmp_path / str(last_step)), count()
        try:
            with monkeypatch.context() as patch:
                for owner, name in ((os, "replace"), (os, "fsync"), (Database, "transaction")):
                    patch.setattr(owner, name, crashing(getattr(owner, name)))
                with opened(path, new_node()):
                    break
        except Crash:
            continue
        finally:
            check_whole(path)
    assert last_step >= 10


def flipped_journal(log):
    end = len(log.rstrip(b"\0")) - 9
    return log[:end] + bytes([log[end] ^ 1]) + log[end + 1 :]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda log: None, "it is missing"),
        (lambda log: b"", "it is empty"),
        (lambda log: log[:5000], "snapshot fails its checksum"),
        (flipped_journal, "its last 1 writes are missing"),
    ],
)
def test_a_damaged_log_is_reported_and_left_as_it_is(tmp_path, damage, message):
    files = contents(STATE)
    path = put(tmp_path / "state", files | {"state.log": damage(files["state.log"])})
    files = contents(path)
    with pytest.raises(StorageError, match=message):
        check_whole(path)
    assert contents(path) == files


def test_a_node_of_another_name_does_not_migrate_it(tmp_path):
    path = shutil.copytree(STATE, tmp_path / "state")
    with pytest.raises(StorageError, match="belongs to roof"), opened(path, new_node("shed")):
        pass
    assert contents(path) == contents(STATE)
