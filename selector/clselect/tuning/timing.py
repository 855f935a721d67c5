"""Measures how long a call occupies its device."""

import time
from collections.abc import Callable
from functools import lru_cache
from typing import TYPE_CHECKING

from clselect_runtime.launch import Launch
from clselect_runtime.tensor_spec import TensorSpec

if TYPE_CHECKING:
    from clselect_runtime.driver.command_list import CommandList
    from clselect_runtime.driver.device import Device

_TARGET_ROUND_SECONDS = 0.004
_MAX_CALLS_PER_ROUND = 100
_DELAY_SAMPLE_COUNT = 3
_DELAY_SOURCE = """
kernel void delay(global float *data) {
  float value = data[0];
  for (int i = 0; i < 1500000; i++) {
    value = value * .5f + 1;
  }
  data[1] = value;
}
"""


def measure_device_seconds(call: Callable[[], object], device: "Device", rounds: int = 5) -> list[float]:
    """Return, for each round, the mean device time of consecutive invocations of `call`.

    On a GPU the calls are enqueued behind a delay kernel, whose time is subtracted. That hides the host's overhead,
    whereas profiling events would add their own.

    Args:
        call: A function that enqueues work on `device`.
        device: The device to wait for.
        rounds: The number of measurements.
    """

    def measure_total_seconds(call_count: int, delay: "CommandList | None" = None) -> float:
        start = time.perf_counter()
        if delay:
            delay.run({})
            device.flush()
        for _ in range(call_count):
            call()
        device.finish()
        return time.perf_counter() - start

    measure_total_seconds(1)  # Some drivers compile at the first launch.
    call_count = min(int(_TARGET_ROUND_SECONDS / measure_total_seconds(1)) + 1, _MAX_CALLS_PER_ROUND)
    if device.info.is_cpu or call_count == 1:
        return [measure_total_seconds(call_count) / call_count for _ in range(rounds)]
    delay = _get_delay_commands(device)
    delay_seconds = min(measure_total_seconds(0, delay) for _ in range(_DELAY_SAMPLE_COUNT))
    return [max(measure_total_seconds(call_count, delay) - delay_seconds, 0) / call_count for _ in range(rounds)]


@lru_cache(maxsize=8)
def _get_delay_commands(device: "Device") -> "CommandList":
    launch = Launch(source=_DELAY_SOURCE, entry="delay", args=("data",), global_size=(1,))
    return device.make_command_list([launch], {"data": device.zeros(TensorSpec((2,)))})
