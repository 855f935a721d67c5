"""Scalar functions on special values, typed chains, and the access patterns of `elementwise.vectors`.

Each case costs a compilation. CLSELECT_TEST_EXHAUSTIVE=1 runs every function in every type.
"""

import json
import math

import numpy as np
import pytest
import torch

import clselect as cs
from clselect.core.scalar_functions import SCALAR_FUNCTIONS
from clselect.plugin.layer_files import parse_layer
from clselect.reference import Expectation
from clselect.testing import check_kernel
from helpers import IS_EXHAUSTIVE

FLOAT_VALUES = (0, -0.0, 0.5, -0.75, 1, -1, 2.5, -3, 3.5, 7, 30, -30, 300.25, -300.25, math.inf, -math.inf, math.nan)


def list_function_cases():
    cases = []
    for name, function in SCALAR_FUNCTIONS.items():
        dtypes = [dtype for dtype, entry in cs.DTYPES.items() if entry.kind in function.kinds]
        if not IS_EXHAUSTIVE:
            dtypes = ["float32"] if "float" in function.kinds else ["int8"]
            dtypes += ["int64"] if function.integer_opencl else []
        if IS_EXHAUSTIVE or not name.startswith("reverse_") or name == "reverse_divide":
            cases += [(name, dtype) for dtype in dtypes if (name, dtype) != ("quantize", "float64")]
    return cases


def make_special_values(dtype):
    if cs.DTYPES[dtype].is_float:
        return np.array(FLOAT_VALUES, cs.DTYPES[dtype].numpy_dtype)
    if dtype == "bool":
        return np.arange(17) % 2 == 0
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    values = (0, 1, -1, 2, -2, 3, -3, 7, -7, 8, 31, 64, 100, low, low + 1, high, high - 1)
    return np.array([value for value in values if value >= low], dtype)


def run_post_ops(x, *post_ops, **other_inputs):
    layer = cs.Elementwise(
        input=x.shape,
        dtype=x.dtype,
        other_inputs=[array.shape for array in other_inputs.values()],
        other_dtypes=[array.dtype for array in other_inputs.values()],
        post_ops=post_ops,
    )
    operands = {"x": x, **other_inputs}
    actual = cs.plan(layer)(x, **other_inputs)
    assert Expectation(layer, operands).find_mismatch({"y": actual}) is None
    return actual


@pytest.mark.parametrize(("function", "dtype"), list_function_cases())
def test_scalar_function_matches_numpy_on_special_values(function, dtype, device):
    if "float64" in (dtype, function.removeprefix("cast_")) and "fp64" not in device.features:
        pytest.skip("the device has no float64")
    values, definition = make_special_values(dtype), SCALAR_FUNCTIONS[function]
    parameters = [values[:, None], values[:, None, None]][: len(definition.parameters)]
    if function.endswith("_dequantized"):
        parameters[1:] = [np.array(value, values.dtype) for value in (0.5, 2)]
    elif definition.parameters and "operand" not in definition.parameters and cs.DTYPES[dtype].is_float:
        parameters = [np.array(value, values.dtype) for value in (0.5, 2)][: len(parameters)]
    other_inputs = {f"x{number}": array for number, array in enumerate(parameters, 1)}
    result = run_post_ops(values, cs.PostOp(function, *other_inputs), **other_inputs)
    assert result.dtype.name == (definition.result_dtype or dtype)


@pytest.mark.parametrize(
    ("function", "compute_expected", "max_ulps", "absolute_tolerance"),
    [
        ("exp", torch.exp, 3, 0),
        ("tanh", torch.tanh, 6, 0),
        ("erf", torch.erf, 6, 0),
        ("sigmoid", torch.sigmoid, 6, 1e-37),
        ("gelu", torch.nn.functional.gelu, 3, 1e-7),
        ("mish", torch.nn.functional.mish, 10, 1e-35),
    ],
)
def test_polynomial_is_accurate_over_the_float32_range(function, compute_expected, max_ulps, absolute_tolerance):
    magnitudes = np.concatenate([np.geomspace(1e-30, 3e38, 20000), np.linspace(0, 12, 60000), np.linspace(80, 90, 99)])
    x = np.concatenate([magnitudes, -magnitudes]).astype(np.float32)
    expected = compute_expected(torch.from_numpy(x).double())
    actual = cs.plan(cs.Elementwise(input=x.shape, post_ops=[function]))(x)

    rounded = expected.float().numpy()
    is_finite = np.isfinite(rounded)
    np.testing.assert_array_equal(actual[~is_finite], rounded[~is_finite])
    errors = np.abs(actual[is_finite] - expected.numpy()[is_finite])
    spacing = np.spacing(np.abs(rounded[is_finite])).astype(np.float64)
    assert (np.maximum(errors - max(absolute_tolerance, np.finfo(np.float32).tiny), 0) / spacing).max() <= max_ulps


