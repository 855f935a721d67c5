"""The operator for the gradient of a convolution with respect to its weights."""

from collections.abc import Mapping
from functools import cached_property
from math import prod, sqrt
from random import Random
from typing import Any, ClassVar, Literal, Self, Unpack

import numpy as np
from pydantic import Field

from clselect.core import arguments
from clselect.core.key import ParamsKey
from clselect.core.operand import Operand
from clselect.core.operator import Arrays, Operator
from clselect.core.sampler import LayerSampler
from clselect.core.shape_options import Options, ShapeOption
from clselect.core.windowed import Windowed
from clselect.execution.arrays import ArrayInput, ArrayResult, convert_to_array
from clselect.execution.functional import FunctionOptions, PaddingLike, PerAxis, merge_options, run_windowed_layer
from clselect.ops.conv import Conv, parse_filter_options, require_zero_padding, sample_channel_groups
from clselect.reference.numerics import get_operand_magnitudes
from clselect.reference.windows import iterate_taps
from clselect_runtime.tensor import Tensor
from clselect_runtime.tensor_spec import TensorSpec, parse_layout, to_channels_first
from clselect_runtime.type_aliases import Defines, HostArray

_GEOMETRY_OPTIONS = ("input", "weights", "stride", "padding", "dilation", "groups", "layout", "out_layout")


class ConvBackwardWeights(Windowed):
    """The gradient of a float convolution with respect to its weights. Its operands are "x", "grad_y" and "y".

    The options are those of the convolution, so `out_layout`, `out_storage` and `out_spatial` describe "grad_y". The
    result "y" has the shape `weights` in every layout. With `residual=True`, an earlier gradient is added to it.
    """

    operator_features = Conv.operator_features
    shape_options: ClassVar[Mapping[str, ShapeOption]] = {
        **Windowed.shape_options,
        "weights": ShapeOption("y", accepts_spec=False),
    }

    op: Literal["conv_backward_weights"] = "conv_backward_weights"
    weights: tuple[int, ...] = Field(description="The result's shape: (out_channels, in_channels // groups, *window).")
    groups: int = Field(1, description="The number of independent groups of channels.")
    out_layout: str = Field(description="The layout of grad_y. The default is the input's.")
    out_storage: str = Field(description="The storage of grad_y. The default is the input's if the layouts are equal.")

    @classmethod
    def from_forward(cls, forward: Conv, **options: Any) -> "ConvBackwardWeights":
        """Return the layer that computes the gradient of the weights of `forward`.

        Args:
            forward: The convolution. Its geometry, layouts, type and precision are used, and its epilogue is not.
            **options: Further options of the layer, or replacements.

        Raises:
            ValueError: If `forward` has padding in a mode other than "zeros".
        """
        require_zero_padding(forward)
        return cls(**{name: getattr(forward, name) for name in (*_GEOMETRY_OPTIONS, "dtype", "precision")} | options)

    @classmethod
    def parse_options(cls, options: Options) -> Options:
        return super().parse_options(parse_filter_options(options, Conv.weight_axes))

    def check_options(self) -> None:
        if not self.is_float:
            raise TypeError(f"dtype must be a float type in a weight gradient, got {self.dtype}")
        if self.forward.is_float:  # Creating the convolution checks the geometry.
            super().check_options()

    @cached_property
    def forward(self) -> Conv:
        """The convolution whose gradient this is."""
        return Conv(dtype=self.dtype, **{name: getattr(self, name) for name in _GEOMETRY_OPTIONS})

    @property
    def output(self) -> tuple[int, ...]:
        return self.weights

    @property
    def out_channels(self) -> int:
        return self.weights[0]

    @property
    def channel_axis(self) -> int:
        return 0

    @property
    def reduction_length(self) -> int:
        return self.batch * prod(self.out_spatial)

    @property
    def operation_count(self) -> int:
        return self.forward.operation_count

    def get_operands(self) -> list[Operand]:
        input_spec = TensorSpec(self.input, self.dtype, self.layout, self.storage)
        gradient_spec = TensorSpec(self.forward.output, self.dtype, self.out_layout, self.out_storage)
        return [
            Operand("x", input_spec, has_layout=True),
            Operand("grad_y", gradient_spec, has_layout=True),
            Operand("y", TensorSpec(self.weights, self.out_dtype), "output"),
        ]

    def get_features(self) -> dict[str, bool]:
        forward_features = self.forward.get_features()
        return super().get_features() | {name: forward_features[name] for name in self.operator_features}

    def get_jit_constants(self) -> Defines:
        return super().get_jit_constants() | {"GROUPS": self.groups}

    def get_implied_options(self) -> Options:
        return super().get_implied_options() | {"window": self.window}

    def replace(self, **changes: Any) -> Self:
        """Return a validated copy with `changes`. `window` follows `weights`."""
        return super().replace(**{"window": None, **changes})


