"""A new node gets its fleet's first model file from a member."""

import asyncio
import logging
from collections.abc import Callable, Sequence

import grpc

from kernelmesh.backoff import Backoff
from kernelmesh.errors import InputError
from kernelmesh.limits import MAX_MODEL_BYTES
from kernelmesh.model.file import Model
from kernelmesh.service.lifecycle import Config
from kernelmesh.service.observe.logs import Complaints
from kernelmesh.service.security.tls import Credentials
from kernelmesh.service.transports.address import Address
from kernelmesh.service.transports.channels import explain, open_channel
from kernelmesh.v1.node_pb2 import ModelFileRequest
from kernelmesh.v1.node_pb2_grpc import NodeStub

log = logging.getLogger(__name__)

_FIRST_RETRY_S, _LONGEST_RETRY_S = 0.2, 5.0
# For a megabyte on a link of 30 kbit/s.
_PIECE_S = 300.0
_NOBODY = "no other node of this fleet has been found on this network"


async def fetch_model(config: Config) -> Model:
    """Ask each member that is named or found, for as long as it takes."""
    if not (discovery := config.discovery(config.listen)):
        return await _ask(lambda: config.dial, config.credentials)
    async with asyncio.TaskGroup() as tasks:
        browsing = tasks.create_task(discovery.run(announce=False))
        model = await _ask(lambda: [*config.dial, *discovery.peers()], config.credentials)
        browsing.cancel()
    return model


async def _ask(
    addresses: Callable[[], Sequence[Address]], credentials: Credentials | None
) -> Model:
    complaints, retries = Complaints(log), Backoff(_FIRST_RETRY_S, _LONGEST_RETRY_S)
    while True:
        causes = []
        for address in addresses():
            try:
                model = Model.from_bytes(await _download(address, credentials))
            except grpc.RpcError as error:
                causes.append(f"{address}: {explain(error, secure=bool(credentials))}")
            except TimeoutError:
                causes.append(f"{address}: it does not answer")
            except InputError as error:
                causes.append(f"{address}: {error}")
            else:
                log.info("Got model file %s from %s.", model.digest.hex(), address)
                return model
        for cause in causes or [_NOBODY]:
            complaints.warn(cause, f"Waiting for the fleet's model file: {cause}.")
        await asyncio.sleep(retries.next_wait_s())


async def _download(address: Address, credentials: Credentials | None) -> bytes:
    data = bytearray()
    async with open_channel(address, credentials) as channel:
        call = NodeStub(channel).GetModelFile(ModelFileRequest())
        while (piece := await asyncio.wait_for(call.read(), _PIECE_S)) is not grpc.aio.EOF:
            data += piece.data
            if len(data) > MAX_MODEL_BYTES:
                raise InputError(f"a model file has at most {MAX_MODEL_BYTES >> 20} MiB")
    return bytes(data)
