"""Deferred release of programs, so that Intel's CPU runtime releases none during a build.

In that runtime, a program keeps modules in the LLVM context of the thread that built it, and a release takes no lock on
that context. If the thread is building at the time, the compiler crashes or hangs.
"""

import weakref
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from threading import Lock, RLock

import pyopencl as cl

_MAX_RETIRED_COUNT = 64  # At this count new builds wait, so that overlapping builds cannot starve the release.


@dataclass
class _RetiredProgram:
    """A program without an owner. `last_use` is a marker behind its last launch."""

    program: object
    queue: cl.CommandQueue
    last_use: cl.Event | None = None

    def is_idle(self) -> bool:
        """Return whether all launches are complete. Otherwise, a driver thread would drop the last reference."""
        if self.last_use is None:
            self.last_use = cl.enqueue_marker(self.queue)
            self.queue.flush()
            return False
        return bool(self.last_use.command_execution_status <= cl.command_execution_status.COMPLETE)


_retired: deque[_RetiredProgram] = deque()  # The garbage collector appends to it, so appending takes no lock.
_release_lock = RLock()
# Each build holds a lock of its own. Unlike a counter, a lock in a `with` is restored after any KeyboardInterrupt.
_build_locks: list[Lock] = []


def defer_release(owner: object, program: object, queue: cl.CommandQueue) -> None:
    """Retain `program` until `owner` is collected, its launches in `queue` are complete, and no build is running."""
    weakref.finalize(owner, _retired.append, _RetiredProgram(program, queue))


def run_build(build: Callable[[], object]) -> None:
    """Call `build`. Any number may run concurrently, and the last to end releases the retired programs."""
    build_lock = Lock()
    try:
        with build_lock:
            _register_build(build_lock)
            build()
    finally:
        with _release_lock:
            if not any(lock.locked() for lock in _build_locks):
                _release_idle_programs()


def _register_build(build_lock: Lock) -> None:
    with _release_lock:
        if len(_retired) >= _MAX_RETIRED_COUNT:
            for lock in _build_locks:
                with lock:  # Waits for that build to end.
                    pass
            _release_idle_programs()
        _build_locks[:] = [*(lock for lock in _build_locks if lock.locked()), build_lock]


def _release_idle_programs() -> None:
    for _ in range(len(_retired)):
        if _retired[0].is_idle():
            _retired.popleft()
        else:
            _retired.rotate(-1)
