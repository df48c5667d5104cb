"""Calls to a service, and the errors that their failures become."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import grpc

from kernelmesh.errors import InputError, KernelmeshError, OverloadError, StorageError
from kernelmesh.service.security.tls import Credentials, ForbiddenError
from kernelmesh.service.transports.address import Address
from kernelmesh.service.transports.channels import explain, open_blocking_channel
from kernelmesh.v1.node_pb2_grpc import NodeStub

TIMEOUT_S = 20.0


class UnreachableError(KernelmeshError):
    """The node did not answer in time. The last message sent may or may not have been learned."""


_ERRORS: dict[grpc.StatusCode, type[KernelmeshError]] = {
    grpc.StatusCode.UNAVAILABLE: UnreachableError,
    grpc.StatusCode.DEADLINE_EXCEEDED: UnreachableError,
    grpc.StatusCode.CANCELLED: UnreachableError,
    grpc.StatusCode.RESOURCE_EXHAUSTED: OverloadError,
    grpc.StatusCode.INVALID_ARGUMENT: InputError,
    grpc.StatusCode.PERMISSION_DENIED: ForbiddenError,
    grpc.StatusCode.FAILED_PRECONDITION: StorageError,
}


def call_error(error: grpc.RpcError, address: Address, secure: bool) -> KernelmeshError:
    return _ERRORS.get(error.code(), KernelmeshError)(f"{address}: {explain(error, secure)}")


@contextmanager
def calling(address: Address, tls: Path | None) -> Iterator[NodeStub]:
    """For an operator's command, which tries once and says at once what is wrong."""
    with open_blocking_channel(address, Credentials.load(tls) if tls else None) as channel:
        try:
            yield NodeStub(channel)
        except grpc.RpcError as error:
            raise call_error(error, address, secure=bool(tls)) from error
