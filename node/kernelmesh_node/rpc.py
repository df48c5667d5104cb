"""The gRPC calls that take samples."""

import asyncio

import grpc

from kernelmesh.errors import InputError
from kernelmesh.member.producers import Producer
from kernelmesh.schema.batch import Batch
from kernelmesh.schema.encoding import Encoded
from kernelmesh.service.explaining import explain
from kernelmesh.service.lifecycle import Service
from kernelmesh.service.security.tls import Action
from kernelmesh.service.transports.attributions import pack_attribution
from kernelmesh.service.transports.messages import LeftOut, pack_estimate
from kernelmesh.service.transports.rpc import Context, MemberRpc, guarded
from kernelmesh.v1 import node_pb2 as api
from kernelmesh_node.intake import Answer, Intake, size_of

# Keeps a receipt for a wholly bad batch within gRPC's message limit.
_MAX_REASON_LENGTH = 300
# A stream reads this many messages ahead of its receipts, while they are this small.
_MAX_UNANSWERED, _SMALL_BYTES = 32, 16 << 10

# Each answer, with what `_receipt` must know of its request. None ends the stream.
_Unanswered = asyncio.Queue[tuple[asyncio.Future[Answer], bool, bool] | None]


class NodeRpc(MemberRpc):
    def __init__(self, service: Service, intake: Intake) -> None:
        super().__init__(service)
        self._intake = intake
        self._model_digest = service.member.model.digest.hex()

    @guarded(Action.READ)
    async def Predict(self, request: api.Samples, context: Context) -> api.Receipt:
        answer = self._intake.predict(self._encode(request, labels=False))
        self._count_left_out(context)
        return self._receipt(answer, with_predictions=True, spelled=bool(request.records))

    @guarded(Action.READ)
    async def Explain(self, request: api.Samples, context: Context) -> api.Explanations:
        if not (request.records or request.HasField("packed")):
            return pack_attribution(await explain(self.service.member))
        encoded = self._encode(request, labels=False)
        reply = pack_attribution(await explain(self.service.member, encoded.batch.inputs))
        for row, _, reason in encoded.rejections:
            reply.rejections.add(row=row, reason=reason[:_MAX_REASON_LENGTH])
        return reply

    @guarded(Action.LEARN)
    async def Learn(self, request: api.Samples, context: Context) -> api.Receipt:
        encoded = self._encode(request, labels=True)
        answer = await self._learn(encoded, request)
        if not answer.duplicate:
            self._count_left_out(context)
        return self._receipt(answer, request.return_predictions, bool(request.records))

    @guarded(Action.LEARN)
    async def LearnStream(self, _: object, context: Context) -> None:
        unanswered: _Unanswered = asyncio.Queue()
        reader = asyncio.create_task(self._read_ahead(context, unanswered))
        reader.add_done_callback(lambda _: unanswered.put_nowait(None))
        try:
            while message := await unanswered.get():
                answer, predictions, spelled = message
                await context.write(self._receipt(await answer, predictions, spelled))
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
            encoded = self._encode(request, labels=True)
            is_small = size_of(encoded) <= _SMALL_BYTES
            if unanswered.qsize() >= _MAX_UNANSWERED or not is_small:
                await unanswered.join()
            if is_small:  # a large message takes too much memory to wait, and is refused
                await self._intake.room()
            if answer and answer.done() and answer.exception():
                return  # nothing may be learned after a refusal
            # A caller may be retired while its stream is open.
            self.service.authorise(caller, Action.LEARN)
            answer = self._learn(encoded, request)
            unanswered.put_nowait((answer, request.return_predictions, bool(request.records)))
            del request, encoded  # the next message may be long in coming

    def _learn(self, encoded: Encoded, request: api.Samples) -> asyncio.Future[Answer]:
        producer, sequence = request.producer, request.sequence
        return self._intake.learn(encoded, producer, sequence, bookmark=request.bookmark)

    def _count_left_out(self, context: Context) -> None:
        self._intake.counts.add_left_out(LeftOut.from_metadata(context.invocation_metadata() or ()))

    def _encode(self, request: api.Samples, labels: bool) -> Encoded:
        try:
            return self._read(request, labels)
        except InputError as error:
            self._intake.count_unreadable(error)
            raise

    def _read(self, request: api.Samples, labels: bool) -> Encoded:
        intake = self._intake
        if not request.HasField("packed"):
            intake.check_size(len(request.records))
            records = [dict(record.items()) for record in request.records]
            return intake.encoder.records(records, labels)
        packed = request.packed
        if request.records:
            raise InputError("give either records or packed rows, not both")
        if packed.model_digest not in ("", self._model_digest):
            raise InputError(
                f"the rows were encoded for model file {packed.model_digest[:32]}, and this node "
                f"has {self._model_digest}; connect again"
            )
        if not (labels or intake.schema.horizons):  # a forecast starts from the target's value
            packed.ClearField("labels")
        batch = Batch.unpack(packed, len(intake.schema.inputs))
        intake.check_size(len(batch))
        return intake.encoder.check(batch)

    def _receipt(self, answer: Answer, with_predictions: bool, spelled: bool) -> api.Receipt:
        receipt = api.Receipt(
            accepted=len(answer.rows),
            learned=answer.learned,
            duplicate=answer.duplicate,
            unverified=answer.unverified,
        )
        for row, _, reason in answer.rejections:
            receipt.rejections.add(row=row, reason=reason[:_MAX_REASON_LENGTH])
        if with_predictions:
            pack_estimate(answer.estimate, receipt.predictions)
            if spelled and (classes := self._intake.schema.classes):
                receipt.predictions.labels.extend(classes[int(i)] for i in answer.estimate.values)
        return receipt
