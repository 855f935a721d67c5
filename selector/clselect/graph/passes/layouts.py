"""Layout assignment: gives each value a view of a buffer, and each node its steps, in one forward pass.

A convolution writes NHWC, a layer in a kernel's own form writes that kernel's layout, and other nodes keep the layout
of their input. So a copy is added only where a consumer's kernel does not accept what the producer wrote.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial

import numpy as np

from clselect.core.dataflow import (
    AxisView,
    Concatenation,
    Conversion,
    Node,
    Padding,
    Reshape,
    Unsupported,
    Value,
    make_constant,
)
from clselect.core.layer import Layer
from clselect.core.weighted import Weighted
from clselect.graph.ir import Graph, Rewriter
from clselect.graph.overrides import KernelOverride, find_override
from clselect.graph.passes.kernel_forms import choose_form
from clselect.graph.passes.program_builder import ProgramBuilder, convert_constant
from clselect.graph.program import BufferView, Program, RejectedNode, Step, get_channels_last_order
from clselect.ops.elementwise import Elementwise
from clselect.ops.elementwise.chain import (
    Chain,
    ChainStep,
    convert_to_steps,
    find_chain,
    get_channel_shape,
    make_elementwise,
)
from clselect.ops.gemm import Gemm
from clselect.ops.reduce import Reduce
from clselect.selection.context import SelectionContext
from clselect_runtime.tensor_spec import BLOCK_SIZES, TensorSpec
from clselect_runtime.type_aliases import HostArray


def assign_layouts(graph: Graph, context: SelectionContext, overrides: Sequence[KernelOverride] = ()) -> Program:
    """Return the program of `graph`."""
    builder = ProgramBuilder(graph)
    program, assigner = builder.program, _LayoutAssigner(builder, context, graph, overrides)
    for name, value in graph.inputs.items():
        with suppress(TypeError):  # Each consumer of an unsupported type is rejected.
            builder.views[value] = builder.create_buffer(value.spec)
            program.inputs[name] = builder.views[value].make_tensor()
    for node in graph.nodes:
        try:
            assigner.add_node(node)
        except (ValueError, TypeError) as reason:
            program.unsupported.append(RejectedNode(node.label, node.name, str(reason)))
    if not program.unsupported:
        builder.add_outputs(graph)
    return program


def _find_image_values(graph: Graph) -> set[Value]:
    """Return the values that reach an operand with a layout, directly or through elementwise layers and padding."""
    values: set[Value] = set()
    for node in reversed(graph.nodes):
        operation = node.operation
        if isinstance(operation, Elementwise | Padding | Concatenation):
            if node.result in values:
                values.update(value for value in node.inputs.values() if len(value.shape) == len(node.result.shape))
        elif isinstance(operation, Layer):
            values.update(value for name, value in node.inputs.items() if operation.operands_by_name[name].has_layout)
    return values


def _find_transposed_orders(graph: Graph) -> dict[Value, Sequence[int]]:
    """Return the axis order of each GEMM result whose outer axes are only permuted and then reshaped.

    A result in that order needs no copy for the reshape. This is how attention merges its heads.
    """
    rewriter, orders = Rewriter(graph), dict[Value, Sequence[int]]()
    for node in graph.nodes:
        consumer = rewriter.find_only_consumer(node) if isinstance(node.operation, Gemm) else None
        if consumer and isinstance(view := consumer.operation, AxisView):
            rank, next_consumer = len(node.result.shape), rewriter.find_only_consumer(consumer)
            is_permutation = view.steps == (1,) * rank and view.axes[-1:] == (rank - 1,)
            if is_permutation and next_consumer and isinstance(next_consumer.operation, Reshape):
                orders[node.result] = view.axes
    return orders


class _LayoutAssigner:
    def __init__(
        self, builder: ProgramBuilder, context: SelectionContext, graph: Graph, overrides: Sequence[KernelOverride]
    ) -> None:
        self._builder, self._image_values = builder, _find_image_values(graph)
        self._transposed_orders = _find_transposed_orders(graph)
        self._overrides = overrides
        self._choose_cached_form = cache(partial(choose_form, context=context))

    def add_node(self, node: Node) -> None:
        """Assign views to the outputs of `node`, and add its steps. Raise ValueError or TypeError if it cannot run."""
        builder = self._builder
        match operation := node.operation:
            case Unsupported():
                if operation.reason:
                    raise ValueError(operation.reason)
            case Elementwise():
                self._add_elementwise(node, operation)
            case Layer():
                self._add_layer(node, operation)
            case AxisView():
                source = builder.get_unblocked_view(node.name, node.inputs["x"])
                builder.views[node.result] = source.apply_view(operation, node.result.shape)
            case Reshape():
                self._add_reshape(node, operation)
            case Concatenation():
                self._add_concatenation(node, operation)
            case Padding():
                source = builder.get_view(node.inputs["x"])
                if source.blocked_layout and source.shape[1] != node.result.shape[1]:
                    source = builder.get_unblocked_view(node.name, node.inputs["x"])
                target = builder.allocate_value(node.result, source.axis_order)
                builder.add_copy(node.name, source, target, "padding", operation)
            case Conversion():
                source = builder.get_view(node.inputs["x"])
                is_image = node.result in self._image_values
                order = get_channels_last_order(len(source.shape)) if is_image else source.axis_order
                builder.add_copy(node.name, source, builder.allocate_value(node.result, order), "conversion")

    def _choose_form(self, node: Node, layer: Layer, viewed: Layer, input_layout: str) -> Layer:
        return self._choose_cached_form(layer, viewed, input_layout, override=find_override(self._overrides, node))

    def _add_reshape(self, node: Node, reshape: Reshape) -> None:
        builder, result = self._builder, node.result
        source = builder.get_unblocked_view(node.name, node.inputs["x"])
        if view := source.find_reshaped(result.shape):
            builder.views[result] = view
            return
        order = builder.axis_orders.get(source.buffer, ())
        target = builder.allocate_value(result, order if len(order) == len(result.shape) else None)
        if (reshaped_target := target.find_reshaped(source.shape)) is None:
            builder.views[result] = builder.create_buffer(result.spec)
            reshaped_target = BufferView.make_dense(builder.views[result].buffer, result.dtype, source.shape)
        builder.add_copy(node.name, source, reshaped_target, reshape.purpose)

    def _add_concatenation(self, node: Node, concatenation: Concatenation) -> None:
        builder, axis, start = self._builder, concatenation.axis, 0
        sources = [builder.get_view(value, node.result.dtype) for value in node.inputs.values()]
        result = builder.allocate_value(node.result, sources[0].axis_order)
        for source in sources:
            target = result.slice_axis(axis, start, source.shape[axis])
            if source != target:
                builder.add_copy(node.name, source, target, "concatenation")
            start += source.shape[axis]

    def _add_layer(self, node: Node, layer: Layer) -> None:
        builder = self._builder
        layer, constants = _bind_constants(layer, node)
        views = {
            name: builder.get_view(value, layer.operands[name].dtype)
            for name, value in node.inputs.items()
            if name not in constants
        }
        source = views[layer.primary_input.name]
        for name, value in node.outputs.items():
            order = self._transposed_orders.get(value) or _choose_axis_order(layer, source, value)
            views[name] = builder.allocate_value(value, order)
        viewed = layer
        if layer.primary_input.has_layout:
            viewed = layer.with_layouts(source.nearest_layout, views[layer.primary_output.name].nearest_layout)
        form = self._choose_form(
            node, layer, _apply_views(viewed, views), source.blocked_layout or source.nearest_layout
        )

        outputs = dict(node.outputs)
        if omitted_steps := self._list_omitted_steps(node, layer, form):
            outputs[layer.primary_output.name] = Value(node.result.shape, form.out_dtype)
        for name, value in outputs.items():
            spec = form.operands[name]
            is_relocatable = not builder.has_fixed_location(value) and value.dtype == spec.dtype
            if value is not node.outputs[name] or (is_relocatable and not _is_tensor_of(views[name], spec)):
                views[name] = builder.views[value] = builder.create_buffer(spec.dense())
        if not omitted_steps:
            self._add_step(node, form, views, constants)
            return
        form = form.with_views(**{layer.primary_output.name: form.primary_output.spec.dense()})
        self._add_step(replace(node, fused=()), form, views, constants)
        epilogue, inputs = make_elementwise(Chain(outputs[layer.primary_output.name], omitted_steps))
        self.add_node(Node(node.name, node.label, epilogue, inputs, {"y": node.result}, ("the epilogue",)))

    def _list_omitted_steps(self, node: Node, layer: Layer, form: Layer) -> tuple[ChainStep, ...]:
        """Return the end of the layer's epilogue that `form` does not compute, after a Gemm's omitted c."""
        post_ops = layer.epilogue[len(form.epilogue) :]
        inputs = dict(node.inputs)
        if (bias_name := layer.bias_operand) and not form.bias_operand:
            bias, shape = inputs[bias_name], tuple(get_channel_shape(layer))
            inputs[bias_name] = Value(shape, bias.dtype)
            self._add_reshaped_alias(node, bias, inputs[bias_name])
        read_names = {name for post_op in post_ops for name in post_op.tensor_names}
        addends = [value for name, value in inputs.items() if name not in form.operands and name not in read_names]
        return (*(ChainStep("add", (value,)) for value in addends), *convert_to_steps(post_ops, layer, inputs))

    def _add_reshaped_alias(self, node: Node, source: Value, alias: Value) -> None:
        """Define `alias` as `source` in another shape."""
        if source.data is not None:
            alias.data = source.data.reshape(alias.shape)
        else:
            self.add_node(Node(node.name, node.label, Reshape(), {"x": source}, {"y": alias}))

    def _add_elementwise(self, node: Node, layer: Elementwise) -> None:
        """Add the layer with its axes in the memory order of its result, which follows a full-size input."""
        builder, result = self._builder, node.result
        full_inputs = [value for value in node.inputs.values() if value.data is None and value.shape == result.shape]
        leading_view = builder.get_view(full_inputs[0]) if full_inputs else None
        if leading_view and leading_view.blocked_layout and not builder.has_fixed_location(result):
            with suppress(ValueError):  # A per-channel constant may not fit in the layer's type as a tensor.
                self._add_blocked_elementwise(node, leading_view.blocked_layout)
                return
        views = {
            name: builder.get_unblocked_view(node.name, value, layer.operands[name].dtype)
            for name, value in node.inputs.items()
        }
        views["y"] = builder.allocate_value(result, leading_view.axis_order if leading_view else None)
        order = views["y"].axis_order
        views = {name: view.with_rank(len(order)).transpose(order) for name, view in views.items()}
        shapes = {name: view.shape for name, view in views.items() if name != "y"}
        layer = layer.replace(
            input=shapes.pop("x"),
            scale=shapes.pop("scale", None),
            shift=shapes.pop("shift", None),
            other_inputs=[shapes[name] for name in layer.operands if name in shapes],
            axis=order.index(layer.axis % len(order)) if order else -1,
        )
        self._add_step(node, self._choose_form(node, layer, _apply_views(layer, views), "NCHW"), views, {})

    def _add_blocked_elementwise(self, node: Node, layout: str) -> None:
        """Add the layer on the stored axes of a blocked layout: (batch, blocks, *spatial, lanes)."""
        builder, result, chain = self._builder, node.result, find_chain(node)
        assert chain is not None
        split_values = {value: self._split_value(node, value, layout) for value in chain.list_values()}
        steps = tuple(
            ChainStep(function, tuple(split_values[each] if isinstance(each, Value) else each for each in arguments))
            for function, arguments in chain.steps
        )
        layer, inputs = make_elementwise(Chain(split_values[chain.source], steps), result.dtype)
        views = {name: builder.get_view(value, layer.operands[name].dtype) for name, value in inputs.items()}
        builder.views[result] = builder.create_buffer(TensorSpec(result.shape, result.dtype, layout))
        views["y"] = builder.views[result].split_blocks()
        self._add_step(node, self._choose_form(node, layer, _apply_views(layer, views), "NCHW"), views, {})

    def _split_value(self, node: Node, value: Value, layout: str) -> Value:
        """Return an input of an elementwise node with the stored axes of the blocked `layout`."""
        builder, rank = self._builder, len(node.result.shape)
        shape = (1,) * (rank - len(value.shape)) + value.shape
        is_broadcast = shape[1] == 1 and value.shape != node.result.shape
        if value.data is not None:
            data = value.data.reshape(shape)
            return make_constant(data[..., None] if is_broadcast else _split_channels(data, BLOCK_SIZES[layout]))
        if is_broadcast:
            view = builder.get_unblocked_view(node.name, value).with_rank(rank)
            view = replace(view, shape=(*shape, 1), pitches=(*view.pitches, 0))
        else:
            view = builder.get_view(value) if value.shape == shape else builder.get_unblocked_view(node.name, value)
            spec = TensorSpec(shape, value.dtype, layout)
            view = builder.convert_view(node.name, view.with_rank(rank), spec).split_blocks()
        split_value = Value(view.shape, value.dtype)
        builder.views[split_value] = view
        return split_value

    def _add_step(self, node: Node, layer: Layer, views: dict[str, BufferView], held: dict[str, HostArray]) -> None:
        """Add `layer`, with a copy for each operand whose view is not a tensor of the operand's spec."""
        builder = self._builder
        operands, constants, output_copies = {}, {}, []
        for name, spec in layer.operands.items():
            if name in held:
                constants[name] = held[name]
                continue
            view = views[name]
            if name not in layer.output_names:
                view = builder.convert_view(node.name, view, spec)
            elif not _is_tensor_of(view, spec):
                view = builder.create_buffer(spec)
                output_copies.append((view, views[name]))
            operands[name] = view.make_tensor(spec.layout)
        override = find_override(self._overrides, node)
        builder.program.steps.append(Step(node.name, operands, layer, constants, node.fused, override=override))
        for source, target in output_copies:
            builder.add_copy(node.name, source, target)


