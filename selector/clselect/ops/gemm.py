"""The general matrix multiplication operator."""

import math
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from random import Random
from typing import ClassVar, Literal, Self, Unpack

import numpy as np
from pydantic import Field

from clselect.core import arguments
from clselect.core.dataflow import Value
from clselect.core.key import ParamsKey
from clselect.core.onnx_node import OnnxNode
from clselect.core.operand import Operand
from clselect.core.operator import Arrays, Operator
from clselect.core.quantization import FixedPoint
from clselect.core.sampler import LayerSampler
from clselect.core.shape_options import Options, ShapeOption
from clselect.core.weighted import Weighted
from clselect.execution.arrays import ArrayInput, ArrayResult, convert_to_array, convert_to_row_major, describe_array
from clselect.execution.functional import FunctionOptions, get_weight_dtype, merge_options, run_layer
from clselect.ops.conv import scale_sampled_weights
from clselect.reference.numerics import get_operand_magnitudes, round_half_away, subtract_zero_points
from clselect_runtime.dtypes import DTYPES
from clselect_runtime.jit_constants import MAP_AXES, make_index_map
from clselect_runtime.tensor import Tensor
from clselect_runtime.tensor_spec import TensorSpec, compute_broadcast_pitches
from clselect_runtime.type_aliases import Defines, HostArray

MAX_BATCH_AXES = MAP_AXES - 2


