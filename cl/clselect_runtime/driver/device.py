"""Device: an open device, with its queue, memory pool and program cache."""

from collections.abc import Hashable, Mapping, Sequence
from threading import RLock
from typing import TYPE_CHECKING, Any, TypeAlias

import pyopencl as cl

from clselect_runtime.device_info import DeviceInfo
from clselect_runtime.device_properties import get_device_kind
from clselect_runtime.driver import aliasing, allocation, guard_allocation, transfers
from clselect_runtime.driver.command_list import CommandList
from clselect_runtime.driver.error_translation import driver_call
from clselect_runtime.driver.pool import BufferPool
from clselect_runtime.driver.program_cache import ProgramCache
from clselect_runtime.driver.staging import Staging
from clselect_runtime.driver.throttle import Throttle
from clselect_runtime.launch import Launch
from clselect_runtime.lru_cache import LruCache
from clselect_runtime.reorder.launches import copy_launch
from clselect_runtime.tensor import Tensor
from clselect_runtime.tensor_spec import TensorSpec
from clselect_runtime.trace import DEFAULT_LABEL, TraceLabel

if TYPE_CHECKING:
    from pyopencl.array import Array

Queue: TypeAlias = cl.CommandQueue

MAX_PLANS = 256
_MAX_COPY_COMMANDS = 256


class Device:
    """An open device. All work uses one in-order queue, so a pooled block can be reused as soon as it is dropped.

    Attributes:
        context: The pyopencl context.
        queue: The in-order pyopencl queue.
        info: The description that kernel selection uses.
        programs: The built programs.
        shares_host_memory: Whether kernels can access host arrays in place.
        pool: The pool of buffers.
        throttle: The limit on enqueued work.
        plans: The plans of the functional interface, such as `cs.conv`. The selector defines the keys and values.
    """

    def __init__(self, context: cl.Context, queue: cl.CommandQueue, info: DeviceInfo) -> None:
        self.context = context
        self.queue = queue
        self.info = info
        self.programs = ProgramCache(queue, info)
        self.shares_host_memory = get_device_kind(queue.device.type) == "cpu"
        self.pool = BufferPool(queue)
        self.throttle = Throttle(queue, self.pool)
        self.plans: LruCache[Hashable, Any] = LruCache(MAX_PLANS)
        self._enqueue_lock = RLock()  # Serializes command lists and staged copies.
        self._staging: Staging | None = None
        self._copy_commands: LruCache[tuple[TensorSpec, TensorSpec], CommandList] = LruCache(_MAX_COPY_COMMANDS)

    # These run in every call of a plan, so they are bound directly instead of through forwarding methods.
    empty = allocation.allocate_tensor
    zeros = allocation.allocate_zeros
    upload = transfers.upload
    wrap_host_array = transfers.wrap_host_array
    allocate_host_output = transfers.allocate_host_output
    download = transfers.download
    get_byte_range = staticmethod(aliasing.get_byte_range)
    allocate_guarded = guard_allocation.allocate_guarded

    def __repr__(self) -> str:
        return f"<Device {self.info}>"

    @property
    def pooled_bytes(self) -> int:
        """The size of the pool's active and idle blocks."""
        return self.pool.managed_bytes

    def copy(self, source: Tensor, target: Tensor) -> Tensor:
        """Enqueue a copy between tensors of the same logical shape, and return `target`."""
        if not target.spec.size:
            return target
        key = (source.spec, target.spec)
        commands = self._copy_commands.get(key)
        if commands is None:
            launch = copy_launch("source", source.spec, "target", target.spec, self.info)
            commands = self._copy_commands.put(key, self.make_command_list([launch]))
        commands.run({"source": source, "target": target})
        return target

    def make_command_list(
        self, launches: Sequence[Launch], fixed: Mapping[str, Tensor] | None = None, label: TraceLabel = DEFAULT_LABEL
    ) -> CommandList:
        """Build `launches`, and bind the tensors in `fixed` to their arguments for every run. Traces show `label`."""
        return CommandList(self.queue, self._enqueue_lock, self.throttle, self.programs, launches, fixed or {}, label)

    def export_tensor(self, tensor: Tensor) -> "Array":
        """Return a pyopencl Array on the memory of `tensor`."""
        from clselect_runtime.driver.export import export_tensor

        return export_tensor(tensor, self.pool)

    def get_staging(self) -> Staging:
        """Return the pinned staging memory, which is allocated on first use."""
        with self._enqueue_lock:
            if self._staging is None:
                self._staging = Staging(self.context, self.queue, self._enqueue_lock)
            return self._staging

    def clear_plans(self) -> None:
        """Drop the cached plans, which refer back to this device. This takes no lock, so a finalizer may call it."""
        self.plans = LruCache(MAX_PLANS)

    def empty_cache(self) -> None:
        """Return the pool's idle blocks to the driver."""
        with driver_call("release the idle memory"):
            self.pool.release_idle()

    def with_info(self, info: DeviceInfo) -> "Device":
        """Return a Device on the same queue that selects kernels for `info`, as when a simulator emulates a CPU."""
        return Device(self.context, self.queue, info)

    def flush(self) -> None:
        """Submit the enqueued work to the device, without waiting."""
        with driver_call("start the queued work"):
            self.queue.flush()

    def finish(self) -> None:
        """Wait until all enqueued work is complete."""
        with driver_call("finish the queued work"):
            self.queue.finish()