def _bind_constants(layer: Layer, node: Node) -> tuple[Layer, dict[str, HostArray]]:
    """Return the layer for a plan that holds its constant operands, and their data."""
    constants = {
        name: convert_constant(data, layer.operands[name].dtype)
        for name in layer.get_operand_names("constant")
        if (data := node.inputs[name].data) is not None and layer.operands[name].layout == "NCHW"
    }
    try:
        return layer.with_constants(constants), constants
    except ValueError:  # The layer cannot hold only some of them, so each call passes them all.
        return layer, {}


def _choose_axis_order(layer: Layer, source: BufferView, output: Value) -> Sequence[int] | None:
    """Return the axis order that `layer` writes `output` in, unless a kernel needs another. None is row-major."""
    if isinstance(layer, Weighted):
        return get_channels_last_order(len(output.shape)) if layer.primary_output.has_layout else None
    keeps_axes = layer.primary_output.has_layout or isinstance(layer, Reduce)
    has_same_axes = keeps_axes and len(output.shape) == len(source.shape)
    return source.axis_order if has_same_axes or output.shape == source.shape else None


def _apply_views(layer: Layer, views: dict[str, BufferView]) -> Layer:
    """Return `layer` with the pitches of each view that its operand can take."""
    specs = {}
    for name, view in views.items():
        operand = layer.operands_by_name[name]
        if operand.accepts_view and operand.spec.block == 1 and not view.blocked_layout:
            spec = view.make_tensor(operand.spec.layout).spec
            if spec.dtype == operand.spec.dtype:
                specs[name] = spec
    return layer.with_views(**specs)


def _is_tensor_of(view: BufferView, spec: TensorSpec) -> bool:
    return view.make_tensor(spec.layout).spec == spec


def _split_channels(data: HostArray, block_size: int) -> HostArray:
    """Return (batch, channels, *spatial) `data` as (batch, blocks, *spatial, lanes), padded with zeros."""
    padding = [(0, 0)] * data.ndim
    padding[1] = (0, -data.shape[1] % block_size)
    blocks = np.pad(data, padding).reshape(data.shape[0], -1, block_size, *data.shape[2:])
    return np.moveaxis(blocks, 2, -1)
