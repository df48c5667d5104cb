"""The SQLite file that holds a member's state: its tables, its transactions and its failures."""

import os
import sqlite3
import zlib
from collections.abc import Generator, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

from kernelmesh import stored
from kernelmesh.errors import StorageError

T = TypeVar("T")

FILE_NAME, KEY_NAME = "state.db", "backup.key"
FORMAT = 2
# `uptime` is the seconds that the member has run, over all its starts. Age is measured by it,
# since a wall clock that jumps must not delete anything.
TABLES = f"""
    PRAGMA user_version = {FORMAT};
    CREATE TABLE parts (name TEXT PRIMARY KEY, value BLOB) WITHOUT ROWID;
    CREATE TABLE replica (value BLOB);
    CREATE TABLE snapshot (value BLOB);
    CREATE TABLE history (value BLOB);
    CREATE TABLE schemas (id INTEGER PRIMARY KEY, json TEXT);
    CREATE TABLE archive (
        id INTEGER PRIMARY KEY, arrived REAL, uptime REAL, total_bytes INTEGER, schema INTEGER,
        value BLOB
    );
    CREATE TABLE waiting (sample_id TEXT, site TEXT, time REAL, uptime REAL, value BLOB);
    CREATE UNIQUE INDEX waiting_by_id ON waiting (sample_id) WHERE sample_id NOT NULL;
    CREATE UNIQUE INDEX waiting_by_time ON waiting (site, time) WHERE site NOT NULL;
    CREATE TABLE producers (name TEXT PRIMARY KEY, last_entry INTEGER, value BLOB) WITHOUT ROWID;
    CREATE TABLE gateway (key TEXT PRIMARY KEY, value BLOB) WITHOUT ROWID;
"""
# A commit writes each page that it touches whole, so small pages spare an SD card.
_PAGE_BYTES = 1024
_WRITING = f"""
    PRAGMA page_size = {_PAGE_BYTES};
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = FULL;
    PRAGMA secure_delete = ON;
    PRAGMA journal_size_limit = {8 << 20};
"""
_LOG_PAGES = (4 << 20) // _PAGE_BYTES
_PIECE_BYTES = 1 << 20


class DamagedError(StorageError):
    def __init__(self, path: Path, cause: str) -> None:
        super().__init__(
            f"{path} is damaged ({cause}) and has been left as it is; restore a backup, or move "
            "the directory aside to start afresh under the same name"
        )
        self.cause = cause


def pack(value: object) -> bytes:
    """SQLite checks the structure of a file but not its contents, so values carry a checksum."""
    data = stored.encode(value)
    return zlib.crc32(data).to_bytes(4) + data


def pack_in_pieces(value: object) -> Iterator[bytes]:
    """What `pack` gives, for a row each. SQLite would make two copies of a large value."""
    data = stored.encode(value)
    yield zlib.crc32(data).to_bytes(4) + data[:_PIECE_BYTES]
    for start in range(_PIECE_BYTES, len(data), _PIECE_BYTES):
        yield data[start : start + _PIECE_BYTES]


