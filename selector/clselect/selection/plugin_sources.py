"""Snapshots of plugins' OpenCL sources, which invalidate a cached result when a source file is edited."""

from collections.abc import Iterable
from pathlib import Path
from typing import TypeAlias

from clselect.selection.schedule import Schedule
from clselect_runtime.errors import BuildError
from clselect_runtime.preprocessor import expand_includes

SourceSnapshot: TypeAlias = dict[str | Path, str | None]
"""The text of each source with its includes expanded, or None if it is unreadable."""


def read_plugin_sources(schedules: Iterable[Schedule | None]) -> SourceSnapshot:
    """Return a snapshot of the sources in `schedules`, excluding those of built-in kernels."""
    snapshot: SourceSnapshot = {}
    for schedule in filter(None, schedules):
        for variant in filter(None, (schedule, schedule.single_use)):
            for step in variant.steps:
                if step.kernel and not step.kernel.is_builtin:
                    snapshot[step.launch.source] = _read_source(step.launch.source)
    return snapshot


def has_changed_source(snapshot: SourceSnapshot) -> bool:
    """Return whether a source in `snapshot`, or one of its includes, has changed."""
    return any(_read_source(source) != text for source, text in snapshot.items())


def _read_source(source: str | Path) -> str | None:
    try:
        return expand_includes(source)
    except BuildError:
        return None
