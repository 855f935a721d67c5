"""Tensor: an array in a device's memory."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from clselect_runtime import views
from clselect_runtime.device_info import DeviceInfo
from clselect_runtime.dtypes import DTYPES, is_real_dtype, parse_dtype
from clselect_runtime.tensor_spec import BLOCK_SIZES, TensorSpec, parse_layout
from clselect_runtime.type_aliases import HostArray, TensorIndex

if TYPE_CHECKING:
    import pyopencl as cl
    from pyopencl.array import Array

HOST_MEMORY = 0
"""The `allocation` of a ByteRange whose bounds are host addresses."""


class ByteRange(NamedTuple):
    """The bytes from `start` up to `stop` of the OpenCL memory object whose handle is `allocation`."""

    allocation: int
    start: int
    stop: int

    def intersects(self, other: "ByteRange") -> bool:
        """Return whether the two ranges may have a byte in common."""
        return self.allocation == other.allocation and max(self.start, other.start) < min(self.stop, other.stop)


class TensorDevice(Protocol):
    """An open device: the type of `tensor.device`. Every `device` parameter accepts one.

    The public members are the attributes and `finish`. The other methods implement Tensor.

    Attributes:
        info: The description of the device.
        context: The pyopencl context.
        queue: The in-order pyopencl queue on which all work for the device's tensors is enqueued.
    """

    info: DeviceInfo
    context: "cl.Context"
    queue: "cl.CommandQueue"

    def __hash__(self) -> int:
        """Return a hash of the device's identity."""

    def finish(self) -> None:
        """Wait until all enqueued work is complete.

        Raises:
            DeviceError: The driver reports an error, or the process was forked.
        """

    def empty(self, spec: TensorSpec) -> "Tensor":
        """Allocate an uninitialized tensor."""

    def copy(self, source: "Tensor", target: "Tensor") -> "Tensor":
        """Enqueue a copy from `source` to `target`, and return `target`."""

    def download(self, tensor: "Tensor") -> HostArray:
        """Wait for a dense, unblocked tensor, and copy it to the host."""

    def export_tensor(self, tensor: "Tensor") -> "Array":
        """Return a pyopencl Array on the memory of `tensor`."""

    def get_byte_range(self, tensor: "Tensor") -> ByteRange:
        """Return the bytes that `tensor` spans in the allocation that backs its memory object."""


