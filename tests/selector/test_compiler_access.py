"""Build options, scalar arguments, required extensions and build information."""

import math
import pickle

import numpy as np
import pytest

import clselect as cs
from clselect.selection.context import capture_context
from clselect.selection.tuning_digests import compute_candidates_digest
from clselect.selection.tuning_lookup import list_candidates
from clselect_runtime.devices import open_device
from helpers import POINTWISE_LAYER, Pointwise, find_candidate, generate_normal

SOURCE = """
#include "clselect/items.h"
#warning deliberate warning
kernel void fill(global float *y, int value) {
  FOR_EACH_ITEM(index) { y[index] = value * FACTOR; }
}
"""
X, W = generate_normal(2, 5, 4, 6), generate_normal(3, 5, 1, 1)
SEVEN = np.int32(7)


class Fill(Pointwise):
    def __init__(self, scalar_name="row_offset", value=SEVEN, options=("-DFACTOR=2",), args=None, **key):
        super().__init__("acme.fill", -1, **key)
        self.fields = {"args": args or ("y", scalar_name), "scalars": {scalar_name: value}, "build_options": options}

    @cs.hookimpl
    def dispatch_data(self, layer, device):
        count = math.prod(layer.output)
        launch = cs.launch_items(count, device, source=SOURCE, entry="fill", defines={}, **self.fields)
        return cs.DispatchData(launches=[launch])


class Outer(Pointwise):
    """Runs acme.fill into the buffer "value", and copies that to the result."""

    @cs.hookimpl
    def dispatch_data(self, layer, device):
        spec = layer.operands["y"]
        launches = [
            cs.SubLayer(layer, {"x": "x", "w": "w", "y": "value"}, "acme.fill"),
            cs.copy_launch("value", spec, "y", spec, device),
        ]
        return cs.DispatchData(launches=launches, buffers={"value": cs.Buffer(spec.size)})


@pytest.mark.parametrize(("value", "factor"), [(7, 2), (8, 2), (7, 3)])
def test_scalars_and_build_options_reach_the_kernel_and_its_pickle(register_kernels, value, factor):
    register_kernels(Fill(value=np.int32(value), options=[f"-DFACTOR={factor}"]))
    plan = cs.plan(POINTWISE_LAYER, W, kernel="acme.fill")
    np.testing.assert_array_equal(plan(X), value * factor)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(plan))(X), value * factor)


def test_sub_layer_scalar_may_have_the_name_of_an_outer_buffer(register_kernels):
    register_kernels(Fill("value"), Outer())
    np.testing.assert_array_equal(cs.plan(POINTWISE_LAYER, W, kernel="acme.pointwise")(X), 14)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"value": 7}, "must be a numpy number"),
        ({"args": ("y",)}, "must be named in args"),
        ({"options": "-w"}, "build_options must be a sequence"),
        ({"scalar_name": "x"}, "names of tensor arguments"),
        ({"value": np.int64(7)}, "int64"),
        ({"options": ["-DFACTOR=2", "-Werror"]}, "deliberate warning"),
    ],
)
def test_invalid_launch_fields_are_reported(register_kernels, options, message):
    register_kernels(Fill(**options))
    with pytest.raises(cs.Error, match=message):
        cs.plan(POINTWISE_LAYER, W, kernel="acme.fill")


@pytest.mark.parametrize(
    ("options", "message"),
    [({"value": np.float32(7)}, "takes value as int32"), ({"args": ("row_offset", "y")}, "takes the pointer y")],
)
def test_argument_kind_check_covers_scalars(register_kernels, device, options, message):
    if not device.is_cpu:
        pytest.skip("argument kinds are checked only on a CPU")
    register_kernels(Fill(**options))
    with pytest.raises(cs.DeviceError, match=message):
        cs.plan(POINTWISE_LAYER, W, kernel="acme.fill")


@pytest.mark.parametrize("change", [{"value": np.int32(8)}, {"options": ["-DFACTOR=3"]}])
def test_tuning_digest_covers_scalars_and_build_options(register_kernels, device, change):
    def compute_digest(kernel):
        register_kernels(kernel)
        digest = compute_candidates_digest(list_candidates(POINTWISE_LAYER, capture_context(device)), device)
        cs.unregister(kernel.name)
        return digest

    assert compute_digest(Fill()) == compute_digest(Fill()) != compute_digest(Fill(**change))


def test_build_info_has_warnings_for_a_cached_binary(register_kernels, device):
    register_kernels(Fill())
    cs.plan(POINTWISE_LAYER, W)
    uncached_device = open_device().with_info(device)
    (info,) = cs.plan(POINTWISE_LAYER, W, device=uncached_device).get_build_info()
    assert (info.entry, info.local_bytes) == ("fill", 0)
    assert "deliberate warning" in info.log
    assert info.binary
    assert info.max_work_group_size >= 1


def test_key_rejects_a_device_without_its_extensions(register_kernels, device):
    register_kernels(Fill(extensions={"cl_acme_magic"}))
    assert find_candidate(cs.explain(POINTWISE_LAYER), "acme.fill").reason == "needs a device with cl_acme_magic"
    capable_device = device.model_copy(update={"extensions": frozenset({"cl_acme_magic"})})
    assert cs.select(POINTWISE_LAYER, device=capable_device).kernel == "acme.fill"
