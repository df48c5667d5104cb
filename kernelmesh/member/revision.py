"""A change that an admin asks of a whole fleet, and what it does to the schema."""

from dataclasses import replace

from msgspec import Struct

from kernelmesh.arrays import Floats
from kernelmesh.errors import InputError
from kernelmesh.schema.names import fold_name
from kernelmesh.schema.schema import Input, Job, Schema
from kernelmesh.schema.values import fold, show, show_all

_LONGEST_NAME = 200


class Revision(Struct, frozen=True):
    add: tuple[Input, ...] = ()
    remove: tuple[str, ...] = ()
    add_classes: tuple[str, ...] = ()
    settings: dict[str, str] = {}  # as typed
    # Equally long columns of the revised schema, encoded. Their scales are fitted anew.
    sample: dict[str, Floats] = {}

    def schema_from(self, schema: Schema) -> Schema:
        removed = {_removable(schema, name) for name in self.remove}
        inputs = [each for each in schema.inputs if each.name not in removed]
        for each in self.add:
            taken = [*(kept.name for kept in inputs), *schema.targets, schema.site]
            _check_name(each.name, "an input")
            if fold_name(each.name) in map(fold_name, taken):
                raise InputError(f"the fleet already has a column {show(each.name)}")
            inputs.append(replace(each, name=each.name.strip()))
        revised = replace(schema, inputs=tuple(inputs), classes=self._classes_from(schema))
        if not revised.predictors and schema.job != Job.FORECAST:
            raise InputError("that would leave the fleet with no input")
        return revised

    def _classes_from(self, schema: Schema) -> tuple[str, ...]:
        classes = schema.classes
        for name in self.add_classes:
            if not classes:
                raise InputError(f"this fleet has no classes: its job is the {schema.purpose}")
            _check_name(name, "a class")
            if fold(name) in map(fold, classes):
                raise InputError(f"{show(schema.target)} already has the class {show(name)}")
            classes += (name.strip(),)
        return classes


def _check_name(name: str, of: str) -> None:
    if not (name.strip() and name.isprintable() and len(name) <= _LONGEST_NAME):
        raise InputError(
            f"{show(name)} cannot be the name of {of}: use 1 to {_LONGEST_NAME} visible characters"
        )


def _removable(schema: Schema, name: str) -> str:
    """The input that a typed name stands for."""
    if fold_name(name) in map(fold_name, schema.targets):
        raise InputError(f"{show(name)} is a target, and only an input can be removed")
    alike = [each for each in schema.predictors if fold_name(each) == fold_name(name)]
    if name not in alike and len(alike) != 1:
        raise InputError(
            f"the fleet has no input {show(name)}; it has {show_all(schema.predictors)}"
        )
    return name if name in alike else alike[0]
