"""Views, computed weights and non-float values in networks."""

import subprocess
import sys

import numpy as np
import pytest

from helpers import generate_normal
from onnx_models import assert_matches_onnx_runtime, parse_model

X = generate_normal(1, 4, 5, 6)
CONSTANTS = {
    "w": generate_normal(4, 4, 1, 1),
    "starts": [-1, -99],
    "ends": [-99, -99],
    "axes": [3, 2],
    "steps": [-2, -1],
    "shape": [3, 4, 5, 6],
    "sizes": [1, 3],
}


@pytest.mark.parametrize(
    ("nodes", "ops"),
    [
        ("c = Conv(x, w)  s = Slice(c, starts, ends, axes, steps)  y = Relu(s)", ["conv", "elementwise"]),
        ("s = Slice(x, starts, ends, axes, steps)  y = Conv(s, w)", ["conv"]),
        ("e = Expand(x, shape)  y = Conv(e, w)", ["conv"]),
        ("c = Conv(x, w)  a, b = Split<axis=1>(c, sizes)  y = Mul(a, b)", ["conv", "elementwise"]),
        ("t = Transpose<perm=[0,1,3,2]>(x)  y = MatMul(x, t)", ["gemm"]),
    ],
)
def test_view_adds_no_copy(nodes, ops):
    model = parse_model(f"g (float[1,4,5,6] x) => (float[A,B,C,D] y) {{ {nodes} }}", **CONSTANTS)
    assert [row.op for row in assert_matches_onnx_runtime(model, {"x": X}).explain().rows] == ops


def test_conv_takes_computed_weights_and_bias():
    text = """g (float[1,4,5,6] x) => (float[1,1,1,1] y) {
        k = Relu(x)  mean = ReduceMean<axes=[2,3]>(x)  b, rest = Split<axis=1>(mean, sizes)  bias = Reshape(b, one)
        y = Conv(x, k, bias)
    }"""
    assert_matches_onnx_runtime(parse_model(text, one=[1], **CONSTANTS), {"x": X})


@pytest.mark.parametrize(("onnx_type", "dtype"), [("int64", np.int64), ("bool", np.bool_)])
def test_index_and_mask_values_pass_through(onnx_type, dtype):
    text = f"g ({onnx_type}[2,3] x) => ({onnx_type}[6,2] y) {{ t = Transpose(x)  y = Concat<axis=0>(t, t) }}"
    x = np.array([[0, 2**40 + 1, 2], [3, 0, -5]]).astype(dtype)
    network = assert_matches_onnx_runtime(parse_model(text), {"x": x})
    np.testing.assert_array_equal(network(x), np.concatenate([x.T, x.T]), strict=True)


def test_import_clselect_does_not_import_onnx():
    code = "import sys, clselect; clselect.list_operators(); assert 'onnx' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True, timeout=60)


@pytest.mark.parametrize(("parts", "copy_count"), [("a, b", 0), ("b, a", 2), ("a, a", 2), ("a, a, b, b", 2)])
def test_concat_of_consecutive_slices_is_written_in_place(parts, copy_count):
    text = f"""g (float[2,8] x) => (float[2,C] y) {{
        t = Relu(x)  a, b = Split<axis=1>(t)  c = Neg(b)  y = Concat<axis=1>({parts}, c)
    }}"""
    x = np.linspace(-1, 3, 16, dtype=np.float32).reshape(2, 8)
    network = assert_matches_onnx_runtime(parse_model(text), {"x": x})
    assert sum(row.kernel == "copy" for row in network.explain().rows) == copy_count
