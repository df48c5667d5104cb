"""A new device needs only its certificate and one address."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from ipaddress import IPv4Address, IPv4Interface

import grpc
import pytest

from kernelmesh.service.security.authority import Authority
from kernelmesh.service.transports.discovery import nearby_host
from kernelmesh.v1 import node_pb2, node_pb2_grpc
from tests.field.machine import require
from tests.support.fleet import (
    eventually,
    failure_to_start,
    kernelmesh,
    make_batch,
)


def test_a_node_waits_for_the_model_and_keeps_it_through_a_backup(fleet, tmp_path):
    authority = Authority(tmp_path / "fleet")
    centre = fleet.add("fusion", tls=authority.enroll("fusion", "node"), start=False)
    node = fleet.add("new", fusion=centre, tls=authority.enroll("new", "node"), start=False)
    node.model = None
    node.start(wait=False)
    eventually(lambda: f"model file: {centre.address}: nothing is listening" in node.log())
    centre.start()
    node.wait_until_ready().learn(make_batch(300))

    admin = ["--node", node.address, "--tls", authority.enroll("laptop", "admin")]
    kernelmesh("export", *admin, "-o", tmp_path / "first.km")
    assert (tmp_path / "first.km").read_bytes() == fleet.model.read_bytes()
    kernelmesh("backup", *admin, "-o", tmp_path / "backup")
    for each in (node, centre):
        each.stop()
    node.state, centre.model = tmp_path / "restored", None
    kernelmesh("restore", tmp_path / "backup", "--state", node.state)
    assert node.start().status().samples == 300
    assert centre.start().status().model_digest == node.status().model_digest


def test_a_damaged_model_is_not_kept_and_another_peer_is_asked(fleet):
    good = fleet.add("good", start=False)

    class Damaging(node_pb2_grpc.NodeServicer):
        def GetModelFile(self, request, context):
            yield node_pb2.ModelFilePiece(data=fleet.model.read_bytes()[:-1])

    server = grpc.server(ThreadPoolExecutor(1))
    node_pb2_grpc.add_NodeServicer_to_server(Damaging(), server)
    bad = f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
    server.start()
    node = fleet.add("new", "--peer", bad, peers=[good], start=False)
    node.model = None
    node.start(wait=False)
    eventually(lambda: f"{bad}: the model file is damaged" in node.log())
    assert not node.state.exists()
    good.start()
    assert node.wait_until_ready().status().model_digest == good.status().model_digest
    server.stop(None)


def test_a_member_with_nobody_to_ask_says_what_it_needs(fleet):
    node = fleet.add("new", start=False)
    node.model = None
    assert "pass --model" in failure_to_start(node)


def test_peers_of_one_fleet_find_each_other_by_mdns(pytestconfig):
    cable = ("ip", "link", "add", "lan", "type", "veth", "peer", "name", "far")
    require("unshare", "--net", *cable, reason="root and network namespaces")
    command = ["unshare", "--net", sys.executable, "-m", "tests.field.discovery"]
    subprocess.run(command, cwd=pytestconfig.rootpath, check=True)


@pytest.mark.parametrize(
    ("announced", "dialled"),
    [
        (["172.17.0.1", "192.168.1.9"], "192.168.1.9"),
        (["192.168.1.5"], "192.168.1.5"),
        (["10.0.0.9", "127.0.0.1"], None),
    ],
)
def test_only_an_address_on_our_own_network_is_dialled(announced, dialled):
    ours = {IPv4Interface("172.17.0.1/16"), IPv4Interface("192.168.1.5/24")}
    host = nearby_host([*map(IPv4Address, announced)], ours)
    assert (host and str(host)) == dialled
