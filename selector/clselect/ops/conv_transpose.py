"""The transposed convolution operator, which is also the gradient of a convolution with respect to its input."""

from collections.abc import Sequence
from functools import cached_property
from math import gcd, prod
from random import Random
from typing import Any, ClassVar, Literal, Unpack

import numpy as np
from pydantic import Field

from clselect.core import arguments
from clselect.core.key import ParamsKey
from clselect.core.onnx_node import OnnxNode, mark_parameters
from clselect.core.operator import Arrays, Operator
from clselect.core.quantization import Affine
from clselect.core.sampler import LayerSampler
from clselect.core.shape_options import Options
from clselect.core.windowed import Padding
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
from clselect.ops.conv import (
    Conv,
    ConvBase,
    require_zero_padding,
    run_weighted_layer,
    sample_channel_groups,
    scale_sampled_weights,
)
from clselect.ops.onnx_windows import read_window_options
from clselect.reference.numerics import get_operand_magnitudes
from clselect.reference.windows import to_output_layout
from clselect_runtime.tensor_spec import ceil_div, to_channels_first, to_layout_order
from clselect_runtime.type_aliases import HostArray


class ConvTranspose(ConvBase):
    """A transposed convolution over 1 to 3 spatial axes. Its operands are "x", "w", "bias", "residual" and "y".

    Along each axis, tap k adds input i to output `i * stride + k * dilation - before`. Padding thus crops the result.
    "same" crops it to `stride` times the input's size, before `output_padding` is appended.
    """

    operator_features = ConvBase.operator_features | {"output_padding"}
    weight_axes: ClassVar[str] = "(in_channels, out_channels // groups, *window)"

    op: Literal["conv_transpose"] = "conv_transpose"
    weights: tuple[int, ...] = Field(description="(in_channels, out_channels // groups, *window), in every layout.")
    output_padding: tuple[int, ...] = Field(
        description="The outputs to append to each spatial axis: one number, or one for each axis."
    )

    @classmethod
    def from_forward(cls, forward: Conv, **options: Any) -> "ConvTranspose":
        """Return the layer that computes the gradient of the input of `forward` from the gradient of its result.

        Args:
            forward: The convolution. Its geometry, layouts, type and precision are used, and its epilogue is not.
            **options: Further options of the layer, or replacements.

        Raises:
            ValueError: If `forward` has padding in a mode other than "zeros".
        """
        require_zero_padding(forward)
        axes = zip(forward.padded_spatial, forward.span, forward.stride, strict=True)
        shared_names = ("weights", "stride", "padding", "dilation", "groups", "dtype", "precision")
        defaults = {name: getattr(forward, name) for name in shared_names} | {
            "input": forward.output,
            "layout": forward.out_layout,
            "out_layout": forward.layout,
            "output_padding": tuple((size - span) % stride for size, span, stride in axes),
        }
        return cls(**defaults | options)

    @classmethod
    def parse_options(cls, options: Options) -> Options:
        options = super().parse_options(options)
        output_padding = 0 if options["output_padding"] is None else options["output_padding"]
        options["output_padding"] = arguments.parse_per_axis(
            "output_padding", output_padding, len(options["window"]), minimum=0
        )
        return options

    @classmethod
    def resolve_padding_rule(cls, options: Options, spatial: tuple[int, ...]) -> Padding:
        # The rule applies to the forward convolution, whose input is this layer's result.
        forward_spatial = tuple(size * stride for size, stride in zip(spatial, options["stride"], strict=True))
        return super().resolve_padding_rule(options, forward_spatial)

    def check_options(self) -> None:
        if self.channels != self.weights[0]:
            raise ValueError(
                f"weights {self.weights} need {self.weights[0]} input channels, "
                f"but the input {self.input} in layout {self.layout} has {self.channels}"
            )
        if self.channels % self.groups:
            raise ValueError(f"groups={self.groups} must divide the {self.channels} input channels")
        if min(self.out_spatial) < 1:
            raise ValueError(
                f"padding must leave at least 1 output of the {self.padded_spatial} on each axis, got {self.padding}"
            )
        super().check_options()

    @property
    def out_channels(self) -> int:
        return self.weights[1] * self.groups

    @property
    def padded_spatial(self) -> tuple[int, ...]:
        """The result's spatial sizes before `padding` crops them."""
        axes = zip(self.spatial, self.stride, self.span, self.output_padding, strict=True)
        return tuple((size - 1) * stride + span + appended for size, stride, span, appended in axes)

    @cached_property
    def out_spatial(self) -> tuple[int, ...]:
        """The result's spatial sizes."""
        return tuple(size - sum(pair) for size, pair in zip(self.padded_spatial, self.padding, strict=True))

    @property
    def reduction_length(self) -> int:
        """The largest number of terms in one result."""
        axes = zip(self.window, self.stride, self.dilation, strict=True)
        tap_count = prod(ceil_div(size, stride // gcd(stride, dilation)) for size, stride, dilation in axes)
        return tap_count * self.channels // self.groups

    @property
    def operation_count(self) -> int:
        return 2 * prod(self.input) * prod(self.weights[1:])

    def broadcast_to_weights(self, values: HostArray) -> HostArray:
        per_group = np.broadcast_to(values, self.out_channels).reshape(self.groups, -1, *[1] * self.rank)
        return np.repeat(per_group, self.channels // self.groups, axis=0)

    def get_features(self) -> dict[str, bool]:
        return super().get_features() | {"output_padding": any(self.output_padding)}

    def get_implied_options(self) -> Options:
        return super().get_implied_options() | {"output_padding": (0,) * self.rank}


def conv_transpose(
    x: ArrayInput,
    w: ArrayInput,
    bias: ArrayInput | None = None,
    *,
    stride: PerAxis = 1,
    padding: PaddingLike = 0,
    output_padding: PerAxis = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    **options: Unpack[FunctionOptions],
) -> ArrayResult:
    """Compute the transposed convolution of `x` with `w`, as in PyTorch and ONNX.

    Each spatial axis of the result has the size
    `(size - 1) * stride - before - after + (window - 1) * dilation + 1 + output_padding`.

    Args:
        x: The input, with a batch, channels and 1 to 3 spatial axes.
        w: The weights: (in_channels, out_channels // groups, *window), in every layout.
        bias: A value for each output channel.
        stride: The distance in the result between consecutive inputs.
        padding: The outputs to crop: a number, a number or a (before, after) pair for each axis, or "valid". "same" and
            "same_lower" crop to at most `stride` times the input's size.
        output_padding: The outputs to append to each axis.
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
        options, stride=stride, padding=padding, output_padding=output_padding, dilation=dilation, groups=groups
    )
    return run_weighted_layer(ConvTranspose, x, w, bias, layer_options)


def conv_backward_data(
    grad_y: ArrayInput,
    w: ArrayInput,
    input_shape: Sequence[int],
    *,
    stride: PerAxis = 1,
    padding: PaddingLike = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    **options: Unpack[FunctionOptions],
) -> ArrayResult:
    """Return the gradient of `conv(x, w, ...)` with respect to `x`. Inputs that no window read have the gradient 0.

    Args:
        grad_y: The gradient with respect to the convolution's result.
        w: The convolution's weights: (out_channels, in_channels // groups, *window), in every layout.
        input_shape: The shape of `x`, and so of the result, in the order of the result's layout.
        stride: That of the convolution.
        padding: That of the convolution.
        dilation: That of the convolution.
        groups: That of the convolution.
        **options: See FunctionOptions. `layout` is that of `grad_y`, and `residual` is added to the gradient.

    Returns:
        An array of the same kind as `grad_y`.

    Raises:
        ValueError: If an option is invalid, or `grad_y` does not have the shape of the convolution's result.
        TypeError: If the element types do not match.
        NoKernelError: If no kernel, or not the forced one, can run the layer.
    """
    layer_options = merge_options(
        options, input_shape=input_shape, stride=stride, padding=padding, dilation=dilation, groups=groups
    )
    grad_y, w = convert_to_array(grad_y, "grad_y"), convert_to_array(w, "w")
    layer_options.update(weights=w.shape, weight_dtype=get_weight_dtype(w, grad_y))
    return run_windowed_layer(_make_backward_data_layer, grad_y, adopt_output_layout(layer_options), w=w)


def _make_backward_data_layer(input_shape: Sequence[int], **options: Any) -> ConvTranspose:
    grad_y = options["input"]
    forward = Conv(
        input=arguments.parse_shape("input_shape", input_shape),
        layout=options.get("out_layout") or grad_y.layout,
        out_layout=grad_y.layout,
        **{name: options.pop(name) for name in ("weights", "stride", "padding", "dilation", "groups")},
    )
    if forward.output != grad_y.shape:
        raise ValueError(
            f"grad_y must have the shape {forward.output}, which the convolution gives for input_shape "
            f"{forward.input} in layout {forward.layout}, got {grad_y.shape}"
        )
    return ConvTranspose.from_forward(forward, dtype=grad_y.dtype, **options)


def compute_conv_transpose(layer: ConvTranspose, operands: Arrays) -> Arrays:
    """Return the accumulators of a transposed convolution, by adding one matrix product for each tap."""
    groups, group_inputs = layer.groups, layer.channels // layer.groups
    x = np.moveaxis(operands["x"], -1, 1) if layer.layout == "NHWC" else operands["x"]
    x = x.reshape(layer.batch, groups, group_inputs, prod(layer.spatial))
    w = operands["w"]
    if isinstance(layer.quant, Affine):
        x, w = x - layer.quant.x_zero, w - layer.broadcast_to_weights(np.asarray(layer.quant.w_zero))
    w = w.reshape(groups, group_inputs, *layer.weights[1:])
    w = np.moveaxis(w, (0, 2, 1), (-3, -2, -1))  # (*window, groups, output channels, input channels)

    y = np.zeros((layer.batch, layer.out_channels, *layer.padded_spatial))
    extent = np.multiply(np.subtract(layer.spatial, 1), layer.stride) + 1
    for tap in np.ndindex(*layer.window):
        starts = np.multiply(tap, layer.dilation)
        products = w[tap] * x if group_inputs == 1 else np.ascontiguousarray(w[tap]) @ x
        target = y[:, :, *map(slice, starts, starts + extent, layer.stride)]
        target += products.reshape(target.shape)
    crop = [slice(begin, begin + size) for (begin, _), size in zip(layer.padding, layer.out_spatial, strict=True)]
    return {"y": to_output_layout(layer, y[:, :, *crop])}


def generate_conv_transpose(key: ParamsKey, random: Random) -> ConvTranspose:
    """Return a random dense, grouped or depthwise transposed convolution within `key`."""
    sampler = LayerSampler.from_random(key, random)
    groups, group_inputs, group_outputs = sample_channel_groups(sampler)
    options = sampler.sample_window_options(groups * group_inputs, allows_empty_windows=True)
    # The sampled sizes are about those of the result, which is the larger tensor.
    batch, channel_count, *spatial = to_channels_first(options["input"], options["layout"])
    strides = arguments.parse_per_axis("stride", options["stride"], len(spatial))
    options["input"] = to_layout_order((batch, channel_count, *map(ceil_div, spatial, strides)), options["layout"])
    if sampler.sample_feature("output_padding"):
        options["output_padding"] = [sampler.randint(0, stride) for stride in strides]
    return ConvTranspose(
        weights=(channel_count, group_outputs, *options["window"]),
        groups=groups,
        bias=sampler.sample_feature("bias"),
        **options,
        **sampler.sample_weighted_type_options(),
    )


@mark_parameters(1)
def convert_conv_transpose(node: OnnxNode) -> ConvTranspose:
    """Convert ONNX's ConvTranspose."""
    options = read_window_options(node)
    padding = options.pop("padding")
    uncropped = ConvTranspose(
        input=node.get_input(0).spec,
        weights=node.get_input(1).shape,
        window=node.attributes.get("kernel_shape"),
        groups=node.attributes.get("group", 1),
        bias=node.find_input(2) is not None,
        output_padding=node.attributes.get("output_padding"),
        **options,
    )
    if (output_shape := node.attributes.get("output_shape")) is not None:
        sizes = arguments.parse_per_axis("output_shape", output_shape, uncropped.rank)
    elif padding in ("same", "same_lower"):
        # As in ONNX Runtime, a result that is shorter than the input times the stride is not extended.
        axes = zip(uncropped.spatial, uncropped.stride, uncropped.out_spatial, strict=True)
        sizes = tuple(min(size * stride, full_size) for size, stride, full_size in axes)
    else:
        return uncropped.replace(padding=padding)
    return _crop_result(uncropped, sizes, crops_more_at_end=padding == "same")


def _crop_result(uncropped: ConvTranspose, sizes: Sequence[int], crops_more_at_end: bool) -> ConvTranspose:
    """Return the layer whose result has the spatial `sizes`. An axis is cropped evenly, or extended at its end."""
    padding, output_padding = [], []
    for size, full_size, appended in zip(sizes, uncropped.out_spatial, uncropped.output_padding, strict=True):
        total = max(full_size - size, 0)
        pad_begin = total // 2 if crops_more_at_end else total - total // 2
        padding.append((pad_begin, total - pad_begin))
        output_padding.append(appended + max(size - full_size, 0))
    return uncropped.replace(padding=padding, output_padding=output_padding)


def _compute_term_magnitudes(layer: ConvTranspose, operands: Arrays) -> HostArray:
    return compute_conv_transpose(layer, get_operand_magnitudes(operands))["y"]


OPERATOR = Operator(
    layer_type=ConvTranspose,
    compute_reference=compute_conv_transpose,
    compute_term_magnitudes=_compute_term_magnitudes,
    adjust_samples=scale_sampled_weights,
    generate_layer=generate_conv_transpose,
    onnx_converters={"ConvTranspose": convert_conv_transpose},
)
