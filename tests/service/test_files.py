"""Saving over a file."""

import os
import stat

import pytest

from kernelmesh.service.storage.files import replacing, write_whole


def test_a_private_file_stays_private_and_its_directory_is_synced(tmp_path, monkeypatch):
    path, synced = tmp_path / "model.km", []
    path.touch(0o600)
    monkeypatch.setattr(os, "fsync", lambda file: synced.append(os.fstat(file).st_ino))
    write_whole(path, b"new")
    assert (path.read_bytes(), stat.S_IMODE(path.stat().st_mode)) == (b"new", 0o600)
    assert synced == [path.stat().st_ino, tmp_path.stat().st_ino]


def test_a_write_that_fails_leaves_the_old_file_and_nothing_else(tmp_path):
    path = tmp_path / "model.km"
    path.write_bytes(b"old")
    with pytest.raises(OSError, match="full"), replacing(path) as draft:
        draft.write_bytes(b"half")
        raise OSError("full")
    assert [each.read_bytes() for each in tmp_path.iterdir()] == [b"old"]
