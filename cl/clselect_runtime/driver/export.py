"""Export of a Tensor as a pyopencl Array. Import this module on demand: `pyopencl.array` is slow to import."""

import pyopencl as cl
from pyopencl.array import Array

from clselect_runtime.driver.error_translation import driver_call
from clselect_runtime.driver.pool import BufferPool
from clselect_runtime.tensor import Tensor


def export_tensor(tensor: Tensor, pool: BufferPool) -> Array:
    """Return an Array on the memory of `tensor`, with an event for the work that is already enqueued."""
    spec, queue = tensor.spec, tensor.device.queue
    shape, pitches = spec.stored_shape, spec.strides
    if spec.block > 1:
        shape, pitches = (*shape, spec.block), (*pitches, 1)
    with driver_call("export a tensor"):
        pool.export_block(tensor.memory)
        return Array(
            queue,
            shape,
            spec.dtype,
            data=tensor.memory,
            offset=tensor.offset * spec.itemsize,
            strides=tuple(pitch * spec.itemsize for pitch in pitches),
            events=[cl.enqueue_marker(queue)],
        )
