"""The gRPC calls that a node and a fusion centre both answer."""

import asyncio
import functools
import math
import traceback
from collections.abc import Callable, Coroutine, Iterator
from contextlib import aclosing
from typing import TYPE_CHECKING, Any

import grpc
from google.protobuf.message import DecodeError

from kernelmesh import stored
from kernelmesh.errors import InputError, KernelmeshError
from kernelmesh.service.lifecycle import Service
from kernelmesh.service.security.proof import prove_name
from kernelmesh.service.security.tls import Action, ForbiddenError, Identity
from kernelmesh.service.transports.calls import code_of
from kernelmesh.service.transports.revisions import read_revision
from kernelmesh.v1 import node_pb2 as api
from kernelmesh.v1.link_pb2_grpc import MeshServicer
from kernelmesh.v1.node_pb2_grpc import NodeServicer

if TYPE_CHECKING:
    Context = grpc.aio.ServicerContext[Any, Any]
else:
    Context = grpc.aio.ServicerContext

_Handler = Callable[[Any, Any, Context], Coroutine[Any, Any, Any]]
# gRPC spends three bytes on each one that is not ASCII, and drops a status of over 8 KB.
_MAX_DETAIL_BYTES = 2000
# A cancelled stream first looks like one that has ended. If it is finished before the cancellation
# arrives, gRPC leaks about 100 bytes.
_CANCELLATION_S = 0.02
_PIECE_BYTES = 1 << 20
# The database's log grows for as long as a backup lasts, so one that stalls is ended.
_PIECE_S = 600.0


def guarded(action: Action) -> Callable[[_Handler], _Handler]:
    """Check the caller's certificate first, and turn our errors into gRPC statuses."""

    def decorate(handler: _Handler) -> _Handler:
        @functools.wraps(handler)
        async def call(self: "MemberRpc", request: Any, context: Context) -> Any:
            try:
                self.service.authorise(self.caller(context), action)
                if request is None:  # see RequestReader
                    raise DecodeError
                reply = await handler(self, request, context)
                if hasattr(request, "__aiter__"):
                    await asyncio.sleep(_CANCELLATION_S)
                return reply
            except (DecodeError, KernelmeshError) as error:
                code, details = _status_of(error)
                traceback.clear_frames(error.__traceback__)
            except grpc.aio.InternalError:
                # A write met a caller that had just hung up, which gRPC would log as our fault.
                raise asyncio.CancelledError from None
            # An abort keeps this frame until the garbage collector runs, which may be after
            # hundreds of large requests.
            del request
            try:
                await context.abort(code, details)
            except grpc.aio.InternalError:
                raise asyncio.CancelledError from None

        return call

    return decorate


def _status_of(error: DecodeError | KernelmeshError) -> tuple[grpc.StatusCode, str]:
    if isinstance(error, DecodeError):
        error = InputError("the message could not be decoded")
    details = str(error).encode(errors="replace")[:_MAX_DETAIL_BYTES].decode(errors="ignore")
    return code_of(error), details


def _pieces(data: bytes) -> Iterator[bytes]:
    return (data[start : start + _PIECE_BYTES] for start in range(0, len(data), _PIECE_BYTES))


class MemberRpc(NodeServicer, MeshServicer):
    def __init__(self, service: Service) -> None:
        self.service = service

    def caller(self, context: Context) -> Identity | None:
        if self.service.config.credentials is None:
            return None
        properties = context.auth_context()
        (name,) = properties["x509_common_name"]
        alternatives = properties.get("x509_subject_alternative_name", ())
        return Identity.of(name.decode(), (each.decode() for each in alternatives))

    @guarded(Action.LINK)
    async def Link(self, _: object, context: Context) -> None:
        driver, caller = self.service.driver, self.caller(context)
        driver.meter.watch(int(context.peer().rpartition(":")[2]), accepted=True)
        credentials = self.service.config.credentials
        # Sent apart from the first frame: were that write cut short, gRPC would send them twice.
        await context.send_initial_metadata(
            prove_name(credentials, caller.name) if credentials and caller else ()
        )
        await driver.carry(context, dialled=False, certified_name=caller and caller.name)

    @guarded(Action.READ)
    async def Describe(self, _: api.DescribeRequest, context: Context) -> api.Description:
        present, schemas = self.service.schemas.present, self.service.schemas.all()
        return api.Description(
            schema=present.schema.pack(),
            method=self.service.member.model.method,
            model_digest=present.digest,
            schemas=[each.pack() for each in schemas if len(schemas) > 1],
        )

    @guarded(Action.READ)
    async def GetStatus(self, request: api.StatusRequest, context: Context) -> api.Status:
        status = self.service.status(request.brief, self.caller(context))
        if not request.brief:
            await self.service.driver.add_fleet(status)
        return status

    @guarded(Action.EXPORT)
    async def GetModelFile(self, _: api.ModelFileRequest, context: Context) -> None:
        for piece in _pieces(self.service.member.founding.to_bytes()):
            await context.write(api.ModelFilePiece(data=piece))

    @guarded(Action.EXPORT)
    async def GetSharedModel(self, _: api.SharedModelRequest, context: Context) -> None:
        member = self.service.member
        shared = stored.encode(member.shared_model())
        for field, data in {"model_file": member.model.to_bytes(), "contributions": shared}.items():
            for piece in _pieces(data):
                await context.write(api.SharedModelPiece(**{field: piece}))

    @guarded(Action.RETIRE)
    async def Retire(self, request: api.RetireRequest, context: Context) -> api.RetireReply:
        await self.service.retire(request.name, request.force)
        return api.RetireReply()

    @guarded(Action.REVISE)
    async def Revise(self, request: api.ReviseRequest, context: Context) -> api.Changes:
        revision = read_revision(request, self.service.member.model.schema)
        return api.Changes(changes=await self.service.generations.revise(revision, request.dry_run))

    @guarded(Action.FORGET)
    async def Forget(self, request: api.ForgetRequest, context: Context) -> api.Changes:
        until = request.until if request.HasField("until") else math.inf
        changes = await self.service.forgetting.forget(
            request.since, until, request.drop_older, request.dry_run
        )
        return api.Changes(changes=changes)

    @guarded(Action.BACK_UP)
    async def Backup(self, request: api.BackupRequest, context: Context) -> None:
        directory = self.service.directory
        # Without TLS any user of this device can call, and the state is its owner's alone.
        if self.caller(context) is None:
            if not request.key:
                await context.write(api.BackupPiece(key_directory=str(directory.path.absolute())))
                return
            if not directory.is_key(request.key):
                raise ForbiddenError(f"that is not the key in {directory.key_path}")
        async with aclosing(self.service.writer.copy()) as pieces:
            async for piece in pieces:
                try:
                    await asyncio.wait_for(context.write(api.BackupPiece(data=piece)), _PIECE_S)
                except TimeoutError:
                    raise InputError(f"the backup was not read for {_PIECE_S:g} s") from None

    @guarded(Action.READ)
    async def Learn(self, request: api.Samples, context: Context) -> Any:
        raise InputError("this is a fusion centre; samples, predictions and alarms are at a node")

    LearnStream = Predict = Explain = GetProgress = Accept = Learn
