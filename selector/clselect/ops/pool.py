"""The max and average pooling operators."""

from functools import cached_property, partial
from math import prod
from random import Random
from typing import Literal, Unpack

import numpy as np
from pydantic import Field

from clselect.core import arguments
from clselect.core.activations import get_activation_kind
from clselect.core.dataflow import Value
from clselect.core.key import ParamsKey
from clselect.core.onnx_node import OnnxNode
from clselect.core.operand import Operand
from clselect.core.operator import Arrays, Operator
from clselect.core.quantization import BYTE_TYPES
from clselect.core.sampler import LayerSampler
from clselect.core.shape_options import Options
from clselect.core.weighted import CLAMPING_ACTIVATIONS
from clselect.core.windowed import Windowed
from clselect.execution.arrays import ArrayInput, ArrayResult
from clselect.execution.functional import (
    FunctionOptions,
    PaddingLike,
    PerAxis,
    adopt_output_layout,
    merge_options,
    run_windowed_layer,
)
from clselect.ops.onnx_windows import read_window_options
from clselect.reference.numerics import get_operand_magnitudes, round_half_away
from clselect.reference.windows import IN_PADDING, iterate_taps, to_output_layout
from clselect_runtime.dtypes import DTYPES
from clselect_runtime.tensor_spec import ceil_div
from clselect_runtime.type_aliases import Defines, HostArray

_INDEX_MODES = ("window", "plane")
_MAX_INTEGER_AVERAGE_TAPS = 2**22  # The sum of more 8-bit values could overflow int32.


