"""Transfers between the host and a discrete device, through pinned staging memory."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from threading import RLock
from typing import cast

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray

from clselect_runtime.driver.threads import WorkerPool

SLOT_BYTES = 2 << 20
_SLOT_COUNT = 8
_THREAD_COUNT = 4  # One core cannot copy as fast as the bus transfers.
_MAX_SERIAL_CHUNKS = 2  # A transfer of up to this many chunks runs on the calling thread.


@dataclass
class _Slot:
    """The pinned memory for one chunk, and the event of the device copy that uses it."""

    data: NDArray[np.uint8]
    pending_copy: cl.Event | None = None
    lock: RLock = field(default_factory=RLock)  # A worker can outlast the interrupted transfer that started it.

    def wait_until_idle(self) -> None:
        if self.pending_copy is not None:
            self.pending_copy.wait()
            self.pending_copy = None


class Staging:
    """A ring buffer of pinned slots, so that the host copy of one chunk overlaps the device copy of another."""

    def __init__(self, context: cl.Context, queue: cl.CommandQueue, enqueue_lock: RLock) -> None:
        self._queue = queue
        self._enqueue_lock = enqueue_lock
        self._transfer_lock = RLock()
        flags = cl.mem_flags.READ_WRITE | cl.mem_flags.ALLOC_HOST_PTR
        self._pinned_buffer = cl.Buffer(context, flags, _SLOT_COUNT * SLOT_BYTES)
        access = cast(cl.map_flags, cl.map_flags.READ | cl.map_flags.WRITE)
        shape = (_SLOT_COUNT, SLOT_BYTES)
        mapped, _ = cl.enqueue_map_buffer(queue, self._pinned_buffer, access, 0, shape, np.dtype(np.uint8))
        self._slots = deque(_Slot(row) for row in mapped)
        self._workers = WorkerPool(_THREAD_COUNT, "clselect-staging")

    def write(self, buffer: cl.Buffer, data: NDArray[np.uint8]) -> None:
        """Enqueue a copy of `data` to `buffer`. The caller may modify `data` as soon as this returns."""

        def write_chunk(slot: _Slot, offset: int) -> None:
            chunk = data[offset : offset + SLOT_BYTES]
            staged = slot.data[: chunk.size]
            staged[:] = chunk
            with self._enqueue_lock:
                slot.pending_copy = cl.enqueue_copy(self._queue, buffer, staged, dst_offset=offset, is_blocking=False)

        self._transfer_in_chunks(data.size, write_chunk)

    def read(self, buffer: cl.Buffer, data: NDArray[np.uint8]) -> None:
        """Copy `buffer` into `data`, and wait for the copy."""

        def read_chunk(slot: _Slot, offset: int) -> None:
            chunk = data[offset : offset + SLOT_BYTES]
            staged = slot.data[: chunk.size]
            with self._enqueue_lock:
                slot.pending_copy = cl.enqueue_copy(self._queue, staged, buffer, src_offset=offset, is_blocking=False)
            slot.wait_until_idle()
            chunk[:] = staged

        self._transfer_in_chunks(data.size, read_chunk)

    def _transfer_in_chunks(self, byte_count: int, transfer_chunk: Callable[[_Slot, int], None]) -> None:
        """Call `transfer_chunk` with an idle slot and the byte offset of each chunk."""
        is_cancelled = False

        def transfer_serially(slots: list[_Slot], offsets: range) -> None:
            for chunk_index, offset in enumerate(offsets):
                slot = slots[chunk_index % len(slots)]
                with slot.lock:
                    if is_cancelled:
                        return
                    slot.wait_until_idle()
                    transfer_chunk(slot, offset)

        def transfer_partition(thread_index: int) -> None:
            transfer_serially(slots[thread_index::_THREAD_COUNT], offsets[thread_index::_THREAD_COUNT])

        offsets = range(0, byte_count, SLOT_BYTES)
        with self._transfer_lock:
            self._slots.rotate()  # Consecutive small transfers then use different slots.
            slots = list(self._slots)
            if len(offsets) <= _MAX_SERIAL_CHUNKS:
                transfer_serially(slots, offsets)
                return
            try:
                list(self._workers.run_each(transfer_partition, range(_THREAD_COUNT)))
            finally:
                for slot in slots:
                    with slot.lock:  # After the loop, no worker accesses the caller's array or buffer.
                        is_cancelled = True
