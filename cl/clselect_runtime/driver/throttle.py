"""Throttle: back-pressure that bounds the launches in a queue, and the memory that they keep allocated."""

from collections import deque
from threading import RLock

import pyopencl as cl

from clselect_runtime.driver.pool import BufferPool

BATCH_LAUNCH_COUNT = 256
BATCH_BYTES = 32 << 20
MAX_PENDING_BATCHES = 2


class Throttle:
    """Divides a queue's work into batches with one marker each, since an event for each launch costs device time.

    The host waits only for a batch that has `MAX_PENDING_BATCHES` later ones, so the device always has work.
    """

    def __init__(self, queue: cl.CommandQueue, pool: BufferPool) -> None:
        self._queue, self._pool = queue, pool
        self._lock = RLock()
        self._markers: deque[cl.Event] = deque()
        self._launch_count = 0
        self._unpooled_bytes = 0
        self._released_bytes = 0

    def record_allocation(self, byte_count: int) -> None:
        """Count memory from outside the pool, which the driver keeps until the launches that use it are done."""
        self._unpooled_bytes += byte_count

    def record_launches(self, launch_count: int) -> None:
        """Count enqueued launches, and wait if the device is more than `MAX_PENDING_BATCHES` batches behind."""
        self._launch_count += launch_count
        if self._launch_count >= BATCH_LAUNCH_COUNT:
            self._launch_count = 0
            self._pool.release_excess()
            self._end_batch()
        elif self._unpooled_bytes + self._pool.released_bytes - self._released_bytes >= BATCH_BYTES:
            self._end_batch()

    def _end_batch(self) -> None:
        with self._lock:
            self._unpooled_bytes, self._released_bytes = 0, self._pool.released_bytes
            self._markers.append(cl.enqueue_marker(self._queue))
            self._queue.flush()
            overdue = [self._markers.popleft() for _ in range(len(self._markers) - MAX_PENDING_BATCHES)]
        for marker in overdue:
            marker.wait()
