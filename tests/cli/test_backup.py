"""`backup` and `restore`, with real nodes."""

import shutil
import stat

import grpc
import pytest

from kernelmesh.service.security.authority import Authority
from kernelmesh.v1 import node_pb2 as api
from tests.support.fleet import kernelmesh, make_batch, make_model


def test_a_node_restored_from_a_backup_has_its_samples_producers_and_retirements(fleet, tmp_path):
    node, file = fleet.add("a"), tmp_path / "a.backup"
    node.learn(make_batch(400), producer="p", sequence=1)
    node.stub.Retire(api.RetireRequest(name="gone", force=True))
    assert kernelmesh("backup", "--node", node.address, "-o", file).returncode == 0
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    node.learn(make_batch(100, seed=1), producer="p", sequence=2)
    node.kill()

    assert "is not empty" in kernelmesh("restore", file, "--state", node.state).stderr
    shutil.rmtree(node.state)
    assert kernelmesh("restore", file, "--state", node.state).returncode == 0
    status = node.start().status()
    assert status.samples == 400
    assert [each.origin for each in status.contributions if each.retired] == ["gone"]
    assert node.learn(make_batch(400), producer="p", sequence=1).duplicate
    assert node.learn(make_batch(100, seed=1), producer="p", sequence=2).learned == 100
    assert node.error_on(make_batch(200, seed=50)) < 0.1


def test_samples_are_taken_during_a_slow_backup_and_are_not_in_it(fleet, tmp_path):
    fleet.use_model(make_model("omkl", frequencies=4, batch=1000, nodes=1))
    node = fleet.add("a")
    for seed in range(30):
        node.learn(make_batch(10_000, seed))
    key = (node.state / "backup.key").read_bytes()
    pieces = node.stub.Backup(api.BackupRequest(key=key))
    first = next(pieces).data
    for seed in range(30):  # more than the log holds before it is moved into the file
        node.learn(make_batch(10_000, seed))
    (file := tmp_path / "slow").write_bytes(first + b"".join(each.data for each in pieces))
    copy = fleet.add("a", start=False)
    assert kernelmesh("restore", file, "--state", copy.state).returncode == 0
    assert copy.start().status().samples == 300_000

    file.write_bytes(first)
    assert "not a whole backup" in kernelmesh("restore", file, "--state", tmp_path / "new").stderr


def test_raw_samples_go_only_to_an_admin_or_to_one_who_can_read_the_state(fleet, tmp_path):
    authority, file = Authority(tmp_path / "fleet"), tmp_path / "backup"
    plain, secure = fleet.add("a"), fleet.add("b", tls=authority.enroll("b", "node"))
    assert [each.data for each in plain.stub.Backup(api.BackupRequest())] == [b""]
    with pytest.raises(grpc.RpcError, match="not the key"):
        list(plain.stub.Backup(api.BackupRequest(key=b"guess")))
    for role, code in (("node", 1), ("admin", 0)):
        tls = authority.enroll(f"a-{role}", role)
        run = kernelmesh("backup", "--node", secure.address, "--tls", tls, "-o", file)
        assert (run.returncode, file.exists()) == (code, not code), run.stderr
