"""Reading a model file from disk."""

from pathlib import Path

from kernelmesh.errors import InputError
from kernelmesh.limits import MAX_MODEL_BYTES
from kernelmesh.model.file import Model


def read_model(path: Path) -> Model:
    if path.stat().st_size > MAX_MODEL_BYTES:
        raise InputError(f"{path}: a model file has at most {MAX_MODEL_BYTES >> 20} MiB")
    try:
        return Model.from_bytes(path.read_bytes())
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
