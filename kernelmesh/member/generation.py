"""A generation says how a fleet's model differs from its first model file."""

import hashlib
from dataclasses import replace
from typing import Annotated, Any, NamedTuple

import numpy as np
from msgspec import Meta, Struct
from msgspec.structs import asdict
from msgspec.structs import replace as replace_fields

from kernelmesh import stored
from kernelmesh.errors import InputError
from kernelmesh.learners.base import Method, Pooling
from kernelmesh.learners.registry import DEFAULT_METHOD, WATCH_METHOD
from kernelmesh.learners.settings import parse_settings, settings_of, settings_to_json
from kernelmesh.limits import MAX_GENERATIONS, MAX_OUTPUTS
from kernelmesh.member.rehearsal import check_model
from kernelmesh.member.streams import model_of_recipe, stream_poolings
from kernelmesh.model.file import Model
from kernelmesh.model.recipe import Recipe
from kernelmesh.replication.link.budget import check_budget

REVISABLE_METHODS = DEFAULT_METHOD, WATCH_METHOD
_ID_BITS = 32
_STREAM_BLOCKS = (1 << 31) // MAX_OUTPUTS - 1
_MOST_ANCESTORS = 16


class Generation(Struct, array_like=True, frozen=True):
    """With no arguments, generation 0: the model file as it is."""

    number: Annotated[int, Meta(ge=0, le=MAX_GENERATIONS)] = 0
    recipe: bytes = b""  # empty while the features are the model file's
    settings: tuple[tuple[str, str], ...] = ()  # those that were revised, as typed
    forgetting: int = 0  # changes whenever a node forgets samples
    ancestors: tuple[int, ...] = ()  # the ids of the latest ones, oldest first

    @property
    def id(self) -> int:
        return int.from_bytes(hashlib.sha256(stored.encode(self)).digest()[: _ID_BITS // 8])

    @property
    def rank(self) -> int:
        """The highest replaces all others."""
        return self.number << _ID_BITS | self.id

    @property
    def first_stream(self) -> int:
        """Rivals with one number have different streams, so that their updates cannot mix."""
        return MAX_OUTPUTS * (1 + self.id % _STREAM_BLOCKS) if self.number else 0

    def following(self, **changes: Any) -> "Generation":
        if self.number >= MAX_GENERATIONS:
            raise InputError(f"a fleet has at most {MAX_GENERATIONS:,} generations")
        ancestors = (*self.ancestors, self.id)[-_MOST_ANCESTORS:]
        return replace_fields(self, number=self.number + 1, ancestors=ancestors, **changes)

    def is_rival_of(self, number: int, id: int) -> bool:
        """Whether an earlier generation is known not to be among this one's ancestors."""
        line = (*self.ancestors, self.id)
        return self.number - number < len(line) and id not in line


class Derived(NamedTuple):
    model: Model
    poolings: list[Pooling[Any]]  # one for each stream


def derive(founding: Model, method: Method, generation: Generation) -> Derived:
    """Raises InputError unless a node could run it."""
    model = founding
    if generation.number:
        if method.name not in REVISABLE_METHODS:
            raise InputError(
                f"{method.name} runs as it was published, and cannot be revised or forget; make "
                "a new model file, and start the fleet again"
            )
        options = asdict(settings_of(founding, method.settings)) | dict(generation.settings)
        settings = parse_settings(method.settings, options)
        check_budget(settings.bytes_per_hour)
        model = replace(founding, settings=settings_to_json(settings))
        if generation.recipe:
            model = model_of_recipe(method, Recipe.from_bytes(generation.recipe), model.settings)
        if (model.schema.job, model.schema.outputs) != (
            founding.schema.job,
            founding.schema.outputs,
        ):
            raise InputError("a generation cannot change what a fleet predicts")
        check_model(model, method)
    return Derived(model, stream_poolings(model, method))


def have_same_features(one: Model, other: Model) -> bool:
    return (one.schema, one.arrays.keys()) == (other.schema, other.arrays.keys()) and all(
        np.array_equal(array, other.arrays[name]) for name, array in one.arrays.items()
    )
