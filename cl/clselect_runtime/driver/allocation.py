"""Allocation of tensors. Device binds the functions that take a DeviceState as its methods."""

from typing import Protocol

import numpy as np
import pyopencl as cl

from clselect_runtime.device_info import DeviceInfo
from clselect_runtime.driver.error_translation import driver_call, make_device_error
from clselect_runtime.driver.images import allocate_image
from clselect_runtime.driver.pool import BufferPool
from clselect_runtime.driver.staging import Staging
from clselect_runtime.driver.throttle import Throttle
from clselect_runtime.errors import DeviceError
from clselect_runtime.fork_guard import raise_if_forked
from clselect_runtime.jit_constants import check_storage_limits
from clselect_runtime.tensor import Tensor, TensorDevice
from clselect_runtime.tensor_spec import TensorSpec

_ALWAYS_ALLOWED_BYTES = 128 << 20  # The minimum CL_DEVICE_MAX_MEM_ALLOC_SIZE in OpenCL 1.2.


class DeviceState(TensorDevice, Protocol):
    """The members of Device that allocation and transfers use."""

    pool: BufferPool
    throttle: Throttle
    shares_host_memory: bool

    def get_staging(self) -> Staging:
        """Return the pinned staging memory."""


def allocate_tensor(device: DeviceState, spec: TensorSpec) -> Tensor:
    """Allocate an uninitialized tensor of the dense `spec`. A buffer comes from the pool."""
    raise_if_forked()
    if spec.storage != "buffer" or spec.nbytes > _ALWAYS_ALLOWED_BYTES:
        raise_if_over_limits(spec, device.info)
    try:
        if spec.storage != "buffer":
            device.throttle.record_allocation(spec.nbytes)
            return Tensor(device, allocate_image(device.context, spec), spec)
        memory = device.pool.allocate(spec.nbytes or 1)  # OpenCL has no empty buffers.
    except (cl.Error, MemoryError) as error:
        raise make_device_error(f"allocate {spec}", error) from None
    return Tensor(device, memory, spec)


def allocate_zeros(device: DeviceState, spec: TensorSpec) -> Tensor:
    """Allocate a tensor of the dense `spec`, and enqueue a fill with zeros."""
    tensor = allocate_tensor(device, spec)
    with driver_call("clear a tensor"):
        cl.enqueue_fill_buffer(device.queue, tensor.memory, np.zeros(1, np.uint8), 0, spec.nbytes or 1)
    return tensor


def raise_if_over_limits(spec: TensorSpec, info: DeviceInfo) -> None:
    """Raise DeviceError if `spec` exceeds the maximum allocation, or ValueError if it exceeds the image limits."""
    if reason := check_storage_limits(spec, info):
        error_type = DeviceError if spec.nbytes > info.max_allocation else ValueError
        raise error_type(reason)
