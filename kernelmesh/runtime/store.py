"""A state directory: one SQLite file that holds the snapshot and the journal."""

import fcntl
import os
import sqlite3
import struct
import zlib
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from kernelmesh.errors import StorageError

FORMAT = 1
FILE_NAME = "state.db"
TALLY_NAME = "state.tally"
# Rows are numbered in the order written, across both tables, so a missing one leaves a gap.
_SCHEMA = f"""
PRAGMA user_version = {FORMAT};
CREATE TABLE snapshot (id INTEGER PRIMARY KEY, data BLOB NOT NULL, crc INTEGER NOT NULL);
CREATE TABLE journal (id INTEGER PRIMARY KEY, data BLOB NOT NULL, crc INTEGER NOT NULL);
"""
_LAST_ROW = """
SELECT coalesce((SELECT max(id) FROM journal), (SELECT max(id) FROM snapshot), 0)
"""
# With an exclusive lock, the log needs no shared-memory file.
_EXCLUSIVE = "PRAGMA locking_mode = EXCLUSIVE;"
_FOR_WRITING = f"""
{_EXCLUSIVE}
PRAGMA journal_mode = WAL;
PRAGMA synchronous = FULL;
PRAGMA secure_delete = OFF;
-- Syncing a log that is being reused costs less than syncing one that grows.
PRAGMA wal_autocheckpoint = 100;
PRAGMA journal_size_limit = 8388608;
"""
_DISK_FAULTS = (sqlite3.SQLITE_IOERR, sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_PERM)


