"""Single quantized nodes against ONNX Runtime, and the plans of quantized patterns."""

import numpy as np
import pytest
from onnx import helper, numpy_helper

import clselect as cs
from onnx_models import assert_matches_onnx_runtime, explain_model, parse_model, run_onnx_runtime

RNG = np.random.default_rng(0)
INPUT = (np.float32(0.043), np.uint8(117))
OTHER = (np.float32(0.021), np.uint8(131))
OUTPUT = (np.float32(0.037), np.uint8(109))
COLUMN_SCALES, COLUMN_ZEROS = np.float32([0.002, 0.003, 0.001, 0.004]), np.int8([0, -3, 5, 1])


def sample_bytes(*shape):
    return RNG.integers(0, 256, shape, np.uint8)


def sample_weights(*shape):
    """Return 7-bit values, with which the 16-bit sums of ONNX Runtime's AVX2 kernels cannot saturate."""
    return RNG.integers(-64, 64, shape, np.int8)


def make_node_model(op, arrays, attributes, variable_count=1, opset=21):
    """Return a model of one node, and its inputs: the first `variable_count` arrays. The others are initializers."""
    domain, _, op_type = op.rpartition("::")
    names = ["" if array is None else f"input{index}" for index, array in enumerate(arrays)]
    named = {name: np.asarray(array) for name, array in zip(names, arrays, strict=True) if name}
    inputs = dict(list(named.items())[:variable_count])
    graph = helper.make_graph(
        [helper.make_node(op_type, names, ["y"], domain=domain, **attributes)],
        "node",
        [
            helper.make_tensor_value_info(n, helper.np_dtype_to_tensor_dtype(a.dtype), a.shape)
            for n, a in inputs.items()
        ],
        [helper.make_empty_tensor_value_info("y")],
        [numpy_helper.from_array(array, name) for name, array in named.items() if name not in inputs],
    )
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10), inputs


IMAGE, MATRIX, WEIGHTS = sample_bytes(2, 4, 5, 4), sample_bytes(3, 8), sample_weights(8, 4)
REALS, BIAS = RNG.standard_normal((3, 4), np.float32), np.int32([900, -700, 13, 0])
COLUMNS = (WEIGHTS, COLUMN_SCALES, COLUMN_ZEROS)
POOL = {"kernel_shape": [3, 3], "pads": [1, 1, 1, 1], "strides": [2, 2]}
FILTERS = (sample_weights(4, 4, 2, 2), COLUMN_SCALES, np.int8(0))
CONTRIB_CASES = {
    "add_broadcast": ("QLinearAdd", [IMAGE, *INPUT, sample_bytes(4, 1, 1), *OTHER, *OUTPUT], {}),
    "mul_without_output_zero_point": ("QLinearMul", [IMAGE, *INPUT, IMAGE, *OTHER, OUTPUT[0]], {}),
    "pool_channels_last": ("QLinearAveragePool", [IMAGE, *INPUT, *OUTPUT], {**POOL, "channels_last": 1}),
    "pool_with_padding": ("QLinearAveragePool", [IMAGE, *INPUT, *OUTPUT], {**POOL, "count_include_pad": 1}),
    "pool_same_encoding": ("QLinearAveragePool", [IMAGE, *INPUT, *INPUT], {**POOL, "count_include_pad": 1}),
    "global_pool_channels_last": ("QLinearGlobalAveragePool", [IMAGE, *INPUT, *OTHER], {"channels_last": 1}),
    "softmax_opset_12": ("QLinearSoftmax", [IMAGE, *INPUT, np.float32(0.003), np.uint8(0)], {"opset": 12, "axis": 2}),
    "where": ("QLinearWhere", [MATRIX > 99, MATRIX, *INPUT, sample_bytes(8), *OTHER, *OUTPUT], {}),
    "gemm": ("QGemm", [MATRIX.T, *INPUT, *COLUMNS, BIAS, *OUTPUT], {"transA": 1}),
    "gemm_float_result": ("QGemm", [MATRIX, *INPUT, *COLUMNS, BIAS], {"alpha": 0.5}),
    "conv_channels_last": ("QLinearConv", [IMAGE, *INPUT, *FILTERS, *OUTPUT, BIAS], {"channels_last": 1}),
    "dynamic_matmul": ("DynamicQuantizeMatMul", [MATRIX / np.float32(99) - 1, *COLUMNS, REALS[0]], {}),
    "matmul_to_float": (
        "MatMulIntegerToFloat",
        [MATRIX, WEIGHTS, INPUT[0], COLUMN_SCALES, INPUT[1], COLUMN_ZEROS, REALS[0]],
        {},
    ),
    "quantize": ("QuantizeLinear", [REALS, 9 * COLUMN_SCALES, COLUMN_ZEROS], {"axis": 1}),
    "dequantize": ("DequantizeLinear", list(COLUMNS), {"axis": 1}),
}
PARAMETER_CASES = {
    "quantize_per_axis": ("QuantizeLinear", [REALS, 9 * COLUMN_SCALES, COLUMN_ZEROS], {}),
    "quantize_float16": ("QuantizeLinear", [REALS.astype(np.float16), np.float16(0.02), np.uint8(128)], {}),
    "dequantize_float16": ("DequantizeLinear", [MATRIX, np.float16(0.02), np.uint8(128)], {}),
    "dequantize_int32": ("DequantizeLinear", [BIAS, COLUMN_SCALES], {"axis": 0}),
    "matmul_per_column": ("MatMulInteger", [sample_bytes(2, 3, 8), WEIGHTS, INPUT[1], COLUMN_ZEROS], {}),
    "matmul_vector": ("MatMulInteger", [MATRIX[0], WEIGHTS, INPUT[1], np.int8(3)], {}),
    "conv_groups": (
        "ConvInteger",
        [IMAGE, sample_bytes(4, 2, 3, 3), INPUT[1], OTHER[1]],
        {"group": 2, "pads": [1, 0, 2, 1]},
    ),
}


