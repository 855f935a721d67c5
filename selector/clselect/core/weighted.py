"""Weighted: the base class of layers that sum products of an input and weights, with the rules for their types."""

from typing import Any, Self

import numpy as np
from pydantic import Field

from clselect.core.activations import get_activation_kind
from clselect.core.layer import Layer
from clselect.core.quantization import (
    BYTE_TYPES,
    Affine,
    Calibrated,
    FixedPoint,
    Quantization,
    check_reduction_length,
    get_max_zero_point_distance,
)
from clselect.core.shape_options import Options
from clselect_runtime.dtypes import DTYPES, parse_dtype

CLAMPING_ACTIVATIONS = ("clamp", "relu", "relu6")
"""The activations that only narrow the range of an integer result."""


class Weighted(Layer):
    """The base class of convolution and GEMM. Subclasses have an operand "w", and define `reduction_length`."""

    weight_dtype: str = Field(description="The weights' element type. In a float layer it equals dtype.")

    @classmethod
    def parse_options(cls, options: Options) -> Options:
        options = super().parse_options(options)
        dtype = options["dtype"]
        weight_dtype = options["weight_dtype"] = parse_dtype(options["weight_dtype"] or dtype)
        if DTYPES[dtype].is_float != DTYPES[weight_dtype].is_float:
            float_dtype = dtype if DTYPES[dtype].is_float else weight_dtype
            raise TypeError(
                f"the input is {dtype} and the weights are {weight_dtype}: cast the integers with "
                f".astype('{float_dtype}'), or quantize the floats"
            )
        if DTYPES[dtype].is_float and weight_dtype != dtype:
            raise ValueError(
                f"weight_dtype must equal dtype, {dtype}, in a float layer, got {weight_dtype!r}; "
                "omit it, since a plan converts float weights"
            )
        return options

    @classmethod
    def get_default_out_dtype(cls, options: Options) -> str:
        dtype = str(options["dtype"])
        return dtype if DTYPES[dtype].is_float else _get_required_out_dtype(options["quant"]) or dtype

    def check_options(self) -> None:
        super().check_options()
        if self.is_float:
            return
        if isinstance(self.quant, FixedPoint):
            self.check_fixed_point(self.quant)
        else:
            self._check_integer_types()
            self._check_quantization_values()
        if self.out_dtype != "float32":
            self._check_integer_epilogue()

    def check_fixed_point(self, quant: FixedPoint) -> None:
        """Raise unless the layer supports `quant`."""
        raise ValueError("FixedPoint is for GEMM only; use Affine or Calibrated")

    @property
    def operation_count(self) -> int:
        return 2 * self.reduction_length * self.primary_output.spec.size

    @property
    def bias_dtype(self) -> str:
        """The element type of a bias."""
        return self.dtype if self.is_float else "int32"

    def get_key_fields(self) -> dict[str, Any]:
        return super().get_key_fields() | {"weight_dtypes": {self.weight_dtype}}

    def get_implied_options(self) -> Options:
        return super().get_implied_options() | {"weight_dtype": self.dtype}

    def replace(self, **changes: Any) -> Self:
        """Return a validated copy with `changes`. A float layer's `weight_dtype` follows its `dtype`."""
        if self.is_float:
            changes.setdefault("weight_dtype", None)
        return super().replace(**changes)

    def _check_integer_types(self) -> None:
        if self.dtype not in BYTE_TYPES or self.weight_dtype not in BYTE_TYPES:
            raise TypeError(
                f"integer operands must be int8 or uint8 (or int16, with FixedPoint), got {self.dtype} and "
                f"{self.weight_dtype}: cast them, as in .astype('float32')"
            )
        required = _get_required_out_dtype(self.quant)
        allowed = [required] if required else [*BYTE_TYPES, "int16", "int32", "float32"]
        if self.out_dtype not in allowed:
            condition = {"int32": "without scales", "float32": "without y_scale", None: "with scales"}[required]
            raise ValueError(f"{condition}, out_dtype must be {' or '.join(allowed)}, got {self.out_dtype}")

    def _check_quantization_values(self) -> None:
        quant = self.quant or Affine()
        for name, values in vars(quant).items():
            if isinstance(values, tuple) and len(values) != self.out_channels:
                raise ValueError(
                    f"{name} needs 1 value or {self.out_channels}, one for each channel, got {len(values)}"
                )
        affine = quant if isinstance(quant, Affine) else Affine()
        check_reduction_length(self.reduction_length, affine, self.dtype, self.weight_dtype)
        if self.out_dtype != "float32":
            get_max_zero_point_distance("y_zero", affine.y_zero, self.out_dtype)
        if affine.x_scale and affine.w_scale:
            product = affine.x_scale * float(np.max(affine.w_scale))
            if max(product, product / (affine.y_scale or 1)) > float(np.finfo(np.float32).max):
                raise ValueError("x_scale * w_scale / y_scale must be finite in float32")

    def _check_integer_epilogue(self) -> None:
        allowed = [*CLAMPING_ACTIVATIONS, "leaky_relu"] if isinstance(self.quant, Calibrated) else CLAMPING_ACTIVATIONS
        kind = get_activation_kind(self.activation)
        if self.residual or (self.activation and kind not in allowed):
            given = "a residual" if self.residual else f"activation {kind!r}"
            raise ValueError(
                f"an integer result fuses only {', '.join(sorted(allowed))}, got {given}; "
                "set out_dtype='float32', or apply it afterwards"
            )


def _get_required_out_dtype(quant: Quantization | None) -> str | None:
    """Return the only result type that `quant` allows, or None if it allows several."""
    if quant is None or (isinstance(quant, Affine) and quant.x_scale is None):
        return "int32"
    if isinstance(quant, Affine) and quant.y_scale is None:
        return "float32"
    return None
