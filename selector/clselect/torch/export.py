"""Exports a captured graph with PyTorch's ONNX exporter. Every tensor, weights included, is an input of the model."""

import logging
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, fx, nn

from clselect.torch import operators
from clselect.torch.probe import UnsupportedGraphError, copy_argument

_OPSET = 22  # The first in which convolution and pooling take bfloat16.


def export_graph(
    graph: fx.GraphModule, arguments: Sequence[Any], output_indices: Sequence[int], mutated_indices: Sequence[int]
) -> torch.onnx.ONNXProgram:
    """Return a model for the shapes and the non-tensor values of `arguments`.

    Its inputs are the tensors in `arguments`. Its outputs are the graph's at `output_indices`, followed by the final
    values of the arguments at `mutated_indices`.

    Raises:
        UnsupportedGraphError: If the exporter fails.
    """

    def run_functional_graph(*tensors: Tensor) -> tuple[Tensor, ...]:
        remaining = iter(tensors)
        values = [next(remaining) if isinstance(value, Tensor) else value for value in arguments]
        for index in mutated_indices:
            values[index] = values[index].clone()
        outputs = _AtenInterpreter(graph).run(*values)
        return *(outputs[index] for index in output_indices), *(values[index] for index in mutated_indices)

    with torch.inference_mode(False), torch.no_grad(), _silence_exporter():
        examples = tuple(copy_argument(value) for value in arguments if isinstance(value, Tensor))
        try:
            exported = torch.export.export(_FunctionModule(run_functional_graph), examples, strict=False)
            # The frontend folds and fuses, so ONNX Script's optimizer would only add time.
            program = torch.onnx.export(exported, opset_version=_OPSET, optimize=False, verbose=False)
        except Exception as error:  # The exporter has no common exception type.
            raise UnsupportedGraphError(f"the ONNX exporter failed: {_describe_root_cause(error)}") from error
    program.exported_program = None  # It references the examples.
    return program


class _FunctionModule(nn.Module):
    def __init__(self, function: Callable[..., tuple[Tensor, ...]]) -> None:
        super().__init__()
        self._function = function

    def forward(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        return self._function(*tensors)


class _AtenInterpreter(fx.Interpreter):
    """Runs a graph with ATen's convolution instead of clselect's operators, which the exporter cannot translate."""

    def call_function(self, target: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if target not in (operators.conv, operators.conv_transpose):
            return super().call_function(target, args, kwargs)
        x, w, bias = args[:3]
        options = operators.ConvOptions(*args[-len(operators.ConvOptions._fields) :])
        pairs = options.get_padding_pairs()
        padding = [before for before, _ in pairs]
        is_transposed = target is operators.conv_transpose
        output_padding = args[3] if is_transposed else [0] * len(pairs)
        excess = [(0, after - before) for before, after in pairs]
        if is_transposed and any(count for _, count in excess):
            return super().call_function(target, args, kwargs)
        x = operators.pad_spatial_axes(x, excess)
        return torch.convolution(
            x, w, bias, options.stride, padding, options.dilation, is_transposed, output_padding, options.groups
        )


@contextmanager
def _silence_exporter() -> Iterator[None]:
    """Suppress the exporter's deprecation warnings, and its log records about optional packages."""
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logger.setLevel(level)


def _describe_root_cause(error: BaseException) -> str:
    while error.__cause__ is not None:
        error = error.__cause__
    first_line = str(error).strip().partition("\n")[0]
    return f"{type(error).__name__}: {first_line}"
