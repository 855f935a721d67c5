"""CommandList: built launches that can be enqueued repeatedly."""

import time
from collections.abc import Callable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from threading import RLock
from typing import Self

import numpy as np
import pyopencl as cl

from clselect_runtime.build_info import BuildInfo
from clselect_runtime.driver.enqueue import make_enqueue_function
from clselect_runtime.driver.error_translation import driver_call, make_device_error
from clselect_runtime.driver.profiling import ACTIVE_RECORDERS, PendingLaunch, Recorder
from clselect_runtime.driver.program_cache import ProgramCache
from clselect_runtime.driver.throttle import Throttle
from clselect_runtime.fork_guard import raise_if_forked
from clselect_runtime.launch import OFFSET, Launch
from clselect_runtime.tensor import Tensor
from clselect_runtime.trace import TraceLabel


@dataclass(frozen=True, slots=True)
class _Command:
    """A kernel, and the arguments that each run binds.

    Attributes:
        kernel: The kernel, with its fixed arguments set.
        memory_args: The argument index and tensor name of each memory object.
        offset_args: The argument index and tensor name of each offset.
        bound_offsets: The current offsets by argument index. Setting a scalar costs about 100 times as much as setting
            a buffer, so a run sets only those that changed.
        enqueue: Enqueues the kernel.
        global_size: The launch's global size.
        local_size: The launch's work-group size.
        label: The names that a trace records.
    """

    kernel: cl.Kernel
    memory_args: list[tuple[int, str]]
    offset_args: list[tuple[int, str]]
    bound_offsets: dict[int, int | None]
    enqueue: Callable[[], object]
    global_size: Sequence[int]
    local_size: Sequence[int] | None
    label: TraceLabel


class CommandList:
    """A thread-safe sequence of launches. The tensors in `fixed` are bound once, and the others on each run."""

    def __init__(
        self,
        queue: cl.CommandQueue,
        lock: RLock,
        throttle: Throttle,
        programs: ProgramCache,
        launches: Sequence[Launch],
        fixed: Mapping[str, Tensor],
        label: TraceLabel,
    ) -> None:
        self._queue = queue
        self._lock = lock
        self._throttle = throttle
        self._programs = programs
        if len(launches) > 1:
            programs.precompile(launches)
        self._commands = [_make_command(queue, programs, launch, label) for launch in launches]
        self._fixed: list[Tensor] = []  # A kernel does not keep its arguments alive.
        self.bind_tensors(fixed)

    @property
    def launch_count(self) -> int:
        """The number of launches in one run."""
        return len(self._commands)

    def bind_tensors(self, tensors: Mapping[str, Tensor]) -> None:
        """Set the arguments that `tensors` names permanently, so that runs no longer take them."""
        self._fixed += tensors.values()
        self._commands = [_bind_command(command, tensors) for command in self._commands]

    def with_names(self, names: Mapping[str, str]) -> Self:
        """Return a list with the same kernels, whose runs take each tensor under its new name in `names`."""
        renamed = copy(self)
        renamed._commands = [
            replace(
                command,
                memory_args=[(index, names[name]) for index, name in command.memory_args],
                offset_args=[(index, names[name]) for index, name in command.offset_args],
            )
            for command in self._commands
        ]
        return renamed

    def extend(self, other: "CommandList") -> None:
        """Append the launches of `other`, a list of the same device."""
        self._commands += other._commands
        self._fixed += other._fixed

    def get_build_info(self) -> list[BuildInfo]:
        """Return the compiler's output for each launch."""
        raise_if_forked()
        return [self._programs.get_build_info(command.kernel) for command in self._commands]

    def run(self, tensors: Mapping[str, Tensor]) -> None:
        """Bind `tensors` by name and enqueue every launch. Block only if the queue is full (see `Throttle`)."""
        raise_if_forked()
        if ACTIVE_RECORDERS and (recorders := tuple(ACTIVE_RECORDERS)):
            self._enqueue_traced(tensors, recorders)
        else:
            self._enqueue_commands(self._commands, tensors)
        try:
            self._throttle.record_launches(len(self._commands))
        except cl.Error as error:
            raise make_device_error("wait for the queued work", error) from None

    def _enqueue_traced(self, tensors: Mapping[str, Tensor], recorders: Sequence[Recorder]) -> None:
        launches = []

        def enqueue_with_event(queue: cl.CommandQueue, command: _Command) -> None:
            enqueue_seconds = time.perf_counter()
            event = cl.enqueue_nd_range_kernel(queue, command.kernel, command.global_size, command.local_size)  # type: ignore[arg-type]
            launches.append(PendingLaunch(event, command.kernel, command.label, enqueue_seconds))

        with self._lock, driver_call("trace the launches"):
            with recorders[0].redirect_queue(self._queue) as queue:
                commands = [replace(each, enqueue=partial(enqueue_with_event, queue, each)) for each in self._commands]
                self._enqueue_commands(commands, tensors)
            for recorder in recorders:
                recorder.add_launches(self._queue, launches)

    def _enqueue_commands(self, commands: Sequence[_Command], tensors: Mapping[str, Tensor]) -> None:
        try:
            with self._lock:
                for command in commands:
                    kernel, bound_offsets = command.kernel, command.bound_offsets
                    for index, name in command.memory_args:
                        kernel.set_arg(index, tensors[name].memory)  # type: ignore[arg-type]
                    for index, name in command.offset_args:
                        if (offset := tensors[name].offset) != bound_offsets[index]:
                            # An interrupt after set_arg must not leave the old offset cached.
                            bound_offsets[index] = None
                            kernel.set_arg(index, np.int64(offset))
                            bound_offsets[index] = offset
                    command.enqueue()
        except cl.Error as error:
            raise make_device_error(f"launch {kernel.function_name}", error) from None


def _make_command(queue: cl.CommandQueue, programs: ProgramCache, launch: Launch, label: TraceLabel) -> _Command:
    arguments = launch.tensor_args.items()
    memory_args = [(index, name) for index, name in arguments if not name.endswith(OFFSET)]
    offset_args = [(index, name.removesuffix(OFFSET)) for index, name in arguments if name.endswith(OFFSET)]
    with driver_call(f"set up {launch.entry}"):
        kernel = programs.create_kernel(launch)
    bound_offsets: dict[int, int | None] = dict.fromkeys(index for index, _ in offset_args)
    enqueue = make_enqueue_function(queue, kernel, launch.global_size, launch.local_size)
    return _Command(
        kernel, memory_args, offset_args, bound_offsets, enqueue, launch.global_size, launch.local_size, label
    )


def _bind_command(command: _Command, tensors: Mapping[str, Tensor]) -> _Command:
    """Set the arguments that `tensors` names, and return the command without them."""
    with driver_call("set a kernel's arguments"):
        for index, name in command.memory_args:
            if name in tensors:
                command.kernel.set_arg(index, tensors[name].memory)  # type: ignore[arg-type]
        for index, name in command.offset_args:
            if name in tensors:
                command.kernel.set_arg(index, np.int64(tensors[name].offset))
    return replace(
        command,
        memory_args=[(index, name) for index, name in command.memory_args if name not in tensors],
        offset_args=[(index, name) for index, name in command.offset_args if name not in tensors],
    )
