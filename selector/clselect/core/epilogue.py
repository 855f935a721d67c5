"""Generates what epilogue.h needs for a layer: the code of its post-ops, its constants and its table.

The table holds every number of the epilogue, one row each. Which rows exist depends only on the layer's structure, so
layers that differ in scales, zero points or slopes share their programs.
"""

from typing import Any, TypeAlias

import numpy as np

from clselect.core.activations import ACTIVATIONS, Clamp, get_activation_kind
from clselect.core.layer import Layer
from clselect.core.post_op_code import assign_rows, generate_post_op_code
from clselect.core.quantization import Affine, Calibrated, FixedPoint
from clselect_runtime.dtypes import DTYPES, DType
from clselect_runtime.tensor_spec import round_up
from clselect_runtime.type_aliases import Defines, HostArray

_Rows: TypeAlias = dict[str, float | tuple[int, ...] | HostArray]

_STANDARD_ROWS = (
    "BIAS", "SLOPE", "FLOOR", "CEILING", "ALPHA", "BETA", "PAD_VALUE", "SCALE", "SHIFT", "X_FACTOR", "Y_FACTOR",
    "X_ZERO", "X_ZERO_BYTES", "W_ZERO", "ANY_W_ZERO", "Y_ZERO", "LOW", "HIGH",
)  # fmt: skip
"""The rows whose constants are always defined, as -1 if the layer does not have them."""
_CHANNEL_PADDING = 256  # A kernel's last tile may read this many values past the last channel.
_GEMMLOWP_SHIFT_RANGE = (-40, 34)  # Beyond it, every non-zero accumulator rounds to 0 or saturates.
_ACTIVATION_IDS = {f"ACTIVATION_{kind}": index for index, kind in enumerate(("none", *sorted(ACTIVATIONS)))}


def make_epilogue_defines(layer: Layer) -> Defines:
    """Return the JIT constants of the layer's epilogue."""
    result_type = DTYPES[layer.out_dtype]
    # An integer layer adds its bias to the accumulator before it converts that to a float.
    has_integer_bias = layer.bias_operand and not layer.is_float
    float_post_ops = layer.epilogue[1:] if has_integer_bias else layer.epilogue
    real_dtype = "float64" if layer.dtype == "float64" else "float32"
    return {
        **{f"ROW_{name}": -1 for name in _STANDARD_ROWS},
        **{f"ROW_{name}": index for index, name in enumerate(_compute_rows(layer))},
        **_ACTIVATION_IDS,
        "TABLE_PITCH": _get_table_pitch(layer),
        "SUM_TYPE": DTYPES[layer.dtype].compute_type,
        "REAL_TYPE": DTYPES[real_dtype].compute_type,
        "INTEGER_SUM": not layer.is_float,
        "FLOAT_RESULT": result_type.is_float,
        "SMALL_RESULT": result_type.bits < 32,
        "HAS_BIAS": layer.bias_operand is not None,
        "HAS_RESIDUAL": layer.residual,
        "HAS_ZERO_POINTS": isinstance(layer.quant, Affine),
        "ACTIVATION": f"ACTIVATION_{get_activation_kind(layer.activation)}",
        "QUANTIZATION": f"QUANTIZATION_{_get_requantization(layer)}",
        "FRACTION_BITS": layer.quant.fraction_bits if isinstance(layer.quant, FixedPoint) else 0,
        "HAS_TRANSCENDENTAL_POST_OPS": any(post_op.definition.is_transcendental for post_op in layer.all_post_ops),
        "APPLY_EPILOGUE_POST_OPS(lanes, value)": generate_post_op_code(layer, float_post_ops, real_dtype),
    }


def make_epilogue_table(layer: Layer) -> HostArray:
    """Return the layer's table. If the layer has a bias, row 0 is reserved for it.

    The table has the compute type of `layer.dtype`. A row of another type holds the bits of its values.
    """
    rows = _compute_rows(layer)
    table = np.zeros((max(len(rows), 1), _get_table_pitch(layer)), _get_compute_dtype(DTYPES[layer.dtype]))
    for row, values in zip(table, rows.values(), strict=False):
        if not layer.is_float and np.asarray(values).dtype == np.float32:
            row = row.view(np.float32)
        if np.size(values) > 1:
            row = row[: np.size(values)]
        with np.errstate(over="ignore"):
            row[:] = values
    return table


def _get_table_pitch(layer: Layer) -> int:
    return round_up(layer.table_channel_count, 16) + _CHANNEL_PADDING


