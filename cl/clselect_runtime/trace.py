"""Trace: the device time of each launch, and its export in Chrome's trace-event format."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

from clselect_runtime.json_io import PathLike, write_json


class TraceLabel(NamedTuple):
    """The kernel and the network node that a launch belongs to."""

    kernel: str = "copy"
    node: str | None = None


DEFAULT_LABEL = TraceLabel()


@dataclass(frozen=True)
class TraceEvent:
    """One launch in a Trace.

    Attributes:
        node: The name of the network's node, or None outside a network.
        kernel: The name of the selected kernel, also for its reorders and sub-layers, or "copy".
        entry: The name of the kernel function.
        start_seconds: When the device started it, from the start of the trace.
        duration_seconds: How long the device ran it.
        device: The device's name.
        queue_index: The index of its queue, in the order in which the trace first saw each queue.
        thread: The name of the thread that enqueued it.
    """

    node: str | None
    kernel: str
    entry: str
    start_seconds: float
    duration_seconds: float
    device: str
    queue_index: int
    thread: str


class _EventSource(Protocol):
    def collect_events(self) -> list[TraceEvent]:
        """Wait for the recorded launches, and return them in order of their start times."""


class Trace:
    """The launches that `record_trace` recorded."""

    def __init__(self, source: _EventSource) -> None:
        self._source = source

    @property
    def events(self) -> list[TraceEvent]:
        """One event for each launch so far, in order of their start times. Reading it waits for those launches."""
        return self._source.collect_events()

    def save(self, path: PathLike) -> None:
        """Write the events in Chrome's trace-event format, which Perfetto opens, with a track for each queue.

        Args:
            path: The JSON file. An existing file is replaced atomically.

        Raises:
            ValueError: The file cannot be written.
        """
        write_json(path, {"traceEvents": list(map(_format_event, self.events)), "displayTimeUnit": "ns"})


def _format_event(event: TraceEvent) -> dict[str, object]:
    return {
        "name": event.kernel if event.node is None else f"{event.node}: {event.kernel}",
        "cat": event.kernel,
        "ph": "X",  # A complete event, with times in microseconds.
        "ts": event.start_seconds * 1e6,
        "dur": event.duration_seconds * 1e6,
        "pid": 1,
        "tid": event.queue_index + 1,
        "args": {name: getattr(event, name) for name in ("node", "kernel", "entry", "device", "thread")},
    }
