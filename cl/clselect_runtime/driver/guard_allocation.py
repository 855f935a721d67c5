"""Buffers between guard zones, with which `clselect.testing` detects out-of-bounds accesses."""

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray

from clselect_runtime.driver.error_translation import driver_call
from clselect_runtime.tensor import Tensor, TensorDevice
from clselect_runtime.tensor_spec import TensorSpec


def allocate_guarded(
    device: TensorDevice, contents: NDArray[np.uint8], guard_bytes: int
) -> tuple[Tensor, cl.MemoryObjectHolder]:
    """Upload `contents`, whose first and last `guard_bytes`, a multiple of 4096, are the guard zones.

    Returns:
        A tensor of all the bytes, and a sub-buffer of the bytes between the guard zones.
    """
    with driver_call("allocate a guarded tensor"):
        parent = cl.Buffer(device.context, cl.mem_flags.READ_WRITE, contents.size)
        # Unless the parent is written first, NVIDIA's driver allocates the sub-buffer apart from the guard zones.
        cl.enqueue_copy(device.queue, parent, contents)
        interior = parent.get_sub_region(guard_bytes, contents.size - 2 * guard_bytes) if guard_bytes else parent
    return Tensor(device, parent, TensorSpec(contents.shape, "uint8")), interior
