"""No portable kernel reads or writes out of bounds, or has a data race."""

import os
from fnmatch import fnmatch

import pytest

import clselect as cs
from clselect.testing import sanitize_kernel
from helpers import IS_EXHAUSTIVE

BUDGET = int(os.environ.get("CLSELECT_TEST_BUDGET", "4"))
# By default, reference kernels are left out, and so are those whose OpenCL source another kernel runs too.
OPTIONAL_PATTERNS = (
    "*.reference", "avg_pool.[bgs]*", "gemm.?pu_packed", "gemm.?pu_direct", "conv.winograd_2x2", "conv.im2col_gemm",
    "conv.padded", "conv.direct", "conv.cpu_fft", "conv_transpose.?pu_tiled", "normalization.*",
)  # fmt: skip
PORTABLE_KERNELS = [
    kernel
    for kernel in cs.kernels()
    if kernel.is_builtin and not kernel.key.device_features
    if IS_EXHAUSTIVE or not any(fnmatch(kernel.name, pattern) for pattern in OPTIONAL_PATTERNS)
]


@pytest.mark.parametrize("kernel", PORTABLE_KERNELS, ids=lambda kernel: kernel.name)
def test_portable_kernel_passes_oclgrind(kernel):
    if not any(device.platform == "Oclgrind" for device in cs.devices()):
        pytest.skip("Oclgrind is not installed")
    assert sanitize_kernel(kernel, budget=BUDGET).runs >= 4


def test_sanitize_kernel_runs_program_whose_optimized_form_oclgrind_cannot_load():
    layer = cs.Conv(
        input=(2, 4, 5, 16),
        weights=(1, 16, 2, 2),
        padding=((2, 1), (1, 0)),
        layout="NHWC",
        dtype="int8",
        weight_dtype="uint8",
        out_dtype="float32",
        quant=cs.Calibrated(x_factor=1, w_factor=1, y_factor=1),
    )
    assert sanitize_kernel("conv.imad_b_fs_yx_fsv4", layers=[layer], budget=1).runs
