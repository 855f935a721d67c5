"""The convolution operator."""

from collections.abc import Collection, Mapping
from math import prod, sqrt
from random import Random
from typing import Any, ClassVar, Literal, Self, Unpack

import numpy as np
from pydantic import Field

from clselect.core import arguments
from clselect.core.dataflow import Value
from clselect.core.key import ParamsKey
from clselect.core.onnx_node import OnnxNode, mark_parameters
from clselect.core.operand import Operand
from clselect.core.operator import Arrays, Operator
from clselect.core.quantization import Affine
from clselect.core.sampler import LayerSampler
from clselect.core.shape_options import Options, ShapeOption
from clselect.core.weighted import Weighted
from clselect.core.windowed import Windowed
from clselect.execution.arrays import ArrayInput, ArrayResult, convert_to_array
from clselect.execution.functional import (
    FunctionOptions,
    PaddingLike,
    PerAxis,
    adopt_output_layout,
    get_weight_dtype,
    merge_options,
    run_windowed_layer,
)
from clselect.ops.onnx_windows import read_window_options
from clselect.reference.numerics import get_operand_magnitudes, subtract_zero_points
from clselect.reference.windows import iterate_taps, to_output_layout
from clselect_runtime.padding import PADDING_MODES, format_padding_mode
from clselect_runtime.tensor_spec import TensorSpec
from clselect_runtime.type_aliases import Defines, HostArray


def parse_filter_options(options: Options, weight_axes: str) -> Options:
    """Return `options` with `groups` parsed and `window` taken from `weights`, whose axes `weight_axes` names."""
    weights, rank = options["weights"], len(options["input"]) - 2
    if 1 <= rank <= 3:  # Windowed rejects any other rank.
        if len(weights) != rank + 2 or 0 in weights:
            raise ValueError(
                f"weights must be {weight_axes}, {rank + 2} positive sizes for "
                f"the input {options['input']}, got {weights}"
            )
        window = options["window"]
        if window is not None and arguments.parse_per_axis("window", window, rank) != weights[2:]:
            raise ValueError(f"window must be that of the weights, {weights[2:]}, got {window}")
    options["window"] = weights[2:]
    options["groups"] = arguments.parse_integer("groups", options["groups"], 1)
    return options


class ConvBase(Windowed, Weighted):
    """The base class of Conv and ConvTranspose. Its operands are "x", "w", "bias", "residual" and "y"."""

    operator_features = frozenset({"groups", "depthwise", "depth_multiplier"})
    shape_options: ClassVar[Mapping[str, ShapeOption]] = {
        **Windowed.shape_options,
        "weights": ShapeOption("w", {"weight_dtype": "dtype"}, accepts_spec=False),
    }

    weight_axes: ClassVar[str] = "(out_channels, in_channels // groups, *window)"

    weights: tuple[int, ...] = Field(description="(out_channels, in_channels // groups, *window), in every layout.")
    groups: int = Field(1, description="The number of independent groups of channels.")
    bias: bool = Field(False, description="Whether a value for each output channel is added.")

    @classmethod
    def parse_options(cls, options: Options) -> Options:
        options = parse_filter_options(options, cls.weight_axes)
        options["bias"] = arguments.parse_bool("bias", options["bias"])
        return super().parse_options(options)

    @property
    def bias_operand(self) -> str | None:
        return "bias" if self.bias else None

    @property
    def is_depthwise(self) -> bool:
        """Whether there are several groups, each with one input channel."""
        return self.groups > 1 and self.channels == self.groups

    def broadcast_to_weights(self, values: HostArray) -> HostArray:
        """Return one value, or one for each output channel, in a shape that broadcasts against the weights."""
        return values.reshape(-1, *[1] * (self.rank + 1))

    def get_operands(self) -> list[Operand]:
        operands = super().get_operands()
        operands.append(Operand("w", TensorSpec(self.weights, self.weight_dtype), "constant", accepts_view=False))
        if self.bias:
            bias_spec = TensorSpec((self.out_channels,), self.bias_dtype)
            operands.append(Operand("bias", bias_spec, "constant", accepts_view=False))
        return operands

    def get_features(self) -> dict[str, bool]:
        return super().get_features() | {
            "groups": self.groups > 1 and not self.is_depthwise,
            "depthwise": self.is_depthwise,
            "depth_multiplier": self.is_depthwise and self.out_channels > self.groups,
        }

    def get_jit_constants(self) -> Defines:
        return super().get_jit_constants() | {"GROUPS": self.groups}

    def get_implied_options(self) -> Options:
        return super().get_implied_options() | {"window": self.window}

    def with_constants(self, names: Collection[str]) -> Self:
        for name in self.get_operand_names("constant"):
            if name not in names:
                raise ValueError(f"a plan of this layer needs {name}, of shape {self.operands[name].shape}")
        return super().with_constants(names)

    def replace(self, **changes: Any) -> Self:
        """Return a validated copy with `changes`. `window` follows `weights`."""
        changes.setdefault("window", None)
        return super().replace(**changes)


