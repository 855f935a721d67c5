"""`record_trace`."""

from collections.abc import Iterator
from contextlib import contextmanager

from clselect_runtime.trace import Trace


@contextmanager
def record_trace() -> Iterator[Trace]:
    """Record the device time of every launch that any thread enqueues during a `with` block.

    It covers functions, plans and networks on every device and queue. Traces may be nested or overlap.

    Returns:
        A context manager that yields the Trace.
    """
    from clselect_runtime.driver.profiling import ACTIVE_RECORDERS, Recorder

    recorder = Recorder()
    ACTIVE_RECORDERS.append(recorder)
    try:
        yield Trace(recorder)
    finally:
        ACTIVE_RECORDERS.remove(recorder)
        recorder.release_queues()
