"""The reduce operator: sums, extrema, norms and the indices of extrema, over any axes."""

from collections.abc import Callable, Mapping
from functools import partial
from math import prod
from random import Random
from typing import Literal

import numpy as np
from pydantic import Field

from clselect.core import arguments
from clselect.core.dataflow import Value
from clselect.core.key import ParamsKey
from clselect.core.layer import Layer
from clselect.core.onnx_node import Converter, OnnxNode, mark_parameters, normalize_axes
from clselect.core.operand import Operand
from clselect.core.operator import Arrays, Operator
from clselect.core.sampler import LayerSampler
from clselect.core.shape_options import Options
from clselect.ops.pool import AvgPool
from clselect_runtime.dtypes import DTYPES
from clselect_runtime.jit_constants import MAP_AXES
from clselect_runtime.tensor_spec import TensorSpec
from clselect_runtime.type_aliases import HostArray

_INDEX_FUNCTIONS = ("argmax", "argmin")
_COMPARISON_FUNCTIONS = ("max", "min", *_INDEX_FUNCTIONS)
_ARITHMETIC_FUNCTIONS = ("sum", "mean", "prod", "l1", "sum_square")
_FLOAT_FUNCTIONS = ("l2", "log_sum", "log_sum_exp")
_FUNCTIONS = (*_ARITHMETIC_FUNCTIONS, *_FLOAT_FUNCTIONS, *_COMPARISON_FUNCTIONS)


class Reduce(Layer):
    """Reduces the operand "x" over `axes`, to the operand "y".

    `function` is one of:

    - "max", "min": for every type. A NaN propagates.
    - "argmax", "argmin": the int64 index of the first extremum along one axis. A NaN is more extreme than any number.
    - "sum", "mean", "prod", "l1", "sum_square": for floats and integers of 32 or 64 bits. Integers accumulate in 64
      bits and wrap around, and their mean rounds toward zero.
    - "l2", "log_sum", "log_sum_exp": for floats.

    Reducing zero elements gives the function's identity, such as -inf for "max". Their mean is NaN, or 0 for integers.
    """

    operator_features = frozenset({*_FUNCTIONS, "last_index"})

    op: Literal["reduce"] = "reduce"
    input: tuple[int, ...] = Field(description="The input's shape, or a TensorSpec.")
    function: str = Field("sum", description=f"One of {', '.join(_FUNCTIONS)}.")
    axes: tuple[int, ...] = Field(description="The axes to reduce. The default is all of them.")
    keepdims: bool = Field(False, description="Whether the reduced axes stay in the result, with size 1.")
    last_index: bool = Field(False, description="Whether argmax and argmin return the last of equal extrema.")

    @classmethod
    def parse_options(cls, options: Options) -> Options:
        rank = len(options["input"])
        if rank > MAP_AXES:
            raise ValueError(f"Reduce takes at most {MAP_AXES} axes, got shape {options['input']}")
        options["function"] = arguments.parse_choice("function", options["function"], _FUNCTIONS)
        axes = range(rank) if options["axes"] is None else options["axes"]
        options["axes"] = arguments.parse_axes("axes", axes, rank)
        for name in ("keepdims", "last_index"):
            options[name] = arguments.parse_bool(name, options[name])
        return super().parse_options(options)

    @classmethod
    def get_default_out_dtype(cls, options: Options) -> str:
        return "int64" if options["function"] in _INDEX_FUNCTIONS else str(options["dtype"])

    def check_options(self) -> None:
        if self.epilogue or self.quant:
            raise TypeError("Reduce takes no activation, residual, post_ops or quant")
        if self.function not in _list_supported_functions(self.dtype):
            supported = ", ".join(_list_supported_functions(self.dtype))
            raise TypeError(f"function must be one of {supported} for dtype {self.dtype}, got {self.function!r}")
        if self.returns_indices and (len(self.axes) != 1 or not self.reduction_length):
            raise ValueError(f"{self.function} needs one non-empty axis, got axes {self.axes} of shape {self.input}")
        if self.last_index and not self.returns_indices:
            raise ValueError(f"last_index needs the function argmax or argmin, got {self.function!r}")
        expected_dtype = self.get_default_out_dtype(self._get_options())
        if self.out_dtype != expected_dtype and (self.returns_indices or not self.is_float):
            raise TypeError(f"{self.function} of {self.dtype} needs out_dtype {expected_dtype}, got {self.out_dtype}")
        super().check_options()

    @property
    def returns_indices(self) -> bool:
        """Whether `function` is "argmax" or "argmin"."""
        return self.function in _INDEX_FUNCTIONS

    @property
    def table_channel_count(self) -> int:
        return 1

    @property
    def reduction_length(self) -> int:
        return prod(self.input[axis] for axis in self.axes)

    def get_operands(self) -> list[Operand]:
        if self.keepdims:
            shape = tuple(1 if axis in self.axes else size for axis, size in enumerate(self.input))
        else:
            shape = tuple(size for axis, size in enumerate(self.input) if axis not in self.axes)
        return [
            Operand("x", TensorSpec(self.input, self.dtype)),
            Operand("y", TensorSpec(shape, self.out_dtype), "output"),
        ]

    def get_features(self) -> dict[str, bool]:
        return {self.function: True, "last_index": self.last_index}

    def get_implied_options(self) -> Options:
        return {"out_dtype": self.get_default_out_dtype(self._get_options())}


