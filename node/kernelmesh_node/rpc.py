"""The gRPC calls that take samples."""

import asyncio
from typing import NamedTuple

import grpc

from kernelmesh.errors import InputError, RevisedError
from kernelmesh.member.producers import Producer
from kernelmesh.schema.batch import Batch
from kernelmesh.schema.conversion import convert_inputs
from kernelmesh.schema.encoding import Encoded
from kernelmesh.service.explaining import explain
from kernelmesh.service.lifecycle import Service
from kernelmesh.service.schemas import Version
from kernelmesh.service.security.tls import Action
from kernelmesh.service.translation import convert_attribution, convert_estimate
from kernelmesh.service.transports.attributions import pack_attribution
from kernelmesh.service.transports.messages import LeftOut, pack_estimate
from kernelmesh.service.transports.rpc import Context, MemberRpc, guarded
from kernelmesh.v1 import node_pb2 as api
from kernelmesh_node.intake import Answer, Intake, size_of

# Keeps a receipt for a wholly bad batch within gRPC's message limit.
_MAX_REASON_LENGTH = 300
# A stream reads this many messages ahead of its receipts, while they are this small.
_MAX_UNANSWERED, _SMALL_BYTES = 32, 16 << 10


class _Form(NamedTuple):
    """What a receipt depends on of its request, which is too large to keep."""

    version: Version
    is_packed: bool
    with_predictions: bool


# None ends the stream.
_Unanswered = asyncio.Queue[tuple[asyncio.Future[Answer], _Form] | None]


class NodeRpc(MemberRpc):
    def __init__(self, service: Service, intake: Intake) -> None:
        super().__init__(service)
        self._intake = intake

    @guarded(Action.READ)
    async def Predict(self, request: api.Samples, context: Context) -> api.Receipt:
        encoded, form = self._encode(request, labels=False)
        answer = self._intake.predict(encoded, form.version)
        self._count_left_out(context)
        return self._receipt(answer, form)

    @guarded(Action.READ)
    async def Explain(self, request: api.Samples, context: Context) -> api.Explanations:
        (batch, _, rejections, _), form = self._encode(request, labels=False)
        ours, theirs = self._intake.schema, form.version.schema
        has_rows = form.is_packed or request.records
        inputs = convert_inputs(batch.inputs, theirs, ours) if has_rows else None
        attribution = await explain(self.service.member, inputs)
        reply = pack_attribution(convert_attribution(attribution, ours, theirs))
        reply.model_digest = form.version.digest
        for row, _, reason in rejections:
            reply.rejections.add(row=row, reason=reason[:_MAX_REASON_LENGTH])
        return reply

    @guarded(Action.LEARN)
    async def Learn(self, request: api.Samples, context: Context) -> api.Receipt:
        encoded, form = self._encode(request, labels=True)
        answer = await self._learn(encoded, form, request)
        if not answer.duplicate:
            self._count_left_out(context)
        return self._receipt(answer, form)

    @guarded(Action.LEARN)
    async def LearnStream(self, _: object, context: Context) -> None:
        unanswered: _Unanswered = asyncio.Queue()
        reader = asyncio.create_task(self._read_ahead(context, unanswered))
        reader.add_done_callback(lambda _: unanswered.put_nowait(None))
        try:
            while message := await unanswered.get():
                answer, form = message
                await context.write(self._receipt(await answer, form))
                unanswered.task_done()
            reader.result()  # a bad message ends the call, after the receipts that are due
        finally:
            reader.cancel()
            while not unanswered.empty() and (message := unanswered.get_nowait()):
                message[0].cancel()

    @guarded(Action.LEARN)
    async def GetProgress(self, request: api.ProgressRequest, context: Context) -> api.Progress:
        writer = self.service.writer
        producer = await writer.read(writer.store.producer, request.producer) or Producer()
        return api.Progress(sequence=producer.highest, bookmark=producer.bookmark)

    @guarded(Action.LEARN)
    async def Accept(self, request: api.AcceptRequest, context: Context) -> api.AcceptReply:
        site = request.site if request.HasField("site") else None
        return api.AcceptReply(sites=await self._intake.accept(site))

    async def _read_ahead(self, context: Context, unanswered: _Unanswered) -> None:
        """Queue messages without waiting for the disk, so that they can share a write."""
        caller, answer = self.caller(context), None
        while (request := await context.read()) is not grpc.aio.EOF:
            encoded, form = self._encode(request, labels=True)
            is_small = size_of(encoded) <= _SMALL_BYTES
            if unanswered.qsize() >= _MAX_UNANSWERED or not is_small:
                await unanswered.join()
            if is_small:  # a large message takes too much memory to wait, and is refused
                await self._intake.room()
            if answer and answer.done() and answer.exception():
                return  # nothing may be learned after a refusal
            # A caller may be retired while its stream is open.
            self.service.authorise(caller, Action.LEARN)
            answer = self._learn(encoded, form, request)
            unanswered.put_nowait((answer, form))
            del request, encoded  # the next message may be long in coming

    def _learn(self, encoded: Encoded, form: _Form, request: api.Samples) -> asyncio.Future[Answer]:
        return self._intake.learn(
            encoded,
            request.producer,
            request.sequence,
            version=form.version,
            bookmark=request.bookmark,
        )

    def _count_left_out(self, context: Context) -> None:
        self._intake.counts.add_left_out(LeftOut.from_metadata(context.invocation_metadata() or ()))

    def _encode(self, request: api.Samples, labels: bool) -> tuple[Encoded, _Form]:
        """The rows are in the schema of the form."""
        try:
            encoded, version = self._read(request, labels)
        except RevisedError:
            raise  # the sender will try again
        except InputError as error:
            self._intake.count_unreadable(error)
            raise
        with_predictions = request.return_predictions or not labels
        return encoded, _Form(version, request.HasField("packed"), with_predictions)

    def _read(self, request: api.Samples, labels: bool) -> tuple[Encoded, Version]:
        intake = self._intake
        if not request.HasField("packed"):
            intake.check_size(len(request.records))
            records = [dict(record.items()) for record in request.records]
            return intake.encoder.records(records, labels), intake.version
        packed = request.packed
        if request.records:
            raise InputError("give either records or packed rows, not both")
        version = self.service.schemas.find(packed.model_digest)
        if packed.refuse_if_revised and version is not intake.version:
            raise RevisedError("the fleet has been revised; ask for its description again")
        if not (labels or version.schema.horizons):  # a forecast starts from the target's value
            packed.ClearField("labels")
        batch = Batch.unpack(packed, len(version.schema.inputs))
        intake.check_size(len(batch), version)
        return version.encoder.check(batch), version

    def _receipt(self, answer: Answer, form: _Form) -> api.Receipt:
        receipt = api.Receipt(
            accepted=len(answer.rows),
            learned=answer.learned,
            duplicate=answer.duplicate,
            unverified=answer.unverified,
        )
        if answer.version is not (form.version if form.is_packed else self.service.schemas.first):
            receipt.model_digest = answer.version.digest
        for row, _, reason in answer.rejections:
            receipt.rejections.add(row=row, reason=reason[:_MAX_REASON_LENGTH])
        if form.with_predictions:
            estimate, schema = answer.estimate, answer.version.schema
            if form.is_packed and form.version is not answer.version:
                estimate = convert_estimate(estimate, schema, form.version.schema)
            pack_estimate(estimate, receipt.predictions)
            if not form.is_packed and schema.classes:
                receipt.predictions.labels.extend(schema.classes[int(i)] for i in estimate.values)
        return receipt
