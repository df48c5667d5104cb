"""Commands with the modules and calls that Windows lacks taken away. This is not Windows itself."""

import asyncio
import shutil
import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import pytest

from kernelmesh.sim import fleet as sim_fleet
from tests.support.fleet import make_batch, make_model
from tests.support.programs import find_program

WITHOUT_POSIX = """
import asyncio, os, runpy, signal, sys
sys.modules.update(dict.fromkeys(["fcntl", "grp", "pwd", "resource", "termios", "uvloop"]))
for name in ("SIGHUP", "SIGKILL", "SIGPIPE", "SIGUSR1", "SIGALRM"):
    delattr(signal, name)
for name in ("fork", "getuid", "geteuid", "killpg", "sched_yield", "O_DSYNC", "O_DIRECTORY"):
    vars(os).pop(name, None)
runpy.run_module(sys.argv.pop(1), run_name="__main__")
"""


@pytest.fixture
def run(tmp_path):
    batch = make_batch(100)
    rows = [f"{a},{b},{y}\r\n" for (a, b), y in zip(batch.inputs, batch.labels, strict=True)]
    (tmp_path / "rows.csv").write_bytes("".join(["a,b,y\r\n", *rows]).encode("utf-16"))

    def run(line):
        command = [sys.executable, "-c", WITHOUT_POSIX, *line.split()]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    return run


@pytest.mark.parametrize(
    "line",
    [
        "--help",  # which imports every command
        "init rows.csv --target y",
        "enroll roof",
        "simulate rows.csv --target y --nodes 2",
    ],
)
def test_commands_work(run, line):
    result = run(f"kernelmesh {line}")
    assert result.returncode == 0, result.stderr


def test_clients_reach_a_node(run, fleet):
    node = fleet.add("one")
    for line in ("feed rows.csv", "predict rows.csv", "status"):
        result = run(f"kernelmesh {line} --node {node.address}")
        assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("line", ["kernelmesh demo", "kernelmesh_node", "kernelmesh_fusion"])
def test_what_runs_a_node_says_what_it_needs(run, line):
    result = run(line)
    assert result.returncode == 1
    assert result.stderr.startswith("Error: ") and "WSL" in result.stderr


def test_a_local_fleet_starts_every_process_before_it_opens_a_channel(monkeypatch):
    """On macOS Python forks, and a fork can abort once gRPC's threads are running."""
    spy = Mock()
    spy.attach_mock(Mock(wraps=subprocess.Popen), "spawn")
    spy.attach_mock(Mock(wraps=sim_fleet.open_channel), "open")
    monkeypatch.setattr(subprocess, "Popen", spy.spawn)
    monkeypatch.setattr(sim_fleet, "open_channel", spy.open)

    async def run():
        async with sim_fleet.local_fleet(make_model(), 2, "ring"):
            pass

    asyncio.run(run())
    assert [name for name, _, _ in spy.mock_calls] == ["spawn", "spawn", "open", "open"]


def test_a_checkout_on_windows_keeps_the_line_ends_of_scripts(tmp_path):
    git = [find_program("git"), "-C", tmp_path, "-c", "core.autocrlf=true"]
    shutil.copy(Path(__file__).parents[2] / ".gitattributes", tmp_path)
    (tmp_path / "script").write_bytes(b"exit 1\n")
    for arguments in (["init"], ["add", "."], ["checkout-index", "--prefix=copy/", "script"]):
        subprocess.run([*git, *arguments], check=True, capture_output=True)
    assert (tmp_path / "copy/script").read_bytes() == b"exit 1\n"
