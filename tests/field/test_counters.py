"""The counters, against counts made outside the program."""

import json
import subprocess
import sys
from contextlib import closing

import pytest

from tests.field.machine import require
from tests.field.peer import ScriptedPeer, hello
from tests.support.fleet import eventually, make_batch, make_model


@pytest.mark.parametrize("method", ["consensus", "omkl"])
def test_payload_is_exactly_the_distinct_updates_that_peers_receive(fleet, method):
    fleet.use_model(make_model(method))
    node = fleet.add("a")
    digest = node.status().model_digest

    def received_bits(peer):
        return 8 * sum(len(update.body) for frame in peer.frames for update in frame.updates)

    def all_received():
        return {received_bits(first), received_bits(second)} == {node.status().payload_bits}

    with (
        closing(ScriptedPeer(node.channel, hello(digest, "first")).listen()) as first,
        closing(ScriptedPeer(node.channel, hello(digest, "second")).listen()) as second,
    ):
        eventually(lambda: node.status().peers_connected == 2)
        for seed in range(30):
            node.learn(make_batch(4, seed))
            # A peer that fell behind could be sent one whole contribution in place of many updates.
            eventually(all_received)
        eventually(lambda: not node.status().settling and all_received())
        assert sum(len(frame.updates) for frame in first.frames) >= 5
        assert 8 * node.metric("kernelmesh_payload_bytes_total") == received_bits(first)


def test_wire_bytes_match_a_network_namespace_with_and_without_tls(pytestconfig):
    loopback = "ip link set lo up && ip -6 address show lo | grep -q ::1"
    require("unshare", "--net", "sh", "-c", loopback, reason="root, network namespaces and IPv6")
    command = ["unshare", "--net", sys.executable, "-m", "tests.field.wire_count"]
    counts = json.loads(subprocess.check_output(command, cwd=pytestconfig.rootpath))
    assert counts["tls"]["kernel"] > 5000
    for each in counts.values():
        assert each["metered"] == pytest.approx(each["kernel"], rel=0.1)
