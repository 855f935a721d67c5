"""The cumulative sum operator."""

from random import Random
from typing import Literal

import numpy as np
from pydantic import Field

from clselect.core import arguments
from clselect.core.dataflow import Value
from clselect.core.key import ParamsKey
from clselect.core.layer import Layer
from clselect.core.onnx_node import OnnxNode, mark_parameters
from clselect.core.operand import Operand
from clselect.core.operator import Arrays, Operator
from clselect.core.sampler import LayerSampler
from clselect.core.shape_options import Options
from clselect_runtime.dtypes import DTYPES
from clselect_runtime.jit_constants import MAP_AXES
from clselect_runtime.tensor_spec import TensorSpec


class CumulativeSum(Layer):
    """The running sums of the operand "x" along one axis, as the operand "y". Sums of integers wrap around."""

    operator_features = frozenset({"exclusive", "reverse"})

    op: Literal["cumulative_sum"] = "cumulative_sum"
    input: tuple[int, ...] = Field(description="The input's shape, or a TensorSpec.")
    axis: int = Field(-1, description="The axis to sum along.")
    exclusive: bool = Field(False, description="Whether each sum omits its own element.")
    reverse: bool = Field(False, description="Whether the sums start at the end of the axis.")

    @classmethod
    def parse_options(cls, options: Options) -> Options:
        rank = len(options["input"])
        if not 1 <= rank <= MAP_AXES:
            raise ValueError(f"CumulativeSum needs 1 to {MAP_AXES} axes, got shape {options['input']}")
        options["axis"] = arguments.parse_integer("axis", options["axis"], -rank, rank - 1) % rank
        for name in ("exclusive", "reverse"):
            options[name] = arguments.parse_bool(name, options[name])
        return super().parse_options(options)

    def check_options(self) -> None:
        if self.epilogue or self.quant:
            raise TypeError("CumulativeSum takes no activation, residual, post_ops or quant")
        if not self.is_float and (DTYPES[self.dtype].bits < 32 or self.out_dtype != self.dtype):
            raise TypeError(
                "CumulativeSum needs floats, or one integer type of 32 or 64 bits as both dtype and out_dtype; "
                f"got {self.dtype} and {self.out_dtype}"
            )
        super().check_options()

    @property
    def table_channel_count(self) -> int:
        return 1

    @property
    def reduction_length(self) -> int:
        return self.input[self.axis]

    def get_operands(self) -> list[Operand]:
        return [
            Operand("x", TensorSpec(self.input, self.dtype)),
            Operand("y", TensorSpec(self.input, self.out_dtype), "output"),
        ]

    def get_features(self) -> dict[str, bool]:
        return {"exclusive": self.exclusive, "reverse": self.reverse}


def compute_cumulative_sum(layer: CumulativeSum, operands: Arrays) -> Arrays:
    """Return the running sums of "x"."""
    step = -1 if layer.reverse else 1
    x = np.moveaxis(operands["x"], layer.axis, 0)[::step]
    if not layer.is_float:
        x = x.astype(layer.dtype)
    sums = np.cumulative_sum(x, axis=0, dtype=x.dtype, include_initial=layer.exclusive)[: len(x)]
    return {"y": np.moveaxis(sums[::step], 0, layer.axis)}


def generate_cumulative_sum(key: ParamsKey, random: Random) -> CumulativeSum:
    """Return a random CumulativeSum within `key`."""
    sampler = LayerSampler.from_random(key, random)
    shape = sampler.sample_shape()
    options = {name: sampler.sample_feature(name) for name in ("exclusive", "reverse")}
    return CumulativeSum(input=shape, axis=sampler.randrange(len(shape)), **options, **sampler.sample_type_options())


@mark_parameters(1)
def convert_cumulative_sum(node: OnnxNode) -> Value:
    """Convert ONNX's CumSum."""
    x, axis = node.get_input(0), node.get_constant(1, "axis")
    if axis.size != 1:
        raise ValueError(f"needs one axis, got {axis.size}")
    options = {name: bool(node.attributes.get(name)) for name in ("exclusive", "reverse")}
    return node.add_layer(CumulativeSum(input=x.spec, axis=axis.item(), **options), x)


OPERATOR = Operator(
    layer_type=CumulativeSum,
    compute_reference=compute_cumulative_sum,
    generate_layer=generate_cumulative_sum,
    onnx_converters={"CumSum": convert_cumulative_sum},
)
