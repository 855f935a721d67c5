"""check_kernel passes a correct kernel, and detects injected bugs."""

from dataclasses import replace

import numpy as np
import pytest

import clselect as cs
from clselect.testing import ConformanceError, check_kernel
from helpers import POINTWISE_LAYER, POINTWISE_SOURCE, Pointwise

IGNORES_DILATION_SOURCE = """
#include "clselect/epilogue.h"
kernel void direct(INPUT(X, x), global const float *w, OUTPUT(Y, y)) {
  const int ow = get_global_id(0), oh = get_global_id(1), k = get_global_id(2);
  float sum = 0;
  for (int c = 0; c < X_C; c++) for (int i = 0; i < WINDOW_H; i++) for (int j = 0; j < WINDOW_W; j++)
    sum += LOAD(X, x, INDEX(X, 0, c, 0, oh + i, ow + j)) * w[((k * X_C + c) * WINDOW_H + i) * WINDOW_W + j];
  STORE(Y, y, INDEX(Y, 0, k, 0, oh, ow), sum);
}
"""


class IgnoresDilation(Pointwise):
    @cs.hookimpl
    def validate(self):
        return None

    @cs.hookimpl
    def dispatch_data(self, layer):
        args = ("x", "x_offset", "w", "y", "y_offset")
        return cs.DispatchData(
            launches=[
                cs.Launch(source=IGNORES_DILATION_SOURCE, entry="direct", args=args, global_size=layer.output[:0:-1])
            ]
        )


def test_check_kernel_passes_correct_kernel_deterministically():
    report = check_kernel(Pointwise(), budget=8)
    assert report.runs >= 4
    assert report == check_kernel(Pointwise(), budget=8, isolate=False)


def test_check_kernel_detects_ignored_dilation():
    assert check_kernel(IgnoresDilation(features=()), budget=4, isolate=False).runs
    with pytest.raises(ConformanceError, match="are wrong") as error:
        check_kernel(IgnoresDilation(features=(), dilation=True), budget=0, isolate=False)
    assert max(error.value.layer.dilation) > 1


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("= sum;", "= sum; if (!pixel && !k && !n) y[get_global_size(2) * K * HW] = 0;", "writes outside its results"),
        ("= sum;", "= sum; y[-1] = 0;", "at element offset -1"),
        ("= sum;", "= sum; if (!pixel) ((global float *)w)[0] = 9;", "to w at element"),
        ("y[(n", "if (pixel < 256) y[(n", "are wrong"),
        ("= sum;", "= sum + 0 * x[-1];", "got nan"),
        ("= sum;", "= fmax(sum, -FLT_MAX);", "with NaN and infinities in x"),
        ("= sum;", "= sum * 1.00001f;", "are wrong|relative error"),
    ],
    ids=[
        "write_past_end",
        "write_before_start",
        "write_to_constant",
        "first_tile_only",
        "read_before_start",
        "dropped_nan",
        "imprecise",
    ],
)
def test_check_kernel_detects_injected_bug(old, new, message):
    with pytest.raises(ConformanceError, match=message):
        check_kernel(Pointwise(source=POINTWISE_SOURCE.replace(old, new)), budget=0, isolate=False)


def test_check_kernel_covers_exact_precision_when_generated_layers_are_fast(monkeypatch):
    fast_layer = POINTWISE_LAYER.replace(precision="fast")
    monkeypatch.setattr("clselect.testing.coverage.generate_layer", lambda *arguments: fast_layer)
    kernel = Pointwise(source=POINTWISE_SOURCE.replace("= sum;", "= fmax(sum, -FLT_MAX);"))
    with pytest.raises(ConformanceError, match="with NaN and infinities in x"):
        check_kernel(kernel, budget=0, isolate=False)


def test_check_kernel_reports_smallest_failing_layer():
    smallest_layer = cs.Conv(input=(1, 1, 1, 1), weights=(1, 1, 1, 1))
    with pytest.raises(ConformanceError) as error:
        check_kernel(
            Pointwise(source=POINTWISE_SOURCE.replace("= sum;", "= -sum;")),
            layers=[smallest_layer],
            budget=0,
            isolate=False,
        )
    assert error.value.layer == smallest_layer


def test_check_kernel_rejects_uncovered_feature_or_config():
    class NeverBatched(Pointwise):
        @cs.hookimpl
        def validate(self, layer):
            return "needs one image and a 1x1 window" if layer.batch > 1 or layer.tap_count > 1 else None

    class Oversized(Pointwise):
        @cs.hookimpl
        def configs(self):
            return [0, 1 << 40]

        @cs.hookimpl
        def dispatch_data(self, layer, config):
            (launch,) = super().dispatch_data(layer).launches
            return cs.DispatchData(launches=[cs.Launch(**vars(launch) | {"local_memory": config})])

    with pytest.raises(ConformanceError, match=r"never ran.*feature batch"):
        check_kernel(NeverBatched(), budget=0, isolate=False)
    with pytest.raises(ConformanceError, match=r"never ran.*config 1099511627776"):
        check_kernel(Oversized(), budget=0, isolate=False)


def test_check_kernel_runs_single_use_dispatch_data(register_kernels):
    class Doubles(Pointwise):
        @cs.hookimpl
        def dispatch_data(self, layer):
            doubled = Pointwise(source=POINTWISE_SOURCE.replace("= sum;", "= 2 * sum;")).dispatch_data(layer)
            return replace(super().dispatch_data(layer), single_use=doubled)

    register_kernels(Doubles())
    x, w = np.ones(POINTWISE_LAYER.input, np.float32), np.ones(POINTWISE_LAYER.weights, np.float32)
    assert (cs.plan(POINTWISE_LAYER, w)(x) == 5).all()
    assert (cs.conv(x, w) == 10).all()
    with pytest.raises(ConformanceError, match="are wrong"):
        check_kernel(Doubles(), budget=0, isolate=False)


def test_check_kernel_rejects_missing_device_feature(device):
    missing_feature = "vnni" if "wgmma" in device.features else "wgmma"
    with pytest.raises(ConformanceError, match=f"^acme.pointwise needs a device with {missing_feature}"):
        check_kernel(Pointwise(device_features={missing_feature}))
