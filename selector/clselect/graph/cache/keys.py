"""The keys of the network cache, which cover everything that a built network depends on.

A plugin's hooks and converters can depend on anything, so there is no key while one is registered.
"""

import os
import sys
import time
from collections.abc import Iterable, Mapping
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

import numpy as np

from clselect.core.dataflow import ValueType
from clselect.graph.pipeline import NetworkOptions
from clselect.plugin.kernel_registry import kernels
from clselect.plugin.operator_registry import is_builtin_operator, list_operators
from clselect.selection import tuning_store
from clselect.selection.context import SelectionContext

_CORE_PACKAGES = ("clselect", "clselect_runtime")
_SOURCE_SUFFIXES = (".py", ".cl", ".h")
_IMPORT_TIME = time.time()


class ModelSource(NamedTuple):
    """The file of a model that may be cached.

    Attributes:
        digest: Identifies the whole model, and the version of the library that interprets it.
        is_private: Whether some users may not read the file. They may then not read its cached weights either.
    """

    digest: str
    is_private: bool


def compute_model_key(source: ModelSource) -> str | None:
    """Return a key for the result of parsing a model, or None if that must not be cached."""
    operators = list_operators()
    if not all(map(is_builtin_operator, operators)):
        return None
    code_digests = [_compute_code_digest(_get_package_directory(package)) for package in _CORE_PACKAGES]
    if None in code_digests:
        return None
    return _compute_digest([source.digest, code_digests, np.__version__, [operator.name for operator in operators]])


def compute_network_key(
    source: ModelSource, types: Mapping[str, ValueType], options: NetworkOptions, context: SelectionContext
) -> str | None:
    """Return a key for a model as built for the input `types`, or None if that must not be cached."""
    model_key = compute_model_key(source)
    has_plugin_kernel = not all(kernel.is_builtin for kernel in context.kernels.items.values())
    if model_key is None or has_plugin_kernel or context.build_failures.failures:
        return None
    try:
        tuning_entries, _ = tuning_store.read_all_entries()
    except tuning_store.StoreError:
        return None
    code_digests = [_compute_code_digest(directory) for directory in list_package_directories().values()]
    if None in code_digests:
        return None
    return _compute_digest(
        [
            model_key,
            sorted(types.items()),
            options,
            context.device.model_dump_json(exclude={"index"}),
            list(context.kernels.items),
            code_digests,
            context.settings,
            [entry.model_dump_json() for entry in tuning_entries],
        ]
    )


def list_package_directories() -> dict[str, Path]:
    """Return the directory of each package of clselect and of its built-in kernels, by package name."""
    kernel_packages = {type(kernel.plugin).__module__.partition(".")[0] for kernel in kernels() if kernel.is_builtin}
    return {package: _get_package_directory(package) for package in sorted({*_CORE_PACKAGES, *kernel_packages})}


def has_code_changed(directories: Iterable[Path]) -> bool:
    """Return whether a source file changed after the import, so that a key may not describe the running code."""
    paths = (path for directory in directories for path in _list_source_files(directory))
    return any(path.stat().st_ctime > _IMPORT_TIME for path in paths)


def _get_package_directory(package: str) -> Path:
    return Path(sys.modules[package].__path__[0])


def _list_source_files(directory: Path) -> list[Path]:
    paths = []
    for parent, subdirectories, names in os.walk(directory):
        subdirectories[:] = sorted(set(subdirectories) - {"__pycache__"})
        paths += [Path(parent, name) for name in sorted(names) if name.endswith(_SOURCE_SUFFIXES)]
    return paths


@cache
def _compute_code_digest(directory: Path) -> str | None:
    """Return a digest of a package's source files, or None if it has none, as in a frozen application."""
    paths = _list_source_files(directory)
    if directory / "__init__.py" not in paths:
        return None
    prefix = str(directory)
    try:
        return _compute_digest([(str(path).removeprefix(prefix), sha256(path.read_bytes()).digest()) for path in paths])
    except OSError:
        return None


def _compute_digest(parts: list[object]) -> str:
    return sha256(repr(parts).encode()).hexdigest()
