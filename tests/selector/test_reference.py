"""The numpy reference against PyTorch, ONNX Runtime and the definitions. All kernels are checked against it."""

from random import Random

import numpy as np
import onnxruntime
import pytest
import torch
import torch.nn.functional as F
from onnx import helper

import clselect as cs
from clselect.core.sampler import SamplingGoal
from clselect.testing import generate_layer, reference, sample_operands
from helpers import run_layer

ACTIVATIONS = {
    "relu": F.relu,
    "relu6": F.relu6,
    "sigmoid": F.sigmoid,
    "tanh": F.tanh,
    "silu": F.silu,
    "gelu": F.gelu,
    "hardswish": F.hardswish,
}


def generate_layers(op, count, dtypes=("float32",), **fields):
    key = cs.ParamsKey(op, dtypes=dtypes, layouts={"NCHW"}, **{"ranks": (1, 2, 3), "dilation": True} | fields)
    random, layers = Random(op), []
    while len(layers) < count:
        layers += filter(None, [generate_layer(key, random, SamplingGoal(feature_probability=0.6))])
    return [layer.replace(precision="exact") for layer in layers]


def flatten_padding(layer):
    return [side for pair in reversed(layer.padding) for side in pair]


def compute_pytorch_conv(layer, tensors):
    conv = getattr(F, f"conv{layer.rank}d")
    y = conv(
        F.pad(tensors["x"], flatten_padding(layer)),
        tensors["w"],
        tensors.get("bias"),
        layer.stride,
        0,
        layer.dilation,
        layer.groups,
    )
    y, activation = y + tensors.get("residual", 0), layer.activation
    if isinstance(activation, cs.Clamp):
        return {"y": y.clamp(activation.low, activation.high)}
    if isinstance(activation, cs.PReLU | cs.LeakyReLU):
        return {"y": F.prelu(y, torch.tensor(getattr(activation, "slopes", None) or [activation.slope], dtype=y.dtype))}
    return {"y": ACTIVATIONS.get(activation, lambda y: y)(y)}


def compute_pytorch_pool(layer, tensors):
    pool, padding = getattr(F, f"{layer.op}{layer.rank}d"), [pad_begin for pad_begin, _ in layer.padding]
    if layer.op == "avg_pool":
        return {"y": pool(tensors["x"], layer.window, layer.stride, padding, layer.ceil_mode, layer.count_include_pad)}
    y, indices = pool(
        tensors["x"], layer.window, layer.stride, padding, layer.dilation, layer.ceil_mode, return_indices=True
    )
    return {"y": y, "indices": indices}


def compute_pytorch_im2col(layer, tensors):
    patches = F.unfold(
        F.pad(tensors["x"], flatten_padding(layer), value=layer.pad_value),
        layer.window,
        layer.dilation,
        0,
        layer.stride,
    )
    return {"y": patches.unflatten(1, (layer.groups, -1)).transpose(-1, -2).reshape(layer.output)}


def compute_pytorch_gemm(layer, tensors):
    a, b = tensors["x"].mT if layer.trans_a else tensors["x"], tensors["w"].mT if layer.trans_b else tensors["w"]
    return {"y": (layer.alpha * a @ b + layer.beta * tensors.get("c", 0)).reshape(layer.output)}


