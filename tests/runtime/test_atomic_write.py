"""write_files_atomically never destroys an existing file."""

import errno
import os
import stat

import pytest

from clselect_runtime.json_io import write_files_atomically


def test_write_keeps_mode_and_symlink(tmp_path):
    target, link = tmp_path / "target", tmp_path / "link"
    target.touch(0o600)
    link.symlink_to(target)
    write_files_atomically({link: b"new"})
    assert (link.is_symlink(), target.read_bytes(), stat.S_IMODE(target.stat().st_mode)) == (True, b"new", 0o600)


def test_write_rejects_symlink_loop(tmp_path):
    link = tmp_path / "link"
    link.symlink_to(link)
    with pytest.raises(ValueError, match="cannot write"):
        write_files_atomically({link: b"new"})
    assert link.is_symlink()


def test_write_streams_to_fifo_only_with_reader(tmp_path):
    os.mkfifo(fifo := tmp_path / "fifo")
    with pytest.raises(ValueError, match="no reader"):
        write_files_atomically({fifo: b"new"})
    with open(os.open(fifo, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        write_files_atomically({fifo: b"new"})
        assert (reader.read(), fifo.is_fifo()) == (b"new", True)


def test_full_disk_leaves_every_file_unchanged(tmp_path, monkeypatch):
    def fail_for_large_file(descriptor):
        if os.fstat(descriptor).st_size > 10:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    first, second = tmp_path / "first", tmp_path / "second"
    write_files_atomically({first: b"old", second: b"old"})
    monkeypatch.setattr(os, "fsync", fail_for_large_file)
    with pytest.raises(ValueError, match="second: No space left"):
        write_files_atomically({first: b"new", second: bytes(100)})
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == {first: b"old", second: b"old"}
