"""Post-ops and requantization in numpy."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from clselect.core.layer import Layer
from clselect.core.operator import Arrays
from clselect.core.post_ops import PostOp, infer_value_dtypes
from clselect.core.quantization import Affine, Calibrated
from clselect.reference.numerics import (
    align_with_axis,
    cast_values,
    get_finite_magnitudes,
    round_half_away,
    saturate_values,
)
from clselect_runtime.dtypes import DTYPES
from clselect_runtime.type_aliases import HostArray

_MIN_FLOAT32_STEP_ERROR = 8 * float(np.finfo(np.float32).eps)


class _Stage(NamedTuple):
    """The values that enter the post-ops, in the precision that defines the result, and those post-ops."""

    values: HostArray
    post_ops: Sequence[PostOp]


def apply_epilogue(layer: Layer, accumulators: HostArray, operands: Arrays) -> HostArray:
    """Return the layer's first output: an integer result in its own type, and a float result in float64."""
    spec, quant = layer.primary_output.spec, layer.quant
    if not spec.is_float and isinstance(quant, Affine) and quant.y_scale:
        return _requantize_affine(layer, quant, _add_integer_bias(layer, accumulators, operands))
    values, post_ops = _enter_post_ops(layer, accumulators, operands)
    for post_op, dtype in _pair_with_dtypes(layer, post_ops):
        values = _apply_post_op(layer, post_op, dtype, values, operands)
    if spec.is_float:
        return np.asarray(values, np.float64)
    if values.dtype == spec.dtype:
        return values
    if spec.dtype == "bool":
        return values.astype(bool)
    return saturate_values(round_half_away(values), spec.dtype)


def propagate_error(
    layer: Layer, accumulators: HostArray, errors: HostArray, operands: Arrays, relative_error: float
) -> HostArray:
    """Return a bound on the error of each float result.

    Args:
        layer: The layer.
        accumulators: The exact values before the epilogue.
        errors: A bound on their errors.
        operands: The layer's operands.
        relative_error: The rounding error that each step of the epilogue may add.
    """
    values, post_ops = _enter_post_ops(layer, accumulators, operands)
    if values.dtype.kind == "f":
        values = values.astype(np.float64)
        errors = errors + relative_error * get_finite_magnitudes(values)
    for post_op, dtype in _pair_with_dtypes(layer, post_ops):
        results = _apply_post_op(layer, post_op, dtype, values, operands)
        spread = np.zeros(())
        if values.dtype.kind == results.dtype.kind == "f":
            below, above = (_apply_post_op(layer, post_op, dtype, values + sign * errors, operands) for sign in (-1, 1))
            spread = np.maximum(get_finite_magnitudes(below - results), get_finite_magnitudes(above - results))
        values, errors = results, spread
        if values.dtype.kind == "f":
            is_double = (post_op.definition.result_dtype or dtype) == "float64"
            step_error = relative_error if is_double else max(relative_error, _MIN_FLOAT32_STEP_ERROR)
            absolute_floor = 1 if post_op.definition.is_transcendental else 0
            errors = spread + step_error * (get_finite_magnitudes(values) + absolute_floor)
    return np.asarray(errors)


def _pair_with_dtypes(layer: Layer, post_ops: Sequence[PostOp]) -> Iterator[tuple[PostOp, str]]:
    """Yield each post-op with the type of the value that enters it."""
    yield from zip(post_ops, infer_value_dtypes(post_ops, layer.post_op_dtype), strict=False)


def _align_with_channels(layer: Layer, values: ArrayLike, dtype: DTypeLike) -> HostArray:
    return align_with_axis(values, len(layer.output), layer.channel_axis, dtype)


