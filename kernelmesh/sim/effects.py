"""The figure of `kernelmesh explain`: each input's effect against its value."""

from pathlib import Path

import numpy as np

from kernelmesh.member.attribution import Attribution
from kernelmesh.schema.schema import Kind, Schema
from kernelmesh.schema.times import DAY_SECONDS
from kernelmesh.sim.plots import drawing

_MOST_PANELS, _PANELS_ACROSS, _MOST_POINTS = 12, 3, 2000


def plot_effects(schema: Schema, attribution: Attribution, path: Path) -> None:
    """The inputs that matter most come first, and all share one scale."""
    shown = np.argsort(-attribution.importance(), kind="stable")[:_MOST_PANELS]
    across = min(len(shown), _PANELS_ACROSS)
    down = -(-len(shown) // across)
    rows = np.arange(len(attribution.inputs))[:: 1 + len(attribution.inputs) // _MOST_POINTS]
    groups = {"": rows}
    if schema.classes:
        predicted = attribution.estimate.values[rows]
        groups = {
            schema.classes[int(each)]: rows[predicted == each] for each in np.unique(predicted)
        }
    with drawing(path, (0.8 + 3.2 * across, 0.4 + 2.5 * down)) as figure:
        panels = figure.subplots(down, across, sharey=True, squeeze=False).flatten()
        for panel, at in zip(panels, shown, strict=False):
            field, values = schema.inputs[at], attribution.inputs[:, at]
            name = _as_text(field.name)
            if field.kind == Kind.TIME:
                values, name = values % DAY_SECONDS / 3600, f"{name}, hour of the day"
            elif field.kind == Kind.CATEGORY:
                names = [*map(_as_text, field.categories)]
                panel.set_xticks(range(len(names)), names, rotation=30, ha="right")
            dots = [
                panel.scatter(values[group], attribution.effects[group, at], s=9, alpha=0.6)
                for group in groups.values()
            ]
            panel.set_xlabel(name)
        for panel in panels[len(shown) :]:
            panel.remove()
        unit = "the predicted class's probability" if schema.classes else _as_text(schema.target)
        figure.supylabel(f"effect on {unit}", fontsize="medium")
        if schema.classes:
            figure.legend(dots, [*map(_as_text, groups)], loc="outside right upper")


def _as_text(name: str) -> str:
    """matplotlib takes text between dollar signs for a formula."""
    return name.replace("$", r"\$")