class Database:
    """Calls block, and may come from any one thread at a time.

    Until the first write the file is only read. So a member starts on a full or read-only disk,
    and leaves damaged state as it found it.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.log_path = path.with_name(f"{path.name}-wal")
        self._connection: sqlite3.Connection | None = None
        self._is_writable = False
        self._file: int | None = None

    @property
    def size(self) -> int:
        size = 0
        for path in (self.path, self.log_path):
            with suppress(OSError):  # the log comes and goes
                size += path.stat().st_size
        return size

    def create(self) -> None:
        with self._using(writable=True) as connection:
            connection.executescript(f"BEGIN; {TABLES} COMMIT;")

    def check_format(self) -> None:
        [(version,)] = self.run("PRAGMA user_version")
        if version > FORMAT:
            raise StorageError(
                f"{self.path} has format {version}, and this release reads {FORMAT}; "
                "upgrade kernelmesh"
            )
        if version != FORMAT:
            raise DamagedError(self.path, "it is empty or is not a state file")

    def verify(self, name: str) -> None:
        """Check the structure of a backup."""
        try:
            self.check_format()
            [(finding,)] = self.run("PRAGMA quick_check(1)")
        except DamagedError as error:
            finding = error.cause
        if finding != "ok":
            raise StorageError(f"{name} is not a whole backup: {' '.join(finding.split())}")

    def run(self, statement: str, *values: object) -> list[Any]:
        with self._using(writable=False) as connection:
            return connection.execute(statement, values).fetchall()

    def rows(self, query: str) -> Iterator[Any]:
        """As `run`, without holding all rows at once. Nothing may be written meanwhile."""
        with self._using(writable=False) as connection:
            yield from connection.execute(query)

    def check(self, value: object, what: str) -> memoryview:
        view = memoryview(value if isinstance(value, bytes) else b"")
        if view[:4] != zlib.crc32(view[4:]).to_bytes(4):
            raise DamagedError(self.path, f"{what} fails its checksum")
        return view[4:]

    def unpack(self, value: object, kind: type[T], what: str) -> T:
        return stored.decode(self.check(value, what), kind)

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        """All that is written inside is on disk afterwards, or else none of it."""
        with self._using(writable=True) as connection, connection:
            connection.execute("BEGIN IMMEDIATE")
            yield connection

    def empty_log(self) -> None:
        """Move the write-ahead log into the file, which then holds everything."""
        with self._using(writable=True) as connection:
            connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")

    def pieces(self) -> Generator[bytes, None, None]:
        """Yield the file as it is now. Writes may go on between pieces: they stay in the log."""
        self.empty_log()
        # Closing any descriptor of the file would release SQLite's lock, so this one is kept.
        self._file = self._file or os.open(self.path, os.O_RDONLY)
        connection = self._connection
        self.run("PRAGMA wal_autocheckpoint = 0")
        try:
            for offset in range(0, self.path.stat().st_size, _PIECE_BYTES):
                if self._connection is not connection:
                    raise StorageError(f"a write to {self.path} failed while it was being copied")
                yield os.pread(self._file, _PIECE_BYTES, offset)
        finally:
            self.run(f"PRAGMA wal_autocheckpoint = {_LOG_PAGES}")

    def close(self) -> None:
        if self._connection:
            self._connection.close()
        if self._file:
            os.close(self._file)
        self._connection, self._is_writable, self._file = None, False, None

    @contextmanager
    def _using(self, writable: bool) -> Iterator[sqlite3.Connection]:
        try:
            if writable and not self._is_writable:
                self.close()
                self._is_writable = True
            self._connection = self._connection or self._connect()
            yield self._connection
        except (sqlite3.Error, UnicodeError) as error:
            is_writing = self._is_writable
            if writable or not is_writing:
                self.close()  # the disk may be mounted again before the next attempt
            name = getattr(error, "sqlite_errorname", "SQLITE_ERROR")
            if name.startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB", "SQLITE_ERROR")):
                raise DamagedError(self.path, " ".join(str(error).split())[:100]) from error
            action = "write to" if is_writing else "read"
            raise StorageError(f"cannot {action} {self.path}: {error}") from error

    def _connect(self) -> sqlite3.Connection:
        # Reading needs no lock, as the directory has one. With a log it cannot be `immutable`.
        # SQLite would delete the log of an empty file.
        has_log = self.log_path.exists() and self.path.stat().st_size
        reading = "ro&vfs=unix-none" if has_log else "ro&immutable=1"
        uri = f"{self.path.absolute().as_uri()}?mode={'rw' if self._is_writable else reading}"
        self._connection = connection = sqlite3.connect(
            uri, uri=True, isolation_level=None, check_same_thread=False
        )
        # This keeps the log's index in memory, where a third file would wear the disk.
        connection.execute("PRAGMA locking_mode = EXCLUSIVE")
        connection.execute("PRAGMA cache_size = -256")  # KiB; a snapshot is never read twice
        if self._is_writable:
            connection.executescript(f"{_WRITING} PRAGMA wal_autocheckpoint = {_LOG_PAGES};")
        return connection