def conv_backward_weights(
    x: ArrayInput,
    grad_y: ArrayInput,
    window: PerAxis,
    *,
    stride: PerAxis = 1,
    padding: PaddingLike = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    **options: Unpack[FunctionOptions],
) -> ArrayResult:
    """Return the gradient of `conv(x, w, ...)` with respect to `w`.

    Products are summed in at least float32 and in a fixed order, so every run gives the same bits.

    Args:
        x: The convolution's input, with a batch, channels and 1 to 3 spatial axes.
        grad_y: The gradient with respect to the convolution's result, in the type of `x`.
        window: The spatial sizes of `w`: one number, or one for each axis.
        stride: That of the convolution.
        padding: That of the convolution.
        dilation: That of the convolution.
        groups: That of the convolution.
        **options: See FunctionOptions. `out_dtype="float32"` keeps the sums of a 16-bit type unrounded. `residual` is
            added to the gradient. `out_layout` is the layout of a numpy `grad_y`, if it differs from that of `x`.

    Returns:
        An array of the same kind as `x`, of the shape (out_channels, in_channels // groups, *window) in every layout.

    Raises:
        ValueError: If an option is invalid, or `grad_y` does not have the shape of the convolution's result.
        TypeError: If the element types differ, or are not float types.
        NoKernelError: If no kernel, or not the forced one, can run the layer.
    """
    layer_options = merge_options(
        options, window=window, stride=stride, padding=padding, dilation=dilation, groups=groups
    )
    grad_y = convert_to_array(grad_y, "grad_y")
    layer_options["gradient_shape"] = grad_y.shape
    if isinstance(grad_y, Tensor):
        if parse_layout(layer_options.get("out_layout") or grad_y.layout) != grad_y.layout:
            raise ValueError(
                f"out_layout must match the Tensor grad_y, which has {grad_y.layout}, got {options['out_layout']!r}"
            )
        layer_options.update(out_layout=grad_y.layout, out_storage=grad_y.storage)
    return run_windowed_layer(_make_function_layer, x, layer_options, grad_y=grad_y)


def _make_function_layer(gradient_shape: tuple[int, ...], **options: Any) -> ConvBackwardWeights:
    x = options["input"]
    if len(gradient_shape) != len(x.shape) or not 3 <= len(x.shape) <= 5:
        raise ValueError(
            f"x and grad_y need a batch, channels and the same 1 to 3 spatial axes, got {x.shape} and {gradient_shape}"
        )
    groups = arguments.parse_integer("groups", options["groups"], 1)
    _, channel_count, *spatial = x.logical_shape
    if channel_count % groups:
        raise ValueError(f"groups={groups} must divide the {channel_count} input channels")
    out_channels = to_channels_first(gradient_shape, parse_layout(options.get("out_layout") or x.layout))[1]
    window = arguments.parse_per_axis("window", options["window"], len(spatial))
    layer = ConvBackwardWeights(weights=(out_channels, channel_count // groups, *window), **options)
    if layer.forward.output != gradient_shape:
        raise ValueError(
            f"grad_y must have the shape {layer.forward.output}, which the convolution gives for x of shape {x.shape} "
            f"and window {window}, got {gradient_shape}"
        )
    return layer


def compute_weight_gradient(layer: ConvBackwardWeights, operands: Arrays) -> Arrays:
    """Return the weight gradient, as one matrix product for each tap."""

    def split_groups(array: HostArray) -> HostArray:
        return np.moveaxis(array, 1, 0).reshape(layer.groups, array.shape[1] // layer.groups, layer.reduction_length)

    grad_y = split_groups(np.moveaxis(operands["grad_y"], -1, 1) if layer.out_layout == "NHWC" else operands["grad_y"])
    taps = [grad_y @ split_groups(values).swapaxes(1, 2) for values, _ in iterate_taps(layer, operands["x"], 0)]
    return {"y": np.stack(taps, axis=-1).reshape(layer.weights)}


def generate_conv_backward_weights(key: ParamsKey, random: Random) -> ConvBackwardWeights:
    """Return the weight gradient of a random dense, grouped or depthwise convolution within `key`."""
    sampler = LayerSampler.from_random(key, random)
    groups, group_inputs, group_outputs = sample_channel_groups(sampler)
    options = sampler.sample_window_options(groups * group_inputs, allows_empty_windows=True)
    weights = (groups * group_outputs, group_inputs, *options["window"])
    return ConvBackwardWeights(weights=weights, groups=groups, **options, **sampler.sample_type_options())


def _compute_term_magnitudes(layer: ConvBackwardWeights, operands: Arrays) -> HostArray:
    return compute_weight_gradient(layer, get_operand_magnitudes(operands))["y"]


def _scale_sampled_gradient(layer: ConvBackwardWeights, operands: Arrays) -> Arrays:
    """Return a `grad_y` that keeps the results near 1."""
    return {"grad_y": operands["grad_y"] / sqrt(max(layer.reduction_length, 1))}


OPERATOR = Operator(
    layer_type=ConvBackwardWeights,
    compute_reference=compute_weight_gradient,
    compute_term_magnitudes=_compute_term_magnitudes,
    adjust_samples=_scale_sampled_gradient,
    generate_layer=generate_conv_backward_weights,
)
