"""Elementwise nodes in networks: chains, casts, and activations in decomposed form."""

import math

import numpy as np
import pytest

from onnx_models import assert_matches_onnx_runtime, explain_model, parse_model

X = np.linspace(-4, 4, 18, dtype=np.float32).reshape(1, 2, 3, 3)
WEIGHTS = np.float32([1.5, -0.25, 0.5, 2, -1, 0.75]).reshape(3, 2, 1, 1)
SCALARS = {
    "zero": 0,
    "half": 0.5,
    "one": 1,
    "three": 3,
    "six": 6,
    "twenty": 20,
    "sqrt2": math.sqrt(2),
    "rsqrt2": math.sqrt(0.5),
    "tanh_factor": math.sqrt(2 / math.pi),
    "cubic": 0.044715,
    "quick": 1.702,
}
ERF = "a = Div(c, sqrt2)  e = Erf(a)  s = Add(e, one)"
TANH = "u = Mul(tanh_factor, i)  t = Tanh(u)  s = Add(one, t)"


def make_conv_model(nodes, output_type="float", **constants):
    """Return a model whose `nodes` compute y from c, the result of a convolution."""
    scalars = {name: np.float32(value) for name, value in SCALARS.items()}
    text = f"g (float[1,2,3,3] x) => ({output_type}[1,3,3,3] y) {{ c = Conv(x, w)  {nodes} }}"
    return parse_model(text, w=WEIGHTS, **scalars, **constants)


def list_functions(network):
    """Return the names of the post-ops of each layer."""
    return [[post_op.function for post_op in layer.all_post_ops] for layer in network.layers()]


@pytest.mark.parametrize(
    ("nodes", "function"),
    [
        (f"{ERF}  m = Mul(c, s)  y = Mul(m, half)", "gelu"),
        (f"{ERF}  m = Mul(half, s)  y = Mul(c, m)", "gelu"),
        ("a = Mul(c, rsqrt2)  e = Erf(a)  s = Add(one, e)  m = Mul(c, half)  y = Mul(m, s)", "gelu"),
        (
            f"p = Pow(c, three)  q = Mul(p, cubic)  i = Add(c, q)  {TANH}  m = Mul(c, half)  y = Mul(m, s)",
            "gelu_tanh",
        ),
        (
            f"p = Mul(c, c)  r = Mul(c, p)  q = Mul(cubic, r)  i = Add(c, q)  {TANH}  m = Mul(c, s)  y = Mul(half, m)",
            "gelu_tanh",
        ),
        (
            "p = Mul(c, cubic)  q = Mul(p, c)  r = Add(q, one)  i = Mul(c, r)"
            f"  {TANH}  m = Mul(c, half)  y = Mul(m, s)",
            "gelu_tanh",
        ),
        ("a = Add(c, three)  k = Clip(a, zero, six)  m = Mul(c, k)  y = Div(m, six)", "hardswish"),
        ("a = Add(c, three)  k = Clip(a, zero, six)  m = Div(k, six)  y = Mul(m, c)", "hardswish"),
        ("h = HardSigmoid<alpha=0.16666667>(c)  y = Mul(c, h)", "hardswish"),
        ("s = Sigmoid(c)  y = Mul(s, c)", "silu"),
        ("a = Mul(c, quick)  s = Sigmoid(a)  y = Mul(c, s)", "swish"),
        ("s = Softplus(c)  t = Tanh(s)  y = Mul(c, t)", "mish"),
        ("s = Softplus(c)  g = Greater(c, twenty)  v = Where(g, c, s)  t = Tanh(v)  y = Mul(c, t)", "mish"),
    ],
)
def test_decomposed_activation_becomes_one_post_op(nodes, function):
    assert list_functions(assert_matches_onnx_runtime(make_conv_model(nodes), {"x": X})) == [[function]]


