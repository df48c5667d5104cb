"""Settings that `--set` changes and the model file records."""

from collections.abc import Mapping
from typing import Annotated, TypeVar, get_origin, get_type_hints

import msgspec
from msgspec import Meta

from kernelmesh.errors import InputError
from kernelmesh.model.file import Model


class Settings(msgspec.Struct, frozen=True, kw_only=True):
    """What every method takes. A method's own settings extend this, with bounds and a meaning."""

    seed: Annotated[int, Meta(ge=0, description="draws the random features")] = 0
    bytes_per_hour: Annotated[
        int,
        Meta(ge=0, le=10**15, description="the most that a node sends in any hour; 0 is no limit"),
    ] = 0


S = TypeVar("S", bound=Settings)


def parse_settings(kind: type[S], options: Mapping[str, object]) -> S:
    """Read settings as typed: numbers may be text, and a list is separated by commas."""
    hints = get_type_hints(kind)
    values = {}
    for key, value in options.items():
        if key not in hints:
            raise InputError(f"unknown setting {key!r}; this method has {', '.join(hints)}")
        is_list = get_origin(hints[key]) is tuple
        values[key] = value.split(",") if is_list and isinstance(value, str) else value
    try:
        return msgspec.convert(values, kind, strict=False)
    except msgspec.ValidationError as error:
        raise InputError(f"bad setting: {str(error).replace('`$.', '`')}") from error


def settings_to_json(settings: Settings) -> str:
    return msgspec.json.encode(settings).decode()


def settings_of(model: Model, kind: type[S]) -> S:
    try:
        return msgspec.json.decode(model.settings, type=kind)
    except msgspec.DecodeError as error:
        raise InputError(f"the model file has bad settings: {error}") from error
