"""Starting and stopping: options, variables, refusals and signals."""

import os
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from kernelmesh.errors import InputError
from kernelmesh.service.security.authority import Authority
from kernelmesh.service.security.tls import require_tls_off_loopback
from kernelmesh.service.startup import fresh_rng
from kernelmesh.service.transports.address import Address
from kernelmesh.sim.ports import free_address
from tests.field.kills import Producer, has_opened_state
from tests.support.fleet import eventually, failure_to_start, make_batch


def test_a_second_process_on_the_same_state_or_ports_is_refused(fleet):
    first = fleet.add("a")
    for shared, message in [
        ("state", "another process is using"),
        ("address", "port is taken"),
        ("metrics_address", "cannot serve metrics"),
    ]:
        second = fleet.add("a", start=False)
        setattr(second, shared, getattr(first, shared))
        assert message in failure_to_start(second)
    assert first.learn(make_batch(5)).learned == 5


@pytest.mark.parametrize("address", ["0.0.0.0:1", "[::]:1", "192.0.2.1:1", "localhost.example:1"])
def test_addresses_off_loopback_need_tls(address):
    with pytest.raises(InputError, match="needs mutual TLS"):
        require_tls_off_loopback(Address.parse(address), None)


def test_a_service_will_not_listen_off_loopback_without_tls(fleet):
    centre = fleet.add("fusion", start=False)
    centre.address = centre.address._replace(host="0.0.0.0")
    assert "needs mutual TLS" in failure_to_start(centre)
    assert not centre.state.exists()


def test_a_service_will_not_start_with_anothers_certificate(fleet, tmp_path):
    node = fleet.add("a", tls=Authority(tmp_path / "fleet").enroll("b", "node"), start=False)
    assert "certificate for b" in failure_to_start(node)


def test_variables_give_options_and_flags_outrank_them(fleet):
    peer, absent = fleet.add("peer"), free_address()
    node = fleet.add("flag", start=False)
    node.command = lambda: [sys.executable, "-m", "kernelmesh_node", "--name", "flag"]
    variables = {
        "NAME": "variable",
        "MODEL": node.model,
        "STATE": node.state,
        "LISTEN": node.address,
        "METRICS": node.metrics_address,
        "PEER": f"{absent},{peer.address}",
        "TLS": "",
    }
    node.start(env=os.environ | {f"KERNELMESH_{name}": str(v) for name, v in variables.items()})
    eventually(lambda: [each.name for each in peer.status().peers] == ["flag"])
    eventually(lambda: f"{absent}: nothing is listening there" in node.log())
    assert node.metric("kernelmesh_peers_connected") == 1


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc/locks")
@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_stops_a_node_cleanly_under_load_and_while_it_recovers(fleet, how):
    node = fleet.add("a")
    producers = [Producer(name, 3000, seed=name) for name in "pq"]
    with ThreadPoolExecutor() as pool:
        feeds = [pool.submit(each.send_until_cut_off, node) for each in producers]
        eventually(lambda: all(each.acknowledged for each in producers))
        node.popen.send_signal(how)
        assert [feed.result() for feed in feeds] + [node.popen.wait(60)] == [None, None, 0]
    node.stop()
    assert node.log().count("\n") == 2

    node.start()
    for producer in producers:
        producer.send(node)
    node.kill()
    node.start(wait=False)
    while node.popen.poll() is None and not has_opened_state(node):
        time.sleep(0.002)
    assert node.stop(how) == 0
    assert node.start().status().samples == sum(each.acknowledged for each in producers)


def test_a_service_draws_only_from_the_entropy_that_the_kernel_waits_for(monkeypatch):
    assert fresh_rng().random() != fresh_rng().random()
    monkeypatch.setattr("os.urandom", bytes)
    assert fresh_rng().random() == fresh_rng().random()
