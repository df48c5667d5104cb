"""Parts of a service whose faults cost only memory or wear, and so cannot be seen from outside."""

import asyncio
import gc
import weakref
from contextlib import closing
from types import SimpleNamespace

import grpc
import numpy as np
import pytest

from kernelmesh.errors import OverloadError, StorageError
from kernelmesh.learners.base import Doubt, Estimate, no_doubts
from kernelmesh.member.journal import Entry
from kernelmesh.service.observe.doubts import Doubts
from kernelmesh.service.security.tls import Action
from kernelmesh.service.storage.writer import Writer
from kernelmesh.service.transports.requests import RequestReader
from kernelmesh.service.transports.rpc import guarded
from tests.faults.disk import Disk
from tests.faults.samples import SAMPLES
from tests.replication.bench import make_member


def test_refused_samples_do_not_each_try_the_checkpoint_that_failed(monkeypatch):
    monkeypatch.setattr("kernelmesh.service.storage.store._MAX_ENTRIES", 1)
    disk, node, entries = Disk(), make_member(), [Entry(SAMPLES[:1])]

    async def run(writer):
        await writer.append(node, entries, {})
        disk.next_write = "lost"
        for _ in range(2):
            await writer.checkpoint_if_due()
            with pytest.raises(StorageError, match="cut short"):
                await writer.append(node, entries, {})
        monkeypatch.setattr("kernelmesh.service.storage.writer._SPACING_S", 0)
        await writer.checkpoint_if_due()
        await writer.append(node, entries, {})

    with closing(Writer(node, disk.recover(node))) as writer:
        asyncio.run(run(writer))
    assert (writer.store.head.last_entry, writer.store.last_entry) == (1, 2)


@pytest.mark.parametrize(("rows", "last_entry"), [(100, 0), (10_000, 1)])
def test_a_journal_that_would_slow_a_restart_is_soon_checkpointed(monkeypatch, rows, last_entry):
    monkeypatch.setattr("kernelmesh.service.storage.writer._SPACING_S", 0)
    node = make_member()

    async def run(writer):
        await writer.checkpoint()
        await writer.append(node, [Entry(SAMPLES[:rows])], {})
        await writer.checkpoint_if_due()

    with closing(Writer(node, Disk().recover(node))) as writer:
        asyncio.run(run(writer))
    assert writer.store.head.last_entry == last_entry


def test_two_callers_that_find_a_checkpoint_due_take_one(monkeypatch):
    node, taken = make_member(), []

    async def run(writer):
        await asyncio.gather(writer.checkpoint_if_due(), writer.checkpoint_if_due())

    with closing(Writer(node, Disk().recover(node))) as writer:
        monkeypatch.setattr(writer.store, "checkpoint", lambda *_: taken.append(1) or 0)
        asyncio.run(run(writer))
    assert taken == [1]


def test_calls_take_turns_to_read_and_a_silent_one_loses_its_turn(monkeypatch):
    async def continuation(_):
        return grpc.unary_unary_rpc_method_handler(None, request_deserializer=bytes)

    async def admitted(calls):
        for _ in range(5):
            await asyncio.sleep(0)
        return [call.result() for call in calls if call.done()]

    def arrive(reader, method, count):
        details = SimpleNamespace(method=f"/kernelmesh.v1.Node/{method}")
        intercept = reader.intercept_service
        return [asyncio.create_task(intercept(continuation, details)) for _ in range(count)]

    async def run():
        monkeypatch.setattr("kernelmesh.service.transports.requests._TURN_S", 1e6)
        calls = arrive(reader := RequestReader(), "Learn", 10)
        (await admitted(calls))[0].request_deserializer(b"")
        assert len(await admitted(calls)) == 5
        assert await admitted(arrive(reader, "Predict", 1))
        monkeypatch.setattr("kernelmesh.service.transports.requests._TURN_S", 0)
        await asyncio.gather(*arrive(RequestReader(), "Learn", 10))

    asyncio.run(run())


def test_a_refused_request_is_freed_without_the_garbage_collector():
    class Request:
        pass

    class Context:
        async def abort(self, *_):
            self.error = grpc.aio.AbortError()  # as gRPC keeps it
            raise self.error

    @guarded(Action.READ)
    async def refuse(_, request, context):
        raise OverloadError("full")

    rpc = SimpleNamespace(service=SimpleNamespace(authorise=lambda *_: None), caller=lambda _: None)
    context, request = Context(), Request()
    call, held = refuse(rpc, request, context), weakref.ref(request)
    del request
    gc.disable()
    try:
        with pytest.raises(grpc.aio.AbortError):
            call.send(None)
        assert held() is None
    finally:
        gc.enable()


def answers(rows, *doubts):
    marks = no_doubts(rows)
    marks.fill(doubts)
    return Estimate(np.zeros(rows), np.zeros(rows), doubts=marks if doubts else None)


def test_an_input_that_keeps_earning_a_warning_is_a_problem_until_it_stops(monkeypatch):
    doubts, stuck = Doubts(), Doubt("stuck", "no2")
    doubts.count(answers(100, Doubt("untrained")))
    doubts.count(answers(1, stuck))
    assert doubts.problem() == ""
    doubts.count(answers(9, stuck))
    assert "no2 is stuck" in doubts.problem()
    with monkeypatch.context() as patch:
        patch.setattr("kernelmesh.service.observe.doubts._RECENT_S", -1)
        assert doubts.problem() == ""
    doubts.count(answers(30))
    assert doubts.problem() == ""
    assert doubts.metric().series == {("untrained", ""): 100, ("stuck", "no2"): 10}
