"""The interface of ONNX converters. This module does not import onnx.

A converter is a function of an `OnnxNode`, registered in `Operator.onnx_converters`. It returns one of these:

- A layer. The node's inputs go to its non-output operands in order, and its outputs become the node's.
- A `Value`, or a sequence with one for each output, from the node's `add_layer`, `reshape` and similar methods.

To reject the node, it raises ValueError or TypeError with a reason that continues the sentence "Pad 'name' ...".
A node with an attribute that its converter did not read is rejected too.

A node in the default domain has passed its schema's checks before its converter is called, and the converter's results
must have the types that the schema infers. Nodes whose inputs are all constants are usually folded instead.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import copy
from math import prod
from typing import Any, TypeAlias, TypeVar

import numpy as np

from clselect.core.arguments import parse_choice
from clselect.core.dataflow import (
    AxisView,
    Concatenation,
    Conversion,
    Node,
    Operation,
    Padding,
    Reshape,
    Value,
    ValueType,
    make_constant,
    name_values,
)
from clselect.core.layer import Layer
from clselect_runtime.dtypes import DTYPES, parse_dtype
from clselect_runtime.jit_constants import MAP_AXES
from clselect_runtime.padding import PADDING_MODES
from clselect_runtime.tensor_spec import TensorSpec
from clselect_runtime.type_aliases import HostArray

UNKNOWN_SHAPES = "has shapes that cannot be inferred: they must agree, and shapes and axes must be constants"


class TrackedAttributes(dict[str, Any]):
    """A dict that records which of its values have been read."""

    def __init__(self, attributes: Mapping[str, Any]) -> None:
        super().__init__(attributes)
        self.read_names: set[str] = set()

    def __getitem__(self, name: str) -> Any:
        self.read_names.add(name)
        return super().__getitem__(name)

    def __iter__(self) -> Iterator[str]:
        # CPython bypasses __getitem__ in `**attributes` and `dict(attributes)` unless __iter__ is overridden.
        return super().__iter__()

    def get(self, name: str, default: Any = None) -> Any:
        self.read_names.add(name)
        return super().get(name, default)

    def setdefault(self, name: str, default: Any = None) -> Any:
        self.read_names.add(name)
        return super().setdefault(name, default)

    def pop(self, name: str, *default: Any) -> Any:
        self.read_names.add(name)
        return super().pop(name, *default)

    def items(self) -> Any:
        self.read_names.update(self)
        return super().items()

    def values(self) -> Any:
        self.read_names.update(self)
        return super().values()


class OnnxNode:
    """What a converter receives: one node of a model, for known input shapes.

    Attributes:
        op_type: The key of the converter: "Name", or "domain::Name".
        name: The node's name.
        opset: The model's version of the node's domain. Default-domain nodes below version 7 are upgraded to it.
        attributes: The attributes: numbers, strings, lists of those, and numpy arrays.
        values: The inputs as graph values, with None for an omitted optional input.
        emitted_nodes: The graph nodes that the converter has added.
    """

    def __init__(
        self,
        op_type: str,
        name: str,
        opset: int,
        attributes: Mapping[str, Any],
        values: Sequence[Value | None],
        output_names: Sequence[str],
        inferred_types: Mapping[str, ValueType],
    ) -> None:
        self.op_type, self.name, self.opset = op_type, name, opset
        self.attributes = TrackedAttributes(attributes)
        self.values = tuple(values)
        self.emitted_nodes: list[Node] = []
        self._output_names, self._inferred_types = output_names, inferred_types

    # Reading the node.

    @property
    def inputs(self) -> list[TensorSpec]:
        """The spec of each input that is not omitted, in ONNX's axis order."""
        return [value.spec for value in self.values if value]

    def find_input(self, index: int) -> Value | None:
        """Return the input at `index`, or None if it is omitted."""
        return self.values[index] if index < len(self.values) else None

    def get_input(self, index: int) -> Value:
        """Return the input at `index`, or raise ValueError if it is omitted."""
        if (value := self.find_input(index)) is None:
            raise ValueError(f"needs an input at index {index}")
        return value

    def get_constant(self, index: int, description: str) -> HostArray:
        """Return the data of the input at `index`, or raise a ValueError that calls it `description`."""
        if (data := self.get_input(index).data) is None:
            raise ValueError(f"needs its {description} to be constant")
        return data

    def get_argument(self, index: int, name: str, default: Any = None) -> Any:
        """Return an argument that later opsets moved from the attribute `name` to the constant input at `index`.

        The result is a Python number or list, or `default` if the node has neither.
        """
        if self.find_input(index):
            return self.get_constant(index, name).tolist()
        return self.attributes.get(name, default)

    @property
    def output_count(self) -> int:
        """The number of outputs, including omitted ones."""
        return len(self._output_names)

    def has_output(self, index: int) -> bool:
        """Return whether the node names its optional output at `index`."""
        return index < len(self._output_names) and bool(self._output_names[index])

    def get_output_type(self, index: int = 0) -> ValueType:
        """Return the type that ONNX's schema infers for an output, or raise ValueError if it infers none."""
        if not self.has_output(index) or self._output_names[index] not in self._inferred_types:
            raise ValueError(UNKNOWN_SHAPES)
        return self._inferred_types[self._output_names[index]]

    def ignore_attributes(self, *names: str) -> None:
        """Accept attributes that have no effect, or that `get_output_type` already accounts for."""
        self.attributes.read_names.update(names)

    def with_inputs(self, *values: Value | None) -> "OnnxNode":
        """Return this node with other inputs, to pass to another converter. Attributes and added layers are shared."""
        node = copy(self)
        node.values = values
        return node

    # Adding layers.

    def add_layer(self, layer: Layer, *inputs: Value | None) -> Value:
        """Add `layer` as `add_multi_output_layer` does, and return its first output."""
        return self.add_multi_output_layer(layer, *inputs)[0]

    def add_multi_output_layer(self, layer: Layer, *inputs: Value | None) -> list[Value]:
        """Add a dense layer, and return its outputs.

        Args:
            layer: The layer. The network's `dtype`, `precision` and layouts are applied to it later.
            *inputs: A value for each non-output operand, in order. None is skipped.

        Raises:
            ValueError: If the inputs do not have the number, shapes and types of the operands.
        """
        if any(spec.is_view or spec.storage != "buffer" for spec in layer.operands.values()):
            raise ValueError(f"needs a layer whose operands are dense buffers, got {layer}")
        names = [name for name in layer.operands if name not in layer.output_names]
        values = [value for value in inputs if value]
        if len(values) != len(names):
            raise ValueError(f"needs {len(names)} inputs, for the operands {', '.join(names)}, got {len(values)}")
        operands = dict(zip(names, values, strict=True))
        for name, value in operands.items():
            _check_operand(name, layer.operands[name], value)
        outputs = {
            name: Value(layer.operands[name].logical_shape, layer.operands[name].dtype) for name in layer.output_names
        }
        self.emitted_nodes.append(Node(self.name, self.op_type, layer, operands, outputs))
        return list(outputs.values())

    # Adding views, which cost no copy where their consumers' kernels take views.

    def reshape(self, value: Value, shape: Sequence[int], purpose: str = "reorder") -> Value:
        """Return `value` in another shape. If that takes a copy, reports show it as `purpose`."""
        if prod(shape) != prod(value.shape):
            raise ValueError(f"cannot reshape {value.shape} to {tuple(shape)}")
        if tuple(shape) == value.shape:
            return value
        if value.data is not None:
            return make_constant(value.data.reshape(shape))
        return self._add_operation(Reshape(purpose), [value], shape)

    def transpose(self, value: Value, axes: Sequence[int]) -> Value:
        """Return `value` with its axes permuted, as `np.transpose` does."""
        rank = len(value.shape)
        if len(axes := normalize_axes(axes, rank)) != rank:
            raise ValueError(f"needs a permutation of {rank} axes, got {axes}")
        view = AxisView((0,) * rank, tuple(axes), (1,) * rank)
        return self._add_operation(view, [value], [value.shape[axis] for axis in axes])

    def slice_axes(self, value: Value, slices: Mapping[int, slice]) -> Value:
        """Return `value` with a Python slice, of any step, applied to each axis in `slices`."""
        rank = len(value.shape)
        ranges = [range(size) for size in value.shape]
        for axis, axis_slice in zip(normalize_axes(list(slices), rank), slices.values(), strict=True):
            ranges[axis] = ranges[axis][axis_slice]
        starts = tuple(indices.start if indices else 0 for indices in ranges)
        steps = tuple(indices.step if len(indices) > 1 else 1 for indices in ranges)
        return self._add_operation(AxisView(starts, tuple(range(rank)), steps), [value], list(map(len, ranges)))

    def broadcast(self, value: Value, shape: Sequence[int]) -> Value:
        """Return `value` broadcast to `shape`, as `np.broadcast_to` does."""
        if np.broadcast_shapes(value.shape, shape) != tuple(shape):
            raise ValueError(f"cannot broadcast {value.shape} to {tuple(shape)}")
        axes = tuple(range(len(value.shape) - len(shape), len(value.shape)))
        steps = tuple(int(axis >= 0 and value.shape[axis] == size) for axis, size in zip(axes, shape, strict=True))
        return self._add_operation(AxisView((0,) * len(value.shape), axes, steps), [value], shape)

    # Adding copies.

    def concatenate(self, values: Sequence[Value], axis: int) -> Value:
        """Return `values` joined along `axis`."""
        shape = list(values[0].shape)
        (axis,) = normalize_axes([axis], len(shape))
        kinds = {(len(value.shape), value.shape[:axis], value.shape[axis + 1 :], value.dtype) for value in values}
        if len(kinds) > 1:
            raise ValueError(f"needs inputs that differ only in axis {axis}, got {[value.shape for value in values]}")
        shape[axis] = sum(value.shape[axis] for value in values)
        return self._add_operation(Concatenation(axis), list(values), shape)

    def pad(self, value: Value, padding: Sequence[tuple[int, int]], fill: float = 0, mode: str = "zeros") -> Value:
        """Return `value` padded in one of PADDING_MODES, of which "zeros" pads with `fill`.

        `padding` has a non-negative (begin, end) pair for each axis.
        """
        if not any(map(any, padding)):
            return value
        if not prod(value.shape) or any(min(pair) < 0 for pair in padding):
            raise ValueError(f"needs an input that is not empty and no negative pads, got {value.shape} and {padding}")
        if sum(map(any, padding)) > MAP_AXES:
            raise ValueError(f"can pad at most {MAP_AXES} axes, got {padding}")
        shape = [size + sum(pair) for size, pair in zip(value.shape, padding, strict=True)]
        operation = Padding(tuple(begin for begin, _ in padding), fill, parse_choice("mode", mode, PADDING_MODES))
        return self._add_operation(operation, [value], shape)

    def cast(self, value: Value, dtype: str) -> Value:
        """Return `value` converted to `dtype`, as `copy_launch` converts."""
        if dtype == value.dtype:
            return value
        result = self._add_operation(Conversion(), [value], value.shape)
        result.dtype = parse_dtype(dtype)
        return result

    def _add_operation(self, operation: Operation, inputs: list[Value], shape: Sequence[int]) -> Value:
        result = Value(tuple(map(int, shape)), parse_dtype(inputs[0].dtype))
        self.emitted_nodes.append(Node(self.name, self.op_type, operation, name_values("x", inputs), {"y": result}))
        return result