class SqliteStore:
    """Calls block, and may come from any one thread at a time."""

    def __init__(self, directory: Path) -> None:
        self._path = directory / FILE_NAME
        self._log = directory / f"{FILE_NAME}-wal"
        self._tally = _Tally(directory / TALLY_NAME)
        self._connection: sqlite3.Connection | None = None
        self._last_row = 0  # known while there is a connection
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
            if self._log.exists() or self._tally.read():
                raise self.damaged("it is missing")
            self._create()
        with self._path.open("rb") as file:
            # SQLite would take an empty file for a new database, and write over it.
            if file.read(16) != b"SQLite format 3\0":
                raise self.damaged("it is empty or is not a database")
        log = self._log.read_bytes() if self._log.exists() else None
        try:
            return self._read(has_log=log is not None)
        except StorageError:
            # Even a reader deletes a log in which it finds nothing valid.
            if log is not None and not self._log.exists():
                self._log.touch(mode=0o600)
                self._log.write_bytes(log)
            raise

    def append(self, entries: Sequence[bytes]) -> None:
        with self._transaction(len(entries)) as (connection, first):
            rows = [(row, entry, zlib.crc32(entry)) for row, entry in enumerate(entries, first)]
            connection.executemany("INSERT INTO journal VALUES (?, ?, ?)", rows)

    def checkpoint(self, snapshot: bytes) -> None:
        with self._transaction(1) as (connection, row):
            connection.execute("DELETE FROM journal")
            connection.execute("DELETE FROM snapshot")
            connection.execute(
                "INSERT INTO snapshot VALUES (?, ?, ?)", (row, snapshot, zlib.crc32(snapshot))
            )

    def close(self) -> None:
        self._disconnect()
        os.close(self._directory)

    def damaged(self, cause: str, remedy: str = "") -> StorageError:
        return StorageError(
            f"{self._path} is damaged ({cause}) and has been left as it is; {remedy}restore the "
            "directory from a backup, or move it aside to start afresh under the same name"
        )

    def _create(self) -> None:
        """The file appears whole or not at all, so one that is found empty has been damaged."""
        draft = self._path.with_suffix(".new")
        draft.unlink(missing_ok=True)
        draft.touch(mode=0o600)
        try:
            with closing(sqlite3.connect(draft)) as connection:
                connection.executescript(f"PRAGMA journal_mode = OFF; {_SCHEMA}")
        except sqlite3.Error as error:
            raise StorageError(f"cannot create {self._path}: {error}") from error
        draft.rename(self._path)
        os.fsync(self._directory)

    def _open(self, parameters: str) -> sqlite3.Connection:
        uri = f"{self._path.absolute().as_uri()}?{parameters}"
        return sqlite3.connect(uri, uri=True, check_same_thread=False)

    def _read(self, has_log: bool) -> tuple[bytes | None, list[bytes]]:
        # The directory is locked already, and SQLite cannot lock a file that it may not write.
        parameters = "mode=ro&vfs=unix-none" if has_log else "immutable=1"
        try:
            with closing(self._open(parameters)) as connection:
                connection.execute(_EXCLUSIVE)
                self._check_file(connection)
                snapshots, journal = (
                    connection.execute(f"SELECT id, data, crc FROM {table} ORDER BY id").fetchall()
                    for table in ("snapshot", "journal")
                )
        except sqlite3.Error as error:
            if getattr(error, "sqlite_errorcode", 0) & 0xFF in _DISK_FAULTS:
                raise StorageError(f"cannot open {self._path}: {error}") from error
            raise self.damaged(ascii(str(error)[:80])) from error
        except UnicodeDecodeError as error:  # SQLite's message quoted the damaged text
            raise self.damaged("its schema is unreadable") from error
        self._check_rows(snapshots + journal, snapshots[0][0] if snapshots else 1)
        return (snapshots[0][1] if snapshots else None), [data for _, data, _ in journal]

    def _check_file(self, connection: sqlite3.Connection) -> None:
        (version,) = connection.execute("PRAGMA user_version").fetchone()
        if version > FORMAT:
            raise StorageError(
                f"{self._path} has format {version}, and this release reads {FORMAT}; "
                "upgrade kernelmesh"
            )
        if connection.execute("PRAGMA quick_check(1)").fetchone() != ("ok",):
            raise self.damaged("its pages do not fit together")

    def _check_rows(self, rows: list[tuple[int, bytes, int]], first: int) -> None:
        if not all(_is_intact(*row) for row in rows):
            raise self.damaged("it fails its checksum")
        if [row for row, _, _ in rows] != list(range(first, first + len(rows))):
            raise self.damaged("part of its journal is missing")
        if (lost := self._tally.read() - (first + len(rows) - 1)) > 0:
            raise self.damaged(
                f"its last {lost} writes are missing",
                f"delete {TALLY_NAME} to carry on without them, ",
            )

    def _disconnect(self) -> None:
        self._tally.close()
        if self._connection is not None:
            self._connection.close()
            self._connection = None

    @contextmanager
    def _transaction(self, rows: int) -> Iterator[tuple[sqlite3.Connection, int]]:
        """Yields the connection, and the number of the first row to write."""
        try:
            if self._connection is None:
                self._connection = self._open("mode=rw")
                self._connection.executescript(_FOR_WRITING)
                (self._last_row,) = self._connection.execute(_LAST_ROW).fetchone()
            with self._connection as connection:
                yield connection, self._last_row + 1
        except sqlite3.Error as error:
            # A fresh connection is needed once a disk has been remounted.
            self._disconnect()
            raise StorageError(f"cannot write to {self._path}: {error}") from error
        self._last_row += rows
        self._tally.write(self._last_row)


def _is_intact(row: object, data: object, crc: object) -> bool:
    return isinstance(row, int) and isinstance(data, bytes) and zlib.crc32(data) == crc


class _Tally:
    """The number of the last row known to be on disk.

    SQLite takes a damaged log for a write that was cut short, and drops the rest without a word.
    The tally shows that up. It is never synced: after a power cut it may be low, but never high.
    """

    _FORM = struct.Struct("<qq")  # the number and its negative, so that damage here is harmless

    def __init__(self, path: Path) -> None:
        self._path = path
        self._descriptor: int | None = None

    def read(self) -> int:
        with suppress(OSError, struct.error):
            row, negative = self._FORM.unpack(self._path.read_bytes())
            return row if row == -negative else 0
        return 0

    def write(self, row: int) -> None:
        # Truncating would make the file system write at once, and wear an SD card.
        with suppress(OSError):
            if self._descriptor is None:
                self._descriptor = os.open(self._path, os.O_WRONLY | os.O_CREAT, 0o600)
            os.pwrite(self._descriptor, self._FORM.pack(row, -row), 0)

    def close(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None
