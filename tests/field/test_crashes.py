"""Processes that die, and disks that are lost, copied or rolled back."""

import os
import shutil
import sys

import pytest

from kernelmesh.service.security.authority import Authority
from tests.field.kills import kill_under_load
from tests.field.machine import require
from tests.support.fleet import (
    eventually,
    make_batch,
    samples_by_origin,
    start_together,
    wait_for_agreement,
)

UNSEEN = make_batch(300, seed=100)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc/locks")
def test_kill_9_at_random_moments_under_load_loses_and_repeats_nothing(fleet):
    assert kill_under_load(fleet, kills=5)["samples"] > 0


def test_nodes_outlive_their_centre_and_rebuild_it_when_its_disk_is_lost(fleet):
    centre = fleet.add("fusion", start=False)
    nodes = [fleet.add(name, fusion=centre, start=False) for name in ("a", "idle", "gone")]
    _, a, idle, gone = start_together(centre, *nodes)
    a.learn(make_batch(8, seed=1))
    gone.learn(make_batch(8, seed=2))
    eventually(lambda: {"a", "gone"} <= samples_by_origin(centre).keys())
    gone.kill()

    centre.kill()
    a.learn(make_batch(600, seed=3))
    assert a.error_on(UNSEEN) < 0.1
    centre.start()
    eventually(
        lambda: samples_by_origin(centre).get("a", 0) > 500 and idle.status().peers_connected
    )
    before = wait_for_agreement(centre, a, idle)

    centre.kill()
    shutil.rmtree(centre.state)
    centre.start()
    eventually(lambda: centre.status().peers_connected == 2 and "a" in samples_by_origin(centre))
    assert wait_for_agreement(centre, a, idle) != before
    assert samples_by_origin(centre)["a"] == samples_by_origin(a)["a"]
    assert "gone" not in samples_by_origin(centre)
    assert idle.error_on(UNSEEN) < UNSEEN.labels.var() / 4


def test_an_old_backup_or_a_wiped_card_takes_nothing_from_the_fleet_and_a_clone_stops(fleet):
    hub = fleet.add("hub", start=False)
    a = fleet.add("a", peers=[hub], start=False)
    clone = fleet.add("a", peers=[hub], start=False)
    start_together(hub, a)
    a.learn(make_batch(100, seed=2))
    a.stop()
    shutil.copytree(a.state, clone.state)
    a.start().learn(make_batch(900, seed=3))
    eventually(lambda: samples_by_origin(hub).get("a", 0) > 600)

    for backup, samples in ((clone.state, 100), (None, 0)):
        a.kill()
        shutil.rmtree(a.state)
        if backup:
            shutil.copytree(backup, a.state)
        assert a.start().status().samples == samples
        wait_for_agreement(hub, a)
        assert samples_by_origin(hub)["a"] > 600
        assert hub.error_on(UNSEEN) < 0.1

    clone.start()
    silenced = eventually(lambda: [each for each in (a, clone) if "another device" in each.log()])[
        0
    ]
    survivor = clone if silenced is a else a
    assert "own name" in silenced.status().problems[0]
    assert silenced.metric("kernelmesh_silenced") == 1
    silenced.learn(make_batch(4000, seed=4))
    survivor.learn(make_batch(2000, seed=5))
    wait_for_agreement(hub, survivor)
    assert 1400 <= samples_by_origin(hub)["a"] <= 2100
    assert hub.error_on(UNSEEN) < 0.1


def test_a_clock_that_starts_in_1970_and_jumps_about_changes_nothing(fleet, tmp_path):
    printing = ("faketime", "-m", "-f", "+0", "printenv", "LD_PRELOAD")
    library = require(*printing, reason="faketime, to give one process a wrong clock").strip()
    clock = tmp_path / "clock"

    def set_clock(date):
        (tmp_path / "next").write_text(f"@{date} 00:00:05")
        (tmp_path / "next").replace(clock)

    set_clock("1970-01-01")
    env = os.environ | {
        "TZ": "UTC",
        "LD_PRELOAD": library,
        "FAKETIME_TIMESTAMP_FILE": str(clock),
        "FAKETIME_NO_CACHE": "1",
        # Setting a real clock leaves the monotonic one alone.
        "FAKETIME_DONT_FAKE_MONOTONIC": "1",
        "FAKETIME_FORCE_MONOTONIC_FIX": "0",
    }
    authority = Authority(tmp_path / "fleet")
    right = fleet.add("right", tls=authority.enroll("right", "node"))
    wrong = fleet.add("wrong", peers=[right], tls=authority.enroll("wrong", "node"), start=False)
    wrong.start(env=env)
    eventually(lambda: right.status().peers_connected)
    for seed, date in enumerate(["1970-01-01", "2090-06-01", "1999-12-31"]):
        set_clock(date)
        wrong.learn(make_batch(200 << seed, seed))
        wait_for_agreement(right, wrong)
    assert samples_by_origin(right)["wrong"] > 900
    assert wrong.metric("kernelmesh_link_failures_total") == 0
    assert wrong.stop() == 0
    assert [line[:4] for line in wrong.log().splitlines()] == ["1970", "1999"]
