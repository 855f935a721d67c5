"""Exports and imports tuning results as JSON."""

from pathlib import Path

from clselect.selection.tuning_store import (
    FORMAT,
    StoreError,
    TuningEntry,
    get_store_path,
    read_all_entries,
    save_entries,
)
from clselect_runtime.escaping import escape_control_characters
from clselect_runtime.json_io import PathLike, get_versioned_fields, read_json, validate_model, write_json


def export_tuning(path: PathLike) -> int:
    """Write every stored tuning result to a JSON file, oldest first.

    Args:
        path: The file to write. It is unchanged if the export fails.

    Returns:
        The number of results.

    Raises:
        Error: If the store is unreadable or of a newer format. Also if it is empty or has lost results to damage, and
            `path` holds data that the export would discard.
        ValueError: If `path` cannot be written, or is the store itself.
    """
    target, store_path = Path(path).expanduser(), get_store_path()
    if target.exists() and store_path.exists() and target.samefile(store_path):
        raise ValueError(f"path must not be the tuning store itself, got {escape_control_characters(path)}")
    entries, was_damaged = read_all_entries()
    if (was_damaged or not entries) and _would_discard_data(target, entries):
        raise StoreError(
            f"the tuning store {store_path} {'was damaged' if was_damaged else 'is empty'}, and {path} holds data "
            "that it lacks; import that file first, or export to another path"
        )
    write_json(path, {"format": FORMAT, "entries": [entry.model_dump(mode="json") for entry in entries]})
    return len(entries)


def import_tuning(path: PathLike) -> int:
    """Add all the results of an exported file, or none. Each applies only to its own device, driver and kernels.

    Args:
        path: A file that `export_tuning` wrote.

    Returns:
        The number of results.

    Raises:
        ValueError: If the file is unreadable, malformed or of a newer format.
        Error: If the store cannot be written.
    """
    entries = _read_export(path)
    save_entries(entries)
    return len(entries)


def _read_export(path: PathLike) -> list[TuningEntry]:
    name = escape_control_characters(path)
    fields = get_versioned_fields(read_json(path), FORMAT, name)
    if fields.keys() != {"entries"} or not isinstance(fields["entries"], list):
        raise ValueError(f"{name} must hold `format` and a list of `entries`, got the keys {sorted(fields)}")
    numbered = enumerate(fields["entries"], 1)
    return [validate_model(TuningEntry, entry, f"entry {number} of {name}") for number, entry in numbered]


def _would_discard_data(target: Path, replacement: list[TuningEntry]) -> bool:
    """Return whether `target` holds anything other than results for the keys in `replacement`."""
    if not target.is_file() or not target.stat().st_size:
        return False
    try:
        return not {entry.key for entry in _read_export(target)} <= {entry.key for entry in replacement}
    except ValueError:
        return True
