"""The configuration of a benchmark run, and wall-clock timing."""

import time
from collections.abc import Callable
from dataclasses import dataclass

import clselect as cs

COLD_CACHE_BYTES = 150 << 20
"""A working set that exceeds the last-level cache of the benchmarked GPUs."""
COMPUTE_BOUND_LAYERS = (cs.Conv, cs.ConvTranspose, cs.ConvBackwardWeights, cs.Gemm)
"""The layers that are measured with warm caches."""

_TARGET_ROUND_SECONDS = 0.02


@dataclass(frozen=True)
class BenchmarkConfig:
    """The settings that clselect and all peers share.

    Attributes:
        device_kind: "cpu" or "gpu".
        device_name: The OpenCL device's name and platform.
        thread_count: The number of threads for a CPU peer.
        layouts: The layouts that a peer may use.
        interface: What is measured.
            "device": device time of a plan, with tensors on the device.
            "function": the same for the functional API, which packs the weights on every call.
            "wall": wall time of a plan, with tensors on the device.
            "numpy", "numpy-function": wall time of a plan or of the functional API, with numpy inputs and outputs.
    """

    device_kind: str
    device_name: str
    thread_count: int
    layouts: tuple[str, ...]
    interface: str


def measure_wall_seconds(call: Callable[[], object], synchronize: Callable[[], object] = lambda: None) -> float:
    """Return the mean wall time of consecutive calls, including one `synchronize` after the last."""

    def measure_mean(call_count: int) -> float:
        start = time.perf_counter()
        for _ in range(call_count):
            call()
        synchronize()
        return (time.perf_counter() - start) / call_count

    estimated_seconds = measure_mean(2)
    return measure_mean(max(int(_TARGET_ROUND_SECONDS / estimated_seconds), 1))
