"""Runs the cases of a check in a child process, so that a crash or a hang is attributed to a case.

Hooks run in the caller's process. The child receives only layers and schedules, so a kernel need not be picklable.
"""

import os
import pickle
import signal
import subprocess
import sys
import threading
import traceback
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from multiprocessing.connection import Connection, Pipe
from typing import NamedTuple

import cloudpickle

from clselect.core.operator import Operator
from clselect.plugin.operator_registry import get_operator, register_operator
from clselect.selection.schedule import Schedule
from clselect.testing.runner import CASES_PER_BUILD, Failure, ScheduledLayer, Stage, find_first_failure
from clselect_runtime.device_info import DeviceInfo
from clselect_runtime.devices import open_device
from clselect_runtime.errors import DeviceError
from clselect_runtime.subprocess_environment import make_child_environment

_EXIT_TIMEOUT_SECONDS = 10
_ISOLATION_HINT = "Pass isolate=False to run it in this process"


class _Request(NamedTuple):
    """The arguments of the child process. It needs `operators`, which may not come from entry points."""

    operators: list[Operator]
    runs: list[ScheduledLayer]
    device: DeviceInfo
    seed: int
    precompiles: bool


class _Progress(NamedTuple):
    """The message that the child sends before each stage. Its last message is a Failure, an exception or None."""

    stage: Stage
    run_index: int


def find_first_failure_in_child(
    runs: Sequence[ScheduledLayer], device: DeviceInfo, seed: int, timeout: float
) -> Failure | None:
    """Return what `find_first_failure` does, or the run that crashes the process or exceeds `timeout` seconds.

    Raises:
        TypeError: If a layer or its operator cannot be pickled.
        DeviceError: If the child process exits before its first run.
    """
    portable_runs = [ScheduledLayer(layer, _remove_kernels(schedule)) for layer, schedule in runs]
    operators = [get_operator(op) for op in {run.layer.op for run in runs}]
    return _run_child_process(_Request(operators, portable_runs, device, seed, precompiles=True), timeout)


def _remove_kernels(schedule: Schedule) -> Schedule:
    return replace(
        schedule,
        prepare=[replace(step, kernel=None) for step in schedule.prepare],
        launches=[replace(step, kernel=None) for step in schedule.launches],
        single_use=None,
    )


def _run_child_process(request: _Request, timeout: float) -> Failure | None:
    try:
        payload = cloudpickle.dumps(request)  # pickle rejects lambdas, which operators often have.
    except (pickle.PicklingError, TypeError) as error:
        raise TypeError(f"the check cannot be pickled for a child process: {error}. {_ISOLATION_HINT}") from error
    connection, child_connection = Pipe()
    with child_connection:
        descriptor = child_connection.fileno()
        process = subprocess.Popen(
            [sys.executable, "-c", f"from {__name__} import serve_request; serve_request({descriptor})"],
            env=make_child_environment(),
            stdin=subprocess.DEVNULL,
            pass_fds=[descriptor],
        )
    progress: _Progress | None = None
    try:
        connection.send_bytes(payload)
        while connection.poll(_get_stage_timeout(progress, timeout)):
            message: _Progress | Failure | Exception | None = pickle.loads(connection.recv_bytes())
            if not isinstance(message, _Progress):
                with suppress(subprocess.TimeoutExpired):
                    process.wait(_EXIT_TIMEOUT_SECONDS)  # An orderly exit flushes the output of printf.
                if isinstance(message, Exception):
                    raise message
                return message
            progress = message
        reason = f"it did not finish within the timeout of {timeout:g} s"
    except (EOFError, ConnectionError):
        reason = _describe_exit(process.wait())
    finally:
        process.kill()
        process.wait()
        connection.close()
    if progress is None:
        raise DeviceError(f"the check did not start in a child process: {reason}. {_ISOLATION_HINT}")
    if progress.stage == "precompile":  # Build one program at a time, to find the one that the compiler fails on.
        return _run_child_process(request._replace(precompiles=False), timeout)
    return Failure(progress.run_index, reason)


def _get_stage_timeout(progress: _Progress | None, timeout: float) -> float | None:
    """Return the timeout of the current stage. Startup and the numpy reference have none."""
    if progress is None or progress.stage == "verify" or timeout == float("inf"):
        return None
    return timeout * CASES_PER_BUILD if progress.stage == "precompile" else timeout


def _describe_exit(status: int) -> str:
    if status < 0:
        return f"it crashed the process with signal {-status} ({signal.strsignal(-status)})"
    return f"it exited the process with status {status}"


def serve_request(descriptor: int) -> None:
    """Run the request that arrives on the connection `descriptor`. This is the main function of the child process."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent handles Ctrl-C, and kills this process.
    os.set_inheritable(descriptor, False)
    connection = Connection(descriptor)
    request: _Request = pickle.loads(connection.recv_bytes())
    threading.Thread(target=_exit_with_parent, args=[connection], daemon=True).start()
    for operator in request.operators:
        register_operator(operator)

    def send_progress(stage: Stage, run_index: int) -> None:
        connection.send(_Progress(stage, run_index))

    response: Failure | Exception | None
    try:
        device = open_device(request.device).with_info(request.device)
        response = find_first_failure(
            request.runs, device, request.seed, precompiles=request.precompiles, on_stage=send_progress
        )
    except Exception as error:
        error.add_note(f"In the child process:\n{traceback.format_exc()}")
        response = error
    connection.send_bytes(cloudpickle.dumps(response))


def _exit_with_parent(connection: Connection) -> None:
    """Exit once the parent closes `connection`, so that a kernel that hangs does not outlive a killed parent."""
    connection.poll(None)
    os._exit(1)
