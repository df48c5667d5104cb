"""Drives one endpoint on one carrier: seals and sends its frames, and opens those that come."""

import asyncio
import math
import os
import time
from contextlib import suppress
from functools import partial
from random import Random

from kernelmesh.backoff import Backoff
from kernelmesh.replication.datagram.joining import join
from kernelmesh.replication.link.handshake import PARTNER, PROTOCOL
from kernelmesh.service.security.fleet_key import Seal
from kernelmesh.service.transports.datagrams.carrier import Carrier
from kernelmesh.service.transports.driver import Driver

_FIRST_RETRY_S, _LONGEST_RETRY_S = 0.2, 10.0
# Between the frames of a long update, which would otherwise overflow the receivers' buffers.
_BURST_GAP_S = 0.002


class Channel:
    def __init__(self, driver: Driver, carrier: Carrier, key: bytes) -> None:
        replica = driver.replica
        self.endpoint = join(replica, carrier.medium, Random(os.urandom(32)), time.monotonic())
        self._driver = driver
        self._carrier = carrier
        fleet = f"{PROTOCOL} {replica.model_digest.hex()} {replica.ledger.rules} {carrier.kind}"
        self._outgoing = Seal(key, f"{fleet} {replica.role}")
        self._incoming = Seal(key, f"{fleet} {PARTNER[replica.role]}")
        self._descriptor: int | None = None
        self._failure = ""
        self._has_changed = asyncio.Event()
        driver.on_pump.append(self._has_changed.set)

    @property
    def problem(self) -> str:
        endpoint, name = self.endpoint, self._carrier.name
        if self._failure:
            return f"cannot use {name}: {self._failure}"
        if endpoint.is_cut_off:
            return f"{name} does not answer; check that it runs, with this fleet key and model file"
        if endpoint.rejected["forged"] and not endpoint.frames_received:
            return f"all that is heard on {name} has another fleet key, model file or release"
        return ""

    async def open(self) -> None:
        """A failure that may pass, such as a network that is not up yet, becomes the problem."""
        self.close()
        try:
            self._descriptor = await self._carrier.open()
        except OSError as error:
            self._fail(error)
        else:
            self._failure = ""
            asyncio.get_running_loop().add_reader(self._descriptor, self._read)

    def close(self) -> None:
        if self._descriptor is not None:
            asyncio.get_running_loop().remove_reader(self._descriptor)
            self._carrier.close()
            self._descriptor = None

    async def run(self) -> None:
        retries = Backoff(_FIRST_RETRY_S, _LONGEST_RETRY_S)
        while True:
            wait_s = self.endpoint.deadline - time.monotonic()
            if self._descriptor is None:
                await asyncio.sleep(retries.next_wait_s())
                await self.open()
            elif wait_s > 0:
                self._has_changed.clear()
                with suppress(TimeoutError):
                    async with asyncio.timeout(None if wait_s == math.inf else wait_s + 0.001):
                        await self._has_changed.wait()
            elif await self._send():
                retries.reset()

    async def _send(self) -> bool:
        if self.endpoint.is_cut_off:
            await self.open()  # the centre may have moved
        sent = self.endpoint.next_frame(time.monotonic())
        self._driver.pump()
        if sent:
            frame, address = sent
            await self._driver.keep_budget()
            if self._descriptor is not None:
                try:
                    self._carrier.send(self._outgoing.close(frame), address)
                    self._driver.meter.add(self._carrier.medium.wire_bytes(len(frame)))
                except OSError as error:
                    self._fail(error)
        await asyncio.sleep(_BURST_GAP_S if sent and self.endpoint.is_busy else 0)
        return bool(sent) and not self._failure

    def _read(self) -> None:
        try:
            frames = self._carrier.read()
        except OSError as error:
            self._fail(error)
            return
        for sealed, address in frames:
            if frame := self._incoming.open(sealed):
                self._driver.step(partial(self.endpoint.receive, frame, address=address))
            else:
                self.endpoint.note_forged()

    def _fail(self, error: OSError) -> None:
        self._failure = error.strerror or str(error)
        self.close()
        self._has_changed.set()
