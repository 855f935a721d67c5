"""Activations at rounding ties and at the limits of each float type."""

import numpy as np
import pytest

import clselect as cs
from clselect.reference.epilogue import apply_epilogue


@pytest.mark.parametrize(
    ("rounding", "y_scale", "bounds", "expected"),
    [
        ("even", 1, (-2.5, 2.5), [-2, 2]),
        ("even", 1, (-3.5, 3.5), [-4, 4]),
        ("even", 0.1, (-0.35, 0.35), [-4, 4]),  # A tie only when the quotient is computed in float32.
        ("even", 1, (-1e300, 1e300), [-100, 100]),
        ("gemmlowp", 1, (-2.5, 2.5), [-3, 3]),
    ],
)
def test_clamp_bound_follows_rounding_mode(rounding, y_scale, bounds, expected):
    quant = cs.Affine(x_scale=1, w_scale=1, y_scale=y_scale, y_zero=1, rounding=rounding)
    options = {"quant": quant, "activation": cs.Clamp(*bounds)}
    a = np.int8([[-100], [100]])
    layer = cs.Gemm(a=a.shape, b=(1, 1), dtype="int8", **options)
    assert (cs.gemm(a, np.int8([[1]]), **options).ravel() - 1).tolist() == expected
    assert (apply_epilogue(layer, a.astype(np.float64), {}).ravel() - 1).tolist() == expected


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize("activation", ["hardswish", "silu", "gelu", "sigmoid", "tanh"])
def test_activation_reaches_asymptote_at_extreme_values(activation, dtype):
    if dtype == "float64" and "fp64" not in cs.device_info().features:
        pytest.skip("the device has no float64")
    magnitudes = (np.finfo(dtype).max / np.array([1, 1.2, 5, 50])).astype(dtype)
    x = np.concatenate([magnitudes, -magnitudes])
    expected = {"sigmoid": x > 0, "tanh": np.sign(x)}.get(activation, np.maximum(x, 0)).astype(dtype)
    layer = cs.Elementwise(input=x.shape, dtype=dtype, activation=activation)
    np.testing.assert_allclose(cs.plan(layer)(x), expected, rtol=4 * np.finfo(dtype).eps)
    with np.errstate(over="ignore"):
        np.testing.assert_array_equal(apply_epilogue(layer, x.astype(np.float64), {}), expected)
