"""Parts of a service whose faults cost only time or wear, and so cannot be seen from outside."""

import asyncio
from contextlib import closing
from types import SimpleNamespace

import pytest

from kernelmesh.errors import StorageError
from kernelmesh.member.journal import Submission
from kernelmesh.service.startup import fresh_rng
from kernelmesh.service.storage.keeper import Keeper
from kernelmesh.service.storage.store import FileStore
from kernelmesh.service.transports.door import Door
from tests.replication.bench import make_member
from tests.support.fleet import make_batch


def give_way_between_slices(monkeypatch, yield_s):
    """Returns the yields, and their seconds, in one second of work on a clock that they move."""
    clock = SimpleNamespace(now=0.0, yields=0)

    def sched_yield():
        clock.now += yield_s
        clock.yields += 1

    async def work():
        door = Door()
        for _ in range(1000):
            clock.now += 0.001
            await door.give_way()

    monkeypatch.setattr(
        "kernelmesh.service.transports.door.os", SimpleNamespace(sched_yield=sched_yield)
    )
    monkeypatch.setattr(
        "kernelmesh.service.transports.door.time", SimpleNamespace(monotonic=lambda: clock.now)
    )
    asyncio.run(work())
    return clock.yields, clock.yields * yield_s


def test_a_node_yields_its_core_after_every_slice_while_that_is_cheap(monkeypatch):
    assert give_way_between_slices(monkeypatch, 0.00005)[0] >= 1000


@pytest.mark.parametrize("time_slice_s", [0.0015, 0.004, 0.024])
def test_a_busy_program_on_the_same_core_gains_little_from_the_yields(monkeypatch, time_slice_s):
    assert 0 < give_way_between_slices(monkeypatch, time_slice_s)[1] < 0.15


def test_refused_samples_do_not_each_try_the_snapshot_that_failed(tmp_path, monkeypatch):
    monkeypatch.setattr("kernelmesh.service.storage.keeper._MAX_ENTRIES", 1)
    sample, draft = [Submission(make_batch(1))], tmp_path / "state.new"

    async def run(store):
        with closing(Keeper(make_member(), store)) as keeper:
            draft.mkdir()  # so that samples can be written, and no snapshot can
            await keeper.append(sample)
            await keeper.checkpoint_if_full()
            draft.rmdir()
            await keeper.checkpoint_if_full()
            with pytest.raises(StorageError, match="cannot write"):
                await keeper.append(sample)

            monkeypatch.setattr("kernelmesh.service.storage.keeper._SPACING_S", 0)
            await keeper.checkpoint_if_due()
            await keeper.append(sample)

    with closing(FileStore(tmp_path)) as store:
        store.load()
        asyncio.run(run(store))
        snapshot, journal = store.load()
    assert snapshot and len(journal) == 1


def test_a_service_draws_only_from_the_entropy_that_the_kernel_waits_for(monkeypatch):
    assert fresh_rng().random() != fresh_rng().random()
    monkeypatch.setattr("os.urandom", bytes)
    assert fresh_rng().random() == fresh_rng().random()
