"""Replaces the consecutive slices of a value in a concatenation with that value, which is then written in place."""

from clselect.core.dataflow import AxisView, Concatenation, Value, name_values
from clselect.graph.ir import Graph, Rewriter


def merge_concatenated_slices(graph: Graph) -> None:
    """Merge each run of a concatenation's inputs that are all the parts of one value, in order."""
    rewriter = Rewriter(graph)
    for node in graph.nodes:
        if isinstance(node.operation, Concatenation):
            inputs = _merge_slices(rewriter, list(node.inputs.values()), node.operation.axis)
            rewriter.replace_operation(node, node.operation, name_values("x", inputs))
    rewriter.commit()


def _merge_slices(rewriter: Rewriter, values: list[Value], axis: int) -> list[Value]:
    merged: list[Value] = []
    run_source: Value | None = None
    run_index, run_stop = 0, 0  # `merged[run_index:]` is `run_source[:run_stop]` along `axis`.
    for value in values:
        source, start = _find_slice(rewriter, value, axis)
        if start == 0:
            run_source, run_index, run_stop = source, len(merged), 0
        elif source is not run_source or start != run_stop:
            run_source = None
        merged.append(value)
        run_stop += value.shape[axis]
        if run_source and run_stop == run_source.shape[axis]:
            merged[run_index:] = [run_source]
    return merged


def _find_slice(rewriter: Rewriter, value: Value, axis: int) -> tuple[Value, int]:
    """Return the source and the start of `value` if it is a unit-step slice along only `axis`, and else (value, 0)."""
    producer = rewriter.find_producer(value)
    if producer and isinstance(view := producer.operation, AxisView):
        source, rank = producer.inputs["x"], len(value.shape)
        keeps_axes = view.axes == tuple(range(rank)) and view.steps == (1,) * rank and len(source.shape) == rank
        if keeps_axes and all(source.shape[index] == value.shape[index] for index in range(rank) if index != axis):
            return source, view.starts[axis]
    return value, 0
