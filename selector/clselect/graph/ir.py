"""Graph, and the index that passes rewrite it through. Its nodes and values are in `clselect.core.dataflow`."""

from collections import Counter, defaultdict
from dataclasses import dataclass

from clselect.core.dataflow import Node, Operation, Unsupported, Value


@dataclass
class Graph:
    """A network for fixed input shapes. `nodes` are in topological order, and passes modify them in place."""

    nodes: list[Node]
    inputs: dict[str, Value]
    outputs: list[Value]
    output_names: list[str]


class Rewriter:
    """An index of each value's producer and consumers, which stays valid through edits. Call `commit` after them."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._outputs = set(graph.outputs)
        self._positions = {node: position for position, node in enumerate(graph.nodes)}
        self._producers = {value: node for node in graph.nodes for value in node.outputs.values()}
        self._use_counts: dict[Value, Counter[Node]] = defaultdict(Counter)
        for node in graph.nodes:
            self._add_uses(node)

    def is_live(self, node: Node) -> bool:
        """Return whether `node` has not been fused into another."""
        return node in self._positions

    def find_producer(self, value: Value) -> Node | None:
        """Return the node that writes `value`, or None for an input or a constant."""
        return self._producers.get(value)

    def find_only_consumer(self, node: Node) -> Node | None:
        """Return the consumer of `node`, if it has a single output with a single use."""
        if len(node.outputs) != 1 or node.result in self._outputs:
            return None
        use_counts = self._use_counts[node.result]
        if len(use_counts) != 1:
            return None
        ((consumer, use_count),) = use_counts.items()
        return consumer if use_count == 1 else None

    def replace_operation(self, node: Node, operation: Operation, inputs: dict[str, Value]) -> None:
        """Give `node` another operation and inputs."""
        self._remove_uses(node)
        node.operation, node.inputs = operation, inputs
        self._add_uses(node)

    def fuse_consumer(self, node: Node, consumer: Node) -> None:
        """Remove `consumer`, whose work `node` now does. `node` takes over its result and its position."""
        self._remove_uses(consumer)
        node.outputs = dict.fromkeys(node.outputs, consumer.result)
        if (consumer.name, consumer.label) != (node.name, node.label):
            node.fused += (consumer.label,)
        node.fused += consumer.fused
        self._producers[node.result] = node
        self._positions[node] = self._positions.pop(consumer)

    def commit(self) -> None:
        """Store the nodes in their new order, without those that no output or unsupported node depends on."""
        required = set(self._outputs)
        live_nodes = []
        for node in sorted(self._positions, key=self._positions.__getitem__, reverse=True):
            if isinstance(node.operation, Unsupported) or not required.isdisjoint(node.outputs.values()):
                required.update(node.inputs.values())
                live_nodes.append(node)
        self._graph.nodes = live_nodes[::-1]

    def _add_uses(self, node: Node) -> None:
        for value in node.inputs.values():
            if value.data is None:  # The index must not keep replaced weights alive.
                self._use_counts[value][node] += 1

    def _remove_uses(self, node: Node) -> None:
        for value in node.inputs.values():
            if value.data is None:
                self._use_counts[value].pop(node, None)
