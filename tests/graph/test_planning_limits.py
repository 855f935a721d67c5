"""The time and memory that planning takes, and the memory that cached shapes take."""

import cProfile
import gc
import pstats
import tracemalloc

import numpy as np
import pytest

import clselect as cs
from onnx_models import assert_matches_onnx_runtime, explain_model, parse_model

LOOP = """k = Loop<body = b (int64 i, bool c, float[1] v) => (bool d, float[1] u) {
    d = Identity(c)  u = Relu(v)
}>(huge, condition, one)"""
CONSTANTS = {
    "huge": np.int64(10**15),
    "condition": np.bool_(True),
    "one": np.float32([1]),
    "start": np.float32(0),
    "stop": np.float32(2e8),
    "step": np.float32(1),
    "large_shape": [600_000_000],
    "matrix_shape": [3000, 3000],
    "empty_shape": [0, 30_000, 30_000],
    "cancelling_pads": [10**9, -(10**9)],
}


def explain_with_peak_bytes(nodes):
    model = parse_model(f"g (float[1] x) => (float[1] y) {{ {nodes} }}", **CONSTANTS)
    explain_model(parse_model("g (float[1] x) => (float[1] y) { k = Neg(one)  y = Add(x, k) }", **CONSTANTS))  # Imports
    tracemalloc.start()
    try:
        return explain_model(model), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("nodes", "reason"),
    [
        (LOOP, "Loop"),
        ("c = ConstantOfShape(large_shape)  k = ReduceMax(c)", "size limit"),
        ("c = Range(start, stop, step)  k = ReduceMax(c)", "work limit"),
    ],
)
def test_constant_folding_stops_at_limits(nodes, reason):
    report, peak_bytes = explain_with_peak_bytes(f"{nodes}  y = Add(x, k)")
    assert reason in report.unsupported[0]
    assert peak_bytes < 2**25


@pytest.mark.parametrize(
    "nodes",
    [
        "m = Expand(one, large_shape)",
        "m = Pad(one, cancelling_pads)",
        "c = ConstantOfShape(empty_shape) m = Trilu(c)",
        "c = ConstantOfShape(matrix_shape) m = MatMul(c, c)",
    ],
)
def test_constant_beyond_folding_limits_is_computed_on_the_device(nodes):
    report, peak_bytes = explain_with_peak_bytes(f"{nodes}  k = ReduceMax(m)  y = Add(x, k)")
    assert not report.unsupported
    assert "reduce" in [row.op for row in report.rows]
    assert peak_bytes < 2**25


@pytest.mark.parametrize(
    "nodes",
    [
        f"{LOOP}  y = Relu(x)",
        "c = Expand(one, matrix_shape)  e = Exp(c)  y = Relu(x)",
        "c = Expand(one, matrix_shape)  s = Shape(c)  f = Cast<to=1>(s)  k = ReduceMax(f)  y = Add(x, k)",
    ],
)
def test_constant_folding_skips_values_that_no_output_needs(nodes):
    report, peak_bytes = explain_with_peak_bytes(nodes)
    assert report.unsupported == ()
    assert peak_bytes < 2**24


def make_model(pattern, count):
    """Return a model that repeats `pattern`, in which {i} and {j} stand for consecutive indices."""
    nodes = [pattern.format(i=index, j=index + 1) for index in range(count)]
    outputs = [f"t{count}"]
    if "out{i}" in pattern:
        outputs = [f"out{index}" for index in range(count)]
    elif "part{i}" in pattern:
        nodes.append(f"t{count} = Concat<axis=0>({', '.join(f'part{index}' for index in range(count))})")
    signature = f"g (float[1,4] t0) => ({', '.join(f'float[A,B] {name}' for name in outputs)})"
    return parse_model(f"{signature} {{ {'  '.join(reversed(nodes))} }}")


PATTERNS = {
    "chain": "t{j} = Relu(t{i})",
    "dropout_masks": "t{j}, mask{i} = Dropout(t{i})",
    "many_outputs": "out{i} = Relu(t0)",
    "fan_out": "a{i} = Sigmoid(t0)  b{i} = Mul(t0, a{i})  c{i} = Mul(t{i}, t0)  t{j} = Add(c{i}, b{i})",
    "nested_concat": "t{j} = Concat<axis=0>(t{i}, t0)",
    "wide_concat": "part{i} = Add(t0, t0)",
    "long_lifetimes": "a{i} = Relu(t0)  part{i} = Identity(a{i})",
}


def count_function_calls(model):
    with cProfile.Profile() as profile:
        assert explain_model(model).unsupported == ()
    return pstats.Stats(profile).total_calls


@pytest.mark.parametrize("name", PATTERNS)
def test_planning_work_is_linear_in_node_count(name):
    count_function_calls(make_model(PATTERNS[name], 5))
    small, large = (count_function_calls(make_model(PATTERNS[name], count)) for count in (100, 400))
    assert large < 4.4 * small


def test_planning_does_not_recurse_into_nested_concats():
    assert len(explain_model(make_model(PATTERNS["nested_concat"], 2000)).rows) == 2001


def count_device_bytes(min_bytes):
    """Return the bytes of the distinct device buffers of at least `min_bytes` that live Tensors refer to."""
    gc.collect()
    tensors = [each for each in gc.get_objects() if type(each) is cs.Tensor and each.spec.nbytes >= min_bytes]
    return sum({tensor.memory.int_ptr: tensor.spec.nbytes for tensor in tensors}.values())


def test_input_shapes_share_weights():
    rng = np.random.default_rng(0)
    weights = rng.standard_normal((256, 256, 3, 3), np.float32) / 48
    text = "g (float[N,256,4,4] x) => (float[N,256,4,4] y) { c = Conv<pads=[1,1,1,1]>(x, w)  y = Mul(c, scale) }"
    model = parse_model(text, w=weights, scale=np.float32(0.5))
    inputs = [{"x": rng.standard_normal((batch, 256, 4, 4), np.float32)} for batch in (3, 6)]
    network = cs.load_onnx(model)
    first = network.run(inputs[0])[0]
    device_bytes = count_device_bytes(weights.nbytes)
    tracemalloc.start()
    try:
        second = network.run(inputs[1])[0]
        assert count_device_bytes(weights.nbytes) == device_bytes
        assert tracemalloc.get_traced_memory()[0] < weights.nbytes
    finally:
        tracemalloc.stop()
    np.testing.assert_array_equal(network.run(inputs[0])[0], first)
    np.testing.assert_array_equal(assert_matches_onnx_runtime(model, inputs[1]).run(inputs[1])[0], second)


def test_input_shapes_do_not_share_different_weights():
    text = "g (float[N,2,2,2] x, float[2,2,1,1] w) => (float[N,2,2,2] y) { y = Conv(x, w) }"
    network = cs.load_onnx(parse_model(text))
    for batch in (1, 2):
        inputs = {"x": np.ones((batch, 2, 2, 2), np.float32), "w": np.full((2, 2, 1, 1), batch, np.float32)}
        np.testing.assert_array_equal(network.run(inputs)[0], 2 * batch * inputs["x"])
