"""Keeps a link open to one address."""

import asyncio
import logging
import random
import time

import grpc

from kernelmesh.errors import PeerError
from kernelmesh.mesh.budget import CONNECTION_BYTES
from kernelmesh.mesh.handshake import LINK_TO_SELF
from kernelmesh.runtime.address import Address
from kernelmesh.runtime.driver import Driver
from kernelmesh.runtime.tls import Credentials
from kernelmesh.runtime.transport import explain, open_channel
from kernelmesh.v1.link_pb2_grpc import MeshStub

log = logging.getLogger(__name__)

_FIRST_RETRY_S = 0.2
_LONGEST_RETRY_S = 5.0
# A refusal stands until a person changes something.
_RETRY_AFTER_REFUSAL_S = 20.0
# Peers that are started together come up in any order, which is not worth a warning.
_QUIET_S = 3.0


class Dialler:
    def __init__(self, driver: Driver, address: Address, credentials: Credentials | None) -> None:
        self.problem = ""
        self._driver = driver
        self._address = address
        self._credentials = credentials

    async def run(self) -> None:
        member = self._driver.member
        retry_s, linked_at = _FIRST_RETRY_S, time.monotonic()
        while not member.replica.origin.silenced:
            dialled_at = time.monotonic()
            try:
                if member.can_afford_link(dialled_at):
                    await self._link()
                    linked_at = time.monotonic()
                    if linked_at - dialled_at > _LONGEST_RETRY_S:
                        retry_s = _FIRST_RETRY_S
            except PeerError as error:
                if str(error) == LINK_TO_SELF:
                    return
                self._complain(f"the link to {self._address} was refused: {error}")
                retry_s = _RETRY_AFTER_REFUSAL_S
            except grpc.RpcError as error:
                if error.code() == grpc.StatusCode.PERMISSION_DENIED:
                    retry_s = _RETRY_AFTER_REFUSAL_S
                if time.monotonic() - linked_at > _QUIET_S or retry_s > _LONGEST_RETRY_S:
                    cause = explain(error, secure=self._credentials is not None)
                    self._complain(f"cannot link to {self._address}: {cause}")
            # On a metered link, attempts that fail cost bytes too.
            metered_s = member.budget.seconds_to_earn(CONNECTION_BYTES) if self.problem else 0
            await asyncio.sleep(max(retry_s, metered_s) * random.uniform(0.8, 1.2))
            retry_s = min(1.6 * retry_s, _LONGEST_RETRY_S)

    async def _link(self) -> None:
        # A new channel each time, so that a peer that has moved is looked up again.
        async with open_channel(self._address, self._credentials) as channel:
            call = MeshStub(channel).Link()
            await call.wait_for_connection()
            self._driver.meter.watch(self._address.port, accepted=False)
            self.problem = ""
            await self._driver.carry(call, dialled=True, certified_name=None)

    def _complain(self, problem: str) -> None:
        self.problem = problem
        self._driver.complaints.warn(problem, f"{problem[0].upper()}{problem[1:]}. Retrying.")
