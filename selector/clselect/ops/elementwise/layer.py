"""Elementwise: a list of post-ops with no layer before it."""

from collections.abc import Mapping
from functools import cached_property
from random import Random
from typing import Any, ClassVar, Literal

import numpy as np
from pydantic import Field

from clselect.core import arguments
from clselect.core.activations import convert_to_post_op
from clselect.core.key import ParamsKey
from clselect.core.layer import Layer
from clselect.core.operand import Operand
from clselect.core.operator import Arrays
from clselect.core.post_op_code import generate_post_op_code
from clselect.core.post_ops import PostOp, check_value_dtypes, infer_value_dtypes
from clselect.core.quantization import BYTE_TYPES
from clselect.core.sampler import LayerSampler
from clselect.core.shape_options import Options, ShapeOption
from clselect_runtime.dtypes import DTYPES, parse_dtype
from clselect_runtime.jit_constants import MAP_AXES, make_index_map
from clselect_runtime.tensor_spec import TensorSpec, compute_broadcast_pitches
from clselect_runtime.type_aliases import Defines

_FUNCTIONS = ("affine", "normalize", "quantize", "dequantize")


class Elementwise(Layer):
    """Applies `function`, then `activation`, then `post_ops` to each element of the operand "x".

    Every operand broadcasts to the result. `post_ops` may read "x" and the `other_inputs`, which are named "x1", "x2"
    and so on. The running value starts with the type `dtype`, which comparisons and casts change. The operands of a
    post-op are cast to the type of the running value, and the last value is cast to `out_dtype`.

    `function` is one of these, in which a missing scale is 1 and a missing shift is 0:

    - "affine": `x * scale + shift`.
    - "normalize": the same for a 16-bit `x`, with a float32 scale and shift.
    - "quantize": `saturate(round_to_even(x / scale) + shift)`, from float32 to 8 bits.
    - "dequantize": `(x - shift) * scale`, from 8 bits to float32.
    """

    operator_features = frozenset(
        {"scale", "shift", "normalize", "quantize", "dequantize", "other_inputs", "typed_values", "high_rank"}
    )
    max_merged_rank: ClassVar[int] = MAP_AXES
    """The number of axes that an operand may have after its contiguous axes are merged."""
    shape_options: ClassVar[Mapping[str, ShapeOption]] = {
        **Layer.shape_options,
        "scale": ShapeOption("scale"),
        "shift": ShapeOption("shift"),
    }

    op: Literal["elementwise"] = "elementwise"
    input: tuple[int, ...] = Field(description="The input's shape, or a TensorSpec.")
    scale: tuple[int, ...] | None = Field(None, description="The shape of the operand scale.")
    shift: tuple[int, ...] | None = Field(None, description="The shape of the operand shift, or zero point.")
    function: str = Field("affine", description="affine, normalize, quantize or dequantize.")
    axis: int = Field(-1, description="The axis that per-channel values follow.")
    other_inputs: tuple[tuple[int, ...], ...] = Field((), description="The shapes of the operands x1, x2 and so on.")
    other_dtypes: tuple[str, ...] = Field((), description="The types of other_inputs. The default is dtype for all.")

    @classmethod
    def parse_options(cls, options: Options) -> Options:
        options["function"] = arguments.parse_choice("function", options["function"], _FUNCTIONS)
        if not arguments.is_sequence(shapes := options["other_inputs"]):
            raise TypeError(f"other_inputs must be a list of shapes, got {shapes!r}")
        options["other_inputs"] = tuple(arguments.parse_shape("each of other_inputs", shape) for shape in shapes)
        options["other_dtypes"] = _parse_other_dtypes(options)
        return super().parse_options(options)

    @classmethod
    def get_default_out_dtype(cls, options: Options) -> str:
        dtype = {"quantize": "int8", "dequantize": "float32"}.get(options["function"], options["dtype"])
        return infer_value_dtypes(options["post_ops"], str(dtype))[-1]

    def check_options(self) -> None:
        rank = max(len(self.output), 1)
        if self.residual or self.quant:
            raise ValueError(f"Elementwise takes no residual and no quant, got {self.residual} and {self.quant}")
        arguments.parse_integer("axis", self.axis, -rank, rank - 1)
        if rank > MAP_AXES:
            self._make_index_maps()  # Raises if too many axes remain after merging.
        if self.function in ("quantize", "dequantize"):
            self._check_quantization_types()
        elif self.function == "normalize" and not (self.is_float and DTYPES[self.dtype].bits == 16):
            raise TypeError(f"function 'normalize' needs a 16-bit float type, got {self.dtype}")
        elif not self.is_float and (self.scale is not None or self.shift is not None or self.activation):
            raise TypeError(f"scale, shift and activation need a float type, got {self.dtype}; use post_ops")

    @cached_property
    def output(self) -> tuple[int, ...]:
        shapes = [shape for shape in (self.input, self.scale, self.shift, *self.other_inputs) if shape is not None]
        try:
            return np.broadcast_shapes(*shapes)
        except ValueError:
            raise ValueError(f"the shapes {shapes} do not broadcast") from None

    @property
    def channel_axis(self) -> int:
        return self.axis

    @property
    def is_per_channel(self) -> bool:
        """Whether a post-op has a value for each index of `axis`."""
        return any(post_op.is_per_channel for post_op in self.all_post_ops)

    @property
    def table_channel_count(self) -> int:
        return self.out_channels if self.is_per_channel else 1

    @property
    def reduction_length(self) -> int:
        return 1

    @cached_property
    def epilogue(self) -> tuple[PostOp, ...]:
        """The activation alone, since EPILOGUE cannot read this layer's tensors. APPLY_ALL_POST_OPS applies all."""
        return (convert_to_post_op(self.activation),) if self.activation else ()

    @cached_property
    def all_post_ops(self) -> tuple[PostOp, ...]:
        scale, shift = 1.0 if self.scale is None else "scale", 0.0 if self.shift is None else "shift"
        leading: tuple[PostOp, ...] = ()
        if self.function == "quantize":
            leading = (PostOp("quantize", scale, shift),)
        elif self.function == "dequantize":
            leading = (PostOp("cast_float32"), PostOp("dequantize", scale, shift))
        elif self.scale is not None and self.shift is not None:
            leading = (PostOp("multiply_add", scale, shift),)
        elif self.scale is not None:
            leading = (PostOp("multiply", scale),)
        elif self.shift is not None:
            leading = (PostOp("add", shift),)
        post_ops = (*leading, *self.epilogue, *self.post_ops)
        if infer_value_dtypes(post_ops, self.dtype)[-1] == self.out_dtype:
            return post_ops
        return (*post_ops, PostOp(f"cast_{self.out_dtype}"))

    @property
    def post_op_dtype(self) -> str:
        return self.dtype

    @property
    def post_op_tensor_names(self) -> tuple[str, ...]:
        return self.get_operand_names("input")

    def get_operands(self) -> list[Operand]:
        operands = [Operand("x", TensorSpec(self.input, self.dtype))]
        if self.scale is not None:
            scale_dtype = self.dtype if self.function == "affine" else "float32"
            operands.append(Operand("scale", TensorSpec(self.scale, scale_dtype)))
        if self.shift is not None:
            shift_dtype = {"normalize": "float32", "quantize": self.out_dtype}.get(self.function, self.dtype)
            operands.append(Operand("shift", TensorSpec(self.shift, shift_dtype)))
        for index, shape in enumerate(self.other_inputs):
            dtype = self.other_dtypes[index] if self.other_dtypes else self.dtype
            operands.append(Operand(f"x{index + 1}", TensorSpec(shape, dtype)))
        return [*operands, Operand("y", TensorSpec(self.output, self.out_dtype), "output")]

    def get_features(self) -> dict[str, bool]:
        return {
            "scale": self.scale is not None,
            "shift": self.shift is not None,
            "other_inputs": bool(self.other_inputs),
            "typed_values": self._has_typed_values,
            "high_rank": len(self.output) > MAP_AXES,
            **{function: self.function == function for function in _FUNCTIONS if function != "affine"},
        }

    def get_key_fields(self) -> dict[str, Any]:
        dtypes = (*infer_value_dtypes(self.all_post_ops, self.dtype), *self.other_dtypes)
        return {"device_features": {"fp64"}} if "float64" in dtypes else {}

    def get_pitches(self, operand: str) -> tuple[int, ...]:
        """Return an operand's pitches along the result's axes, with 0 where it is broadcast."""
        return compute_broadcast_pitches(self.operands[operand], self.output) or (0,) * len(self.output)

    def get_channel_pitches(self) -> list[int]:
        """Return the pitches of the epilogue table's channel along the result's axes."""
        pitches = [0] * len(self.output)
        if self.is_per_channel:
            pitches[self.axis] = 1
        return pitches

    def get_jit_constants(self) -> Defines:
        """Return the post-ops' code, and the maps from a row-major result index to each operand and the channel."""
        return {
            **self._make_index_maps(),
            "CHANNEL_MAP": make_index_map(self.output, self.get_channel_pitches()),
            "HAS_SCALE": self.scale is not None,
            "HAS_SHIFT": self.shift is not None,
            "QUANTIZES": self.function == "quantize",
            "DEQUANTIZES": self.function == "dequantize",
            "APPLY_ALL_POST_OPS(lanes, value)": generate_post_op_code(self, self.all_post_ops, self.dtype, "x_value"),
        }

    @property
    def _has_typed_values(self) -> bool:
        """Whether the layer has a type or a change of type that `function` alone does not imply."""
        if self.other_dtypes or not all(post_op.definition.is_float_to_float for post_op in self.post_ops):
            return True
        if self.function in ("quantize", "dequantize"):
            return False
        return not self.is_float or DTYPES[self.dtype].compute_type != DTYPES[self.out_dtype].compute_type

    def _make_index_maps(self) -> Defines:
        return {f"{name.upper()}_MAP": make_index_map(self.output, self.get_pitches(name)) for name in self.operands}

    def _check_post_op_types(self) -> None:
        if self.function == "quantize" and self.post_ops:
            raise ValueError(f"function 'quantize' takes no post_ops, got {list(self.post_ops)}")
        check_value_dtypes(self.all_post_ops, self.dtype)

    def _check_quantization_types(self) -> None:
        types = (self.dtype, self.out_dtype)
        real_dtype, integer_dtype = types if self.function == "quantize" else types[::-1]
        if real_dtype != "float32" or integer_dtype not in BYTE_TYPES or self.activation:
            raise TypeError(
                f"{self.function} is between float32 and 8 bits, with no activation; "
                f"got {real_dtype} and {integer_dtype}"
            )


