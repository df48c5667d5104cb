"""Writing a file so that a crash leaves either the old one or the new one."""

import os
from pathlib import Path
from tempfile import TemporaryDirectory


def write_whole(path: Path, data: bytes) -> None:
    path = path.resolve()
    # A temporary file would be private to its owner. One made in a directory follows the umask.
    with TemporaryDirectory(dir=path.parent, prefix=".") as directory:
        draft = Path(directory, path.name)
        with draft.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
