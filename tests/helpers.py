"""Kernels, layers and devices that several tests use."""

import os
import subprocess
import sys
import textwrap
from functools import cache
from pathlib import Path

import numpy as np

import clselect as cs
from clselect.testing import Expectation, sample_operands
from clselect_runtime.devices import open_device

IS_EXHAUSTIVE = os.environ.get("CLSELECT_TEST_EXHAUSTIVE") == "1"
"""Whether to run every case of the tests that otherwise run a sample, because each case costs a compilation."""
ROOT = Path(__file__).parents[1]
HOPPER = cs.profiles()["nvidia-h200"]
AMPERE = HOPPER.model_copy(update={"features": HOPPER.features - {"wgmma"}, "static_local_memory": 99 << 10})
PLAIN_GPU = cs.DeviceInfo(name="plain", kind="gpu", compute_units=40, global_memory=16 << 30, max_allocation=4 << 30)
CPU_VECTOR_WIDTHS = {"neon": 4, "avx2": 8, "avx512": 16}

POINTWISE_SOURCE = """
kernel void pointwise(global const float *x, global const float *w, global float *y) {
  const int pixel = get_global_id(0), k = get_global_id(1), n = get_global_id(2);
  float sum = 0;
  for (int c = 0; c < C; c++) sum += x[(n * C + c) * HW + pixel] * w[k * C + c];
  y[(n * K + k) * HW + pixel] = sum;
}
"""


class Pointwise:
    """A third-party kernel that uses none of the shared headers."""

    def __init__(self, name="acme.pointwise", priority=1, source=POINTWISE_SOURCE, **key):
        self.name, self.priority_value, self.source, self.key = name, priority, source, key

    @cs.hookimpl
    def supported_key(self):
        return cs.ParamsKey(
            **{"op": "conv", "dtypes": {"float32"}, "layouts": {"NCHW"}, "features": {"batch"}} | self.key
        )

    @cs.hookimpl
    def validate(self, layer, device):
        return None if layer.window == (1, 1) else "needs a 1x1 window"

    @cs.hookimpl
    def priority(self):
        return self.priority_value

    @cs.hookimpl
    def dispatch_data(self, layer):
        n, k, h, w = layer.output
        defines = {"C": layer.input[1], "K": k, "HW": h * w}
        launch = cs.Launch(
            source=self.source, entry="pointwise", defines=defines, args=("x", "w", "y"), global_size=(h * w, k, n)
        )
        return cs.DispatchData(launches=[launch])


POINTWISE_LAYER = cs.Conv(input=(2, 5, 4, 6), weights=(3, 5, 1, 1))


def generate_normal(*shape, seed=0, dtype="float32"):
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)


@cache
def simulate_cpu(architecture):
    """Return this CPU with the `DeviceInfo` of `architecture`, so that any host tests every vector width."""
    host_device = open_device()
    if architecture == host_device.info.architecture:
        return host_device
    overrides = {
        "architecture": architecture,
        "vector_width": CPU_VECTOR_WIDTHS[architecture],
        "features": host_device.info.features - {"vnni"},
    }
    return host_device.with_info(host_device.info.model_copy(update=overrides))


def find_candidate(explanation, name):
    return next(candidate for candidate in explanation.candidates if candidate.kernel == name)


def list_valid_kernels(layer):
    return [candidate.kernel for candidate in cs.explain(layer).candidates if candidate.status != "rejected"]


def run_layer(layer, operands, kernel=None):
    """Plan and run `layer`, and return its results by operand name."""
    plan = cs.plan(layer, *(operands[name] for name in ("w", "bias") if name in operands), kernel=kernel)
    results = plan(operands["x"], **{name: operands[name] for name in ("c", "residual") if name in operands})
    return dict(zip(layer.output_names, results if isinstance(results, tuple) else [results], strict=True))


def assert_matches_reference(layer, operands=None, kernel=None):
    operands = operands or sample_operands(layer)
    assert Expectation(layer, operands).find_mismatch(run_layer(layer, operands, kernel)) is None


def run_python(code, check=True, **environment):
    """Run `code` in a new interpreter."""
    process = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(code)],
        capture_output=True,
        text=True,
        timeout=240,
        env={name: str(value) for name, value in (os.environ | environment).items() if value is not None},
    )
    assert not (check and process.returncode), process.stderr
    return process