@pytest.mark.parametrize(("op", "arrays", "attributes"), CONTRIB_CASES.values(), ids=CONTRIB_CASES)
def test_contrib_node_matches_onnx_runtime(op, arrays, attributes):
    model, inputs = make_node_model(f"com.microsoft::{op}", arrays, attributes, variable_count=1)
    (actual,), (expected,) = cs.load_onnx(model).run(inputs), run_onnx_runtime(model, inputs)
    tolerance = 1e-5 if expected.dtype == np.float32 else 1
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance, strict=True)


@pytest.mark.parametrize("variable_count", [1, 4], ids=["constant", "run_time"])
@pytest.mark.parametrize(("op", "arrays", "attributes"), PARAMETER_CASES.values(), ids=PARAMETER_CASES)
def test_scales_and_zero_points_match_onnx_runtime(op, arrays, attributes, variable_count):
    assert_matches_onnx_runtime(*make_node_model(op, arrays, attributes, variable_count), tolerance=0)


def test_matmul_integer_subtracts_zero_point_of_each_row():
    zero_points = np.uint8([3, 200, 77])
    model, inputs = make_node_model("MatMulInteger", [MATRIX, WEIGHTS, zero_points], {})
    expected = (MATRIX.astype(np.int32) - zero_points[:, None]) @ WEIGHTS
    np.testing.assert_array_equal(cs.load_onnx(model).run(inputs)[0], expected, strict=True)


@pytest.mark.parametrize("x", [REALS, np.abs(REALS), -np.abs(REALS), 0 * REALS], ids=["mixed", "high", "low", "zero"])
def test_dynamic_quantize_linear_matches_onnx_runtime(x):
    model = parse_model("g (float[3,4] x) => (uint8[3,4] y, float s, uint8 z) { y, s, z = DynamicQuantizeLinear(x) }")
    assert_matches_onnx_runtime(model, {"x": x}, tolerance=0)


@pytest.mark.parametrize(
    ("op", "arrays", "reason"),
    [
        ("QLinearSigmoid", [REALS, *INPUT, *OUTPUT], "quantized values of an integer type, got float32"),
        ("QLinearSigmoid", [MATRIX, INPUT[0], np.int8(1), *OUTPUT], "a zero point of type uint8, got int8"),
        ("QLinearSigmoid", [MATRIX, COLUMN_SCALES, INPUT[1], *OUTPUT], "with one element, got shape (4,)"),
        ("QLinearSigmoid", [MATRIX, *INPUT], "an input at index 3"),
        ("QLinearSoftmax", [MATRIX, *INPUT, *OUTPUT], "opset to be an integer"),
        ("QLinearConcat", [*OUTPUT, MATRIX], "3 for each tensor, got 3"),
        ("QGemm", [MATRIX, *INPUT, *COLUMNS, COLUMN_SCALES], "a bias of type int32, got float32"),
    ],
)
def test_invalid_contrib_node_is_rejected_with_reason(op, arrays, reason):
    (message,) = explain_model(make_node_model(f"com.microsoft::{op}", arrays, {})[0]).unsupported
    assert reason in message


def make_pattern_model(body):
    """Return a model in which `body` computes `r` from `a` and `b`, which have the same encoding as the output."""
    text = f"""g (uint8[2,4,5,4] x, uint8[2,4,5,4] other) => (uint8[?,?,?,?] y) {{
        a = DequantizeLinear(x, s, z)  b = DequantizeLinear(other, s, z)  {body}  y = QuantizeLinear(r, s, z)
    }}"""
    return parse_model(text, s=INPUT[0], z=INPUT[1], pads=[0, 0, 1, 0, 0, 0, 0, 2], indices=[3, 0, 1])


@pytest.mark.parametrize(
    ("body", "ops"),
    [
        ("t = Add(a, b)  r = Relu(t)", ["elementwise"]),
        ("t = Sub(a, b)  r = Mul(t, a)", ["elementwise"]),
        ("t = Sigmoid(a)  q = QuantizeLinear(t, s, z)  d = DequantizeLinear(q, s, z)  r = Mul(d, a)", ["elementwise"]),
        ("t = Relu(a)  u = Tanh(b)  r = Concat<axis = 1>(t, u)", ["elementwise", "elementwise"]),
        ("t = Transpose<perm = [0, 3, 1, 2]>(a)  r = MaxPool<kernel_shape = [2, 2]>(t)", ["max_pool"]),
        ("r = Gather<axis = 1>(a, indices)", ["gather"]),
        ("r = Pad(a, pads)", ["copy"]),
    ],
    ids=["add", "subtract", "silu", "concat", "max_pool", "gather", "pad"],
)
def test_quantized_pattern_reads_and_writes_only_integers(body, ops):
    model, inputs = make_pattern_model(body), {"x": IMAGE, "other": IMAGE[::-1].copy()}
    network = cs.load_onnx(model)
    np.testing.assert_allclose(network.run(inputs)[0], run_onnx_runtime(model, inputs)[0], atol=1, strict=True)
    assert [row.layer.op if row.layer else "copy" for row in network.explain().rows] == ops
    assert {spec.dtype for layer in network.layers() for spec in layer.operands.values()} <= {"uint8", "int64"}
