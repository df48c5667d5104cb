"""Real node and fusion processes on loopback, for tests."""

import signal
import subprocess
import sys
import tempfile
import time
import urllib.request
from contextlib import closing, contextmanager
from pathlib import Path

import grpc
import numpy as np
from prometheus_client.parser import text_string_to_metric_families

from kernelmesh.learners.registry import live_method
from kernelmesh.schema.batch import Batch
from kernelmesh.schema.schema import Input, Schema
from kernelmesh.service.security.tls import Credentials
from kernelmesh.service.transports.channels import open_blocking_channel
from kernelmesh.sim.ports import free_address
from kernelmesh.v1 import node_pb2 as api
from kernelmesh.v1.node_pb2_grpc import NodeStub

SCHEMA = Schema((Input("a"), Input("b")), "y")


def make_batch(rows, seed=0):
    """Samples of y = sin(2a) + b² with noise of variance 0.01. The variance of y is about 2."""
    rng = np.random.default_rng(seed)
    inputs = rng.uniform(-2, 2, (rows, 2))
    return Batch(inputs, np.sin(2 * inputs[:, 0]) + inputs[:, 1] ** 2 + rng.normal(0, 0.1, rows))


def make_model(method="consensus", **settings):
    return live_method(method).build_model(SCHEMA, make_batch(300, seed=999), settings)


def eventually(condition, timeout_s=60.0):
    """Return the condition's first true value. The timeout is long, as machines can be busy."""
    deadline = time.monotonic() + timeout_s
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition did not come true in time"
        time.sleep(0.05)
    return value


def kernelmesh(*arguments, **options):
    command = [sys.executable, "-m", "kernelmesh", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=False, **options)


class Process:
    """A node, or a fusion centre if its name is "fusion". It keeps its ports when restarted."""

    def __init__(self, directory: Path, model: Path, name: str, arguments=(), tls=None):
        self.name, self.model, self.tls = name, model, tls
        self.arguments = [*arguments]
        self.address, self.metrics_address = free_address(), free_address()
        self.state = directory / f"state-{self.address.port}"
        self.log_path = directory / f"{name}-{self.address.port}.log"
        self.popen = self._channel = None

    def command(self):
        program = (
            ["kernelmesh_fusion"]
            if self.name == "fusion"
            else ["kernelmesh_node", "--name", self.name]
        )
        options = ["--model", self.model] if self.model else []
        options += ["--state", self.state, "--listen", self.address]
        options += ["--metrics", self.metrics_address, *(["--tls", self.tls] if self.tls else [])]
        return [sys.executable, "-m", *program, *map(str, options + self.arguments)]

    def start(self, wait=True, prefix=(), env=None):
        self._earlier_starts = self.log().count("is listening on") if self.popen else 0
        with self.log_path.open("a") as log:
            command = [*prefix, *self.command(), "--stop-with-stdin"]
            self.popen = subprocess.Popen(command, stdin=subprocess.PIPE, stderr=log, env=env)
        return self.wait_until_ready() if wait else self

    def wait_until_ready(self):
        def has_started():
            return self.log().count("is listening on") > self._earlier_starts

        eventually(lambda: has_started() or self.popen.poll() is not None)
        assert has_started(), self.log()
        return self

    def stop(self, how=signal.SIGTERM):
        self.popen.send_signal(how)
        code = self.popen.wait(60)
        self.popen.stdin.close()
        if self._channel:
            self._channel.close()
            self._channel = None
        return code

    def kill(self):
        return self.stop(signal.SIGKILL)

    def log(self):
        return self.log_path.read_text()

    @property
    def channel(self) -> grpc.Channel:
        if self._channel is None:
            self._channel = open_blocking_channel(
                self.address, self.tls and Credentials.load(self.tls)
            )
        return self._channel

    @property
    def stub(self):
        return NodeStub(self.channel)

    def status(self):
        return self.stub.GetStatus(api.StatusRequest(), timeout=30)

    def learn(self, batch, **fields):
        return self.stub.Learn(api.Samples(packed=batch.pack(), **fields), timeout=60)

    def predict(self, batch):
        return self.stub.Predict(api.Samples(packed=batch.pack()), timeout=30).predictions

    def error_on(self, batch):
        return float(np.mean((np.array(self.predict(batch).values) - batch.labels) ** 2))

    def metrics_text(self):
        with urllib.request.urlopen(f"http://{self.metrics_address}/metrics", timeout=30) as reply:
            return reply.read().decode()

    def metric(self, name, **labels):
        """The sum of the series that match."""
        families = text_string_to_metric_families(self.metrics_text())
        found = [
            sample.value
            for family in families
            for sample in family.samples
            if sample.name == name and labels.items() <= sample.labels.items()
        ]
        assert found, f"no metric {name} {labels}"
        return sum(found)


class Fleet:
    def __init__(self, directory: Path):
        self.directory = directory
        self.processes = []
        self.model = None

    def use_model(self, model):
        self.model = self.directory / f"{model.digest.hex()}.km"
        self.model.write_bytes(model.to_bytes())

    def add(self, name, *arguments, peers=(), fusion=None, tls=None, start=True, wait=True):
        if self.model is None:
            self.use_model(make_model())
        links = [part for peer in peers for part in ("--peer", peer.address)]
        links += ["--fusion", fusion.address] if fusion else []
        process = Process(self.directory, self.model, name, [*arguments, *links], tls)
        self.processes.append(process)
        return process.start(wait) if start else process

    def close(self):
        for process in self.processes:
            if process.popen:
                process.kill()


def wait_for_agreement(*processes):
    """Wait until nothing is left to publish and all hold one shared model. Returns its digest."""

    def digest():
        before, after = ([each.status() for each in processes] for _ in range(2))
        digests = {status.shared_digest for status in before + after}
        quiet = not any(status.busy or status.settling for status in before + after)
        return quiet and len(digests) == 1 and digests.pop()

    return eventually(digest)


@contextmanager
def running_fleet():
    """A fleet outside a test, or shared by several. No process may have logged a traceback."""
    with tempfile.TemporaryDirectory() as directory, closing(Fleet(Path(directory))) as fleet:
        yield fleet
        for process in fleet.processes:
            assert not process.popen or "Traceback" not in process.log(), process.log()


def start_together(*processes):
    for process in processes:
        process.start(wait=False)
    return [process.wait_until_ready() for process in processes]


def failure_to_start(process, prefix=()):
    """Return the one line with which a service refuses to start."""
    command = [*prefix, *process.command()]
    run = subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)
    assert (run.returncode, run.stderr.count("\n")) == (1, 1), run.stderr
    return run.stderr


def samples_by_origin(process):
    """The samples behind each contribution that a member holds, as last published."""
    contributions = process.status().contributions
    return {each.origin: each.samples for each in contributions if not each.retired}
