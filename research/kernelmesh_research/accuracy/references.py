"""What is known of the public sets. references.toml describes the figures."""

import gzip
import hashlib
from importlib.resources import files
from pathlib import Path

import msgspec


class Reference(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    name: str = ""  # empty for a file that is not one of the public sets
    tables: tuple[str, ...] = ()
    steady: dict[str, float] = {}
    order: dict[str, float] = {}
    calibration: dict[str, float] = {}
    # For calibration: the sites without labels, and the rows that the published study keeps.
    unlabelled: tuple[str, ...] = ()
    highest_inputs: dict[str, float] = {}
    labels_above: float = -float("inf")


def reference_for(path: Path) -> Reference:
    """A file is known by its contents, as another may have the same name."""
    with (gzip.open if path.suffix == ".gz" else open)(path, "rb") as file:
        digest = hashlib.sha256(file.read()).hexdigest()[:16]
    text = files(__package__).joinpath("references.toml").read_text()
    return msgspec.toml.decode(text, type=dict[str, Reference]).get(digest, Reference())
