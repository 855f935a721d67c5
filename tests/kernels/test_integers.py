"""Requantization on ties and extremes, against values computed from the definitions with Python integers."""

from fractions import Fraction

import numpy as np
import pytest

import clselect as cs
from clselect.testing import reference
from clselect_kernels.conv.imad import select_output_block
from helpers import run_layer

ACCUMULATORS = [-10, -6, -2, 1, 2, 5, 10]


def requantize(accumulators, quant, **options):
    """Requantize `accumulators`, passed as the bias, and assert that the selected kernel matches the reference."""
    layer = cs.Conv(input=(1, 1, 1), weights=(len(accumulators), 1, 1), dtype="int8", bias=True, quant=quant, **options)
    operands = {
        "x": np.zeros(layer.input, np.int8),
        "w": np.zeros(layer.weights, np.int8),
        "bias": np.int32(accumulators),
    }
    actual = run_layer(layer, operands)["y"].ravel().tolist()
    assert actual == reference(layer, operands)["y"].ravel().tolist()
    return actual


def round_half_away(value):
    return int(abs(value) + Fraction(1, 2)) * (1 if value > 0 else -1)


@pytest.mark.parametrize(
    ("quant", "expected"),
    [
        (cs.Affine(x_scale=0.5, w_scale=0.5, y_scale=1), [-2, -2, 0, 0, 0, 1, 2]),
        (cs.Affine(x_scale=0.5, w_scale=0.5, y_scale=1, rounding="gemmlowp"), [-3, -2, -1, 1, 1, 2, 3]),
        (cs.Calibrated(x_factor=0.5, w_factor=0.25, y_factor=2), [-3, -2, -1, 0, 1, 1, 3]),
    ],
    ids=["even", "gemmlowp", "calibrated"],
)
def test_requantization_rounds_ties_by_scheme(quant, expected):
    assert requantize(ACCUMULATORS, quant) == expected


@pytest.mark.parametrize("scale", [2.0**-31, 1e-20, 3e-5, 0.3, 1 - 2.0**-24, 1, 7.5, 1e12])
def test_gemmlowp_requantization_is_exact_at_extreme_values(scale):
    accumulators = [-(2**31), -(2**30) - 1, -12345, -1, 0, 1, 50001, 2**30, 2**31 - 1]
    mantissa, exponent = Fraction(float(np.float32(scale))), 0
    while not Fraction(1, 2) <= mantissa < 1:
        mantissa, exponent = (mantissa / 2, exponent + 1) if mantissa >= 1 else (mantissa * 2, exponent - 1)
    high_products = [
        ((total << max(exponent, 0)) * round_half_away(mantissa * 2**31) + 2**30) >> 31 for total in accumulators
    ]
    expected = [
        min(max(round_half_away(Fraction(high, 2 ** max(-exponent, 0))) + 7, -(2**31)), 2**31 - 1)
        for high in high_products
    ]
    quant = cs.Affine(x_scale=scale, w_scale=1, y_scale=1, y_zero=7, rounding="gemmlowp")
    assert requantize(accumulators, quant, out_dtype="int32") == expected


def test_requantization_saturates_to_dtype_and_clamp_range():
    quant = cs.Affine(x_scale=1, w_scale=1, y_scale=0.8, y_zero=11)
    assert requantize([-(2**31), 2**31 - 1], quant) == [-128, 127]
    # In float32, as QuantizeLinear divides, 6 / 0.8 is exactly 7.5, which rounds to 8.
    assert requantize([-(2**31), 2**31 - 1], quant, activation="relu6", out_dtype="uint8") == [11, 11 + 8]


@pytest.mark.parametrize("kernel", ["gemm.gpu_direct", "gemm.gpu_packed", "gemm.reference"])
@pytest.mark.parametrize(("dtype", "bits"), [("int8", 1), ("int16", 1), ("int16", 12)])
def test_fixed_point_gemm_rounds_each_product_and_saturates_in_order(kernel, dtype, bits):
    limits, random = np.iinfo(dtype), np.random.default_rng(0)
    a, b = (random.choice([limits.min, limits.max, 3, -1], shape).astype(dtype) for shape in ((3, 60), (60, 4)))

    def saturate(value, width):
        return min(max(value, -(2 ** (width - 1))), 2 ** (width - 1) - 1)

    def compute_dot_product(row, column):
        total = 0
        for left, right in zip(row, column, strict=True):
            total = saturate(total + ((left * right + 2 ** (bits - 1)) >> bits), 2 * limits.bits)
        return saturate(
            (saturate(total, limits.bits) * round_half_away(-0.75 * 2**bits) + 2 ** (bits - 1)) >> bits, limits.bits
        )

    expected = [[compute_dot_product(row, column) for column in b.T.tolist()] for row in a.tolist()]
    assert cs.gemm(a, b, alpha=-0.75, quant=cs.FixedPoint(bits), kernel=kernel).tolist() == expected


def test_programs_are_independent_of_scales_and_zero_points():
    def get_sources(**quant):
        layer = cs.Conv(input=(1, 6, 9, 9), weights=(2, 6, 3, 3), padding=1, dtype="uint8", quant=cs.Affine(**quant))
        return [launch.source for launch in cs.explain(layer, source=True).launches]

    assert get_sources(x_scale=1, w_scale=1, y_scale=1) == get_sources(
        x_scale=2, x_zero=9, w_scale=[1, 3], w_zero=[4, 5], y_scale=7, y_zero=1
    )


@pytest.mark.parametrize(
    ("width", "window", "stride", "block"),
    [(56, 3, 1, (1, 14)), (28, 3, 2, (1, 7)), (17, 1, 1, (1, 16)), (4, 3, 1, (4, 4)), (5, 20, 1, (1, 1))],
)
def test_imad_output_block_matches_cldnn(width, window, stride, block):
    input_size = (width - 1) * stride + window
    assert (
        select_output_block(
            cs.Conv(input=(1, 4, input_size, input_size), weights=(4, 4, window, window), stride=stride, dtype="int8")
        )
        == block
    )
