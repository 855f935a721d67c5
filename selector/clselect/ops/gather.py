"""The gather operator, which also computes ONNX's GatherElements, GatherND and ScatterND."""

from collections.abc import Mapping
from functools import cached_property
from math import prod
from random import Random
from typing import ClassVar, Literal

import numpy as np
from pydantic import Field

from clselect.core import arguments
from clselect.core.dataflow import Value, make_constant
from clselect.core.key import ParamsKey
from clselect.core.layer import Layer
from clselect.core.onnx_node import OnnxNode, normalize_axes
from clselect.core.operand import Operand
from clselect.core.operator import Arrays, Operator
from clselect.core.sampler import LayerSampler
from clselect.core.shape_options import Options, ShapeOption
from clselect_runtime.dtypes import parse_dtype
from clselect_runtime.jit_constants import MAP_AXES
from clselect_runtime.tensor_spec import TensorSpec
from clselect_runtime.type_aliases import HostArray

_MODES = ("slices", "elements", "tuples")
_INDEX_DTYPES = ("int32", "int64")


class Gather(Layer):
    """Copies the parts of the operand "x" that the operand "indices" selects to "y". `mode` is one of these:

    - "slices": `np.take(x, indices, axis)`, which is ONNX's Gather.
    - "elements": `np.take_along_axis(x, indices, axis)`, which is GatherElements. `indices` has the result's shape.
    - "tuples": the last axis of `indices` holds an index for each of the axes of `x` from `axis` on. The axes before
      `axis` are batch axes of both operands. This is GatherND, with `axis` as its `batch_dims`.

    A negative index counts from the end. An index outside `[-size, size - 1]` is clamped to that range.
    """

    operator_features = frozenset({"elements", "tuples"})
    shape_options: ClassVar[Mapping[str, ShapeOption]] = {
        **Layer.shape_options,
        "indices": ShapeOption("indices", {"index_dtype": "dtype"}),
    }

    op: Literal["gather"] = "gather"
    input: tuple[int, ...] = Field(description="The input's shape, or a TensorSpec.")
    indices: tuple[int, ...] = Field(description="The shape of the indices, or a TensorSpec.")
    index_dtype: str = Field("int64", description="The type of the indices: int32 or int64.")
    axis: int = Field(0, description="The first axis of the input that is indexed.")
    mode: str = Field("slices", description="slices, elements or tuples.")

    @classmethod
    def parse_options(cls, options: Options) -> Options:
        if not (rank := len(options["input"])):
            raise ValueError("input must have at least one axis, got shape ()")
        options["axis"] = arguments.parse_integer("axis", options["axis"], -rank, rank - 1) % rank
        options["mode"] = arguments.parse_choice("mode", options["mode"], _MODES)
        index_dtype = parse_dtype(options["index_dtype"])
        options["index_dtype"] = arguments.parse_choice("index_dtype", index_dtype, _INDEX_DTYPES)
        return super().parse_options(options)

    def check_options(self) -> None:
        if self.epilogue or self.quant or self.out_dtype != self.dtype:
            raise TypeError("Gather takes no activation, residual, post_ops or quant, and out_dtype must equal dtype")
        shapes, axis = f"input {self.input} and indices {self.indices}", self.axis
        if self.mode == "elements":
            sizes = enumerate(zip(self.indices, self.input, strict=False))
            is_larger = any(index != axis and size > limit for index, (size, limit) in sizes)
            if is_larger or len(self.indices) != len(self.input):
                raise ValueError(f"indices must have the input's rank, and exceed it only on axis {axis}, got {shapes}")
        if self.mode == "tuples":
            has_batch_axes = len(self.indices) > axis and self.indices[:axis] == self.input[:axis]
            if not has_batch_axes or not 1 <= self.indices[-1] <= len(self.input) - axis:
                raise ValueError(
                    f"indices must have the input's {axis} batch axes, and a last axis of size 1 to "
                    f"{len(self.input) - axis}, got {shapes}"
                )
        if sum(size > 1 for size in self.output) > MAP_AXES:
            raise ValueError(f"the result may have at most {MAP_AXES} axes of size above 1, got {self.output}")
        if prod(self.output) and not prod(self.input):
            raise ValueError(f"an empty input cannot be indexed, got {shapes}")

    @property
    def indexed_axes(self) -> range:
        """The axes of "x" whose coordinates come from "indices"."""
        return range(self.axis, self.axis + (self.indices[-1] if self.mode == "tuples" else 1))

    @cached_property
    def output(self) -> tuple[int, ...]:
        if self.mode == "elements":
            return self.indices
        leading = self.indices[:-1] if self.mode == "tuples" else self.input[: self.axis] + self.indices
        return leading + self.input[self.indexed_axes.stop :]

    @property
    def table_channel_count(self) -> int:
        return 1

    @property
    def reduction_length(self) -> int:
        return 1

    def get_operands(self) -> list[Operand]:
        return [
            Operand("x", TensorSpec(self.input, self.dtype)),
            Operand("indices", TensorSpec(self.indices, self.index_dtype)),
            Operand("y", TensorSpec(self.output, self.dtype), "output"),
        ]

    def get_features(self) -> dict[str, bool]:
        return {"elements": self.mode == "elements", "tuples": self.mode == "tuples"}

    def get_pitches(self, operand: str) -> tuple[int, ...]:
        """Return an operand's pitches along the result's axes, with 0 on the axes that do not advance it."""
        pitches, rank = self.operands[operand].strides, len(self.output)
        if operand == "x":
            leading, trailing = pitches[: self.axis], pitches[self.indexed_axes.stop :]
            return leading + (0,) * (rank - len(leading) - len(trailing)) + trailing
        if operand == "indices":
            pitches = {"slices": (0,) * self.axis + pitches, "elements": pitches, "tuples": pitches[:-1]}[self.mode]
        return pitches + (0,) * (rank - len(pitches))


