"""Writing a file so that a crash leaves either the old one or the new one."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory


def write_whole(path: Path, data: bytes) -> None:
    with replacing(path) as draft:
        draft.write_bytes(data)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a path to write. Its file then takes the place, and the mode, of any at `path`."""
    path = path.resolve()
    # A temporary file would be private to its owner. One made in a directory follows the umask.
    with TemporaryDirectory(dir=path.parent, prefix=".") as directory:
        draft = Path(directory, path.name)
        yield draft
        _sync(draft, os.O_RDWR)
        if path.exists():
            shutil.copymode(path, draft)
        draft.replace(path)
    sync_directory(path.parent)


def sync_directory(path: Path) -> None:
    """A file's name lasts through a power cut only after this. Windows has no such call."""
    if os.name == "posix":
        _sync(path, os.O_RDONLY)


def _sync(path: Path, flags: int) -> None:
    descriptor = os.open(path, flags)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
