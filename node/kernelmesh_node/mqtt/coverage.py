"""How far a config's topics supply the names of a schema."""

from collections.abc import Sequence
from typing import NamedTuple

from kernelmesh.schema.names import Names
from kernelmesh.schema.schema import Job, Schema
from kernelmesh.schema.values import show_all
from kernelmesh_node.mqtt.config import Subscription


class Coverage(NamedTuple):
    unmapped: list[str]  # the schema's names that no topic can supply
    makes_samples: bool
    problem: str


def coverage_of(
    subscriptions: Sequence[Subscription], schema: Schema, earlier: Sequence[Schema] = ()
) -> Coverage:
    """A name that an `earlier` schema had is no mistake."""
    inputs, target = schema.names, schema.target
    supplied, strays, makes_samples = set[str](), list[str](), False
    present, *others = map(Names, (schema, *earlier))
    for each in subscriptions:
        named = [each.field] if each.field else [*each.fields]
        names = {*present.match(named, labels=True)} if named else {*inputs, target}
        known = {key for one in (present, *others) for key in one.match(named, True).values()}
        strays += [name for name in named if name not in known]
        supplied |= names
        makes_samples |= each.trigger and not names.isdisjoint(inputs)
        makes_samples |= schema.job == Job.FORECAST and target in names
    problem = ""
    if strays:
        problem = (
            f"the model has no {strays[0]!r}; its target is {target!r}, and its inputs are "
            f"{show_all(inputs, 40)}"
        )
    elif not makes_samples:
        problem = "no sample can be made: no topic has an input and `trigger = true`"
    unmapped = [name for name in (*inputs, target) if name and name not in supplied]
    return Coverage(unmapped, makes_samples, problem)
