"""Device lookup, program source generation and buffer reuse."""

import numpy as np
import pytest

import clselect as cs
from clselect_runtime.preprocessor import make_program_source, remap_log_locations
from helpers import run_python

GEMM_SCRIPT = "import numpy as np, clselect as cs; print(cs.gemm(np.ones((2, 3)), np.ones((3, 2)))[0, 0])"


def test_device_lookup_accepts_description_kind_and_name(device):
    assert device in cs.devices()
    assert cs.device_info(device.kind).kind == device.kind
    assert cs.device_info(device.platform.upper()).platform == device.platform
    assert cs.to_device([1.0], device=device).device.info == device
    with pytest.raises(cs.DeviceError, match="This machine has"):
        cs.device_info("no such device")


def test_missing_driver_error_names_package():
    code = "import pyopencl as cl; cl.get_platforms = lambda: []\n" + GEMM_SCRIPT
    assert "pocl-opencl-icd" in run_python(code, check=False, PYOPENCL_CTX=None).stderr


def test_program_source_formats_defines_as_literals(device):
    defines = {"A": -1, "B": 0.5, "C": (1, True), "D": -np.inf}
    text = make_program_source(cs.Launch(source="", entry="k", args=(), global_size=(1,), defines=defines), device)
    assert text.startswith("#define A (-1)\n#define B (0.5f)\n#define C 1, 1\n#define D (-INFINITY)\n")


def test_remap_log_locations_applies_line_directives(device):
    source = '#include "clselect/items.h"\n\noops;'
    text = make_program_source(cs.Launch(source=source, entry="k", args=(), global_size=(1,)), device)
    assert remap_log_locations(f"<kernel>:{len(text.splitlines())}:1: error", text) == "<source>:3:1: error"


def test_plan_reuses_pooled_scratch_and_outputs():
    x = cs.to_device(np.ones((1, 8, 30, 30), np.float32))
    plan = cs.plan(cs.Conv(input=x.shape, weights=(8, 8, 3, 3)), np.ones((8, 8, 3, 3)), kernel="conv.im2col_gemm")
    plan(x)
    pooled_bytes = x.device.pooled_bytes
    for _ in range(200):
        plan(x)
    assert x.device.pooled_bytes == pooled_bytes
