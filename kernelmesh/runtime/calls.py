"""Single calls to a service, as the operator's commands make them."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import grpc

from kernelmesh.errors import KernelmeshError
from kernelmesh.runtime.address import Address
from kernelmesh.runtime.tls import Credentials
from kernelmesh.runtime.transport import explain, open_blocking_channel
from kernelmesh.v1.node_pb2_grpc import NodeStub

TIMEOUT_S = 20.0


@contextmanager
def calling(address: Address, tls: Path | None) -> Iterator[NodeStub]:
    with open_blocking_channel(address, Credentials.load(tls) if tls else None) as channel:
        try:
            yield NodeStub(channel)
        except grpc.RpcError as error:
            raise KernelmeshError(f"{address}: {explain(error, secure=bool(tls))}") from error
