"""The converter of Einsum, which becomes views and one matrix product for each pair of operands."""

from collections import Counter
from collections.abc import Collection, Sequence
from math import prod
from typing import NamedTuple

import numpy as np

from clselect.core.dataflow import Value, make_constant
from clselect.core.onnx_node import OnnxNode
from clselect.ops.gemm import Gemm


class _Term(NamedTuple):
    """A value with a label for each axis: a letter, or for the axes of an ellipsis a negative index as text."""

    value: Value
    labels: list[str]

    def get_sizes(self, labels: Sequence[str]) -> list[int]:
        """Return the size of the axis of each of `labels`."""
        return [self.value.shape[self.labels.index(label)] for label in labels]


def convert_einsum(node: OnnxNode) -> Value:
    """Convert Einsum. Operands are multiplied from left to right, and each axis is summed as early as possible."""
    operands, output_labels = _parse_equation(node)
    terms = [_take_diagonals(node, operand) for operand in operands]
    result = terms[0]
    for index, term in enumerate(terms[1:], 1):
        kept_labels = {*output_labels, *(label for later in terms[index + 1 :] for label in later.labels)}
        left = _sum_other_axes(node, result, {*kept_labels, *term.labels})
        right = _sum_other_axes(node, term, {*kept_labels, *result.labels})
        result = _multiply_terms(node, left, right, kept_labels)
    return _order_axes(node, _sum_other_axes(node, result, output_labels), output_labels)


def _parse_equation(node: OnnxNode) -> tuple[list[_Term], list[str]]:
    """Return the inputs with their labels, and the labels of the output."""
    subscripts, arrow, output = node.attributes["equation"].replace(" ", "").partition("->")
    terms = []
    for index, text in enumerate(subscripts.split(",")):
        value = node.get_input(index)
        terms.append(_Term(value, _expand_ellipsis(text, len(value.shape))))
    if not arrow:
        counts = Counter(filter(str.isalpha, subscripts))
        output = "..." + "".join(sorted(label for label, count in counts.items() if count == 1))
    return terms, _expand_ellipsis(output, len(node.get_output_type().shape))


def _expand_ellipsis(text: str, rank: int) -> list[str]:
    leading, ellipsis, trailing = text.partition("...")
    ellipsis_rank = rank - len(leading) - len(trailing) if ellipsis else 0
    labels = [*leading, *map(str, range(-ellipsis_rank, 0)), *trailing]
    if len(labels) != rank:
        raise ValueError(f"needs subscripts for {rank} axes, got {text!r}")
    return labels


def _order_axes(node: OnnxNode, term: _Term, labels: Sequence[str]) -> Value:
    """Return the value with its axes in the order of `labels`."""
    if list(labels) == term.labels:
        return term.value
    axes = sorted(range(len(labels)), key=lambda axis: labels.index(term.labels[axis]))
    if term.value.data is not None:  # A plan holds and packs only constants, and not views of them.
        return make_constant(term.value.data.transpose(axes))
    return node.transpose(term.value, axes)


def _take_diagonals(node: OnnxNode, term: _Term) -> _Term:
    """Return `term` with one axis for each label."""
    for label, count in Counter(term.labels).items():
        if count > 1:
            other_labels, (size,) = [other for other in term.labels if other != label], term.get_sizes([label])
            ordered = _order_axes(node, term, other_labels + [label] * count)
            flat = node.reshape(ordered, (*ordered.shape[: len(other_labels)], size**count))
            step = sum(size**power for power in range(count))
            term = _Term(node.slice_axes(flat, {-1: slice(None, None, step)}), [*other_labels, label])
    return term


def _sum_other_axes(node: OnnxNode, term: _Term, kept_labels: Collection[str]) -> _Term:
    """Return `term` summed over the axes that are not in `kept_labels`."""
    if not (labels := [label for label in term.labels if label not in kept_labels]):
        return term
    ones = make_constant(np.broadcast_to(np.ones((), term.value.dtype), term.get_sizes(labels)))
    return _multiply_terms(node, term, _Term(ones, labels), kept_labels)


def _multiply_terms(node: OnnxNode, left: _Term, right: _Term, kept_labels: Collection[str]) -> _Term:
    """Return the product of two terms, summed over their shared axes that are not in `kept_labels`."""
    batch = [label for label in left.labels if label in right.labels and label in kept_labels]
    summed = [label for label in left.labels if label in right.labels and label not in kept_labels]
    rows = [label for label in left.labels if label not in right.labels]
    columns = [label for label in right.labels if label not in left.labels]
    summed_shape = np.broadcast_shapes(left.get_sizes(summed), right.get_sizes(summed))

    def make_matrices(term: _Term, free_labels: list[str]) -> Value:
        value = _order_axes(node, term, batch + free_labels + summed)
        batch_shape, free_shape = term.get_sizes(batch), term.get_sizes(free_labels)
        if value.shape != (full_shape := (*batch_shape, *free_shape, *summed_shape)):
            value = node.broadcast(value, full_shape)
        return node.reshape(value, (*batch_shape, prod(free_shape), prod(summed_shape)))

    a, b = make_matrices(left, rows), make_matrices(right, columns)
    product = node.add_layer(Gemm(a=a.spec, b=b.spec, trans_b=True), a, b)
    shape = (*product.shape[:-2], *left.get_sizes(rows), *right.get_sizes(columns))
    return _Term(node.reshape(product, shape), batch + rows + columns)
