"""Feature detection with a test program.

A compiler that lacks the feature may abort, so the probe runs in a child process, which executes this file as a script.
"""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyopencl as cl

_HEADER = Path(__file__).parents[1] / "include" / "clselect" / "vnni.h"
_PROBE_SOURCE = "kernel void probe(global int16 *v) { v[0] = VNNI_DOT(v[0], v[1], v[2]); }"
_TIMEOUT_SECONDS = 30


def probe_vnni(device: cl.Device) -> bool:
    """Return whether vnni.h works on `device`. The result is cached on disk for this driver and processor."""
    from clselect_runtime import disk_cache
    from clselect_runtime.subprocess_environment import make_child_environment

    flags = _read_cpu_flags()
    if "Intel" not in device.platform.name or "avx512_vnni" not in flags or not sys.executable:
        return False
    settings = sorted(item for item in os.environ.items() if item[0].startswith("CL_CONFIG_"))
    key = f"{device.name}\n{device.driver_version}\n{flags}\n{settings}\n{_HEADER.read_text()}"
    if (result := disk_cache.load_entry(key)) is None:
        try:
            command = [sys.executable, "-P", __file__, device.platform.name, device.name]
            environment = make_child_environment(PYOPENCL_NO_CACHE="1")
            process = subprocess.run(
                command, capture_output=True, timeout=_TIMEOUT_SECONDS, env=environment, check=False
            )
        except (OSError, subprocess.TimeoutExpired):
            return False
        result = b"no" if process.returncode else b"yes"
        disk_cache.store_entry(key, result)
    return result == b"yes"


def _read_cpu_flags() -> list[str]:
    try:
        with open("/proc/cpuinfo") as lines:
            return next((line for line in lines if line.startswith("flags")), "").split()
    except OSError:
        return []


def _run_vnni_program(platform: str, name: str) -> bool:
    """Return whether a VNNI dot product on the named device has the expected value."""
    platforms = (candidate for candidate in cl.get_platforms() if candidate.name == platform)
    devices = (device for candidate in platforms for device in candidate.get_devices())
    context = cl.Context([next(device for device in devices if device.name == name)])
    queue = cl.CommandQueue(context)
    kernel = cl.Kernel(cl.Program(context, _HEADER.read_text() + _PROBE_SOURCE).build(), "probe")
    # The accumulator is 5, the unsigned bytes are 255, and the signed bytes are -128.
    values = np.repeat(np.array([5, 0xFFFFFFFF, 0x80808080], np.uint32), 16).view(np.int32)
    buffer = cl.Buffer(context, cl.mem_flags.COPY_HOST_PTR, hostbuf=values)
    kernel(queue, (1,), (1,), buffer)
    cl.enqueue_copy(queue, values, buffer)
    return bool((values[:16] == 5 - 4 * 255 * 128).all())


if __name__ == "__main__":
    sys.exit(not _run_vnni_program(*sys.argv[1:]))
