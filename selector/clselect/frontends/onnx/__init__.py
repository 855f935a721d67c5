"""The ONNX frontend. The package onnx is imported when the first model is parsed."""

from collections.abc import Mapping, Sequence
from os import PathLike
from typing import TYPE_CHECKING, BinaryIO, Protocol

from numpy.typing import DTypeLike

from clselect.core import arguments
from clselect.core.key import PRECISIONS
from clselect.frontends.onnx.loading import load_model
from clselect.graph.network import Network
from clselect.graph.overrides import KernelChoices, parse_overrides
from clselect.graph.pipeline import NetworkOptions
from clselect_runtime.devices import DeviceLike
from clselect_runtime.dtypes import parse_dtype

if TYPE_CHECKING:
    from onnx import ModelProto


class OnnxProgram(Protocol):
    """An object that holds a model, such as the ONNXProgram that `torch.onnx.export` returns."""

    @property
    def model_proto(self) -> "ModelProto":
        """The model."""


def load_onnx(
    model: "str | PathLike[str] | bytes | BinaryIO | ModelProto | OnnxProgram",
    shapes: Mapping[str, Sequence[int]] | None = None,
    dtype: DTypeLike | None = None,
    precision: str = "exact",
    rounding: str = "even",
    device: DeviceLike = None,
    *,
    kernels: KernelChoices | None = None,
    progress: bool | None = None,
) -> Network:
    """Read an ONNX model. Nothing is compiled before the first call.

    Args:
        model: A path, the bytes of a model, a binary file, a ModelProto or a `torch.onnx.ONNXProgram`. A model with
            external data needs its path. Only a model from a path enters the network cache, with its weights.
        shapes: The shapes of inputs with dynamic dimensions, by name. The default is those of each call.
        dtype: "float16" or "bfloat16" runs a float32 model in that type, between float32 inputs and outputs.
        precision: "exact", or "fast" to allow TF32 and Winograd.
        rounding: The rounding of integer layers: "even" or "gemmlowp".
        device: The device, or a profile for `explain`. The default is that of the inputs, or else the default device.
        kernels: The kernel to force, as a name or (name, config), by a node's name or a shell pattern. A pattern
            applies to the layers of its kernel's operator, and must match at least one.
        progress: Whether to show the progress of compilation.

    Returns:
        The network. It may have unsupported nodes, which `explain` lists.

    Raises:
        Error: If the package onnx is not installed.
        ValueError: If the model cannot be read or is malformed, or an option is invalid.
        TypeError: If `model` is of none of those types.
    """
    dtype_name = "float32" if dtype is None else parse_dtype(dtype)
    if dtype_name not in ("float16", "bfloat16", "float32"):
        raise ValueError(f"dtype must be float16, bfloat16, float32 or None, got {dtype}")
    options = NetworkOptions(
        half_dtype=None if dtype_name == "float32" else dtype_name,
        precision=arguments.parse_choice("precision", precision, PRECISIONS),
        rounding=arguments.parse_choice("rounding", rounding, ("even", "gemmlowp")),
        overrides=parse_overrides({} if kernels is None else kernels),
    )
    return Network(load_model(model), shapes or {}, options, device, progress)
