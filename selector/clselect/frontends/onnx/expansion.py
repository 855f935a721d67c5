"""Replaces a node with a body: the selected branch of an If, a model's local function, or ONNX's definition."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from itertools import count
from typing import Any

import numpy as np
import onnx

from clselect.frontends.onnx.definitions import (
    AttributeReference,
    Body,
    Function,
    ModelDefinition,
    NodeDefinition,
    Scope,
)
from clselect.frontends.onnx.inference import make_node_proto, make_type_proto
from clselect.frontends.onnx.reading import parse_function
from clselect.frontends.onnx.topology import remove_dead_nodes

MAX_EXPANDED_NODE_COUNT = 2**16
"""The limit on the nodes that the calls of a model's local functions expand to, in total."""
MAX_NESTING_DEPTH = 64


def has_function_body(schema: onnx.defs.OpSchema | None) -> bool:
    """Return whether ONNX defines the operator of `schema` in terms of other operators."""
    return schema is not None and bool(_list_body_versions(schema))


class Expander:
    """Instantiates the bodies of one graph's nodes. Every method raises ValueError with the reason for a rejection.

    Args:
        model: The model.
        scope: The scope that receives the constants of each body.
        converted_ops: The operators that have a converter, and so are not counted as calls.
    """

    def __init__(self, model: ModelDefinition, scope: Scope, converted_ops: Collection[str]) -> None:
        self._model, self._scope, self._converted_ops = model, scope, converted_ops
        self._instance_numbers = count()
        self._node_counts: dict[Function, int] = {}
        self._remaining_node_count = MAX_EXPANDED_NODE_COUNT
        self._model_failure: str | None = None
        # The whole model is counted before the first expansion, so an exponential call tree costs linear time.
        try:
            self._remaining_node_count -= self._count_nodes(model.nodes, ())
        except ValueError as error:
            self._model_failure = str(error)

    def find_local_function(self, node: NodeDefinition) -> Function | None:
        """Return the model's function that `node` calls, or None."""
        return self._model.functions.get((node.op, node.overload))

    def expand_branch(self, node: NodeDefinition, used_outputs: Collection[str]) -> list[NodeDefinition]:
        """Return the nodes that compute `used_outputs` in the branch that the constant condition of an If selects."""
        if (condition := self._scope.constants.get(node.get_input(0))) is None:
            raise ValueError("is supported only with a condition that is computed from constants and shapes")
        if condition.size != 1 or condition.dtype != np.bool_:
            raise ValueError(f"needs a condition of one bool, got {condition.dtype} {condition.shape}")
        name = "then_branch" if condition.item() else "else_branch"
        branch = node.attributes.get(name)
        if not isinstance(branch, Body) or branch.inputs or len(branch.outputs) != len(node.outputs):
            raise ValueError(f"needs {name} to be a graph with no inputs and {len(node.outputs)} outputs")
        return self._instantiate_body(node, branch, node.captures, used_outputs)

    def expand_local_function(
        self, node: NodeDefinition, function: Function, used_outputs: Collection[str]
    ) -> list[NodeDefinition]:
        """Return the nodes that compute `used_outputs` in a function of the model."""
        if self._model_failure:
            raise ValueError(self._model_failure)
        if node.op in self._converted_ops:  # Its converter has rejected it, which the total does not anticipate.
            self._remaining_node_count -= self._count_function_nodes(function, ())
        if self._remaining_node_count < 0:
            raise ValueError(f"is in a model whose functions expand to more than {MAX_EXPANDED_NODE_COUNT} nodes")
        return self._expand_call(node, function, used_outputs)

    def expand_definition(
        self, node: NodeDefinition, schema: onnx.defs.OpSchema, used_outputs: Collection[str]
    ) -> list[NodeDefinition]:
        """Return the nodes that compute `used_outputs` in ONNX's definition of an operator that has one."""
        versions = _list_body_versions(schema)
        # Some older operators have a body only at a later opset, which its nodes then follow.
        version = max((each for each in versions if each <= self._scope.opset), default=min(versions))
        defaults = {name: each.default_value for name, each in schema.attributes.items() if each.default_value.type}
        if version in schema.function_opset_versions:  # type: ignore[attr-defined]
            data = schema.get_function_with_opset_version(version)  # type: ignore[attr-defined]
        else:
            types = [make_type_proto(self._scope.types[name]) if name else onnx.TypeProto() for name in node.inputs]
            try:
                data = schema.get_context_dependent_function_with_opset_version(  # type: ignore[attr-defined]
                    version,
                    make_node_proto(node, schema).SerializeToString(),
                    [each.SerializeToString() for each in types],
                )
            except (RuntimeError, IndexError, onnx.shape_inference.InferenceError) as error:
                raise ValueError(f"is invalid: {' '.join(str(error).split())}") from None
        if not data:
            raise ValueError("has inputs or attributes for which ONNX defines no function body")
        proto = onnx.FunctionProto.FromString(data)
        proto.attribute_proto.extend(defaults.values())
        # A body declares every output of the schema, but need not compute those that the node omits.
        output_pairs = [(inner, outer) for inner, outer in zip(proto.output, node.outputs, strict=False) if outer]
        proto.output[:] = [inner for inner, _ in output_pairs]
        call = replace(node, outputs=[outer for _, outer in output_pairs])
        return self._expand_call(call, parse_function(proto, None), used_outputs)

    def _expand_call(
        self, node: NodeDefinition, function: Function, used_outputs: Collection[str]
    ) -> list[NodeDefinition]:
        body = function.body
        if any(node.inputs[len(body.inputs) :]) or any(node.outputs[len(body.outputs) :]):
            raise ValueError(
                f"calls a function of {len(body.inputs)} inputs and {len(body.outputs)} outputs, "
                f"got {len(node.inputs)} and {len(node.outputs)}"
            )
        arguments = {name: node.get_input(index) for index, name in enumerate(body.inputs)}
        caller = replace(
            node, opsets={**node.opsets, **function.opsets}, caller_attributes=function.defaults | node.attributes
        )
        return self._instantiate_body(caller, body, arguments, used_outputs)

    def _instantiate_body(
        self, caller: NodeDefinition, body: Body, arguments: Mapping[str, str], used_outputs: Collection[str]
    ) -> list[NodeDefinition]:
        """Return copies of the live nodes of `body`, which read the values in `arguments` and write the caller's."""
        if caller.depth >= MAX_NESTING_DEPTH:
            raise ValueError(f"has functions or branches that are nested over {MAX_NESTING_DEPTH} deep")
        suffix = f"\0instance {next(self._instance_numbers)}"
        computed_names = {name for node in body.nodes for name in node.outputs if name}
        names = {"": "", **arguments} | {name: name + suffix for name in (*computed_names, *body.constants)}
        aliases = []
        for inner_name, outer_name in zip(body.outputs, caller.outputs, strict=False):
            if outer_name and inner_name in computed_names:
                computed_names.remove(inner_name)
                names[inner_name] = outer_name
            elif outer_name:
                aliases.append((inner_name, outer_name))
        self._scope.set_constants({names[name]: array for name, array in body.constants.items()})
        nodes = [
            replace(
                node,
                name=f"{caller.name}/{node.name}",
                inputs=[names[name] for name in node.inputs],
                outputs=[names[name] for name in node.outputs],
                attributes=_resolve_references(node.attributes, caller.caller_attributes),
                captures={name: names[name] for name in node.captures},
            )
            for node in body.nodes
        ]
        nodes += [NodeDefinition("Identity", caller.name, [names[inner]], [outer], {}) for inner, outer in aliases]
        for node in nodes:
            node.opsets, node.caller_attributes, node.depth = caller.opsets, caller.caller_attributes, caller.depth + 1
        return remove_dead_nodes(nodes, used_outputs)

    def _count_nodes(self, nodes: Iterable[NodeDefinition], enclosing: tuple[Function | Body, ...]) -> int:
        """Return the number of nodes that the calls among `nodes`, and in their branches, expand to."""
        if len(enclosing) > MAX_NESTING_DEPTH:
            raise ValueError(f"is in a model whose functions and branches are nested over {MAX_NESTING_DEPTH} deep")
        node_count = 0
        for node in nodes:
            if (function := self.find_local_function(node)) and node.op not in self._converted_ops:
                node_count += self._count_function_nodes(function, enclosing)
            for branch in node.attributes.values():
                if isinstance(branch, Body):
                    node_count += _get_body_size(branch) + self._count_nodes(branch.nodes, (*enclosing, branch))
        return node_count

    def _count_function_nodes(self, function: Function, enclosing: tuple[Function | Body, ...]) -> int:
        if function in enclosing:
            raise ValueError(f"is in a model whose function {function.name!r} is recursive")
        if function not in self._node_counts:
            nested_count = self._count_nodes(function.body.nodes, (*enclosing, function))
            self._node_counts[function] = _get_body_size(function.body) + nested_count
        return self._node_counts[function]


def _get_body_size(body: Body) -> int:
    return len(body.nodes) + len(body.constants)


def _list_body_versions(schema: onnx.defs.OpSchema) -> list[int]:
    return [*schema.function_opset_versions, *schema.context_dependent_function_opset_versions]  # type: ignore[attr-defined]


def _resolve_references(attributes: Mapping[str, Any], caller_attributes: Mapping[str, Any]) -> dict[str, Any]:
    """Return `attributes` with each reference replaced by the caller's value, or omitted if the caller has none."""
    resolved = {}
    for name, value in attributes.items():
        if not isinstance(value, AttributeReference):
            resolved[name] = value
        elif value.name in caller_attributes:
            resolved[name] = caller_attributes[value.name]
    return resolved
