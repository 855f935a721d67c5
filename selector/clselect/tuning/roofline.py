"""The roofline model: which limit of a device bounds some work, and how close a measurement is to it."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, TypeAlias

from clselect.core.layer import Layer
from clselect.selection.report import Report
from clselect.tuning.device_limits import DeviceLimits, get_peak_throughput
from clselect_runtime.device_info import DeviceInfo
from clselect_runtime.tensor_spec import TensorSpec

Bound: TypeAlias = Literal["compute", "memory", "launch"]
ROOFLINE_HEADINGS = ("GOP/s", "GB/s", "bound", "of limit")


class Roofline(Report):
    """The work and the measured time of a layer or a launch, relative to the device's limits.

    Attributes:
        operation_count: The arithmetic operations of the direct algorithm, or 0 if that is unknown.
        byte_count: The size of the tensors that are read or written, each counted once.
        launch_count: The number of launches.
        operations_per_second: The achieved arithmetic throughput.
        bytes_per_second: The achieved bandwidth.
        peak_operations_per_second: The device's arithmetic peak for this type and kernel.
        bound: "compute", "memory" or "launch": the limit at which this work takes longest.
        min_seconds: The time that the work takes at that limit.
        efficiency: `min_seconds` divided by the measured time. It exceeds 1 if the tensors stay in a cache, or the
            algorithm saves operations.
    """

    operation_count: int
    byte_count: int
    launch_count: int
    operations_per_second: float
    bytes_per_second: float
    peak_operations_per_second: float
    bound: Bound
    min_seconds: float
    efficiency: float


@dataclass(frozen=True)
class RooflineModel:
    """A device and its measured limits."""

    device: DeviceInfo
    limits: DeviceLimits

    def analyze_layer(self, layer: Layer, kernel: str, seconds: float, launch_count: int = 1) -> Roofline:
        """Return the roofline of one call of `layer`, which `kernel` computes in `seconds`."""
        peak = get_peak_throughput(self.limits, self.device, layer, kernel)
        return self.analyze_work(layer.operands.values(), seconds, layer.operation_count, peak, launch_count)

    def analyze_work(
        self,
        tensors: Iterable[TensorSpec],
        seconds: float,
        operation_count: int = 0,
        peak_throughput: float | None = None,
        launch_count: int = 1,
    ) -> Roofline:
        """Return the roofline of launches that access `tensors`. The default `peak_throughput` is that of float32."""
        peak_throughput = peak_throughput or self.limits.float32_operations_per_second
        # A slice has fewer elements than its extent, and a broadcast view has more.
        byte_count = sum(min(spec.size, spec.extent) * spec.itemsize for spec in tensors)
        seconds_by_bound: dict[Bound, float] = {
            "launch": launch_count * self.limits.launch_seconds,
            "memory": byte_count / self.limits.bytes_per_second,
            "compute": operation_count / peak_throughput,
        }
        bound = max(seconds_by_bound, key=seconds_by_bound.__getitem__)
        calls_per_second = 1 / seconds if seconds else 0
        return Roofline(
            operation_count=operation_count,
            byte_count=byte_count,
            launch_count=launch_count,
            operations_per_second=operation_count * calls_per_second,
            bytes_per_second=byte_count * calls_per_second,
            peak_operations_per_second=peak_throughput,
            bound=bound,
            min_seconds=seconds_by_bound[bound],
            efficiency=seconds_by_bound[bound] * calls_per_second,
        )


def format_roofline_cells(roofline: Roofline | None) -> tuple[str, ...]:
    """Return a table cell for each of ROOFLINE_HEADINGS."""
    if roofline is None:
        return ("",) * len(ROOFLINE_HEADINGS)
    return (
        f"{roofline.operations_per_second / 1e9:.1f}" if roofline.operation_count else "",
        f"{roofline.bytes_per_second / 1e9:.1f}",
        roofline.bound,
        f"{roofline.efficiency:.0%}",
    )


def format_work(operation_count: int, byte_count: int) -> str:
    """Return a phrase with the operations, the bytes and their ratio."""
    if not (operation_count and byte_count):
        return f"{byte_count:,} bytes"
    return (
        f"{operation_count:,} operations, {byte_count:,} bytes, {operation_count / byte_count:.3g} operations per byte"
    )
