"""Records launches with profiling events, while a trace is active.

Profiling is a fixed property of a queue, and slows its launches. So a traced launch runs on a second queue that has
profiling enabled. A marker and a barrier keep it in order with the work of the original queue.
"""

import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from threading import RLock, current_thread
from typing import NamedTuple

import pyopencl as cl

from clselect_runtime.driver.error_translation import driver_call
from clselect_runtime.fork_guard import raise_if_forked
from clselect_runtime.trace import TraceEvent, TraceLabel

ACTIVE_RECORDERS: list["Recorder"] = []
"""The recorder of each active trace. Command lists test it on every run."""

_SECONDS_PER_NANOSECOND = 1e-9


class PendingLaunch(NamedTuple):
    """An enqueued launch whose times are not read yet. `kernel` defers its program's release while `event` lives."""

    event: cl.Event
    kernel: cl.Kernel
    label: TraceLabel
    enqueue_seconds: float


class Recorder:
    """The thread-safe state of one trace."""

    def __init__(self) -> None:
        self._lock = RLock()
        self._start_seconds = time.perf_counter()
        self._profiling_queues: dict[cl.CommandQueue, cl.CommandQueue] = {}
        self._queue_indices: dict[int, int] = {}
        self._clock_origins: dict[cl.Device, tuple[int, float]] = {}  # One instant in device and trace time.
        self._pending: deque[tuple[PendingLaunch, cl.Device, int, str]] = deque()
        self._events: list[TraceEvent] = []

    @contextmanager
    def redirect_queue(self, queue: cl.CommandQueue) -> Iterator[cl.CommandQueue]:
        """Yield a profiling queue. Work that the block enqueues there runs as if it had been enqueued on `queue`."""
        profiling_flag = cl.command_queue_properties.PROFILING_ENABLE
        if queue.properties & profiling_flag:
            yield queue
            return
        with self._lock:
            if queue not in self._profiling_queues:
                self._profiling_queues[queue] = cl.CommandQueue(queue.context, queue.device, profiling_flag)
            profiling_queue = self._profiling_queues[queue]
        _order_queues(queue, profiling_queue)
        try:
            yield profiling_queue
        finally:
            _order_queues(profiling_queue, queue)

    def add_launches(self, queue: cl.CommandQueue, launches: list[PendingLaunch]) -> None:
        """Record the `launches` that this thread enqueued for `queue`, and release the events that are complete."""
        with self._lock:
            queue_index = self._queue_indices.setdefault(queue.int_ptr, len(self._queue_indices))
            self._pending += ((launch, queue.device, queue_index, current_thread().name) for launch in launches)
            self._read_completed_launches()

    def collect_events(self) -> list[TraceEvent]:
        """Wait for the recorded launches, and return them in order of their start times."""
        raise_if_forked()
        with driver_call("wait for the traced launches"):
            with self._lock:
                pending = list(self._pending)
            for launch, *_ in pending:
                launch.event.wait()
            with self._lock:
                self._read_completed_launches()
                return sorted(self._events, key=lambda event: event.start_seconds)

    def release_queues(self) -> None:
        """Drop the profiling queues. The driver completes their work."""
        with self._lock:
            self._profiling_queues.clear()

    def _read_completed_launches(self) -> None:
        while (
            self._pending and self._pending[0][0].event.command_execution_status <= cl.command_execution_status.COMPLETE
        ):
            self._events.append(self._make_event(*self._pending.popleft()))

    def _make_event(self, launch: PendingLaunch, device: cl.Device, queue_index: int, thread: str) -> TraceEvent:
        profile = launch.event.profile
        origin = (profile.queued, launch.enqueue_seconds - self._start_seconds)
        origin_nanoseconds, origin_seconds = self._clock_origins.setdefault(device, origin)
        return TraceEvent(
            node=launch.label.node,
            kernel=launch.label.kernel,
            entry=launch.kernel.function_name,
            start_seconds=origin_seconds + (profile.start - origin_nanoseconds) * _SECONDS_PER_NANOSECOND,
            duration_seconds=(profile.end - profile.start) * _SECONDS_PER_NANOSECOND,
            device=device.name.strip(),
            queue_index=queue_index,
            thread=thread,
        )


def _order_queues(first: cl.CommandQueue, second: cl.CommandQueue) -> None:
    """Make the later work of `second` wait for the work that `first` has now."""
    marker = cl.enqueue_marker(first)
    first.flush()  # OpenCL requires this before another queue waits for the event.
    cl.enqueue_barrier(second, wait_for=[marker])
