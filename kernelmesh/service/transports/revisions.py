"""A revision as it travels in a gRPC request."""

import numpy as np

from kernelmesh.arrays import Floats, pack_arrays, unpack_arrays
from kernelmesh.errors import InputError
from kernelmesh.limits import MAX_REVISION_ROWS
from kernelmesh.member.revision import Revision
from kernelmesh.schema.batch import Batch
from kernelmesh.schema.encoding import Encoder
from kernelmesh.schema.schema import Input, Kind, Schema
from kernelmesh.schema.values import show
from kernelmesh.v1 import model_pb2
from kernelmesh.v1.node_pb2 import ReviseRequest


def write_revision(revision: Revision, dry_run: bool) -> ReviseRequest:
    return ReviseRequest(
        add=[
            model_pb2.Input(name=each.name, kind=each.kind, categories=each.categories)
            for each in revision.add
        ],
        remove=revision.remove,
        add_classes=revision.add_classes,
        settings=revision.settings,
        sample=pack_arrays(revision.sample),
        dry_run=dry_run,
    )


def read_revision(request: ReviseRequest, schema: Schema) -> Revision:
    try:
        add = tuple(
            Input(i.name, Kind(i.kind or "number"), tuple(i.categories)) for i in request.add
        )
        sample = unpack_arrays(request.sample)
    except ValueError as error:
        raise InputError(f"the revision is malformed: {error}") from error
    for each in add:
        if bool(each.categories) != (each.kind == Kind.CATEGORY):
            raise InputError(f"{show(each.name)} must list categories if, and only if, it is one")
    parts = add, tuple(request.remove), tuple(request.add_classes), dict(request.settings)
    return Revision(*parts, sample and _checked(sample, Revision(*parts).schema_from(schema)))


def _checked(sample: dict[str, Floats], schema: Schema) -> dict[str, Floats]:
    """Its values pass the schema, as any packed rows do."""
    names = (*schema.names, schema.target)
    if strays := sample.keys() - set(filter(None, names)):
        raise InputError(f"the sample has a column {show(min(strays))}, which the fleet would not")
    shape, *others = {column.shape for column in sample.values()}
    if others or len(shape) != 1 or not 0 < shape[0] <= MAX_REVISION_ROWS:
        raise InputError(f"a sample's columns have one length, of up to {MAX_REVISION_ROWS:,}")
    table = np.column_stack([sample.get(name, np.full(shape, np.nan)) for name in names])
    table = table.astype(float)
    batch, _, rejections, _ = Encoder(schema).check(Batch(table[:, :-1], table[:, -1]))
    if rejections:
        raise InputError(f"in the sample, {rejections[0].reason}")
    columns = zip(names, (*batch.inputs.T, batch.labels), strict=True)
    return {name: column.copy() for name, column in columns if name in sample}
