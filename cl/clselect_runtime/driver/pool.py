"""BufferPool: reuses the buffers of one in-order queue, and releases those that the workload no longer needs."""

from threading import RLock

import pyopencl as cl
from pyopencl.tools import ImmediateAllocator, MemoryPool, PooledBuffer

GROWTH_ALLOWANCE_BYTES = 256 << 20
IDLE_ALLOWANCE_BYTES = 32 << 20
MAX_EXPORTED_BYTES = 32 << 20
MAX_EXPORTED_COUNT = 1024
_MAX_WINDOW_LENGTH = 64
_THRASHING_WINDOW_COUNT = 4


class BufferPool:
    """A block is reused as soon as it is dropped, unless it was exported.

    Demand is measured over windows of one or more calls of `release_excess`.
    """

    def __init__(self, queue: cl.CommandQueue) -> None:
        self._allocator = ImmediateAllocator(queue)
        self._pool = MemoryPool(self._allocator)
        self._lock = RLock()
        self._exported: dict[int, PooledBuffer] = {}
        self._exported_bytes = 0
        self._growth_limit = GROWTH_ALLOWANCE_BYTES
        self._requested_sizes: set[int] = set()
        self._peak_active_bytes = 0
        self._window_length = 1
        self._window_position = 0
        self._windows_since_release = _THRASHING_WINDOW_COUNT
        self.released_bytes = 0
        """The total that was returned to the driver, which frees a block only when its queued commands are done."""

    @property
    def managed_bytes(self) -> int:
        """The size of the active and the idle blocks."""
        return self._pool.managed_bytes

    def allocate(self, byte_count: int) -> PooledBuffer:
        """Return a block of at least `byte_count` bytes."""
        pool = self._pool
        block = pool.allocate(byte_count)
        self._requested_sizes.add(byte_count)
        if (active_bytes := pool.active_bytes) > self._peak_active_bytes:
            self._peak_active_bytes = active_bytes
        if pool.managed_bytes > self._growth_limit:
            self.release_idle()
        return block

    def export_block(self, memory: object) -> None:
        """Exclude `memory` from reuse, because other queues may still access it after it is dropped.

        pyopencl cannot remove one block from a pool, so exported blocks stay referenced until the pool is replaced.
        """
        if not isinstance(memory, PooledBuffer):
            return
        with self._lock:
            if memory.int_ptr not in self._exported:
                self._exported_bytes += memory.size
                self._exported[memory.int_ptr] = memory
            if self._exported_bytes > MAX_EXPORTED_BYTES or len(self._exported) > MAX_EXPORTED_COUNT:
                self.release_idle()

    def release_idle(self) -> None:
        """Return all idle blocks to the driver."""
        with self._lock:
            pool = self._pool
            managed_bytes = pool.managed_bytes
            if self._exported:
                self._pool = MemoryPool(self._allocator)
                pool.stop_holding()  # Its active blocks now go to the driver when they are dropped.
                self._exported, self._exported_bytes = {}, 0
            pool.free_held()
            self.released_bytes += managed_bytes - self._pool.managed_bytes
            self._growth_limit = 3 * pool.managed_bytes + GROWTH_ALLOWANCE_BYTES

    def release_excess(self) -> None:
        """At the end of a window, release the idle blocks if they are more than twice the window's demand."""
        with self._lock:
            self._window_position += 1
            if self._window_position < self._window_length:
                return
            active_bytes = self._pool.active_bytes
            sizes, self._requested_sizes = self._requested_sizes, set()
            demand_bytes = sum(sizes) + max(self._peak_active_bytes - active_bytes, 0)
            self._window_position = self._peak_active_bytes = 0
            self._windows_since_release += 1
            if self._pool.managed_bytes - active_bytes <= 2 * demand_bytes + IDLE_ALLOWANCE_BYTES:
                return
            # Releases in close succession mean that the workload's period is longer than the window.
            is_thrashing = self._windows_since_release <= _THRASHING_WINDOW_COUNT
            self._window_length = min(2 * self._window_length, _MAX_WINDOW_LENGTH) if is_thrashing else 1
            self._windows_since_release = 0
            self.release_idle()
