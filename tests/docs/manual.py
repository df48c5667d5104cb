"""Runs the manual's examples as written, but on ports of their own."""

import os
import re
import signal
import subprocess
import sys
from collections import defaultdict
from contextlib import closing
from pathlib import Path

import pytest

from kernelmesh.client import Client
from kernelmesh.sim.ports import free_address
from tests.support.fleet import eventually, make_batch

DOCS = Path(__file__).parents[2] / "docs"
_PORT = re.compile(r"(?:(?<=127\.0\.0\.1:)|(?<=-p )|(?<=port = ))\d+")


def page(name):
    return (DOCS / name).read_text("utf-8")


def blocks(name, language):
    found = re.findall(rf"```{language}\n(.*?)```", page(name), re.DOTALL)
    assert found
    return found


def command_examples(heading):
    """The shell examples under one heading of the page of commands."""
    section = page("reference/commands.md").partition(f"\n## {heading}\n")[2].partition("\n## ")[0]
    found = re.findall(r"```sh\n(.*?)```", section, re.DOTALL)
    assert found
    return found


def write_readings(directory, rooms=()):
    """The `readings.csv` that the pages speak of."""
    batch = make_batch(200)
    lines = ["temperature,humidity,co2" + ",room" * bool(rooms)]
    for row, ((a, b), y) in enumerate(zip(batch.inputs, batch.labels, strict=True)):
        room = f",{rooms[row % len(rooms)]}" if rooms else ""
        lines.append(f"{20 + a},{50 + b},{600 + y}{room}")
    (directory / "readings.csv").write_text("\n".join(lines))


class Reader:
    """Someone who follows a page, in one directory and several terminals."""

    def __init__(self, directory):
        self.directory = directory
        self.ports = defaultdict(lambda: free_address().port)  # for each that the page names
        self._services = []
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        self._options = {"cwd": directory, "env": os.environ | {"PATH": path, "no_proxy": "*"}}

    def localise(self, text):
        return _PORT.sub(lambda port: str(self.ports[int(port[0])]), text)

    def run(self, script, interpreter=("sh", "-e")):
        command = [*interpreter, "-c", self.localise(script)]
        return subprocess.check_output(command, text=True, timeout=180, **self._options)

    def start(self, line, ready="is listening"):
        """Leave a service running, once its log says that it is `ready`."""
        log = self.directory / f"service-{len(self._services)}.log"
        with log.open("w") as file:
            command = ["sh", "-c", f"exec env {self.localise(line)}"]
            service = subprocess.Popen(command, stderr=file, **self._options)
        self._services.append((service, log))
        eventually(lambda: ready in log.read_text() or service.poll() is not None)
        assert service.poll() is None, log.read_text()

    def status(self, port=7070):
        with Client(f"127.0.0.1:{self.ports[port]}", connect_s=60) as client:
            return client.status()

    def close(self):
        for service, _ in self._services:
            service.send_signal(signal.SIGINT)
        for service, log in self._services:
            assert service.wait(60) == 0 and "Traceback" not in log.read_text(), log.read_text()


@pytest.fixture
def reader(tmp_path):
    with closing(Reader(tmp_path)) as reader:
        yield reader
