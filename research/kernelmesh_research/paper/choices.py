"""The settings that the paper leaves open, as found by search, and the file that keeps them."""

from collections.abc import Mapping
from importlib.resources import files
from pathlib import Path
from typing import Any

import msgspec

from kernelmesh.errors import InputError
from kernelmesh.sim.stream import Stream
from kernelmesh_research.paper.sets import PaperSet, Scaling

# OMKL with bandwidths searched as its rivals' are. Plain "omkl" keeps the paper's kernels.
RETUNED = "omkl-retuned"


class Choice(msgspec.Struct, frozen=True):
    scaling: Scaling
    options: dict[str, Any]

    def set_up(self, data: PaperSet, method: str) -> tuple[Stream, dict[str, object]]:
        return data.stream(self.scaling), data.options(method) | self.options


Choices = dict[str, dict[str, Choice]]  # by data set, and then by method


def read_choices(path: Path | None = None) -> Choices:
    """With no path, those that come with the package."""
    source = path or files(__package__).joinpath("searched.json")
    try:
        return msgspec.json.decode(source.read_bytes(), type=Choices)
    except msgspec.DecodeError as error:
        raise InputError(f"{source} is not a file of searched settings: {error}") from error


def write_choices(choices: Choices, path: Path) -> None:
    """JSON, with one choice to a line."""

    def block(by_method: Mapping[str, Choice]) -> str:
        lines = (
            f'    "{method}": {msgspec.json.format(msgspec.json.encode(choice), indent=0).decode()}'
            for method, choice in by_method.items()
        )
        return ",\n".join(lines)

    blocks = (f'  "{name}": {{\n{block(by_method)}\n  }}' for name, by_method in choices.items())
    path.write_text("{\n" + ",\n".join(blocks) + "\n}\n")
