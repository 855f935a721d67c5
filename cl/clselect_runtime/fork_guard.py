"""Detection of a fork after OpenCL was loaded. A driver call in such a child process would hang."""

import os
import sys

from clselect_runtime.errors import DeviceError

_is_unsafe_fork = False


def _record_fork() -> None:
    global _is_unsafe_fork
    _is_unsafe_fork = "pyopencl" in sys.modules  # The parent may have used pyopencl directly.


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_record_fork)


def raise_if_forked() -> None:
    """Raise DeviceError if this process was forked after its parent imported pyopencl."""
    if _is_unsafe_fork:
        raise DeviceError(
            "OpenCL cannot be used in a process that was forked after its parent loaded pyopencl. "
            "Start workers with spawn: multiprocessing.get_context('spawn')"
        )
