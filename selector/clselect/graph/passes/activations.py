"""Recognizes GELU, hardswish, SiLU and Mish in decomposed form, whatever the order and grouping of their arithmetic.

Each value that is computed from one value `x` and scalars is expanded to `P(x) + Q(x) * f(R(x))`, with polynomials P, Q
and R, and compared with the activations in that form.
"""

import math
from collections import defaultdict, deque
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
from numpy.polynomial import polynomial

from clselect.core.dataflow import Node, Value
from clselect.graph.ir import Graph, Rewriter
from clselect.ops.elementwise.chain import Argument, Chain, ChainStep, find_chain, make_elementwise
from clselect_runtime.dtypes import DTYPES

_MAX_VISITED_NODES = 32  # For each `x`. It keeps this pass linear.
_MAX_COEFFICIENT_COUNT = 4
_TOLERANCE_FACTOR = 4  # Constants may differ from the exact ones by this multiple of the type's tolerance.
_MIN_SOFTPLUS_THRESHOLD = 20  # From there up, softplus(x) rounds to x in float32.
_TANH_FACTOR = math.sqrt(2 / math.pi)

_Polynomial = tuple[float, ...]
"""The coefficients, from the constant term up."""
_ZERO: _Polynomial = (0.0,)


class _Form(NamedTuple):
    """The expression `addend(x) + factor(x) * function(argument(x))`. Without a function it is `addend(x)`."""

    addend: _Polynomial
    factor: _Polynomial = _ZERO
    function: str = ""
    argument: _Polynomial = _ZERO


# The scalar function, the label in reports, and the form.
_ACTIVATIONS = (
    ("gelu", "Gelu", _Form((0, 0.5), (0, 0.5), "erf", (0, math.sqrt(0.5)))),
    ("gelu_tanh", "Gelu", _Form((0, 0.5), (0, 0.5), "tanh", (0, _TANH_FACTOR, 0, _TANH_FACTOR * 0.044715))),
    ("hardswish", "HardSwish", _Form(_ZERO, (0, 1), "unit_clamp", (0.5, 1 / 6))),
    ("silu", "Swish", _Form(_ZERO, (0, 1), "sigmoid", (0, 1))),
    ("mish", "Mish", _Form(_ZERO, (0, 1), "tanh_softplus", (0, 1))),
)


def recognize_activations(graph: Graph) -> None:
    """Replace each decomposed activation with one step, so that its input can have a single consumer."""
    chains = {node: chain for node in graph.nodes if (chain := find_chain(node))}
    consumers: dict[Value, list[Node]] = defaultdict(list)
    for node, chain in chains.items():
        for value in dict.fromkeys(chain.list_values()):
            consumers[value].append(node)
    rewriter = Rewriter(graph)
    for x, x_consumers in consumers.items():
        if x.data is not None or len(x_consumers) < 2 or not DTYPES[x.dtype].is_float:
            continue
        for node, form in _expand_descendants(x, chains, consumers):
            if match := _match_activation(form, _TOLERANCE_FACTOR * DTYPES[x.dtype].tolerance):
                node.label, steps = match
                rewriter.replace_operation(node, *make_elementwise(Chain(x, steps)))
    rewriter.commit()


def _expand_descendants(
    x: Value, chains: Mapping[Node, Chain], consumers: Mapping[Value, list[Node]]
) -> Iterator[tuple[Node, _Form]]:
    """Yield the nearest nodes whose result is a function of `x` that a form can express, with that form."""
    forms = {x: _Form((0, 1))}
    dtypes = {x.dtype} if x.dtype == "float64" else {x.dtype, "bool"}
    queue = deque(consumers[x])
    for _ in range(_MAX_VISITED_NODES):
        if not queue:
            return
        node = queue.popleft()
        if node.result in forms or node.result.shape != x.shape or node.result.dtype not in dtypes:
            continue
        with np.errstate(all="ignore"):
            form = _expand_chain(chains[node], forms)
        if form:
            forms[node.result] = form
            queue.extend(consumers.get(node.result, ()))
            yield node, form


