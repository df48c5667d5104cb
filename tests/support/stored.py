"""A node and its store, worked as a service works them, but in the test's own process."""

from contextlib import closing, contextmanager

from kernelmesh.member.journal import Entry
from kernelmesh.member.outcome import Outcome
from kernelmesh.service.storage.directory import StateDirectory
from kernelmesh.service.storage.retention import Retention
from kernelmesh.service.storage.store import Checkpoint


@contextmanager
def opened(path, member, **retention):
    """Recover a new member from a directory, and yield its store."""
    with closing(StateDirectory(path, member, Retention(**retention))) as directory:
        directory.recover()
        directory.make_key()
        yield directory.store


def submit(node, store, batch, *numbering, now=0.0, windows=None):
    """Returns the outcome, or the verdict if the rows were not taken."""
    entry = Entry(batch, *numbering, windows=windows)
    [admission], waiting = store.append([entry], node.take_history())
    if not admission.verdict.is_taken:
        return admission.verdict
    node.pending.recall(waiting)
    return Outcome.join(list(entry.learn(node, lambda: now)))


def checkpoint(member, store):
    store.note_saved(store.checkpoint(Checkpoint.of(member)))


def contents(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir() if path.is_file()}


def put(directory, files):
    """Make a directory of these files, without those that are None."""
    directory.mkdir()
    for name, data in files.items():
        if data is not None:
            (directory / name).write_bytes(data)
    return directory