class Gemm(Weighted):
    """`y = alpha * a @ b + beta * c`. Leading axes and 1-D operands behave as in `np.matmul`.

    In dispatch data, `a` is the operand "x" and `b` is "w".
    """

    operator_features = frozenset({"trans_a", "trans_b", "alpha", "c", "depth", "broadcast"})
    shape_options: ClassVar[Mapping[str, ShapeOption]] = {
        "a": ShapeOption("x", {"dtype": "dtype"}),
        "b": ShapeOption("w", {"weight_dtype": "dtype"}),
        "c": ShapeOption("c"),
    }

    op: Literal["gemm"] = "gemm"
    a: tuple[int, ...] = Field(description="The shape of a, or a TensorSpec.")
    b: tuple[int, ...] = Field(description="The shape of b, or a TensorSpec.")
    c: tuple[int, ...] | None = Field(None, description="The shape of c, which broadcasts to the result.")
    alpha: float = Field(1.0, description="The factor of the product.")
    beta: float = Field(1.0, description="The factor of c. With 0, c is not read.")
    trans_a: bool = Field(False, description="Whether the last two axes of a are swapped.")
    trans_b: bool = Field(False, description="Whether the last two axes of b are swapped.")
    depth: int | None = Field(None, description="The number of planes that the rows of the result are split into.")
    constant_b: bool = Field(False, description="Whether a plan holds b, so that packing it is free. plan sets it.")

    @classmethod
    def parse_options(cls, options: Options) -> Options:
        for name in ("alpha", "beta"):
            options[name] = arguments.parse_real(name, options[name])
        for name in ("trans_a", "trans_b", "constant_b"):
            options[name] = arguments.parse_bool(name, options[name])
        if options["depth"] is not None:
            options["depth"] = arguments.parse_integer("depth", options["depth"], 1)
        if not options["beta"]:
            options["views"] = tuple(view for view in options["views"] if getattr(view, "operand", None) != "c")
        return super().parse_options(options)

    def check_options(self) -> None:
        if not self.a or not self.b or max(len(self.a), len(self.b)) > MAX_BATCH_AXES + 2:
            raise ValueError(f"a and b need 1 to {MAX_BATCH_AXES + 2} axes, got shapes {self.a} and {self.b}")
        if (b_rows := self._order_b_axes(self.b, 1)[-2]) != self.k:
            a_text = f"{self.a} transposed" if self.trans_a else self.a
            b_text = f"{self.b} transposed" if self.trans_b else self.b
            raise ValueError(f"a {a_text} has {self.k} columns, but b {b_text} has {b_rows} rows")
        if self.depth and (self.m % self.depth or len(self.a) == 1):
            raise ValueError(f"depth={self.depth} must divide the {self.m} rows of a matrix a, got shape {self.a}")
        if self.c is not None:
            self._get_result_pitches(TensorSpec(self.c))
        if not (math.isfinite(self.alpha) and math.isfinite(self.beta)):
            raise ValueError(f"alpha and beta must be finite, got {self.alpha} and {self.beta}")
        allows_factors = self.is_float or isinstance(self.quant, FixedPoint)
        if not allows_factors and (self.alpha != 1 or self.beta not in (0, 1)):
            raise ValueError(f"an integer GEMM needs alpha 1 and beta 0 or 1, got {self.alpha} and {self.beta}")
        super().check_options()

    def check_fixed_point(self, quant: FixedPoint) -> None:
        if self.dtype not in ("int8", "int16") or not self.dtype == self.weight_dtype == self.out_dtype:
            raise TypeError(
                "FixedPoint needs a, b and the result all int8 or all int16, "
                f"got {self.dtype}, {self.weight_dtype} and {self.out_dtype}"
            )
        arguments.parse_integer(f"fraction_bits of {self.dtype}", quant.fraction_bits, 1, DTYPES[self.dtype].bits - 1)
        if self.c is not None or self.activation:
            raise ValueError("FixedPoint takes no c and no activation")

    @property
    def input(self) -> tuple[int, ...]:
        """The shape of `a`."""
        return self.a

    @property
    def m(self) -> int:
        """The number of rows of the result."""
        return self._order_a_axes(self.a, 1)[-2]

    @property
    def k(self) -> int:
        """The length of the reduction."""
        return self._order_a_axes(self.a, 1)[-1]

    @property
    def n(self) -> int:
        """The number of columns of the result."""
        return self._order_b_axes(self.b, 1)[-1]

    @property
    def reduction_length(self) -> int:
        return self.k

    @property
    def out_channels(self) -> int:
        return self.n

    @property
    def channel_axis(self) -> int:
        return -1

    @cached_property
    def batch_shape(self) -> tuple[int, ...]:
        """The broadcast of the leading axes of `a` and `b`."""
        try:
            return np.broadcast_shapes(self.a[:-2], self.b[:-2])
        except ValueError:
            raise ValueError(f"the leading axes of a {self.a} and b {self.b} do not broadcast") from None

    @property
    def row_shape(self) -> tuple[int, ...]:
        """The axes that index the rows of the result: (*batch_shape, planes, rows of a plane)."""
        plane_count = self.depth or 1
        return (*self.batch_shape, plane_count, self.m // plane_count)

    @property
    def output(self) -> tuple[int, ...]:
        axes = zip((*self.row_shape, self.n), self._is_output_axis, strict=True)
        return tuple(size for size, is_present in axes if is_present)

    @property
    def unread_operands(self) -> tuple[str, ...]:
        return ("c",) if self.c is not None and not self.beta else ()

    @property
    def default_constants(self) -> tuple[str, ...]:
        return ("w",) if self.constant_b else ()

    def get_pitches(self, operand: str) -> tuple[int, ...]:
        """Return an operand's pitches after transposition and broadcasting.

        They follow (*row_shape, k) for "x", (*batch_shape, k, n) for "w", and (*row_shape, n) for the others.
        """
        spec = self.operands[operand]
        if operand not in ("x", "w"):
            return self._get_result_pitches(spec)
        order_axes = self._order_a_axes if operand == "x" else self._order_b_axes
        pitches = order_axes(
            [0 if size == 1 else pitch for size, pitch in zip(spec.shape, spec.strides, strict=True)], 0
        )
        pitches = (0,) * (len(self.batch_shape) + 2 - len(pitches)) + pitches
        return self._split_row_pitch(pitches) if operand == "x" else pitches

    def get_operands(self) -> list[Operand]:
        operands = [
            Operand("x", TensorSpec(self.a, self.dtype), label="a"),
            Operand("w", TensorSpec(self.b, self.weight_dtype), "constant", label="b"),
            Operand("y", TensorSpec(self.output, self.out_dtype), "output"),
        ]
        if self.c is not None and self.beta:
            operands.append(Operand("c", TensorSpec(self.c, self.bias_dtype), "constant"))
        return operands

    def get_features(self) -> dict[str, bool]:
        batch = math.prod(self.batch_shape)
        return {
            "batch": batch > 1,
            "broadcast": batch > min(math.prod(self.a[:-2]), math.prod(self.b[:-2])),
            "trans_a": self.trans_a,
            "trans_b": self.trans_b,
            "alpha": self.alpha != 1,
            "c": "c" in self.operands,
            "depth": self.depth is not None,
        }

    def get_jit_constants(self) -> Defines:
        constants: Defines = {
            "GEMM_M": self.m,
            "GEMM_N": self.n,
            "GEMM_K": self.k,
            "GEMM_BATCH": math.prod(self.batch_shape),
            "HAS_C": "c" in self.operands,
            "HAS_ALPHA": self.is_float and self.alpha != 1,
        }
        for operand in self.operands:
            *outer_pitches, column_pitch = self.get_pitches(operand)
            if operand == "w":
                constants["W_PITCH_ROW"] = outer_pitches.pop()
                constants["W_BATCH"] = make_index_map(self.batch_shape, outer_pitches)
            else:
                constants[f"{operand.upper()}_ROWS"] = make_index_map(self.row_shape, outer_pitches)
            constants[f"{operand.upper()}_PITCH_COLUMN"] = column_pitch
        return constants

    def get_table_rows(self) -> dict[str, float]:
        if isinstance(self.quant, FixedPoint) and self.alpha != 1:
            limits = np.iinfo(self.dtype)
            scaled = min(abs(self.alpha), 2**16) * 2**self.quant.fraction_bits  # Any larger alpha saturates too.
            return {"SCALE": np.clip(math.copysign(math.floor(scaled + 0.5), self.alpha), limits.min, limits.max)}
        return {"ALPHA": self.alpha, "BETA": self.beta} if self.is_float else {}

    def with_constants(self, names: Collection[str]) -> Self:
        if "c" in names and "w" not in names:
            raise ValueError("a plan that holds c must hold b too; or pass both on each call")
        return super().with_constants(names).replace(constant_b="w" in names)

    @property
    def _is_output_axis(self) -> tuple[bool, ...]:
        """For each axis of (*row_shape, n), whether the result's shape has it."""
        return (*[True] * len(self.batch_shape), bool(self.depth), len(self.a) > 1, len(self.b) > 1)

    def _order_a_axes(self, values: Sequence[int], missing: int) -> tuple[int, ...]:
        """Return per-axis values of `a` as (*batch, m, k). `missing` stands for the m of a vector."""
        return (missing, *values) if len(values) == 1 else _transpose_if(self.trans_a, values)

    def _order_b_axes(self, values: Sequence[int], missing: int) -> tuple[int, ...]:
        """Return per-axis values of `b` as (*batch, k, n). `missing` stands for the n of a vector."""
        return (*values, missing) if len(values) == 1 else _transpose_if(self.trans_b, values)

    def _split_row_pitch(self, pitches: tuple[int, ...]) -> tuple[int, ...]:
        """Return the pitches of (*batch, m, columns) for the axes (*row_shape, columns)."""
        *batch_pitches, row_pitch, column_pitch = pitches
        return (*batch_pitches, row_pitch * self.row_shape[-1], row_pitch, column_pitch)

    def _get_result_pitches(self, spec: TensorSpec) -> tuple[int, ...]:
        """Return the pitches along (*row_shape, n) of a tensor that broadcasts to the result."""
        if (pitches := compute_broadcast_pitches(spec, self.output)) is not None:
            remaining = iter(pitches)
            return tuple(next(remaining) if is_present else 0 for is_present in self._is_output_axis)
        matrix_shape = (*self.batch_shape, self.m, self.n)
        if self.depth and (pitches := compute_broadcast_pitches(spec, matrix_shape)) is not None:
            return self._split_row_pitch(pitches)
        raise ValueError(f"c {spec.shape} does not broadcast to the result's {self.output}")


def _transpose_if(condition: bool, values: Sequence[int]) -> tuple[int, ...]:
    return (*values[:-2], values[-1], values[-2]) if condition else tuple(values)


def gemm(
    a: ArrayInput,
    b: ArrayInput,
    c: ArrayInput | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    trans_a: bool = False,
    trans_b: bool = False,
    depth: int | None = None,
    **options: Unpack[FunctionOptions],
) -> ArrayResult:
    """Return `alpha * a @ b + beta * c`. Leading axes and 1-D operands behave as in `np.matmul`.

    Args:
        a: The left matrix or matrices.
        b: The right matrix or matrices.
        c: An array that broadcasts to the result. For integer inputs it is the int32 bias.
        alpha: The factor of the product.
        beta: The factor of `c`. With 0, `c` is not read.
        trans_a: Whether to swap the last two axes of `a`.
        trans_b: Whether to swap the last two axes of `b`.
        depth: A divisor of M, which gives the result the shape (..., depth, M / depth, N).
        **options: See FunctionOptions.

    Returns:
        An array of the same kind as `a`.

    Raises:
        ValueError: If an option or a shape is invalid.
        TypeError: If the element types do not match.
        NoKernelError: If no kernel, or not the forced one, can run the layer.
    """
    layer_options = merge_options(options, alpha=alpha, beta=beta, trans_a=trans_a, trans_b=trans_b, depth=depth)
    a = convert_to_row_major(a) if isinstance(a, Tensor) else convert_to_array(a, "a")
    b = convert_to_row_major(b) if isinstance(b, Tensor) else convert_to_array(b, "b")
    layer_options.update(a=describe_array(a, "NCHW", "a"), b=b.shape, weight_dtype=get_weight_dtype(b, a))
    if c is not None:
        c = convert_to_array(c, "c")
        layer_options["c"] = c.shape
    return run_layer(Gemm, {"x": a, "w": b, "c": c}, layer_options)


def compute_gemm(layer: Gemm, operands: Arrays) -> Arrays:
    """Return `alpha * a @ b + beta * c`, or the saturating product of FixedPoint."""
    a, b = operands["x"], operands["w"]
    if a.ndim == 1:
        a = a[None]
    elif layer.trans_a:
        a = a.swapaxes(-1, -2)
    if b.ndim == 1:
        b = b[:, None]
    elif layer.trans_b:
        b = b.swapaxes(-1, -2)
    if isinstance(layer.quant, FixedPoint):
        return {"y": _multiply_fixed_point(layer, a, b, layer.quant.fraction_bits).reshape(layer.output)}
    a, b = subtract_zero_points(layer, a, b, w_channel_axis=-1)
    y = layer.alpha * (a @ b)
    if "c" in layer.operands:
        c = operands["c"]
        # With `depth`, c may broadcast to the shape before or after the rows are split into planes.
        if compute_broadcast_pitches(TensorSpec(c.shape), layer.output) is not None:
            y = y.reshape(layer.output)
        y = y + layer.beta * c
    return {"y": y.reshape(layer.output)}


def _multiply_fixed_point(layer: Gemm, a: HostArray, b: HostArray, fraction_bits: int) -> HostArray:
    def round_product(product: HostArray) -> HostArray:
        return np.asarray(np.floor(product / 2**fraction_bits + 0.5))

    limits, wide_limits = np.iinfo(layer.dtype), np.iinfo("int16" if layer.dtype == "int8" else "int32")
    y = np.zeros((*layer.batch_shape, layer.m, layer.n))
    for k in range(layer.k):
        y = np.clip(y + round_product(a[..., :, k, None] * b[..., None, k, :]), wide_limits.min, wide_limits.max)
    y = np.clip(y, limits.min, limits.max)
    if layer.alpha == 1:
        return y
    return round_product(y * np.clip(round_half_away(layer.alpha * 2**fraction_bits), limits.min, limits.max))


def _compute_term_magnitudes(layer: Gemm, operands: Arrays) -> HostArray:
    return compute_gemm(layer.replace(alpha=abs(layer.alpha), beta=abs(layer.beta)), get_operand_magnitudes(operands))[
        "y"
    ]


def _adjust_samples(layer: Gemm, operands: Arrays) -> Arrays:
    if not isinstance(layer.quant, FixedPoint):
        return scale_sampled_weights(layer, operands)
    # With weights of the type's full range, nearly every sum would saturate.
    type_maximum = np.iinfo(layer.dtype).max
    maximum = min(type_maximum, max(int(2**layer.quant.fraction_bits / math.sqrt(max(layer.k, 1))), 2))
    return {"w": np.rint(operands["w"] * (maximum / type_maximum))}


def generate_gemm(key: ParamsKey, random: Random) -> Gemm:
    """Return a random GEMM within `key`."""
    sampler = LayerSampler.from_random(key, random)
    options = sampler.sample_weighted_type_options()
    m, n, k = (sampler.sample_channel_count() if sampler.random() < 0.8 else sampler.randint(1, 8) for _ in range(3))
    k *= sampler.choice((1, 1, 4))
    if sampler.sample_feature("depth"):
        depth = options["depth"] = sampler.randint(2, 3)
        m = max(m // depth, 1) * depth
    if sampler.sample_feature("empty", 0.05):
        m, n, k = sampler.choice([(0, n, k), (m, 0, k), (m, n, 0), (m, n, 0)])
    batch_shapes: list[tuple[tuple[int, ...], tuple[int, ...]]] = [((), ())]
    if sampler.sample_feature("broadcast", 0.5):
        batch_shapes = [((3,), ()), ((), (2,)), ((2, 1), (3,))]
    elif sampler.sample_feature("batch"):
        batch_shapes = [((2,), (2,))]
    a_batch, b_batch = sampler.choice(batch_shapes)
    if sampler.sample_feature("alpha"):
        options["alpha"] = sampler.choice((0.5, -1.25))
    if sampler.sample_feature("c"):
        options["c"] = sampler.choice([(n,), (m, 1), (m, n), ()])
        options["beta"] = sampler.choice((1, -0.5)) if DTYPES[options["dtype"]].is_float else 1
    trans_a, trans_b = sampler.sample_feature("trans_a"), sampler.sample_feature("trans_b")
    return Gemm(
        a=_transpose_if(trans_a, (*a_batch, m, k)),
        b=_transpose_if(trans_b, (*b_batch, k, n)),
        trans_a=trans_a,
        trans_b=trans_b,
        constant_b=sampler.random() < 0.5,
        **options,
    )


def convert_gemm(node: OnnxNode) -> Value:
    """Convert ONNX's Gemm or MatMul."""
    a, b = node.get_input(0), node.get_input(1)
    beta = node.attributes.get("beta", 1)
    c = node.find_input(2) if beta else None
    layer = Gemm(
        a=a.spec,
        b=b.spec,
        c=c.shape if c else None,
        alpha=node.attributes.get("alpha", 1),
        beta=beta,
        trans_a=bool(node.attributes.get("transA")),
        trans_b=bool(node.attributes.get("transB")),
    )
    return node.add_layer(layer, a, b, c)


OPERATOR = Operator(
    layer_type=Gemm,
    compute_reference=compute_gemm,
    compute_term_magnitudes=_compute_term_magnitudes,
    adjust_samples=_adjust_samples,
    generate_layer=generate_gemm,
    onnx_converters={"Gemm": convert_gemm, "MatMul": convert_gemm},
)
