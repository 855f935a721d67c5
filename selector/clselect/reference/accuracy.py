"""Compares a kernel's results with the reference."""

from functools import cached_property
from math import sqrt

import numpy as np

from clselect.core.layer import Layer
from clselect.core.operator import Arrays
from clselect.plugin.operator_registry import get_operator
from clselect.reference.epilogue import propagate_error
from clselect.reference.numerics import get_finite_magnitudes, get_operand_magnitudes, widen_values
from clselect.reference.results import compute_raw_outputs, convert_to_float64, finish_outputs
from clselect_runtime.dtypes import DTYPES
from clselect_runtime.type_aliases import HostArray

_MIN_OUTPUTS_FOR_NORM = 256  # The relative error of fewer outputs is too noisy to test.
_FLOAT32_LOOP_ERROR = 2e-8  # A plain float32 loop over n random terms has this relative error, times sqrt(n).
_FLOAT64_LOOP_ERROR = 5e-16


class Expectation:
    """The reference results for some operands, with the tolerances for a kernel's results.

    Integers must be equal. Floats must meet the accuracy table as a whole. Each must also be within
    `8 + 2 * sqrt(terms)` epsilons of the sum of its absolute terms, plus the rounding of the result itself.

    Args:
        layer: The layer.
        operands: Every input and constant, by operand name.

    Attributes:
        results: The reference results, by operand name.
    """

    def __init__(self, layer: Layer, operands: Arrays) -> None:
        self._layer, self._operands = layer, operands
        self._primary_name = layer.primary_output.name
        arrays = convert_to_float64(operands)
        self._raw_outputs = compute_raw_outputs(layer, arrays)
        self.results = finish_outputs(layer, self._raw_outputs, arrays)

    def compute_relative_error(self, actual: HostArray) -> float:
        """Return ||actual - expected|| / ||expected|| for the first output, over the finite expected values."""
        expected = self.results[self._primary_name].astype(np.float64)
        is_finite = np.isfinite(expected)
        actual, expected = actual[is_finite].astype(np.float64), expected[is_finite]
        scale = np.abs(expected).max(initial=0) or 1  # Keeps the squares of extreme values in range.
        return float(np.linalg.norm((actual - expected) / scale) / (np.linalg.norm(expected / scale) or 1))

    def find_mismatch(self, results: Arrays) -> str | None:
        """Return a description of the first way in which `results` exceed the tolerances, or None."""
        for name in self.results:
            if mismatch := self._compare_elements(name, results[name]):
                return mismatch
        layer, actual = self._layer, results[self._primary_name]
        is_linear = layer.is_float and layer.primary_output.spec.is_float and not (layer.activation or layer.post_ops)
        if is_linear and actual.size >= _MIN_OUTPUTS_FOR_NORM:
            error, limit = self.compute_relative_error(actual), self._get_norm_tolerance()
            if error > limit:
                return f"the relative error is {error:.2g}, and precision {layer.precision!r} allows {limit:.2g}"
        return None

    def _compare_elements(self, name: str, actual: HostArray) -> str | None:
        expected, is_float = self.results[name], self._layer.operands[name].is_float
        with np.errstate(all="ignore"):
            rounded = expected.astype(actual.dtype) if is_float else expected  # An overflow rounds to infinity.
            matches = (actual == rounded) | (np.isnan(actual) & np.isnan(expected))
            if is_float:
                actual = actual.astype(np.float64)
            if is_float and not matches.all():
                matches |= np.abs(actual - expected) <= self._get_element_tolerances(name)
        if matches.all():
            return None
        index = tuple(map(int, np.unravel_index(matches.argmin(), matches.shape)))
        format_value = "{:.9g}".format if is_float else int
        return (
            f"{matches.size - int(matches.sum())} of {matches.size} values of {name} are wrong: "
            f"at {index}, expected {format_value(expected[index])}, got {format_value(actual[index])}"
        )

    def _get_norm_tolerance(self) -> float:
        layer = self._layer
        if layer.dtype == layer.primary_output.spec.dtype == "float64":
            return 2 * _FLOAT64_LOOP_ERROR * sqrt(layer.reduction_length + 16)
        dtypes = DTYPES[layer.dtype], DTYPES[layer.primary_output.spec.dtype]
        if layer.precision == "fast":
            return max(dtype.fast_tolerance for dtype in dtypes)
        return max(*(dtype.tolerance for dtype in dtypes), 2 * _FLOAT32_LOOP_ERROR * sqrt(layer.reduction_length))

    def _get_element_tolerances(self, name: str) -> HostArray:
        magnitudes = get_finite_magnitudes(self.results[name])
        if name == self._primary_name:
            errors = self._primary_errors
        else:
            errors = self._relative_error * (magnitudes + magnitudes.mean())
        storage = DTYPES[self._layer.operands[name].dtype].float_limits
        return np.asarray(errors + float(storage.eps) * magnitudes + float(storage.smallest_subnormal))

    @property
    def _relative_error(self) -> float:
        epsilon = float(np.finfo(np.float64 if self._layer.dtype == "float64" else np.float32).eps)
        return (8 + 2 * sqrt(self._layer.reduction_length)) * epsilon

    @cached_property
    def _primary_errors(self) -> HostArray:
        """A bound on the error of each element of the first output, before it is rounded to its type."""
        layer, arrays = self._layer, convert_to_float64(self._operands)
        raw = widen_values(self._raw_outputs[self._primary_name])
        errors = np.zeros(())
        if layer.is_float:
            magnitudes = self._compute_term_magnitudes(arrays)
            errors = self._relative_error * magnitudes
            if layer.precision == "fast":
                errors = errors + DTYPES[layer.dtype].fast_tolerance * (3 * magnitudes + magnitudes.mean())
        return propagate_error(layer, raw, errors, arrays, self._relative_error)

    def _compute_term_magnitudes(self, arrays: Arrays) -> HostArray:
        layer = self._layer
        if compute_magnitudes := get_operator(layer.op).compute_term_magnitudes:
            return get_finite_magnitudes(compute_magnitudes(layer, arrays))
        # This is exact for a linear operator with positive coefficients. The mean covers cancellation in others.
        of_magnitudes = compute_raw_outputs(layer, get_operand_magnitudes(arrays))[self._primary_name]
        raw = self._raw_outputs[self._primary_name]
        magnitudes = np.maximum(get_finite_magnitudes(of_magnitudes), get_finite_magnitudes(raw))
        return np.asarray(magnitudes + magnitudes.mean())
