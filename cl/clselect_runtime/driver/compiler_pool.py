"""Compilation in child processes, because NVIDIA's driver builds only one program at a time per process.

A request is one line of JSON. A process acknowledges it with "compiling", and responds with one line of JSON. After
any failure but a crash of the compiler, the caller builds the program in process.
"""

import json
import os
import signal
import subprocess
import sys
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from queue import SimpleQueue
from tempfile import TemporaryDirectory
from threading import Timer

from clselect_runtime.device_info import DeviceInfo
from clselect_runtime.disk_cache import get_cache_directory
from clselect_runtime.errors import BuildError
from clselect_runtime.subprocess_environment import make_child_environment

MIN_PROGRAM_COUNT = 12  # Fewer programs build in less time than the processes need to start and exit.
TIMEOUT_SECONDS = 60  # Per program.
_MAX_PROCESS_COUNT = 8  # Each process holds a context on the device.
_MIN_PROGRAMS_PER_PROCESS = 3
_CRASH_SIGNALS = (signal.SIGSEGV, signal.SIGABRT, signal.SIGILL, signal.SIGFPE)


class CompilerCrashError(BuildError):
    """A program crashed the compiler, so a build in process would terminate the application."""


class CompilerPool(ExitStack):
    """A context manager for the processes that compile `program_count` programs.

    It starts none for a small count, unless `requires_isolation` is set.
    """

    def __init__(self, info: DeviceInfo, program_count: int, *, requires_isolation: bool = False) -> None:
        super().__init__()
        self._info = info
        self._temporary_directory = ""
        self._usable_processes: set[subprocess.Popen[bytes]] = set()
        # None in this queue wakes the waiting threads once all processes have failed.
        self._idle_processes: SimpleQueue[subprocess.Popen[bytes] | None] = SimpleQueue()
        process_count = min(os.cpu_count() or 1, _MAX_PROCESS_COUNT, program_count // _MIN_PROGRAMS_PER_PROCESS)
        # In a frozen application, sys.executable is the application.
        has_interpreter = bool(sys.executable) and not getattr(sys, "frozen", False)
        is_faster = program_count >= MIN_PROGRAM_COUNT and process_count > 1
        try:
            if has_interpreter and is_faster and self._try_lock():
                self._start_processes(process_count)
            elif has_interpreter and requires_isolation and program_count:
                self._start_processes(1)
        except BaseException:  # The caller's `with` has not been entered yet.
            self.close()
            raise

    def compile_binary(self, text: str, ptx_target: str | None, options: Sequence[str]) -> bytes | None:
        """Wait for an idle process to compile `text`, and return the binary, or None after a failure.

        Raises:
            CompilerCrashError: The process crashed during the compilation.
        """
        if not self._usable_processes:
            return None
        process = self._idle_processes.get()
        if process is None:
            self._idle_processes.put(None)
            return None
        try:
            binary = _request_binary(process, text, ptx_target, options)
        except CompilerCrashError:
            self._start_processes(1)
            self._discard_process(process)
            raise
        except (OSError, ValueError, LookupError, TypeError, RuntimeError):
            self._discard_process(process)  # Its next response could belong to this request.
            return None
        self._idle_processes.put(process)
        return binary or None

    def _discard_process(self, process: subprocess.Popen[bytes]) -> None:
        self._usable_processes.remove(process)
        if not self._usable_processes:
            self._idle_processes.put(None)

    def _start_processes(self, process_count: int) -> None:
        with suppress(OSError):
            if not self._temporary_directory:
                # The processes are killed at exit, so they cannot delete their drivers' temporary files.
                self._temporary_directory = self.enter_context(TemporaryDirectory(ignore_cleanup_errors=True))
            for _ in range(process_count):
                self._start_process()

    def _try_lock(self) -> bool:
        """Return False if another pool with the same cache directory is running.

        The driver creates contexts serially, so several concurrent pools are slower than none. A read-only
        cache directory cannot hold the lock, so its pools run without one.
        """
        from filelock import FileLock  # Deferred because it is slow to import.

        try:
            get_cache_directory().mkdir(parents=True, exist_ok=True)
            self.enter_context(FileLock(get_cache_directory() / "compilers.lock", timeout=0))
        except OSError as error:
            return not isinstance(error, TimeoutError)
        return True

    def _start_process(self) -> None:
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", f"{__package__}.compiler_main", self._info.model_dump_json()],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=make_child_environment(TMPDIR=self._temporary_directory),
        )
        self.callback(_kill_process, process)
        self._usable_processes.add(process)
        self._idle_processes.put(process)


def _request_binary(
    process: subprocess.Popen[bytes], text: str, ptx_target: str | None, options: Sequence[str]
) -> bytes:
    """Return the binary from `process`, which is empty if the build failed. Kill the process on a timeout."""
    assert process.stdin and process.stdout
    watchdog = Timer(TIMEOUT_SECONDS, process.kill)
    watchdog.start()
    try:
        process.stdin.write(json.dumps([text, ptx_target, options]).encode() + b"\n")
        process.stdin.flush()
        if process.stdout.readline().strip() != b"compiling":
            raise ValueError("the process did not acknowledge the request")
        response = process.stdout.readline()
        if not response and -process.wait() in _CRASH_SIGNALS:
            raise CompilerCrashError(f"the driver's compiler crashed with {signal.Signals(-process.returncode).name}")
        return bytes.fromhex(json.loads(response)["binary"])
    finally:
        watchdog.cancel()


def _kill_process(process: subprocess.Popen[bytes]) -> None:
    with suppress(OSError), process:  # Popen.__exit__ closes the pipes and waits.
        process.kill()
