"""Program: the layers and copies that a graph is planned into, on views of numbered buffers."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from math import prod

from clselect.core.dataflow import AxisView, Padding
from clselect.core.dispatch import Config
from clselect.core.layer import Layer
from clselect.graph.overrides import KernelOverride
from clselect_runtime import views
from clselect_runtime.tensor_spec import BLOCK_SIZES, TensorSpec, compute_dense_pitches, to_layout_order
from clselect_runtime.type_aliases import HostArray


@dataclass(frozen=True)
class BufferTensor:
    """An operand of a step: a tensor at `offset` elements into a buffer."""

    buffer: int
    spec: TensorSpec
    offset: int = 0

    @property
    def end_byte(self) -> int:
        """The size that the buffer needs for this tensor."""
        return (self.offset + self.spec.offset_range[1]) * self.spec.itemsize


@dataclass(frozen=True)
class BufferView:
    """The location of a value. `shape` is logical, so NCHW and NHWC differ only in `pitches`, of any sign.

    Unlike a TensorSpec, it keeps the pitches of axes of size 1, so that a layout propagates through such values.
    A view with a `blocked_layout` is dense, and must be copied before its axes are changed.
    """

    buffer: int
    dtype: str
    shape: tuple[int, ...]
    pitches: tuple[int, ...]
    offset: int = 0
    blocked_layout: str | None = None

    @classmethod
    def make_dense(
        cls, buffer: int, dtype: str, shape: Sequence[int], axis_order: Sequence[int] | None = None
    ) -> "BufferView":
        """Return a dense view. `axis_order` lists the axes from the outermost in memory, and defaults to row-major."""
        axes = list(axis_order or range(len(shape)))
        pitches = dict(zip(axes, compute_dense_pitches([shape[axis] for axis in axes]), strict=True))
        return cls(buffer, dtype, tuple(shape), tuple(pitches[axis] for axis in range(len(shape))))

    @classmethod
    def from_spec(cls, buffer: int, spec: TensorSpec) -> "BufferView":
        """Return the view of a buffer that holds a tensor of `spec`."""
        blocked_layout = spec.layout if spec.block > 1 else None
        return cls(buffer, spec.dtype, spec.logical_shape, spec.logical_strides, 0, blocked_layout)

    @property
    def axis_order(self) -> list[int]:
        """The axes from the outermost in memory. A blocked view counts as NHWC, and a broadcast one as row-major."""
        axes = range(len(self.shape))
        if self.blocked_layout:
            return list(get_channels_last_order(len(axes)))
        if any(size > 1 and not pitch for size, pitch in zip(self.shape, self.pitches, strict=True)):
            return list(axes)
        return sorted(axes, key=lambda axis: (-abs(self.pitches[axis]), self.shape[axis] == 1))

    @property
    def nearest_layout(self) -> str:
        """The one of NCHW and NHWC that is closer to the pitches."""
        if len(self.shape) < 3:
            return "NCHW"
        has_adjacent_channels = self.pitches[1] == 1 and prod(self.shape[2:]) > 1
        return "NHWC" if has_adjacent_channels or self.axis_order[-1] == 1 else "NCHW"

    def apply_view(self, view: AxisView, shape: tuple[int, ...]) -> "BufferView":
        """Return the result of `view`, which has `shape`."""
        axes = zip(view.axes, view.steps, strict=True)
        pitches = tuple(self.pitches[axis] * step if step else 0 for axis, step in axes)
        offset = self.offset + sum(start * pitch for start, pitch in zip(view.starts, self.pitches, strict=True))
        return replace(self, shape=shape, pitches=pitches, offset=offset if prod(shape) else 0)

    def transpose(self, axes: Sequence[int]) -> "BufferView":
        """Return the view with its axes permuted."""
        shape, pitches = (tuple(values[axis] for axis in axes) for values in (self.shape, self.pitches))
        return replace(self, shape=shape, pitches=pitches)

    def with_rank(self, rank: int) -> "BufferView":
        """Return the view with leading axes of size 1, up to `rank` axes."""
        new_axis_count = rank - len(self.shape)
        return replace(self, shape=(1,) * new_axis_count + self.shape, pitches=(0,) * new_axis_count + self.pitches)

    def slice_axis(self, axis: int, start: int, size: int) -> "BufferView":
        """Return the view of `size` indices of `axis` from `start`."""
        shape = (*self.shape[:axis], size, *self.shape[axis + 1 :])
        return replace(self, shape=shape, offset=self.offset + start * self.pitches[axis])

    def find_reshaped(self, shape: tuple[int, ...]) -> "BufferView | None":
        """Return the view in another shape, or None if that takes a copy."""
        try:
            spec = views.reshape_spec(self.make_tensor().spec, self.offset, shape)
        except ValueError:
            return None
        return replace(self, shape=shape, pitches=spec.strides)

    def split_blocks(self) -> "BufferView":
        """Return a blocked view as a plain one of shape (batch, blocks, *spatial, lanes), padding lanes included."""
        assert self.blocked_layout is not None
        shape = (*self.make_tensor().spec.stored_shape, BLOCK_SIZES[self.blocked_layout])
        return BufferView.make_dense(self.buffer, self.dtype, shape)

    def make_tensor(self, layout: str = "NCHW") -> BufferTensor:
        """Return the view as a tensor: in its blocked layout if it has one, and otherwise in NHWC or NCHW."""
        if self.blocked_layout:
            return BufferTensor(self.buffer, TensorSpec(self.shape, self.dtype, self.blocked_layout))
        layout = "NHWC" if layout == "NHWC" else "NCHW"
        shape, pitches = (to_layout_order(values, layout) for values in (self.shape, self.pitches))
        spec = views.make_view_spec(TensorSpec((), self.dtype, layout), shape, pitches, self.offset)
        return BufferTensor(self.buffer, spec, self.offset if spec.size else 0)


def get_channels_last_order(rank: int) -> tuple[int, ...]:
    """Return the axis order of NHWC."""
    return to_layout_order(range(rank), "NHWC")


@dataclass(frozen=True)
class Step:
    """A layer, or without one a copy from the operand "x" to "y".

    Attributes:
        name: The name of the node.
        operands: The operands that are passed on each call.
        layer: The layer, with its final layouts and views.
        constants: The operands that the layer's plan holds.
        fused: The labels of the nodes that were fused into the layer.
        purpose: What a report calls the copy.
        padding: How the copy pads, if it does.
        override: The kernel that is forced on the layer.
    """

    name: str
    operands: dict[str, BufferTensor]
    layer: Layer | None = None
    constants: dict[str, HostArray] = field(default_factory=dict)
    fused: tuple[str, ...] = ()
    purpose: str = ""
    padding: Padding | None = None
    override: KernelOverride | None = None

    @property
    def forced_kernel(self) -> str | None:
        """The name of the forced kernel, if there is one."""
        return self.override.kernel if self.override else None

    @property
    def forced_config(self) -> Config:
        """The forced config, if there is one."""
        return self.override.config if self.override else None

    @property
    def output_names(self) -> tuple[str, ...]:
        """The names of the operands that are written."""
        return self.layer.output_names if self.layer else ("y",)


@dataclass(frozen=True)
class RejectedNode:
    """A node that cannot run. `op` is the model's name for its operator."""

    op: str
    name: str
    reason: str


