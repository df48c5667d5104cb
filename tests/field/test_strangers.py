"""Who is kept out, and what each end is told."""

import dataclasses
import socket
import stat
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import grpc
import pytest
from click.testing import CliRunner

from kernelmesh.cli.enroll import command as enroll
from kernelmesh.errors import KernelmeshError, PeerError
from kernelmesh.limits import MAX_MESSAGE_BYTES
from kernelmesh.service.security.authority import Authority
from kernelmesh.service.security.proof import prove_name, proven_name
from kernelmesh.service.security.tls import SERVICE_HOST, Credentials
from kernelmesh.service.transports.calls import calling
from kernelmesh.service.transports.channels import open_blocking_channel
from kernelmesh.sim.ports import free_address
from kernelmesh.v1 import node_pb2 as api
from kernelmesh.v1.link_pb2_grpc import MeshServicer, add_MeshServicer_to_server
from kernelmesh.v1.node_pb2_grpc import NodeStub
from tests.field.peer import ScriptedPeer, hello
from tests.support.fleet import eventually, make_batch, running_fleet, start_together


@pytest.fixture(scope="module")
def fleet():
    with running_fleet() as fleet:
        fleet.authority = Authority(fleet.directory / "ours")
        fleet.foreign = Authority(fleet.directory / "theirs").enroll("foreign", "node")
        yield fleet


@pytest.fixture(scope="module")
def node(fleet):
    return fleet.add("a", tls=fleet.authority.enroll("a", "node"))


def channel_as(node, directory):
    return open_blocking_channel(node.address, Credentials.load(directory))


def link(channel, node, name):
    """Returns why a link was refused, or "" if it was not."""
    with closing(ScriptedPeer(channel, hello(node.status().model_digest, name))) as peer:
        try:
            return next(peer.call).refusal
        except grpc.RpcError as error:
            return f"{error.code().name}: {error.details()}"


def complaint(address, tls):
    with pytest.raises(KernelmeshError) as error, calling(address, tls) as stub:
        stub.GetStatus(api.StatusRequest(), timeout=30)
    return str(error.value)


def test_tls_stops_callers_with_no_certificate_a_foreign_one_or_an_expired_one(fleet, node):
    ours = Credentials.load(node.tls)
    anonymous = grpc.ssl_channel_credentials(ours.ca)
    as_service = [("grpc.ssl_target_name_override", SERVICE_HOST), ("grpc.enable_http_proxy", 0)]
    foreign = dataclasses.replace(Credentials.load(fleet.foreign), ca=ours.ca)
    strangers = {
        "plain": open_blocking_channel(node.address, None),
        "anonymous": grpc.secure_channel(str(node.address), anonymous, as_service),
        "foreign": open_blocking_channel(node.address, foreign),
        "expired": channel_as(node, fleet.authority.enroll("expired", "node", days=-1)),
    }
    for name, channel in strangers.items():
        with channel:
            assert link(channel, node, name).startswith("UNAVAILABLE"), name
            with pytest.raises(grpc.RpcError, match="UNAVAILABLE"):
                NodeStub(channel).GetStatus(api.StatusRequest(), timeout=30)
    with channel_as(node, fleet.authority.enroll("member", "node")) as channel:
        assert link(channel, node, "member") == ""


@pytest.mark.parametrize(
    ("role", "allowed"),
    [("reader", {"read"}), ("feeder", {"read", "learn"}), ("admin", {"read", "learn", "retire"})],
)
def test_a_role_allows_its_own_calls_and_never_a_link(fleet, node, role, allowed):
    samples = api.Samples(packed=make_batch(1).pack())
    with channel_as(node, fleet.authority.enroll(role, role)) as channel:
        why = f"{role} is enrolled as {role} and cannot link to this fleet"
        assert why in link(channel, node, role)
        assert why in node.log()
        stub = NodeStub(channel)
        for action, call in [
            ("read", lambda: stub.Predict(samples)),
            ("learn", lambda: stub.Learn(samples)),
            ("learn", lambda: list(stub.LearnStream(iter([samples])))),
            ("retire", lambda: stub.Retire(api.RetireRequest(name="old", force=True))),
        ]:
            if action in allowed:
                call()
            else:
                with pytest.raises(grpc.RpcError, match="PERMISSION_DENIED"):
                    call()


def test_a_node_that_dials_cannot_use_anothers_name(fleet, node):
    with channel_as(node, fleet.authority.enroll("liar", "node")) as channel:
        assert "honest holds the certificate of liar" in link(channel, node, "honest")
    eventually(lambda: "honest holds the certificate of liar" in node.log())


class Impostor(MeshServicer):
    """Answers a link as "honest", with whatever proof it has."""

    def __init__(self, headers):
        self._headers = headers

    def Link(self, frames, context):
        context.send_initial_metadata(self._headers)
        for frame in frames if self._headers else ():
            yield hello(frame.hello.model_digest.hex(), "honest")


