"""The softmax operator."""

from functools import partial
from math import prod
from random import Random
from typing import Literal

import numpy as np
from pydantic import Field

from clselect.core import arguments
from clselect.core.dataflow import Value
from clselect.core.key import ParamsKey
from clselect.core.layer import Layer
from clselect.core.onnx_node import OnnxNode, normalize_axes
from clselect.core.operand import Operand
from clselect.core.operator import Arrays, Operator
from clselect.core.sampler import LayerSampler
from clselect.core.shape_options import Options
from clselect_runtime.jit_constants import MAP_AXES, make_index_map
from clselect_runtime.tensor_spec import TensorSpec
from clselect_runtime.type_aliases import Defines, HostArray


class Softmax(Layer):
    """Normalizes scores along one axis. Its operands are "x" and "y".

    `function` is one of:

    - "softmax": `exp(x - max) / sum(exp(x - max))`.
    - "log_softmax": `x - max - log(sum(exp(x - max)))`.
    - "hardmax": 1 at the first maximum, and 0 elsewhere. A NaN is larger than every number.
    """

    operator_features = frozenset({"log_softmax", "hardmax"})

    op: Literal["softmax"] = "softmax"
    input: tuple[int, ...] = Field(description="The input's shape, or a TensorSpec.")
    axis: int = Field(-1, description="The axis to normalize.")
    function: str = Field("softmax", description="softmax, log_softmax or hardmax.")

    @classmethod
    def parse_options(cls, options: Options) -> Options:
        rank = len(options["input"])
        if not 1 <= rank <= MAP_AXES:
            raise ValueError(f"Softmax needs 1 to {MAP_AXES} axes, got shape {options['input']}")
        options["axis"] = arguments.parse_integer("axis", options["axis"], -rank, rank - 1) % rank
        functions = ("softmax", *sorted(cls.operator_features))
        options["function"] = arguments.parse_choice("function", options["function"], functions)
        return super().parse_options(options)

    def check_options(self) -> None:
        if not self.is_float or self.epilogue:
            raise TypeError(f"Softmax takes a float type, and no activation, residual or post_ops; got {self.dtype}")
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
        return {function: self.function == function for function in self.operator_features}

    def get_jit_constants(self) -> Defines:
        row_shape = [1 if axis == self.axis else size for axis, size in enumerate(self.input)]
        constants: Defines = {"LENGTH": self.reduction_length}
        for name, spec in self.operands.items():
            constants[f"{name.upper()}_ROWS"] = make_index_map(row_shape, spec.strides)
            constants[f"{name.upper()}_STEP"] = spec.strides[self.axis]
        return constants


def compute_softmax(layer: Softmax, operands: Arrays) -> Arrays:
    """Return `layer.function` of "x"."""
    x = operands["x"]
    if layer.function == "hardmax":
        y = np.zeros_like(x)
        if x.size:
            np.put_along_axis(y, x.argmax(layer.axis, keepdims=True), 1, layer.axis)
        return {"y": y}
    shifted = x - x.max(layer.axis, keepdims=True, initial=-np.inf)
    total = np.exp(shifted).sum(layer.axis, keepdims=True)
    return {"y": shifted - np.log(total) if layer.function == "log_softmax" else np.exp(shifted) / total}


def _compute_term_magnitudes(layer: Softmax, operands: Arrays) -> HostArray:
    # The relative error of an exponential is the absolute error of its argument.
    x, y = operands["x"], compute_softmax(layer, operands)["y"]
    if layer.function == "log_softmax":
        return np.asarray(1 + np.abs(y))
    return np.asarray(y * (1 + np.abs(x[np.isfinite(x)]).max(initial=0)))


def generate_softmax(key: ParamsKey, random: Random) -> Softmax:
    """Return a random Softmax within `key`."""
    sampler = LayerSampler.from_random(key, random)
    shape = sampler.sample_shape()
    function = sampler.sample_variant("softmax", Softmax.operator_features)
    return Softmax(input=shape, axis=sampler.randrange(len(shape)), function=function, **sampler.sample_type_options())


def convert_softmax(function: str, node: OnnxNode) -> Value:
    """Convert ONNX's Softmax, LogSoftmax or Hardmax. Before opset 13, they normalize over all axes from `axis` on."""
    x = node.get_input(0)
    (axis,) = normalize_axes([node.attributes.get("axis", -1 if node.opset >= 13 else 1)], len(x.shape))
    rows = x if node.opset >= 13 else node.reshape(x, (*x.shape[:axis], prod(x.shape[axis:])))
    return node.reshape(node.add_layer(Softmax(input=rows.spec, axis=axis, function=function), rows), x.shape)


OPERATOR = Operator(
    layer_type=Softmax,
    compute_reference=compute_softmax,
    compute_term_magnitudes=_compute_term_magnitudes,
    generate_layer=generate_softmax,
    onnx_converters={
        "Hardmax": partial(convert_softmax, "hardmax"),
        "LogSoftmax": partial(convert_softmax, "log_softmax"),
        "Softmax": partial(convert_softmax, "softmax"),
    },
)
