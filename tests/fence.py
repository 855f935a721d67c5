"""Guard pages around a CPU's guarded buffers, so that every out-of-bounds read crashes the process.

Poisoned guard zones detect only the reads that affect a result. Oclgrind checks the source, not the optimized code.
"""

import ctypes
import mmap

import numpy as np
import pyopencl as cl

from clselect.testing import guard_buffers
from clselect_runtime.driver.device import Device
from clselect_runtime.tensor import Tensor
from clselect_runtime.tensor_spec import FULL_ALIGNMENT, TensorSpec, round_up

_PROTECTED_BYTES = 16 << 20
_PROT_NONE = 0
_mprotect = ctypes.CDLL(None).mprotect
_mprotect.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int


def fence(monkeypatch, at_end: bool) -> None:
    """Start each buffer at a guard page or, with `at_end`, end it as close to one as its alignment allows."""

    def allocate_between_guard_pages(device, contents, _guard_bytes):
        accessible_bytes = round_up(contents.size, mmap.PAGESIZE)
        pages = np.frombuffer(mmap.mmap(-1, accessible_bytes + 2 * _PROTECTED_BYTES), np.uint8)
        for protected_offset in (0, _PROTECTED_BYTES + accessible_bytes):
            assert _mprotect(pages.ctypes.data + protected_offset, _PROTECTED_BYTES, _PROT_NONE) == 0
        offset = _PROTECTED_BYTES
        if at_end:
            offset += accessible_bytes - round_up(contents.size, FULL_ALIGNMENT)
        host_bytes = pages[offset : offset + contents.size]
        host_bytes[:] = contents
        memory = cl.Buffer(device.context, cl.mem_flags.READ_WRITE | cl.mem_flags.USE_HOST_PTR, hostbuf=host_bytes)
        return Tensor(device, memory, TensorSpec(contents.shape, "uint8")), memory

    monkeypatch.setattr(guard_buffers, "_GUARD_BYTES", 0)
    monkeypatch.setattr(Device, "allocate_guarded", allocate_between_guard_pages)
