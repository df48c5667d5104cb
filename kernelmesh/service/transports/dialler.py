"""Keeps a link open to one address."""

import asyncio
import logging
import time
from typing import Any

import grpc

from kernelmesh.backoff import Backoff
from kernelmesh.errors import PeerError
from kernelmesh.replication.link.budget import CONNECTION_BYTES
from kernelmesh.replication.link.handshake import Closure
from kernelmesh.replication.link.heartbeat import Heartbeat
from kernelmesh.service.observe.logs import sentence
from kernelmesh.service.security.proof import proven_name
from kernelmesh.service.security.tls import Credentials
from kernelmesh.service.transports.address import Address
from kernelmesh.service.transports.channels import explain, open_channel
from kernelmesh.service.transports.driver import Driver
from kernelmesh.v1.link_pb2 import REASON_OWN_ADDRESS
from kernelmesh.v1.link_pb2_grpc import MeshStub

log = logging.getLogger(__name__)

_FIRST_RETRY_S = 0.2
_LONGEST_RETRY_S = 5.0
# A refusal stands until a person changes something.
_RETRY_AFTER_REFUSAL_S = 24.0
# Peers that are started together come up in any order, which is not worth a warning.
_QUIET_S = 3.0


class Dialler:
    def __init__(self, driver: Driver, address: Address, credentials: Credentials | None) -> None:
        self.problem = ""
        self._driver = driver
        self._address = address
        self._credentials = credentials
        self._heartbeat = Heartbeat(driver.replica.timing.heartbeat_s)
        self._is_linked = False
        self._has_complained = False
        self._is_wanted = True

    def give_up(self) -> None:
        """Make no further attempt."""
        self._is_wanted = False

    async def run(self) -> None:
        replica = self._driver.replica
        retries = Backoff(_FIRST_RETRY_S, _LONGEST_RETRY_S)
        after_refusal = Backoff(_RETRY_AFTER_REFUSAL_S, _RETRY_AFTER_REFUSAL_S)
        linked_at, is_refusal = time.monotonic(), False
        while self._is_wanted and not replica.origin.silenced:
            dialled_at, self._is_linked = time.monotonic(), False
            cause = ""
            try:
                if replica.can_afford_link(dialled_at, after_refusal=is_refusal):
                    is_refusal, cause = False, "it does not answer"
                    if refusal := await self._link():
                        if refusal.reason == REASON_OWN_ADDRESS:
                            break
                        is_refusal, cause = True, refusal.words
            except TimeoutError:
                pass
            except PeerError as error:
                is_refusal, cause = True, str(error)
            except grpc.RpcError as error:
                cause = explain(error, secure=self._credentials is not None)
                is_refusal = error.code() == grpc.StatusCode.PERMISSION_DENIED
            if replica.origin.silenced:
                break
            if self._is_linked:
                linked_at = time.monotonic()
                if linked_at - dialled_at > _LONGEST_RETRY_S:
                    retries.reset()
            if cause and (is_refusal or time.monotonic() - linked_at > _QUIET_S):
                self._complain(cause)
            # On a metered link, attempts that fail cost bytes too.
            metered_s = replica.budget.seconds_to_earn(CONNECTION_BYTES) if self.problem else 0
            wait_s = (after_refusal if is_refusal else retries).next_wait_s()
            await asyncio.sleep(max(wait_s, metered_s))
        self.problem = ""

    async def _link(self) -> Closure | None:
        # A new channel each time, so that a peer that has moved is looked up again.
        async with open_channel(self._address, self._credentials) as channel:
            call = MeshStub(channel).Link()
            async with asyncio.timeout(self._driver.replica.timing.answer_s):
                await call.wait_for_connection()
                self._driver.meter.watch(self._address.port, accepted=False)
                certified_name = await self._certified_name(call)
            return await self._driver.carry(
                call, True, certified_name, self._heartbeat, self._linked
            )

    async def _certified_name(self, call: "grpc.aio.StreamStreamCall[Any, Any]") -> str | None:
        if self._credentials is None:
            return None
        headers = await call.initial_metadata()
        if not headers:
            await call.read()  # raises if the call has failed, which says more
        return proven_name(self._credentials, headers)

    def _linked(self) -> None:
        if self._has_complained:
            log.info("Linked to %s.", self._address)
        self.problem, self._is_linked, self._has_complained = "", True, False

    def _complain(self, cause: str) -> None:
        self.problem = f"cannot link to {self._address}: {cause}"
        message = f"{sentence(self.problem)} Retrying."
        self._has_complained |= self._driver.complaints.warn(self.problem, message)