@pytest.mark.parametrize(
    "nodes",
    [
        "a = Div(c, quick)  e = Erf(a)  s = Add(e, one)  m = Mul(c, s)  y = Mul(m, half)",
        "a = Div(c, sqrt2)  e = Erf(a)  s = Add(e, half)  y = Mul(c, s)",
        "s = Softplus(c)  g = Greater(c, one)  v = Where(g, c, s)  t = Tanh(v)  y = Mul(c, t)",
        "h = HardSigmoid(c)  y = Mul(c, h)",
        "a = Add(c, one)  s = Sigmoid(a)  y = Mul(c, s)",
    ],
)
def test_similar_expression_is_not_recognized_as_activation(nodes):
    layers = [row.layer for row in explain_model(make_conv_model(nodes)).rows if row.layer]
    functions = {post_op.function for layer in layers for post_op in layer.all_post_ops}
    assert functions & {"erf", "clamp", "sigmoid", "softplus"}


@pytest.mark.parametrize(
    ("nodes", "output_type", "functions"),
    [
        ("a = Sub(one, c)  e = Exp(a)  y = Div(six, e)", "float", [["reverse_subtract", "exp", "reverse_divide"]]),
        ("r = Relu(c)  y = Cast<to=10>(r)", "float16", [["relu"]]),
        ("y = PRelu(c, slopes)", "float", [[], ["leaky_relu"]]),
        ("l = Less(half, c)  y = Cast<to=7>(l)", "int64", [[], ["greater", "cast_int64"]]),
    ],
)
def test_conv_takes_only_float_post_ops(nodes, output_type, functions):
    model = make_conv_model(nodes, output_type, slopes=np.float32([0.1, 0.6, 1.7]))
    tolerance = 1e-3 if output_type == "float16" else 1e-5
    assert list_functions(assert_matches_onnx_runtime(model, {"x": X}, tolerance)) == functions


@pytest.mark.parametrize("dtype", [None, "float16"])
def test_chain_with_casts_and_several_tensors_is_one_kernel(dtype):
    model = parse_model(
        """g (int64[2,3,4] ids, float[2,3,4] a, float[4] b, float low, bool[3,1] mask) => (float[2,3,4] y) {
            m = Mod(ids, modulus)  f = CastLike(m, a)  d = Sub(b, f)  k = Clip(d, low)  y = Where(mask, a, k)
        }""",
        modulus=np.int64([3, 5, 7, 11]),
    )
    inputs = {
        "ids": np.arange(24).reshape(2, 3, 4) + 2**60,
        "a": np.linspace(-1, 1, 24, dtype=np.float32).reshape(2, 3, 4),
        "b": np.float32([0.5, 1, 2, 4]),
        "low": np.array(-2, np.float32),
        "mask": np.array([[False], [True], [False]]),
    }
    network = assert_matches_onnx_runtime(model, inputs, 1e-3 if dtype else 1e-6, dtype=dtype)
    assert len(network.layers()) == 1


def test_comparison_selects_between_constants_in_one_kernel():
    text = "g (int64[2,2] x) => (int64[2,2] y) { a = Add(x, large)  e = Equal(a, large)  y = Where(e, large, small) }"
    model = parse_model(text, large=np.int64([2**62 + 1, 2**53 + 1]), small=np.int64(-1))
    network = assert_matches_onnx_runtime(model, {"x": np.int64([[0, 1], [1, 0]])}, 0)
    assert network(np.int64([[0, 1], [1, 0]])).tolist() == [[2**62 + 1, -1], [-1, 2**53 + 1]]
    assert list_functions(network) == [["add", "equal", "cast_int64", "select"]]


@pytest.mark.parametrize(
    "nodes",
    [
        "h = Cast<to=10>(x)  y = Cast<to=1>(h)",
        "i = Cast<to=6>(x)  y = Cast<to=1>(i)",
        "q = QuantizeLinear(x, scale, zero)  i = Cast<to=3>(q)  y = Cast<to=1>(i)",
    ],
)
def test_fused_casts_keep_their_rounding(nodes):
    model = parse_model(f"g (float[3] x) => (float[3] y) {{ {nodes} }}", scale=np.float32(1), zero=np.uint8(0))
    assert_matches_onnx_runtime(model, {"x": np.float32([0.3, -1.7, 200.03])}, 0)
