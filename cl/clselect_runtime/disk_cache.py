"""The cache directory, and its disposable entries, such as program binaries and feature probe results."""

import hashlib
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO
from uuid import uuid4

import platformdirs

from clselect_runtime.errors import Error

MAX_BYTES = 256 << 20
_SHARD_COUNT = 16  # One per hexadecimal digit. A write scans only its own shard for entries to evict.
_CHECKSUM_BYTES = 32
_ENTRY_DIRECTORY = "programs"


def get_cache_directory() -> Path:
    """Return CLSELECT_CACHE_DIR, or the user's cache directory for clselect. It may not exist yet."""
    return Path(os.environ.get("CLSELECT_CACHE_DIR") or platformdirs.user_cache_dir("clselect")).expanduser()


def require_writable_cache() -> None:
    """Raise Error if no entry can be stored."""
    directory = get_cache_directory() / _ENTRY_DIRECTORY
    try:
        directory.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=directory).close()
    except OSError as error:
        raise Error(f"CLSELECT_CACHE_DIR must be writable, got {directory.parent}: {error.strerror}") from None


def load_entry(key: str) -> bytes | None:
    """Return the data stored under `key`, or None if the entry is missing or corrupt."""
    try:
        stored = _get_entry_path(key).read_bytes()
    except OSError:
        return None
    checksum, data = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
    return data if checksum == hashlib.sha256(data).digest() else None


def store_entry(key: str, data: bytes) -> None:
    """Store `data` under `key` atomically. Do nothing if the cache directory is not writable."""
    with suppress(OSError), create_entry_file(_get_entry_path(key), MAX_BYTES // _SHARD_COUNT) as file:
        file.write(hashlib.sha256(data).digest() + data)


@contextmanager
def create_entry_file(path: Path, max_directory_bytes: int, is_private: bool = False) -> Iterator[BinaryIO]:
    """Yield a file that replaces `path` when the block ends, and then evict the oldest files of its directory.

    Args:
        path: The entry's path.
        max_directory_bytes: The limit on the total size of the files in its directory.
        is_private: Whether only the owner may read it. Otherwise the umask decides, so that a cache can be shipped.

    Raises:
        OSError: The directory is not writable.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(uuid4().hex)
    try:
        with open(temporary_path, "xb", opener=partial(os.open, mode=0o600 if is_private else 0o666)) as file:
            yield file
        os.replace(temporary_path, path)
    finally:
        temporary_path.unlink(missing_ok=True)
    _evict_oldest_entries(path.parent, max_directory_bytes)


def _get_entry_path(key: str) -> Path:
    name = hashlib.sha256(key.encode()).hexdigest()
    return get_cache_directory() / _ENTRY_DIRECTORY / name[0] / name


def _evict_oldest_entries(directory: Path, max_bytes: int) -> None:
    remaining_bytes = max_bytes
    for entry in sorted(os.scandir(directory), key=lambda entry: entry.stat().st_mtime, reverse=True):
        remaining_bytes -= entry.stat().st_size
        if remaining_bytes < 0:
            os.unlink(entry)
