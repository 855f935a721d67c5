"""Checks callers' arrays against a layer's operands."""

from typing import TYPE_CHECKING, cast

import numpy as np
from numpy.typing import ArrayLike

from clselect.core.layer import Layer
from clselect.core.operand import Operand
from clselect.core.quantization import INT32_LIMITS
from clselect.execution.arrays import ArrayInput, convert_to_row_major, is_device_array
from clselect_runtime.array_detection import is_pyopencl_array
from clselect_runtime.dtypes import is_float_dtype
from clselect_runtime.tensor import Tensor, to_host_array
from clselect_runtime.tensor_spec import TensorSpec, compute_broadcast_pitches
from clselect_runtime.type_aliases import HostArray

if TYPE_CHECKING:
    from clselect_runtime.driver.device import Device


def validate_operand(layer: Layer, name: str, value: ArrayInput, device: "Device") -> Tensor | HostArray:
    """Return `value` as a Tensor or a numpy array of the operand's shape, with a type that converts to its type."""
    operand = layer.operands_by_name[name]
    spec, label = operand.spec, "out" if operand.role == "output" else operand.label
    if is_pyopencl_array(value):
        from clselect_runtime.driver.arrays import as_tensor

        value = as_tensor(value, device, get_host_spec(spec).layout, label)
    array: Tensor | HostArray
    if isinstance(value, Tensor):
        if value.device is not device:
            raise ValueError(f"{label} is on {value.device}, but the work is on {device}, another device or queue")
        if value.spec == spec:
            return value
        array = value if operand.has_layout else convert_to_row_major(value)
    else:
        array = to_host_array(cast(ArrayLike, value), label)
    if operand.broadcasts:
        array = _broadcast_array(array, spec)
    _check_shape(operand, array, label)
    is_convertible = operand.role != "output" and operand is not layer.primary_input and _is_convertible(array, spec)
    if not is_convertible and array.dtype.newbyteorder("=") != spec.dtype:
        raise TypeError(f"{label} must be {spec.dtype}, got {array.dtype.name}: cast it with .astype('{spec.dtype}')")
    return array


def validate_output(layer: Layer, name: str, out: ArrayInput, device: "Device") -> Tensor | HostArray:
    """Return `validate_operand` of `out`, which must also be writeable and have no broadcast axis."""
    if not is_device_array(out) and not (isinstance(out, np.ndarray) and out.flags.writeable):
        actual = "a read-only one" if isinstance(out, np.ndarray) else type(out)
        raise TypeError(f"out must be a clselect Tensor, a pyopencl Array or a writeable numpy array, got {actual}")
    if isinstance(out, Tensor) and out.spec.block > 1 and not layer.operands_by_name[name].has_layout:
        raise ValueError(f"out must be in an unblocked layout for {layer.op}, got {out.layout}")
    target = validate_operand(layer, name, out, device)
    strides = target.spec.strides if isinstance(target, Tensor) else target.strides
    for axis, (size, stride) in enumerate(zip(target.shape, strides, strict=True)):
        if size > 1 and not stride and target.size:
            raise ValueError(f"out must not be a broadcast view: axis {axis} has size {size} and stride 0")
    return target


def get_host_spec(spec: TensorSpec) -> TensorSpec:
    """Return the dense, unblocked spec of a host array that represents `spec`."""
    if spec.block > 1:
        return spec.dense(layout="NCHW")
    return spec.dense() if spec.is_view else spec


def _check_shape(operand: Operand, array: Tensor | HostArray, label: str) -> None:
    spec = operand.spec
    if array.spec.logical_shape == spec.logical_shape if isinstance(array, Tensor) else array.shape == spec.shape:
        return
    expected, actual = str(spec.shape), str(array.shape)
    if operand.has_layout:
        expected += f" in layout {spec.layout}"
        if isinstance(array, Tensor):
            actual += f" in layout {array.layout}"
    raise ValueError(f"{label} must have shape {expected}, got {actual}")


def _broadcast_array(array: Tensor | HostArray, spec: TensorSpec) -> Tensor | HostArray:
    """Return a view of `array` with the shape of `spec`, or `array` itself if it has that or cannot broadcast to it."""
    if not isinstance(array, Tensor):
        fits = compute_broadcast_pitches(TensorSpec(array.shape), spec.shape) is not None
        return np.broadcast_to(array, spec.shape) if fits else array
    if array.spec.logical_shape == spec.logical_shape:
        return array
    array = convert_to_row_major(array)
    if (pitches := compute_broadcast_pitches(array.spec, spec.shape)) is None:
        return array
    layout = get_host_spec(spec).layout
    view = TensorSpec(spec.shape, array.spec.dtype, layout, pitches=pitches, alignment=array.spec.alignment)
    return Tensor(array.device, array.memory, view, array.offset)


def _is_convertible(array: Tensor | HostArray, spec: TensorSpec) -> bool:
    """Return whether `array` is a float for a float operand, or an integer that fits an int32 operand."""
    if spec.is_float:
        return is_float_dtype(array.dtype)
    if spec.dtype != "int32" or array.dtype.kind not in "iu":
        return False
    if isinstance(array, Tensor):
        return array.dtype.itemsize <= 4
    return not array.size or bool(array.min() >= INT32_LIMITS.min and array.max() <= INT32_LIMITS.max)
