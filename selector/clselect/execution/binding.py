"""Converts callers' arrays to the specs that a plan was built for, and its results to the caller's kind of array."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from clselect.core.layer import Layer
from clselect.execution.arrays import ArrayInput, DeviceArray
from clselect.execution.executable import BoundOperands, Executable
from clselect.execution.validation import get_host_spec, validate_operand, validate_output
from clselect_runtime.array_detection import is_pyopencl_array
from clselect_runtime.tensor import Tensor
from clselect_runtime.tensor_spec import FULL_ALIGNMENT, TensorSpec
from clselect_runtime.type_aliases import HostArray

if TYPE_CHECKING:
    from clselect_runtime.driver.device import Device

_NO_SYNCHRONIZATION = nullcontext()


class _OutputBuffer(NamedTuple):
    """The path of one result, from the tensor that kernels write to the caller's array.

    Attributes:
        kernel_tensor: The tensor of exactly the operand's spec.
        staged_tensor: The tensor that the result is copied to next. It may be `kernel_tensor` or `target`.
        host_array: The array that `staged_tensor` is downloaded into, unless `target` is a Tensor.
        target: The caller's `out`, or None to return `host_array`.
    """

    kernel_tensor: Tensor
    staged_tensor: Tensor
    host_array: HostArray | None
    target: Tensor | HostArray | None


class Binding:
    """The operands of one call, or the constants of one plan."""

    def __init__(self, layer: Layer, device: "Device") -> None:
        self._layer, self._device = layer, device
        self._host_wrappers: list[Tensor] = []  # A launch does not keep the host arrays that it reads alive.

    def copy_operands(self, operands: Mapping[str, ArrayInput]) -> BoundOperands:
        """Return copies of `operands` in their specs, which later changes to the caller's arrays do not affect."""
        sources = self._validate_operands(operands)
        with self._synchronize_arrays(operands.values(), ()):
            return {
                name: self._convert_operand(name, source, wraps_host=False, must_copy=isinstance(source, Tensor))
                for name, source in sources.items()
            }

    def run_executable(
        self, executable: Executable, operands: Mapping[str, ArrayInput], outs: Sequence[ArrayInput | None]
    ) -> list[ArrayInput]:
        """Run `executable` on `operands`, and return each output: its entry of `outs`, or a new array for None."""
        layer, device = self._layer, self._device
        sources = self._validate_operands(operands)
        results: dict[str, ArrayInput | None] = {
            name: self._allocate_result(name, operands[layer.primary_input.name]) if out is None else out
            for name, out in zip(layer.output_names, outs, strict=True)
        }
        targets = {
            name: None if result is None else validate_output(layer, name, result, device)
            for name, result in results.items()
        }
        # A call that returns a host array waits for the device, so a CPU can use the caller's arrays in place.
        is_blocking = not isinstance(targets[layer.primary_output.name], Tensor)
        try:
            with self._synchronize_arrays([*operands.values(), *results.values()], results.values()):
                bound = {name: self._convert_operand(name, value, is_blocking) for name, value in sources.items()}
                buffers = {name: self._make_output_buffer(name, target, sources) for name, target in targets.items()}
                executable.run(bound | {name: buffer.kernel_tensor for name, buffer in buffers.items()})
                delivered = [self._deliver_result(buffer) for buffer in buffers.values()]
        except BaseException:
            if is_blocking:
                device.finish()  # The device may still be using the caller's arrays.
            raise
        return [new if given is None else given for given, new in zip(results.values(), delivered, strict=True)]

    def _validate_operands(self, operands: Mapping[str, ArrayInput]) -> dict[str, Tensor | HostArray]:
        return {name: validate_operand(self._layer, name, value, self._device) for name, value in operands.items()}

    def _synchronize_arrays(self, used: Iterable[object], written: Iterable[object]) -> AbstractContextManager[None]:
        """Return a context in which work is ordered with the queues and events of the pyopencl Arrays in `used`."""
        if not (arrays := list(filter(is_pyopencl_array, used))):
            return _NO_SYNCHRONIZATION
        from clselect_runtime.driver.arrays import in_order_with

        return in_order_with(self._device, arrays, list(filter(is_pyopencl_array, written)))

    def _convert_operand(
        self, name: str, source: Tensor | HostArray, wraps_host: bool, must_copy: bool = False
    ) -> Tensor | HostArray:
        spec, device = self._layer.operands[name], self._device
        if not isinstance(source, Tensor):
            if name == self._layer.bias_operand:  # Executable uploads it inside the epilogue table.
                return source.astype(spec.dtype)
            source = (device.wrap_host_array if wraps_host else device.upload)(source, get_host_spec(spec))
            self._host_wrappers.append(source)
        if _is_compatible(source.spec, spec) and not must_copy:
            return source
        return device.copy(source, allocate_tensor(device, spec))

    def _allocate_result(self, name: str, primary_input: object) -> DeviceArray | None:
        """Return a new array of the kind of `primary_input`, or None if that is on the host."""
        spec = self._layer.operands[name]
        if isinstance(primary_input, Tensor):
            return self._device.empty(spec.dense(storage=spec.storage) if spec.is_view else spec)
        if is_pyopencl_array(primary_input):
            from clselect_runtime.driver.arrays import new_like

            return new_like(primary_input, get_host_spec(spec), self._device)
        return None

    def _make_output_buffer(
        self, name: str, target: Tensor | HostArray | None, sources: Mapping[str, Tensor | HostArray]
    ) -> _OutputBuffer:
        spec, device = self._layer.operands[name], self._device
        is_aliased = target is not None and any(_may_overlap(target, source) for source in sources.values())
        host_array = None
        if isinstance(target, Tensor):
            staged = allocate_tensor(device, spec) if is_aliased else target
        else:
            staged, host_array = device.allocate_host_output(get_host_spec(spec), None if is_aliased else target)
        kernel_tensor = staged if _is_compatible(staged.spec, spec) else allocate_tensor(device, spec)
        return _OutputBuffer(kernel_tensor, staged, host_array, target)

    def _deliver_result(self, buffer: _OutputBuffer) -> Tensor | HostArray:
        """Move a result to the buffer's target, and return the target or a new host array."""
        device, target = self._device, buffer.target
        if buffer.kernel_tensor is not buffer.staged_tensor:
            device.copy(buffer.kernel_tensor, buffer.staged_tensor)
        if isinstance(target, Tensor):
            return target if buffer.staged_tensor is target else device.copy(buffer.staged_tensor, target)
        array = device.download(buffer.staged_tensor, buffer.host_array)
        if target is not None and array is not target:
            target[...] = array
        return array


def allocate_tensor(device: "Device", spec: TensorSpec) -> Tensor:
    """Return an uninitialized tensor of `spec`, which may be a view."""
    if not spec.is_view:
        return device.empty(spec)
    low, high = spec.offset_range
    offset = -low + low % FULL_ALIGNMENT  # Aligns the first element, even with negative pitches.
    return Tensor(device, device.empty(TensorSpec((offset + high,), spec.dtype)).memory, spec, offset)


def _may_overlap(first: Tensor | HostArray, second: Tensor | HostArray) -> bool:
    """Return whether two operands may share memory. A USE_HOST_PTR buffer can share it with a numpy array."""
    if isinstance(first, Tensor):
        return first.overlaps(second)
    return second.overlaps(first) if isinstance(second, Tensor) else np.may_share_memory(first, second)


def _is_compatible(actual: TensorSpec, expected: TensorSpec) -> bool:
    """Return whether kernels that were built for `expected` can use a tensor of `actual` without a copy."""
    if actual == expected:
        return True
    return (
        expected.is_view
        and (actual.dtype, actual.layout, actual.storage) == (expected.dtype, expected.layout, expected.storage)
        and actual.strides == expected.strides
        and actual.alignment >= expected.alignment
    )
