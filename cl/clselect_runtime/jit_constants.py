"""The JIT constants through which tensor.h reads and writes a tensor of any spec."""

import operator
from collections.abc import Iterable, Sequence
from itertools import chain

from clselect_runtime.device_info import DeviceInfo
from clselect_runtime.dtypes import DTYPES
from clselect_runtime.tensor_spec import TEXEL_CHANNELS, TensorSpec
from clselect_runtime.type_aliases import Defines

MAP_AXES = 6
"""The number of (size, pitch) pairs that LOCATE of vector.h takes."""


def get_index_type(specs: Iterable[TensorSpec]) -> str:
    """Return the INDEX_TYPE of vector.h that can address all `specs`."""
    return "long" if any(spec.is_large for spec in specs) else "int"


def pad_to_three_axes(values: Sequence[int], fill: int) -> tuple[int, ...]:
    """Extend per-axis values to (depth, height, width).

    Args:
        values: One value for each of 1 to 3 spatial axes.
        fill: The value for the missing leading axes, such as 1 for sizes and 0 for padding.

    Returns:
        Three values.
    """
    return (fill,) * (3 - len(values)) + tuple(values)


def make_index_map(sizes: Sequence[int], pitches: Sequence[int]) -> tuple[int, ...]:
    """Return the JIT constant with which `LOCATE(index, map)` of vector.h converts a row-major index to an offset.

    Args:
        sizes: The size of each axis, outermost first.
        pitches: The pitch of each axis in elements; 0 broadcasts.

    Returns:
        Six (size, pitch) pairs, flattened, innermost first.

    Raises:
        ValueError: More than six axes remain after contiguous axes are merged.
    """
    axes: list[tuple[int, int]] = []
    for size, pitch in zip(sizes, pitches, strict=True):
        if size <= 1:
            continue
        if axes and axes[-1][1] == size * pitch:
            outer_size, _ = axes.pop()
            size *= outer_size
        axes.append((size, pitch))
    if len(axes) > MAP_AXES:
        raise ValueError(
            f"at most {MAP_AXES} axes may remain after contiguous axes are merged, "
            f"got sizes {tuple(sizes)} with pitches {tuple(pitches)}"
        )
    if axes:
        axes[0] = (0, axes[0][1])  # Size 0 marks the outermost axis, which needs no division.
    unused_axes = [(0, 0)] * (MAP_AXES - len(axes))
    return tuple(chain(*reversed(axes), *unused_axes))


def get_texture_size(spec: TensorSpec) -> tuple[int, int]:
    """Return the width and height of the 2-D image for `spec`, which has one row of texels per row of pixels."""
    width = spec.shape[-1]
    return width, spec.extent // TEXEL_CHANNELS // max(width, 1)


def make_tensor_defines(prefix: str, spec: TensorSpec) -> Defines:
    """Return the constants of tensor.h for one tensor. Sizes and pitches are defined only for ranks 3 to 5."""
    defines: Defines = {
        "TYPE": DTYPES[spec.dtype].storage_type,
        "VALUE": DTYPES[spec.dtype].compute_type,
        "STORAGE": spec.storage,
        "BLOCK": spec.block,
        "LOW": spec.offset_range[0],
        "HIGH": spec.offset_range[1],
    }
    if 3 <= len(spec.shape) <= 5:
        shape, strides = spec.logical_shape, spec.logical_strides
        sizes = (*shape[:2], *pad_to_three_axes(shape[2:], 1))
        pitches = (*strides[:2], *pad_to_three_axes(strides[2:], 0))
        for axis, size, pitch in zip("NCDHW", sizes, pitches, strict=True):
            defines[axis] = size
            defines[f"PITCH_{axis}"] = pitch
        defines["ALIGNED"] = spec.get_aligned_lanes(-1 if spec.layout == "NHWC" else 1)
    return {f"{prefix}_{name}": value for name, value in defines.items()}


def check_storage_limits(spec: TensorSpec, device: DeviceInfo) -> str | None:
    """Return the reason why `device` cannot store a tensor of `spec`, or None if it can."""
    if spec.nbytes > device.max_allocation:
        return f"{spec} needs {spec.nbytes} bytes of memory, but the device's max_allocation is {device.max_allocation}"
    if spec.storage == "buffer":
        return None
    if "images" not in device.features:
        return f"{device.name} has no images, which storage {spec.storage!r} requires; use storage='buffer'"
    if spec.storage == "texture":
        size, limit = list(get_texture_size(spec)), list(device.max_texture_size)
    else:
        size, limit = [spec.extent // TEXEL_CHANNELS], [device.max_image_buffer_size]
    if any(map(operator.gt, size, limit)):
        return f"{spec} needs an image of {size} texels, but the device's limit is {limit}; use storage='buffer'"
    return None
