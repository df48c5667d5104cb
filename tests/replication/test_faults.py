"""The fault simulation, and proof that it notices faults in the protocol."""

import math

import pytest

from kernelmesh.member.generations import Generations
from kernelmesh.member.producers import Producer, Verdict
from kernelmesh.member.refit import Refit
from kernelmesh.replication.datagram.pieces import Reassembly
from kernelmesh.replication.datagram.repair import Repair
from kernelmesh.replication.datagram.trickle import Trickle
from kernelmesh.replication.ledger.origin import Origin
from kernelmesh.replication.link.budget import Budget
from kernelmesh.replication.link.links import Links
from kernelmesh.replication.link.outbox import Outbox
from kernelmesh.replication.routes import Routes
from kernelmesh.service.storage.store import Store
from tests.faults.audit import BrokenPromiseError
from tests.faults.mishaps import Mishaps
from tests.faults.trial import run_seed


@pytest.mark.parametrize("first", range(0, 200, 100))
def test_fleets_keep_their_promises(first):
    for seed in range(first, first + 100):
        run_seed(seed)


def test_fleets_keep_their_promises_over_datagrams():
    # In 982 the member that is quicker to answer cannot be heard by the one that asks. In 3534,
    # three clones outbid each other in a ring.
    for seed in (*range(100), 982, 3534):
        run_seed(seed, datagrams=True)


@pytest.mark.parametrize("datagrams", [False, True])
def test_fleets_keep_their_promises_across_revisions(datagrams):
    for seed in range(5):
        run_seed(seed, datagrams=datagrams, revisions=True)


@pytest.mark.parametrize("seed", range(5))
def test_a_seed_replays_exactly(seed):
    first, second = ([each.sent for each in run_seed(seed).devices] for _ in range(2))
    assert first == second


def do_nothing(*_):
    pass


def without_a_window(self, sequence, checksum):
    return Verdict.REPEAT if sequence <= self.highest else Verdict.NEW


def without_timers(self, now):
    self.agenda.deadline = math.inf


def never_sends(self, now, should_send=Trickle.should_send):
    return should_send(self, now) and False


def never_slows(self, interval_s, now, begin=Trickle._begin):
    begin(self, min(interval_s, 10.0), now)


def give_way_to_anyone(self, rival, age):
    self._lost_name = "another device is also called this"


PLANTED = {
    "a restart keeps its incarnation": (Origin, "reincarnate", do_nothing, "identity|own"),
    "producers are not saved": (Store, "put_producer", do_nothing, "learned a sample twice"),
    "an overtaken batch is a repeat": (Producer, "judge", without_a_window, "lost a sample"),
    "a lost source is kept": (Routes, "lose", do_nothing, "do not agree|lacks"),
    "a mute is never lifted": (
        Outbox,
        "read_mutes",
        lambda self, muted, unmuted: self._muted_by_peer.update(muted),
        "do not agree|lacks",
    ),
    "dead links are kept": (Links, "tick", without_timers, "do not agree|lacks|waits"),
    "an earlier life is not outbid": (Origin, "_contest", do_nothing, "agree|lacks|clone runs"),
    "an earlier life is a clone": (Origin, "_contest", give_way_to_anyone, "took itself"),
    "spending is not counted": (Budget, "spend", do_nothing, "overspent"),
    "a crash forgets spending": (Budget, "load", do_nothing, "overspent"),
}


PLANTED_IN_DATAGRAMS = {
    "a listing is not answered": (Repair, "_answer", do_nothing, "do not agree|lacks"),
    "no beacon is sent": (Trickle, "should_send", never_sends, "do not agree|lacks"),
    "beacons never slow down": (Trickle, "_begin", never_slows, "not quiet|at rest"),
    "pieces are never joined": (Reassembly, "add", do_nothing, "do not agree|lacks|waits"),
}


PLANTED_IN_REVISIONS = {
    "a revision that loses is dropped": (Generations, "act", do_nothing, "revision .* was lost"),
    "a refit never ends": (Refit, "finish", do_nothing, "not refitted|revision .* was lost"),
}
ALL_PLANTED = PLANTED | PLANTED_IN_DATAGRAMS | PLANTED_IN_REVISIONS


@pytest.mark.parametrize("bug", ALL_PLANTED)
def test_a_planted_bug_is_caught(bug, monkeypatch):
    owner, name, replacement, symptom = ALL_PLANTED[bug]
    monkeypatch.setattr(owner, name, replacement)
    if owner is Budget:
        monkeypatch.setattr("tests.faults.trial.BUDGET_CHANCE", 1.0)
    if replacement is without_a_window:  # which takes a lost write, and a retry only later
        monkeypatch.setattr(Mishaps, "menu", lambda self: 4 * [self.retry, self._cut_write_short])
    with pytest.raises(BrokenPromiseError, match=symptom) as caught:
        for seed in range(300):
            run_seed(
                seed, datagrams=bug in PLANTED_IN_DATAGRAMS, revisions=bug in PLANTED_IN_REVISIONS
            )
    assert f"python -m tests.faults --seed {seed} " in str(caught.value)


def test_under_a_budget_addresses_that_refuse_do_not_keep_a_good_one_from_being_dialled():
    run_seed(6915)
