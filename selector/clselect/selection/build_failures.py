"""The builds that failed in this process. Selection rejects their kernels until the sources change."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from threading import Lock
from typing import NamedTuple

from clselect.core.layer import Layer
from clselect.plugin.kernel_registry import Kernel
from clselect.selection.plugin_sources import SourceSnapshot, has_changed_source
from clselect_runtime.device_info import DeviceInfo

_MAX_FAILURES = 1024


class BuildFailure(NamedTuple):
    """The log of a failed build, and the plugin sources that it was built from."""

    log: str
    sources: SourceSnapshot


@dataclass(frozen=True, eq=False)
class BuildFailures:
    """An immutable set of failures, oldest first. It compares by identity, so it is a cheap cache key."""

    failures: Mapping[tuple[Kernel, Layer, DeviceInfo], BuildFailure] = field(default_factory=dict)

    def find_failure(self, kernel: Kernel, layer: Layer, device: DeviceInfo) -> BuildFailure | None:
        """Return the kernel's failure for `layer`, unless one of its sources was edited since."""
        failure = self.failures.get((kernel, layer, device)) if self.failures else None
        return None if failure is None or has_changed_source(failure.sources) else failure


_lock = Lock()
_recorded = BuildFailures()


def get_build_failures() -> BuildFailures:
    """Return the failures that were recorded so far."""
    return _recorded


def record_build_failure(kernel: Kernel, layer: Layer, device: DeviceInfo, failure: BuildFailure) -> None:
    """Add a failure for later selections, and evict the oldest one if there are too many."""
    global _recorded
    with _lock:
        recent = list(_recorded.failures.items())[1 - _MAX_FAILURES :]
        _recorded = BuildFailures(dict(recent) | {(kernel, layer, device): failure})
