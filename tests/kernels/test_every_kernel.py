"""Every built-in kernel against the numpy reference. CLSELECT_TEST_BUDGET sets the run count above the minimum."""

import os

import pytest

import clselect as cs
from clselect.testing import check_kernel

BUDGET = int(os.environ.get("CLSELECT_TEST_BUDGET", "8"))
BUILTIN_KERNELS = [kernel for kernel in cs.kernels() if kernel.package == "clselect"]


def skip_if_unsupported(kernel, device):
    if set(kernel.key.device_features) - device.features or (".cpu_" in kernel.name and not device.is_cpu):
        pytest.skip(f"{kernel.name} does not run on {device}")


@pytest.mark.parametrize("kernel", BUILTIN_KERNELS, ids=lambda kernel: kernel.name)
def test_builtin_kernel_passes_check_kernel(kernel, device):
    skip_if_unsupported(kernel, device)
    assert check_kernel(kernel, budget=BUDGET).runs >= 4
