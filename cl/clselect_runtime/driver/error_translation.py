"""Translation of pyopencl's exceptions to DeviceError."""

import pyopencl as cl

from clselect_runtime.errors import DeviceError
from clselect_runtime.fork_guard import raise_if_forked


def format_driver_failure(action: str, detail: object, *, is_out_of_memory: bool) -> str:
    """Return the message for a failed `action`, such as "read a tensor", with the driver's `detail`."""
    cause = "the device is out of memory" if is_out_of_memory else "the driver returned an error"
    return f"cannot {action}: {cause} ({detail})"


def make_device_error(action: str, error: Exception) -> DeviceError:
    """Return the DeviceError for an `error` that occurred during `action`."""
    is_out_of_memory = isinstance(error, cl.MemoryError | MemoryError)
    return DeviceError(format_driver_failure(action, error, is_out_of_memory=is_out_of_memory))


class driver_call:
    """A context manager that rejects a forked process, and translates pyopencl's exceptions during `action`.

    It is a class because `contextlib.contextmanager` has three times the overhead.
    """

    def __init__(self, action: str) -> None:
        self._action = action

    def __enter__(self) -> None:
        raise_if_forked()

    def __exit__(self, error_type: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, cl.Error):
            raise make_device_error(self._action, error) from None