class Pool(Windowed):
    """The base class of MaxPool and AvgPool. `stride` defaults to `window`."""

    ceil_mode: bool = Field(False, description="Whether the number of windows is rounded up.")

    @classmethod
    def parse_options(cls, options: Options) -> Options:
        options["ceil_mode"] = arguments.parse_bool("ceil_mode", options["ceil_mode"])
        if options["stride"] is None:
            options["stride"] = options["window"]
        return super().parse_options(options)

    def check_options(self) -> None:
        super().check_options()
        if any(map(self._has_empty_window, range(self.rank))):
            raise ValueError(
                f"a window of {self.window} with dilation {self.dilation} and padding {self.padding} holds no element "
                f"of the input's {self.spatial}; use less padding"
            )
        if self.is_float:
            return
        if self.dtype not in BYTE_TYPES or self.out_dtype != self.dtype:
            raise TypeError(
                f"integer pooling needs int8 or uint8 for the input and the result, got {self.dtype} and "
                f"{self.out_dtype}: cast the input, as in .astype('float32')"
            )
        if self.quant or self.residual or get_activation_kind(self.activation) not in ("none", *CLAMPING_ACTIVATIONS):
            raise ValueError("integer pooling takes no quant and no residual, and fuses only relu, relu6 and Clamp")

    @cached_property
    def out_spatial(self) -> tuple[int, ...]:
        sizes = []
        for axis, stride in enumerate(self.stride):
            start_range = self.padded_spatial[axis] - self.span[axis]
            count = (ceil_div(start_range, stride) if self.ceil_mode else start_range // stride) + 1
            if self.ceil_mode and (count - 1) * stride >= self.spatial[axis] + self.padding[axis][0]:
                count -= 1  # The last window would start past the input.
            sizes.append(count)
        return tuple(sizes)

    @property
    def is_global(self) -> bool:
        """Whether the only window is exactly the input."""
        return self.window == self.spatial == self.padded_spatial == self.span

    @property
    def reduction_length(self) -> int:
        return self.tap_count

    @property
    def operation_count(self) -> int:
        return self.tap_count * self.primary_output.spec.size

    def get_features(self) -> dict[str, bool]:
        return super().get_features() | {"ceil_mode": self.ceil_mode}

    def get_implied_options(self) -> Options:
        return super().get_implied_options() | {"stride": self.window}

    def _has_empty_window(self, axis: int) -> bool:
        size, count, pad_begin = self.spatial[axis], self.out_spatial[axis], self.padding[axis][0]
        stride, dilation = self.stride[axis], self.dilation[axis]
        if self.span[axis] <= pad_begin or (count - 1) * stride - pad_begin >= size:
            return True
        if dilation <= size:
            return False
        # A window that starts in the padding may step over the input. The pattern repeats within size + 1 windows.
        starts = np.arange(min(count, ceil_div(pad_begin, stride), size + 1)) * stride - pad_begin
        return bool((starts % dilation >= size).any())


class MaxPool(Pool):
    """The first maximum of each window. A NaN is greater than any number. `indices` adds the output "indices"."""

    operator_features = frozenset({"ceil_mode", "indices"})

    op: Literal["max_pool"] = "max_pool"
    indices: str | None = Field(
        None, description='Adds the int32 position of each maximum: in its "window", or in the input\'s "plane".'
    )

    @classmethod
    def parse_options(cls, options: Options) -> Options:
        if options["indices"] is not None:
            options["indices"] = arguments.parse_choice("indices", options["indices"], _INDEX_MODES)
        return super().parse_options(options)

    def check_options(self) -> None:
        super().check_options()
        if self.indices == "plane" and prod(self.spatial) >= 2**31:
            raise ValueError(f"indices='plane' are int32, which cannot index the input's {self.spatial}")

    def get_operands(self) -> list[Operand]:
        x, y = super().get_operands()
        if not self.indices:
            return [x, y]
        return [x, y, Operand("indices", y.spec.dense(dtype="int32"), "output", has_layout=True, accepts_view=False)]

    def get_features(self) -> dict[str, bool]:
        return super().get_features() | {"indices": self.indices is not None}

    def get_jit_constants(self) -> Defines:
        constants = {"IS_MAX": True, "HAS_INDICES": self.indices is not None, "PLANE_INDICES": self.indices == "plane"}
        return super().get_jit_constants() | constants


class AvgPool(Pool):
    """The mean of each window's elements inside the input."""

    operator_features = frozenset({"ceil_mode", "count_include_pad"})

    op: Literal["avg_pool"] = "avg_pool"
    count_include_pad: bool = Field(False, description="Whether the mean includes the padding, as pad_value.")
    pad_value: float = Field(0, description="The value of the padding.")

    @classmethod
    def parse_options(cls, options: Options) -> Options:
        options = super().parse_options(options)
        options["count_include_pad"] = arguments.parse_bool("count_include_pad", options["count_include_pad"])
        options["pad_value"] = arguments.parse_element("pad_value", options["pad_value"], options["dtype"])
        return options

    def check_options(self) -> None:
        super().check_options()
        if not self.is_float and self.tap_count > _MAX_INTEGER_AVERAGE_TAPS:
            raise ValueError(
                f"an integer average of {self.tap_count} elements can overflow int32; "
                f"at most {_MAX_INTEGER_AVERAGE_TAPS} fit"
            )

    def get_features(self) -> dict[str, bool]:
        return super().get_features() | {"count_include_pad": self.count_include_pad}

    def get_jit_constants(self) -> Defines:
        constants = {"IS_MAX": False, "HAS_INDICES": False, "COUNT_INCLUDE_PAD": self.count_include_pad}
        return super().get_jit_constants() | constants

    def get_table_rows(self) -> dict[str, float]:
        return {"PAD_VALUE": self.pad_value} if self.count_include_pad else {}


def max_pool(
    x: ArrayInput,
    window: PerAxis,
    *,
    stride: PerAxis | None = None,
    padding: PaddingLike = 0,
    dilation: PerAxis = 1,
    ceil_mode: bool = False,
    indices: str | None = None,
    **options: Unpack[FunctionOptions],
) -> ArrayResult:
    """Return the maximum of each window of `x`.

    Args:
        x: The input, with a batch, channels and 1 to 3 spatial axes.
        window: The window's size.
        stride: The distance between windows. The default is `window`.
        padding: As for `conv`. Padding is never the maximum.
        dilation: The distance between the taps of a window.
        ceil_mode: Whether the number of windows is rounded up.
        indices: "window" or "plane", to also return the position of each maximum in its window or in the input.
        **options: See FunctionOptions.

    Returns:
        An array of the same kind as `x`, or with `indices` a tuple of that and an int32 array.

    Raises:
        ValueError: If an option or a shape is invalid, or a window holds only padding.
        TypeError: If the element type is not supported.
        NoKernelError: If no kernel, or not the forced one, can run the layer.
    """
    layer_options = merge_options(options, window=window, stride=stride, padding=padding, dilation=dilation)
    layer_options.update(ceil_mode=ceil_mode, indices=indices)
    return run_windowed_layer(MaxPool, x, adopt_output_layout(layer_options))


def avg_pool(
    x: ArrayInput,
    window: PerAxis,
    *,
    stride: PerAxis | None = None,
    padding: PaddingLike = 0,
    dilation: PerAxis = 1,
    ceil_mode: bool = False,
    count_include_pad: bool = False,
    pad_value: float = 0,
    **options: Unpack[FunctionOptions],
) -> ArrayResult:
    """Return the mean of each window of `x`.

    Args:
        x: The input, with a batch, channels and 1 to 3 spatial axes.
        window: The window's size.
        stride: The distance between windows. The default is `window`.
        padding: As for `conv`.
        dilation: The distance between the taps of a window.
        ceil_mode: Whether the number of windows is rounded up.
        count_include_pad: Whether the mean includes the padding.
        pad_value: The value of the padding, with `count_include_pad`.
        **options: See FunctionOptions.

    Returns:
        An array of the same kind as `x`.

    Raises:
        ValueError: If an option or a shape is invalid, or a window holds only padding.
        TypeError: If the element type is not supported.
        NoKernelError: If no kernel, or not the forced one, can run the layer.
    """
    layer_options = merge_options(options, window=window, stride=stride, padding=padding, dilation=dilation)
    layer_options.update(ceil_mode=ceil_mode, count_include_pad=count_include_pad, pad_value=pad_value)
    return run_windowed_layer(AvgPool, x, adopt_output_layout(layer_options))


def compute_max_pool(layer: MaxPool, operands: Arrays) -> Arrays:
    """Return the first maximum of each window, and its index."""
    shape = (layer.batch, layer.channels, *layer.out_spatial)
    maxima, indices = np.full(shape, -np.inf), np.full(shape, -1)
    for tap, (values, positions) in enumerate(iterate_taps(layer, operands["x"], 0)):
        is_first_nan = np.isnan(values) & ~np.isnan(maxima)
        is_new_maximum = (positions >= 0) & ((indices < 0) | (values > maxima) | is_first_nan)
        maxima = np.where(is_new_maximum, values, maxima)
        indices = np.where(is_new_maximum, positions if layer.indices == "plane" else tap, indices)
    return {"y": to_output_layout(layer, maxima), "indices": to_output_layout(layer, indices)}


def compute_avg_pool(layer: AvgPool, operands: Arrays) -> Arrays:
    """Return the mean of each window, rounded for an integer layer."""
    sums, counts = np.zeros((layer.batch, layer.channels, *layer.out_spatial)), np.zeros(layer.out_spatial)
    for values, positions in iterate_taps(layer, operands["x"], layer.pad_value):
        is_counted = positions >= (IN_PADDING if layer.count_include_pad else 0)
        sums += np.where(is_counted, values, 0)
        counts += is_counted
    return {"y": to_output_layout(layer, sums / counts if layer.is_float else round_half_away(sums / counts))}


def _compute_average_magnitudes(layer: AvgPool, operands: Arrays) -> HostArray:
    return compute_avg_pool(layer.replace(pad_value=abs(layer.pad_value)), get_operand_magnitudes(operands))["y"]


def _sample_pool_options(sampler: LayerSampler) -> Options:
    options = sampler.sample_window_options(sampler.sample_channel_count(), global_probability=0.2)
    return options | sampler.sample_type_options() | {"ceil_mode": sampler.sample_feature("ceil_mode")}


def generate_max_pool(key: ParamsKey, random: Random) -> MaxPool:
    """Return a random MaxPool within `key`."""
    sampler = LayerSampler.from_random(key, random)
    indices = sampler.choice(_INDEX_MODES) if sampler.sample_feature("indices") else None
    return MaxPool(indices=indices, **_sample_pool_options(sampler))


def generate_avg_pool(key: ParamsKey, random: Random) -> AvgPool:
    """Return a random AvgPool within `key`."""
    sampler = LayerSampler.from_random(key, random)
    options = _sample_pool_options(sampler)
    if sampler.sample_feature("count_include_pad"):
        options.update(count_include_pad=True, pad_value=1.5 if DTYPES[options["dtype"]].is_float else 7)
    return AvgPool(**options)


def convert_max_pool(node: OnnxNode) -> list[Value]:
    """Convert ONNX's MaxPool or GlobalMaxPool."""
    x, is_column_major = node.get_input(0), bool(node.attributes.get("storage_order"))
    layer = MaxPool(**_read_pool_options(node), indices="plane" if node.has_output(1) else None)
    outputs = node.add_multi_output_layer(layer, x)
    if layer.indices:
        outputs[1].host_conversion = partial(_convert_to_onnx_indices, x.shape, is_column_major)
    return outputs


def convert_average_pool(node: OnnxNode) -> AvgPool:
    """Convert ONNX's AveragePool or GlobalAveragePool."""
    return AvgPool(**_read_pool_options(node), count_include_pad=bool(node.attributes.get("count_include_pad")))


def _read_pool_options(node: OnnxNode) -> Options:
    x, options = node.get_input(0), read_window_options(node)
    # The formulas of auto_pad do not depend on ceil_mode.
    ceil_mode = bool(node.attributes.get("ceil_mode")) and not isinstance(options["padding"], str)
    window = node.attributes.get("kernel_shape", x.shape[2:])
    return options | {"input": x.spec, "window": window, "ceil_mode": ceil_mode}


def _convert_to_onnx_indices(input_shape: tuple[int, ...], is_column_major: bool, indices: HostArray) -> HostArray:
    """Return indices within planes as int64 indices into the whole input."""
    batch, channels, *spatial = input_shape
    if is_column_major:
        indices = np.ravel_multi_index(np.unravel_index(indices, spatial), spatial, order="F")
    planes = np.arange(batch * channels).reshape(batch, channels, *[1] * len(spatial))
    return np.asarray(indices + planes * prod(spatial), np.int64)


OPERATORS = [
    Operator(
        layer_type=MaxPool,
        compute_reference=compute_max_pool,
        compute_term_magnitudes=lambda layer, operands: np.zeros(()),  # A maximum is exact.
        generate_layer=generate_max_pool,
        onnx_converters={"MaxPool": convert_max_pool, "GlobalMaxPool": convert_max_pool},
    ),
    Operator(
        layer_type=AvgPool,
        compute_reference=compute_avg_pool,
        compute_term_magnitudes=_compute_average_magnitudes,
        generate_layer=generate_avg_pool,
        onnx_converters={"AveragePool": convert_average_pool, "GlobalAveragePool": convert_average_pool},
    ),
]
