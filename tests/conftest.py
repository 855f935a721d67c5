"""The tests run on the default device. PYOPENCL_CTX selects another device."""

import os
import tempfile

import pytest

os.environ.setdefault("CLSELECT_CACHE_DIR", tempfile.mkdtemp(prefix="clselect-tests-"))

import clselect as cs


@pytest.fixture(scope="session")
def device():
    return cs.device_info()


@pytest.fixture
def register_kernels():
    """Return a function that registers kernels for the duration of one test."""
    original_kernels = {kernel.name: kernel for kernel in cs.kernels()}
    yield lambda *kernels: [cs.register(kernel) for kernel in kernels]
    for kernel in cs.kernels():
        if kernel.name not in original_kernels:
            cs.unregister(kernel.name)
