"""Calls to a service, and how errors cross them."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import grpc

from kernelmesh.errors import InputError, KernelmeshError, OverloadError, RevisedError, StorageError
from kernelmesh.service.security.tls import Credentials, ForbiddenError
from kernelmesh.service.transports.address import Address
from kernelmesh.service.transports.channels import explain, open_blocking_channel
from kernelmesh.v1.node_pb2_grpc import NodeStub

TIMEOUT_S = 20.0


class UnreachableError(KernelmeshError):
    """The node did not answer in time. The last message sent may or may not have been learned."""


# A service raises one of these, and its caller gets the same.
_CODES: dict[type[KernelmeshError], grpc.StatusCode] = {
    RevisedError: grpc.StatusCode.ABORTED,
    InputError: grpc.StatusCode.INVALID_ARGUMENT,
    ForbiddenError: grpc.StatusCode.PERMISSION_DENIED,
    OverloadError: grpc.StatusCode.RESOURCE_EXHAUSTED,
    StorageError: grpc.StatusCode.FAILED_PRECONDITION,
}
_NO_ANSWER = (
    grpc.StatusCode.UNAVAILABLE,
    grpc.StatusCode.DEADLINE_EXCEEDED,
    grpc.StatusCode.CANCELLED,
)
_ERRORS = {code: kind for kind, code in _CODES.items()} | dict.fromkeys(
    _NO_ANSWER, UnreachableError
)


def code_of(error: KernelmeshError) -> grpc.StatusCode:
    codes = (code for kind, code in _CODES.items() if isinstance(error, kind))
    return next(codes, grpc.StatusCode.UNKNOWN)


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
