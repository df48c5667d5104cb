"""What a program gives to `revise` and `forget`, in the terms that a member takes."""

from collections.abc import Iterable, Mapping
from datetime import UTC, datetime

from msgspec.structs import replace

from kernelmesh.errors import InputError
from kernelmesh.member.revision import Revision
from kernelmesh.samples import RejectedError, Samples, encode
from kernelmesh.schema.encoding import Encoder
from kernelmesh.schema.schema import Input, Kind, Schema
from kernelmesh.schema.values import show
from kernelmesh.tables.revision_sample import sample_columns

Moment = datetime | float  # with no zone it is in UTC, and a number is seconds since 1970


def revision_of(
    add: Iterable[str | Input],
    remove: Iterable[str],
    add_classes: Iterable[str],
    settings: Mapping[str, object],
) -> Revision:
    if any(isinstance(each, str) for each in (add, remove, add_classes)):
        raise InputError("add, remove and add_classes each take a list of names")
    inputs = tuple(Input(each) if isinstance(each, str) else each for each in add)
    typed = {key: "null" if value is None else str(value) for key, value in settings.items()}
    return Revision(inputs, tuple(remove), tuple(map(str, add_classes)), typed)


def with_sample(revision: Revision, sample: Samples, schema: Schema) -> Revision:
    revised = revision.schema_from(schema)
    encoded = encode(Encoder(revised), sample)
    if encoded.rejections:
        raise RejectedError(encoded.rejections)
    if not (columns := sample_columns(encoded.batch, revised)):
        raise InputError("the sample has no values")
    return replace(revision, sample=columns)


def seconds_of(moment: Moment, schema: Schema) -> float:
    if isinstance(moment, int | float):
        return moment
    if not isinstance(moment, datetime):
        raise InputError(f"a time is a datetime, or seconds since 1970, and not {moment!r}")
    clocks = [each.name for each in schema.inputs if each.kind == Kind.TIME]
    if clocks and not schema.time and moment.utcoffset():
        raise InputError(
            f"these samples are timed by the input {show(clocks[0])}, whose zone is not kept; "
            "write the time as the sensor's clock showed it, with no zone"
        )
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