@contextmanager
def serving(servicer, credentials):
    server, address = grpc.server(ThreadPoolExecutor(2)), free_address()
    add_MeshServicer_to_server(servicer, server)
    pair = (credentials.key, credentials.certificate)
    server.add_secure_port(str(address), grpc.ssl_server_credentials([pair]))
    server.start()
    try:
        yield address
    finally:
        server.stop(None).wait()


def test_a_node_that_is_dialled_cannot_use_anothers_name(fleet):
    liar, honest, b = (
        Credentials.load(fleet.authority.enroll(name, "node")) for name in ("liar", "honest", "b")
    )
    assert proven_name(b, dict(prove_name(honest, "b"))) == "honest"
    for useless in (prove_name(honest, "liar"), prove_name(Credentials.load(fleet.foreign), "b")):
        with pytest.raises(PeerError):
            proven_name(b, dict(useless))
    with (
        serving(Impostor(prove_name(liar, "b")), liar) as with_own_proof,
        serving(Impostor([]), liar) as with_none,
    ):
        node = fleet.add("b", "--peer", with_own_proof, "--peer", with_none, tls=b.directory)
        eventually(lambda: "honest holds the certificate of liar" in node.log())
        eventually(lambda: "did not prove its name" in node.log())
        assert node.status().peers_connected == 0


def test_each_failure_to_connect_is_explained(fleet, node):
    expired = fleet.authority.enroll("late", "node", days=-1)
    late = fleet.add("late", tls=expired, peers=[node], start=False)
    plain = fleet.add("plain", peers=[node], start=False)
    start_together(late, plain)
    assert "nothing is listening" in complaint(free_address(), None)
    assert "it needs --tls" in complaint(node.address, None)
    assert "does not use TLS" in complaint(plain.address, node.tls)
    assert "not from the same fleet" in complaint(node.address, fleet.foreign)
    assert "its certificate has expired" in complaint(late.address, node.tls)
    assert "our certificate has expired" in complaint(node.address, expired)
    assert "not a gRPC port" in complaint(node.metrics_address, None)
    assert "Enroll with --renew" in late.log()
    eventually(lambda: "our certificate has expired" in late.log())
    eventually(lambda: "it needs --tls" in plain.log())


@pytest.mark.parametrize(
    "method",
    [
        "kernelmesh.v1.Node/Learn",
        "kernelmesh.v1.Node/LearnStream",
        "kernelmesh.v1.Node/GetStatus",
        "grpc.health.v1.Health/Watch",
        "grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo",
        "kernelmesh.v1.Mesh/Link",
    ],
)
def test_undecodable_and_oversized_messages_are_refused_without_a_traceback(node, method):
    def answer(message):
        try:
            return str(list(node.channel.stream_stream(f"/{method}")(iter([message]), timeout=30)))
        except grpc.RpcError as error:
            return error.details()

    samples = node.status().samples
    assert "could not be decoded" in answer(b"\xff\xff\xff")
    assert "larger than max" in answer(bytes(MAX_MESSAGE_BYTES + 1))
    assert node.status().samples == samples
    assert "ERROR" not in node.log()


def test_a_scraper_that_hangs_up_or_sends_rubbish_leaves_no_trace(node):
    log = node.log()
    for request in (b"", b"GET /metr", b"\x16\x03\x01\xff\r\n\r\n", b"GET / HTTP/1.1\r\n\r\n"):
        with socket.create_connection(node.metrics_address) as connection:
            connection.sendall(request)
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, b"\1\0\0\0\0\0\0\0")
    assert node.metric("kernelmesh_info") == 1
    assert node.log() == log


def test_keys_are_their_owners_alone_and_are_never_shown(fleet, node):
    shown = node.metrics_text() + str(node.status()) + repr(Credentials.load(node.tls))
    shown += "".join(process.log() for process in fleet.processes)
    keys = list(fleet.directory.glob("*/*/key.pem"))
    assert {"_authority", "a"} <= {key.parent.name for key in keys}
    for key in keys:
        assert key.read_text().splitlines()[2] not in shown
    for path in (*keys, *node.state.iterdir()):
        assert stat.S_IMODE(path.stat().st_mode) == 0o600
        assert stat.S_IMODE(path.parent.stat().st_mode) == 0o700


def test_renewing_must_be_asked_for_and_keeps_the_role(tmp_path):
    def run(*arguments):
        CliRunner().invoke(enroll, ["s", "--fleet", tmp_path, *arguments], catch_exceptions=False)
        return Credentials.load(tmp_path / "s")

    first = run("--role", "feeder")
    with pytest.raises(KernelmeshError, match="pass --renew"):
        run()
    renewed = run("--renew")
    assert (renewed.identity.role, renewed.key != first.key) == ("feeder", True)
    assert run("--renew", "--role", "admin").identity.role == "admin"
