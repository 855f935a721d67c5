"""ProgramBuilder: the buffers, views and copies that layout assignment creates."""

from collections.abc import Sequence
from itertools import count

import numpy as np

from clselect.core.dataflow import Concatenation, Padding, Value
from clselect.graph.ir import Graph
from clselect.graph.program import BufferTensor, BufferView, Program, RejectedNode, Step, get_channels_last_order
from clselect_runtime.dtypes import parse_dtype
from clselect_runtime.tensor_spec import TensorSpec
from clselect_runtime.type_aliases import HostArray


class ProgramBuilder:
    """Builds the Program of one graph.

    Attributes:
        program: The result so far.
        views: The location of each computed value.
        axis_orders: The axis order that each value's buffer was allocated in.
    """

    def __init__(self, graph: Graph) -> None:
        self.program = Program()
        self.views: dict[Value, BufferView] = {}
        self.axis_orders: dict[int, Sequence[int]] = {}
        self._buffer_numbers = count()
        self._outputs = set(graph.outputs)
        self._allocations: dict[Value, BufferView] = {}
        self._constant_views: dict[tuple[Value, str], BufferView] = {}
        self._copies: dict[tuple[BufferView, TensorSpec], BufferView] = {}
        self._concatenations: dict[Value, tuple[Value, int, int]] = {}  # The result, the axis and the start.
        for node in graph.nodes:
            if isinstance(node.operation, Concatenation):
                axis, start = node.operation.axis, 0
                for value in node.inputs.values():
                    if value not in self._outputs and value.dtype == node.result.dtype:
                        self._concatenations.setdefault(value, (node.result, axis, start))
                    start += value.shape[axis]

    def has_fixed_location(self, value: Value) -> bool:
        """Return whether `value` is an output of the graph, or a slice of a concatenation."""
        return value in self._outputs or value in self._concatenations

    def create_buffer(self, spec: TensorSpec) -> BufferView:
        """Return the view of a new buffer that holds a dense tensor of `spec`."""
        return BufferView.from_spec(next(self._buffer_numbers), spec)

    def allocate_value(self, value: Value, axis_order: Sequence[int] | None = None) -> BufferView:
        """Return a location for `value`: in its concatenation, row-major as an output, or else in `axis_order`."""
        nested_values = []
        outermost = value
        while outermost not in self._allocations and outermost in self._concatenations:
            nested_values.append(outermost)
            outermost = self._concatenations[outermost][0]
        if outermost not in self._allocations:
            order = None if outermost in self._outputs else axis_order
            view = BufferView.make_dense(next(self._buffer_numbers), parse_dtype(value.dtype), outermost.shape, order)
            self._allocations[outermost] = view
            self.axis_orders[view.buffer] = order or ()
        for nested in reversed(nested_values):
            parent, axis, start = self._concatenations[nested]
            self._allocations[nested] = self._allocations[parent].slice_axis(axis, start, nested.shape[axis])
        self.views[value] = self._allocations[value]
        return self.views[value]

    def get_view(self, value: Value, constant_dtype: str | None = None) -> BufferView:
        """Return the location of `value`. A constant is stored on first use, as `constant_dtype` if that is given."""
        if value.data is not None:
            dtype = constant_dtype or value.dtype
            if (value, dtype) not in self._constant_views:
                view = self._constant_views[value, dtype] = self.create_buffer(TensorSpec(value.shape, dtype))
                self.program.constants[view.buffer] = convert_constant(value.data, dtype)
            return self._constant_views[value, dtype]
        if value not in self.views:  # Its producer is unsupported.
            return self.allocate_value(value, get_channels_last_order(len(value.shape)))
        return self.views[value]

    def get_unblocked_view(self, name: str, value: Value, constant_dtype: str | None = None) -> BufferView:
        """Return `get_view`, or a copy in NHWC for the node `name` if that view is blocked."""
        view = self.get_view(value, constant_dtype)
        return self.convert_view(name, view, value.spec.dense(layout="NHWC")) if view.blocked_layout else view

    def convert_view(self, name: str, view: BufferView, spec: TensorSpec) -> BufferView:
        """Return `view` if it is a tensor of `spec`, and otherwise a copy that is. Consumers share the copy."""
        if view.make_tensor(spec.layout).spec == spec:
            return view
        if (view, spec) not in self._copies:
            copy = self._copies[view, spec] = self.create_buffer(spec)
            self.add_copy(name, view, copy)
        return self._copies[view, spec]

    def add_copy(
        self, name: str, source: BufferView, target: BufferView, purpose: str = "", padding: Padding | None = None
    ) -> None:
        """Add a copy for the node `name`, unless the target is empty."""
        operands = {"x": source.make_tensor(), "y": target.make_tensor()}
        if not operands["y"].spec.size:
            return
        purpose = purpose or ("reorder" if source.dtype == target.dtype else "conversion")
        self.program.steps.append(Step(name, operands, purpose=purpose, padding=padding))

    def add_outputs(self, graph: Graph) -> None:
        """Give each output a dense buffer of its own, by a copy where it has none."""
        program = self.program
        reserved_buffers = {tensor.buffer for tensor in program.inputs.values()}
        buffer_sizes: dict[int, int] = {}
        for step in program.steps:
            for tensor in step.operands.values():
                buffer_sizes[tensor.buffer] = max(buffer_sizes.get(tensor.buffer, 0), tensor.end_byte)

        def owns_buffer(tensor: BufferTensor) -> bool:
            is_reserved = tensor.buffer in reserved_buffers or tensor.buffer in program.constants
            return not is_reserved and buffer_sizes.get(tensor.buffer, 0) <= tensor.end_byte

        for index, (name, value) in enumerate(zip(graph.output_names, graph.outputs, strict=True)):
            try:
                view = self.get_view(value)
            except TypeError as error:
                program.unsupported.append(RejectedNode("Output", name, f"cannot be returned: {error}"))
                continue
            tensor = view.make_tensor()
            if tensor.spec != value.spec or not owns_buffer(tensor):
                copy = self.create_buffer(value.spec)
                self.add_copy(name, view, copy)
                tensor = copy.make_tensor()
            reserved_buffers.add(tensor.buffer)
            program.outputs.append(tensor)
            if value.host_conversion:
                program.host_conversions[index] = value.host_conversion


def convert_constant(data: HostArray, dtype: str) -> HostArray:
    """Return `data` as `dtype`, without a copy if it has that type."""
    with np.errstate(over="ignore"):
        return np.asarray(data, dtype)
