"""Reading and writing of JSON files: device profiles, layer files and tuning exports."""

import errno
import json
import os
import stat
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from clselect_runtime.errors import format_unknown_name
from clselect_runtime.escaping import escape_control_characters

Model = TypeVar("Model", bound=BaseModel)
PathLike = str | os.PathLike[str]


def read_json(path: PathLike) -> Any:
    """Return the parsed file with all keys in lower case, or raise ValueError if it is unreadable or invalid."""
    try:
        return json.loads(Path(path).expanduser().read_bytes(), object_pairs_hook=_make_lowercase_dict)
    except OSError as error:
        raise ValueError(f"cannot read {escape_control_characters(path)}: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{escape_control_characters(path)} is not valid JSON: {error}") from None


def write_json(path: PathLike, document: object) -> None:
    """Write `document` as JSON. An existing file is replaced only once the new one is complete."""
    write_files_atomically({path: (json.dumps(document, indent=1) + "\n").encode()})


def write_files_atomically(contents: Mapping[PathLike, bytes]) -> None:
    """Write files so that a failed write leaves every existing regular file unchanged.

    All files are written to temporary paths before the first is renamed. A replaced file keeps its mode and, where
    permitted, its owner. A symbolic link is followed. A FIFO or a character device is written directly.

    Args:
        contents: The data of each file, by path.

    Raises:
        ValueError: If a file cannot be written.
    """
    renames = []
    with ExitStack() as cleanup:
        for path, data in contents.items():
            with _translate_write_errors(path):
                target = Path(path).expanduser()
                if target.exists() and not target.is_file():
                    _write_stream(target, data)
                    continue
                target = Path(os.path.realpath(target))
                directory = cleanup.enter_context(tempfile.TemporaryDirectory(dir=target.parent))
                temporary_path = Path(directory, target.name)
                _write_replacement(temporary_path, target, data)
                renames.append((path, temporary_path, target))
        for path, temporary_path, target in renames:
            with _translate_write_errors(path):
                temporary_path.replace(target)


@contextmanager
def _translate_write_errors(path: PathLike) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ValueError(f"cannot write {escape_control_characters(path)}: {error.strerror}") from None


def _write_stream(target: Path, data: bytes) -> None:
    if not (target.is_fifo() or target.is_char_device()):
        raise OSError(errno.EINVAL, "the path must be a regular file, a FIFO or a character device")
    if target.is_fifo():
        try:
            descriptor = os.open(target, os.O_WRONLY | os.O_NONBLOCK)  # A blocking open would wait for a reader.
        except OSError as error:
            raise OSError(error.errno, "the FIFO has no reader") if error.errno == errno.ENXIO else error from None
        os.set_blocking(descriptor, True)
    else:
        descriptor = os.open(target, os.O_WRONLY)
    with open(descriptor, "wb") as stream:
        stream.write(data)


def _write_replacement(temporary_path: Path, target: Path, data: bytes) -> None:
    """Write `data` to `temporary_path` with the permissions of `target`, if that exists."""
    with temporary_path.open("wb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())
    try:
        status = target.stat()
    except FileNotFoundError:
        return
    if not os.access(target, os.W_OK):  # A rename would bypass the file's write protection.
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
    if hasattr(os, "chown"):
        with suppress(OSError):  # Any member of the group may set the group, but only root may set the owner.
            os.chown(temporary_path, -1, status.st_gid)
            os.chown(temporary_path, status.st_uid, -1)
    temporary_path.chmod(stat.S_IMODE(status.st_mode))


def get_versioned_fields(document: object, max_format: int, description: str) -> dict[str, Any]:
    """Return the fields of a JSON object, without its `format` version.

    Args:
        document: The parsed JSON.
        max_format: The newest format that this release reads.
        description: The name of the document in error messages.

    Raises:
        ValueError: `document` is not an object, or its format is invalid or newer than `max_format`.
    """
    description = escape_control_characters(description)
    if not isinstance(document, dict):
        raise ValueError(f"{description} must hold a JSON object, got a {type(document).__name__}")
    fields = dict(document)
    version = fields.pop("format", 1)
    is_integer = type(version) in (int, float) and version % 1 == 0
    if not is_integer or version < 1:
        raise ValueError(f"{description}: format must be a positive integer, got {version!r}")
    if version > max_format:
        raise ValueError(
            f"{description} has format {version!r}, and this release reads up to {max_format}; upgrade clselect"
        )
    return fields


def validate_model(model: type[Model], fields: object, description: str) -> Model:
    """Return `model` built from `fields`, or raise a ValueError that lists the invalid fields of `description`."""
    try:
        return model.model_validate(fields)
    except ValidationError as error:
        messages = []
        for detail in error.errors():
            if detail["type"] == "extra_forbidden":
                messages.append(format_unknown_name("key", detail["loc"][-1], model.model_fields))
            else:
                field_path = ".".join(map(str, detail["loc"]))
                messages.append(f"{field_path}: {detail['msg']}")
        raise ValueError(escape_control_characters(f"{description}: {'; '.join(messages)}")) from None


def _make_lowercase_dict(pairs: list[tuple[str, object]]) -> dict[str, object]:
    return {key.lower(): value for key, value in pairs}
