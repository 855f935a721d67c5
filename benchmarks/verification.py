"""Verifies a sample of a benchmark's output. A full float64 reference would take longer than the benchmark."""

import numpy as np

import clselect as cs
from clselect.testing import Expectation

_SAMPLED_ROWS_PER_END = 24
_SAMPLED_CHANNELS_PER_END = 6


def compute_sampled_error(layer: cs.Layer, operands: dict[str, np.ndarray], y: np.ndarray) -> float:
    """Return the relative error of the first and last image, or of a GEMM's first and last rows and columns.

    Return infinity if any element of `y` is not finite.
    """
    if layer.is_float and not np.isfinite(y).all():
        return np.inf
    if isinstance(layer, cs.Gemm):
        rows = _list_end_indices(layer.m, _SAMPLED_ROWS_PER_END)
        columns = _list_end_indices(layer.n, _SAMPLED_ROWS_PER_END)
        a = operands["x"].take(rows, axis=1 if layer.trans_a else 0)
        b = operands["w"].take(columns, axis=0 if layer.trans_b else 1)
        return Expectation(layer.replace(a=a.shape, b=b.shape), {"x": a, "w": b}).compute_relative_error(
            y[np.ix_(rows, columns)]
        )
    if isinstance(layer, cs.ConvBackwardWeights):
        return _compute_weight_gradient_error(layer, operands, y)
    images = _list_end_indices(layer.batch, 1)
    x = operands["x"][images]
    return Expectation(layer.replace(input=x.shape), operands | {"x": x}).compute_relative_error(y[images])


def _compute_weight_gradient_error(
    layer: cs.ConvBackwardWeights, operands: dict[str, np.ndarray], y: np.ndarray
) -> float:
    """Return the relative error of the first and last input and output channels of the last group."""
    group_outputs = layer.out_channels // layer.groups
    channels = np.array(_list_end_indices(layer.weights[1], _SAMPLED_CHANNELS_PER_END))
    out_channels = np.array(_list_end_indices(group_outputs, _SAMPLED_CHANNELS_PER_END)) - group_outputs
    x = operands["x"].take(channels - layer.weights[1], axis=-1 if layer.layout == "NHWC" else 1)
    grad_y = operands["grad_y"].take(out_channels, axis=-1 if layer.out_layout == "NHWC" else 1)
    sample = layer.replace(input=x.shape, weights=(len(out_channels), len(channels), *layer.window), groups=1)
    return Expectation(sample, {"x": x, "grad_y": grad_y}).compute_relative_error(y[np.ix_(out_channels, channels)])


def _list_end_indices(size: int, count: int) -> list[int]:
    """Return the first `count` and the last `count` indices of `range(size)`, without duplicates."""
    return [index for index in range(size) if index < count or index >= size - count]
