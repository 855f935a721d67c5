"""The custom operators in `torch.ops.clselect`, with their fake kernels and gradients.

Their inputs have a batch axis, and `padding` is (before, after) for each spatial axis, flattened. The gradients of each
operator are the other two, so derivatives of any order exist. Weights are packed on every call: verifying a cached copy
would read as many bytes as packing does.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from clselect.ops.conv import conv as run_conv
from clselect.ops.conv_backward_weights import conv_backward_weights as run_conv_backward_weights
from clselect.ops.conv_transpose import conv_transpose as run_conv_transpose
from clselect.torch.tensors import get_memory_format, view_as_array
from clselect_runtime.type_aliases import HostArray

_OPTIONS_SCHEMA = "int[] stride, int[] padding, int[] dilation, int groups, str precision, str? device"

Gradients = tuple[Tensor | None, ...]


class ConvOptions(NamedTuple):
    """The trailing arguments of every operator."""

    stride: Sequence[int]
    padding: Sequence[int]
    dilation: Sequence[int]
    groups: int
    precision: str
    device: str | None

    def get_padding_pairs(self) -> list[tuple[int, int]]:
        """Return (before, after) for each spatial axis."""
        return list(zip(self.padding[::2], self.padding[1::2], strict=True))

    def compute_margins(self, window: Sequence[int]) -> list[int]:
        """Return the window's span minus the padding, for each spatial axis."""
        axes = zip(window, self.dilation, self.get_padding_pairs(), strict=True)
        return [(size - 1) * dilation + 1 - before - after for size, dilation, (before, after) in axes]

    def compute_conv_sizes(self, sizes: Sequence[int], window: Sequence[int]) -> list[int]:
        """Return the spatial sizes of a convolution's result, for the input `sizes`."""
        axes = zip(sizes, self.compute_margins(window), self.stride, strict=True)
        return [(size - margin) // stride + 1 for size, margin, stride in axes]

    def compute_transposed_sizes(self, sizes: Sequence[int], window: Sequence[int]) -> list[int]:
        """Return the spatial sizes of a transposed convolution's result, without output padding."""
        axes = zip(sizes, self.compute_margins(window), self.stride, strict=True)
        return [(size - 1) * stride + margin for size, margin, stride in axes]


def _allocate_result(x: Tensor, channel_count: int, sizes: Sequence[int]) -> Tensor:
    if any(size < 1 for size in sizes):
        raise ValueError(f"the result's spatial sizes must be positive, got {sizes} for x of shape {tuple(x.shape)}")
    shape = (x.shape[0], channel_count, *sizes)
    return torch.empty(shape, dtype=x.dtype, device=x.device, memory_format=get_memory_format(x))


def _allocate_conv_result(x: Tensor, w: Tensor, bias: Tensor | None, *options: Any) -> Tensor:
    return _allocate_result(x, w.shape[0], ConvOptions(*options).compute_conv_sizes(x.shape[2:], w.shape[2:]))


def _allocate_transposed_result(
    x: Tensor, w: Tensor, bias: Tensor | None, output_padding: Sequence[int], *options: Any
) -> Tensor:
    parsed = ConvOptions(*options)
    sizes = parsed.compute_transposed_sizes(x.shape[2:], w.shape[2:])
    padded_sizes = [size + appended for size, appended in zip(sizes, output_padding, strict=True)]
    return _allocate_result(x, w.shape[1] * parsed.groups, padded_sizes)


def _allocate_weight_gradient(x: Tensor, grad_y: Tensor, window: Sequence[int], *options: Any) -> Tensor:
    return x.new_empty((grad_y.shape[1], x.shape[1] // ConvOptions(*options).groups, *window))


def _view_in_layout(tensor: Tensor, memory_format: torch.memory_format) -> HostArray:
    """Return a contiguous NCHW or NHWC array. It is a copy only if `tensor` is not dense in `memory_format`."""
    dense = tensor.contiguous(memory_format=memory_format)
    return view_as_array(dense if memory_format == torch.contiguous_format else dense.movedim(1, -1))


def _call_function(
    function: Callable[..., object], x: Tensor, *operands: object, options: ConvOptions, **keywords: object
) -> None:
    """Call a one-call function of clselect in the layout of `x`."""
    memory_format = get_memory_format(x)
    layout = "NCHW" if memory_format == torch.contiguous_format else "NHWC"
    keywords |= options._asdict() | {"padding": options.get_padding_pairs(), "layout": layout}
    function(_view_in_layout(x, memory_format), *operands, **keywords)


def _view_parameters(w: Tensor, bias: Tensor | None) -> tuple[HostArray, HostArray | None]:
    return view_as_array(w.contiguous()), None if bias is None else view_as_array(bias)


def _compute_conv(x: Tensor, w: Tensor, bias: Tensor | None, *options: Any) -> Tensor:
    y = _allocate_conv_result(x, w, bias, *options)
    out = _view_in_layout(y, get_memory_format(x))
    _call_function(run_conv, x, *_view_parameters(w, bias), options=ConvOptions(*options), out=out)
    return y


def _compute_conv_transpose(
    x: Tensor, w: Tensor, bias: Tensor | None, output_padding: Sequence[int], *options: Any
) -> Tensor:
    y = _allocate_transposed_result(x, w, bias, output_padding, *options)
    keywords = {"output_padding": output_padding, "out": _view_in_layout(y, get_memory_format(x))}
    _call_function(run_conv_transpose, x, *_view_parameters(w, bias), options=ConvOptions(*options), **keywords)
    return y


def _compute_weight_gradient(x: Tensor, grad_y: Tensor, window: Sequence[int], *options: Any) -> Tensor:
    grad_w = _allocate_weight_gradient(x, grad_y, window, *options)
    operands = (_view_in_layout(grad_y, get_memory_format(x)), window)
    _call_function(run_conv_backward_weights, x, *operands, options=ConvOptions(*options), out=view_as_array(grad_w))
    return grad_w


def _save_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:2])
    ctx.options = ConvOptions(*inputs[-len(ConvOptions._fields) :])


def _append_option_gradients(ctx: Any, *gradients: Tensor | None) -> Gradients:
    return *gradients, *[None] * (len(ctx.needs_input_grad) - len(gradients))


def _compute_data_gradient(x: Tensor, w: Tensor, grad_y: Tensor, options: ConvOptions) -> Tensor:
    sizes = options.compute_transposed_sizes(grad_y.shape[2:], w.shape[2:])
    output_padding = [expected - size for expected, size in zip(x.shape[2:], sizes, strict=True)]
    return conv_transpose(grad_y, w, None, output_padding, *options)


def _compute_bias_gradient(ctx: Any, grad_y: Tensor) -> Tensor | None:
    return grad_y.sum([0, *range(2, grad_y.dim())]) if ctx.needs_input_grad[2] else None


def _differentiate_conv(ctx: Any, grad_y: Tensor) -> Gradients:
    x, w = ctx.saved_tensors
    grad_y = grad_y.contiguous(memory_format=get_memory_format(x))
    grad_x = _compute_data_gradient(x, w, grad_y, ctx.options) if ctx.needs_input_grad[0] else None
    grad_w = conv_backward_weights(x, grad_y, w.shape[2:], *ctx.options) if ctx.needs_input_grad[1] else None
    return _append_option_gradients(ctx, grad_x, grad_w, _compute_bias_gradient(ctx, grad_y))


def _differentiate_conv_transpose(ctx: Any, grad_y: Tensor) -> Gradients:
    x, w = ctx.saved_tensors
    grad_y = grad_y.contiguous(memory_format=get_memory_format(x))
    # With output_padding >= stride, the convolution of grad_y has trailing positions that x does not have.
    sizes = ctx.options.compute_conv_sizes(grad_y.shape[2:], w.shape[2:])
    excess = [(0, size - expected) for size, expected in zip(sizes, x.shape[2:], strict=True)]
    grad_x = grad_w = None
    if ctx.needs_input_grad[0]:
        grad_x = pad_spatial_axes(conv(grad_y, w, None, *ctx.options), [(0, -count) for _, count in excess])
    if ctx.needs_input_grad[1]:
        grad_w = conv_backward_weights(grad_y, pad_spatial_axes(x, excess), w.shape[2:], *ctx.options)
    return _append_option_gradients(ctx, grad_x, grad_w, _compute_bias_gradient(ctx, grad_y))


def _differentiate_weight_gradient(ctx: Any, grad_w: Tensor) -> Gradients:
    x, grad_y = ctx.saved_tensors
    grad_x = _compute_data_gradient(x, grad_w, grad_y, ctx.options) if ctx.needs_input_grad[0] else None
    grad_grad_y = conv(x, grad_w, None, *ctx.options) if ctx.needs_input_grad[1] else None
    return _append_option_gradients(ctx, grad_x, grad_grad_y)


def pad_spatial_axes(x: Tensor, pairs: Sequence[tuple[int, int]], mode: str = "constant") -> Tensor:
    """Return `x` with (before, after) added to each spatial axis, in the same memory format. A negative count crops."""
    counts = [count for pair in reversed(pairs) for count in pair]
    if all(count == 0 for count in counts):
        return x
    return torch.nn.functional.pad(x, counts, mode).contiguous(memory_format=get_memory_format(x))


def _define_operator(
    name: str,
    operand_schema: str,
    compute: Callable[..., Tensor],
    allocate: Callable[..., Tensor],
    differentiate: Callable[[Any, Tensor], Gradients],
) -> Callable[..., Tensor]:
    schema = f"({operand_schema}, {_OPTIONS_SCHEMA}) -> Tensor"
    definition = torch.library.custom_op(
        f"clselect::{name}", compute, mutates_args=(), device_types="cpu", schema=schema
    )
    definition.register_fake(allocate)
    definition.register_autograd(differentiate, setup_context=_save_context)
    return getattr(torch.ops.clselect, name).default


conv = _define_operator(
    "conv", "Tensor x, Tensor w, Tensor? bias", _compute_conv, _allocate_conv_result, _differentiate_conv
)
conv_transpose = _define_operator(
    "conv_transpose",
    "Tensor x, Tensor w, Tensor? bias, SymInt[] output_padding",
    _compute_conv_transpose,
    _allocate_transposed_result,
    _differentiate_conv_transpose,
)
conv_backward_weights = _define_operator(
    "conv_backward_weights",
    "Tensor x, Tensor grad_y, SymInt[] window",
    _compute_weight_gradient,
    _allocate_weight_gradient,
    _differentiate_weight_gradient,
)
