"""A state directory: its lock, and how its database is made, migrated or rebuilt."""

import fcntl
import logging
import os
import secrets
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from itertools import count
from pathlib import Path

from msgspec.structs import replace

from kernelmesh.errors import StorageError
from kernelmesh.member.member import Member
from kernelmesh.migrations.state import LOG, TALLY, migrate_entry, migrate_snapshot, read_log
from kernelmesh.model.file import Model
from kernelmesh.replication.state import ReplicaState
from kernelmesh.service.storage.database import FILE_NAME, KEY_NAME, DamagedError, Database
from kernelmesh.service.storage.files import sync_directory
from kernelmesh.service.storage.recovery import (
    UNREADABLE,
    DamagedSnapshotError,
    check_owner,
    recover,
)
from kernelmesh.service.storage.retention import Retention
from kernelmesh.service.storage.store import Checkpoint, Store

log = logging.getLogger(__name__)

# A new database is written as the draft. Once that is renamed as ready, it is the state.
_DRAFT, _READY = "state.draft", "state.ready"
_SET_ASIDE = "set-aside-"


def kept_model(path: Path) -> Model | None:
    """The model file that a state directory was made with, if it has been made."""
    if not (made := [path / name for name in (_READY, FILE_NAME) if (path / name).exists()]):
        return None
    with ExitStack() as stack:
        stack.callback(os.close, _lock(path))
        database = stack.enter_context(closing(Database(made[0])))
        database.check_format()
        [(value,)] = database.run("SELECT value FROM parts WHERE name = 'model'") or [(None,)]
        return Model.from_bytes(database.unpack(value, bytes, "its model file"))


def _lock(path: Path) -> int:
    """Returns a descriptor that holds the lock until it is closed."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(descriptor)
        raise StorageError(f"another process is using the state in {path}") from None
    return descriptor


class StateDirectory:
    def __init__(self, path: Path, member: Member, retention: Retention) -> None:
        self.path = path
        self.key_path = path / KEY_NAME
        self.store = Store(Database(path / FILE_NAME), member, retention)
        self._member = member
        # The archive holds raw samples.
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._lock = _lock(path)

    def recover(self) -> None:
        if (self.path / _READY).exists():
            self._install()
        if not self.store.database.path.exists():
            if (self.path / LOG).exists():
                self._migrate(self.path / LOG, self.path / TALLY)
            else:
                self._create()
        try:
            recover(self._member, self.store, time.monotonic())
        except DamagedSnapshotError as damage:
            self._rebuild(str(damage))
            recover(self._member, self.store, time.monotonic())

    def close(self) -> None:
        self.store.database.close()
        os.close(self._lock)

    def set_aside(self) -> list[Path]:
        return sorted(self.path.glob(f"{_SET_ASIDE}*"))

    def make_key(self) -> None:
        """Without TLS, reading this file is how a caller shows that it may read the state."""
        if not self.key_path.exists() or not self.key_path.stat().st_size:
            self.key_path.touch(0o600)
            self.key_path.write_text(secrets.token_hex())

    def is_key(self, key: bytes) -> bool:
        return self.key_path.exists() and secrets.compare_digest(key, self.key_path.read_bytes())

    def _create(self) -> None:
        database = self.store.database
        if any(each.exists() for each in (database.log_path, self.key_path, self.path / TALLY)):
            raise DamagedError(database.path, "it is missing")
        with self._drafting() as draft:
            draft.create(Checkpoint.of(self._member))

    def _migrate(self, old_log: Path, tally: Path) -> None:
        member, model = self._member, self._member.founding
        checkpoint, old = Checkpoint.of(member), None
        try:
            saved, records = read_log(
                old_log.read_bytes(), tally.read_bytes() if tally.exists() else b""
            )
            if saved:
                check_owner(member, saved.name, saved.model_digest)
                old = migrate_snapshot(model, saved)
                checkpoint = Checkpoint(old.replica, old.snapshot, old.waiting)
            entries = [migrate_entry(model, record) for record in records]
        except UNREADABLE as error:
            raise DamagedError(old_log, str(error)) from error
        with self._drafting() as draft:
            # The samples behind the old snapshot are gone, as if a first entry had been trimmed.
            draft.last_entry = int(bool(old and old.samples))
            draft.create(checkpoint)
            with draft.database.transaction():
                for name, producer in old.producers.items() if old else ():
                    draft.put_producer(name, producer, 0)
            draft.append(entries)
            log.info("Migrating the state in %s from release 0.1.0.", self.path)

    def _rebuild(self, cause: str) -> None:
        """Make a database like the damaged one, but with its checkpoint before the first sample."""
        store, member = self.store, self._member
        if missing := (store.archive.first() or store.last_entry + 1) - 1:
            raise DamagedError(
                store.database.path,
                f"{cause}, and it cannot be rebuilt since the archive no longer has the node's "
                f"earliest samples: it holds {store.last_entry - missing:,} later messages",
            )
        for _ in store.archive.read(1, store.last_entry, member.model.schema):
            pass  # raises if any is damaged
        replica = store.read("replica", ReplicaState, "its ledger")
        others = [each for each in replica.contributions if each.origin != member.name]
        with self._drafting() as draft:
            draft.head = replace(store.head, schema_id=draft.head.schema_id)
            draft.create(
                Checkpoint.of(member)._replace(replica=replace(replica, contributions=others))
            )
            with draft.database.transaction() as connection:
                for table in ("schemas", "archive", "producers", "gateway"):
                    for row in store.database.rows(f"SELECT * FROM {table}"):
                        places = ",".join("?" * len(row))
                        connection.execute(f"REPLACE INTO {table} VALUES ({places})", row)
            log.warning("The state is damaged (%s). Rebuilding it from the archive.", cause)

    @contextmanager
    def _drafting(self) -> Iterator[Store]:
        """Yield an empty store, which then replaces the present one."""
        with closing(Database(self.path / _DRAFT)) as database:
            for leftover in (database.path, database.log_path):
                leftover.unlink(missing_ok=True)
            database.path.touch(0o600)
            yield Store(database, self._member, Retention())
            database.empty_log()
        database.path.replace(self.path / _READY)
        self._install()

    def _install(self) -> None:
        """Set aside what the ready database replaces. A crash may interrupt this at any point."""
        sync_directory(self.path)
        database = self.store.database
        database.close()
        # The old tally stays, so that release 0.1.0 refuses the directory, and does not start anew.
        earlier = (database.path, database.log_path, self.path / LOG)
        if earlier_files := [each for each in earlier if each.exists()]:
            places = (self.path / f"{_SET_ASIDE}{number}" for number in count(1))
            aside = next(each for each in places if not each.exists())
            aside.mkdir(0o700)
            for each in earlier_files:
                each.replace(aside / each.name)
            sync_directory(aside)
            sync_directory(self.path)
            log.info("Its earlier files are in %s, which you may delete.", aside)
        (self.path / _READY).replace(database.path)
        sync_directory(self.path)
