"""The tuning store: one SQLite file, which several processes may share."""

import json
import sqlite3
import warnings
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from itertools import count
from pathlib import Path
from uuid import uuid4

from clselect.selection.report import Report
from clselect_runtime.disk_cache import get_cache_directory
from clselect_runtime.errors import Error
from clselect_runtime.escaping import escape_control_characters

FORMAT = 1
_SCHEMA = """CREATE TABLE IF NOT EXISTS results (
    key TEXT NOT NULL, candidates TEXT NOT NULL, entry TEXT NOT NULL, PRIMARY KEY (key, candidates))"""
_CORRUPTION_CODES = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR)
_LOCK_TIMEOUT_SECONDS = 60
_DAMAGED_SUFFIX = ".damaged-"
_write_counter = count(1)
_write_count = 0


class StoreError(Error):
    """The tuning store cannot be read or written, or is of a newer format."""


class StoreWarning(UserWarning):
    """The tuning store is damaged or unusable, so selection or tuning continues without it."""


class TuningEntry(Report):
    """One stored result. The field names are a part of the format.

    Attributes:
        key: The result of `compute_layer_digest`.
        candidates: The result of `compute_candidates_digest`.
        layer_text: The layer as text.
        device: The device and its driver as text.
        kernel: The winner's name.
        config: The winner's config as JSON text.
        seconds: The best time of each kernel.
    """

    key: str
    candidates: str
    layer_text: str
    device: str
    kernel: str
    config: str
    seconds: tuple[tuple[str, float], ...]


def get_store_path() -> Path:
    """Return the path of the store, which need not exist."""
    return get_cache_directory() / "tuning.sqlite"


def get_write_count() -> int:
    """Return the number of this process's writes, which invalidate cached selections."""
    return _write_count


def find_entries_by_key(key: str) -> list[TuningEntry]:
    """Return the entries for a layer digest, oldest first. An unreadable store has none, with a warning."""
    return _query_entries("key = ?", key)


def find_entries_by_layer_text(layer_text: str) -> list[TuningEntry]:
    """Return the entries for `str(layer)` on any device, oldest first. This scans the whole store."""
    entries = _query_entries("instr(entry, ?)", json.dumps(layer_text, ensure_ascii=False))
    return [entry for entry in entries if entry.layer_text == layer_text]


def read_all_entries() -> tuple[list[TuningEntry], bool]:
    """Return every entry, oldest first, and whether the store has ever lost entries to damage.

    Raises:
        StoreError: If the store is unreadable, damaged or of a newer format.
    """
    rows = _read_rows("TRUE")
    if rows is None:
        raise StoreError(f"the tuning store {get_store_path()} is damaged")
    entries = _parse_rows(rows)
    has_damaged_copy = any(get_cache_directory().glob(f"{get_store_path().name}{_DAMAGED_SUFFIX}*"))
    return entries, len(entries) < len(rows) or has_damaged_copy


def save_entries(entries: Iterable[TuningEntry]) -> None:
    """Add all of `entries` in one transaction, or raise StoreError."""
    global _write_count
    rows = [(entry.key, entry.candidates, entry.model_dump_json()) for entry in entries]
    for _ in range(2):  # The first attempt may find a damaged store and rename it.
        with _open_store() as database:
            database.execute("BEGIN IMMEDIATE")
            _read_format(database)
            database.execute(_SCHEMA)
            database.execute(f"PRAGMA user_version = {FORMAT}")
            database.executemany("INSERT OR REPLACE INTO results VALUES (?, ?, ?)", rows)
            database.execute("COMMIT")
            _write_count = next(_write_counter)
            return
    raise StoreError(f"cannot write the tuning store {get_store_path()}: a newly created store is damaged too")


def _query_entries(condition: str, *parameters: str) -> list[TuningEntry]:
    try:
        return _parse_rows(_read_rows(condition, *parameters) or [])
    except StoreError as error:
        _warn_about_store(str(error))
        return []


def _read_rows(condition: str, *parameters: str) -> list[str] | None:
    """Return the JSON text of the rows that meet an SQL `condition`, oldest first, or None if the store is damaged."""
    try:
        if not get_store_path().exists():
            return []
    except OSError as error:
        raise StoreError(f"cannot use the tuning store {get_store_path()}: {error}") from None
    with _open_store() as database:
        if not _read_format(database):
            return []
        # SQLite gives each inserted or replaced row a rowid above all others.
        rows = database.execute(f"SELECT entry FROM results WHERE {condition} ORDER BY rowid", parameters)
        return [text for (text,) in rows]
    return None


def _parse_rows(rows: Iterable[str]) -> list[TuningEntry]:
    entries = []
    for text in rows:
        try:
            entries.append(TuningEntry.model_validate_json(text))
        except ValueError:
            _warn_about_store(f"skipped a damaged entry of {get_store_path()}")
    return entries


def _read_format(database: sqlite3.Connection) -> int:
    """Return the store's format, which is 0 before the first write. Raise StoreError for a newer one."""
    (version,) = database.execute("PRAGMA user_version").fetchone()
    if version > FORMAT:
        raise StoreError(
            f"the tuning store {get_store_path()} has format {version}, and this release reads up to {FORMAT}"
        )
    return int(version)


@contextmanager
def _open_store() -> Iterator[sqlite3.Connection]:
    """Yield a connection. If the store turns out to be damaged, rename it and leave the block without an exception."""
    path, inode = get_store_path(), None
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with closing(sqlite3.connect(path, timeout=_LOCK_TIMEOUT_SECONDS, isolation_level=None)) as database:
            with suppress(FileNotFoundError):
                inode = path.stat().st_ino
            yield database
    except (sqlite3.Error, OSError) as error:
        primary_code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        if primary_code not in _CORRUPTION_CODES:
            raise StoreError(f"cannot use the tuning store {path}: {error}") from None
        _rename_damaged_store(path, inode, error)


def _rename_damaged_store(path: Path, inode: int | None, cause: Exception) -> None:
    new_path = path.with_name(f"{path.name}{_DAMAGED_SUFFIX}{uuid4().hex[:8]}")
    try:
        if path.stat().st_ino == inode:  # Otherwise another process has replaced it already.
            path.rename(new_path)
    except FileNotFoundError:
        return
    except OSError as error:
        raise StoreError(f"the tuning store {path} is damaged, and cannot be renamed: {error}") from None
    _warn_about_store(f"the tuning store was damaged ({cause}), and is renamed to {new_path}")


def _warn_about_store(message: str) -> None:
    warnings.warn(escape_control_characters(message), StoreWarning, stacklevel=3)
