"""Networks in bfloat16, against ONNX Runtime in float32."""

import numpy as np
import pytest
from ml_dtypes import bfloat16

import clselect as cs
from helpers import generate_normal
from onnx_models import assert_matches_onnx_runtime, parse_model, run_onnx_runtime

TOLERANCE = 2e-2
X = generate_normal(1, 4, 6, 6).astype(bfloat16)


def make_model(model_type, numpy_dtype):
    """Return a model with folded constants, a fused convolution, padding, pooling, a GEMM and a softmax."""
    shapes = {"w": (8, 4, 3, 3), "gamma": (8,), "beta": (8,), "mean": (8,), "scale": (8, 1, 1), "fc": (5, 8)}
    constants = {name: generate_normal(*shape, seed=len(name)) / 4 for name, shape in shapes.items()}
    constants |= {"variance": np.linspace(0.5, 2, 8), "low": np.array(-1), "high": np.array(3)}
    return parse_model(
        f"""g ({model_type}[1,4,6,6] x) => ({model_type}[1,8,3,3] features, {model_type}[1,5] y) {{
            padded = Pad(x, pads, low)
            c = Conv(padded, w)
            n = BatchNormalization(c, gamma, beta, mean, variance)
            r = Clip(n, low, high)
            doubled = Add(scale, scale)
            m = Mul(r, doubled)
            p = MaxPool<kernel_shape=[2,2], strides=[2,2]>(m)
            features = PRelu(p, scale)
            a = GlobalAveragePool(features)
            f = Flatten(a)
            g = Gemm<transB=1>(f, fc)
            y = Softmax(g)
        }}""",
        opset=22,
        pads=np.array([0, 0, 1, 1, 0, 0, 1, 1]),
        **{name: array.astype(bfloat16).astype(numpy_dtype) for name, array in constants.items()},
    )


def test_load_onnx_runs_float32_model_in_bfloat16():
    model, x = make_model("float", np.float32), X.astype(np.float32)
    network = assert_matches_onnx_runtime(model, {"x": x}, TOLERANCE, dtype="bfloat16")
    assert {layer.dtype for layer in network.layers()} == {"bfloat16"}
    np.testing.assert_array_equal(network.run({"x": X})[1], network.run({"x": x})[1], strict=True)


def test_load_onnx_runs_bfloat16_model():
    expected_outputs = run_onnx_runtime(make_model("float", np.float32), {"x": X.astype(np.float32)})
    outputs = cs.load_onnx(make_model("bfloat16", bfloat16)).run({"x": X})
    for actual, expected in zip(outputs, expected_outputs, strict=True):
        assert actual.dtype == bfloat16
        np.testing.assert_allclose(actual.astype(np.float32), expected, atol=TOLERANCE)


def test_bfloat16_network_rejects_float16_input():
    network = cs.load_onnx(make_model("float", np.float32), dtype="bfloat16")
    with pytest.raises(TypeError, match="must be float32, got float16"):
        network.run({"x": X.astype(np.float16)})