def restrict_to_pytorch_pools(layers, **options):
    """Restrict `layers` to symmetric padding of at most half a window, and inputs no smaller than the window."""
    supported = (layer for layer in layers if all(np.less_equal(layer.span, layer.spatial)))
    return [
        layer.replace(padding=[min(p[0], w // 2) for p, w in zip(layer.padding, layer.window, strict=True)], **options)
        for layer in supported
    ]


WINDOW_FEATURES = {"batch", "stride", "padding"}
CASES = {
    "conv": (
        compute_pytorch_conv,
        generate_layers(
            "conv",
            60,
            features=WINDOW_FEATURES | {"groups", "depthwise", "depth_multiplier", "bias", "residual"},
            activations=cs.ACTIVATIONS,
        ),
    ),
    "max_pool": (
        compute_pytorch_pool,
        restrict_to_pytorch_pools(
            generate_layers("max_pool", 50, features=WINDOW_FEATURES | {"ceil_mode"}), indices="plane"
        ),
    ),
    "avg_pool": (
        compute_pytorch_pool,
        restrict_to_pytorch_pools(
            generate_layers(
                "avg_pool", 50, features=WINDOW_FEATURES | {"ceil_mode", "count_include_pad"}, dilation=False
            ),
            pad_value=0,
        ),
    ),
    "im2col": (
        compute_pytorch_im2col,
        generate_layers("im2col", 30, features=WINDOW_FEATURES | {"groups", "pad_value"}, ranks=(2,)),
    ),
    "gemm": (
        compute_pytorch_gemm,
        generate_layers("gemm", 40, features={"batch", "broadcast", "trans_a", "trans_b", "alpha", "c", "depth"}),
    ),
}


@pytest.mark.parametrize("op", CASES)
def test_reference_and_selected_kernel_match_pytorch(op):
    compute_expected, layers = CASES[op]
    for index, layer in enumerate(layers):
        operands = sample_operands(layer)
        expected = compute_expected(layer, {name: torch.from_numpy(array).double() for name, array in operands.items()})
        for name, actual in reference(layer, operands).items():
            np.testing.assert_allclose(actual, expected[name], atol=1e-12, err_msg=str(layer))
        for name, actual in run_layer(layer, operands).items() if index < 5 else ():
            np.testing.assert_allclose(actual, expected[name], atol=2e-5, err_msg=str(layer))


def compute_onnx_runtime_conv(layer, operands):
    quant, (pad_begin, pad_end) = layer.quant, zip(*layer.padding, strict=True)
    values = {
        **operands,
        "x_zero": np.array(quant.x_zero, layer.dtype),
        "w_zero": np.array(quant.w_zero, layer.weight_dtype),
    }
    names = ["x", "w", "x_zero", "w_zero"]
    if quant.y_scale:
        values |= {name: np.array(getattr(quant, name), np.float32) for name in ("x_scale", "w_scale", "y_scale")}
        values["y_zero"] = np.array(quant.y_zero, layer.out_dtype)
        names = ["x", "x_scale", "x_zero", "w", "w_scale", "w_zero", "y_scale", "y_zero"]
        if layer.bias:
            names.append("bias")
    geometry = {
        "strides": layer.stride,
        "pads": pad_begin + pad_end,
        "dilations": layer.dilation,
        "group": layer.groups,
    }
    node = helper.make_node("QLinearConv" if quant.y_scale else "ConvInteger", names, ["y"], **geometry)
    inputs = [helper.make_tensor_value_info(n, helper.np_dtype_to_tensor_dtype(values[n].dtype), None) for n in names]
    graph = helper.make_graph([node], "layer", inputs, [helper.make_empty_tensor_value_info("y")])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8)
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, {name: values[name] for name in names})[0]


@pytest.mark.parametrize(("dtype", "scaled"), [("uint8", True), ("int8", True), ("uint8", False)])
def test_affine_conv_matches_onnx_runtime(dtype, scaled):
    """Use small int8 weights, because ONNX Runtime's products can saturate on AVX2."""
    features = WINDOW_FEATURES | {"groups", "depthwise"} | ({"bias"} if scaled else set())
    for index, layer in enumerate(
        generate_layers("conv", 25, {dtype}, features=features, quantization={"affine"}, ranks=(2,))
    ):
        # ONNX Runtime supports only a per-tensor weight zero point.
        quant = vars(layer.quant) | {"w_zero": int(np.ravel(layer.quant.w_zero)[0])}
        field_names = ["x_zero", "w_zero"]
        if scaled:
            field_names += ["x_scale", "w_scale", "y_scale", "y_zero"]
        layer = layer.replace(quant=cs.Affine(**{name: quant[name] for name in field_names}), out_dtype=None)
        operands = sample_operands(layer)
        operands["w"] //= 2 if dtype == "int8" else 1
        expected = compute_onnx_runtime_conv(layer, operands)
        np.testing.assert_array_equal(reference(layer, operands)["y"], expected, str(layer))
        if index < 4:
            np.testing.assert_array_equal(run_layer(layer, operands)["y"], expected, str(layer))
