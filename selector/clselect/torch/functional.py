"""`conv` and `conv_transpose` on torch tensors. TorchDynamo traces this module, so it uses only torch and built-ins."""

from collections.abc import Sequence
from operator import index

import torch
from torch import Tensor
from torch.autograd import forward_ad

from clselect.torch import operators
from clselect.torch.tensors import require_cpu_tensor

_DTYPES = (torch.float32, torch.float16, torch.bfloat16, torch.float64)
_PADDING_MODES = ("zeros", "reflect", "replicate", "circular")


def conv(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    stride: int | Sequence[int] = 1,
    padding: int | Sequence[int] | str = 0,
    dilation: int | Sequence[int] = 1,
    groups: int = 1,
    *,
    padding_mode: str = "zeros",
    precision: str = "exact",
    device: str | None = None,
) -> Tensor:
    """Convolve `x` with `w`, as `torch.nn.functional.conv1d`, `conv2d` or `conv3d` does, with autograd.

    Args:
        x: The input, with or without a batch axis.
        w: The weights: (out_channels, in_channels // groups, *window).
        bias: A value for each output channel.
        stride: The distance between windows.
        padding: A number, a number for each axis, "valid", or "same" if `stride` is 1.
        dilation: The distance between the taps of a window.
        groups: The number of independent groups of channels.
        padding_mode: "zeros", "reflect", "replicate" or "circular".
        precision: "exact", or "fast" to allow TF32 and Winograd.
        device: The OpenCL device: "cpu", "gpu" or a substring of its name.

    Returns:
        A CPU tensor in the memory format of `x`.

    Raises:
        ValueError: If an option or a shape is invalid, or a tensor is not on the CPU.
        TypeError: If the tensors do not have the same float type.
    """
    x, w, bias = _prepare_operands(x, w, bias)
    if padding_mode not in _PADDING_MODES:
        raise ValueError(f"padding_mode must be one of {_PADDING_MODES}, got {padding_mode!r}")
    strides, dilations = _expand_per_axis("stride", stride, w, 1), _expand_per_axis("dilation", dilation, w, 1)
    pairs = _compute_padding_pairs(padding, w, strides, dilations)
    is_batched = x.dim() == w.dim()
    batch = x if is_batched else x.unsqueeze(0)
    if padding_mode != "zeros":  # The gradient kernels take only zero padding.
        batch = operators.pad_spatial_axes(batch, pairs, padding_mode)
        pairs = [(0, 0)] * len(pairs)
    counts = [count for pair in pairs for count in pair]
    y = operators.conv(batch, w, bias, strides, counts, dilations, groups, precision, device)
    return y if is_batched else y.squeeze(0)


def conv_transpose(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    stride: int | Sequence[int] = 1,
    padding: int | Sequence[int] = 0,
    output_padding: int | Sequence[int] = 0,
    groups: int = 1,
    dilation: int | Sequence[int] = 1,
    *,
    precision: str = "exact",
    device: str | None = None,
) -> Tensor:
    """Compute a transposed convolution, as `torch.nn.functional.conv_transpose2d` and its peers do, with autograd.

    Args:
        x: The input, with or without a batch axis.
        w: The weights: (in_channels, out_channels // groups, *window).
        bias: A value for each output channel.
        stride: The distance in the result between consecutive inputs.
        padding: The outputs to crop from both ends of each axis.
        output_padding: The outputs to append to each axis.
        groups: The number of independent groups of channels.
        dilation: The distance between the taps of a window.
        precision: "exact", or "fast" to allow TF32 and Winograd.
        device: The OpenCL device: "cpu", "gpu" or a substring of its name.

    Returns:
        A CPU tensor in the memory format of `x`.

    Raises:
        ValueError: If an option or a shape is invalid, or a tensor is not on the CPU.
        TypeError: If the tensors do not have the same float type.
    """
    x, w, bias = _prepare_operands(x, w, bias)
    strides, dilations = _expand_per_axis("stride", stride, w, 1), _expand_per_axis("dilation", dilation, w, 1)
    counts = [count for each in _expand_per_axis("padding", padding, w, 0) for count in (each, each)]
    appended = _expand_per_axis("output_padding", output_padding, w, 0)
    is_batched = x.dim() == w.dim()
    batch = x if is_batched else x.unsqueeze(0)
    y = operators.conv_transpose(batch, w, bias, appended, strides, counts, dilations, groups, precision, device)
    return y if is_batched else y.squeeze(0)


def _prepare_operands(x: Tensor, w: Tensor, bias: Tensor | None) -> tuple[Tensor, Tensor, Tensor | None]:
    """Validate the tensors, and return them in the type that CPU autocast selects."""
    x, w = _autocast_operand("x", x), _autocast_operand("w", w)
    bias = None if bias is None else _autocast_operand("bias", bias)
    for name, tensor in (("w", w), ("bias", bias)):
        if tensor is not None and tensor.dtype != x.dtype:
            raise TypeError(f"{name} must have the type of x, {x.dtype}, got {tensor.dtype}")
    if not 3 <= w.dim() <= 5 or x.dim() not in (w.dim(), w.dim() - 1):
        raise ValueError(
            f"w must have 3 to 5 axes, and x as many or one fewer, got the shapes {tuple(w.shape)} and {tuple(x.shape)}"
        )
    return x, w, bias


def _autocast_operand(name: str, tensor: Tensor) -> Tensor:
    require_cpu_tensor(name, tensor)
    if tensor.dtype not in _DTYPES:
        raise TypeError(f"{name} must be float32, float16, bfloat16 or float64, got {tensor.dtype}")
    if forward_ad.unpack_dual(tensor).tangent is not None:  # A custom operator would discard the tangent.
        raise NotImplementedError(f"forward-mode differentiation is not supported, but {name} has a tangent")
    if torch.is_autocast_enabled("cpu") and tensor.dtype != torch.float64:
        return tensor.to(torch.get_autocast_dtype("cpu"))
    return tensor


def _expand_per_axis(name: str, value: int | Sequence[int], w: Tensor, minimum: int) -> list[int]:
    """Return an integer for each spatial axis of `w`. As in PyTorch, a sequence of one stands for all axes."""
    rank = w.dim() - 2
    values = [index(each) for each in value] if isinstance(value, Sequence) else [index(value)]
    if len(values) not in (1, rank) or min(values) < minimum:
        raise ValueError(f"{name} must be 1 or {rank} integers of at least {minimum}, got {value}")
    return values if len(values) == rank else values * rank


def _compute_padding_pairs(
    padding: int | Sequence[int] | str, w: Tensor, strides: list[int], dilations: list[int]
) -> list[tuple[int, int]]:
    if not isinstance(padding, str):
        return [(count, count) for count in _expand_per_axis("padding", padding, w, 0)]
    if padding == "valid":
        return [(0, 0)] * len(strides)
    if padding != "same" or max(strides) > 1:
        raise ValueError(f"a string padding must be 'valid', or 'same' with stride 1, got {padding!r} with {strides}")
    totals = [(size - 1) * dilation for size, dilation in zip(w.shape[2:], dilations, strict=True)]
    return [(total // 2, total - total // 2) for total in totals]
