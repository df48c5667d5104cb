"""Disks that are full, read-only or failing."""

import resource
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import grpc
import pytest

from tests.field.machine import require
from tests.support.fleet import eventually, failure_to_start, make_batch

UNSEEN = make_batch(200, seed=100)


class SmallDisk:
    """A tmpfs that only commands started with `prefix` can see."""

    def __init__(self, path, holder):
        self.path = path
        self.prefix = ["nsenter", "--mount", f"--target={holder.pid}", f"--wd={Path.cwd()}"]
        self._filler = Path(f"/proc/{holder.pid}/root{path}/filler")

    def mount(self, *options):
        subprocess.run([*self.prefix, "mount", *options, self.path], check=True)

    def fill(self):
        with suppress(OSError):
            self._filler.write_bytes(bytes(17 << 20))

    def free(self):
        self._filler.unlink()


@pytest.fixture
def disk(tmp_path):
    private = ["unshare", "--mount", "--propagation=private"]
    mounting = ["mount", "-t", "tmpfs", "none", tmp_path]
    require(*private, *mounting, reason="root and mount namespaces, for a small private disk")
    command = [*private, "sh", "-c", "echo ready; read line"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline() == b"ready\n"
        disk = SmallDisk(tmp_path / "disk", holder)
        disk.path.mkdir()
        disk.mount("-t", "tmpfs", "-o", "size=16m", "none")
        yield disk


def feed_until_refused(node):
    """Checks the refusal, and returns the samples that the node holds."""
    samples = node.status().samples
    with pytest.raises(grpc.RpcError, match="until the disk has room and is writable") as refusal:
        for seed in range(100):
            samples += node.learn(make_batch(2000, seed)).learned
    assert refusal.value.code() == grpc.StatusCode.FAILED_PRECONDITION
    assert node.status().samples == samples
    assert node.error_on(UNSEEN) < 0.1
    assert "cannot write" in node.status().problems[0]
    assert node.metric("kernelmesh_storage_writable") == 0
    return samples


def check_recovery(node, samples):
    assert node.learn(make_batch(10)).learned == 10
    eventually(lambda: not node.status().problems)
    assert node.status().samples == samples + 10
    assert node.log().rstrip().endswith("The disk is writable again.")


def test_a_full_or_read_only_disk_refuses_samples_keeps_predicting_and_recovers(fleet, disk):
    node = fleet.add("a", start=False)
    node.state = disk.path / "state"
    node.start(prefix=disk.prefix).learn(make_batch(400))
    disk.fill()
    feed_until_refused(node)

    node.kill()
    disk.free()
    disk.mount("-o", "remount,ro")
    samples = feed_until_refused(node.start(prefix=disk.prefix))
    disk.mount("-o", "remount,rw")
    check_recovery(node, samples)

    # A clean stop leaves no journal with room in it, so the next start cannot write at all.
    assert node.stop() == 0
    disk.fill()
    assert feed_until_refused(node.start(prefix=disk.prefix)) == samples + 10
    disk.free()
    check_recovery(node, samples + 10)


def test_a_new_node_on_a_full_or_read_only_disk_says_so_and_starts_once_it_can(fleet, disk):
    node = fleet.add("a", start=False)
    node.state = disk.path / "state"
    disk.mount("-o", "remount,ro")
    assert "Read-only file system" in failure_to_start(node, disk.prefix)
    disk.mount("-o", "remount,rw")
    disk.fill()
    assert "disk is full" in failure_to_start(node, disk.prefix)
    disk.free()
    assert node.start(prefix=disk.prefix).learn(make_batch(10)).learned == 10


@pytest.mark.skipif(sys.platform != "linux", reason="needs prlimit")
def test_writes_that_start_failing_lose_nothing_acknowledged_and_are_logged_once(fleet):
    node = fleet.add("a")
    node.learn(make_batch(400))
    limits = resource.prlimit(node.popen.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(node.popen.pid, resource.RLIMIT_FSIZE, (4096, limits[1]))
    assert [feed_until_refused(node) for _ in range(3)] == [400] * 3
    assert node.log().count("ERROR") == 1
    resource.prlimit(node.popen.pid, resource.RLIMIT_FSIZE, limits)
    check_recovery(node, 400)
    node.kill()
    assert node.start().status().samples == 410
