"""The blur-pooling operator: its layer, reference, layer generator and ONNX converter."""

from collections.abc import Mapping
from math import comb
from random import Random
from typing import Literal

import numpy as np
from pydantic import Field

import clselect as cs

MAX_FILTER_SIZE = 7


class BlurPool(cs.Layer):
    """A separable binomial filter over the height and width, with reflected borders, followed by subsampling."""

    op: Literal["blur_pool"] = "blur_pool"
    input: tuple[int, ...] = Field(description="The input's shape: (batch, channels, height, width).")
    filter_size: int = Field(3, ge=1, le=MAX_FILTER_SIZE, description="The number of taps along each axis.")
    stride: int = Field(2, ge=1, lt=2**31, description="The distance between the pixels that are kept.")

    def check_options(self) -> None:
        if len(self.input) != 4 or 0 in self.input:
            raise ValueError(f"input must be four positive sizes (batch, channels, height, width), got {self.input}")
        if min(self.input[2:]) <= self.padding[1]:
            raise ValueError(
                f"filter_size={self.filter_size} needs a height and a width above {self.padding[1]}, "
                f"got {self.input[2:]}"
            )
        if not self.is_float:
            raise TypeError(f"dtype must be a float type, got {self.dtype}")
        super().check_options()

    @property
    def padding(self) -> tuple[int, int]:
        """The number of reflected pixels before and after each axis."""
        return (self.filter_size - 1) // 2, self.filter_size // 2

    @property
    def coefficients(self) -> tuple[float, ...]:
        """The filter along one axis: a row of Pascal's triangle, divided by its sum."""
        order = self.filter_size - 1
        return tuple(comb(order, index) / 2**order for index in range(self.filter_size))

    @property
    def reduction_length(self) -> int:
        return self.filter_size**2

    @property
    def operation_count(self) -> int:
        return 2 * self.reduction_length * self.primary_output.spec.size

    def get_operands(self) -> list[cs.Operand]:
        batch, channels, height, width = self.input
        output_shape = (batch, channels, cs.ceil_div(height, self.stride), cs.ceil_div(width, self.stride))
        return [
            cs.Operand("x", cs.TensorSpec(self.input, self.dtype), role="input"),
            cs.Operand("y", cs.TensorSpec(output_shape, self.out_dtype), role="output"),
        ]


def compute_blur_pool(layer: BlurPool, arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Return the result in float64. clselect applies the residual, the activation and the post-ops afterwards."""
    padded = np.pad(arrays["x"], ((0, 0), (0, 0), layer.padding, layer.padding), mode="reflect")
    windows = np.lib.stride_tricks.sliding_window_view(padded, (layer.filter_size,) * 2, axis=(2, 3))
    weights = np.outer(layer.coefficients, layer.coefficients)
    return {"y": (windows[:, :, :: layer.stride, :: layer.stride] * weights).sum(axis=(-2, -1))}


def generate_blur_pool(key: cs.ParamsKey, random: Random) -> BlurPool:
    """Return a random layer within `key`. `check_kernel` adds activations, post-ops and views."""
    return BlurPool(
        input=(random.randint(1, 3), random.randint(1, 9), random.randint(4, 24), random.randint(4, 40)),
        filter_size=random.randint(1, MAX_FILTER_SIZE),
        stride=random.randint(1, 3),
        dtype=random.choice(sorted(key.dtypes)),
        residual="residual" in key.features and random.random() < 0.5,
    )


def convert_blur_pool(node: cs.OnnxNode) -> BlurPool:
    """Return the layer for an ONNX node. An attribute that BlurPool does not have is an error."""
    (input_spec,) = node.inputs
    return BlurPool(input=input_spec.shape, dtype=input_spec.dtype, **node.attributes)


OPERATOR = cs.Operator(
    layer_type=BlurPool,
    compute_reference=compute_blur_pool,
    generate_layer=generate_blur_pool,
    onnx_converters={"org.example::BlurPool": convert_blur_pool},
)
