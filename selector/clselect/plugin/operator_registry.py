"""The registered operators."""

from clselect.core.layer import Layer
from clselect.core.operator import Operator
from clselect.plugin.hookspecs import PROJECT
from clselect.plugin.registry import Registry
from clselect_runtime.errors import PluginError

_builtin_operators: list[Operator] = []


def _require_operator(operator: object, package: str | None = None) -> Operator:
    if not isinstance(operator, Operator):
        raise PluginError(f"operator must be a clselect.Operator, got {operator!r}")
    if package == PROJECT:
        _builtin_operators.append(operator)
    return operator


OPERATOR_REGISTRY = Registry("operator", "clselect.operators", _require_operator)


def register_operator(operator: Operator) -> None:
    """Add an operator, replacing any of the same name. Register it before its kernels.

    Args:
        operator: The operator.

    Raises:
        PluginError: If `operator` is not an Operator.
    """
    OPERATOR_REGISTRY.add_item(_require_operator(operator))


def unregister_operator(op: str) -> None:
    """Remove the operator named `op`. Existing plans keep working, and its kernels stay registered.

    Args:
        op: The operator's name, such as "conv".

    Raises:
        ValueError: If there is no such operator.
    """
    OPERATOR_REGISTRY.remove_item(op)


def list_operators() -> list[Operator]:
    """Return every registered operator, sorted by name."""
    return list(OPERATOR_REGISTRY.get_snapshot().items.values())


def is_builtin_operator(operator: Operator) -> bool:
    """Return whether `operator` comes from one of clselect's own entry points."""
    return any(operator is builtin for builtin in _builtin_operators)


def get_operator(op: str) -> Operator:
    """Return the operator named `op`, or raise ValueError."""
    return OPERATOR_REGISTRY.get_item(op)


def require_layer(layer: object) -> Layer:
    """Return `layer` if it is a Layer of a registered operator, and raise TypeError or ValueError otherwise."""
    if not isinstance(layer, Layer):
        raise TypeError(f"layer must be a layer, such as clselect.Conv(...), got {type(layer).__name__}")
    get_operator(layer.op)
    return layer
