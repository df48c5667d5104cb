"""What an operator does to a running fleet, as docs/guide/operations.md describes it."""

import json
import queue
from contextlib import closing

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection_pb2, reflection_pb2_grpc

from kernelmesh.schema.batch import Batch
from kernelmesh.service.security.authority import Authority
from kernelmesh.service.security.tls import Credentials
from kernelmesh.service.transports.channels import open_blocking_channel
from kernelmesh.v1 import node_pb2 as api
from kernelmesh.v1.link_pb2 import ROLE_PEER, ROLE_SPOKE
from kernelmesh.v1.node_pb2_grpc import NodeStub
from tests.field.peer import ScriptedPeer, hello
from tests.support.fleet import (
    eventually,
    failure_to_start,
    kernelmesh,
    make_batch,
    make_model,
    samples_by_origin,
    start_together,
    wait_for_agreement,
)

UNSEEN = make_batch(300, seed=100)
SAMPLES = api.Samples(packed=make_batch(1).pack())


def assert_shut_out(node, tls):
    with open_blocking_channel(node.address, Credentials.load(tls)) as channel:
        stub, health = NodeStub(channel), health_pb2_grpc.HealthStub(channel)
        reflection = reflection_pb2_grpc.ServerReflectionStub(channel)
        question = reflection_pb2.ServerReflectionRequest(list_services="")
        for call in [
            lambda: stub.Describe(api.DescribeRequest()),
            lambda: stub.Learn(SAMPLES),
            lambda: next(stub.LearnStream(iter([SAMPLES]))),
            lambda: stub.Predict(SAMPLES),
            lambda: stub.GetStatus(api.StatusRequest()),
            lambda: stub.Retire(api.RetireRequest(name="other", force=True)),
            lambda: health.Check(health_pb2.HealthCheckRequest()),
            lambda: next(health.Watch(health_pb2.HealthCheckRequest())),
            lambda: next(reflection.ServerReflectionInfo(iter([question]))),
        ]:
            with pytest.raises(grpc.RpcError, match="has been retired"):
                call()
        if "--fusion" in node.arguments:
            return  # it takes no links
        for name, why in [(tls.name, "has been retired"), ("other", "holds the certificate of")]:
            greeting = hello(node.status().model_digest, name)
            greeting.hello.role = ROLE_SPOKE if node.name == "fusion" else ROLE_PEER
            with closing(ScriptedPeer(channel, greeting)) as peer:
                answer = next(peer.call)
                assert not answer.HasField("hello") and not answer.updates
                assert why in answer.refusal


@pytest.mark.parametrize("hub_name", ["hub", "fusion"])
def test_retiring_removes_a_contribution_everywhere_and_shuts_its_certificate_out(fleet, hub_name):
    authority = Authority(fleet.directory / "fleet")
    hub = fleet.add(hub_name, tls=authority.enroll(hub_name, "node"), start=False)
    links = {"fusion": hub} if hub_name == "fusion" else {"peers": [hub]}
    a, bad = (
        fleet.add(name, tls=authority.enroll(name, "node"), start=False, **links)
        for name in ("a", "bad")
    )
    start_together(hub, a, bad)
    a.learn(make_batch(400, seed=1))
    bad.learn(make_batch(400, seed=2))
    eventually(lambda: {"a", "bad"} <= samples_by_origin(hub).keys())
    before = wait_for_agreement(hub, a, bad)

    with open_blocking_channel(a.address, Credentials.load(bad.tls)) as channel:
        requests = queue.SimpleQueue()
        requests.put(SAMPLES)
        stream = NodeStub(channel).LearnStream(iter(requests.get, None))
        assert next(stream).learned == 1

        admin = authority.enroll("laptop", "admin")
        assert kernelmesh("retire", "bad", "--node", hub.address, "--tls", admin).returncode == 0
        eventually(lambda: any(each.retired for each in a.status().contributions))
        requests.put(SAMPLES)
        requests.put(None)
        with pytest.raises(grpc.RpcError, match="bad has been retired"):
            next(stream)
    assert a.status().samples == 401
    assert wait_for_agreement(hub, a) != before
    assert {each.origin: each.weight for each in hub.status().contributions}["a"] == pytest.approx(
        1
    )
    assert "bad" not in samples_by_origin(hub) | samples_by_origin(a)
    eventually(lambda: "bad has been retired" in bad.log())
    assert bad.metric("kernelmesh_silenced") == 1

    # Each comes back alone, so what it knows is from its own disk.
    hub.kill()
    a.stop()
    for end in (a, hub):
        assert_shut_out(end.start(), bad.tls)
        end.kill()


def test_the_shared_model_heals_without_new_samples_once_a_biased_node_is_retired(fleet):
    centre = fleet.add("fusion", start=False)
    a, biased = (fleet.add(name, fusion=centre, start=False) for name in ("a", "biased"))
    start_together(centre, a, biased)
    a.learn(make_batch(400, seed=1))
    wrong = make_batch(400, seed=2)
    biased.learn(Batch(wrong.inputs, wrong.labels + 2))
    eventually(lambda: {"a", "biased"} <= samples_by_origin(centre).keys())
    wait_for_agreement(centre, a, biased)

    centre.stub.Retire(api.RetireRequest(name="biased"))
    wait_for_agreement(centre, a)
    assert ((a.predict(UNSEEN).shared_values - UNSEEN.labels) ** 2).mean() < 0.1


def test_moving_to_a_new_model_file_loses_nothing_silently(fleet):
    a = fleet.add("a", start=False)
    b = fleet.add("b", peers=[a], start=False)
    start_together(a, b)
    history = make_batch(400)
    a.learn(history)
    a.stub.Retire(api.RetireRequest(name="stolen", force=True))
    status = json.loads(kernelmesh("status", "--node", a.address, "--json").stdout)
    retired = [each["origin"] for each in status["contributions"] if each["retired"]]
    wait_for_agreement(a, b)

    # The new file is refused on the old state, which stays as it was.
    old_model, old_state, new = a.model, a.state, make_model(seed=1)
    fleet.use_model(new)
    a.stop()
    kept = {path: path.read_bytes() for path in old_state.iterdir()}
    a.model = fleet.model
    refusal = failure_to_start(a)
    assert status["model_digest"] in refusal and new.digest.hex() in refusal
    assert {path: path.read_bytes() for path in old_state.iterdir()} == kept

    # Half way, the two fleets do not mix, and the old one still predicts.
    a.state = fleet.directory / "new-a"
    a.start()
    for name in retired:
        assert kernelmesh("retire", name, "--force", "--node", a.address).returncode == 0
    a.learn(history)
    eventually(lambda: any("same file" in each for each in b.status().problems))
    assert b.error_on(UNSEEN) < 0.1

    b.stop()
    b.model, b.state = fleet.model, fleet.directory / "new-b"
    wait_for_agreement(a, b.start())
    assert b.error_on(UNSEEN) < 0.1
    assert [each.origin for each in b.status().contributions if each.retired] == ["stolen"]

    # The way back is the old file and the old directory.
    a.stop()
    a.model, a.state = old_model, old_state
    assert a.start().status().samples == 400
