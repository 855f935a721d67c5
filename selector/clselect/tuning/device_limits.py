"""Measures and caches a device's peak arithmetic throughput, memory bandwidth and launch overhead."""

from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import PositiveFloat, ValidationError

from clselect.core.layer import Layer
from clselect.core.text import format_microseconds
from clselect.selection.report import Report
from clselect.tuning.timing import measure_device_seconds
from clselect_runtime import disk_cache
from clselect_runtime.device_info import DeviceInfo
from clselect_runtime.devices import DeviceLike, open_device
from clselect_runtime.launch import Launch
from clselect_runtime.tensor_spec import TensorSpec

if TYPE_CHECKING:
    from clselect_runtime.driver.device import Device

_ITERATION_COUNT = 4096
_ACCUMULATOR_COUNT = 12
_ROUND_COUNT = 20
_MAX_COPY_BYTES = 256 << 20
_MIN_SECONDS = 1e-9  # A GPU's time is a difference of two measurements, so it can be 0.
# The throughput of a Hopper multiprocessor's tensor cores, relative to that of its 128 float32 lanes.
_HOPPER_TENSOR_CORE_SPEEDUPS = {"float16": 16, "bfloat16": 16, "float32": 8, "int8": 32, "uint8": 32}
_TF32_PRODUCTS_PER_EXACT_PRODUCT = 3
_BYTE_DOT_PRODUCT_FEATURES = frozenset({"vnni", "dp4a"})
_BYTE_DOT_PRODUCT_SPEEDUP = 4
_NARROW_INTEGER_SPEEDUP = 2


class DeviceLimits(Report):
    """The measured limits of a device, from `measure_device_limits`.

    Attributes:
        float32_operations_per_second: The peak of float32 arithmetic without tensor cores. A multiply-add counts as 2.
        float64_operations_per_second: The same for float64, or None if the device lacks that type.
        bytes_per_second: The bytes read plus the bytes written by a copy of up to 256 MiB.
        launch_seconds: The time of a launch that does nothing.
    """

    float32_operations_per_second: PositiveFloat
    float64_operations_per_second: PositiveFloat | None
    bytes_per_second: PositiveFloat
    launch_seconds: PositiveFloat

    def __str__(self) -> str:
        parts = [f"{self.float32_operations_per_second / 1e9:.0f} GFLOP/s in float32"]
        if self.float64_operations_per_second:
            parts.append(f"{self.float64_operations_per_second / 1e9:.0f} in float64")
        parts.append(f"{self.bytes_per_second / 1e9:.0f} GB/s")
        parts.append(f"{format_microseconds(self.launch_seconds)} microseconds per launch")
        return ", ".join(parts)


_limits_by_key: dict[str, DeviceLimits] = {}


def measure_device_limits(device: DeviceLike = None, *, refresh: bool = False) -> DeviceLimits:
    """Return the limits that `bench` compares kernels with. They are measured once, and kept in the cache directory.

    Args:
        device: The device.
        refresh: Whether to measure again, for example because the device was busy the first time.
    """
    live_device = open_device(device)
    info = live_device.info
    key = f"device limits {info.fingerprint} {info.compute_units} {info.vector_width}"
    if refresh or key not in _limits_by_key:
        stored = None if refresh else _load_limits(key)
        _limits_by_key[key] = stored or _measure_limits(live_device)
        if stored is None:
            disk_cache.store_entry(key, _limits_by_key[key].model_dump_json().encode())
    return _limits_by_key[key]


def get_peak_throughput(limits: DeviceLimits, device: DeviceInfo, layer: Layer, kernel: str) -> float:
    """Return the peak operations per second of the instructions with which `kernel` computes `layer`.

    The peaks of integers and of tensor cores are multiples of the float32 peak. A kernel whose name ends in "mma" is
    taken to use tensor cores.
    """
    peak = limits.float32_operations_per_second
    if kernel.endswith("mma") and device.architecture == "sm_90" and layer.dtype in _HOPPER_TENSOR_CORE_SPEEDUPS:
        peak *= _HOPPER_TENSOR_CORE_SPEEDUPS[layer.dtype]
        is_split = layer.dtype == "float32" and layer.precision == "exact"
        return peak / _TF32_PRODUCTS_PER_EXACT_PRODUCT if is_split else peak
    if layer.dtype == "float64":
        return limits.float64_operations_per_second or peak
    itemsize = layer.primary_input.spec.itemsize
    if layer.is_float or itemsize > 2:
        return peak
    has_dot_product = itemsize == 1 and device.features & _BYTE_DOT_PRODUCT_FEATURES
    return peak * (_BYTE_DOT_PRODUCT_SPEEDUP if has_dot_product else _NARROW_INTEGER_SPEEDUP)


def _load_limits(key: str) -> DeviceLimits | None:
    with suppress(ValidationError):  # The entry is missing, or is from a release with other fields.
        return DeviceLimits.model_validate_json(disk_cache.load_entry(key) or b"")
    return None


def _measure_limits(device: "Device") -> DeviceLimits:
    has_float64 = "fp64" in device.info.features
    empty_launch = replace(
        _make_peak_launch(device.info, "float", 1), entry="do_nothing", global_size=(1,), local_size=None
    )
    return DeviceLimits(
        float32_operations_per_second=_measure_throughput(device, "float", device.info.vector_width),
        float64_operations_per_second=(
            _measure_throughput(device, "double", max(device.info.vector_width // 2, 1)) if has_float64 else None
        ),
        bytes_per_second=_measure_bandwidth(device),
        launch_seconds=_measure_launch(device, empty_launch),
    )


def _make_peak_launch(device: DeviceInfo, c_type: str, lanes: int) -> Launch:
    group_size, groups_per_compute_unit = (1, 64) if device.is_cpu else (min(256, device.work_group_limit), 32)
    return Launch(
        source=Path(__file__).with_name("peak.cl"),
        entry="multiply_add",
        args=("memory",),
        defines={
            "TYPE": c_type,
            "LANES": lanes,
            "GROUP_SIZE": group_size,
            "ITERATION_COUNT": _ITERATION_COUNT,
            "ACCUMULATOR_COUNT": _ACCUMULATOR_COUNT,
        },
        global_size=(device.compute_units * groups_per_compute_unit * group_size,),
        local_size=(group_size,),
    )


def _measure_launch(device: "Device", launch: Launch) -> float:
    commands = device.make_command_list([launch], {"memory": device.zeros(TensorSpec((64,)))})
    return max(min(measure_device_seconds(lambda: commands.run({}), device, _ROUND_COUNT)), _MIN_SECONDS)


def _measure_throughput(device: "Device", c_type: str, cpu_lanes: int) -> float:
    lanes = cpu_lanes if device.info.is_cpu else 1
    launch = _make_peak_launch(device.info, c_type, lanes)
    operation_count = 2 * launch.global_size[0] * lanes * _ITERATION_COUNT * _ACCUMULATOR_COUNT
    return operation_count / _measure_launch(device, launch)


def _measure_bandwidth(device: "Device") -> float:
    byte_count = min(_MAX_COPY_BYTES, device.info.max_allocation, device.info.global_memory // 8)
    spec = TensorSpec((byte_count // 4,))
    seconds = min(measure_device_seconds(partial(device.copy, device.zeros(spec), device.zeros(spec)), device))
    device.empty_cache()
    return 2 * spec.nbytes / max(seconds, _MIN_SECONDS)
