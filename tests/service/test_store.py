"""What the store gives back: the same node, each message once, and no more than its bounds."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kernelmesh import stored
from kernelmesh.errors import StorageError
from kernelmesh.limits import MAX_SEQUENCE_GAPS
from kernelmesh.member.journal import Entry
from kernelmesh.member.producers import Producer, Verdict
from kernelmesh.schema.batch import Batch
from kernelmesh.service.storage.retention import Retention
from kernelmesh.service.storage.store import Checkpoint, StaleMemberError, Store
from tests.faults.disk import Disk
from tests.faults.samples import SAMPLES
from tests.replication.bench import feed_all, fleet, make_member
from tests.support.stored import checkpoint, submit

DAY_S = 86_400
PROBE = SAMPLES.inputs[-20:]


def named(first, count):
    return tuple(map(str, range(first, first + count)))


def unlabelled(first, count):
    return Batch(SAMPLES.inputs[first : first + count], np.full(count, np.nan), named(first, count))


def labels(first, count):
    rows = SAMPLES[first : first + count]
    return Batch(np.full_like(rows.inputs, np.nan), rows.labels, named(first, count))


def started(disk, **how):
    node = make_member(**how)
    store = disk.recover(node)
    checkpoint(node, store)
    return node, store


def with_clock(node, **retention):
    """Returns a store, and a list whose one item is its time."""
    now = [0.0]
    store = Store(Disk(), node, Retention(**retention), lambda: now[0])
    store.create(Checkpoint.of(node))
    return store, now


@pytest.mark.parametrize("method", ["consensus", "omkl", "halk"])
def test_a_replay_gives_back_a_lone_node_with_its_pauses_and_waiting_samples(method):
    disk, how = Disk(), {"method": method} | ({"nodes": 1} if method == "omkl" else {})
    node, store = started(disk, **how)
    for turn in range(6):
        now = 1000.0 * turn
        while node.replica.deadline < now:
            node.replica.tick(node.replica.deadline)
        submit(node, store, unlabelled(100 * turn, 10), now=now)
        submit(node, store, labels(100 * turn, 5), now=now)
        submit(node, store, SAMPLES[100 * turn + 10 : 100 * turn + 60], now=now)
        if turn == 1:
            checkpoint(node, store)
    successor, its_store = started(disk.copy(), **how)
    assert len(successor.pending) == len(node.pending) == 30
    assert successor.score.exact == node.score.exact
    assert successor.predict(PROBE).values.tolist() == node.predict(PROBE).values.tolist()
    for first in (5, 505):
        served = submit(successor, its_store, labels(first, 5)).estimate.values
        assert served.tolist() == submit(node, store, labels(first, 5)).estimate.values.tolist()


@pytest.mark.parametrize("method", ["consensus", "omkl"])
def test_a_replay_gives_back_a_node_that_was_following_its_peers(method):
    world, (device, *_) = fleet("mesh", 3, method)
    feed_all(world, rounds=60)
    world.run_for(100)
    feed_all(world, rounds=30)
    world.run_for(100)
    device.feed()
    device.submit_again(0)  # each commit records what the learner did since the last
    node, disk = device.member, device.disk.copy()
    device.stop()
    device.disk = disk
    device.start()
    assert node.score.samples == 91 and len(node.ledger.contributors()) == 3
    assert device.member.score.exact == node.score.exact
    assert device.member.predict(PROBE).values.tolist() == node.predict(PROBE).values.tolist()


def test_labels_that_lag_by_more_than_memory_holds_are_all_learned():
    disk = Disk()
    node, store = started(disk)
    for first in range(0, 30_000, 10_000):
        submit(node, store, unlabelled(first, 10_000))
        checkpoint(node, store)
        assert node.pending.in_memory == 0
    node, store = started(disk)
    assert submit(node, store, labels(0, 500)).learned == 500
    for _ in range(2):
        assert len(submit(node, store, labels(499, 1)).rejections) == 1
        checkpoint(node, store)
    assert len(node.pending) == len(started(disk)[0].pending) == 29_500


def test_a_label_finds_the_latest_sample_in_its_window_on_disk_or_in_memory():
    node, store = started(Disk(), method="omkl", nodes=1)
    submit(node, store, SAMPLES[:50])
    readings = Batch(SAMPLES.inputs[:3], np.full(3, np.nan))
    times = np.array([[10.0, 10], [20, 20], [30, 30]])
    served = submit(node, store, readings[:2], windows=times[:2]).estimate.values.tolist()
    checkpoint(node, store)
    served += submit(node, store, readings[2:], windows=times[2:]).estimate.values.tolist()
    windows = np.array([[0.0, 25], [0, 99], [11, 19], [0, 15], [0, 25]])
    outcome = submit(node, store, Batch(np.full((5, 1), np.nan), np.ones(5)), windows=windows)
    assert [each.row for each in outcome.rejections] == [2]
    assert outcome.estimate.values.tolist() == [served[index] for index in (1, 2, 0, 1)]


@pytest.mark.parametrize("saved", [False, True])
def test_a_label_finds_no_sample_of_another_site(saved):
    node, store = started(Disk())
    readings = Batch(SAMPLES.inputs[:2], np.full(2, np.nan), sites=("a", "c"))
    submit(node, store, readings, windows=np.full((2, 2), 5.0))
    if saved:
        checkpoint(node, store)
    late = Batch(np.full((4, 1), np.nan), np.ones(4), sites=("", "a", "b", "c"))
    outcome = submit(node, store, late, windows=np.tile([0.0, 9], (4, 1)))
    assert [each.row for each in outcome.rejections] == [0, 2]


def test_waiting_samples_expire_by_size_and_by_age_and_are_counted():
    node = make_member()
    store, now = with_clock(node, waiting_mb=0.1, waiting_days=2)
    submit(node, store, unlabelled(0, 500))
    checkpoint(node, store)
    kept = len(node.pending)
    assert 300 < kept < 500 and node.pending.expired == 500 - kept
    outcome = submit(node, store, Batch.join([labels(0, 1), labels(499, 1)]))
    assert [each.row for each in outcome.rejections] == [0]

    now[0] = 2.5 * DAY_S
    submit(node, store, unlabelled(1000, 7))
    checkpoint(node, store)
    assert (len(node.pending), node.pending.expired) == (7, 499)


def test_the_archive_keeps_the_latest_samples_up_to_its_size_and_age():
    node = make_member()
    store, now = with_clock(node, archive_mb=0.05, archive_days=10)
    for day in range(8):
        now[0] = day * DAY_S
        submit(node, store, SAMPLES[1000 * day : 1000 * (day + 1)])  # 16 kB
        checkpoint(node, store)
    kept = [
        entry.batch for entry, _ in store.archive.read(store.archive.first(), 8, node.model.schema)
    ]
    assert np.array_equal(Batch.join(kept).labels, SAMPLES.labels[4000:8000])
    for day, first in ((16.5, 8), (18, None)):
        now[0] = day * DAY_S
        checkpoint(node, store)
        assert store.archive.first() == first
    submit(node, store, SAMPLES[:1])
    assert store.archive.first() == 9
    assert started(store.database)[0].score.samples == 8001


def test_a_long_replay_takes_checkpoints_so_that_its_memory_is_bounded(monkeypatch):
    disk = Disk()
    node, store = started(disk)
    for first in range(0, 500, 50):
        submit(node, store, unlabelled(first, 50))
    monkeypatch.setattr("kernelmesh.service.storage.store._MAX_WAITING_IN_MEMORY", 100)
    disk.recover(node := make_member())
    assert (len(node.pending), node.pending.in_memory) == (500, 100)


@given(st.lists(st.integers(1, 2 * MAX_SEQUENCE_GAPS)), st.sampled_from([0, 1000, 2**64 - 200]))
def test_a_producer_knows_exactly_which_numbers_it_has_had(numbers, offset):
    producer = Producer()
    for number in dict.fromkeys(numbers):
        assert producer.judge(offset + number, 0) is Verdict.NEW
        producer.take(offset + number, 0)
    producer = stored.decode(stored.encode(producer), Producer)
    repeats = {n for n in range(1, 199) if producer.judge(offset + n, 0) is Verdict.REPEAT}
    assert repeats == set(numbers)


def test_a_number_far_behind_is_learned_if_it_never_came_or_else_the_node_cannot_tell():
    node, store = started(Disk())
    for sequence in range(2, 300):
        submit(node, store, SAMPLES[:1], "p", sequence)
    assert submit(node, store, SAMPLES[:1], "p", 1).learned == 1
    assert submit(node, store, SAMPLES[:1], "p", 5) is Verdict.REPEAT
    for sequence in (1, 293, 299):
        assert submit(node, store, SAMPLES[1:2], "p", sequence) is Verdict.REUSED
    for gap in range(1, MAX_SEQUENCE_GAPS + 3):
        submit(node, store, SAMPLES[:1], "p", 1000 * gap)
    assert submit(node, store, SAMPLES[:1], "p", 500) is Verdict.TOO_OLD


def test_a_node_that_has_forgotten_producers_says_that_it_cannot_vouch_for_a_new_one(monkeypatch):
    monkeypatch.setattr("kernelmesh.service.storage.store.MAX_PRODUCERS", 3)
    disk = Disk()
    node, store = started(disk)
    for name, sequence in (("a", 1), ("b", 1), ("c", 1), ("a", 2), ("d", 1)):
        submit(node, store, SAMPLES[:1], name, sequence)
    checkpoint(node, store)
    admissions, _ = started(disk)[1].append([Entry(SAMPLES[:1], name, 1) for name in "ab"])
    assert [each.verdict for each in admissions] == [Verdict.REPEAT, Verdict.UNVERIFIED]


def test_a_failed_write_that_reached_the_disk_stops_the_node_and_is_learned_at_the_restart():
    disk = Disk()
    node, store = started(disk)
    disk.next_write = "kept"
    with pytest.raises(StorageError):
        submit(node, store, SAMPLES[:5], "p", 1)
    with pytest.raises(StaleMemberError):
        submit(node, store, SAMPLES[:5], "p", 1)
    node, store = started(disk)
    assert submit(node, store, SAMPLES[:5], "p", 1) is Verdict.REPEAT
    assert node.score.samples == 5


def test_state_of_another_name_or_model_is_refused_with_both_named():
    saved, other = make_member("a"), make_member("a", seed=1)
    with pytest.raises(StorageError, match="belongs to a, not b"):
        Disk.of(saved).recover(make_member("b"))
    digests = f"{saved.model.digest.hex()}.*{other.model.digest.hex()}"
    with pytest.raises(StorageError, match=digests):
        Disk.of(saved).recover(other)


def test_a_large_snapshot_is_written_in_pieces_and_read_whole():
    node, store = started(Disk())
    saved = Checkpoint.of(node)
    saved.snapshot.job = np.random.default_rng(0).bytes(5_000_000)
    store.checkpoint(saved)
    [(longest,)] = store.database.run("SELECT max(length(value)) FROM snapshot")
    assert longest < 1.1e6
    assert store.read("snapshot", type(saved.snapshot), "it").job == saved.snapshot.job
