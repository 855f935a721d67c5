"""Runs a captured graph in PyTorch on copies of its inputs, to find its results, side effects and aliases."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

_DATA_DEPENDENT_OPERATORS = ("aten::_assert_async", "aten::_linalg_check_errors")


class UnsupportedGraphError(Exception):
    """A graph must run in PyTorch. The message is the cause."""


class GraphBehavior(NamedTuple):
    """What a graph did on one call.

    Attributes:
        arguments: The copies of the arguments, after the call.
        outputs: The graph's outputs.
        mutated_indices: The indices of the arguments that the graph wrote to.
        uses_half_precision: Whether an operator received a float16 or bfloat16 tensor.
    """

    arguments: list[Any]
    outputs: list[Any]
    mutated_indices: list[int]
    uses_half_precision: bool


def get_storage_id(tensor: Tensor) -> int:
    """Return the address of the C++ storage object. A Python wrapper is created lazily, so its `id` is not stable."""
    return tensor.untyped_storage()._cdata


def copy_argument(value: Any) -> Any:
    """Return a tensor's copy, with equal strides in a storage of its own, or any other value as it is."""
    if not isinstance(value, Tensor):
        return value
    last_index = sum((size - 1) * stride for size, stride in zip(value.shape, value.stride(), strict=True))
    elements = value.detach().as_strided((last_index + 1 if value.numel() else 0,), (1,))
    return elements.clone().as_strided(value.shape, value.stride()).detach()


def probe_graph(graph: Callable[..., Sequence[Any]], arguments: Sequence[Any]) -> GraphBehavior:
    """Run `graph` without changing `arguments` or the state of the random number generator.

    Raises:
        UnsupportedGraphError: If an inference network cannot reproduce what the graph does.
    """
    is_grad_enabled, observer = torch.is_grad_enabled(), _OperatorObserver()
    # Outside inference mode, the observer sees the operators that composite ones, such as dropout, dispatch to.
    with torch.inference_mode(False), torch.set_grad_enabled(is_grad_enabled), torch.random.fork_rng(devices=[]):
        copies = [copy_argument(value) for value in arguments]
        tensors = {index: value for index, value in enumerate(copies) if isinstance(value, Tensor)}
        for index, tensor in tensors.items():
            if arguments[index].requires_grad:  # A copy that is not a leaf accepts in-place operators.
                with torch.enable_grad():
                    tensor.add_(torch.zeros((), dtype=tensor.dtype, requires_grad=True))
        layouts = [_get_layout(tensor) for tensor in tensors.values()]
        histories = [(tensor, tensor.grad_fn) for tensor in tensors.values()]
        global_state = torch._C._dynamo.guards.GlobalStateGuard()
        with observer:
            outputs = list(graph(*copies))
        if not global_state.check():
            raise UnsupportedGraphError(f"it changes a global mode: {global_state.reason().strip()}")
    mutated_indices = [index for index, each in tensors.items() if get_storage_id(each) in observer.written_storages]
    extends_history = any(tensor.grad_fn is not history for tensor, history in histories)
    if extends_history or any(isinstance(value, Tensor) and value.requires_grad for value in outputs):
        raise UnsupportedGraphError(
            "it needs gradients; call it under torch.no_grad(), or train with clselect.torch.convert_module"
        )
    if observer.causes:
        raise UnsupportedGraphError(observer.causes[0])
    if layouts != [_get_layout(tensor) for tensor in tensors.values()]:
        raise UnsupportedGraphError("it changes the shape, the strides or the storage of an input")
    return GraphBehavior(copies, outputs, mutated_indices, observer.uses_half_precision)


def _get_layout(tensor: Tensor) -> tuple[object, ...]:
    return tensor.shape, tensor.stride(), tensor.data_ptr()


class _OperatorObserver(TorchDispatchMode):
    """Records the storages that operators write to, and the reason for each operator that a network cannot run."""

    supports_higher_order_operators = True

    def __init__(self) -> None:
        super().__init__()
        self.causes: list[str] = []
        self.written_storages: set[int] = set()
        self.uses_half_precision = False

    def __torch_dispatch__(
        self, operator: Any, types: object, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if isinstance(operator, torch._ops.HigherOrderOperator):
            self.causes.append(f"it has the higher-order operator {operator.name()}")
            return operator(*args, **kwargs)
        parameters = operator._schema.arguments
        values = {parameter.name: value for parameter, value in zip(parameters, args, strict=False)} | kwargs
        for parameter in parameters:
            if parameter.is_write:
                written = [each for each in tree_leaves(values.get(parameter.name)) if isinstance(each, Tensor)]
                self.written_storages.update(map(get_storage_id, written))
        if any(isinstance(each, Tensor) and each.dtype in (torch.float16, torch.bfloat16) for each in args):
            self.uses_half_precision = True
        if cause := _find_unsupported_cause(operator, values):
            self.causes.append(cause)
        return operator(*args, **kwargs)


def _find_unsupported_cause(operator: Any, values: dict[str, Any]) -> str | None:
    name = operator._schema.name
    is_attention_without_dropout = "attention" in name and not values.get("dropout_p")
    if torch.Tag.nondeterministic_seeded in operator.tags and not is_attention_without_dropout:
        return f"{name} generates random numbers, as dropout does in training mode"
    if "batch_norm" in name and values.get("training") and values.get("running_mean") is not None:
        return f"{name} updates its statistics, as batch normalization does in training mode"
    if values.get("divisor_override") is not None:
        return f"the ONNX exporter ignores the divisor_override of {name}"
    if torch.Tag.data_dependent_output in operator.tags or name in _DATA_DEPENDENT_OPERATORS:
        return f"{name} reads the values of a tensor on the host"
    return None