Converter: TypeAlias = Callable[[OnnxNode], Layer | Value | Sequence[Value]]
_ConverterT = TypeVar("_ConverterT", bound=Converter)


def mark_parameters(first_index: int, run_time_indices: Sequence[int] = ()) -> Callable[[_ConverterT], _ConverterT]:
    """Return a decorator for a converter that needs its inputs from `first_index` on as constants.

    If they are computed from graph inputs other than the first, the network is planned for those inputs' values. The
    inputs at `run_time_indices` are exempt.
    """

    def mark(converter: _ConverterT) -> _ConverterT:
        vars(converter)["first_parameter_index"] = first_index
        vars(converter)["run_time_indices"] = run_time_indices
        return converter

    return mark


def normalize_axes(axes: Sequence[int], rank: int) -> list[int]:
    """Return `axes` as non-negative indices. Raise ValueError if one is out of range for `rank`, or repeated."""
    if not all(-rank <= axis < rank for axis in axes) or len({axis % rank for axis in axes}) != len(axes):
        raise ValueError(f"needs distinct axes in the range [{-rank}, {rank - 1}], got {list(axes)}")
    return [axis % rank for axis in axes]


def _check_operand(name: str, spec: TensorSpec, value: Value) -> None:
    is_convertible = value.data is not None and spec.is_float and DTYPES[parse_dtype(value.dtype)].is_float
    if value.shape != spec.logical_shape or (value.dtype != spec.dtype and not is_convertible):
        raise ValueError(
            f"needs its operand {name} to be {spec.dtype} {spec.logical_shape}, got {value.dtype} {value.shape}"
        )
