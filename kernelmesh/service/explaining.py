"""Explaining a member's predictions without keeping its other callers waiting."""

import asyncio

from kernelmesh.arrays import Floats
from kernelmesh.errors import InputError
from kernelmesh.limits import MAX_EXPLAINED_ROWS
from kernelmesh.member.attribution import Attribution, Explainer, check_explainable
from kernelmesh.member.centre import Centre
from kernelmesh.member.node import Node


async def explain(member: Node | Centre, inputs: Floats | None = None) -> Attribution:
    """Without `inputs`, explain typical rows, to show which inputs matter."""
    explainer = _explainer(member)
    if inputs is None:
        inputs = explainer.typical_rows()
    if len(inputs) > MAX_EXPLAINED_ROWS:
        raise InputError(
            f"explain takes up to {MAX_EXPLAINED_ROWS} rows, and this has {len(inputs)}"
        )
    parts = []
    for row in range(max(1, len(inputs))):
        parts.append(explainer.explain(inputs[row : row + 1]))
        await asyncio.sleep(0)
    return Attribution.join(parts)


def _explainer(member: Node | Centre) -> Explainer:
    model = member.model
    check_explainable(model.schema)
    if isinstance(member, Node):
        return Explainer(model, member.participant.predict)
    return Explainer(
        model, member.shared_model().predictor(model, member.generations.method).predict
    )
