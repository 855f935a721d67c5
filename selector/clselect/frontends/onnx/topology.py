"""Topological sorting and dead-node elimination, in linear time and without recursion."""

from collections.abc import Collection, Iterable, Sequence

from clselect.frontends.onnx.definitions import NodeDefinition


def sort_nodes(
    nodes: Sequence[NodeDefinition], sources: Collection[str], outputs: Iterable[str]
) -> list[NodeDefinition]:
    """Return `nodes` with every producer before its consumers. An order that is already topological is preserved.

    `sources` is the set of names that are defined without a node: the inputs and the initializers.

    Raises:
        ValueError: A name is undefined or is defined twice, or the graph has a cycle.
    """
    producers = _index_producers(nodes, sources)
    for name in outputs:
        if name not in producers and name not in sources:
            raise ValueError(f"the graph output {name!r} is not defined by any node, input or initializer")
    ordered: dict[NodeDefinition, None] = {}
    visited: set[NodeDefinition] = set()
    for root in nodes:
        if root in visited:
            continue
        visited.add(root)
        stack = [(root, iter(root.dependencies))]
        while stack:
            node, pending_inputs = stack[-1]
            name = next(pending_inputs, "")
            if not name:
                ordered[node] = None
                stack.pop()
            elif name in sources:
                continue
            elif name not in producers:
                raise ValueError(f"node {node.name!r} reads {name!r}, which no node, input or initializer defines")
            elif (producer := producers[name]) not in visited:
                visited.add(producer)
                stack.append((producer, iter(producer.dependencies)))
            elif producer not in ordered:
                raise ValueError(f"the graph must be acyclic, but has a cycle through the value {name!r}")
    return list(ordered)


def remove_dead_nodes(nodes: Sequence[NodeDefinition], outputs: Iterable[str]) -> list[NodeDefinition]:
    """Return the sorted `nodes` that `outputs` depend on, and the invalid ones."""
    required = set(outputs)
    live_nodes = []
    for node in reversed(nodes):
        if node.is_invalid or not required.isdisjoint(node.outputs):
            required.update(node.dependencies)
            live_nodes.append(node)
    return live_nodes[::-1]


def _index_producers(nodes: Sequence[NodeDefinition], sources: Collection[str]) -> dict[str, NodeDefinition]:
    producers = {}
    for node in nodes:
        for name in filter(None, node.outputs):
            if name in producers or name in sources:
                raise ValueError(f"each value must be defined once, but node {node.name!r} redefines {name!r}")
            producers[name] = node
    return producers