class Conv(ConvBase):
    """A cross-correlation over 1 to 3 spatial axes. Its operands are "x", "w", "bias", "residual" and "y"."""

    operator_features = ConvBase.operator_features | {"padding_mode"}

    op: Literal["conv"] = "conv"
    padding_mode: str = Field(
        "zeros", description='What the padding holds: "zeros", "reflect", "replicate", "circular" or "symmetric".'
    )

    @classmethod
    def parse_options(cls, options: Options) -> Options:
        options["padding_mode"] = arguments.parse_choice("padding_mode", options["padding_mode"], PADDING_MODES)
        return super().parse_options(options)

    def check_options(self) -> None:
        if self.channels != self.weights[1] * self.groups:
            raise ValueError(
                f"weights {self.weights} with groups={self.groups} need {self.weights[1] * self.groups} input "
                f"channels, but the input {self.input} in layout {self.layout} has {self.channels}"
            )
        if self.out_channels % self.groups:
            raise ValueError(f"groups={self.groups} must divide the {self.out_channels} output channels")
        super().check_options()

    @property
    def out_channels(self) -> int:
        return self.weights[0]

    @property
    def reduction_length(self) -> int:
        return prod(self.weights[1:])

    @property
    def maps_padding(self) -> bool:
        """Whether there is padding, and it repeats elements of the input."""
        return self.padding_mode != "zeros" and any(map(any, self.padding))

    def get_features(self) -> dict[str, bool]:
        return super().get_features() | {"padding_mode": self.maps_padding}

    def get_jit_constants(self) -> Defines:
        defines = super().get_jit_constants()
        if self.maps_padding:
            defines["PADDING_MODE"] = format_padding_mode(self.padding_mode)
        return defines


def require_zero_padding(forward: Conv) -> None:
    """Raise ValueError if the padding of `forward` repeats its input, which the gradient layers do not compute."""
    if forward.maps_padding:
        raise ValueError(
            f"a gradient needs a convolution with padding_mode 'zeros', got {forward.padding_mode!r}: "
            "pad the input in a step of its own"
        )


def conv(
    x: ArrayInput,
    w: ArrayInput,
    bias: ArrayInput | None = None,
    *,
    stride: PerAxis = 1,
    padding: PaddingLike = 0,
    padding_mode: str = "zeros",
    dilation: PerAxis = 1,
    groups: int = 1,
    **options: Unpack[FunctionOptions],
) -> ArrayResult:
    """Convolve `x` with `w`. This is a cross-correlation, as in PyTorch and ONNX.

    Args:
        x: The input, with a batch, channels and 1 to 3 spatial axes.
        w: The weights: (out_channels, in_channels // groups, *window), in every layout.
        bias: A value for each output channel.
        stride: The distance between windows.
        padding: A number, a number or a (before, after) pair for each axis, "same", "same_lower", "valid" or "full".
        padding_mode: "zeros", "reflect", "replicate" or "circular" as in PyTorch, or "symmetric" as in `np.pad`.
        dilation: The distance between the taps of a window.
        groups: The number of independent groups of channels.
        **options: See FunctionOptions.

    Returns:
        An array of the same kind as `x`.

    Raises:
        ValueError: If an option or a shape is invalid.
        TypeError: If the element types do not match.
        NoKernelError: If no kernel, or not the forced one, can run the layer.
    """
    layer_options = merge_options(
        options, stride=stride, padding=padding, padding_mode=padding_mode, dilation=dilation, groups=groups
    )
    return run_weighted_layer(Conv, x, w, bias, layer_options)


def run_weighted_layer(
    layer_class: type[ConvBase], x: ArrayInput, w: ArrayInput, bias: ArrayInput | None, layer_options: dict[str, Any]
) -> ArrayResult:
    """Run a layer of `layer_class`, after adding the options that describe `w` and `bias` to `layer_options`."""
    x, w = convert_to_array(x, "x"), convert_to_array(w, "w")
    layer_options.update(weights=w.shape, weight_dtype=get_weight_dtype(w, x), bias=bias is not None)
    return run_windowed_layer(layer_class, x, adopt_output_layout(layer_options), w=w, bias=bias)


