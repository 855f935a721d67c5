"""TensorSpec: the shape, element type and memory layout of a tensor."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from math import gcd, prod
from typing import TypeVar

from numpy.typing import DTypeLike

from clselect_runtime.dtypes import DTYPES, parse_dtype
from clselect_runtime.errors import format_unknown_name

T = TypeVar("T")

LAYOUTS = ("NCHW", "NHWC", "NCHW4c", "NCHW16c")
"""The names of the memory layouts.

NCHW has channels first and NHWC has channels last, for 1 to 3 spatial axes. The blocked layouts NCHW4c and NCHW16c are
stored as (N, blocks, *spatial, lanes), with 4 or 16 channels per block. Parameters accept any letter case, and clDNN's
names bfyx, byxf, b_fs_yx_fsv4 and b_fs_yx_fsv16.
"""
STORAGES = ("buffer", "image_buffer", "texture")
BLOCK_SIZES = {"NCHW4c": 4, "NCHW16c": 16}
TEXEL_CHANNELS = 4
FULL_ALIGNMENT = 16
"""The alignment in bytes of a tensor that is not a view. No kernel may assume a larger one."""

_MAX_INT_INDEX = 2**31 - 2**20  # The margin allows kernels to round sizes up to a multiple of their tile.
_CLDNN_LAYOUTS = {"bfyx": "NCHW", "byxf": "NHWC", "b_fs_yx_fsv4": "NCHW4c", "b_fs_yx_fsv16": "NCHW16c"}
_LAYOUT_NAMES = {name.lower(): name for name in LAYOUTS} | _CLDNN_LAYOUTS


def parse_layout(layout: object) -> str:
    """Return the name in LAYOUTS for a layout in any letter case or with clDNN's name, or raise ValueError."""
    if name := _LAYOUT_NAMES.get(str(layout).lower()):
        return name
    raise ValueError(format_unknown_name("layout", layout, LAYOUTS))


def parse_storage(storage: object) -> str:
    """Return the name in STORAGES for a storage in any letter case, or raise ValueError."""
    if (name := str(storage).lower()) in STORAGES:
        return name
    raise ValueError(format_unknown_name("storage", storage, STORAGES))


