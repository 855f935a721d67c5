"""The im2col operator."""

from math import prod
from random import Random
from typing import Literal, Self, Unpack

import numpy as np
from pydantic import Field

from clselect.core import arguments
from clselect.core.key import ParamsKey
from clselect.core.operand import Operand
from clselect.core.operator import Arrays, Operator
from clselect.core.quantization import BYTE_TYPES
from clselect.core.sampler import LayerSampler
from clselect.core.shape_options import Options
from clselect.core.windowed import Windowed
from clselect.execution.arrays import ArrayInput, ArrayResult
from clselect.execution.functional import FunctionOptions, PaddingLike, PerAxis, merge_options, run_windowed_layer
from clselect.reference.windows import iterate_taps
from clselect_runtime.dtypes import DTYPES
from clselect_runtime.tensor_spec import TensorSpec, parse_storage
from clselect_runtime.type_aliases import Defines


class Im2Col(Windowed):
    """One patch of the input in each row: (batch, positions, length), or (batch, groups, positions, length).

    `out_layout` sets the order of the columns: (window, channel) for NHWC, and (channel, window) otherwise.
    """

    operator_features = frozenset({"groups", "bias_column", "pad_value"})

    op: Literal["im2col"] = "im2col"
    groups: int = Field(1, description="The number of independent groups of channels.")
    bias_column: bool = Field(False, description="Whether a 1 is appended to each row.")
    pad_value: float = Field(0, description="The value of the padding.")

    @classmethod
    def parse_options(cls, options: Options) -> Options:
        if parse_storage(options["out_storage"] or "buffer") != "buffer":
            raise ValueError(f"out_storage must be 'buffer' for im2col, got {options['out_storage']!r}")
        options = super().parse_options(options)
        if not DTYPES[options["dtype"]].is_float and options["dtype"] not in BYTE_TYPES:
            raise TypeError(f"im2col needs a float type, int8 or uint8, got {options['dtype']}: cast the input")
        options["groups"] = arguments.parse_integer("groups", options["groups"], 1)
        options["bias_column"] = arguments.parse_bool("bias_column", options["bias_column"])
        options["pad_value"] = arguments.parse_element("pad_value", options["pad_value"], options["dtype"])
        return options | {"out_layout": "NHWC" if options["out_layout"] == "NHWC" else "NCHW", "out_storage": "buffer"}

    def check_options(self) -> None:
        if self.channels % self.groups:
            raise ValueError(f"groups={self.groups} must divide the {self.channels} channels")
        if self.bias_column and not self.is_float:
            raise ValueError(f"bias_column needs a float type, got {self.dtype}: an integer bias is added as int32")
        if self.epilogue or self.quant or self.out_dtype != self.dtype:
            raise ValueError("im2col only moves values: it takes no activation, residual, post_ops, quant or out_dtype")
        super().check_options()

    @property
    def patch_length(self) -> int:
        """The length of a row, without the bias column."""
        return self.channels // self.groups * self.tap_count

    @property
    def output(self) -> tuple[int, ...]:
        group_axis = (self.groups,) if self.groups > 1 else ()
        return (self.batch, *group_axis, prod(self.out_spatial), self.patch_length + self.bias_column)

    @property
    def reduction_length(self) -> int:
        return 1

    def get_operands(self) -> list[Operand]:
        return [
            Operand("x", TensorSpec(self.input, self.dtype, self.layout, self.storage), has_layout=True),
            Operand("y", TensorSpec(self.output, self.dtype), "output"),
        ]

    def get_features(self) -> dict[str, bool]:
        features = {"groups": self.groups > 1, "bias_column": self.bias_column, "pad_value": self.pad_value != 0}
        return super().get_features() | features

    def get_jit_constants(self) -> Defines:
        pitches = self.operands["y"].strides
        return super().get_jit_constants() | {
            "GROUPS": self.groups,
            "BIAS_COLUMN": self.bias_column,
            "CHANNELS_LAST": self.out_layout == "NHWC",
            "Y_PITCH_GROUP": pitches[1] if self.groups > 1 else 0,
            "Y_PITCH_ROW": pitches[-2],
            "Y_PITCH_COLUMN": pitches[-1],
        }

    def get_table_rows(self) -> dict[str, float]:
        return {"PAD_VALUE": self.pad_value}

    def with_layouts(self, layout: str, out_layout: str) -> Self:
        return super().with_layouts(layout, self.out_layout)  # The order of the columns is a part of the result.


def im2col(
    x: ArrayInput,
    window: PerAxis,
    *,
    stride: PerAxis = 1,
    padding: PaddingLike = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    bias_column: bool = False,
    pad_value: float = 0,
    **options: Unpack[FunctionOptions],
) -> ArrayResult:
    """Return one patch of `x` in each row.

    Args:
        x: The input, with a batch, channels and 1 to 3 spatial axes.
        window: The patch's size.
        stride: The distance between patches.
        padding: As for `conv`.
        dilation: The distance between the taps of a patch.
        groups: The number of independent groups of channels.
        bias_column: Whether to append a 1 to each row. It needs a float type.
        pad_value: The value of the padding.
        **options: See FunctionOptions.

    Returns:
        An array of the same kind as `x`: (batch, positions, length), or (batch, groups, positions, length).

    Raises:
        ValueError: If an option or a shape is invalid.
        TypeError: If the element type is not supported.
        NoKernelError: If no kernel, or not the forced one, can run the layer.
    """
    layer_options = merge_options(options, window=window, stride=stride, padding=padding, dilation=dilation)
    layer_options.update(groups=groups, bias_column=bias_column, pad_value=pad_value)
    return run_windowed_layer(Im2Col, x, layer_options)


def compute_im2col(layer: Im2Col, operands: Arrays) -> Arrays:
    """Return the matrix of patches."""
    patches = np.stack([values for values, _ in iterate_taps(layer, operands["x"], layer.pad_value)], -1)
    group_channels, position_count = layer.channels // layer.groups, prod(layer.out_spatial)
    patches = patches.reshape(layer.batch, layer.groups, group_channels, position_count, layer.tap_count)
    rows = np.moveaxis(patches, 2, 4 if layer.out_layout == "NHWC" else 3)
    rows = rows.reshape(*layer.output[:-1], layer.patch_length)
    return {"y": np.concatenate([rows, np.ones((*rows.shape[:-1], int(layer.bias_column)))], -1)}


def generate_im2col(key: ParamsKey, random: Random) -> Im2Col:
    """Return a random Im2Col within `key`."""
    sampler = LayerSampler.from_random(key, random)
    groups = sampler.randint(2, 3) if sampler.sample_feature("groups") else 1
    options = sampler.sample_type_options() | sampler.sample_window_options(groups * sampler.sample_channel_count())
    options.pop("out_storage", None)
    if sampler.sample_feature("pad_value"):
        options["pad_value"] = 1.5 if DTYPES[options["dtype"]].is_float else 7
    return Im2Col(groups=groups, bias_column=sampler.sample_feature("bias_column"), **options)


OPERATOR = Operator(
    layer_type=Im2Col,
    compute_reference=compute_im2col,
    compute_term_magnitudes=lambda layer, operands: np.zeros(()),  # A copy is exact.
    generate_layer=generate_im2col,
)
