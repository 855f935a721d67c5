"""pyopencl Arrays as operands and results, without copies and without waiting on the host."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TypeAlias

import pyopencl as cl
import pyopencl.array

from clselect_runtime.driver.device import Device
from clselect_runtime.driver.error_translation import driver_call
from clselect_runtime.dtypes import parse_dtype
from clselect_runtime.tensor import Tensor
from clselect_runtime.tensor_spec import TensorSpec
from clselect_runtime.views import make_view_spec

Array: TypeAlias = pyopencl.array.Array


def get_spec_and_offset(array: Array, layout: str, name: str) -> tuple[TensorSpec, int]:
    """Return the spec of the operand `name`, and its offset in elements."""
    itemsize = array.dtype.itemsize
    if not array.dtype.isnative or any(byte_count % itemsize for byte_count in (array.offset, *array.strides)):
        raise ValueError(
            f"{name} must be in native byte order, with an offset and strides that are multiples of {itemsize} bytes, "
            f"got dtype {array.dtype.str}, offset {array.offset} and strides {array.strides}"
        )
    dense_spec = TensorSpec(array.shape, parse_dtype(array.dtype), layout)
    if dense_spec.block > 1:
        raise ValueError(f"{name} is a pyopencl Array, which cannot be in layout {layout}; use a Tensor")
    offset = array.offset // itemsize
    pitches = [stride // itemsize for stride in array.strides]
    return make_view_spec(dense_spec, array.shape, pitches, offset), offset


def as_tensor(array: Array, device: Device, layout: str, name: str) -> Tensor:
    """Return a Tensor on the memory of the operand `name`."""
    spec, offset = get_spec_and_offset(array, layout, name)
    if array.context != device.context:
        raise ValueError(f"{name} belongs to another OpenCL context than the device; pass the Array's queue as device=")
    if not spec.size:
        return device.empty(spec)
    if not isinstance(array.base_data, cl.MemoryObjectHolder):
        raise TypeError(f"{name} must be backed by a buffer, got {type(array.base_data).__name__}")
    return Tensor(device, array.base_data, spec, offset)


def new_like(array: Array, spec: TensorSpec, device: Device) -> Array:
    """Return an Array for a result, on the queue and from the allocator of `array`.

    It never comes from the device's pool, since another queue may still read it after it is dropped.
    """
    device.throttle.record_allocation(spec.nbytes)
    with driver_call("allocate a result"):
        return pyopencl.array.Array(array.queue or device.queue, spec.shape, spec.dtype, allocator=array.allocator)


@contextmanager
def in_order_with(device: Device, arrays: Sequence[Array], written: Sequence[Array]) -> Iterator[None]:
    """Order the work that the block enqueues after the events and queues of `arrays`, and before their later work.

    Each array in `written` receives an event for the completion of the block.
    """
    other_queues = {array.queue for array in arrays if array.queue is not None and array.queue != device.queue}
    with driver_call("wait for an Array's events"):
        dependencies = [event for array in arrays for event in array.events]
        dependencies += [cl.enqueue_marker(queue) for queue in other_queues]
        for queue in other_queues:
            queue.flush()
        if dependencies:
            cl.enqueue_barrier(device.queue, wait_for=dependencies)
    try:
        yield
    finally:  # A call that is interrupted may have enqueued launches too.
        with driver_call("record an Array's events"):
            completion = cl.enqueue_marker(device.queue)
            device.queue.flush()
            for queue in other_queues:
                cl.enqueue_barrier(queue, wait_for=[completion])
            for array in written:
                # The marker follows every earlier event. `add_event` would wait for old ones once there are a dozen.
                array.events[:] = [completion]