def _apply_post_op(layer: Layer, post_op: PostOp, dtype: str, values: HostArray, operands: Arrays) -> HostArray:
    """Apply `post_op` to `values`, which have the type `dtype` in a kernel."""
    parameter_dtype = "float32" if DTYPES[dtype].compute_type == "float" else dtype
    parameters = []
    for value in post_op.values:
        if not isinstance(value, str):
            parameter = _align_with_channels(layer, value, parameter_dtype)
        elif value == layer.bias_operand:
            parameter = _align_with_channels(layer, operands[value], values.dtype)
        else:
            operand_type = DTYPES[layer.operands[value].dtype]
            operand = operands[value] if operand_type.is_float else operands[value].astype(operand_type.name)
            parameter = cast_values(operand, parameter_dtype)
        parameters.append(parameter.astype(values.dtype, copy=False))
    function = post_op.definition
    results = np.asarray(function.numpy(values, *parameters))
    return cast_values(results, function.result_dtype) if function.result_dtype else results


def _add_integer_bias(layer: Layer, accumulators: HostArray, operands: Arrays) -> HostArray:
    if layer.bias_operand is None:
        return accumulators
    return np.asarray(accumulators + _align_with_channels(layer, operands[layer.bias_operand], np.float64))


def _enter_post_ops(layer: Layer, accumulators: HostArray, operands: Arrays) -> _Stage:
    quant = layer.quant
    if not (isinstance(quant, Calibrated) or (isinstance(quant, Affine) and quant.x_scale and quant.w_scale)):
        if not DTYPES[layer.post_op_dtype].is_float:
            accumulators = accumulators.astype(layer.post_op_dtype)
        elif layer.all_post_ops:
            accumulators = accumulators.astype(np.float64, copy=False)
        return _Stage(accumulators, layer.all_post_ops)
    values = _add_integer_bias(layer, accumulators, operands).astype(np.float32)
    post_ops = layer.epilogue[1:] if layer.bias_operand else layer.epilogue
    if isinstance(quant, Calibrated):
        values = values * _align_with_channels(layer, quant.w_factor, np.float32) * np.float32(quant.x_factor)
        return _Stage(np.asarray(values), (*post_ops, PostOp("multiply", quant.y_factor)))
    scale = np.float32(quant.x_scale) * _align_with_channels(layer, quant.w_scale or 1, np.float32)
    return _Stage(np.asarray(values * scale, np.float64), post_ops)


def _requantize_affine(layer: Layer, quant: Affine, accumulators: HostArray) -> HostArray:
    real_dtype = np.float32 if quant.rounding == "even" else np.float64
    x_scale, w_scale, y_scale = (
        _align_with_channels(layer, scale or 1, real_dtype) for scale in (quant.x_scale, quant.w_scale, quant.y_scale)
    )
    multiplier = x_scale * w_scale / y_scale
    bounds = np.array([-np.inf, np.inf])
    if layer.activation:
        bounds = _apply_post_op(layer, layer.epilogue[-1], "float64", bounds, {})
    if quant.rounding == "even":
        steps = np.rint(accumulators.astype(np.float32) * multiplier)
        low, high = np.rint(bounds.astype(np.float32) / y_scale)
    else:
        steps = np.vectorize(_multiply_gemmlowp, otypes=[np.float64])(accumulators, multiplier)
        low, high = round_half_away(bounds / y_scale)
    return saturate_values(np.clip(np.asarray(steps, np.float64), low, high) + quant.y_zero, layer.out_dtype)


def _multiply_gemmlowp(accumulator: float, multiplier: float) -> float:
    """Return `accumulator * multiplier` with gemmlowp's two roundings, computed in unbounded integers."""
    mantissa, exponent = math.frexp(multiplier)
    fixed_point = math.floor(mantissa * 2**31 + 0.5)
    if fixed_point == 2**31:
        fixed_point, exponent = fixed_point // 2, exponent + 1
    high_product = ((int(accumulator) << max(exponent, 0)) * fixed_point + 2**30) >> 31
    right_shift = max(-exponent, 0)
    half = (1 << right_shift) // 2
    return math.copysign((abs(high_product) + half) >> right_shift, high_product)
