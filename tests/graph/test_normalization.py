"""Reductions and normalizations in networks: recognized patterns, layouts and precision."""

import numpy as np
import pytest

import clselect as cs
from helpers import generate_normal
from onnx_models import assert_matches_onnx_runtime, parse_model, run_onnx_runtime

SHAPE = (2, 8, 5, 6)
INPUTS = {"x": generate_normal(*SHAPE) + 3}
CONSTANTS = {
    "epsilon": np.float32(1e-3),
    "one": np.float32(1),
    "two": np.float32(2),
    "w": generate_normal(8, 8, 1, 1, seed=1),
    "gain": generate_normal(8, seed=2),
    "bias": generate_normal(8, seed=3),
    "row_gain": generate_normal(6, seed=4),
    "row_bias": generate_normal(6, seed=5),
    "channel_gain": generate_normal(8, 1, 1, seed=6),
    "channel_bias": generate_normal(8, 1, 1, seed=7),
    "group_gain": generate_normal(4, seed=8),
    "group_bias": generate_normal(4, seed=9),
    "grouped_shape": np.array([0, 4, -1]),
    "shape": np.array(SHAPE),
}
GROUP_NORMALIZATION = """
    g = Reshape(c, grouped_shape)  n = InstanceNormalization(g, group_gain, group_bias)  r = Reshape(n, shape)
    s = Mul(r, channel_gain)  t = Add(s, channel_bias)  sigmoid = Sigmoid(t)  z = Mul(t, sigmoid)
"""


def make_model(nodes, opset=17):
    constants = {name: value for name, value in CONSTANTS.items() if name in nodes}
    return parse_model(f"g (float[2,8,5,6] x) => (float[?,?,?,?] y) {{ {nodes} }}", opset, **constants)


def make_decomposition(axes, square="Pow(d, two)", division="root = Sqrt(e)  n = Div(d, root)", variance_axes=None):
    """Return nodes that compute the normalized "n" from "x"."""
    return f"""
        m = ReduceMean<axes={axes}>(x)  d = Sub(x, m)  twin = Sub(x, m)  s = {square}
        v = ReduceMean<axes={variance_axes or axes}>(s)  e = Add(v, epsilon)  {division}
    """


def list_step_kernels(network):
    return [row.kernel for row in network.explain().rows]


@pytest.mark.parametrize(
    "nodes",
    [
        make_decomposition([-1]) + "a = Mul(n, row_gain)  y = Add(a, row_bias)",
        make_decomposition([1], "Mul(twin, twin)") + "a = Mul(channel_gain, n)  y = Add(a, channel_bias)",
        make_decomposition([2, 3], division="root = Sqrt(e)  r = Reciprocal(root)  n = Mul(r, d)") + "y = Relu(n)",
        """s = Pow(x, two)  v = ReduceMean<axes=[-1]>(s)  e = Add(v, epsilon)  root = Sqrt(e)  r = Div(one, root)
           n = Mul(x, r)  y = Mul(row_gain, n)""",
        "c = Identity(x)" + GROUP_NORMALIZATION + "y = Identity(z)",
    ],
    ids=["layer", "channels_first", "instance", "rms", "group"],
)
def test_decomposed_normalization_is_one_layer(nodes):
    network = assert_matches_onnx_runtime(make_model(nodes), INPUTS)
    assert list_step_kernels(network) == ["normalization.vectors"]


@pytest.mark.parametrize(
    "nodes",
    [
        make_decomposition([-1], variance_axes=[2]) + "y = Identity(n)",
        make_decomposition([-1], "Mul(x, x)") + "y = Identity(n)",
        make_decomposition([-1]) + "a = Mul(n, root)  y = Add(a, m)",
    ],
    ids=["other_variance_axes", "uncentered_variance", "statistics_are_reused"],
)
def test_similar_pattern_keeps_its_result(nodes):
    assert_matches_onnx_runtime(make_model(nodes), INPUTS)


@pytest.mark.parametrize(
    "nodes",
    [
        "n = InstanceNormalization(c, gain, bias)  z = Relu(n)",
        GROUP_NORMALIZATION,
        "z = LRN<size=3, alpha=0.5>(c)",
        "m = ReduceMax<axes=[1]>(c)  z = Mul(c, m)",
    ],
    ids=["instance", "group", "local_response", "reduce"],
)
def test_layer_between_convolutions_needs_no_copy(nodes):
    network = assert_matches_onnx_runtime(make_model(f"c = Conv(x, w)  {nodes}  y = Conv(z, w)"), INPUTS)
    assert [kernel for kernel in list_step_kernels(network) if "." not in kernel or "reference" in kernel] == []


def test_half_network_normalizes_squares_beyond_float16_range():
    model = make_model(make_decomposition([-1]) + "y = Mul(n, row_gain)")
    inputs = {"x": (1000 * INPUTS["x"]).astype(np.float16).astype(np.float32)}
    (actual,) = cs.load_onnx(model, dtype="float16").run(inputs)
    np.testing.assert_allclose(actual, run_onnx_runtime(model, inputs)[0], atol=2e-3)


@pytest.mark.parametrize(
    ("opset", "nodes"),
    [
        (18, "y = GroupNormalization<num_groups=4>(x, group_gain, group_bias)"),
        (17, "n, , y = LayerNormalization(x, row_gain)"),
        (11, "y = LogSoftmax<axis=2>(x)"),
        (11, "y = Hardmax(x)"),
        (17, "y = GlobalLpPool<p=1>(x)"),
        (11, "y = ReduceSum<axes=[0, -1]>(x)"),
    ],
)
def test_node_of_older_opset_matches_onnx_runtime(opset, nodes):
    assert_matches_onnx_runtime(make_model(nodes, opset), INPUTS)
