"""Kernel enqueues without an event, on drivers where an event costs device time.

pyopencl always requests an event. On NVIDIA's driver that adds 2.4 microseconds of device time per launch, as much as a
small layer takes. On that driver, clEnqueueNDRangeKernel is therefore called in the ICD loader that pyopencl loaded.
"""

import ctypes
from collections.abc import Callable, Sequence
from functools import cache, partial

import pyopencl as cl
from pyopencl import _cl

from clselect_runtime.driver.error_translation import format_driver_failure
from clselect_runtime.errors import DeviceError

_STATUS_NAMES = {code: name for name, code in vars(cl.status_code).items() if name.isupper()}
_OUT_OF_MEMORY_STATUSES = {cl.status_code.MEM_OBJECT_ALLOCATION_FAILURE, cl.status_code.OUT_OF_HOST_MEMORY}


def make_enqueue_function(
    queue: cl.CommandQueue, kernel: cl.Kernel, global_size: Sequence[int], local_size: Sequence[int] | None
) -> Callable[[], object]:
    """Return a function that enqueues `kernel` with its current arguments."""
    if "NVIDIA" not in queue.device.platform.name or _find_loader_function() is None:
        return partial(cl.enqueue_nd_range_kernel, queue, kernel, global_size, local_size)  # type: ignore[arg-type]
    return make_eventless_enqueue_function(queue, kernel, global_size, local_size)


def make_eventless_enqueue_function(
    queue: cl.CommandQueue, kernel: cl.Kernel, global_size: Sequence[int], local_size: Sequence[int] | None
) -> Callable[[], None]:
    """Return a function that enqueues `kernel` through the ICD loader, without an event."""
    loader_function = _find_loader_function()
    assert loader_function is not None
    size_array_type = ctypes.c_size_t * len(global_size)
    call_loader = partial(
        loader_function,
        ctypes.c_void_p(queue.int_ptr),
        ctypes.c_void_p(kernel.int_ptr),
        len(global_size),
        None,  # global_work_offset
        size_array_type(*global_size),
        size_array_type(*local_size) if local_size else None,
        0,  # num_events_in_wait_list
        None,  # event_wait_list
        None,  # event
    )

    def enqueue(owners: object = (queue, kernel)) -> None:  # `owners` keeps the raw handles valid.
        if status := call_loader():
            action, detail = f"launch {kernel.function_name}", _STATUS_NAMES.get(status, status)
            raise DeviceError(format_driver_failure(action, detail, is_out_of_memory=status in _OUT_OF_MEMORY_STATUSES))

    return enqueue


@cache
def _find_loader_function() -> Callable[..., int] | None:
    """Return pyopencl's clEnqueueNDRangeKernel, or None where symbol lookup does not search a module's dependencies."""
    # PyDLL holds the GIL during the call, as pyopencl does.
    return getattr(ctypes.PyDLL(_cl.__file__), "clEnqueueNDRangeKernel", None)