def compute_gather(layer: Gather, operands: Arrays) -> Arrays:
    """Return the selected parts of "x"."""
    x, indices, axis = operands["x"], operands["indices"], layer.axis
    if not prod(layer.output):
        return {"y": np.zeros(layer.output)}
    sizes = np.array([x.shape[each] for each in layer.indexed_axes]) if layer.mode == "tuples" else x.shape[axis]
    indices = np.clip(indices, -sizes, sizes - 1).astype(np.int64)
    if layer.mode == "slices":
        return {"y": np.take(x, indices, axis)}
    if layer.mode == "elements":
        coordinates: list[HostArray] = list(np.indices(indices.shape, sparse=True))
        coordinates[axis] = indices
        return {"y": x[tuple(coordinates)]}
    batch_coordinates = np.indices(indices.shape[:-1], sparse=True)[:axis]
    return {"y": x[(*batch_coordinates, *np.moveaxis(indices, -1, 0))]}


def _adjust_samples(layer: Gather, operands: Arrays) -> Arrays:
    """Return indices of both signs. In a tuple, they may be out of range for its shorter axes."""
    limit = max(1, *(layer.input[axis] for axis in layer.indexed_axes))
    return {"indices": np.random.default_rng(0).integers(-limit, limit, layer.indices)}


