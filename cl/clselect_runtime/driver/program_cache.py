"""ProgramCache: builds programs, and caches them in memory and their binaries on disk."""

import os
import time
from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from hashlib import sha256
from math import prod
from threading import main_thread
from typing import NamedTuple, cast
from uuid import uuid4

import pyopencl as cl
from pyopencl._cl import _Program  # pyopencl.Program adds a cache that can fail, and warns of every build log.

from clselect_runtime import disk_cache
from clselect_runtime.build_info import BuildInfo
from clselect_runtime.device_info import DeviceInfo
from clselect_runtime.driver.compiler_pool import CompilerCrashError, CompilerPool
from clselect_runtime.driver.deferred_release import defer_release, run_build
from clselect_runtime.driver.error_translation import driver_call
from clselect_runtime.driver.kernel_arguments import check_argument_kinds, list_argument_kinds, set_scalar_arguments
from clselect_runtime.driver.ptx import retarget_ptx
from clselect_runtime.driver.threads import WorkerPool
from clselect_runtime.errors import BuildError
from clselect_runtime.launch import Launch
from clselect_runtime.log import LOGGER
from clselect_runtime.lru_cache import LruCache
from clselect_runtime.preprocessor import ProgramText, make_program_text, remap_log_locations

MAX_PROGRAMS = 256

# The threads are permanent, because Intel's runtime leaks one compiler instance for each thread that builds.
_COMPILER_THREADS = WorkerPool(min(os.cpu_count() or 1, 16), "clselect-compiler")


class _Source(NamedTuple):
    """The complete text of a program, and its launch's build options."""

    text: str
    options: Sequence[str]


@dataclass(eq=False)
class _BuiltProgram:
    """The owner of a program, which the cache and the program's kernels share.

    `log` is None until `get_build_info` needs it.
    """

    program: _Program
    source: _Source
    log: str | None = None


class _Kernel(cl.Kernel):
    """A kernel that keeps the owner of its program alive."""

    owner: _BuiltProgram


