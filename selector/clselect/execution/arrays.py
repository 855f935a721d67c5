"""The kinds of array that callers pass, and their descriptions as specs."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeAlias, TypeGuard, Union, cast

from numpy.typing import ArrayLike

from clselect_runtime.array_detection import is_pyopencl_array
from clselect_runtime.devices import DeviceLike, open_device
from clselect_runtime.tensor import Tensor, to_host_array
from clselect_runtime.tensor_spec import TensorSpec, get_array_spec, parse_layout
from clselect_runtime.type_aliases import HostArray

if TYPE_CHECKING:
    from clselect_runtime.driver.arrays import Array
    from clselect_runtime.driver.device import Device

DeviceArray: TypeAlias = Union[Tensor, "Array"]
"""A clselect Tensor or a pyopencl Array."""
AnyArray: TypeAlias = Union[HostArray, Tensor, "Array"]
"""An array with a shape and a dtype, on the host or on a device."""
ArrayInput: TypeAlias = Union[ArrayLike, Tensor, "Array"]
"""An array, or anything that `np.asarray` converts to one."""
OutputArrays: TypeAlias = AnyArray | tuple[AnyArray | None, ...] | None
"""The `out` argument: an array for the first output, or a tuple with an array or None for each output."""
ArrayResult: TypeAlias = Any
"""An array of the same kind as the first input, or a tuple of them for a layer with several outputs."""


def is_device_array(value: object) -> TypeGuard[DeviceArray]:
    """Return whether `value` is a Tensor or a pyopencl Array."""
    return isinstance(value, Tensor) or is_pyopencl_array(value)


def convert_to_array(value: ArrayInput, name: str) -> AnyArray:
    """Return a device array as it is, and anything else as a numpy array. `name` is for error messages."""
    return value if is_device_array(value) else to_host_array(cast(ArrayLike, value), name)


def describe_array(array: AnyArray, layout: str, name: str) -> TensorSpec:
    """Return the spec of `array`. `layout` applies unless it is a Tensor, which has its own."""
    if isinstance(array, Tensor):
        return array.spec
    if is_pyopencl_array(array):
        from clselect_runtime.driver.arrays import get_spec_and_offset

        return get_spec_and_offset(array, layout, name)[0]
    try:
        return get_array_spec(array.shape, array.dtype, parse_layout(layout))
    except TypeError as error:
        raise TypeError(f"{name}: {error}") from None


def convert_to_row_major(tensor: Tensor) -> Tensor:
    """Return `tensor` as the plain array of its shape, for an operand without a layout. Blocked layouts are copied."""
    if tensor.spec.block > 1:
        return tensor.to(layout="NCHW")
    if tensor.layout == "NCHW":
        return tensor
    return Tensor(tensor.device, tensor.memory, replace(tensor.spec, layout="NCHW"), tensor.offset)


def resolve_device(device: DeviceLike, *operands: object) -> "Device":
    """Return the requested device, or else that of the first device array in `operands`, or else the default."""
    if device is None:
        for operand in operands:
            if isinstance(operand, Tensor):
                return cast("Device", operand.device)
            if is_pyopencl_array(operand):
                if operand.queue is None:
                    raise ValueError("a pyopencl Array without a queue needs device=, a queue of its context")
                return open_device(operand.queue)
    return open_device(device)
