"""Transfers between host arrays and dense, unblocked tensors. Device binds the public functions as its methods."""

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray

from clselect_runtime.driver.allocation import DeviceState, allocate_tensor, raise_if_over_limits
from clselect_runtime.driver.error_translation import driver_call
from clselect_runtime.errors import DeviceError
from clselect_runtime.tensor import Tensor
from clselect_runtime.tensor_spec import FULL_ALIGNMENT, TensorSpec
from clselect_runtime.type_aliases import HostArray

_CACHE_LINE_BYTES = 64


def upload(device: DeviceState, array: HostArray, spec: TensorSpec) -> Tensor:
    """Return a tensor of `spec` with a copy of `array`, without waiting for earlier work."""
    raise_if_over_limits(spec, device.info)
    if not spec.size:
        return allocate_tensor(device, spec)
    if not array.flags.c_contiguous or array.dtype != spec.dtype:
        array = _copy_to_aligned_array(array, spec)
    data = _view_as_bytes(array)
    if device.shares_host_memory:
        device.throttle.record_allocation(spec.nbytes)
        with driver_call("allocate a tensor"):
            flags = cl.mem_flags.READ_WRITE | cl.mem_flags.COPY_HOST_PTR
            return Tensor(device, cl.Buffer(device.context, flags, hostbuf=data), spec)
    tensor = allocate_tensor(device, spec)
    with driver_call("upload a tensor"):
        device.get_staging().write(tensor.memory, data)  # type: ignore[arg-type]
    return tensor


def wrap_host_array(device: DeviceState, array: HostArray, spec: TensorSpec) -> Tensor:
    """Return a tensor that uses the memory of `array` if the device can, and otherwise a copy.

    The caller must keep the tensor alive until the work that uses it is complete.
    """
    if not device.shares_host_memory or not spec.size:
        return upload(device, array, spec)
    raise_if_over_limits(spec, device.info)
    if not _is_usable_in_place(array, spec):
        array = _copy_to_aligned_array(array, spec)
    access = cl.mem_flags.READ_WRITE if array.flags.writeable else cl.mem_flags.READ_ONLY
    with driver_call("wrap a host array"):
        return Tensor(device, cl.Buffer(device.context, access | cl.mem_flags.USE_HOST_PTR, hostbuf=array), spec)


def allocate_host_output(
    device: DeviceState, spec: TensorSpec, out: HostArray | None = None
) -> tuple[Tensor, HostArray]:
    """Return an output tensor and the array to `download` it into. On a CPU, they share their memory.

    The array is `out` if that is contiguous, aligned and of the right type.
    """
    raise_if_over_limits(spec, device.info)
    array = out if out is not None and _is_usable_in_place(out, spec) else _allocate_aligned_array(spec)
    tensor = wrap_host_array(device, array, spec) if device.shares_host_memory else allocate_tensor(device, spec)
    return tensor, array


def download(device: DeviceState, tensor: Tensor, array: HostArray | None = None) -> HostArray:
    """Wait for `tensor`, and copy it into the contiguous `array` or into a new array."""
    if array is None:
        array = _allocate_aligned_array(tensor.spec)
    with driver_call("read a tensor"):
        if not array.size:
            return array
        if device.shares_host_memory:
            # Intel's runtime counts the waiting thread as a worker. Once a marker has started the queue, that thread
            # joins the work in `finish`, but idles in a blocking copy.
            device.queue.finish()
            # If `tensor` wraps `array`, this does not copy.
            cl.enqueue_copy(device.queue, array, tensor.memory)  # type: ignore[call-overload]
        else:
            device.get_staging().read(tensor.memory, _view_as_bytes(array))  # type: ignore[arg-type]
    return array


def _is_usable_in_place(array: HostArray, spec: TensorSpec) -> bool:
    return array.flags.c_contiguous and array.dtype == spec.dtype and array.ctypes.data % FULL_ALIGNMENT == 0


def _allocate_aligned_array(spec: TensorSpec) -> HostArray:
    try:
        allocation = np.empty(spec.nbytes + _CACHE_LINE_BYTES, np.uint8)
    except MemoryError:
        raise DeviceError(f"cannot allocate {spec}: the host is out of memory") from None
    offset = -allocation.ctypes.data % _CACHE_LINE_BYTES
    return np.ndarray(spec.shape, spec.dtype, allocation.data, offset)


def _copy_to_aligned_array(array: HostArray, spec: TensorSpec) -> HostArray:
    aligned = _allocate_aligned_array(spec)
    aligned[...] = array
    return aligned


def _view_as_bytes(array: HostArray) -> NDArray[np.uint8]:
    return array.reshape(-1).view(np.uint8)
