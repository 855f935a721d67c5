"""The correlation operator: one filter for an array of any real type, as in `scipy.ndimage.correlate`."""

from collections.abc import Mapping, Sequence
from math import prod, sqrt
from random import Random
from typing import Any, ClassVar, Literal

import numpy as np
from numpy.typing import DTypeLike
from pydantic import Field

from clselect.core import arguments
from clselect.core.dispatch import Config
from clselect.core.key import ParamsKey
from clselect.core.layer import Layer
from clselect.core.operand import Operand
from clselect.core.operator import Arrays, Operator
from clselect.core.sampler import LayerSampler
from clselect.core.shape_options import Options, ShapeOption
from clselect.execution.arrays import (
    AnyArray,
    ArrayInput,
    ArrayResult,
    convert_to_array,
    convert_to_row_major,
    describe_array,
    is_device_array,
)
from clselect.execution.functional import run_layer
from clselect.reference.numerics import get_operand_magnitudes
from clselect.reference.windows import NUMPY_PAD_MODES
from clselect_runtime.devices import DeviceLike
from clselect_runtime.dtypes import DTYPES, parse_dtype
from clselect_runtime.jit_constants import MAP_AXES
from clselect_runtime.tensor import Tensor
from clselect_runtime.tensor_spec import TensorSpec
from clselect_runtime.type_aliases import HostArray

_PADDING_MODES = {
    "reflect": "symmetric",
    "mirror": "reflect",
    "nearest": "replicate",
    "wrap": "circular",
    "constant": "zeros",
}
"""The padding mode that maps coordinates as each of SciPy's modes does."""
_MODE_SYNONYMS = {"grid-mirror": "reflect", "grid-wrap": "wrap", "grid-constant": "constant"}
_MAX_WINDOW_RANK = 3

_SAMPLED_WINDOW_SIZES = {1: (2, 3, 8, 31, 130), 2: (1, 2, 3, 3, 4, 5, 9), 3: (1, 2, 3)}
_SAMPLED_SIZE_RANGES = {1: (1, 150), 2: (1, 30), 3: (1, 8)}
_LARGE_SAMPLED_SIZE_RANGES = {1: (9000, 12000), 2: (100, 200), 3: (12, 40)}
_SAMPLED_WEIGHT_STEP_AND_SUM = {"exact": (1 / 16, 15), "fast": (1, 5)}


