"""Type aliases that the runtime, the selector and kernels share."""

from collections.abc import Sequence
from types import EllipsisType
from typing import Any, SupportsIndex, TypeAlias

from numpy.typing import NDArray

HostArray: TypeAlias = NDArray[Any]
"""A numpy array of any element type."""

AxisIndex: TypeAlias = SupportsIndex | slice | EllipsisType | None
"""One component of a basic numpy index."""

TensorIndex: TypeAlias = AxisIndex | tuple[AxisIndex, ...]
"""A basic numpy index."""

Define: TypeAlias = bool | int | float | str | Sequence["Define"]
"""The value of a JIT constant: a number, OpenCL C code, or a sequence of those."""

Defines: TypeAlias = dict[str, Define]
"""JIT constants by name."""
