"""Builds the Graph of a model for given input types, in one pass that validates, infers, folds and converts."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from math import prod

import numpy as np
import onnx

from clselect.core.dataflow import Node, QuantizedData, Unsupported, Value, ValueType, name_values
from clselect.core.onnx_node import OnnxNode
from clselect.frontends.onnx.conversion import collect_converters, run_converter
from clselect.frontends.onnx.definitions import Function, ModelDefinition, NodeDefinition, Scope
from clselect.frontends.onnx.exclusions import find_exclusion_reason
from clselect.frontends.onnx.expansion import Expander, has_function_body
from clselect.frontends.onnx.folding import METADATA_OPS, ConstantFolder, evaluate_metadata, is_foldable
from clselect.frontends.onnx.inference import MAX_SHAPE_DATA_SIZE, find_schema, infer_output_types
from clselect.frontends.onnx.legacy import MIN_OPSET, upgrade_node
from clselect.frontends.onnx.topology import remove_dead_nodes
from clselect.frontends.onnx.validation import check_shapes, check_window_attributes
from clselect.graph.cache.keys import ModelSource
from clselect.graph.ir import Graph
from clselect_runtime.type_aliases import HostArray

# Knowing the values of their inputs folds nothing more: a shape is known already, and a convolution is never folded.
_RUN_TIME_OPS = METADATA_OPS | {"Conv", "ConvTranspose"}
_UNSUPPORTED_OPERATOR = "is not a supported operator"


class OnnxModel:
    """An ONNX model as a Network's `Model`."""

    def __init__(self, definition: ModelDefinition) -> None:
        self._definition = definition
        self.inputs, self.outputs = definition.inputs, definition.outputs
        self.parameter_names: Collection[str] = _find_parameter_inputs(definition)
        self.source: ModelSource | None = None

    def build_graph(self, types: Mapping[str, ValueType], parameters: Mapping[str, HostArray]) -> Graph:
        """Return a new graph for the input `types`, in which `parameters` are constants."""
        resolver = _Resolver(self._definition, types, parameters)
        resolver.add_nodes([node.copy() for node in self._definition.nodes])
        live_nodes = remove_dead_nodes(list(resolver.emitted_nodes), self.outputs)
        return Graph(
            nodes=[emitted for node in live_nodes for emitted in resolver.emitted_nodes[node]],
            inputs={name: resolver.get_value(name) for name in types if name not in parameters},
            outputs=[resolver.get_value(name) for name in self.outputs],
            output_names=list(self.outputs),
        )


def _find_parameter_inputs(model: ModelDefinition) -> set[str]:
    """Return the graph inputs that weights or scales are computed from. See `mark_parameters`."""
    converters = collect_converters()
    required: set[str] = set()
    for node in reversed(model.nodes):
        if not required.isdisjoint(node.outputs) and node.op not in _RUN_TIME_OPS:
            required.update(node.dependencies)
        else:
            converter = converters.get(node.op)
            indices = set(range(getattr(converter, "first_parameter_index", len(node.inputs)), len(node.inputs)))
            required.update(node.inputs[index] for index in indices - set(getattr(converter, "run_time_indices", ())))
    # The first input is the data, and what depends on it is never computed on the host.
    return required.intersection(list(model.inputs)[1:])


