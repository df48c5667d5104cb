"""Which rows `forget` takes, and that a state directory keeps nothing of them."""

import asyncio
from contextlib import asynccontextmanager, closing
from dataclasses import replace
from functools import wraps
from random import Random

import numpy as np
import pytest

from kernelmesh.errors import InputError
from kernelmesh.learners.base import NodeContext
from kernelmesh.learners.registry import live_method
from kernelmesh.member.forgetting import Forgetting
from kernelmesh.member.journal import Entry
from kernelmesh.member.node import Node
from kernelmesh.member.refit import Refit
from kernelmesh.member.revision import Revision
from kernelmesh.schema.batch import Batch
from kernelmesh.schema.schema import Input, Kind, Schema
from kernelmesh.service.forgetting import ForgettingService
from kernelmesh.service.generations import GenerationService
from kernelmesh.service.storage.directory import StateDirectory
from kernelmesh.service.storage.retention import Retention
from kernelmesh.service.storage.writer import Writer
from tests.support.fleet import SCHEMA, make_batch, make_model
from tests.support.stored import checkpoint, contents, submit

NAN, DAY_S = np.nan, 86_400
MODEL, ROWS = make_model(), replace(make_batch(600), times=np.arange(600.0))
WAITING = replace(ROWS, labels=np.full(600, NAN), ids=tuple(map(str, range(600))))


class Served:
    """A node's service without its sockets."""

    def __init__(self, path, retention):
        self.node = node = Node(MODEL, live_method("consensus"), NodeContext("a", Random(0)))
        self.directory = StateDirectory(path, node, retention)
        self.store = self.directory.store
        self.writer = Writer(node, self.store)
        self.generations = GenerationService(node, self.writer, lambda: None)
        self._forgetting = ForgettingService(node, self.directory, self.writer, self.generations)

    async def submit(self, batch, *numbering, **options):
        async with self.writer.lock:
            arguments = self.node, self.store, batch, *numbering
            return await self.writer.read(lambda: submit(*arguments, **options))

    def forget(self, since, until, drop_older=False):
        return self._forgetting.forget(since, until, drop_older, dry_run=False)

    def traces(self, rows):
        """How many of the rows' values are anywhere in the directory."""
        files = b"".join(contents(self.directory.path).values())
        values = np.append(rows.inputs, rows.labels)
        return sum(value.tobytes() in files for value in values[~np.isnan(values)])


@asynccontextmanager
async def serving(path, **retention):
    served = Served(path, Retention(**retention))
    with closing(served.directory), closing(served.writer):
        served.directory.recover()
        served.store.database.empty_log()
        served.store.database.run("PRAGMA synchronous = OFF")
        task = asyncio.create_task(served.generations.run())
        yield served
        task.cancel()


def in_loop(test):
    return wraps(test)(lambda **fixtures: asyncio.run(asyncio.wait_for(test(**fixtures), 60)))


def picked(schema, *entries):
    forgetting = Forgetting(10 * DAY_S, 11 * DAY_S)
    return [forgetting.pick(each, schema, arrived=99.0 * DAY_S).tolist() for each in entries]


@pytest.mark.parametrize("inputs", [[NAN, NAN], [1.0, NAN], [1.0, 1.0]])
def test_a_late_label_goes_with_its_sample_whatever_inputs_it_repeats(inputs):
    samples = Batch(np.ones((2, 2)), np.full(2, NAN), ("x", "y"), DAY_S * np.array([10.0, 12]))
    labels = Batch(np.array([inputs] * 2), np.ones(2), ("x", "y"))
    reused = Batch(np.ones((1, 2)), np.ones(1), ("x",))
    entries = map(Entry, (samples, labels, reused))
    assert picked(SCHEMA, *entries) == [[True, False], [True, False], [False]]


def test_so_does_one_that_finds_its_sample_by_a_window():
    samples = Batch(np.ones((2, 2)), np.full(2, NAN), times=DAY_S * np.array([10.0, 12]))
    labels = Batch(np.full((2, 2), NAN), np.ones(2))
    entries = (
        Entry(samples, windows=np.array([[5.0, 5], [20, 20]])),
        Entry(labels, windows=np.array([[0.0, 9], [15, 24]])),
    )
    assert picked(SCHEMA, *entries) == [[True, False], [True, False]]


