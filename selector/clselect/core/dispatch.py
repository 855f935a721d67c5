"""Dispatch data: the launches and buffers with which a kernel computes a layer. It refers to memory by name."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import NamedTuple, TypeAlias

from clselect.core.layer import Layer
from clselect_runtime.device_info import DeviceInfo
from clselect_runtime.dtypes import DTYPES, parse_dtype
from clselect_runtime.launch import Launch
from clselect_runtime.reorder.launches import make_pack_launch
from clselect_runtime.tensor_spec import TensorSpec
from clselect_runtime.type_aliases import HostArray

Config: TypeAlias = object
"""One item of a kernel's `configs` hook: a number, a dict, a named tuple or a dataclass. None if it has no configs."""


@dataclass(frozen=True)
class Buffer:
    """Device memory that belongs to a kernel.

    Attributes:
        size: The number of elements.
        dtype: The element type.
        kept: Whether it persists as long as the plan. Otherwise it is scratch memory, allocated for each call.
            A buffer that `prepare` uses always persists.
        zeroed: Whether it is cleared when it is allocated. Otherwise it holds arbitrary data.
        data: The bytes that it starts with, as `from_array` sets them. Such a buffer must be `kept`.
    """

    size: int
    dtype: str = "float32"
    _: KW_ONLY
    kept: bool = False
    zeroed: bool = False
    data: bytes | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        if self.data is not None and (not self.kept or len(self.data) != self.spec.nbytes):
            raise ValueError(f"data needs kept=True and {self.spec.nbytes} bytes, got {self.kept} and {len(self.data)}")

    @classmethod
    def from_array(cls, array: HostArray) -> "Buffer":
        """Return a persistent buffer that starts with a table that the host has computed.

        Args:
            array: The elements, which are stored in row-major order.
        """
        dtype = parse_dtype(array.dtype)
        return cls(array.size, dtype, kept=True, data=array.astype(DTYPES[dtype].numpy_dtype).tobytes())

    @property
    def spec(self) -> TensorSpec:
        """The buffer as a one-dimensional tensor."""
        return TensorSpec((self.size,), self.dtype)


@dataclass(frozen=True)
class SubLayer:
    """A step of a kernel that is a layer of its own.

    Attributes:
        layer: The step's layer.
        operands: For each operand of `layer`, the name of an operand or a buffer of the enclosing kernel.
        kernel: The name of the kernel to use. By default the selector chooses.
    """

    layer: Layer
    operands: Mapping[str, str]
    kernel: str | None = None


@dataclass(frozen=True, kw_only=True)
class DispatchData:
    """The result of a kernel's `dispatch_data` hook.

    Attributes:
        launches: The steps of each call, in order.
        prepare: The steps that run once for a plan. They may read constant operands and the epilogue table.
        buffers: The kernel's own memory, by name.
        single_use: The dispatch data for callers that do not hold the constants, such as one-call functions. Without
            it, they run `prepare` on every call.
    """

    launches: Sequence[Launch | SubLayer]
    prepare: Sequence[Launch | SubLayer] = ()
    buffers: Mapping[str, Buffer] = field(default_factory=dict)
    single_use: "DispatchData | None" = None


class Packing(NamedTuple):
    """The launch that packs an operand, and the buffer that it fills."""

    launch: Launch
    buffer: Buffer


def pack(
    source: str,
    spec: TensorSpec,
    target: str,
    device: DeviceInfo,
    *,
    split: Mapping[int, int | Sequence[int]] | None = None,
    order: Sequence[int],
    pad: Mapping[int, int] | None = None,
    dtype: str | None = None,
) -> Packing:
    """Return the launch that pads, splits and transposes an operand, and the buffer that it fills.

    For weights (O, I, KY, KX), `split={0: 16, 1: 4}, order=(0, 2, 4, 5, 1, 3)` gives (O/16, I/4, KY, KX, 16, 4).

    Args:
        source: The name of the operand or buffer to read.
        spec: Its spec, in an unblocked layout.
        target: The name of the buffer to write.
        device: The device of the launch.
        split: For an axis, the size or sizes to split off its inner end. It is padded with zeros to their multiple.
        order: The permutation of the axes after splitting, as for `np.transpose`.
        pad: For an axis, the minimum size to pad it to.
        dtype: The element type of `target`. The default is that of `spec`.

    Raises:
        ValueError: If `order` is not a permutation of the axes.
    """
    launch, packed = make_pack_launch(
        source, spec, target, device, split=split or {}, order=order, pad=pad, dtype=dtype
    )
    return Packing(launch, Buffer(packed.size, packed.dtype))