class _Resolver:
    """Visits a model's nodes in order. `emitted_nodes` has the graph nodes of each one that was not folded."""

    def __init__(
        self, model: ModelDefinition, types: Mapping[str, ValueType], parameters: Mapping[str, HostArray]
    ) -> None:
        self.emitted_nodes: dict[NodeDefinition, list[Node]] = {}
        self._model, self._converters = model, collect_converters()
        self._scope = Scope(max(model.opsets[""], MIN_OPSET), dict(types))
        self._scope.set_constants({**model.constants, **parameters})
        self._folder = ConstantFolder(self._scope)
        self._values: dict[str, Value] = {}
        self._fold_failures: dict[str, str] = {}  # Why each value that depends only on constants is not one.
        self._expander = Expander(model, self._scope, self._converters)
        self._consumed_names: set[str] = set()
        self._required_values = set(model.outputs)
        self._blocked_constants: set[str] = set()  # The values that would be constants if no node were rejected.

    def get_value(self, name: str) -> Value:
        """Return the value called `name`. One whose type is unknown is a scalar, since its graph will not run."""
        if name not in self._values:
            shape, dtype = self._scope.types.get(name, ((), "float32"))
            self._values[name] = Value(shape, dtype, self._scope.constants.get(name))
        return self._values[name]

    def add_nodes(self, nodes: Sequence[NodeDefinition]) -> None:
        """Fold, convert, expand or reject each of the sorted `nodes`."""
        for node in reversed(nodes):
            self._consumed_names.update(node.dependencies)
            if node.op not in METADATA_OPS and not self._required_values.isdisjoint(node.outputs):
                self._required_values.update(node.dependencies)
        for node in nodes:
            try:
                self._resolve_node(node)
            except ValueError as error:
                self._invalidate_node(node, str(error))

    def _resolve_node(self, node: NodeDefinition) -> None:
        """Fold, convert, expand or reject a node whose output types can be determined. Otherwise raise ValueError."""
        scope, opset = self._scope, node.opsets[""]
        scope.opset = max(opset, MIN_OPSET)
        schema = find_schema(node.op, scope.opset)
        has_converter = node.op in self._converters
        function = None if schema else self._expander.find_local_function(node)
        if not (schema or function) and (not has_converter or onnx.defs.has(node.op)):
            raise ValueError(_UNSUPPORTED_OPERATOR if "::" in node.op else f"{_UNSUPPORTED_OPERATOR} at opset {opset}")
        is_constant = node.op in METADATA_OPS or all(map(self._is_intended_constant, node.dependencies))
        exclusion_reason = None if has_converter or function else find_exclusion_reason(node.op)
        if exclusion_reason and not (is_constant and is_foldable(node.op)):
            raise ValueError(exclusion_reason)
        if not all(name in scope.types for name in node.input_names):  # A producer has been rejected.
            if is_constant:
                self._blocked_constants.update(node.outputs)
            is_supported = is_constant or has_converter or function or node.op == "If" or has_function_body(schema)
            self._invalidate_node(node, None if is_supported else _UNSUPPORTED_OPERATOR)
        elif node.op == "If":
            self.add_nodes(self._expander.expand_branch(node, self._list_used_outputs(node)))
        elif function:
            self._resolve_call(node, function)
        # ONNX's inference rejects the deprecated GroupNormalization of opsets 18 to 20, which runtimes still run.
        elif schema is None or (schema.deprecated and node.op == "GroupNormalization"):
            self._convert_node(node)
        else:
            self._resolve_standard_node(node, schema)

    def _resolve_call(self, node: NodeDefinition, function: Function) -> None:
        """Convert a call of a local function, or expand it if no converter accepts it."""
        with suppress(ValueError):
            self._convert_node(node)
            return
        self.add_nodes(self._expander.expand_local_function(node, function, self._list_used_outputs(node)))

    def _resolve_standard_node(self, node: NodeDefinition, schema: onnx.defs.OpSchema) -> None:
        scope = self._scope
        if (opset := node.opsets[""]) < MIN_OPSET:
            for new_node in upgrade_node(node, scope, opset):
                self._required_values.update(new_node.outputs)
                self._resolve_node(new_node)
        check_window_attributes(node, scope)
        scope.types |= infer_output_types(node, schema, scope)
        check_shapes(node, scope)
        if self._fold_node(node, schema):
            return
        try:
            self._convert_node(node)
        except ValueError as error:
            reason = str(error)
        else:
            return
        if has_function_body(schema):
            if (body_reason := self._inline_definition(node, schema)) is None:
                return
            reason = body_reason if reason == _UNSUPPORTED_OPERATOR else reason
        if node.outputs[0] not in scope.types or _has_unreliable_inference(node):
            raise ValueError(reason)
        self._reject_node(node, reason)  # It is not reported if only its shape is used.

    def _inline_definition(self, node: NodeDefinition, schema: onnx.defs.OpSchema) -> str | None:
        """Resolve ONNX's function body for `node`. If part of it cannot run, discard it all and return the reason."""
        scope, used_outputs = self._scope, self._list_used_outputs(node)
        inferred_types = {name: scope.types[name] for name in node.outputs if name in scope.types}
        try:
            body = self._expander.expand_definition(node, schema, used_outputs)
        except ValueError as error:
            return str(error)
        outer_nodes, self.emitted_nodes = self.emitted_nodes, {}
        self.add_nodes(body)
        inner_nodes, self.emitted_nodes = self.emitted_nodes, outer_nodes
        live_nodes = [
            each for inner in remove_dead_nodes(list(inner_nodes), used_outputs) for each in inner_nodes[inner]
        ]
        for emitted in live_nodes:
            if isinstance(emitted.operation, Unsupported) and emitted.operation.reason:
                for name in node.outputs:
                    for table in (self._values, scope.constants, scope.types):
                        table.pop(name, None)
                scope.types |= inferred_types
                return f"is defined by a function whose {emitted.label} {emitted.operation.reason}"
        for emitted in live_nodes:
            emitted.name, emitted.label = node.name, node.op
        self.emitted_nodes |= inner_nodes
        return None

    def _list_used_outputs(self, node: NodeDefinition) -> list[str]:
        return [name for name in node.outputs if name in self._consumed_names or name in self._required_values]

    def _is_intended_constant(self, name: str) -> bool:
        return name in self._scope.constants or name in self._blocked_constants or name in self._fold_failures

    def _fold_node(self, node: NodeDefinition, schema: onnx.defs.OpSchema) -> bool:
        """Record the outputs of `node` as constants if they can be computed now, and return whether they were."""
        scope = self._scope
        if node.op in METADATA_OPS:
            scope.set_constants({node.outputs[0]: evaluate_metadata(node, scope)})
            return True
        if node.op == "CastLike" and node.inputs[0] in scope.constants:  # Only the type of its second input matters.
            node.inputs[1] = scope.add_constant(node.name, np.empty(0, scope.types[node.inputs[1]].dtype))
        variable_names = [name for name in node.input_names if name not in scope.constants]
        if variable_names:
            if all(name in self._fold_failures for name in variable_names):
                self._fold_failures |= dict.fromkeys(node.outputs, self._fold_failures[variable_names[0]])
            return False
        if not any(map(self._needs_value, node.outputs)):
            return False
        try:
            scope.set_constants(self._folder.fold_node(node, schema))
        except ValueError as error:
            self._fold_failures |= dict.fromkeys(node.outputs, str(error))
            return False
        if node.op == "DequantizeLinear" and not node.attributes.get("block_size"):
            integers, scale, zero_point = (scope.constants.get(node.get_input(index)) for index in range(3))
            if integers is not None and scale is not None and scale.dtype == np.float32:
                zero_point = np.zeros(1, int) if zero_point is None else zero_point
                quantized = QuantizedData(integers, scale, zero_point, node.attributes.get("axis", 1))
                self.get_value(node.outputs[0]).quantized = quantized
        return True

    def _needs_value(self, name: str) -> bool:
        """Return whether an output depends on the values of `name`, or inference may."""
        types = self._scope.types
        return name in self._required_values or name not in types or prod(types[name].shape) <= MAX_SHAPE_DATA_SIZE

    def _convert_node(self, node: NodeDefinition) -> None:
        """Record the graph nodes and the output values of `node`, or raise ValueError."""
        if node.op not in self._converters:
            failure = self._fold_failures.get(node.outputs[0])
            raise ValueError(
                f"{_UNSUPPORTED_OPERATOR}, and cannot be folded: {failure}" if failure else _UNSUPPORTED_OPERATOR
            )
        scope, domain = self._scope, node.op.rpartition("::")[0]
        if any(scope.types[name].dtype == "object" for name in (*node.inputs, *node.outputs) if name in scope.types):
            raise ValueError("is not supported on strings")
        if domain not in node.opsets:
            raise ValueError(f"needs the model to import an opset of the domain {domain!r}")
        opset = node.opsets[domain] if domain else scope.opset
        inputs = [self.get_value(name) if name else None for name in node.inputs]
        onnx_node = OnnxNode(node.op, node.name, opset, node.attributes, inputs, node.outputs, scope.types)
        results = run_converter(self._converters[node.op], onnx_node)
        for index, name in enumerate(node.outputs[len(results) :], len(results)):
            if name in self._consumed_names or name in self._required_values:
                raise ValueError(f"is supported only if its output at index {index} is unused, got {name!r}")
        outputs = {name: value for name, value in zip(node.outputs, results, strict=False) if name}
        for name, value in outputs.items():
            self._check_output(node, name, value)
        for name, value in outputs.items():
            self._values[name] = value
            scope.types[name] = ValueType(value.shape, value.dtype)
        self.emitted_nodes[node] = onnx_node.emitted_nodes

    def _check_output(self, node: NodeDefinition, name: str, value: Value) -> None:
        if value.host_conversion and name in self._consumed_names:
            raise ValueError(f"can give {name!r} only as an output of the graph")
        if value.host_conversion or name not in self._scope.types:
            return
        shape, dtype = self._scope.types[name]
        if value.dtype != dtype or (value.shape != shape and not _has_unreliable_inference(node)):
            raise ValueError(f"must give {name!r} as {dtype} {shape}, got {value.dtype} {value.shape}")

    def _invalidate_node(self, node: NodeDefinition, reason: str | None) -> None:
        """Reject a node whose output types are unknown. `reason` is None if the cause is another rejected node."""
        node.is_invalid = True
        # Declared types only let `explain` continue past this node: the network will not run.
        for name in node.outputs:
            self._scope.types.pop(name, None)
            if name in self._model.declared_types and node.op not in self._converters and reason:
                self._scope.types[name] = self._model.declared_types[name]
        self._reject_node(node, reason)

    def _reject_node(self, node: NodeDefinition, reason: str | None) -> None:
        inputs = name_values("x", [self.get_value(name) for name in node.dependencies])
        outputs = name_values("y", [self.get_value(name) for name in node.outputs if name])
        self.emitted_nodes[node] = [Node(node.name, node.op, Unsupported(reason), inputs, outputs)]


def _has_unreliable_inference(node: NodeDefinition) -> bool:
    # With ceil_mode, older schemas count a last window that starts past the input. ONNX Runtime does not.
    # Schemas also scale sizes in float64, and ONNX Runtime in float32.
    return bool(node.attributes.get("ceil_mode")) or node.op in ("Resize", "Upsample")
