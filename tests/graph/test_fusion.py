"""Fusion changes rounding, and nothing else."""

import numpy as np
import pytest

import clselect as cs
from onnx_models import assert_matches_onnx_runtime, explain_model, parse_model

X = np.linspace(-2, 2, 18, dtype=np.float32).reshape(1, 2, 3, 3)


@pytest.mark.parametrize("activation", ["Identity", "Relu", None])
@pytest.mark.parametrize(("model_type", "dtype"), [("float16", None), ("float", "float16")])
def test_half_batch_normalization_holds_statistics_in_float32(model_type, dtype, activation):
    """The second filter is zero, and its scale of 1e5 exceeds the range of float16."""
    numpy_dtype = np.float16 if model_type == "float16" else np.float32
    nodes = f"c = Conv(x, w)  a = {activation}(c)" if activation else "a = Conv(x, w)"
    model = parse_model(
        f"""g ({model_type}[1,2,3,3] x) => ({model_type}[1,2,3,3] y) {{
            {nodes}  y = BatchNormalization<epsilon=1e-10>(a, gamma, beta, mean, variance)
        }}""",
        w=np.array([[0.5, -0.25], [0, 0]], numpy_dtype).reshape(2, 2, 1, 1),
        gamma=np.float32([1, 1]),
        beta=np.float32([0.1, 0.5]),
        mean=np.float32([0.1, 0]),
        variance=np.float32([1, 0]),
    )
    assert_matches_onnx_runtime(model, {"x": X.astype(numpy_dtype)}, 2e-3, dtype=dtype)


@pytest.mark.parametrize(
    "nodes",
    [
        "c = Conv(x, w)  y = BatchNormalization<epsilon=1e-10>(c, one, one, zero, zero)",
        "c = Conv(x, w)  y = Mul(c, scale)",
        "y = Mul(scale, x)",
    ],
)
def test_scale_beyond_float16_range_stays_float32(nodes):
    constants = {"one": np.ones(2, "f"), "zero": np.zeros(2, "f"), "scale": np.full((2, 1, 1), 1e5, "f")}
    text = f"g (float[1,2,3,3] x) => (float[1,2,3,3] y) {{ {nodes} }}"
    model = parse_model(text, w=np.eye(2, dtype="f").reshape(2, 2, 1, 1), **constants)
    assert_matches_onnx_runtime(model, {"x": X / 100}, 2e-3, dtype="float16")


@pytest.mark.parametrize(
    ("bias_scale", "output_scale", "conv_dtype"),
    [(1 / 32, None, "uint8"), (0.001, None, "float32"), (0.001, 0.002, "float32"), (0.001, 0.5, "uint8")],
)
def test_quantized_conv_is_integer_only_if_bias_is_representable(bias_scale, output_scale, conv_dtype):
    requantize = "r = QuantizeLinear(c, y_scale, zero)  y = DequantizeLinear(r, y_scale, zero)"
    model = parse_model(
        f"""g (float[1,2,3,3] x) => (float[1,3,3,3] y) {{
            q = QuantizeLinear(x, x_scale, zero)  d = DequantizeLinear(q, x_scale, zero)
            w = DequantizeLinear(weights, w_scale)  b = DequantizeLinear(bias, bias_scale)
            c = Conv(d, w, b)  {requantize if output_scale else "y = Identity(c)"}
        }}""",
        x_scale=np.float32(0.25),
        w_scale=np.float32(0.125),
        y_scale=np.float32(output_scale or 1),
        bias_scale=np.float32(bias_scale),
        zero=np.uint8(128),
        weights=np.int8([1, -1, 2, -2, 0, 1]).reshape(3, 2, 1, 1),
        bias=np.int32([14, -45, 110]),
    )
    network = assert_matches_onnx_runtime(model, {"x": X}, output_scale or 1e-6)
    assert [layer.dtype for layer in network.layers() if layer.op == "conv"] == [conv_dtype]


def test_rejected_fusion_is_planned_unfused():
    """A MatMul with a 1-D weight has one output channel, so it cannot take a slope for each row."""
    text = "g (float[1,2,3] x) => (float[1,2] y) { a = Add(x, x)  r = Relu(a)  m = MatMul(r, w)  y = PRelu(m, slopes) }"
    model = parse_model(text, w=-np.ones(3, np.float32), slopes=np.float32([1, 2]))
    np.testing.assert_array_equal(cs.load_onnx(model)(np.ones((1, 2, 3), np.float32)), [[-6, -12]])
    assert [row.fused for row in explain_model(model).rows] == [("Relu",), (), ()]


@pytest.mark.parametrize("dtype", [None, "float16"])
@pytest.mark.parametrize(
    ("nodes", "op", "post_ops"),
    [
        ("c = Conv(x, w)  m = Mul(c, scale)  a = Add(m, x)  y = Relu(a)", "conv", []),
        ("c = Conv(x, w)  y = HardSigmoid(c)", "conv", []),
        ("c = Conv(x, w)  r = Relu(c)  m = Mul(r, scale)  y = Add(x, m)", "conv", ["multiply", "add"]),
        (
            "m = Mul(x, scale)  r = Relu(m)  t = Tanh(r)  y = Mul(x, t)",
            "elementwise",
            ["tanh", "multiply"],
        ),
    ],
)
def test_chain_becomes_one_layer_that_prefers_options_to_post_ops(nodes, op, post_ops, dtype):
    text = f"g (float[1,2,3,3] x) => (float[1,2,3,3] y) {{ {nodes} }}"
    weights, scale = np.float32([1, -2, 0.5, 1]).reshape(2, 2, 1, 1), np.float32([2, -1]).reshape(2, 1, 1)
    model = parse_model(text, w=weights, scale=scale)
    (layer,) = assert_matches_onnx_runtime(model, {"x": X}, 2e-3 if dtype else 1e-5, dtype=dtype).layers()
    assert (layer.op, [post_op.function for post_op in layer.post_ops]) == (op, post_ops)
