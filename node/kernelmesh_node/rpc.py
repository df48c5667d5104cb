"""The gRPC calls that take samples."""

from collections.abc import AsyncIterator

from kernelmesh.client.tally import Tally
from kernelmesh.errors import InputError
from kernelmesh.model.batch import Batch
from kernelmesh.model.encoding import Encoded
from kernelmesh.runtime.rpc import Context, MemberRpc, guarded
from kernelmesh.runtime.service import Service
from kernelmesh.runtime.tls import Action
from kernelmesh.v1 import node_pb2 as api
from kernelmesh_node.intake import Answer, Intake

# Keeps a receipt for a wholly bad batch within gRPC's message limit.
_MAX_REASON_LENGTH = 300


class NodeRpc(MemberRpc):
    def __init__(self, service: Service, intake: Intake) -> None:
        super().__init__(service)
        self._intake = intake
        self._model_digest = service.member.model.digest.hex()

    @guarded(Action.READ)
    async def Predict(self, request: api.Samples, context: Context) -> api.Receipt:
        answer = self._intake.predict(self._encode(request, labels=False))
        self._count_left_out(context)
        return self._receipt(request, answer, with_predictions=True)

    @guarded(Action.LEARN)
    async def Learn(self, request: api.Samples, context: Context) -> api.Receipt:
        receipt = await self._learn(request)
        if not receipt.duplicate:
            self._count_left_out(context)
        return receipt

    @guarded(Action.LEARN)
    async def LearnStream(self, requests: AsyncIterator[api.Samples], context: Context) -> None:
        async for request in requests:
            # A caller may be retired while its stream is open.
            self.service.authorise(self.caller(context), Action.LEARN)
            await context.write(await self._learn(request))

    async def _learn(self, request: api.Samples) -> api.Receipt:
        encoded = self._encode(request, labels=True)
        answer = await self._intake.learn(encoded, request.producer, request.sequence)
        return self._receipt(request, answer, request.return_predictions)

    def _count_left_out(self, context: Context) -> None:
        if tally := Tally.from_metadata(context.invocation_metadata() or ()):
            self._intake.count_left_out(tally)

    def _encode(self, request: api.Samples, labels: bool) -> Encoded:
        with self._intake.reading():
            return self._read(request, labels)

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
        if not labels:
            packed.ClearField("labels")
        batch = Batch.unpack(packed, len(intake.schema.inputs))
        intake.check_size(len(batch))
        return intake.encoder.check(batch)

    def _receipt(self, request: api.Samples, answer: Answer, with_predictions: bool) -> api.Receipt:
        receipt = api.Receipt(
            accepted=len(answer.rows), learned=answer.learned, duplicate=answer.duplicate
        )
        for row, _, reason in answer.rejections:
            receipt.rejections.add(row=row, reason=reason[:_MAX_REASON_LENGTH])
        if with_predictions:
            forecast, predictions = answer.forecast, receipt.predictions
            predictions.values.extend(forecast.values.tolist())
            predictions.shared_values.extend(forecast.shared_values.tolist())
            if (classes := self._intake.schema.classes) and not request.HasField("packed"):
                predictions.labels.extend(classes[int(value)] for value in forecast.values)
            if forecast.interval is not None:
                predictions.lower.extend(forecast.interval[:, 0].tolist())
                predictions.upper.extend(forecast.interval[:, 1].tolist())
            if forecast.probabilities is not None:
                predictions.probabilities.extend(forecast.probabilities.ravel().tolist())
        return receipt