class Tensor:
    """An array in a device's memory. Create one with `to_device` or `empty`.

    Indexing, `reshape` and `strided` return views of the same memory. `np.asarray(tensor)` copies it to the host.

    Attributes:
        device: The open device, with `finish()`, `context` and `queue`.
        memory: The OpenCL buffer or image.
        spec: The shape, element type and layout.
        offset: The offset of the first element in `memory`, in elements.
    """

    __slots__ = ("_byte_range", "device", "memory", "offset", "spec")

    def __init__(
        self, device: TensorDevice, memory: "cl.MemoryObjectHolder", spec: TensorSpec, offset: int = 0
    ) -> None:
        self.device = device
        self.memory = memory
        self.spec = spec
        self.offset = offset
        self._byte_range: ByteRange | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        """The size of each axis, in the order of `layout`, or NCHW for a blocked layout."""
        return self.spec.shape

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.spec.shape)

    @property
    def size(self) -> int:
        """The number of elements."""
        return self.spec.size

    @property
    def dtype(self) -> np.dtype[Any]:
        """The element type."""
        return DTYPES[self.spec.dtype].numpy_dtype

    @property
    def layout(self) -> str:
        """The memory layout: one of `LAYOUTS`."""
        return self.spec.layout

    @property
    def storage(self) -> str:
        """The kind of OpenCL memory object: "buffer", "image_buffer" or "texture"."""
        return self.spec.storage

    def __repr__(self) -> str:
        return f"<Tensor {self.spec} on {self.device.info.name}>"

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> HostArray:
        if copy is False:
            raise ValueError("copy must not be False: a Tensor in device memory cannot be read without a copy")
        return np.asarray(self.numpy(), dtype)

    def __getitem__(self, index: TensorIndex) -> "Tensor":
        """Return a view, as in numpy's basic indexing.

        Args:
            index: Integers, slices, None and `...`. In a blocked layout it must keep every axis, and select adjacent
                channels from the start of a block.

        Raises:
            IndexError: An integer is out of range, or there are too many indices.
            TypeError: `index` is an advanced index, such as a list or an array.
            ValueError: The tensor is an image, or its blocked layout has no such view.
        """
        return Tensor(self.device, self._get_buffer(), *views.slice_spec(self.spec, self.offset, index))

    def reshape(self, *shape: int | Sequence[int], layout: str | None = None) -> "Tensor":
        """Return a view with another shape.

        Args:
            *shape: The new sizes, as integers or one sequence. One size may be -1.
            layout: "NCHW" or "NHWC": how to interpret the new axes. The default is the current layout.

        Raises:
            ValueError: The element count differs, the reshape needs a copy, or a layout is blocked.
        """
        sizes = tuple(np.ravel(shape).astype(int).tolist())
        spec = views.reshape_spec(self.spec, self.offset, sizes)
        if layout is not None:
            if parse_layout(layout) in BLOCK_SIZES:
                raise ValueError(f"layout must not be blocked in a reshape, got {layout}; use .to(layout={layout!r})")
            spec = replace(spec, layout=layout)
        return Tensor(self.device, self._get_buffer(), spec, self.offset)

    def strided(self, shape: Sequence[int], pitches: Sequence[int]) -> "Tensor":
        """Return an NCHW view with explicit pitches, such as a transposition or a broadcast.

        Args:
            shape: The size of each axis.
            pitches: The pitch of each axis in elements.

        Raises:
            ValueError: The view exceeds the tensor's offset range, or the tensor is an image.
        """
        spec = views.make_view_spec(TensorSpec((), self.spec.dtype), shape, pitches, self.offset)
        if spec.offset_range[0] < self.spec.offset_range[0] or spec.offset_range[1] > self.spec.offset_range[1]:
            raise ValueError(f"shape {tuple(shape)} with pitches {tuple(pitches)} has offsets outside {self.spec}")
        return Tensor(self.device, self._get_buffer(), spec, self.offset)

    def to(self, *, layout: str | None = None, storage: str | None = None, dtype: DTypeLike | None = None) -> "Tensor":
        """Return a dense copy on the same device.

        Args:
            layout: The layout of the copy. The default is the current one.
            storage: The storage of the copy. The default is the current one, or "buffer" if the layout changes.
            dtype: The element type of the copy. The default is the current one. Values are converted as by numpy's
                `astype`, except that a conversion to an integer type saturates and maps NaN to 0.

        Raises:
            TypeError: `dtype` is not supported.
            ValueError: `layout` or `storage` is unknown, or cannot hold the tensor.
            DeviceError: The device is out of memory.
        """
        layout = parse_layout(layout or self.layout)
        storage = storage or (self.storage if layout == self.layout else "buffer")
        dtype = self.spec.dtype if dtype is None else parse_dtype(dtype)
        target = self.device.empty(self.spec.dense(layout=layout, storage=storage, dtype=dtype))
        return self.device.copy(self, target)

    def numpy(self) -> HostArray:
        """Wait for the tensor, and copy it to the host.

        Returns:
            A new array of `shape`, which is NCHW for a blocked layout.

        Raises:
            DeviceError: The driver reports an error, or the process was forked.
        """
        if self.spec.block > 1:
            return self.to(layout="NCHW").numpy()
        return self.device.download(self.to() if self.spec.is_view else self)

    def to_pyopencl(self) -> "Array":
        """Return a pyopencl Array on the same memory, without waiting.

        Returns:
            An Array on `device.queue`. For a blocked layout, its shape is (N, blocks, *spatial, lanes).

        Raises:
            ValueError: The tensor is an image.
        """
        self._get_buffer()  # Rejects images.
        return self.device.export_tensor(self)

    def overlaps(self, other: "Tensor | HostArray") -> bool:
        """Return whether two arrays may share memory, even through different memory objects.

        Args:
            other: A tensor or a numpy array.
        """
        if not isinstance(other, Tensor):
            own_range = self._get_byte_range()
            return own_range.allocation == HOST_MEMORY and own_range.intersects(_get_host_range(other))
        if self.memory.int_ptr == other.memory.int_ptr:
            return views.may_overlap(self.spec, self.offset, other.spec, other.offset)
        return self._get_byte_range().intersects(other._get_byte_range())

    def _get_byte_range(self) -> ByteRange:
        if self._byte_range is None:
            self._byte_range = self.device.get_byte_range(self)
        return self._byte_range

    def _get_buffer(self) -> "cl.MemoryObjectHolder":
        if self.storage != "buffer":
            raise ValueError(f"storage {self.storage!r} has no views; convert with .to(storage='buffer') first")
        return self.memory


def _get_host_range(array: HostArray) -> ByteRange:
    spans = [(size - 1) * stride for size, stride in zip(array.shape, array.strides, strict=True)]
    start = array.ctypes.data + sum(span for span in spans if span < 0)
    return ByteRange(HOST_MEMORY, start, start + sum(map(abs, spans)) + array.itemsize)


def to_host_array(value: ArrayLike, name: str) -> HostArray:
    """Return the parameter `name` as a numpy array of real numbers or booleans, or raise TypeError."""
    try:
        array = np.asarray(value)
    except (ValueError, TypeError, RuntimeError) as error:
        raise TypeError(f"{name} cannot be read as an array: {error}") from None
    if not is_real_dtype(array.dtype):
        raise TypeError(f"{name} must be an array of real numbers, got {type(value).__name__} of dtype {array.dtype}")
    return array
