"""A fleet of real processes on loopback, which ends with the process that started it."""

import asyncio
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

import grpc

from kernelmesh.errors import KernelmeshError
from kernelmesh.model.file import Model
from kernelmesh.replication.ledger.names import CENTRE
from kernelmesh.service.security.fleet_key import FLEET_KEY_FILE, new_fleet_key, write_fleet_key
from kernelmesh.service.transports.address import Address
from kernelmesh.service.transports.channels import explain, open_channel
from kernelmesh.service.transports.datagrams.udp import DEFAULT_GROUP
from kernelmesh.sim.ports import free_address
from kernelmesh.sim.topology import MEDIA, WITH_CENTRE, edges, node_names
from kernelmesh.v1.node_pb2 import Status, StatusRequest
from kernelmesh.v1.node_pb2_grpc import NodeStub

_START_TIMEOUT_S = 300.0
_CALL_TIMEOUT_S = 120.0
# Frames that a broken link dropped are never received, so the counts can stay apart for good.
_LOST_AFTER_S = 3.0
# How long the end of a run waits for datagrams to bring all to one shared model.
_REPAIR_S = 60.0


@dataclass(frozen=True)
class Running:
    name: str
    address: Address
    process: subprocess.Popen[bytes]
    stub: NodeStub
    log: Path


class LocalFleet:
    def __init__(self, members: list[Running], links: int | None) -> None:
        """`links` is None for datagrams, which have no connections and may be lost."""
        self.members = members
        self.nodes = [member for member in members if member.name != CENTRE]
        self._links = links
        self._lost_frames = 0

    async def statuses(self) -> list[Status]:
        request = StatusRequest(brief=True)
        calls = [each.stub.GetStatus(request, timeout=_CALL_TIMEOUT_S) for each in self.members]
        return await asyncio.gather(*calls)

    async def wait_until_linked(self) -> None:
        deadline = time.monotonic() + _START_TIMEOUT_S
        while time.monotonic() < deadline:
            self.check_alive()
            await asyncio.sleep(0.25)
            try:
                statuses = await self.statuses()
            except grpc.RpcError:
                continue
            ends = sum(status.peers_connected for status in statuses)
            if self._links is None or ends == 2 * self._links:
                return
        raise KernelmeshError(f"the nodes did not all link up within {_START_TIMEOUT_S:g} s")

    async def wait_until_delivered(self) -> list[Status]:
        """Wait until every frame that was sent, or is about to be, has arrived."""
        unchanged_since, last_counts = time.monotonic(), (0, 0)
        while True:
            statuses = await self.statuses()
            sent = sum(status.messages_sent for status in statuses)
            received = sum(status.messages_received for status in statuses)
            if (sent, received) != last_counts:
                unchanged_since, last_counts = time.monotonic(), (sent, received)
            elif time.monotonic() - unchanged_since > _LOST_AFTER_S:
                self._lost_frames = sent - received
            has_arrived = self._links is None or sent - received == self._lost_frames
            if has_arrived and not any(each.busy for each in statuses):
                return statuses
            await asyncio.sleep(0.005)

    async def wait_until_settled(self) -> list[Status]:
        previous, give_up_at = None, time.monotonic() + _REPAIR_S
        while True:
            statuses = await self.wait_until_delivered()
            state = [(status.shared_digest, status.messages_sent) for status in statuses]
            agrees = len({status.shared_digest for status in statuses}) == 1
            is_repaired = self._links is not None or agrees or time.monotonic() > give_up_at
            if (
                state == previous
                and is_repaired
                and not any(status.settling for status in statuses)
            ):
                return statuses
            previous = state
            await asyncio.sleep(0.1)

    def check_alive(self) -> None:
        for member in self.members:
            if member.process.poll() is not None:
                last_words = member.log.read_text().strip().rpartition("\n")[2]
                raise KernelmeshError(f"{member.name} stopped: {last_words or 'it was killed'}")


@asynccontextmanager
async def local_fleet(
    model: Model,
    nodes: int,
    topology: str,
    positions: tuple[tuple[float, float], ...] = (),
    http: Address | None = None,
) -> AsyncIterator[LocalFleet]:
    """The fusion centre serves `http`, or else the first node does."""
    pairs = edges(topology, nodes)
    names = node_names(nodes) + ([CENTRE] if topology in WITH_CENTRE else [])
    addresses = [free_address() for _ in names]
    async with AsyncExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="kernelmesh-")))
        (directory / "model.km").write_bytes(model.to_bytes())
        write_fleet_key(directory / FLEET_KEY_FILE, new_fleet_key())
        processes = []
        for index, (name, address) in enumerate(zip(names, addresses, strict=True)):
            peers = [addresses[far] for near, far in pairs if near == index]
            options = [f"--listen={address}", *_link_options(topology, name, peers, addresses[-1])]
            if index < len(positions):
                options.append("--position={},{}".format(*positions[index]))
            if http and name == (CENTRE if CENTRE in names else names[0]):
                options.append(f"--http={http}")
            processes.append(_spawn(name, options, directory))
            stack.callback(_end, processes[-1])
        # Only now: where Python forks, as on macOS, a fork with gRPC's threads running aborts.
        members = []
        for name, address, process in zip(names, addresses, processes, strict=True):
            log = directory / f"{name}.log"
            channel = await stack.enter_async_context(open_channel(address, None))
            members.append(Running(name, address, process, NodeStub(channel), log))
        fleet = LocalFleet(members, None if topology in MEDIA else len(pairs))
        try:
            await fleet.wait_until_linked()
            yield fleet
        except (grpc.RpcError, asyncio.InvalidStateError) as error:
            await asyncio.sleep(0.2)
            fleet.check_alive()
            cause = "its stream has closed"
            if isinstance(error, grpc.RpcError):
                cause = explain(error, secure=False)
            raise KernelmeshError(f"a call to a node failed: {cause}") from error


def _link_options(topology: str, name: str, peers: list[Address], last: Address) -> list[str]:
    """UDP uses the number of the last member's TCP port, so that two fleets keep apart."""
    key = f"--fleet-key={FLEET_KEY_FILE}"
    if topology == "broadcast":
        group = Address.parse(DEFAULT_GROUP)._replace(port=last.port)
        return [f"--broadcast={group}", "--broadcast-interface=127.0.0.1", key]
    if topology == "fusion-udp":
        return [f"--listen-udp={last}" if name == CENTRE else f"--fusion-udp={last}", key]
    return [f"--fusion={peer}" if topology == "fusion" else f"--peer={peer}" for peer in peers]


def _spawn(name: str, options: list[str], directory: Path) -> subprocess.Popen[bytes]:
    program = ["kernelmesh_fusion"] if name == CENTRE else ["kernelmesh_node", f"--name={name}"]
    files = [f"--model={directory / 'model.km'}", f"--state={directory / name}"]
    with (directory / f"{name}.log").open("wb") as output:
        return subprocess.Popen(
            [sys.executable, "-m", *program, *files, *options, "--stop-with-stdin"],
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            cwd=directory,
            # Options meant for a real node on this machine must not reach these.
            env={key: value for key, value in os.environ.items() if "KERNELMESH_" not in key},
            start_new_session=True,
        )


def _end(process: subprocess.Popen[bytes]) -> None:
    # Its state is about to be deleted, so there is nothing to gain from a clean stop.
    process.kill()
    process.communicate()
