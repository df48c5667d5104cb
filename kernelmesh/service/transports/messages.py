"""The node's gRPC messages, to and from the values that both ends work with."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from contextlib import suppress
from typing import Annotated, Any

import msgspec
import numpy as np
from google.protobuf.message import Message

from kernelmesh.learners.base import ALARM_SCORE, Doubt, Estimate, no_doubts
from kernelmesh.schema.encoding import Rejection
from kernelmesh.v1 import node_pb2 as api

Metadata = tuple[tuple[str, bytes], ...]
_Count = Annotated[int, msgspec.Meta(ge=0, le=1 << 40)]
_LEFT_OUT_KEY = "kernelmesh-tally-bin"
# gRPC allows 8 kB of metadata.
_MAX_FIELDS, _MAX_FIELD_LENGTH = 16, 64


def pack_estimate(estimate: Estimate, message: api.Predictions) -> None:
    message.values.extend(estimate.values.ravel().tolist())
    message.shared_values.extend(estimate.shared_values.ravel().tolist())
    if estimate.values.ndim > 1:
        message.outputs = estimate.values.shape[1]
    if estimate.culprits is not None:
        message.culprits.extend(estimate.culprits.tolist())
        message.alarms.extend((estimate.values > ALARM_SCORE).tolist())
    if estimate.interval is not None:
        message.lower.extend(estimate.interval[..., 0].ravel().tolist())
        message.upper.extend(estimate.interval[..., 1].ravel().tolist())
    if estimate.probabilities is not None:
        message.probabilities.extend(estimate.probabilities.ravel().tolist())
    rows_by_doubt = defaultdict(list)
    for row, doubts in enumerate(() if estimate.doubts is None else estimate.doubts):
        for doubt in doubts:
            rows_by_doubt[doubt].append(row)
    for doubt, rows in rows_by_doubt.items():
        message.warnings.add(kind=doubt.kind, input=doubt.input, text=str(doubt), rows=rows)


def unpack_estimate(message: api.Predictions) -> Estimate:
    shape = (-1, message.outputs) if message.outputs else (-1,)
    values, chances = np.reshape(message.values, shape), message.probabilities
    doubts = no_doubts(len(values))
    for warning in message.warnings:
        doubt = Doubt(warning.kind, warning.input)
        for row in warning.rows:
            doubts[row] += (doubt,)
    return Estimate(
        values,
        np.reshape(message.shared_values, shape),
        np.column_stack([message.lower, message.upper]).reshape(*shape, 2)
        if message.lower
        else None,
        np.reshape(chances, (len(values), -1)) if chances else None,
        doubts if message.warnings else None,
        np.array(message.culprits, np.int64) if message.culprits else None,
    )


def status_to_dict(message: Message) -> dict[str, object]:
    """Unlike protobuf's own JSON, this keeps every field, and writes counts as numbers."""
    result: dict[str, object] = {}
    for field in message.DESCRIPTOR.fields:
        value = getattr(message, field.name)
        if field.message_type:
            value = [status_to_dict(each) for each in value]
        result[field.name] = value if isinstance(value, str | int | float) else list(value)
    return result


class LeftOut(msgspec.Struct, array_like=True):
    """What a client left out while encoding. It goes with a call, so that the node counts it."""

    rejected: dict[str, _Count]  # by field, or "" if no one field is at fault
    unknown_categories: _Count

    @classmethod
    def of(cls, rejections: Iterable[Rejection], unknown_categories: int) -> "LeftOut":
        rejected: Counter[str] = Counter()
        for _, field, _ in rejections:
            fits = len(rejected) < _MAX_FIELDS and len(field) <= _MAX_FIELD_LENGTH
            rejected[field if fits or field in rejected else ""] += 1
        return cls(dict(rejected), unknown_categories)

    def to_metadata(self) -> Metadata:
        is_empty = not self.rejected and not self.unknown_categories
        return () if is_empty else ((_LEFT_OUT_KEY, msgspec.msgpack.encode(self)),)

    @classmethod
    def from_metadata(cls, metadata: Iterable[Any]) -> "LeftOut":
        """Malformed counts are ignored: they are no reason to refuse the samples."""
        for key, value in metadata:
            if key == _LEFT_OUT_KEY:
                with suppress(msgspec.DecodeError, UnicodeError):
                    return msgspec.msgpack.decode(value, type=cls)
        return cls({}, 0)
