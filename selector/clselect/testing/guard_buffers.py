"""Runs a schedule on poisoned memory between guard zones, to detect stray writes and reads of undefined values."""

from types import EllipsisType
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from clselect.core.layer import Layer
from clselect.core.operator import Arrays
from clselect.execution.executable import Executable
from clselect.selection.schedule import Schedule
from clselect_runtime.tensor import Tensor
from clselect_runtime.tensor_creation import to_device
from clselect_runtime.tensor_spec import TensorSpec
from clselect_runtime.type_aliases import HostArray

if TYPE_CHECKING:
    from clselect_runtime.driver.device import Device

_GUARD_BYTES = 4096
_POISON_BYTE = 0xFF  # A NaN in every float type.
_ALIGNED_ELEMENTS = 16


class OutOfBoundsWriteError(Exception):
    """A kernel changed memory other than the elements of its outputs and its own buffers."""


class _GuardedBuffer:
    """A tensor between two guard zones. Its gaps and padding lanes are poisoned, and so are its elements by default."""

    def __init__(self, device: "Device", spec: TensorSpec, values: HostArray | None = None) -> None:
        low, high = spec.offset_range
        # A view starts at the least aligned offset that its spec allows.
        offset = -low + low % _ALIGNED_ELEMENTS + spec.alignment // spec.itemsize if spec.is_view else 0
        # Oclgrind reports accesses outside a buffer, and guard zones would hide them.
        guard_bytes = 0 if device.info.platform == "Oclgrind" else _GUARD_BYTES
        self._spec = spec
        self._start_byte = guard_bytes + offset * spec.itemsize
        byte_count = self._start_byte + (high or _ALIGNED_ELEMENTS) * spec.itemsize + guard_bytes
        self._initial_bytes = np.full(byte_count, _POISON_BYTE, np.uint8)
        if values is not None:
            self._view_blocks(self._initial_bytes)[self._make_element_index()] = values
        self._allocation, memory = device.allocate_guarded(self._initial_bytes, guard_bytes)
        self.tensor = Tensor(device, memory, spec, offset)

    def read_values(self, name: str, is_writable: bool) -> HostArray:
        """Return the tensor's elements. Raise OutOfBoundsWriteError, naming `name`, if a protected byte changed."""
        current_bytes, element_index = self._allocation.numpy(), self._make_element_index()
        values = np.array(self._view_blocks(current_bytes)[element_index])
        if is_writable:
            # A dense tensor owns its padding lanes. Those of a view may be channels of another tensor.
            writable_index = element_index if self._spec.is_view else ...
            self._view_blocks(current_bytes)[writable_index] = self._view_blocks(self._initial_bytes)[writable_index]
        changed_offsets = np.flatnonzero(current_bytes != self._initial_bytes)
        if changed_offsets.size:
            element_offset = (int(changed_offsets[0]) - self._start_byte) // self._spec.itemsize
            raise OutOfBoundsWriteError(f"it writes outside its results: to {name} at element offset {element_offset}")
        return values

    def _view_blocks(self, allocation_bytes: HostArray) -> HostArray:
        """Return a view of the tensor in `allocation_bytes`, with a last axis for the lanes of a channel block."""
        spec = self._spec
        byte_strides = [pitch * spec.itemsize for pitch in (*spec.strides, 1)]
        shape = (*spec.stored_shape, spec.block)
        return np.ndarray(shape, spec.dtype, allocation_bytes.data, self._start_byte, byte_strides)

    def _make_element_index(self) -> tuple[HostArray | EllipsisType | int, ...]:
        """Return the index into `_view_blocks` that selects an array of the spec's shape."""
        spec = self._spec
        if spec.block == 1:
            return ..., 0
        batch, channel, *spatial = np.ix_(*map(np.arange, spec.shape))
        return batch, channel // spec.block, *spatial, channel % spec.block


class _GuardingDevice:
    """A proxy for a device whose allocations are guarded buffers, which covers a kernel's scratch memory."""

    def __init__(self, device: "Device") -> None:
        self._device = device
        self.buffers: list[_GuardedBuffer] = []

    def __getattr__(self, name: str) -> Any:
        return getattr(self._device, name)

    def empty(self, spec: TensorSpec) -> Tensor:
        return self._allocate_tensor(spec, None)

    def zeros(self, spec: TensorSpec) -> Tensor:
        return self._allocate_tensor(spec, np.zeros(spec.shape, spec.dtype))

    def _allocate_tensor(self, spec: TensorSpec, values: HostArray | None) -> Tensor:
        self.buffers.append(_GuardedBuffer(self._device, spec, values))
        return self.buffers[-1].tensor


class GuardedExecutable:
    """A schedule that is built on guarded memory. It holds the layer's `default_constants` from `operands`."""

    def __init__(self, layer: Layer, schedule: Schedule, device: "Device", operands: Arrays) -> None:
        self._layer, self._device = layer, device
        self._guarding_device = _GuardingDevice(device)
        self._constant_buffers, self._constant_images = self._upload_operands(layer.default_constants, operands)
        constants = {name: buffer.tensor for name, buffer in self._constant_buffers.items()} | self._constant_images
        self._executable = Executable(layer, schedule, cast("Device", self._guarding_device), constants)

    def compute_results(self, operands: Arrays) -> dict[str, HostArray]:
        """Run once and return every output. Raise OutOfBoundsWriteError if any protected memory changed."""
        layer = self._layer
        per_call_names = tuple(name for name in layer.operands if name not in layer.default_constants)
        buffers, images = self._upload_operands(per_call_names, operands)
        buffers |= self._constant_buffers
        images |= self._constant_images
        self._executable.run({name: buffer.tensor for name, buffer in buffers.items()} | images)
        arrays = {name: buffer.read_values(name, name in layer.output_names) for name, buffer in buffers.items()}
        for buffer in self._guarding_device.buffers:
            buffer.read_values("one of its own buffers", is_writable=True)
        return {name: images[name].numpy() if name in images else arrays[name] for name in layer.output_names}

    def _upload_operands(
        self, names: tuple[str, ...], operands: Arrays
    ) -> tuple[dict[str, _GuardedBuffer], dict[str, Tensor]]:
        """Return the buffers and the images among `names`. Those that `operands` lacks are poisoned."""
        buffers, images = {}, {}
        for name in names:
            spec, values = self._layer.operands[name], operands.get(name)
            if spec.storage == "buffer":
                buffers[name] = _GuardedBuffer(self._device, spec, values)
                continue
            if values is None:
                values = np.full(spec.size * spec.itemsize, _POISON_BYTE, np.uint8).view(spec.dtype).reshape(spec.shape)
            images[name] = to_device(values, layout=spec.layout, storage=spec.storage, device=self._device)
        return buffers, images