def test_integer_division_truncates_wraps_and_survives_zero():
    x, divisors = np.int32([7, -7, 7, -(2**31), 5]), np.int32([2, 2, -2, -1, 0])
    assert run_post_ops(x, cs.PostOp("divide", "x1"), x1=divisors).tolist() == [3, -3, -3, -(2**31), 0]


def test_int64_constants_are_exact():
    post_ops = (cs.PostOp("add", 2**62 + 1), cs.PostOp("subtract", [0, 2**53 + 1]))
    assert run_post_ops(np.int64([2, 2**53 + 3]), *post_ops).tolist() == [2**62 + 3, 2**62 + 3]


def test_int64_constants_round_trip_through_json():
    layer = cs.Elementwise(input=(2,), dtype="int64", post_ops=[cs.PostOp("add", [1, 2**63 - 1])])
    assert parse_layer(json.loads(layer.model_dump_json())).post_ops[0].values == ((1, 2**63 - 1),)


def test_chain_changes_type_at_each_cast_and_comparison():
    post_ops = (
        "cast_float16",
        "cast_int64",
        cs.PostOp("add", 2**40),
        "cast_int8",
        cs.PostOp("less", [5, 5, 0]),
        "cast_float32",
        cs.PostOp("select", "x1", -0.5),
    )
    result = run_post_ops(np.float32([2053, 5.9, -1.9]), *post_ops, x1=np.uint8([200]))
    assert result.tolist() == [200, -0.5, 200]  # 2053 rounds to 2052 in float16, which wraps to 4.


@pytest.mark.parametrize(("exponent", "function"), [(2, "square"), (3.0, "cube"), (-0.5, "rsqrt"), (2.5, "power")])
def test_power_with_small_constant_exponent_is_specialized(exponent, function):
    assert cs.PostOp("power", exponent).function == function


@pytest.mark.parametrize(
    ("shape", "pitches", "other_shape", "dtype", "access"),
    [
        ((2, 37, 3, 21), (2331, 1, 37, 111), (37, 1, 21), "float32", "X_ACCESS TRANSPOSED"),
        ((64, 48), (1, 64), (48,), "float16", "X_ACCESS TRANSPOSED"),
        ((5, 7, 3), None, (3,), "float32", "TABLE_ACCESS GATHERED"),
        ((2, 3, 2, 3, 2, 2, 2, 16), None, (2, 3, 1, 1, 1, 16), "float32", "X1_ACCESS STRIDED"),
    ],
)
def test_access_pattern_matches_reference(shape, pitches, other_shape, dtype, access):
    post_ops = [cs.PostOp("multiply", "x1"), cs.PostOp("add", range(shape[-1]))]
    layer = cs.Elementwise(
        input=cs.TensorSpec(shape, dtype, pitches=pitches), other_inputs=[other_shape], post_ops=post_ops
    )
    assert f"#define {access}" in cs.explain(layer, source=True).launches[0].source
    assert check_kernel("elementwise.vectors", layers=[layer], draw=False).runs


@pytest.mark.parametrize(
    ("options", "feature"),
    [
        ({"dtype": "int8"}, "typed_values"),
        ({"out_dtype": "int8"}, "typed_values"),
        ({"post_ops": ["cast_int32", "cast_float32"]}, "typed_values"),
        ({"other_inputs": [(1,)], "other_dtypes": ["bool"]}, "typed_values"),
        ({"post_ops": ["erf"]}, "post_ops"),
        ({"input": (2,) * 7}, "high_rank"),
    ],
)
def test_new_behaviour_requires_a_feature(options, feature):
    assert feature in cs.Elementwise(**{"input": (4,), **options}).required_key.features


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"dtype": "int32", "post_ops": ["exp"]}, TypeError, "'exp' needs a value of kind float, got int32"),
        ({"post_ops": ["is_nan", "abs"]}, TypeError, "'abs' needs a value of kind float or int or uint, got bool"),
        ({"dtype": "int8", "post_ops": [cs.PostOp("add", 128)]}, ValueError, "from -128 to 127 .* got 128"),
        ({"dtype": "int8", "post_ops": [cs.PostOp("add", 0.5)]}, ValueError, "must be an integer"),
        ({"other_inputs": [(4,)], "other_dtypes": ["bool"] * 2}, ValueError, "one type for each of the 1"),
        ({"input": (2, 1) * 4, "other_inputs": [(1, 2) * 4]}, ValueError, "at most 6 axes may remain"),
    ],
)
def test_invalid_elementwise_is_rejected(options, error, message):
    with pytest.raises(error, match=message):
        cs.Elementwise(**{"input": (4,), **options})


def test_parameter_rows_do_not_collide_with_rows_of_layers():
    layer_rows = {"alpha", "beta", "bias", "scale", "shift", "low", "high", "pad_value"}
    assert not layer_rows & {name for function in SCALAR_FUNCTIONS.values() for name in function.parameters}
