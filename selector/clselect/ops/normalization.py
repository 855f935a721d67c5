"""The normalization operator: layer, instance, group, RMS and Lp normalization."""

from collections.abc import Mapping
from math import prod
from random import Random
from typing import ClassVar, Literal

import numpy as np
from pydantic import Field

from clselect.core import arguments
from clselect.core.dataflow import Value, make_constant
from clselect.core.key import ParamsKey
from clselect.core.layer import Layer
from clselect.core.onnx_node import OnnxNode, normalize_axes
from clselect.core.operand import Operand
from clselect.core.operator import Arrays, Operator
from clselect.core.sampler import LayerSampler
from clselect.core.shape_options import Options, ShapeOption
from clselect.ops.reduce import read_norm_function
from clselect_runtime.jit_constants import MAP_AXES
from clselect_runtime.tensor_spec import TensorSpec, compute_broadcast_pitches
from clselect_runtime.type_aliases import HostArray

_CENTERED_FUNCTIONS = ("standardize", "mean_variance")
_FUNCTIONS = (*_CENTERED_FUNCTIONS, "rms", "l1", "l2")


class Normalization(Layer):
    """Normalizes the operand "x" with statistics over `axes`, then applies `* scale + shift` and the epilogue.

    `function` is one of:

    - "standardize": `(x - mean) / sqrt(variance + epsilon)`. Over the last axes this is layer normalization, over the
      spatial axes instance normalization, and with `groups` over all axes but the batch group normalization.
    - "mean_variance": `(x - mean) / (sqrt(variance) + epsilon)`.
    - "rms": `x / sqrt(mean(x ** 2) + epsilon)`.
    - "l1", "l2": `x / max(norm, epsilon)`, or 0 where that divisor is 0.

    The constants "scale" and "shift" broadcast to "x". They, the statistics, and the optional outputs "mean" and
    "inv_std_dev" are float32, or float64 in a float64 layer.
    """

    operator_features = frozenset({*_FUNCTIONS[1:], "scale", "shift", "groups", "statistics"})
    shape_options: ClassVar[Mapping[str, ShapeOption]] = {
        **Layer.shape_options,
        "scale": ShapeOption("scale"),
        "shift": ShapeOption("shift"),
    }

    op: Literal["normalization"] = "normalization"
    input: tuple[int, ...] = Field(description="The input's shape, or a TensorSpec.")
    axes: tuple[int, ...] = Field((-1,), description="The axes that the statistics are taken over.")
    function: str = Field("standardize", description=f"One of {', '.join(_FUNCTIONS)}.")
    epsilon: float = Field(1e-5, description="The constant that keeps the divisor from 0.")
    scale: tuple[int, ...] | None = Field(None, description="The shape of the operand scale.")
    shift: tuple[int, ...] | None = Field(None, description="The shape of the operand shift.")
    feature_axis: int = Field(-1, description="The axis that groups divides, and that per-channel values follow.")
    groups: int = Field(1, description="The number of parts of feature_axis, each with its own statistics.")
    statistics: bool = Field(False, description="Whether to also return the mean and the reciprocal of the divisor.")

    @classmethod
    def parse_options(cls, options: Options) -> Options:
        rank = len(options["input"])
        if not 1 <= rank <= MAP_AXES:
            raise ValueError(f"Normalization needs 1 to {MAP_AXES} axes, got shape {options['input']}")
        options["axes"] = arguments.parse_axes("axes", options["axes"], rank)
        options["function"] = arguments.parse_choice("function", options["function"], _FUNCTIONS)
        options["epsilon"] = arguments.parse_real("epsilon", options["epsilon"])
        feature_axis = arguments.parse_integer("feature_axis", options["feature_axis"], -rank, rank - 1)
        options["feature_axis"] = feature_axis % rank
        options["groups"] = arguments.parse_integer("groups", options["groups"], 1)
        options["statistics"] = arguments.parse_bool("statistics", options["statistics"])
        return super().parse_options(options)

    def check_options(self) -> None:
        if not self.is_float:
            raise TypeError(f"Normalization needs a float type, got {self.dtype}")
        if not self.epsilon >= 0:
            raise ValueError(f"epsilon must not be negative, got {self.epsilon}")
        if self.groups > 1 and (self.feature_axis not in self.axes or self.input[self.feature_axis] % self.groups):
            raise ValueError(
                f"groups must divide the size of feature_axis, which must be one of axes; got groups {self.groups}, "
                f"feature_axis {self.feature_axis} and axes {self.axes} for shape {self.input}"
            )
        if self.statistics and (self.groups > 1 or not self.is_centered or not self.reduction_length):
            raise ValueError(
                f"statistics needs groups=1, non-empty axes and a function among {', '.join(_CENTERED_FUNCTIONS)}; "
                f"got groups {self.groups}, {self.reduction_length} elements and function {self.function!r}"
            )
        for name, shape in (("scale", self.scale), ("shift", self.shift)):
            if shape is not None and compute_broadcast_pitches(TensorSpec(shape), self.input) is None:
                raise ValueError(f"{name} must broadcast to the input's shape {self.input}, got {shape}")
        super().check_options()

    @property
    def is_centered(self) -> bool:
        """Whether `function` subtracts the mean."""
        return self.function in _CENTERED_FUNCTIONS

    @property
    def statistics_dtype(self) -> str:
        """The type of the statistics, the scale and the shift."""
        return "float64" if self.dtype == "float64" else "float32"

    @property
    def grouped_shape(self) -> tuple[int, ...]:
        """The input's shape, with `feature_axis` split into the groups and the channels of one group."""
        shape, axis = self.input, self.feature_axis
        return (*shape[:axis], self.groups, shape[axis] // self.groups, *shape[axis + 1 :])

    @property
    def grouped_axes(self) -> tuple[int, ...]:
        """The axes of `grouped_shape` that the statistics are taken over."""
        return tuple(axis + 1 if axis >= self.feature_axis else axis for axis in self.axes)

    @property
    def channel_axis(self) -> int:
        return self.feature_axis

    @property
    def table_channel_count(self) -> int:
        return self.out_channels if self.is_per_channel else 1

    @property
    def is_per_channel(self) -> bool:
        """Whether a post-op has a value for each index of `feature_axis`."""
        return any(post_op.is_per_channel for post_op in self.epilogue)

    @property
    def reduction_length(self) -> int:
        return prod(self.grouped_shape[axis] for axis in self.grouped_axes)

    def get_operands(self) -> list[Operand]:
        operands = [Operand("x", TensorSpec(self.input, self.dtype))]
        for name, shape in (("scale", self.scale), ("shift", self.shift)):
            if shape is not None:
                operands.append(Operand(name, TensorSpec(shape, self.statistics_dtype), "constant"))
        operands.append(Operand("y", TensorSpec(self.input, self.out_dtype), "output"))
        if self.statistics:
            shape = tuple(1 if axis in self.axes else size for axis, size in enumerate(self.input))
            spec = TensorSpec(shape, self.statistics_dtype)
            operands += [Operand("mean", spec, "output"), Operand("inv_std_dev", spec, "output")]
        return operands

    def get_features(self) -> dict[str, bool]:
        return {
            **{function: self.function == function for function in _FUNCTIONS[1:]},
            "scale": self.scale is not None,
            "shift": self.shift is not None,
            "groups": self.groups > 1,
            "statistics": self.statistics,
        }

    def get_table_rows(self) -> dict[str, float]:
        return {"EPSILON": self.epsilon}

    def get_implied_options(self) -> Options:
        return {"feature_axis": len(self.input) - 1}


def _compute_statistics(layer: Normalization, grouped: HostArray) -> tuple[HostArray, HostArray]:
    """Return the mean that is subtracted from `grouped`, and the factor that follows."""

    def compute_sum(terms: HostArray) -> HostArray:
        return np.asarray(terms.sum(layer.grouped_axes, keepdims=True))

    mean = compute_sum(grouped) / layer.reduction_length if layer.is_centered else np.zeros(())
    square_sum = compute_sum(np.square(grouped - mean))
    if layer.function in ("l1", "l2"):
        norm = compute_sum(np.abs(grouped)) if layer.function == "l1" else np.sqrt(square_sum)
        divisor = np.maximum(norm, layer.epsilon)
        return mean, np.where(divisor == 0, 0, 1 / divisor)
    variance = square_sum / layer.reduction_length
    if layer.function == "mean_variance":
        return mean, 1 / (np.sqrt(variance) + layer.epsilon)
    return mean, 1 / np.sqrt(variance + layer.epsilon)


def compute_normalization(layer: Normalization, operands: Arrays) -> Arrays:
    """Return the normalized, scaled and shifted "x", and its statistics if the layer has those outputs."""
    grouped = operands["x"].reshape(layer.grouped_shape)
    mean, factor = _compute_statistics(layer, grouped)
    normalized = ((grouped - mean) * factor).reshape(layer.input)
    outputs = {"y": normalized * operands.get("scale", 1) + operands.get("shift", 0)}
    if layer.statistics:
        shape = layer.operands["mean"].shape
        outputs |= {"mean": mean.reshape(shape), "inv_std_dev": factor.reshape(shape)}
    return outputs


def _compute_term_magnitudes(layer: Normalization, operands: Arrays) -> HostArray:
    # The error of a mean is proportional to the standard deviation, which the normalization scales to 1.
    normalized = np.abs(compute_normalization(layer, {"x": operands["x"]})["y"])
    if layer.is_centered:
        normalized += 1
    return np.asarray(normalized * np.abs(operands.get("scale", 1)) + np.abs(operands.get("shift", 0)))


def generate_normalization(key: ParamsKey, random: Random) -> Normalization:
    """Return a random Normalization within `key`."""
    sampler = LayerSampler.from_random(key, random)
    shape, options = sampler.sample_shape(), sampler.sample_type_options()
    axes, feature_axis = sampler.sample_axes(len(shape)), sampler.randrange(len(shape))
    options["function"] = sampler.sample_variant("standardize", _FUNCTIONS)
    if sampler.sample_feature("groups"):
        feature_axis = sampler.choice(axes)
        options["groups"] = sampler.randint(2, 4)
        shape[feature_axis] *= options["groups"]
    elif options["function"] in _CENTERED_FUNCTIONS:
        options["statistics"] = sampler.sample_feature("statistics")
    for name in filter(sampler.sample_feature, ("scale", "shift")):
        options[name] = [size if sampler.random() < 0.6 else 1 for size in shape]
    return Normalization(input=shape, axes=axes, feature_axis=feature_axis, **options)


def convert_layer_normalization(node: OnnxNode) -> list[Value]:
    """Convert ONNX's LayerNormalization, with its optional outputs Mean and InvStdDev."""
    has_statistics = node.has_output(1) or node.has_output(2)
    options = {"axes": _read_trailing_axes(node), "statistics": has_statistics}
    outputs = _add_affine_normalization(node, node.get_input(1), node.find_input(2), options)[: node.output_count]
    for index in filter(node.has_output, (1, 2)):
        outputs[index] = node.cast(outputs[index], node.get_output_type(index).dtype)
    return outputs


def convert_rms_normalization(node: OnnxNode) -> Value:
    """Convert ONNX's RMSNormalization, whose result has the type of its scale."""
    scale = node.get_input(1)
    (y,) = _add_affine_normalization(node, scale, None, {"axes": _read_trailing_axes(node), "function": "rms"})
    return node.cast(y, scale.dtype)


def convert_instance_normalization(node: OnnxNode) -> list[Value]:
    """Convert ONNX's InstanceNormalization."""
    x = node.get_input(0)
    scale, shift = (_align_with_channels(node, node.get_input(index), x.shape[1]) for index in (1, 2))
    return _add_affine_normalization(node, scale, shift, {"axes": range(2, len(x.shape)), "feature_axis": 1})


def convert_group_normalization(node: OnnxNode) -> list[Value]:
    """Convert ONNX's GroupNormalization. Before opset 21, its scale and bias have one value for each group."""
    x, groups = node.get_input(0), arguments.parse_integer("num_groups", node.attributes["num_groups"], 1)
    if len(x.shape) < 2 or x.shape[1] % groups:
        raise ValueError(f"needs num_groups to divide axis 1 of its input, got {groups} for shape {x.shape}")
    value_count = x.shape[1] if node.opset >= 21 else groups
    scale, shift = (_align_with_channels(node, node.get_input(index), value_count) for index in (1, 2))
    options = {"axes": range(1, len(x.shape)), "feature_axis": 1, "groups": groups}
    return _add_affine_normalization(node, scale, shift, options)


def convert_mean_variance_normalization(node: OnnxNode) -> Normalization:
    """Convert ONNX's MeanVarianceNormalization."""
    x = node.inputs[0]
    axes = node.attributes.get("axes", (0, 2, 3)) or range(len(x.shape))
    epsilon = node.attributes.get("epsilon", 1e-9)
    return Normalization(input=x, axes=axes, function="mean_variance", epsilon=epsilon)


def convert_lp_normalization(node: OnnxNode) -> Normalization:
    """Convert ONNX's LpNormalization."""
    axis = node.attributes.get("axis", -1)
    return Normalization(input=node.inputs[0], axes=axis, function=read_norm_function(node), epsilon=0)


def _read_trailing_axes(node: OnnxNode) -> range:
    rank = len(node.get_input(0).shape)
    return range(normalize_axes([node.attributes.get("axis", -1)], rank)[0], rank)


def _align_with_channels(node: OnnxNode, values: Value, value_count: int) -> Value:
    """Return `value_count` values, each repeated for its channels, in a shape that broadcasts to the node's input."""
    _, channel_count, *spatial = node.get_input(0).shape
    if values.shape != (value_count,):
        raise ValueError(f"needs a scale and a bias of shape ({value_count},), got {values.shape}")
    if value_count != channel_count and values.data is not None:
        values = make_constant(values.data.repeat(channel_count // value_count))
    elif value_count != channel_count:
        values = node.broadcast(node.reshape(values, (value_count, 1)), (value_count, channel_count // value_count))
    return node.reshape(values, (channel_count, *[1] * len(spatial)))


def _add_affine_normalization(node: OnnxNode, scale: Value, shift: Value | None, options: Options) -> list[Value]:
    node.ignore_attributes("stash_type")  # The statistics are float32, or wider.
    x = node.get_input(0)
    layer = Normalization(
        input=x.spec,
        scale=scale.shape,
        shift=shift.shape if shift else None,
        epsilon=node.attributes.get("epsilon"),
        **options,
    )
    parameters = [scale, shift] if shift else [scale]
    parameters = [node.cast(value, layer.statistics_dtype) if value.data is None else value for value in parameters]
    return node.add_multi_output_layer(layer, x, *parameters)


OPERATOR = Operator(
    layer_type=Normalization,
    compute_reference=compute_normalization,
    compute_term_magnitudes=_compute_term_magnitudes,
    generate_layer=generate_normalization,
    onnx_converters={
        "GroupNormalization": convert_group_normalization,
        "InstanceNormalization": convert_instance_normalization,
        "LayerNormalization": convert_layer_normalization,
        "LpNormalization": convert_lp_normalization,
        "MeanVarianceNormalization": convert_mean_variance_normalization,
        "RMSNormalization": convert_rms_normalization,
    },
)
