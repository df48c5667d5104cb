"""A state directory: one file that starts with the snapshot, and grows by the journal."""

import fcntl
import os
import re
import struct
import zlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from kernelmesh.errors import StorageError

FORMAT = 1
FILE_NAME = "state.log"
TALLY_NAME = "state.tally"
_SIGNATURE = b"kernelmesh state %d\n"
# A record is its number and size, a checksum of those and the data, and then the data. Numbers
# rise by one over the life of the directory.
_HEAD = struct.Struct("<QI")
_CHECKSUM_BYTES = 4
# The file grows by zeros in steps of this size. Syncing a write that changes a file's length
# writes the file system's own records too, which takes time and wears an SD card.
_STEP_BYTES = 32 << 10


class FileStore:
    """Calls block, and may come from any one thread at a time. The first is `load`."""

    def __init__(self, directory: Path) -> None:
        self._path = directory / FILE_NAME
        self._tally = _Tally(directory / TALLY_NAME)
        self._file: int | None = None
        self._last_record = 0
        self._end = self._size = 0  # of the records, and of the file with its zeros
        # The journal holds raw samples.
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._directory = os.open(directory, os.O_RDONLY)
        try:
            fcntl.flock(self._directory, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(self._directory)
            raise StorageError(f"another process is using the state in {directory}") from None

    def load(self) -> tuple[bytes | None, list[bytes]]:
        """Changes nothing in a state that exists, so it works on a full or read-only disk."""
        if not self._path.exists():
            if self._tally.read():
                raise self._damaged("it is missing")
            self.checkpoint(b"")
        content = self._path.read_bytes()
        records = []
        for number, data, end in _read_records(content, self._check_signature(content)):
            records.append(data)
            self._last_record, self._end = number, end
        if not records:
            raise self._damaged("its snapshot fails its checksum")
        if (lost := self._tally.read() - self._last_record) > 0:
            raise self._damaged(
                f"its last {lost} writes are missing",
                f"delete {TALLY_NAME} to carry on without them, ",
            )
        return records[0] or None, records[1:]

    def append(self, entries: Sequence[bytes]) -> None:
        parts: list[bytes] = []
        for number, entry in enumerate(entries, self._last_record + 1):
            parts += _record(number, entry)
        end = self._end + sum(map(len, parts))
        try:
            file = self._open()
            if end > self._size:
                parts.append(bytes(-end % _STEP_BYTES))
                self._size = end + len(parts[-1])
            _write(file, b"".join(parts), self._end)
        except OSError as error:
            # Opening it again cuts off what was refused.
            self._close_files()
            with suppress(OSError):
                self._open()
            raise self._unwritable(error) from error
        self._last_record, self._end = self._last_record + len(entries), end
        self._tally.write(self._last_record)

    def checkpoint(self, snapshot: bytes) -> None:
        """The file appears whole or not at all, so a bad snapshot has been damaged since."""
        parts = [_SIGNATURE % FORMAT, *_record(self._last_record + 1, snapshot)]
        draft = self._path.with_suffix(".new")
        self._close_files()
        try:
            draft.touch(mode=0o600)
            with draft.open("wb") as file:
                file.writelines(parts)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(self._path)
            self._last_record, self._end = self._last_record + 1, sum(map(len, parts))
            self._open()
        except OSError as error:
            with suppress(OSError):
                draft.unlink()
            raise self._unwritable(error) from error
        self._tally.write(self._last_record)

    def close(self) -> None:
        self._close_files()
        os.close(self._directory)

    def _open(self) -> int:
        if self._file is None:
            # No write is safe until the file's name is, and no record may follow a torn one.
            os.fsync(self._directory)
            os.truncate(self._path, self._end)
            self._file, self._size = os.open(self._path, os.O_WRONLY | os.O_DSYNC), self._end
        return self._file

    def _close_files(self) -> None:
        self._tally.close()
        if self._file is not None:
            os.close(self._file)
            self._file = None

    def _check_signature(self, content: bytes) -> int:
        """Returns where the records start."""
        if not (signature := re.match(rb"kernelmesh state (\d{1,9})\n", content)):
            raise self._damaged("it is empty or is not a state file")
        if int(signature[1]) > FORMAT:
            raise StorageError(
                f"{self._path} has format {int(signature[1])}, and this release reads {FORMAT}; "
                "upgrade kernelmesh"
            )
        return signature.end()

    def _damaged(self, cause: str, remedy: str = "") -> StorageError:
        return StorageError(
            f"{self._path} is damaged ({cause}) and has been left as it is; {remedy}restore the "
            "directory from a backup, or move it aside to start afresh under the same name"
        )

    def _unwritable(self, error: OSError) -> StorageError:
        return StorageError(f"cannot write to {self._path}: {error.strerror}")


def _record(number: int, data: bytes) -> tuple[bytes, bytes]:
    head = _HEAD.pack(number, len(data))
    return head + zlib.crc32(data, zlib.crc32(head)).to_bytes(_CHECKSUM_BYTES, "little"), data


def _read_records(content: bytes, end: int) -> Iterator[tuple[int, bytes, int]]:
    """Yield each record's number, data and end, up to the first that is torn or out of turn."""
    expected = None
    while (start := end + _HEAD.size + _CHECKSUM_BYTES) <= len(content):
        number, size = _HEAD.unpack_from(content, end)
        head, data = _record(expected or number, content[start : start + size])
        if head != content[end:start]:
            return
        expected, end = number + 1, start + size
        yield number, data, end


def _write(file: int, data: bytes, offset: int) -> None:
    # A disk that fills takes part of a write, and gives its reason at the next.
    while (written := os.pwrite(file, data, offset)) < len(data):
        data, offset = data[written:], offset + written


class _Tally:
    """The number of the last record known to be on disk.

    A damaged journal looks like one whose last write was cut short, and the tally tells them apart.
    It is never synced: after a power cut it may be low, but never high.
    """

    _FORM = struct.Struct("<qq")  # the number and its negative, so that damage here is harmless

    def __init__(self, path: Path) -> None:
        self._path = path
        self._file: int | None = None

    def read(self) -> int:
        with suppress(OSError, struct.error):
            number, negative = self._FORM.unpack(self._path.read_bytes())
            return number if number == -negative else 0
        return 0

    def write(self, number: int) -> None:
        # Truncating would make the file system write at once, and wear an SD card.
        try:
            if self._file is None:
                self._file = os.open(self._path, os.O_WRONLY | os.O_CREAT, 0o600)
            os.pwrite(self._file, self._FORM.pack(number, -number), 0)
        except OSError:
            self.close()

    def close(self) -> None:
        if self._file is not None:
            os.close(self._file)
            self._file = None