def test_a_time_of_day_is_no_date_and_is_added_to_one():
    schema = Schema((Input("clock", Kind.TIME), Input("date", Kind.TIME)), "y")
    rows = Batch(np.array([[3600.0, 10 * DAY_S], [7200, 10 * DAY_S], [7200, NAN]]), np.ones(3))
    forgetting = Forgetting(10 * DAY_S + 5000, np.inf)
    assert forgetting.pick(Entry(rows), schema, 99.0 * DAY_S).tolist() == [False, True, True]


@in_loop
async def test_no_byte_of_a_forgotten_row_stays_on_disk(tmp_path):
    async with serving(tmp_path) as served:
        sample = dict(zip("aby", (*ROWS.inputs.T, ROWS.labels), strict=True))
        await served.generations.revise(Revision(sample=sample), dry_run=False)
        await served.generations.is_current.wait()
        for row in range(200):
            await served.submit(ROWS[row : row + 1], "p", row + 1)
        await served.submit(WAITING[200:400])
        await served.submit(replace(WAITING[400:], ids=()), windows=1e9 + ROWS.inputs[400:] // 1e-6)
        await served.writer.checkpoint()
        for since, until in ((0, 150), (250, 550)):
            assert served.traces(ROWS[since:until])
            await served.forget(since, until)
            assert not served.traces(ROWS[since:until])
        assert (served.node.score.samples, served.node.waiting) == (50, 50)


@in_loop
async def test_older_samples_are_dropped_only_on_request_and_then_the_archive_is_whole(tmp_path):
    async with serving(tmp_path, archive_mb=0.008) as served:
        for start in range(0, 600, 100):
            await served.submit(WAITING[start : start + 100])
        await served.writer.checkpoint()
        with pytest.raises(InputError, match="--drop-older"):
            await served.forget(0, 100)
        (tmp_path / "set-aside-1").mkdir()
        assert "set-aside-1" in " ".join(await served.forget(0, 100, drop_older=True))
        assert not served.traces(ROWS[:100])
        assert served.node.waiting == 100 * len(served.store.archive.numbers())
        assert (await served.forget(590, 600))[0].startswith("forgot 10 of")


@in_loop
async def test_two_calls_at_once_erase_no_other_rows(tmp_path):
    async with serving(tmp_path) as served:
        await served.submit(ROWS[:100])
        calls = served.forget(0, 10), served.forget(5, 20)
        _, second = await asyncio.gather(*calls, return_exceptions=True)
        assert "ask again" in str(second)
        assert served.store.archive.record(1).entry.batch.times.tolist() == [*range(10, 100)]


@in_loop
async def test_a_node_that_stopped_before_its_refit_goes_on_forgetting(tmp_path):
    async with serving(tmp_path) as served:
        await served.submit(ROWS[:100])
        served.generations.is_current.clear()
        served.node.generations.observers.clear()
        call = asyncio.create_task(served.forget(50, 100))
        while not served.node.has_forgotten:
            await asyncio.sleep(0.001)
        async with served.writer.lock:
            call.cancel()
    async with serving(tmp_path) as served:
        await served.generations.is_current.wait()
        assert (served.node.generation, served.node.score.samples) == (1, 50)


@in_loop
async def test_a_refit_ends_though_samples_come_faster_than_it_learns(tmp_path, monkeypatch):
    monkeypatch.setattr("kernelmesh.service.storage.archive._SOME_ROWS", 1)
    async with serving(tmp_path) as served:
        await served.generations.revise(Revision(settings={"seed": "1"}), dry_run=False)
        for _ in range(100):
            async with served.writer.lock:
                if served.node.generation:
                    return
                entries = [Entry(WAITING[:1])] * 10
                await served.writer.read(served.store.append, entries)
        pytest.fail("the refit never ended")


@in_loop
async def test_no_sample_is_archived_under_the_schema_before_a_refit(tmp_path):
    """The refit's own checkpoint may fail, and a smaller write then succeed."""
    served = Served(tmp_path, Retention())
    with closing(served.directory), closing(served.writer):
        served.directory.recover()
        served.node.generations.revise(Revision(remove=("b",)), 0.0)
        checkpoint(served.node, served.store)
        Refit(served.node).finish(0.0)
        await served.writer.append(served.node, [Entry(Batch(np.ones((1, 1)), np.ones(1)))], {})
        assert served.store.archive.record(1).schema.names == ("a",)