class ProgramCache:
    """The built programs of one queue."""

    def __init__(self, queue: cl.CommandQueue, info: DeviceInfo) -> None:
        self._queue = queue
        self._context = queue.context
        self._device = queue.device
        self._info = info
        self._fingerprint = info.fingerprint
        self._defers_release = info.is_cpu and "Intel" in info.platform
        self._driver_builds_serially = "NVIDIA" in info.platform
        self._programs: LruCache[str, _BuiltProgram] = LruCache(MAX_PROGRAMS)
        self._crash_messages: dict[str, str] = {}  # By the key of each program that crashed the compiler.

    def create_kernel(self, launch: Launch) -> cl.Kernel:
        """Return a new kernel object for `launch`. A kernel object is not thread-safe.

        Raises:
            BuildError: The program does not build, or its kernel does not match `launch`.
        """
        built = self._get_or_build(launch)
        try:
            kernel = _create_kernel(built.program, launch.entry)
        except cl.Error as error:
            raise BuildError(f"the program has no usable kernel {launch.entry!r} ({error})") from None
        kernel.owner = built
        if kernel.num_args != len(launch.args):
            raise BuildError(f"{launch.entry} takes {kernel.num_args} arguments, but args is {launch.args}")
        if launch.local_size:
            required_size = kernel.get_work_group_info(cl.kernel_work_group_info.COMPILE_WORK_GROUP_SIZE, self._device)
            limit = kernel.get_work_group_info(cl.kernel_work_group_info.WORK_GROUP_SIZE, self._device)
            # NVIDIA's driver reports a limit of 256 for every kernel, but runs larger work-groups.
            if not any(required_size) and prod(launch.local_size) > limit and "NVIDIA" not in self._device.vendor:
                raise BuildError(
                    f"{launch.entry} allows {limit} work-items in a group, but local_size is {launch.local_size}"
                )
        set_scalar_arguments(kernel, launch)
        return kernel

    def get_build_info(self, kernel: cl.Kernel) -> BuildInfo:
        """Return the log, binary and resource use of a kernel from `create_kernel`.

        Ordinary builds suppress warnings, and a cached binary has no log. So the first call for a program compiles its
        source again.
        """
        built, entry = cast(_Kernel, kernel).owner, kernel.function_name

        def query_size(parameter: int) -> int:
            return cast(int, kernel.get_work_group_info(parameter, self._device))

        with driver_call(f"read the build information of {entry}"):
            if built.log is None:
                # The unique comment bypasses a driver's own cache, which may not keep logs.
                source = built.source._replace(text=f"{built.source.text}\n// {uuid4()}\n")
                rebuilt = self._build_program(source, entry, shows_warnings=True)
                built.log = remap_log_locations(self._get_log(rebuilt.program), source.text)
            return BuildInfo(
                entry=entry,
                log=built.log,
                binary=self._get_binary(built.program),
                private_bytes=query_size(cl.kernel_work_group_info.PRIVATE_MEM_SIZE),
                local_bytes=query_size(cl.kernel_work_group_info.LOCAL_MEM_SIZE),
                max_work_group_size=query_size(cl.kernel_work_group_info.WORK_GROUP_SIZE),
            )

    def precompile(self, launches: Sequence[Launch], advance: Callable[[], None] = lambda: None) -> None:
        """Build the distinct programs of `launches` in parallel, ignoring the errors that `create_kernel` reports.

        Args:
            launches: The launches whose programs to build.
            advance: A progress callback, which is called once per launch.
        """
        pending: dict[str, Launch] = {}
        for launch in launches:
            with suppress(BuildError):
                key = self._compute_key(launch, make_program_text(launch, self._info))
                if key not in pending and self._programs.get(key) is None:
                    pending[key] = launch
                    continue
            advance()

        # Oclgrind is not thread-safe, and thread pools reject work after the main thread has exited.
        is_serial = self._info.platform == "Oclgrind" or not main_thread().is_alive()
        out_of_process_count = 0
        if self._driver_builds_serially and not is_serial:
            out_of_process_count = sum(not disk_cache.load_entry(key) for key in pending)
        with self._open_compiler_pool(out_of_process_count) as compiler_pool:

            def try_build(launch: Launch) -> None:
                with suppress(BuildError):
                    self._get_or_build(launch, compiler_pool)

            run_each = map if is_serial else _COMPILER_THREADS.run_each
            for _ in run_each(try_build, pending.values()):
                advance()

    def compile_binary(self, text: str, ptx_target: str | None, options: Sequence[str]) -> bytes:
        """Compile the source `text` and return its binary, bypassing clselect's caches."""
        return self._get_binary(self._build_from_source(_Source(text, options), ptx_target, "the program").program)

    def _compute_key(self, launch: Launch, text: ProgramText) -> str:
        # Only a build from source checks the argument kinds, so different kinds must not share a binary.
        settings = (launch.ptx_target, launch.build_options, list_argument_kinds(launch))
        return sha256(f"{self._fingerprint}\n{settings}\n{text.digest}".encode()).hexdigest()

    def _get_or_build(self, launch: Launch, compiler_pool: CompilerPool | None = None) -> _BuiltProgram:
        """Return the program of `launch` from memory, from disk, from `compiler_pool` or from source, in that order."""
        program_text = make_program_text(launch, self._info)
        key = self._compute_key(launch, program_text)
        with driver_call(f"build {launch.entry}"):
            if built := self._programs.get(key):
                return built
            start_seconds = time.perf_counter()
            text = program_text.defines + program_text.body
            source, ptx_target = _Source(text, launch.build_options), launch.ptx_target
            built = self._try_load_binary(source, disk_cache.load_entry(key))
            origin = "source, after a program cache miss" if built is None else "the disk cache"
            if built is None:
                binary = self._compile_out_of_process(launch, source, key, compiler_pool)
                built = self._try_load_binary(source, binary) or self._build_from_source(
                    source, ptx_target, launch.entry
                )
                if self._info.is_cpu:
                    # `create_kernel` reports a missing entry, and a binary has no argument information.
                    with suppress(cl.Error):
                        check_argument_kinds(_create_kernel(built.program, launch.entry), launch)
                if self._has_cacheable_binary(launch):
                    disk_cache.store_entry(key, self._get_binary(built.program))
            LOGGER.info("built %r in %.3f s from %s", launch.entry, time.perf_counter() - start_seconds, origin)
            return self._programs.put(key, built)

    def _open_compiler_pool(self, program_count: int) -> CompilerPool:
        # The fallback for a program that crashed the compiler often shares source with it.
        return CompilerPool(self._info, program_count, requires_isolation=bool(self._crash_messages))

    def _compile_out_of_process(
        self, launch: Launch, source: _Source, key: str, compiler_pool: CompilerPool | None
    ) -> bytes | None:
        """Return the binary from a child process, or None if the program is to be built in process."""
        if key not in self._crash_messages:
            try:
                with nullcontext(compiler_pool) if compiler_pool else self._open_compiler_pool(1) as pool:
                    return pool.compile_binary(source.text, launch.ptx_target, source.options)
            except CompilerCrashError as error:
                self._crash_messages[key] = f"{launch.entry} did not build: {error}"
        raise BuildError(self._crash_messages[key])

    def _try_load_binary(self, source: _Source, binary: bytes | None) -> _BuiltProgram | None:
        if binary:
            with suppress(cl.Error, BuildError):
                return self._build_program(source, "a binary", binary)
        return None

    def _build_from_source(self, source: _Source, ptx_target: str | None, name: str) -> _BuiltProgram:
        try:
            built = self._build_program(source, name)
        except BuildError as error:
            raise BuildError(remap_log_locations(str(error), source.text)) from None
        if not ptx_target:
            return built
        return self._build_program(source, name, retarget_ptx(self._get_binary(built.program), ptx_target))

    def _has_cacheable_binary(self, launch: Launch) -> bool:
        if any(word.startswith("-I") for option in launch.build_options for word in option.split()):
            return False  # The key does not cover the headers that the compiler finds there.
        if self._info.platform == "Portable Computing Language":
            # For any other work-group size, PoCL compiles at the first launch even if it is given a binary.
            return launch.local_size == (1,)
        return self._info.platform != "Oclgrind"

    def _get_binary(self, program: _Program) -> bytes:
        devices = cast(list[cl.Device], program.get_info(cl.program_info.DEVICES))
        binaries = cast(list[bytes], program.get_info(cl.program_info.BINARIES))
        return bytes(binaries[devices.index(self._device)])

    def _get_log(self, program: _Program) -> str:
        return str(program.get_build_info(self._device, cl.program_build_info.LOG)).strip()

    def _build_program(
        self, source: _Source, name: str, binary: bytes | None = None, *, shows_warnings: bool = False
    ) -> _BuiltProgram:
        """Build `source`, or its `binary` if that is given. `name` identifies the program in a BuildError."""
        devices = [self._device]
        if binary is None:
            built = _BuiltProgram(_Program(self._context, source.text), source)
        else:
            built = _BuiltProgram(_Program(self._context, devices, [binary]), source)
        if self._defers_release:
            defer_release(built, built.program, self._queue)
        options = list(source.options)
        if not shows_warnings and not any("-Werror" in option for option in options):
            options.append("-w")  # Some drivers print a warning count to stderr.
        if self._info.is_cpu and binary is None:
            options.append("-cl-kernel-arg-info")
        try:
            run_build(lambda: built.program._build(options=" ".join(options).encode(), devices=devices))
        except cl.Error as error:
            raise BuildError(f"{name} did not build:\n{self._get_log(built.program) or error}") from None
        return built


def _create_kernel(program: _Program, entry: str) -> _Kernel:
    """Create a kernel. That opens pyopencl's SQLite cache, so disable pyopencl's caches if it is unusable."""
    try:
        return _Kernel(program, entry)
    except cl.Error:
        raise
    except Exception:  # From SQLite, the file system, or unpickling an entry.
        cl._PYOPENCL_NO_CACHE = True
        return _Kernel(program, entry)
