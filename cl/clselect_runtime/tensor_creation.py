"""The functions that create a Tensor on a device that the user names."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from clselect_runtime.devices import DeviceLike, open_device
from clselect_runtime.dtypes import parse_dtype
from clselect_runtime.tensor import Tensor, to_host_array
from clselect_runtime.tensor_spec import TensorSpec


def to_device(x: ArrayLike, *, layout: str = "NCHW", storage: str = "buffer", device: DeviceLike = None) -> Tensor:
    """Copy a host array to a device. The caller may modify `x` as soon as this returns.

    Args:
        x: The values, of a type in `DTYPES`. Its axes are in the order of `layout`, or NCHW for a blocked layout.
        layout: The layout of the tensor: one of `LAYOUTS`.
        storage: "buffer", or for layout NCHW4c also "image_buffer" or "texture".
        device: The device, in any form that `device_info` accepts.

    Returns:
        A dense tensor with the shape and element type of `x`.

    Raises:
        TypeError: `x` is not an array of a supported type.
        ValueError: `layout` or `storage` is unknown, or cannot hold `x`.
        DeviceError: No device matches `device`, or it is out of memory.
    """
    array = to_host_array(x, "x")
    spec = TensorSpec(array.shape, parse_dtype(array.dtype), layout, storage)
    target_device = open_device(device)
    if spec.block == 1:
        return target_device.upload(array, spec)
    target = target_device.empty(spec)
    unblocked = target_device.upload(array, spec.dense(layout="NCHW"))
    return target_device.copy(unblocked, target)


def empty(
    shape: Sequence[int],
    dtype: DTypeLike = "float32",
    *,
    layout: str = "NCHW",
    storage: str = "buffer",
    device: DeviceLike = None,
) -> Tensor:
    """Allocate an uninitialized tensor, for example to pass as `out`.

    Args:
        shape: The size of each axis, in the order of `layout`, or NCHW for a blocked layout.
        dtype: The element type: one of `DTYPES`.
        layout: The layout of the tensor: one of `LAYOUTS`.
        storage: "buffer", or for layout NCHW4c also "image_buffer" or "texture".
        device: The device, in any form that `device_info` accepts.

    Returns:
        A dense tensor.

    Raises:
        TypeError: `shape` is not a sequence of integers, or `dtype` is not supported.
        ValueError: A size is negative, or `layout` or `storage` is unknown or cannot hold the tensor.
        DeviceError: No device matches `device`, or it is out of memory.
    """
    if not np.iterable(shape):
        raise TypeError(f"shape must be a sequence of sizes, such as (3,), got {shape!r}")
    return open_device(device).empty(TensorSpec(tuple(shape), parse_dtype(dtype), layout, storage))