@dataclass
class Program:
    """A sequence of steps. Every element of a buffer is written once.

    Attributes:
        steps: The steps in execution order.
        inputs: The dense inputs, whose buffers belong to the caller.
        outputs: The dense outputs, each in a buffer that is allocated per call.
        constants: The contents of the read-only buffers.
        unsupported: The nodes that cannot run, without those that only depend on one.
        host_conversions: The functions to apply to outputs on the host, by output index.
    """

    steps: list[Step] = field(default_factory=list)
    inputs: dict[str, BufferTensor] = field(default_factory=dict)
    outputs: list[BufferTensor] = field(default_factory=list)
    constants: dict[int, HostArray] = field(default_factory=dict)
    unsupported: list[RejectedNode] = field(default_factory=list)
    host_conversions: dict[int, Callable[[HostArray], HostArray]] = field(default_factory=dict)

    def list_intermediate_buffers(self) -> list[dict[Hashable, int]]:
        """Return, for each step, the bytes that it needs of each buffer that is no input, output or constant."""
        external = {*self.constants, *(tensor.buffer for tensor in (*self.inputs.values(), *self.outputs))}
        step_buffers = []
        for step in self.steps:
            sizes: dict[Hashable, int] = {}
            for tensor in step.operands.values():
                if tensor.buffer not in external:
                    sizes[tensor.buffer] = max(sizes.get(tensor.buffer, 0), tensor.end_byte)
            step_buffers.append(sizes)
        return step_buffers
