"""Gather, Resize, Einsum, attention and the other data movement nodes in networks."""

import numpy as np
import pytest

import clselect as cs
from clselect.testing import reference
from helpers import generate_normal
from onnx_models import assert_matches_onnx_runtime, explain_model, parse_model, run_onnx_runtime

X = generate_normal(1, 4, 5, 6)
WEIGHTS = generate_normal(4, 4, 1, 1)


def parse_image_model(nodes, opset=19, **constants):
    return parse_model(f"g (float[1,4,5,6] x) => (float[A,B,C,D] y) {{ {nodes} }}", opset, **constants)


def list_ops(network):
    return [row.op for row in network.explain().rows]


@pytest.mark.parametrize(
    ("indices", "ops"),
    [([4, 2, 0], []), ([-2, -1], []), ([3], []), ([0, 1, 3], ["gather"]), ([1, 1], ["gather"])],
)
def test_gather_with_evenly_spaced_constant_indices_is_a_view(indices, ops):
    model = parse_image_model("g = Gather<axis=2>(x, indices)  y = Relu(g)", indices=indices)
    assert list_ops(assert_matches_onnx_runtime(model, {"x": X})) == [*ops, "elementwise"]


def test_gather_rejects_constant_index_out_of_range():
    (message,) = explain_model(parse_image_model("y = Gather<axis=2>(x, indices)", indices=[0, 5])).unsupported
    assert "in range for the size 5, got 5" in message


@pytest.mark.parametrize("index_dtype", ["int32", "int64"])
def test_gather_clamps_run_time_index_out_of_range(index_dtype):
    x, limits = np.array([2**62 + 1, 2, 3]), np.iinfo(index_dtype)
    indices = np.array([limits.min, -4, -3, -1, 3, limits.max], index_dtype)
    plan = cs.plan(cs.Gather(input=x.shape, dtype="int64", indices=indices.shape, index_dtype=index_dtype))
    np.testing.assert_array_equal(plan(x, indices=indices), x[[0, 0, 0, 2, 2, 2]], strict=True)


def test_scatter_nd_with_constant_indices_matches_onnx_runtime():
    constants = {"indices": [[0, 3], [0, -3]], "updates": generate_normal(2, 5, 6)}
    assert_matches_onnx_runtime(parse_image_model("y = ScatterND(x, indices, updates)", **constants), {"x": X})


@pytest.mark.parametrize(
    "attributes",
    [
        *(f'nearest_mode="{mode}"' for mode in ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil")),
        'mode="linear"',
        'mode="linear", antialias=1',
        'mode="cubic", cubic_coeff_a=-0.5, exclude_outside=1',
        'mode="cubic", antialias=1',
    ],
)
@pytest.mark.parametrize(
    "coordinate_mode", ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"]
)
@pytest.mark.parametrize(("inputs", "factors"), [("x, , f", np.float32([0.7, 1.3])), ("x, , , f", [1, 46])])
def test_resize_reference_matches_onnx_runtime(attributes, coordinate_mode, inputs, factors):
    node = f'Resize<axes=[2,3], coordinate_transformation_mode="{coordinate_mode}", {attributes}>({inputs})'
    model = parse_model(f"g (float[1,1,30,20] x) => (float[A,B,C,D] y) {{ y = {node} }}", 19, f=factors)
    inputs = {"x": generate_normal(1, 1, 30, 20)}
    (row,) = explain_model(model).rows
    np.testing.assert_allclose(reference(row.layer, inputs)["y"], run_onnx_runtime(model, inputs)[0], atol=2e-5)


def test_resize_before_opset_11_rounds_up_on_axes_that_shrink():
    model = parse_image_model("y = Resize(x, scales)", 10, scales=np.float32([1, 1, 0.7, 1.5]))
    assert_matches_onnx_runtime(model, {"x": X})


def test_resize_applies_epilogue_and_writes_into_concatenation():
    nodes = """c = Conv(x, w)  r = Resize<mode="linear">(c, , scales)  a = Relu(r)  n = Resize(c, , scales)
        joined = Concat<axis=1>(a, n)  y = GlobalMaxPool(joined)"""
    model = parse_image_model(nodes, w=WEIGHTS, scales=np.float32([1, 1, 2, 2]))
    assert list_ops(assert_matches_onnx_runtime(model, {"x": X})) == ["conv", "resize", "resize", "max_pool"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"size": (8,)}, "size must be 2 finite numbers"),
        ({"scales": (1, 1e-9)}, "scales must be positive and map"),
        ({"roi": (0, 0, 1, 1)}, "roi needs coordinate_mode"),
        ({"antialias": True}, "antialias needs mode"),
        ({"input": (2, 0)}, "empty input"),
    ],
)
def test_resize_rejects_conflicting_options(options, message):
    with pytest.raises(ValueError, match=message):
        cs.Resize(**{"input": (2, 4), "size": (2, 8)} | options)