def ceil_div(a: int, b: int) -> int:
    """Divide two integers, rounding up.

    Args:
        a: The dividend.
        b: The divisor.

    Returns:
        The smallest integer that is at least `a / b`.
    """
    return -(-a // b)


def round_up(a: int, multiple: int) -> int:
    """Round an integer up to a multiple.

    Args:
        a: The value to round.
        multiple: A positive integer.

    Returns:
        The smallest multiple of `multiple` that is at least `a`.
    """
    return -(-a // multiple) * multiple


def round_down_to_power_of_two(value: int) -> int:
    """Round an integer down to a power of two.

    Args:
        value: A positive integer.

    Returns:
        The largest power of two that does not exceed `value`.
    """
    return 1 << (value.bit_length() - 1)


def round_up_to_power_of_two(value: int) -> int:
    """Round an integer up to a power of two.

    Args:
        value: A positive integer.

    Returns:
        The smallest power of two that is at least `value`.
    """
    return 1 << (value - 1).bit_length()


def compute_dense_pitches(shape: Sequence[int], innermost_pitch: int = 1) -> tuple[int, ...]:
    """Return the pitches of a row-major array of `shape`."""
    pitches = []
    pitch = innermost_pitch
    for size in reversed(shape):
        pitches.append(pitch)
        pitch *= max(size, 1)
    return tuple(reversed(pitches))


def to_channels_first(values: Sequence[T], layout: str) -> tuple[T, ...]:
    """Reorder per-axis `values` from the axis order of `layout` to (batch, channels, *spatial)."""
    if layout == "NHWC" and len(values) > 2:
        return (values[0], values[-1], *values[1:-1])
    return tuple(values)


def to_layout_order(values: Sequence[T], layout: str) -> tuple[T, ...]:
    """Reorder per-axis `values` from (batch, channels, *spatial) to the axis order of `layout`."""
    if layout == "NHWC" and len(values) > 2:
        return (values[0], *values[2:], values[1])
    return tuple(values)


@dataclass(frozen=True)
class TensorSpec:
    """The shape, element type and memory layout of a tensor, without its memory.

    Attributes:
        shape: The size of each axis, in the order of `layout`, or NCHW for a blocked layout.
        dtype: The element type: a name in `DTYPES`.
        layout: One of `LAYOUTS`.
        storage: "buffer", "image_buffer" or "texture". The last two are OpenCL images, which hold only dense NCHW4c
            tensors, of any type but bool, uint16, uint32 and the 64-bit ones.
        pitches: For a view, the pitch of each axis in elements; in a blocked layout, the channel pitch is the distance
            between blocks. None for a dense tensor at offset 0.
        alignment: A power of two, at most 16, that divides a view's offset in bytes. The offset itself is known only
            at run time.

    Raises:
        TypeError: `dtype` is not supported, or a size or pitch is not an integer.
        ValueError: A size is negative, a name is unknown, or the attributes are incompatible.
    """

    shape: tuple[int, ...]
    dtype: str = "float32"
    layout: str = "NCHW"
    storage: str = "buffer"
    pitches: tuple[int, ...] | None = None
    alignment: int = FULL_ALIGNMENT

    def __post_init__(self) -> None:
        self.__dict__.update(
            shape=tuple(map(operator.index, self.shape)),
            dtype=parse_dtype(self.dtype),
            layout=parse_layout(self.layout),
            storage=parse_storage(self.storage),
            pitches=None if self.pitches is None else tuple(map(operator.index, self.pitches)),
            alignment=gcd(self.alignment, FULL_ALIGNMENT),
        )
        if min(self.shape, default=0) < 0:
            raise ValueError(f"shape must have no negative sizes, got {self.shape}")
        if self.pitches is not None and len(self.pitches) != len(self.shape):
            raise ValueError(f"shape {self.shape} needs {len(self.shape)} pitches, got {self.pitches}")
        if self.block > 1 and not 3 <= len(self.shape) <= 5:
            raise ValueError(f"layout {self.layout} needs a batch, channels and 1 to 3 spatial axes, got {self.shape}")
        if self.storage != "buffer":
            self._validate_image_storage()

    def _validate_image_storage(self) -> None:
        if self.layout != "NCHW4c" or self.is_view:
            raise ValueError(f"storage {self.storage!r} requires a dense tensor in layout NCHW4c, got {self}")
        if DTYPES[self.dtype].image_channel_type is None:
            supported = ", ".join(name for name, dtype in DTYPES.items() if dtype.image_channel_type)
            raise ValueError(f"storage {self.storage!r} requires a dtype among {supported}, got {self.dtype}")

    def __str__(self) -> str:
        storage = "" if self.storage == "buffer" else f" {self.storage}"
        view = f" view with pitches {self.pitches}" if self.is_view else ""
        return f"{self.dtype} {self.layout}{storage} {self.shape}{view}"

    @property
    def is_view(self) -> bool:
        """Whether the tensor has explicit pitches and may have a nonzero offset."""
        return self.pitches is not None

    @property
    def is_float(self) -> bool:
        """Whether the element type is a floating-point type."""
        return DTYPES[self.dtype].is_float

    @property
    def block(self) -> int:
        """The number of channels per block; 1 if the layout is not blocked."""
        return BLOCK_SIZES.get(self.layout, 1)

    @property
    def itemsize(self) -> int:
        """The size of an element in bytes."""
        return DTYPES[self.dtype].itemsize

    @cached_property
    def size(self) -> int:
        """The number of elements, excluding padding."""
        return prod(self.shape)

    @cached_property
    def stored_shape(self) -> tuple[int, ...]:
        """`shape`, with channels counted in blocks."""
        if self.block == 1:
            return self.shape
        return (self.shape[0], ceil_div(self.shape[1], self.block), *self.shape[2:])

    @cached_property
    def strides(self) -> tuple[int, ...]:
        """The pitch of every axis, in elements, whether or not this is a view."""
        return compute_dense_pitches(self.stored_shape, self.block) if self.pitches is None else self.pitches

    @cached_property
    def logical_shape(self) -> tuple[int, ...]:
        """`shape` in the order (batch, channels, *spatial)."""
        return to_channels_first(self.shape, self.layout)

    @cached_property
    def logical_strides(self) -> tuple[int, ...]:
        """`strides` in the order (batch, channels, *spatial)."""
        return to_channels_first(self.strides, self.layout)

    @cached_property
    def offset_range(self) -> tuple[int, int]:
        """The half-open range of offsets that the tensor spans, in elements and relative to its first element."""
        if not self.size:
            return 0, 0
        spans = [(size - 1) * pitch for size, pitch in zip(self.stored_shape, self.strides, strict=True)]
        start = sum(span for span in spans if span < 0)
        stop = sum(span for span in spans if span > 0) + self.block
        return start, stop

    @cached_property
    def extent(self) -> int:
        """The number of elements that the tensor spans, including gaps and the padding of channel blocks."""
        return self.offset_range[1] - self.offset_range[0]

    @cached_property
    def nbytes(self) -> int:
        """`extent` in bytes."""
        return self.extent * self.itemsize

    @property
    def is_large(self) -> bool:
        """Whether kernels need 64-bit indices for this tensor."""
        return max(self.extent, self.size) >= _MAX_INT_INDEX

    def dense(self, *, layout: str | None = None, dtype: str | None = None, storage: str = "buffer") -> "TensorSpec":
        """Return the spec of a dense tensor with the same logical shape.

        Args:
            layout: The new layout. The default is the current one.
            dtype: The new element type. The default is the current one.
            storage: The new storage.
        """
        layout = self.layout if layout is None else parse_layout(layout)
        shape = to_layout_order(self.logical_shape, layout)
        return TensorSpec(shape, self.dtype if dtype is None else dtype, layout, storage)

    def strided(self, shape: Sequence[int], pitches: Sequence[int]) -> "TensorSpec":
        """Return the spec of an NCHW view of the same memory.

        Args:
            shape: The size of each axis of the view.
            pitches: The pitch of each axis in elements.
        """
        return replace(self, shape=tuple(shape), pitches=tuple(pitches), layout="NCHW")

    def get_aligned_lanes(self, axis: int) -> int:
        """Return the largest lane count for which all vectors along an axis are contiguous and aligned.

        Args:
            axis: An index into `shape`. Vectors start at multiples of the lane count on this axis.
        """
        max_lanes = max(self.alignment // self.itemsize, 1)
        pitches = {index: pitch for index, pitch in enumerate(self.strides) if self.stored_shape[index] > 1}
        if self.block > 1:
            is_channel_axis = axis % len(self.shape) == 1
            return gcd(max_lanes, self.block, *pitches.values()) if is_channel_axis else 1
        if self.strides[axis] != 1:
            return 1
        pitches.pop(axis % len(self.shape), None)
        return gcd(max_lanes, *pitches.values())


@lru_cache(maxsize=256)
def get_array_spec(shape: tuple[int, ...], dtype: DTypeLike, layout: str = "NCHW") -> TensorSpec:
    """Return the spec of a dense host array. Calls share the instance, and so its cached properties."""
    return TensorSpec(shape, parse_dtype(dtype), layout)


def compute_broadcast_pitches(spec: TensorSpec, shape: tuple[int, ...]) -> tuple[int, ...] | None:
    """Return the pitches that broadcast `spec` to `shape`, or None if the shapes are incompatible."""
    new_axis_count = len(shape) - len(spec.shape)
    if new_axis_count < 0:
        return None
    pitches = [0] * new_axis_count
    for size, pitch, target_size in zip(spec.shape, spec.strides, shape[new_axis_count:], strict=True):
        if size not in (1, target_size):
            return None
        pitches.append(0 if size == 1 else pitch)
    return tuple(pitches)