def _get_compute_dtype(dtype: DType) -> np.dtype[Any]:
    """Return the numpy type that corresponds to `dtype.compute_type`."""
    return next(entry.numpy_dtype for entry in DTYPES.values() if entry.storage_type == dtype.compute_type)


def _compute_post_op_rows(layer: Layer) -> _Rows:
    """Return the numbers of the post-ops, each as the bits of the type in which its post-op computes."""
    rows: _Rows = {}
    table_dtype, pitch = _get_compute_dtype(DTYPES[layer.dtype]), _get_table_pitch(layer)
    for _, value_type, parameters in assign_rows(layer.all_post_ops, layer.post_op_dtype):
        for _, value, row in parameters:
            if not row:
                continue
            values = np.zeros(pitch, _get_compute_dtype(value_type))
            with np.errstate(over="ignore"):
                values[: len(value) if isinstance(value, tuple) else pitch] = value
            words = values.view(table_dtype)
            rows[row] = words[:pitch]
            if len(words) > pitch:
                rows[f"{row}_CONTINUED"] = words[pitch:]
    return rows


def _get_requantization(layer: Layer) -> str:
    """Return the suffix of the layer's QUANTIZATION constant."""
    quant = layer.quant
    if not isinstance(quant, Affine):
        return quant.kind if quant else "none"
    if quant.x_scale is None:
        return "none"
    return "to_float" if layer.out_dtype == "float32" else quant.rounding


def _compute_rows(layer: Layer) -> _Rows:
    rows: _Rows = {"BIAS": 0} if layer.bias_operand else {}
    rows |= layer.get_table_rows()
    rows |= _compute_post_op_rows(layer)
    quant, requantization = layer.quant, _get_requantization(layer)
    if isinstance(quant, Affine):
        rows |= _compute_zero_point_rows(quant)
        if requantization != "none":
            rows |= _compute_multiplier_rows(quant, requantization)
    elif isinstance(quant, Calibrated):
        factors = {"SCALE": quant.w_factor, "X_FACTOR": quant.x_factor, "Y_FACTOR": quant.y_factor}
        rows |= {name: np.array(factor, np.float32) for name, factor in factors.items()}
    if DTYPES[layer.out_dtype].is_integer and (layer.activation or requantization != "none"):
        rows["LOW"], rows["HIGH"] = _compute_result_range(layer)
    return rows


def _compute_zero_point_rows(quant: Affine) -> _Rows:
    return {
        "X_ZERO": quant.x_zero,
        "X_ZERO_BYTES": np.full(4, quant.x_zero & 0xFF, np.uint8).view(np.int32)[0],
        "W_ZERO": quant.w_zero,
        "ANY_W_ZERO": bool(np.any(quant.w_zero)),
        "Y_ZERO": quant.y_zero,
    }


def _compute_multiplier_rows(quant: Affine, requantization: str) -> _Rows:
    real_dtype = np.float64 if requantization == "gemmlowp" else np.float32
    multiplier = np.array(quant.x_scale, real_dtype) * np.array(quant.w_scale, real_dtype)
    if requantization != "to_float":
        multiplier = multiplier / np.array(quant.y_scale, real_dtype)
    if requantization != "gemmlowp":
        return {"SCALE": multiplier}
    mantissa, exponent = np.frexp(multiplier)
    fixed_point = np.floor(mantissa * 2**31 + 0.5).astype(np.int64)
    carry = fixed_point == 2**31
    return {"SCALE": fixed_point >> carry, "SHIFT": np.clip(exponent + carry, *_GEMMLOWP_SHIFT_RANGE)}


def _compute_result_range(layer: Layer) -> tuple[int, int]:
    """Return the range of the result's type, narrowed by the activation unless that precedes the rounding."""
    limits, activation, quant = np.iinfo(layer.out_dtype), layer.activation, layer.quant
    if activation is None or isinstance(quant, Calibrated):
        return limits.min, limits.max
    bounds = activation.bounds if isinstance(activation, Clamp) else (0, 6 if activation == "relu6" else np.inf)
    scale, zero_point = (quant.y_scale or 1, quant.y_zero) if isinstance(quant, Affine) else (1, 0)
    if _get_requantization(layer) == "even":
        with np.errstate(over="ignore"):  # QuantizeLinear divides in float32, which decides what is a tie.
            steps = np.rint(np.array(bounds, np.float32) / np.float32(scale)).astype(float)
    else:
        quotients = np.array(bounds, float) / scale
        steps = np.copysign(np.floor(abs(quotients) + 0.5), quotients)
    low, high = np.clip(zero_point + steps, limits.min, limits.max)
    return int(low), int(high)