def _expand_chain(chain: Chain, forms: Mapping[Value, _Form]) -> _Form | None:
    def find_form(argument: Argument) -> _Form | None:
        if not isinstance(argument, Value):
            return _Form((argument,))
        if argument.data is not None and argument.data.size == 1:
            return _Form((float(argument.data.item()),))
        return forms.get(argument)

    form = find_form(chain.source)
    for step in chain.steps:
        arguments = [each for each in map(find_form, step.arguments) if each]
        if form is None or len(arguments) < len(step.arguments):
            return None
        form = _apply_function(step.function, form, arguments)
    return form


def _apply_function(function: str, form: _Form, arguments: list[_Form]) -> _Form | None:
    """Return the form of a scalar function's result, or None if it has none."""
    numbers = [each.addend[0] for each in arguments if not each.function and len(each.addend) == 1]
    match function, numbers:
        case "add", _:
            return _add_forms(form, arguments[0])
        case "multiply", _:
            return _multiply_forms(form, arguments[0])
        case "multiply_add", _:
            return _add_forms(_multiply_forms(form, arguments[0]), arguments[1])
        case "divide", [divisor] if divisor:
            return _multiply_forms(form, _Form((1 / divisor,)))
        case "square", _:
            return _multiply_forms(form, form)
        case "cube", _:
            return _multiply_forms(_multiply_forms(form, form), form)
        case "tanh", _ if form[:3] == (_ZERO, (1,), "softplus"):
            return form._replace(function="tanh_softplus")
        case "erf" | "tanh" | "sigmoid" | "softplus", _ if not form.function:
            return _Form(_ZERO, (1,), function, form.addend)
        # PyTorch's softplus is `x if x > threshold else softplus(x)`.
        case "greater", [threshold] if not form.function and threshold >= _MIN_SOFTPLUS_THRESHOLD:
            return _Form(_ZERO, (1,), "is_large", form.addend)
        case "keep_where", _ if not form.function:
            expected = [_Form(_ZERO, (1,), name, form.addend) for name in ("is_large", "softplus")]
            return arguments[1] if arguments == expected else None
        case "clamp", [0, high] if not form.function and 0 < high < math.inf:
            return _Form(_ZERO, (high,), "unit_clamp", tuple(each / high for each in form.addend))
    return None


def _add_forms(left: _Form | None, right: _Form) -> _Form | None:
    if left is None or (left.function and right.function):
        return None
    result = left if left.function else right
    return result._replace(addend=tuple(polynomial.polyadd(left.addend, right.addend)))


def _multiply_forms(left: _Form | None, right: _Form) -> _Form | None:
    if left is None or (left.function and right.function):
        return None
    result, plain = (left, right) if left.function else (right, left)
    addend, factor = (tuple(polynomial.polymul(each, plain.addend).tolist()) for each in (result.addend, result.factor))
    if max(len(addend), len(factor)) > _MAX_COEFFICIENT_COUNT:
        return None
    return result._replace(addend=addend, factor=factor)


def _match_activation(form: _Form, tolerance: float) -> tuple[str, tuple[ChainStep, ...]] | None:
    """Return the label and the steps of the activation that `form` is a multiple of, or None."""

    def is_close(actual: _Polynomial, expected: _Polynomial, multiplier: float = 1) -> bool:
        pairs = zip(actual, expected, strict=False)
        return len(actual) == len(expected) and all(
            math.isclose(a, b * multiplier, rel_tol=tolerance) for a, b in pairs
        )

    if len(form.factor) != 2 or not np.isfinite([*form.factor, *form.argument]).all():
        return None
    for function, label, expected in _ACTIVATIONS:
        multiplier = form.factor[1] / expected.factor[1]
        has_same_terms = is_close(form.addend, expected.addend, multiplier) and form.factor[0] == 0
        if form.function != expected.function or not has_same_terms:
            continue
        scaling = () if math.isclose(multiplier, 1, rel_tol=tolerance) else (ChainStep("multiply", (multiplier,)),)
        if is_close(form.argument, expected.argument):
            return label, (ChainStep(function), *scaling)
        if function == "silu" and len(form.argument) == 2 and form.argument[0] == 0:
            return label, (ChainStep("swish", (form.argument[1],)), *scaling)
    return None
