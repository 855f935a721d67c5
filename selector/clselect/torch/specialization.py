"""Specialization: a captured graph as one network, for fixed input shapes and non-tensor arguments."""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, fx

from clselect.torch.export import export_graph
from clselect.torch.networks import BackendOptions, NetworkCache
from clselect.torch.probe import GraphBehavior, UnsupportedGraphError, get_storage_id, probe_graph
from clselect.torch.tensors import view_as_array
from clselect_runtime.errors import NoKernelError
from clselect_runtime.type_aliases import HostArray

# The relative errors above which a network's first result is a mistranslation, and not rounding.
_EXACT_TOLERANCE = 1e-3
_REDUCED_PRECISION_TOLERANCE = 1e-1


class _OutputView(NamedTuple):
    """The memory of an output in eager mode. Outputs with the same `storage_id` alias each other.

    Attributes:
        argument_index: The argument whose storage it is a view of, or None if the network computes it.
        offset: Its offset in elements, from the start of that argument or of the storage.
    """

    argument_index: int | None
    storage_id: int
    storage_bytes: int
    dtype: torch.dtype
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


class Specialization:
    """A network that reproduces a graph's values, strides, aliases and input mutations.

    Args:
        graph: The graph.
        arguments: The arguments of a call, which are not modified.
        weight_indices: The indices of the arguments that are parameters or buffers of a module.
        options: The backend's options.

    Raises:
        UnsupportedGraphError: If the graph must run in PyTorch.
    """

    def __init__(
        self, graph: fx.GraphModule, arguments: Sequence[Any], weight_indices: Collection[int], options: BackendOptions
    ) -> None:
        behavior = probe_graph(graph, arguments)
        self._mutated_indices = behavior.mutated_indices
        self._tensor_indices = [index for index, value in enumerate(arguments) if isinstance(value, Tensor)]
        self._outputs = [_describe_output(value, behavior) for value in behavior.outputs]
        computed_indices = [
            index
            for index, output in enumerate(self._outputs)
            if isinstance(output, _OutputView) and output.argument_index is None
        ]
        self._networks = None
        if not (computed_indices or self._mutated_indices):
            return
        program = export_graph(graph, arguments, computed_indices, self._mutated_indices)
        constant_indices = set(weight_indices).difference(self._mutated_indices)
        input_indices = [index for index, each in enumerate(self._tensor_indices) if each in constant_indices]
        self._networks = NetworkCache(program, input_indices, options)
        expected = [behavior.outputs[index] for index in computed_indices]
        expected += [behavior.arguments[index] for index in self._mutated_indices]
        is_exact = (options.dtype, options.precision) == ("float32", "exact") and not behavior.uses_half_precision
        for array, tensor in zip(self._run_network(arguments), expected, strict=True):
            _verify_result(array, view_as_array(tensor), _EXACT_TOLERANCE if is_exact else _REDUCED_PRECISION_TOLERANCE)

    def run(self, arguments: Sequence[Any]) -> list[Any]:
        """Return the graph's outputs, and apply its mutations. An UnsupportedGraphError precedes any mutation."""
        results = iter(self._run_network(arguments))
        storages: dict[int, torch.UntypedStorage] = {}
        outputs = []
        for output in self._outputs:
            if not isinstance(output, _OutputView):
                outputs.append(output)
            elif output.argument_index is not None:
                base = arguments[output.argument_index].detach()
                outputs.append(base.as_strided(output.shape, output.strides, base.storage_offset() + output.offset))
            else:
                if output.storage_id not in storages:
                    storages[output.storage_id] = torch.UntypedStorage(output.storage_bytes, device="cpu")
                tensor = torch.empty(0, dtype=output.dtype, device="cpu")
                tensor.set_(storages[output.storage_id], output.offset, output.shape, output.strides)
                view_as_array(tensor)[...] = next(results)
                outputs.append(tensor)
        for index, array in zip(self._mutated_indices, results, strict=True):
            view_as_array(arguments[index])[...] = array
            torch.autograd.graph.increment_version(arguments[index])
        return outputs

    def _run_network(self, arguments: Sequence[Any]) -> list[HostArray]:
        if self._networks is None:
            return []
        tensors = [arguments[index] for index in self._tensor_indices]
        if self._mutated_indices:
            storage_ids = [get_storage_id(tensor) for tensor in tensors]
            if any(storage_ids.count(get_storage_id(arguments[index])) > 1 for index in self._mutated_indices):
                raise UnsupportedGraphError("it writes to an input that shares its storage with another input")
        try:
            return self._networks.run(tensors)
        except (NoKernelError, TypeError, ValueError) as error:
            raise UnsupportedGraphError(str(error)) from error


def _describe_output(value: Any, behavior: GraphBehavior) -> Any:
    """Return an _OutputView for a tensor. A number depends only on shapes, so it is returned as it is."""
    if isinstance(value, int | float | torch.Size | None):
        return value
    if type(value) is not Tensor or value.layout != torch.strided or value.is_complex() or not value.is_cpu:
        raise UnsupportedGraphError(f"an output is not a dense CPU tensor of real numbers: {type(value).__name__}")
    storage_id, argument_index = get_storage_id(value), None
    for index, argument in enumerate(behavior.arguments):
        if isinstance(argument, Tensor) and get_storage_id(argument) == storage_id:
            if argument.dtype != value.dtype:
                raise UnsupportedGraphError(f"an output reinterprets an input of {argument.dtype} as {value.dtype}")
            argument_index = index
    storage_bytes = value.untyped_storage().nbytes()
    return _OutputView(
        argument_index, storage_id, storage_bytes, value.dtype, value.storage_offset(), value.shape, value.stride()
    )


def _verify_result(actual: HostArray, expected: HostArray, tolerance: float) -> None:
    """Raise UnsupportedGraphError unless `actual` equals PyTorch's result within the relative `tolerance`."""
    if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
        raise UnsupportedGraphError(
            f"the exported model returns {actual.dtype} {actual.shape}, and PyTorch {expected.dtype} {expected.shape}"
        )
    actual, expected = actual.astype(np.float64), expected.astype(np.float64)
    is_finite = np.isfinite(expected)
    error, norm = np.linalg.norm(actual[is_finite] - expected[is_finite]), np.linalg.norm(expected[is_finite])
    if not (error <= tolerance * norm and np.array_equal(actual[~is_finite], expected[~is_finite], equal_nan=True)):
        raise UnsupportedGraphError(
            f"the exported model's result differs from PyTorch's by {error:.3g}, where its norm is {norm:.3g}"
        )
