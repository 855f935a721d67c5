"""Resolves a memory object to the allocation that backs it, so that distinct objects can be tested for overlap."""

import numpy as np
import pyopencl as cl
from pyopencl.tools import PooledBuffer

from clselect_runtime.driver.error_translation import driver_call
from clselect_runtime.tensor import HOST_MEMORY, ByteRange, Tensor

_RELEASED_PARENT = -1
"""The `allocation` of every parent buffer that its owner has released. Intel's runtime rejects such a handle."""
_ALL_HOST_MEMORY = ByteRange(HOST_MEMORY, 0, 1 << 64)


def get_byte_range(tensor: Tensor) -> ByteRange:
    """Return the bytes that `tensor` spans, through any sub-buffer, image of a buffer or USE_HOST_PTR buffer."""
    memory = tensor.memory
    spec = tensor.spec
    with driver_call("locate a tensor's memory"):
        if spec.storage == "buffer":
            start, stop = ((tensor.offset + index) * spec.itemsize for index in spec.offset_range)
        else:
            start, stop = 0, memory.size
        if isinstance(memory, PooledBuffer):
            return ByteRange(memory.int_ptr, start, stop)
        return _resolve_range(memory, start, stop)


def _resolve_range(memory: cl.MemoryObjectHolder, start: int, stop: int) -> ByteRange:
    """Return the bytes `start` to `stop` of `memory` as a range of its root allocation."""
    is_buffer = memory.type == cl.mem_object_type.BUFFER
    uses_host_memory = memory.flags & cl.mem_flags.USE_HOST_PTR
    offset = memory.offset if is_buffer else 0
    try:
        parent = memory.associated_memobject  # type: ignore[attr-defined]
    except cl.LogicError:
        # Intel's runtime reports a wrong CL_MEM_HOST_PTR for a sub-buffer, so its address is unknown.
        return _ALL_HOST_MEMORY if uses_host_memory else ByteRange(_RELEASED_PARENT, offset + start, offset + stop)
    if parent is not None:
        return _resolve_range(parent, offset + start, offset + stop)
    if not uses_host_memory:
        return ByteRange(memory.int_ptr, start, stop)
    address = memory.get_host_array((1,), np.dtype(np.uint8)).ctypes.data
    return ByteRange(HOST_MEMORY, address + start, address + stop)
