import numpy as np
import pytest

import clselect as cs
from helpers import generate_normal


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
@pytest.mark.parametrize("options", [{}, {"axis": 1}, {"axis": -1, "symmetric": True}])
def test_quantize_round_trip_error_is_at_most_half_scale(dtype, options):
    x = generate_normal(4, 5, 6) + 1
    x[0] = 0
    values, scale, zero = cs.quantize(x, dtype, **options)
    dequantized = cs.dequantize(values, scale, zero, axis=options.get("axis"))
    assert values.dtype == dtype
    assert np.abs(dequantized - x).max() <= np.max(scale) * 0.501 < 0.02
    assert not dequantized[0].any()


def test_quantize_with_explicit_scale_rounds_to_even_and_saturates():
    assert cs.quantize([0.5, 1.5, 2.5, -1e9, np.inf], scale=1, zero=1).values.tolist() == [1, 3, 3, -128, 127]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"x": [np.nan]}, "finite"),
        ({"scale": 0}, "positive"),
        ({"scale": [1, 2]}, "axis="),
        ({"scale": 1, "zero": 200}, "range of int8"),
    ],
)
def test_quantize_rejects_invalid_argument(options, message):
    with pytest.raises(ValueError, match=message):
        cs.quantize(**{"x": [1.0, 2.0]} | options)