def compute_conv(layer: Conv, operands: Arrays) -> Arrays:
    """Return the accumulators of a convolution, as one matrix product for each tap."""
    x, w = subtract_zero_points(layer, operands["x"], operands["w"], w_channel_axis=0)
    groups, group_channels, pixel_count = layer.groups, layer.weights[1], prod(layer.out_spatial)
    w = w.reshape(groups, -1, group_channels, layer.tap_count)
    y = np.zeros((layer.batch, groups, w.shape[1], pixel_count))
    for tap, (values, _) in enumerate(iterate_taps(layer, x, 0, layer.padding_mode)):
        values = values.reshape(layer.batch, groups, group_channels, pixel_count)
        y += w[..., tap] * values if group_channels == 1 else np.ascontiguousarray(w[..., tap]) @ values
    return {"y": to_output_layout(layer, y.reshape(layer.batch, layer.out_channels, *layer.out_spatial))}


def scale_sampled_weights(layer: Weighted, operands: Arrays) -> Arrays:
    """Return float weights that keep the results near 1."""
    return {"w": operands["w"] / sqrt(max(layer.reduction_length, 1))} if layer.is_float else {}


def sample_channel_groups(sampler: LayerSampler) -> tuple[int, int, int]:
    """Return a random number of groups, and the numbers of input and output channels of each."""
    groups, group_inputs, group_outputs = 1, sampler.sample_channel_count(), sampler.sample_channel_count()
    has_multiplier = sampler.sample_feature("depth_multiplier", 0.3)
    if not sampler.is_requested("groups") and (has_multiplier or sampler.sample_feature("depthwise", 0.5)):
        groups, group_inputs = max(group_inputs, 2), 1
        group_outputs = sampler.randint(2, 3) if has_multiplier else 1
    elif sampler.sample_feature("groups"):
        group_inputs = sampler.choice((2, 3, 4, 4, 8, 8, 16, 20, 32))
        group_outputs = sampler.choice((group_inputs, group_inputs, group_inputs, 2 * group_inputs, 5))
        channel_count = sampler.choice((0, 3 * group_inputs, 64, sampler.sample_channel_count()))
        groups = max(channel_count // group_inputs, 2)
    return groups, group_inputs, group_outputs


def generate_conv(key: ParamsKey, random: Random) -> Conv:
    """Return a random dense, grouped or depthwise convolution within `key`."""
    sampler = LayerSampler.from_random(key, random)
    groups, group_inputs, group_outputs = sample_channel_groups(sampler)
    options = sampler.sample_window_options(groups * group_inputs, allows_empty_windows=True)
    if sampler.sample_feature("padding_mode", 0.5):
        options["padding_mode"] = sampler.choice(PADDING_MODES[1:])
        options.setdefault("padding", sampler.choice(("same", "same", 1, 4)))
    return Conv(
        weights=(groups * group_outputs, group_inputs, *options["window"]),
        groups=groups,
        bias=sampler.sample_feature("bias"),
        **options,
        **sampler.sample_weighted_type_options(),
    )


@mark_parameters(1)
def convert_conv(node: OnnxNode) -> Conv:
    """Convert ONNX's Conv."""
    return _make_onnx_conv(node, node.get_input(1), bias=node.find_input(2) is not None)


@mark_parameters(1)
def convert_qlinear_conv(node: OnnxNode) -> Value:
    """Convert ONNX's QLinearConv."""
    weights, bias = node.get_input(3), node.find_input(8)
    quant = _read_affine(node, x_scale=1, x_zero=2, w_scale=4, w_zero=5, y_scale=6, y_zero=7)
    layer = _make_onnx_conv(node, weights, bias=bias is not None, quant=quant, out_dtype=node.get_output_type().dtype)
    return node.add_layer(layer, node.get_input(0), weights, bias)


def _read_affine(node: OnnxNode, **input_indices: int) -> Affine:
    """Return the quantization whose fields are the node's constant inputs at `input_indices`."""
    fields: dict[str, Any] = {
        name: node.get_constant(index, name) for name, index in input_indices.items() if node.find_input(index)
    }
    return Affine(**fields)


def _make_onnx_conv(node: OnnxNode, weights: Value, **options: object) -> Conv:
    x = node.get_input(0).spec
    return Conv(
        input=x,
        weights=weights.shape,
        weight_dtype=None if x.is_float else weights.dtype,
        window=node.attributes.get("kernel_shape"),
        groups=node.attributes.get("group", 1),
        **read_window_options(node),
        **options,
    )


OPERATOR = Operator(
    layer_type=Conv,
    compute_reference=compute_conv,
    compute_term_magnitudes=lambda layer, operands: compute_conv(layer, get_operand_magnitudes(operands))["y"],
    adjust_samples=scale_sampled_weights,
    generate_layer=generate_conv,
    onnx_converters={"Conv": convert_conv, "QLinearConv": convert_qlinear_conv},
)
