"""check_kernel generates the values that real models use most."""

from random import Random

import numpy as np
import pytest

import clselect as cs
from clselect.plugin.kernel_registry import KERNEL_REGISTRY
from clselect.testing import check_kernel
from clselect.testing.generation import generate_layer

KEY = cs.ParamsKey(op="conv", dtypes={"int8"}, layouts={"NCHW"}, quantization={"affine"}, features={"stride", "bias"})


class SymmetricConv:
    name = "acme.symmetric"

    @cs.hookimpl
    def supported_key(self):
        return KEY

    @cs.hookimpl
    def validate(self, layer):
        quant = layer.quant
        return "zero points must be 0" if quant.x_zero or quant.y_zero or np.any(quant.w_zero) else None

    @cs.hookimpl
    def dispatch_data(self, layer, device):
        return KERNEL_REGISTRY.get_item("conv.reference").call_hook(
            "dispatch_data", layer=layer, device=device, config=None
        )


def test_check_kernel_passes_symmetric_int8_kernel():
    assert check_kernel(SymmetricConv(), budget=8).layers >= 4


@pytest.mark.parametrize(
    "has_common_value",
    [
        lambda layer: (layer.quant.x_zero, layer.quant.w_zero, layer.quant.y_zero) == (0, 0, 0),
        lambda layer: isinstance(layer.quant.w_scale, float),
        lambda layer: max(layer.stride) == 1,
        lambda layer: layer.channels % 16 == layer.out_channels % 16 == 0,
    ],
    ids=["zero_points", "per_tensor_scale", "unit_stride", "aligned_channels"],
)
def test_generate_layer_mixes_common_and_other_values(has_common_value):
    random = Random(0)
    layers = filter(None, (generate_layer(KEY, random) for _ in range(200)))
    assert 0.2 < np.mean([has_common_value(layer) for layer in layers]) < 0.95
