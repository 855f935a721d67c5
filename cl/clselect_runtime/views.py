"""Shape, pitch and offset arithmetic for views.

numpy computes the results on a proxy: an array with one byte per element, whose memory is never accessed.
"""

from collections.abc import Sequence
from dataclasses import replace
from numbers import Integral

import numpy as np
from numpy.typing import NDArray

from clselect_runtime.tensor_spec import TensorSpec, compute_dense_pitches
from clselect_runtime.type_aliases import AxisIndex, TensorIndex

_PROXY_BASE = np.zeros(1, np.int8)
_MAX_OVERLAP_WORK = 1000  # The candidate solutions that np.shares_memory may examine.


def make_view_spec(spec: TensorSpec, shape: Sequence[int], pitches: Sequence[int], offset: int) -> TensorSpec:
    """Return the spec of a view of `spec` at `offset`. It has no pitches if it is dense and `offset` is 0."""
    dense = TensorSpec(tuple(shape), spec.dtype, spec.layout)
    # The pitch of an axis of size 1 is arbitrary, so it is normalized.
    pitches = tuple(
        pitch if size > 1 else dense_pitch
        for size, pitch, dense_pitch in zip(dense.stored_shape, pitches, dense.strides, strict=True)
    )
    # A kernel may overwrite the padding lanes of a dense tensor, but in such a view they hold other channels.
    has_partial_block = spec.block > 1 and shape[1] % spec.block != 0
    shares_last_block = has_partial_block and (spec.is_view or shape[1] != spec.shape[1])
    if dense.size == 0 or (offset == 0 and pitches == dense.strides and not shares_last_block):
        return dense
    return replace(dense, pitches=pitches, alignment=offset * spec.itemsize)


def slice_spec(spec: TensorSpec, offset: int, index: TensorIndex) -> tuple[TensorSpec, int]:
    """Return the spec and the offset of `tensor[index]`, for a tensor with `spec` and `offset`."""
    indices = index if isinstance(index, tuple) else (index,)
    for axis_index in indices:
        if not _is_basic_index(axis_index):
            raise TypeError(f"a Tensor index must be slices, integers, None or ..., got {type(axis_index).__name__}")
    if ... not in indices:
        indices = (*indices, ...)  # Otherwise numpy reads the element when all indices are integers.
    view = _make_proxy(spec.shape, spec.strides)[indices]
    view_offset = _get_proxy_offset(view)
    if spec.block > 1:
        # The proxy applied the channel pitch once per channel, but it applies once per block.
        first_channel = _get_first_channel(spec, indices)
        view_offset -= (first_channel - first_channel // spec.block) * spec.strides[1]
    offset = offset + view_offset if view.size else 0
    return make_view_spec(spec, view.shape, view.strides, offset), offset


def reshape_spec(spec: TensorSpec, offset: int, shape: Sequence[int]) -> TensorSpec:
    """Return the spec of `tensor.reshape(shape)`, for a tensor with `spec` and `offset`."""
    if spec.block > 1:
        raise ValueError(f"layout {spec.layout} cannot be reshaped; convert with .to(layout='NCHW') first")
    try:
        view = _make_proxy(spec.shape, spec.strides).reshape(shape, copy=False)
    except ValueError as error:
        raise ValueError(f"cannot view {spec} as {tuple(shape)}: {error} (.to() makes a dense copy)") from None
    pitches = view.strides if spec.is_view else compute_dense_pitches(view.shape)
    return make_view_spec(spec, view.shape, pitches, offset)


def may_overlap(first: TensorSpec, first_offset: int, second: TensorSpec, second_offset: int) -> bool:
    """Return whether two tensors in one buffer may have a byte in common."""
    first_bytes, second_bytes = _make_byte_proxy(first, first_offset), _make_byte_proxy(second, second_offset)
    try:
        return bool(np.shares_memory(first_bytes, second_bytes, max_work=_MAX_OVERLAP_WORK))  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True


def _is_basic_index(index: object) -> bool:
    return index is None or index is ... or (isinstance(index, slice | Integral) and not isinstance(index, bool))


def _get_first_channel(spec: TensorSpec, indices: tuple[AxisIndex, ...]) -> int:
    """Return the first channel that `indices` select, or raise ValueError if the blocked `spec` has no such view."""
    channel_pitches = [int(axis == 1) for axis in range(len(spec.shape))]
    channels = _make_proxy(spec.shape, channel_pitches)[indices]
    first_channel = _get_proxy_offset(channels)
    keeps_axes = all(index is ... or isinstance(index, slice) for index in indices)
    if not keeps_axes or first_channel % spec.block or (channels.strides[1] != 1 and channels.shape[1] > 1):
        raise ValueError(
            f"an index in layout {spec.layout} must keep every axis and select adjacent channels from a multiple of "
            f"{spec.block}, got {indices}; convert with .to(layout='NCHW') first"
        )
    return first_channel


def _make_proxy(shape: Sequence[int], pitches: Sequence[int]) -> NDArray[np.int8]:
    return np.lib.stride_tricks.as_strided(_PROXY_BASE, tuple(shape), tuple(map(int, pitches)), writeable=False)


def _make_byte_proxy(spec: TensorSpec, offset: int) -> NDArray[np.int8]:
    """Return a proxy with one element for each byte of the tensor."""
    shape = (*spec.stored_shape, spec.block * spec.itemsize)
    pitches = (*(pitch * spec.itemsize for pitch in spec.strides), 1)
    # as_strided takes no offset, so the offset is one step on an extra axis.
    return _make_proxy((2, *shape), (offset * spec.itemsize, *pitches))[1:]


def _get_proxy_offset(view: NDArray[np.int8]) -> int:
    return view.ctypes.data - _PROXY_BASE.ctypes.data