def generate_gather(key: ParamsKey, random: Random) -> Gather:
    """Return a random Gather within `key`."""
    sampler = LayerSampler.from_random(key, random)
    shape = sampler.sample_shape()
    axis, mode = sampler.randrange(len(shape)), "slices"
    indices = [sampler.choice((1, 3, 8, 19)) for _ in range(sampler.randint(0, 2))]
    if not sampler.is_requested("tuples") and sampler.sample_feature("elements"):
        mode, indices = "elements", [sampler.choice((size, (size + 1) // 2)) for size in shape]
        indices[axis] = sampler.sample_channel_count()
    elif sampler.sample_feature("tuples"):
        mode, indices = "tuples", [*shape[:axis], *indices, sampler.randint(1, len(shape) - axis)]
    dtype, index_dtype = sampler.sample_trait("type", key.dtypes), sampler.choice(_INDEX_DTYPES)
    return Gather(input=shape, indices=indices, axis=axis, mode=mode, dtype=dtype, index_dtype=index_dtype)


def convert_gather(node: OnnxNode) -> Value:
    """Convert ONNX's Gather. Constant indices that are evenly spaced give a view."""
    x, indices = node.get_input(0), node.get_input(1)
    (axis,) = normalize_axes([node.attributes.get("axis", 0)], len(x.shape))
    if indices.data is not None:
        positions = _normalize_indices(indices.data, x.shape[axis]).ravel()
        steps = np.unique(np.diff(positions))
        if positions.size and steps.size <= 1 and steps.all():
            step = int(steps[0]) if steps.size else 1
            stop = int(positions[-1]) + step
            view = node.slice_axes(x, {axis: slice(int(positions[0]), stop if stop >= 0 else None, step)})
            return node.reshape(view, node.get_output_type().shape)
    return node.add_layer(Gather(input=x.spec, indices=indices.spec, axis=axis), x, indices)


def convert_gather_elements(node: OnnxNode) -> Gather:
    """Convert ONNX's GatherElements."""
    x, indices = node.inputs
    return Gather(input=x, indices=indices, axis=node.attributes.get("axis", 0), mode="elements")


def convert_gather_nd(node: OnnxNode) -> Gather:
    """Convert ONNX's GatherND."""
    x, indices = node.inputs
    return Gather(input=x, indices=indices, axis=node.attributes.get("batch_dims", 0), mode="tuples")


def convert_scatter_nd(node: OnnxNode) -> Value:
    """Convert ONNX's ScatterND with constant indices, as a Gather from the input followed by the updates."""
    if (reduction := node.attributes.get("reduction", "none")) != "none":
        raise ValueError(f"is supported only with reduction='none', got {reduction!r}")
    x, indices, updates = node.get_input(0), node.get_constant(1, "indices"), node.get_input(2)
    indexed_shape, slice_shape = x.shape[: indices.shape[-1]], x.shape[indices.shape[-1] :]
    if updates.shape != (expected_shape := indices.shape[:-1] + slice_shape):
        raise ValueError(f"needs updates of shape {expected_shape}, got {updates.shape}")
    coordinates = _normalize_indices(indices, np.array(indexed_shape)).reshape(-1, len(indexed_shape))
    slice_count, update_count = prod(indexed_shape), len(coordinates)
    sources = np.arange(slice_count)
    sources[np.ravel_multi_index(tuple(coordinates.T), indexed_shape)] = slice_count + np.arange(update_count)
    parts = [node.reshape(x, (slice_count, *slice_shape)), node.reshape(updates, (update_count, *slice_shape))]
    slices, selection = node.concatenate(parts, 0), make_constant(sources.reshape(indexed_shape))
    return node.add_layer(Gather(input=slices.spec, indices=selection.spec), slices, selection)


def _normalize_indices(indices: HostArray, sizes: int | HostArray) -> HostArray:
    """Return constant `indices` as non-negative ones. Raise ValueError if one is out of range for `sizes`."""
    if (is_invalid := (indices < -sizes) | (indices >= sizes)).any():
        raise ValueError(f"needs indices that are in range for the size {sizes}, got {indices[is_invalid][0]}")
    return np.where(indices < 0, indices + sizes, indices)


OPERATOR = Operator(
    layer_type=Gather,
    compute_reference=compute_gather,
    adjust_samples=_adjust_samples,
    generate_layer=generate_gather,
    onnx_converters={
        "Gather": convert_gather,
        "GatherElements": convert_gather_elements,
        "GatherND": convert_gather_nd,
        "ScatterND": convert_scatter_nd,
    },
)
