"""The local response normalization operator."""

from random import Random
from typing import Literal

import numpy as np
from pydantic import Field

from clselect.core import arguments
from clselect.core.key import ParamsKey
from clselect.core.layer import Layer
from clselect.core.onnx_node import OnnxNode
from clselect.core.operand import Operand
from clselect.core.operator import Arrays, Operator
from clselect.core.sampler import LayerSampler
from clselect.core.shape_options import Options
from clselect_runtime.jit_constants import MAP_AXES
from clselect_runtime.tensor_spec import TensorSpec


class LocalResponseNorm(Layer):
    """`x / (bias + alpha / size * sum(x ** 2)) ** beta`, summed over a window of channels.

    The window of channel c runs from `c - (size - 1) // 2` to `c + size // 2`, within the tensor. The operands are "x"
    and "y".
    """

    op: Literal["local_response_norm"] = "local_response_norm"
    input: tuple[int, ...] = Field(description="The input's shape, or a TensorSpec.")
    size: int = Field(description="The number of channels in a window.")
    axis: int = Field(1, description="The channel axis.")
    alpha: float = Field(1e-4, description="The factor of the mean square.")
    beta: float = Field(0.75, description="The exponent.")
    bias: float = Field(1.0, description="The constant that is added before the power.")

    @classmethod
    def parse_options(cls, options: Options) -> Options:
        rank = len(options["input"])
        if not 1 <= rank <= MAP_AXES:
            raise ValueError(f"LocalResponseNorm needs 1 to {MAP_AXES} axes, got shape {options['input']}")
        if options["size"] is not None:
            options["size"] = arguments.parse_integer("size", options["size"], 1)
        options["axis"] = arguments.parse_integer("axis", options["axis"], -rank, rank - 1) % rank
        for name in ("alpha", "beta", "bias"):
            options[name] = arguments.parse_real(name, options[name])
        return super().parse_options(options)

    def check_options(self) -> None:
        if not self.is_float or self.epilogue:
            raise TypeError(
                f"LocalResponseNorm takes a float type, and no activation, residual or post_ops; got {self.dtype}"
            )
        super().check_options()

    @property
    def window_extents(self) -> tuple[int, int]:
        """The numbers of channels that a window holds before and after its own, at most all the others."""
        limit = max(self.input[self.axis] - 1, 0)
        return min((self.size - 1) // 2, limit), min(self.size // 2, limit)

    @property
    def table_channel_count(self) -> int:
        return 1

    @property
    def reduction_length(self) -> int:
        return sum(self.window_extents) + 1

    def get_operands(self) -> list[Operand]:
        return [
            Operand("x", TensorSpec(self.input, self.dtype)),
            Operand("y", TensorSpec(self.input, self.out_dtype), "output"),
        ]

    def get_table_rows(self) -> dict[str, float]:
        return {"ALPHA": self.alpha / self.size, "BETA": self.beta, "BIAS": self.bias}


def compute_local_response_norm(layer: LocalResponseNorm, operands: Arrays) -> Arrays:
    """Return the normalized "x"."""
    x = np.moveaxis(operands["x"], layer.axis, 0)
    squares = np.pad(np.square(x), [layer.window_extents] + [(0, 0)] * (x.ndim - 1))
    sums = sum(squares[tap : tap + len(x)] for tap in range(layer.reduction_length))
    y = x / (layer.bias + layer.alpha / layer.size * sums) ** layer.beta
    return {"y": np.moveaxis(y, 0, layer.axis)}


def generate_local_response_norm(key: ParamsKey, random: Random) -> LocalResponseNorm:
    """Return a random LocalResponseNorm within `key`."""
    sampler = LayerSampler.from_random(key, random)
    shape = sampler.sample_shape()
    return LocalResponseNorm(
        input=shape,
        axis=sampler.choice((shape.index(max(shape)), sampler.randrange(len(shape)))),
        size=sampler.choice((1, 2, 3, 5, 5, 12)),
        alpha=sampler.uniform(0.5, 2),
        beta=sampler.choice((0.75, 0.6)),
        bias=sampler.uniform(1, 2),
        **sampler.sample_type_options(),
    )


def convert_local_response_norm(node: OnnxNode) -> LocalResponseNorm:
    """Convert ONNX's LRN, whose attributes have the names and defaults of the layer's options."""
    return LocalResponseNorm(input=node.inputs[0], **node.attributes)


OPERATOR = Operator(
    layer_type=LocalResponseNorm,
    compute_reference=compute_local_response_norm,
    generate_layer=generate_local_response_norm,
    onnx_converters={"LRN": convert_local_response_norm},
)
