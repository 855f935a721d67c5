"""The documented error bounds on worst-case inputs, for every kernel that accepts the layer."""

import numpy as np
import pytest

import clselect as cs
from clselect.testing import Expectation
from helpers import generate_normal, list_valid_kernels, run_layer


def multiply_sequentially(a, b):
    total = np.zeros((len(a), b.shape[1]), np.float32)
    for k in range(len(b)):
        total += a[:, k, None] * b[k]
    return total


INPUT_TRANSFORMS = {
    "normal": lambda a, b: (a, b),
    "positive": lambda a, b: (np.abs(a), np.abs(b)),
    "tiny a": lambda a, b: (a * np.float32(1e-30), b),
    "huge a": lambda a, b: (a * np.float32(1e30), b),
    "tiny b": lambda a, b: (a, b * np.float32(1e-30)),
    "huge b": lambda a, b: (a, b * np.float32(1e30)),
}


@pytest.mark.parametrize("transform", INPUT_TRANSFORMS.values(), ids=INPUT_TRANSFORMS)
@pytest.mark.parametrize("length", [24, 9000])
def test_gemm_float32_error_is_within_twice_sequential_summation(length, transform):
    layer = cs.Gemm(a=(40, length), b=(length, 24), constant_b=True)
    x, w = transform(generate_normal(*layer.a), generate_normal(*layer.b, seed=1))
    expected = Expectation(layer, {"x": x, "w": w})
    tolerance = max(5e-7, 2 * expected.compute_relative_error(multiply_sequentially(x, w)))
    for kernel in list_valid_kernels(layer):
        actual = run_layer(layer, {"x": x, "w": w}, kernel)["y"]
        assert expected.compute_relative_error(actual) <= tolerance, kernel


@pytest.mark.parametrize("length", [30_000, 300_000])
def test_gemm_float16_accumulates_long_reductions_in_float32(length):
    layer = cs.Gemm(a=(16, length), b=(length, 16), dtype="float16", constant_b=True)
    operands = {
        "x": np.abs(generate_normal(*layer.a, dtype="float16")),
        "w": np.abs(generate_normal(*layer.b, dtype="float16")) / 16,
    }
    expected = Expectation(layer, operands)
    for kernel in list_valid_kernels(layer):
        assert expected.compute_relative_error(run_layer(layer, operands, kernel)["y"]) <= 5e-4, kernel


def test_gemm_does_not_overflow_on_max_float32_input():
    layer = cs.Gemm(a=(16, 8), b=(8, 8), constant_b=True)
    x = np.full(layer.a, np.finfo(np.float32).max)
    for kernel in list_valid_kernels(layer):
        np.testing.assert_allclose(
            run_layer(layer, {"x": x, "w": np.eye(8, dtype=np.float32) / 2}, kernel)["y"], x / 2, rtol=3e-7
        )