def _list_supported_functions(dtype: str) -> tuple[str, ...]:
    if DTYPES[dtype].is_float:
        return _FUNCTIONS
    return (*_ARITHMETIC_FUNCTIONS, *_COMPARISON_FUNCTIONS) if DTYPES[dtype].bits >= 32 else _COMPARISON_FUNCTIONS


def _compute_mean(rows: HostArray) -> HostArray:
    total = rows.sum(-1)
    if rows.dtype.kind == "f":
        return np.asarray(total / rows.shape[-1])
    return np.asarray(np.sign(total) * (np.abs(total) // max(rows.shape[-1], 1)))


def _compute_log_sum_exp(rows: HostArray) -> HostArray:
    return np.asarray(np.logaddexp.reduce(rows, -1, initial=-np.inf))


_ROW_FUNCTIONS: Mapping[str, Callable[[HostArray], HostArray]] = {
    "sum": lambda rows: rows.sum(-1),
    "mean": _compute_mean,
    "prod": lambda rows: rows.prod(-1),
    "l1": lambda rows: np.abs(rows).sum(-1),
    "sum_square": lambda rows: np.square(rows).sum(-1),
    "l2": lambda rows: np.sqrt(np.square(rows).sum(-1)),
    "log_sum": lambda rows: np.log(rows.sum(-1)),
    "log_sum_exp": _compute_log_sum_exp,
    "max": lambda rows: rows.max(-1, initial=_get_value_range(rows)[0]),
    "min": lambda rows: rows.min(-1, initial=_get_value_range(rows)[1]),
    "argmax": lambda rows: rows.argmax(-1),
    "argmin": lambda rows: rows.argmin(-1),
}


def _get_value_range(array: HostArray) -> tuple[float, float]:
    if array.dtype.kind == "f":
        return -np.inf, np.inf
    if array.dtype.kind == "b":
        return False, True
    limits = np.iinfo(array.dtype)
    return limits.min, limits.max


def compute_reduce(layer: Reduce, operands: Arrays) -> Arrays:
    """Return `layer.function` of "x"."""
    x = operands["x"] if layer.is_float else operands["x"].astype(layer.dtype)
    if not layer.is_float and layer.function in _ARITHMETIC_FUNCTIONS:
        x = x.astype(np.uint64 if x.dtype.kind == "u" else np.int64)
    rows = np.moveaxis(x, layer.axes, range(-len(layer.axes), 0)).reshape(*layer.output, layer.reduction_length)
    if layer.last_index:
        return {"y": layer.reduction_length - 1 - _ROW_FUNCTIONS[layer.function](rows[..., ::-1])}
    y = np.asarray(_ROW_FUNCTIONS[layer.function](rows))
    return {"y": y if layer.is_float else y.astype(layer.out_dtype)}


def _compute_term_magnitudes(layer: Reduce, operands: Arrays) -> HostArray:
    if layer.function in _COMPARISON_FUNCTIONS:
        return np.zeros(())
    if layer.function in ("log_sum", "log_sum_exp"):  # The relative error of the sum is an absolute error.
        return np.asarray(1 + np.abs(compute_reduce(layer, operands)["y"]))
    return compute_reduce(layer, {"x": np.abs(operands["x"])})["y"]


def _adjust_samples(layer: Reduce, operands: Arrays) -> Arrays:
    x = operands["x"]
    if layer.function == "log_sum":
        return {"x": np.abs(x)}
    if layer.function == "prod":  # Keeps the product within the range of the type.
        length = max(layer.reduction_length, 1)
        magnitudes = np.exp(x.astype(float) / length**0.5) if layer.is_float else np.where(x % length, 1, 2)
        return {"x": np.where(x < 0, -magnitudes, magnitudes)}
    if layer.returns_indices and layer.is_float:  # Produces ties.
        return {"x": np.round(2 * x)}
    return {}


def generate_reduce(key: ParamsKey, random: Random) -> Reduce:
    """Return a random Reduce within `key`."""
    sampler = LayerSampler.from_random(key, random)
    shape, options = sampler.sample_shape(), sampler.sample_type_options()
    needs_indices = options["out_dtype"] == "int64" or sampler.is_requested("last_index")
    functions = _INDEX_FUNCTIONS if needs_indices else _list_supported_functions(options["dtype"])
    function = sampler.sample_variant(None, functions)
    if function in _INDEX_FUNCTIONS:
        options |= {"axes": sampler.randrange(len(shape)), "last_index": sampler.sample_feature("last_index")}
    else:
        options["axes"] = sampler.sample_axes(len(shape))
    return Reduce(input=shape, function=function, keepdims=sampler.random() < 0.5, **options)


def convert_reduce(function: str, node: OnnxNode) -> Value:
    """Convert one of ONNX's Reduce nodes. A mean over the spatial axes of an image becomes a pooling layer."""
    x, keepdims = node.get_input(0), bool(node.attributes.get("keepdims", 1))
    rank, allows_no_axes = len(x.shape), node.attributes.get("noop_with_empty_axes")
    axes = sorted(normalize_axes(np.ravel(node.get_argument(1, "axes", [])).tolist(), rank))
    if not axes and not allows_no_axes:
        axes = list(range(rank))
    layer = Reduce(input=x.spec, function=function, axes=axes, keepdims=keepdims)
    if function == "mean" and layer.is_float and rank in (4, 5) and axes == list(range(2, rank)) and all(x.shape):
        return node.reshape(node.add_layer(AvgPool(input=x.spec, window=x.shape[2:]), x), layer.output)
    return node.add_layer(layer, x)


def convert_arg_extremum(function: str, node: OnnxNode) -> Reduce:
    """Convert ONNX's ArgMax or ArgMin."""
    return Reduce(
        input=node.inputs[0],
        function=function,
        axes=node.attributes.get("axis", 0),
        keepdims=bool(node.attributes.get("keepdims", 1)),
        last_index=bool(node.attributes.get("select_last_index")),
    )


def convert_global_lp_pool(node: OnnxNode) -> Reduce:
    """Convert ONNX's GlobalLpPool."""
    x = node.inputs[0]
    return Reduce(input=x, function=read_norm_function(node), axes=range(2, len(x.shape)), keepdims=True)


def read_norm_function(node: OnnxNode) -> str:
    """Return "l1" or "l2" for the node's attribute `p`, or raise ValueError."""
    if (order := node.attributes.get("p", 2)) not in (1, 2):
        raise ValueError(f"is supported only with p=1 or p=2, got {order}")
    return "l1" if order == 1 else "l2"


def _make_converters() -> dict[str, Converter]:
    converters: dict[str, Converter] = {
        "ArgMax": partial(convert_arg_extremum, "argmax"),
        "ArgMin": partial(convert_arg_extremum, "argmin"),
        "GlobalLpPool": convert_global_lp_pool,
    }
    for function in _FUNCTIONS:
        if function not in _INDEX_FUNCTIONS:
            node_type = "Reduce" + function.title().replace("_", "")
            converters[node_type] = mark_parameters(1)(partial(convert_reduce, function))
    return converters


OPERATOR = Operator(
    layer_type=Reduce,
    compute_reference=compute_reduce,
    compute_term_magnitudes=_compute_term_magnitudes,
    adjust_samples=_adjust_samples,
    generate_layer=generate_reduce,
    onnx_converters=_make_converters(),
)
