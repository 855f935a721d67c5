"""The `torch.compile` backend "clselect", which PyTorch finds through the entry-point group torch_dynamo_backends."""

import warnings
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import fields, replace
from threading import Lock
from typing import Any

import numpy as np
import torch
from torch import Tensor, fx, nn

from clselect.core import arguments as argument_parsers
from clselect.core.key import PRECISIONS
from clselect.torch.networks import BackendOptions
from clselect.torch.probe import UnsupportedGraphError
from clselect.torch.specialization import Specialization
from clselect.torch.tensors import require_cpu_tensor
from clselect_runtime.devices import open_device
from clselect_runtime.errors import format_unknown_name


class FallbackWarning(UserWarning):
    """A graph of `torch.compile` runs in PyTorch instead of on the OpenCL device. The message names the cause."""


def compile_graph(
    graph: fx.GraphModule, example_inputs: Sequence[Any], options: Mapping[str, Any] | None = None
) -> "CompiledGraph":
    """Return a function that runs a graph of TorchDynamo as one network.

    Args:
        graph: The graph. Parameters and buffers are among its inputs.
        example_inputs: Its inputs on the first call.
        options: The attributes of BackendOptions.

    Raises:
        ValueError: If an option is invalid, or a tensor is not on the CPU.
        DeviceError: If no OpenCL device matches the option `device`.
    """
    return CompiledGraph(graph, example_inputs, _parse_options(options or {}))


class CompiledGraph:
    """A graph with a Specialization for each signature: the input shapes and the values of non-tensor inputs."""

    def __init__(self, graph: fx.GraphModule, example_inputs: Sequence[Any], options: BackendOptions) -> None:
        self._graph, self._options = graph, options
        self._specializations: dict[Hashable, Specialization] = {}
        self._lock = Lock()
        self._is_unsupported = self._has_warned = False
        self._weight_indices: set[int] = set()
        self._scalar_indices: set[int] = set()
        placeholders = graph.graph.find_nodes(op="placeholder")
        for index, (node, value) in enumerate(zip(placeholders, example_inputs, strict=True)):
            if not isinstance(value, Tensor):
                continue
            require_cpu_tensor(f"the input {node.name}", value)
            if node.users and all(user.op == "call_method" and user.target == "item" for user in node.users):
                self._scalar_indices.add(index)  # TorchDynamo passes a float that varies as a 0-dimensional tensor.
            elif isinstance(value, nn.Parameter) or hasattr(value, "_dynamo_static_input_type"):
                self._weight_indices.add(index)

    def __call__(self, *inputs: Any) -> Sequence[Any]:
        """Run the graph on the OpenCL device, or else in PyTorch."""
        if not self._is_unsupported:
            arguments = list(inputs)
            for index in self._scalar_indices:
                arguments[index] = np.array(inputs[index].item())[()]  # It has `item`, and is a constant to tracing.
            try:
                if specialization := self._get_specialization(arguments):
                    return specialization.run(arguments)
            except UnsupportedGraphError as error:
                self._is_unsupported = True
                self._specializations.clear()
                self._warn_once(f"clselect leaves a graph to PyTorch: {error}")
        return self._graph(*inputs)

    def _get_specialization(self, arguments: Sequence[Any]) -> Specialization | None:
        """Return the specialization for `arguments`, or None if a new one would exceed TorchDynamo's limit."""
        # TorchDynamo guards on types. `repr` distinguishes -0.0 from 0.0, and makes NaN equal itself.
        signature = tuple((each.shape, each.stride()) if isinstance(each, Tensor) else repr(each) for each in arguments)
        with self._lock:
            if signature not in self._specializations:
                limit = torch._dynamo.config.recompile_limit
                if len(self._specializations) >= limit:
                    self._warn_once(
                        f"clselect leaves further shapes and scalar values of a graph to PyTorch: it has {limit} "
                        "networks, which is torch._dynamo.config.recompile_limit"
                    )
                    return None
                self._check_inputs(arguments)
                specialization = Specialization(self._graph, arguments, self._weight_indices, self._options)
                self._specializations[signature] = specialization
            return self._specializations[signature]

    def _check_inputs(self, arguments: Sequence[Any]) -> None:
        if state := self._graph.state_dict():
            raise UnsupportedGraphError(
                f"the tensor {next(iter(state))} is an attribute of the graph, not an input; "
                "disable torch._inductor.config.freezing if it is set"
            )
        for value in arguments:
            is_plain_tensor = type(value) in (Tensor, nn.Parameter) and value.layout == torch.strided
            if not (is_plain_tensor or isinstance(value, int | float | np.generic)):
                raise UnsupportedGraphError(f"an input is not a dense tensor or a number: {type(value).__name__}")

    def _warn_once(self, message: str) -> None:
        if not self._has_warned:
            self._has_warned = True
            warnings.warn(message, FallbackWarning, stacklevel=2)


def _parse_options(options: Mapping[str, Any]) -> BackendOptions:
    valid_names = [field.name for field in fields(BackendOptions)]
    if unknown_names := [name for name in options if name not in valid_names]:
        raise ValueError(format_unknown_name("option", unknown_names[0], valid_names))
    parsed = BackendOptions(**options)
    if not isinstance(parsed.freeze, bool):
        raise TypeError(f"freeze must be True or False, got {parsed.freeze!r}")
    dtype_name = str(parsed.dtype or "float32").removeprefix("torch.")
    return replace(
        parsed,
        device=open_device(parsed.device),
        dtype=argument_parsers.parse_choice("dtype", dtype_name, ("float32", "float16", "bfloat16")),
        precision=argument_parsers.parse_choice("precision", parsed.precision, PRECISIONS),
    )
