"""A state directory: one SQLite file that holds the snapshot and the journal."""

import fcntl
import os
import sqlite3
import zlib
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

from kernelmesh.errors import StorageError

FORMAT = 1
FILE_NAME = "state.db"
_SCHEMA = f"""
PRAGMA user_version = {FORMAT};
CREATE TABLE snapshot (id INTEGER PRIMARY KEY, data BLOB NOT NULL, crc INTEGER NOT NULL);
CREATE TABLE journal (id INTEGER PRIMARY KEY, data BLOB NOT NULL, crc INTEGER NOT NULL);
"""
# The exclusive lock comes first, so that the log needs no shared-memory file.
_PRAGMAS = """
PRAGMA locking_mode = EXCLUSIVE;
PRAGMA journal_mode = WAL;
PRAGMA synchronous = FULL;
PRAGMA secure_delete = OFF;
PRAGMA journal_size_limit = 8388608;
"""


class SqliteStore:
    """Calls block, and may come from any one thread at a time."""

    def __init__(self, directory: Path) -> None:
        self._path = directory / FILE_NAME
        self._connection: sqlite3.Connection | None = None
        # The journal holds raw samples.
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._directory = os.open(directory, os.O_RDONLY)
        try:
            fcntl.flock(self._directory, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(self._directory)
            raise StorageError(f"another process is using the state in {directory}") from None

    def load(self) -> tuple[bytes | None, list[bytes]]:
        if not self._path.exists():
            if self._path.with_name(f"{FILE_NAME}-wal").exists():
                raise self._damaged("it is missing, and its log is not")
            self._create()
        with self._path.open("rb") as file:
            # SQLite would take an empty file for a new database, and write over it.
            if file.read(16) != b"SQLite format 3\0":
                raise self._damaged("it is empty or is not a database")
        try:
            connection = self._connect()
            (version,) = connection.execute("PRAGMA user_version").fetchone()
            if version > FORMAT:
                raise StorageError(
                    f"{self._path} has format {version}, and this release reads {FORMAT}; "
                    "upgrade kernelmesh"
                )
            snapshots, journal = (
                self._read(connection, "snapshot"),
                self._read(connection, "journal"),
            )
        except sqlite3.OperationalError as error:
            raise StorageError(f"cannot open {self._path}: {error}") from error
        except sqlite3.DatabaseError as error:
            raise self._damaged(str(error)) from error
        return (snapshots[0] if snapshots else None), journal

    def append(self, entries: Sequence[bytes]) -> None:
        rows = [(entry, zlib.crc32(entry)) for entry in entries]
        with self._transaction() as connection:
            connection.executemany("INSERT INTO journal (data, crc) VALUES (?, ?)", rows)

    def checkpoint(self, snapshot: bytes) -> None:
        with self._transaction() as connection:
            connection.execute("DELETE FROM journal")
            connection.execute(
                "REPLACE INTO snapshot VALUES (1, ?, ?)", (snapshot, zlib.crc32(snapshot))
            )

    def close(self) -> None:
        self._disconnect()
        os.close(self._directory)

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

    def _connect(self) -> sqlite3.Connection:
        if self._connection is None:
            uri = f"{self._path.absolute().as_uri()}?mode=rw"
            self._connection = sqlite3.connect(uri, uri=True, check_same_thread=False)
            self._connection.executescript(_PRAGMAS)
        return self._connection

    def _disconnect(self) -> None:
        if self._connection is not None:
            self._connection.close()
            self._connection = None

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        try:
            with self._connect() as connection:
                yield connection
        except sqlite3.Error as error:
            # A fresh connection is needed once a disk has been remounted.
            self._disconnect()
            raise StorageError(f"cannot write to {self._path}: {error}") from error

    def _read(self, connection: sqlite3.Connection, table: str) -> list[bytes]:
        rows = connection.execute(f"SELECT data, crc FROM {table} ORDER BY id").fetchall()
        if any(not isinstance(data, bytes) or zlib.crc32(data) != crc for data, crc in rows):
            raise self._damaged(f"its {table} fails its checksum")
        return [data for data, _ in rows]

    def _damaged(self, cause: str) -> StorageError:
        return StorageError(
            f"{self._path} is damaged ({cause}) and has been left as it is; restore the directory "
            "from a backup, or move it aside to start afresh under the same name"
        )