@pytest.mark.parametrize("mode", ["constant", "reflect", "edge", "wrap"])
def test_pad_crops_and_pads_any_axis(mode):
    model = parse_image_model(f'y = Pad<mode="{mode}">(x, pads)', pads=[0, 1, -1, 2, 0, 2, 2, -2])
    assert_matches_onnx_runtime(model, {"x": X}, tolerance=0)


def test_pad_reads_run_time_value():
    text = "g (int64[2,3] x, int64 fill) => (int64[A,B] y) { y = Pad(x, pads, fill) }"
    inputs = {"x": np.arange(6).reshape(2, 3), "fill": np.array(2**62 + 1)}
    network = cs.load_onnx(parse_model(text, pads=[1, 0, 1, 2]))
    expected = np.pad(inputs["x"], ((1, 1), (0, 2)), constant_values=inputs["fill"])
    np.testing.assert_array_equal(network.run(inputs)[0], expected, strict=True)
    assert not network._model.parameter_names


@pytest.mark.parametrize(
    ("mode", "fill", "consumer", "is_folded"),
    [
        ("reflect", 0, "Conv(p, w)", True),
        ("reflect", 0, "Conv<pads=[1,1,1,1]>(p, w)", False),
        ("constant", 0, "Conv<pads=[1,1,1,1]>(p, w)", True),
        ("constant", 1, "Conv(p, w)", False),
        ("constant", 0, "AveragePool<kernel_shape=[3,3]>(p)", True),
        ("constant", 0, "AveragePool<kernel_shape=[3,3], pads=[1,1,1,1]>(p)", False),
        ("constant", 0, "AveragePool<kernel_shape=[2,2]>(p)", False),
        ("constant", -np.inf, "MaxPool<kernel_shape=[3,3]>(p)", True),
        ("constant", 0, "MaxPool<kernel_shape=[3,3]>(p)", False),
    ],
)
def test_pad_is_folded_into_consumer_only_where_exact(mode, fill, consumer, is_folded):
    constants = {"pads": [0, 0, 1, 0, 0, 0, 2, 1], "fill": np.float32(fill), "w": WEIGHTS}
    model = parse_image_model(f'p = Pad<mode="{mode}">(x, pads, fill)  y = {consumer}', **constants)
    assert ("padding" not in list_ops(assert_matches_onnx_runtime(model, {"x": X}))) == is_folded


@pytest.mark.parametrize("equation", ["bchw,ncw->bnhc", "bchw,ncw->wb", "...hw,ncw"])
def test_einsum_matches_numpy(equation):
    other = generate_normal(3, 4, 6)
    model = parse_image_model(f'y = Einsum<equation="{equation}">(x, other)', other=other)
    np.testing.assert_allclose(cs.load_onnx(model)(X), np.einsum(equation, X, other), atol=1e-4, strict=True)


def test_attention_runs_as_gemm_and_softmax_without_copies():
    text = """g (float[2,5,8] x) => (float[2,5,8] y) {
        qkv = MatMul(x, w_in)  heads = Reshape(qkv, split_shape)  parts = Transpose<perm=[2,0,3,1,4]>(heads)
        q = Gather(parts, zero)  k = Gather(parts, one)  v = Gather(parts, two)
        scaled_q = Mul(q, scale)  scaled_k = Mul(k, scale)  transposed_k = Transpose<perm=[0,1,3,2]>(scaled_k)
        logits = MatMul(scaled_q, transposed_k)  weights = Softmax(logits)  values = MatMul(weights, v)
        tokens = Transpose<perm=[0,2,1,3]>(values)  merged = Reshape(tokens, merged_shape)  y = MatMul(merged, w_out)
    }"""
    weights = {"w_in": generate_normal(8, 24), "w_out": generate_normal(8, 8), "scale": np.float32(0.5)}
    model = parse_model(text, split_shape=[2, 5, 3, 2, 4], merged_shape=[2, 5, 8], zero=0, one=1, two=2, **weights)
    network = assert_matches_onnx_runtime(model, {"x": generate_normal(2, 5, 8)})
    assert list_ops(network) == ["gemm", "gemm", "softmax", "gemm", "gemm"]


def test_conv_weights_from_second_input_are_computed_on_the_device():
    text = """g (float[1,4,5,6] x, float[1,4,2,2] template) => (float[A,B,C,D] y) {
        kernel = Conv(template, w)  y = Conv(x, kernel)
    }"""
    inputs = {"x": X, "template": generate_normal(1, 4, 2, 2)}
    network = assert_matches_onnx_runtime(parse_model(text, w=WEIGHTS), inputs)
    assert not network._model.parameter_names