class Correlate(Layer):
    """One filter over 1 to 3 axes of an array, whose shape the result keeps. Its operands are "x", "w" and "y".

    A float64 input is filtered in float64, and any other in float32. An integer result is rounded to even and
    saturated, and a boolean result is whether the rounded value is not 0.
    """

    shape_options: ClassVar[Mapping[str, ShapeOption]] = {
        **Layer.shape_options,
        "weights": ShapeOption("w", {"weight_dtype": "dtype"}, accepts_spec=False),
    }

    op: Literal["correlate"] = "correlate"
    input: tuple[int, ...] = Field(description="The input's shape, or a TensorSpec.")
    weights: tuple[int, ...] = Field(description="The filter's shape: one size for each of axes.")
    axes: tuple[int, ...] = Field(description="The filtered axes of the input. The default is all of them.")
    mode: str = Field("reflect", description="The border mode: reflect, mirror, nearest, wrap or constant.")
    cval: float = Field(0, description='The value beyond the border, with mode="constant".')
    weight_dtype: str = Field(description="The weights' element type. The default is float32, or float64 for float64.")

    @classmethod
    def parse_options(cls, options: Options) -> Options:
        options = super().parse_options(options)
        shape, weights = options["input"], options["weights"]
        if not 1 <= len(shape) <= MAP_AXES:
            raise ValueError(f"input must have 1 to {MAP_AXES} axes, got shape {shape}")
        if not 1 <= len(weights) <= _MAX_WINDOW_RANK or 0 in weights:
            raise ValueError(f"weights must have 1 to {_MAX_WINDOW_RANK} axes of positive size, got shape {weights}")
        options["axes"] = _parse_axes(options["axes"], shape, weights)
        mode = arguments.parse_choice("mode", options["mode"], [*_PADDING_MODES, *_MODE_SYNONYMS])
        options["mode"] = _MODE_SYNONYMS.get(mode, mode)
        compute_dtype = _get_compute_dtype(options["dtype"])
        cval = arguments.parse_element("cval", options["cval"], compute_dtype)
        options["cval"] = cval if options["mode"] == "constant" else 0
        options["weight_dtype"] = parse_dtype(options["weight_dtype"] or compute_dtype)
        return options

    def check_options(self) -> None:
        # The base method restricts out_dtype, whereas a correlation converts between any two types.
        if self.epilogue or self.quant:
            raise ValueError("Correlate takes no activation, residual, post_ops or quant; Conv does")
        padded_sizes = [self.input[axis] + size for axis, size in zip(self.axes, self.weights, strict=True)]
        if max(*padded_sizes, self.reduction_length) > arguments.MAX_SIZE:
            raise ValueError(
                f"a padded axis and the weights may each have at most {arguments.MAX_SIZE} elements, "
                f"got input {self.input} and weights {self.weights}"
            )

    @property
    def compute_dtype(self) -> str:
        """The type of the products and sums."""
        return _get_compute_dtype(self.dtype)

    @property
    def padding_mode(self) -> str:
        """`mode` under the name that Conv uses. The padding of "zeros" holds `cval`."""
        return _PADDING_MODES[self.mode]

    @property
    def padding(self) -> tuple[tuple[int, int], ...]:
        """The (before, after) padding of each filtered axis. The centre of a filter is at index `size // 2`."""
        return tuple((size // 2, (size - 1) // 2) for size in self.weights)

    @property
    def table_channel_count(self) -> int:
        return 1

    @property
    def reduction_length(self) -> int:
        return prod(self.weights)

    @property
    def operation_count(self) -> int:
        return 2 * self.reduction_length * prod(self.input)

    def get_operands(self) -> list[Operand]:
        return [
            Operand("x", TensorSpec(self.input, self.dtype)),
            Operand("w", TensorSpec(self.weights, self.weight_dtype), "constant", accepts_view=False),
            Operand("y", TensorSpec(self.input, self.out_dtype), "output"),
        ]

    def get_key_fields(self) -> dict[str, Any]:
        return {"ranks": {len(self.weights)}, "weight_dtypes": {self.weight_dtype}}

    def get_table_rows(self) -> dict[str, Any]:
        return {"PAD_VALUE": np.array(self.cval, self.compute_dtype)} if self.mode == "constant" else {}

    def get_implied_options(self) -> Options:
        return {"axes": tuple(range(len(self.input))), "weight_dtype": self.compute_dtype}


def _get_compute_dtype(dtype: str) -> str:
    return "float64" if dtype == "float64" else "float32"


def _parse_axes(axes: object, shape: tuple[int, ...], weights: tuple[int, ...]) -> tuple[int, ...]:
    """Return `axes` in ascending order, which is the order in which SciPy assigns them to the weights' axes."""
    rank = len(shape)
    if axes is None:
        if len(weights) != rank:
            raise ValueError(
                f"weights must have as many axes as the input unless axes names the filtered ones, such as "
                f"axes=(0, 1) for an HWC image; got weights of shape {weights} and an input of shape {shape}"
            )
        return tuple(range(rank))
    items = list(axes) if arguments.is_sequence(axes) else [axes]
    parsed = {arguments.parse_integer("each of axes", axis, -rank, rank - 1) % rank for axis in items}
    if not len(parsed) == len(items) == len(weights):
        raise ValueError(f"axes must name one distinct axis for each axis of the weights {weights}, got {axes!r}")
    return tuple(sorted(parsed))


def correlate(
    image: ArrayInput,
    weights: ArrayInput,
    *,
    mode: str = "reflect",
    cval: float = 0,
    axes: int | Sequence[int] | None = None,
    out_dtype: DTypeLike | None = None,
    precision: str = "exact",
    out: AnyArray | None = None,
    kernel: str | None = None,
    config: Config = None,
    device: DeviceLike = None,
) -> ArrayResult:
    """Filter `image` with `weights`, as `scipy.ndimage.correlate` does.

    A float64 image is filtered in float64, and any other in float32. An integer result is rounded to even and
    saturated, whereas SciPy truncates and wraps.

    Args:
        image: An array with 1 to 6 axes.
        weights: The filter, with 1 to 3 axes of any real type. Its centre is at index `size // 2` of each axis.
        mode: How the image (a b c) continues: "reflect" (b a | a b c), "mirror" (c b | a b c), "nearest", "wrap" or
            "constant". "grid-mirror", "grid-wrap" and "grid-constant" are SciPy's synonyms.
        cval: The value beyond the border, with `mode="constant"`.
        axes: The filtered axes, such as (0, 1) for an HWC image. The default is all. The weights' axes correspond to
            them in ascending order.
        out_dtype: The result's element type. The default is that of `out`, or else that of `image`.
        precision: "exact", or "fast" to allow an FFT, with which an integer result may differ by 1.
        out: The array to write. It may be a view, and may overlap `image`.
        kernel: The name of a kernel to force.
        config: A config to force, as a report prints it. Without `kernel`, it applies to the selected kernel.
        device: The device. The default is that of the operands, or else the default device.

    Returns:
        An array of the same kind and shape as `image`.

    Raises:
        ValueError: If an option or a shape is invalid.
        TypeError: If an element type is not supported.
        NoKernelError: If no kernel, or not the forced one, can run the layer.
    """
    image = convert_to_row_major(image) if isinstance(image, Tensor) else convert_to_array(image, "image")
    weights = convert_to_array(weights, "weights")
    spec = describe_array(image, "NCHW", "image")
    if not is_device_array(weights):
        weights = np.asarray(weights, _get_compute_dtype(spec.dtype))
    if out_dtype is None:
        out_dtype = getattr(out, "dtype", None)
    options = {
        "input": spec,
        "weights": weights.shape,
        "weight_dtype": parse_dtype(weights.dtype),
        "axes": axes,
        "mode": mode,
        "cval": cval,
        "out_dtype": out_dtype,
        "precision": precision,
        "out": out,
        "kernel": kernel,
        "config": config,
        "device": device,
    }
    return run_layer(Correlate, {"x": image, "w": weights}, options)


def compute_correlation(layer: Correlate, operands: Arrays) -> Arrays:
    """Return the weighted sum of the shifted inputs, rounded for an integer result. Weights of 0 are skipped."""
    x, sums = np.asarray(operands["x"], np.float64), np.zeros(layer.input)
    if not x.size:
        return {"y": sums}
    padding = [(0, 0)] * x.ndim
    for axis, pair in zip(layer.axes, layer.padding, strict=True):
        padding[axis] = pair
    if layer.mode == "constant":
        padded = np.pad(x, padding, constant_values=layer.cval)
    else:
        padded = np.pad(x, padding, NUMPY_PAD_MODES[layer.padding_mode])
    for tap in zip(*np.nonzero(operands["w"]), strict=True):
        window = [slice(None)] * x.ndim
        for axis, offset in zip(layer.axes, tap, strict=True):
            window[axis] = slice(offset, offset + x.shape[axis])
        sums += operands["w"][tap] * padded[tuple(window)]
    return {"y": sums if DTYPES[layer.out_dtype].is_float else np.rint(sums)}


def _compute_term_magnitudes(layer: Correlate, operands: Arrays) -> HostArray:
    return compute_correlation(layer.replace(cval=abs(layer.cval)), get_operand_magnitudes(operands))["y"]


def _adjust_samples(layer: Correlate, operands: Arrays) -> Arrays:
    """Return operands with results near the input's range.

    Checks compare integer results exactly, so with integers the weights are a few multiples of a step, whose sums are
    exact in float32. Under "fast" the step is 1, so that no result is near a tie.
    """
    has_float_weights = DTYPES[layer.weight_dtype].is_float
    weights = operands["w"].astype(np.float64)
    if not has_float_weights:
        weights = np.fmod(weights, 3)
    if layer.is_float and DTYPES[layer.out_dtype].is_float:
        return {"w": weights / sqrt(weights.size) if has_float_weights else weights}
    step, max_sum = _SAMPLED_WEIGHT_STEP_AND_SUM[layer.precision]
    if has_float_weights:
        weights = np.rint(2 * weights) * step
    order = np.random.default_rng(0).permutation(weights.size)
    weights.flat[order[np.cumsum(np.abs(weights.flat[order])) > max_sum]] = 0
    x = np.rint(100 * operands["x"]) if layer.is_float else operands["x"]
    if x.dtype.kind == "u" and x.itemsize > 2:
        x = x.astype(np.uint16)  # Larger values have no exact sums in float32.
    if layer.out_dtype == "float16":
        x = np.fmod(x.astype(np.float64), np.finfo(np.float16).max // max_sum)  # Avoids overflow.
    return {"w": weights, "x": x}


def generate_correlate(key: ParamsKey, random: Random) -> Correlate:
    """Return a random Correlate within `key`."""
    sampler = LayerSampler.from_random(key, random)
    rank = sampler.sample_trait("rank", key.ranks)
    size_range = (_LARGE_SAMPLED_SIZE_RANGES if sampler.goal.multi_tile else _SAMPLED_SIZE_RANGES)[rank]
    sizes_and_roles = [(sampler.randint(*size_range), True) for _ in range(rank)]
    for _ in range(sampler.randint(0, 2)):
        sizes_and_roles.insert(sampler.randint(0, len(sizes_and_roles)), (sampler.randint(1, 4), False))
    if sampler.sample_feature("empty", 0.05):
        sizes_and_roles.insert(0, (0, False))
    return Correlate(
        input=[size for size, _ in sizes_and_roles],
        weights=sampler.sample_per_axis(rank, _SAMPLED_WINDOW_SIZES[rank]),
        axes=[axis for axis, (_, is_filtered) in enumerate(sizes_and_roles) if is_filtered],
        mode=sampler.choice(list(_PADDING_MODES)),
        cval=sampler.choice((0, 1.5, -3)),
        weight_dtype=sampler.sample_optional_trait("weight type", key.weight_dtypes or ()),
        **sampler.sample_type_options(),
    )


OPERATOR = Operator(
    layer_type=Correlate,
    compute_reference=compute_correlation,
    compute_term_magnitudes=_compute_term_magnitudes,
    adjust_samples=_adjust_samples,
    generate_layer=generate_correlate,
)