def _parse_other_dtypes(options: Options) -> tuple[str, ...]:
    """Return the option `other_dtypes`, or no types if all equal `dtype`."""
    dtypes, input_count = options["other_dtypes"], len(options["other_inputs"])
    if not arguments.is_sequence(dtypes):
        raise TypeError(f"other_dtypes must be a list of types, got {dtypes!r}")
    parsed = tuple(map(parse_dtype, dtypes))
    if parsed and len(parsed) != input_count:
        raise ValueError(f"other_dtypes needs one type for each of the {input_count} other_inputs, got {parsed}")
    return () if set(parsed) <= {parse_dtype(options["dtype"])} else parsed


def compute_elementwise(layer: Elementwise, operands: Arrays) -> Arrays:
    """Return "x" in the result's shape. Everything else is a post-op."""
    return {"y": np.broadcast_to(operands["x"], layer.output)}


def generate_elementwise(key: ParamsKey, random: Random) -> Elementwise:
    """Return a random Elementwise within `key`."""
    sampler = LayerSampler.from_random(key, random)
    options, shape = sampler.sample_type_options(), sampler.sample_shape()

    if sampler.sample_feature("high_rank", 0.2):
        shape += [1] * (MAP_AXES + 1 - len(shape))

    def sample_broadcast_shape() -> list[int]:
        return [size if sampler.random() < 0.6 else 1 for size in shape][sampler.randint(0, 1) :]

    dtype = DTYPES[options["dtype"]]
    has_other_inputs = "post_ops" in key.features and sampler.sample_feature("other_inputs")
    if has_other_inputs:
        options["other_inputs"] = [sample_broadcast_shape(), sample_broadcast_shape()]
        options["post_ops"] = [PostOp("multiply", "x1"), PostOp("subtract", "x2")]
    if sampler.sample_feature("typed_values") or not (dtype.is_float or dtype.name in BYTE_TYPES):
        if has_other_inputs:
            options["other_dtypes"] = [sampler.choice(sorted(key.dtypes)), "bool"]
            options["post_ops"] = _sample_exact_post_ops(dtype.name, sampler)
        return Elementwise(input=shape, axis=sampler.randrange(len(shape)), **options)

    for name in filter(sampler.sample_feature, ("scale", "shift")):
        options[name] = sample_broadcast_shape()
    if not dtype.is_float:
        options["function"] = "dequantize"
    elif sampler.sample_feature("quantize"):
        options["function"] = "quantize"
    elif dtype.bits == 16 and sampler.sample_feature("normalize"):
        options["function"] = "normalize"
    elif options["out_dtype"] and not DTYPES[options["out_dtype"]].is_float:
        options["out_dtype"] = None  # A rounding error could move a value across an integer.
    return Elementwise(input=shape, axis=sampler.randrange(len(shape)), **options)


def _sample_exact_post_ops(dtype: str, sampler: LayerSampler) -> list[PostOp]:
    """Return post-ops of "x1" and the condition "x2" that have no rounding error, so that any cast may follow."""
    functions = ["less", "equal"]
    if not DTYPES[dtype].is_bool:
        functions += ["maximum", "minimum"]
    if DTYPES[dtype].is_integer:
        functions += ["multiply", "reverse_subtract", "divide", "modulo", "xor"]
    return [PostOp("replace_where", "x2", 1), PostOp(sampler.choice(functions), "x1")]
