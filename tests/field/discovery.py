"""Nodes find each other by mDNS. Run under `unshare --net`, so that no packet leaves."""

import asyncio
import subprocess
import sys
import threading

import psutil

from kernelmesh.service.security.authority import Authority
from kernelmesh.service.security.tls import Credentials
from kernelmesh.service.transports.discovery import Discovery
from tests.support.fleet import (
    eventually,
    make_batch,
    running_fleet,
    start_together,
    wait_for_agreement,
)

HOST = "10.70.0.1"


def peers(node):
    return sorted(each.name for each in node.status().peers)


def check(fleet):
    ours, theirs = (Authority(fleet.directory / name) for name in ("ours", "theirs"))

    def add(name, authority):
        node = fleet.add(name, "--discover", tls=authority.enroll(name, "node"), start=False)
        node.address = node.address._replace(host="0.0.0.0")
        return node

    first, new, stranger = add("first", ours), add("new", ours), add("stranger", theirs)
    new.model = None
    new.start(wait=False)
    eventually(lambda: "no other node of this fleet has been found" in new.log())
    subprocess.run(["ip", "address", "add", f"{HOST}/24", "dev", "lan"], check=True)

    # An announcement that is wrong: it says that the other fleet's node is one of ours.
    stranger.start()
    wrong = Discovery(Credentials.load(ours.enroll("wrong", "node")), stranger.address)
    threading.Thread(target=asyncio.run, args=[wrong.run(announce=True)], daemon=True).start()
    eventually(lambda: "not from the same fleet" in new.log())

    first.start().learn(make_batch(300))
    new.wait_until_ready()
    assert f"from {HOST}:{first.address.port}" in new.log()
    eventually(lambda: peers(first) == ["new"])
    wait_for_agreement(first, new)
    assert new.error_on(make_batch(100, seed=1)) < 0.1

    for moved in (first, new):  # one of them dials, and the other is dialled
        moved.kill()
        moved.address = add("elsewhere", ours).address
        start_together(moved)
        eventually(lambda: (peers(first), peers(new)) == (["new"], ["first"]))
    assert peers(stranger) == []


if __name__ == "__main__":
    if any(each.isup for each in psutil.net_if_stats().values()):
        sys.exit("Run this in a new network namespace: unshare --net ...")
    for step in ("add lan type veth peer name far", "set lan up", "set far up", "set lo up"):
        subprocess.run(["ip", "link", *step.split()], check=True)
    with running_fleet() as fleet:
        check(fleet)
