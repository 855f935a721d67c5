"""SelectionContext: everything other than the layer that a selection depends on."""

from typing import NamedTuple

from clselect.core.layer import Layer
from clselect.core.settings import Settings, get_settings
from clselect.plugin.kernel_registry import KERNEL_REGISTRY, Kernel
from clselect.plugin.registry import Snapshot
from clselect.selection import tuning_store
from clselect.selection.build_failures import BuildFailure, BuildFailures, get_build_failures
from clselect_runtime.device_info import DeviceInfo


class SelectionContext(NamedTuple):
    """An immutable, hashable snapshot. A cache that is keyed by it and a layer never returns a stale selection.

    Attributes:
        device: The target device.
        kernels: The registered kernels.
        settings: The deny list, the third-party switch and the scratch limit.
        build_failures: The builds that failed in this process.
        tuning_version: The number of this process's writes to the tuning store.
    """

    device: DeviceInfo
    kernels: Snapshot[Kernel]
    settings: Settings
    build_failures: BuildFailures
    tuning_version: int

    def list_kernels(self, op: str) -> list[Kernel]:
        """Return the kernels of the operator `op`, sorted by name."""
        return [kernel for kernel in self.kernels.items.values() if kernel.key.op == op]

    def find_build_failure(self, kernel: Kernel, layer: Layer) -> BuildFailure | None:
        """Return the failure of `kernel` for `layer` on this device, if one still applies."""
        return self.build_failures.find_failure(kernel, layer, self.device)


def capture_context(device: DeviceInfo) -> SelectionContext:
    """Return the current state of the process for selections on `device`."""
    return SelectionContext(
        device, KERNEL_REGISTRY.get_snapshot(), get_settings(), get_build_failures(), tuning_store.get_write_count()
    )
