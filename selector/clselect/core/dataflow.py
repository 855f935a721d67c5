"""The values and nodes of a graph. Converters create them, and the passes of `clselect.graph` rewrite them.

Shapes are logical: (batch, channels, *spatial) for images. Memory layouts are assigned later.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from clselect.core.layer import Layer
from clselect_runtime.tensor_spec import TensorSpec
from clselect_runtime.type_aliases import HostArray


class ValueType(NamedTuple):
    """A shape and a numpy type name. Unlike in a TensorSpec, the type need not be one that a device supports."""

    shape: tuple[int, ...]
    dtype: str


class QuantizedData(NamedTuple):
    """The integers that a constant was dequantized from, with one scale and zero point or one per index of `axis`."""

    integers: HostArray
    scale: HostArray
    zero_point: HostArray
    axis: int


@dataclass(eq=False)
class Value:
    """A tensor in a graph. Values compare by identity.

    Attributes:
        shape: The logical shape.
        dtype: The element type. A float constant is converted to the float type of each operand that reads it.
        data: The contents, if the value is a constant.
        quantized: The integer form of `data`, if it has one.
        host_conversion: A function to apply on the host. Such a value can only be an output of the graph.
    """

    shape: tuple[int, ...]
    dtype: str
    data: HostArray | None = field(default=None, repr=False)
    quantized: QuantizedData | None = field(default=None, repr=False)
    host_conversion: Callable[[HostArray], HostArray] | None = None

    @property
    def spec(self) -> TensorSpec:
        """The spec of a dense tensor that holds the value. It raises TypeError for an unsupported `dtype`."""
        return TensorSpec(self.shape, self.dtype)


def make_constant(data: ArrayLike) -> Value:
    """Return a constant value. An array is not copied."""
    array = np.asarray(data)
    return Value(array.shape, array.dtype.name, array)


@dataclass(frozen=True)
class AxisView:
    """A view whose element at index `i` is the input's at `starts`, moved by `i[k] * steps[k]` along each `axes[k]`.

    A step of 0 broadcasts, and then its axis is ignored. A negative step reverses.
    """

    starts: tuple[int, ...]
    axes: tuple[int, ...]
    steps: tuple[int, ...]


@dataclass(frozen=True)
class Reshape:
    """A row-major reshape. It is a view where the input's pitches allow one, and otherwise a copy named `purpose`."""

    purpose: str = "reorder"


@dataclass(frozen=True)
class Concatenation:
    """The inputs, joined along `axis`. Their producers write into the result where they can."""

    axis: int


@dataclass(frozen=True)
class Padding:
    """A copy into a larger tensor, with `pad_begin` elements before the input on each axis.

    `mode` is one of PADDING_MODES, of which "zeros" pads with `fill`.
    """

    pad_begin: tuple[int, ...]
    fill: float
    mode: str = "zeros"


@dataclass(frozen=True)
class Conversion:
    """A copy to another element type, with the rounding and saturation of `copy_launch`."""


@dataclass(frozen=True)
class Unsupported:
    """A placeholder for a node that cannot run. It lets a report cover the rest of the graph.

    `reason` is None if the node is rejected only because the type of another rejected node's output is unknown.
    """

    reason: str | None


Operation: TypeAlias = Layer | AxisView | Reshape | Concatenation | Padding | Conversion | Unsupported


@dataclass(eq=False)
class Node:
    """An operation on values. Nodes compare by identity.

    Attributes:
        name: The name of the model's node, which need not be unique.
        label: The frontend's name for the operator. Only reports read it.
        operation: What the node computes. A layer is dense: layout assignment gives it its views.
        inputs: The values that it reads: by operand name for a layer, and otherwise "x", "x1", "x2" and so on.
        outputs: The values that it writes: by operand name for a layer, and otherwise "y".
        fused: The labels of the nodes that were fused into it.
    """

    name: str
    label: str
    operation: Operation
    inputs: dict[str, Value]
    outputs: dict[str, Value]
    fused: tuple[str, ...] = ()

    @property
    def result(self) -> Value:
        """The first output."""
        return next(iter(self.outputs.values()))


def name_values(prefix: str, values: list[Value]) -> dict[str, Value]:
    """Return `values` under the keys `prefix`, `prefix` + "1", `prefix` + "2" and so on."""
    return {f"{prefix}{index or ''}": value for index, value in enumerate(values)}
