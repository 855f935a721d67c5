"""Windowed: the base class of layers that slide a window over 1 to 3 spatial axes."""

from collections.abc import Mapping
from functools import cached_property
from math import prod
from typing import Any, ClassVar, Self, TypeAlias

from pydantic import Field

from clselect.core import arguments
from clselect.core.layer import Layer
from clselect.core.operand import Operand
from clselect.core.shape_options import Options, ShapeOption
from clselect_runtime.jit_constants import pad_to_three_axes
from clselect_runtime.tensor_spec import (
    TensorSpec,
    ceil_div,
    parse_layout,
    parse_storage,
    to_channels_first,
    to_layout_order,
)
from clselect_runtime.type_aliases import Defines

Padding: TypeAlias = tuple[tuple[int, int], ...]
_PADDING_RULES = ("same", "same_lower", "valid", "full")


class Windowed(Layer):
    """The base class of convolution, pooling and im2col. Its operands are "x" and "y", in any layout."""

    shape_options: ClassVar[Mapping[str, ShapeOption]] = {
        "input": ShapeOption("x", {"dtype": "dtype", "layout": "layout", "storage": "storage"})
    }

    input: tuple[int, ...] = Field(description="The input's shape in the order of layout, or a TensorSpec.")
    window: tuple[int, ...] = Field(description="The window's size: one number, or one for each spatial axis.")
    stride: tuple[int, ...] = Field(description="The distance between windows: one number, or one for each axis.")
    padding: Padding = Field(
        description="One number, a number or a (before, after) pair for each axis, "
        '"same", "same_lower", "valid" or "full".'
    )
    dilation: tuple[int, ...] = Field(description="The distance between taps: one number, or one for each axis.")
    layout: str = Field("NCHW", description="The input's layout: NCHW, NHWC, NCHW4c or NCHW16c.")
    out_layout: str = Field(description="The result's layout. The default is the input's.")
    storage: str = Field("buffer", description="The input's storage: buffer, image_buffer or texture.")
    out_storage: str = Field(description="The result's storage. The default is the input's if the layouts are equal.")

    @classmethod
    def parse_options(cls, options: Options) -> Options:
        shape = options["input"]
        rank = len(shape) - 2
        if not 1 <= rank <= 3:
            raise ValueError(f"input needs a batch, channels and 1 to 3 spatial axes, got shape {shape}")
        if 0 in shape[1:]:
            raise ValueError(f"only the batch of input may be 0, got shape {shape}")
        layout = options["layout"] = parse_layout(options["layout"])
        options["out_layout"] = parse_layout(options["out_layout"] or layout)
        options["storage"] = parse_storage(options["storage"])
        default_out_storage = options["storage"] if options["out_layout"] == layout else "buffer"
        options["out_storage"] = parse_storage(options["out_storage"] or default_out_storage)
        if options["window"] is None:
            raise TypeError(f"{cls.__name__} needs window=")
        for name in ("window", "stride", "dilation"):
            options[name] = arguments.parse_per_axis(name, 1 if options[name] is None else options[name], rank)
        if isinstance(options["padding"], str):
            options["padding"] = cls.resolve_padding_rule(options, to_channels_first(shape, layout)[2:])
        else:
            options["padding"] = _parse_padding_amounts(0 if options["padding"] is None else options["padding"], rank)
        return super().parse_options(options)

    @classmethod
    def resolve_padding_rule(cls, options: Options, spatial: tuple[int, ...]) -> Padding:
        """Return the padding that the name `options["padding"]` stands for, on an input with the sizes `spatial`."""
        return _resolve_padding_rule(options, spatial)

    def check_options(self) -> None:
        if min(self.out_spatial) < 1:
            raise ValueError(
                f"the window spans {self.span}, which does not fit the input's {self.spatial} "
                f"with padding {self.padding}"
            )
        if max(self.padded_spatial) > arguments.MAX_SIZE or self.tap_count > arguments.MAX_SIZE:
            raise ValueError(
                f"a padded axis and a window may each have at most {arguments.MAX_SIZE} elements, "
                f"got {self.padded_spatial} and {self.window}"
            )
        super().check_options()

    @property
    def rank(self) -> int:
        """The number of spatial axes."""
        return len(self.input) - 2

    @property
    def batch(self) -> int:
        """The batch size."""
        return self.input[0]

    @property
    def channels(self) -> int:
        """The number of input channels."""
        return self.input[-1 if self.layout == "NHWC" else 1]

    @property
    def out_channels(self) -> int:
        """The number of output channels."""
        return self.channels

    @property
    def channel_axis(self) -> int:
        return -1 if self.out_layout == "NHWC" else 1

    @property
    def spatial(self) -> tuple[int, ...]:
        """The input's spatial sizes."""
        return self.input[1:-1] if self.layout == "NHWC" else self.input[2:]

    @property
    def tap_count(self) -> int:
        """The number of elements in the window."""
        return prod(self.window)

    @property
    def span(self) -> tuple[int, ...]:
        """The extent of the dilated window along each spatial axis."""
        return _compute_span(self.window, self.dilation)

    @property
    def padded_spatial(self) -> tuple[int, ...]:
        """The input's spatial sizes, padding included."""
        return tuple(size + sum(pair) for size, pair in zip(self.spatial, self.padding, strict=True))

    @cached_property
    def out_spatial(self) -> tuple[int, ...]:
        """The result's spatial sizes."""
        axes = zip(self.padded_spatial, self.span, self.stride, strict=True)
        return tuple((size - span) // stride + 1 for size, span, stride in axes)

    @property
    def output(self) -> tuple[int, ...]:
        return to_layout_order((self.batch, self.out_channels, *self.out_spatial), self.out_layout)

    def get_operands(self) -> list[Operand]:
        input_spec = TensorSpec(self.input, self.dtype, self.layout, self.storage)
        output_spec = TensorSpec(self.output, self.out_dtype, self.out_layout, self.out_storage)
        return [Operand("x", input_spec, has_layout=True), Operand("y", output_spec, "output", has_layout=True)]

    def get_features(self) -> dict[str, bool]:
        return {"batch": self.batch > 1, "stride": max(self.stride) > 1, "padding": any(map(any, self.padding))}

    def get_key_fields(self) -> dict[str, Any]:
        return super().get_key_fields() | {
            "layouts": {self.layout},
            "out_layouts": {self.out_layout},
            "ranks": {self.rank},
            "dilation": max(self.dilation) > 1,
        }

    def get_jit_constants(self) -> Defines:
        pad_begin, pad_end = zip(*self.padding, strict=True)
        per_axis_values = {
            "WINDOW": pad_to_three_axes(self.window, 1),
            "STRIDE": pad_to_three_axes(self.stride, 1),
            "DILATION": pad_to_three_axes(self.dilation, 1),
            "BEFORE": pad_to_three_axes(pad_begin, 0),
            "AFTER": pad_to_three_axes(pad_end, 0),
            "OUT": pad_to_three_axes(self.out_spatial, 1),
        }
        return {
            f"{name}_{axis}": value
            for name, values in per_axis_values.items()
            for axis, value in zip("DHW", values, strict=True)
        }

    def with_layouts(self, layout: str, out_layout: str) -> Self:
        reordered = set()
        if layout != self.layout:
            reordered.add("x")
        if out_layout != self.out_layout:
            reordered.update(name for name, each in self.operands_by_name.items() if each.has_layout and name != "x")
        return self.replace(
            input=to_layout_order(to_channels_first(self.input, self.layout), layout),
            layout=layout,
            out_layout=out_layout,
            storage="buffer",
            out_storage="buffer",
            views=tuple(view for view in self.views if view.operand not in reordered),
        )

    def get_implied_options(self) -> Options:
        return super().get_implied_options() | {
            "stride": (1,) * self.rank,
            "dilation": (1,) * self.rank,
            "padding": ((0, 0),) * self.rank,
            "layout": None,
            "out_layout": self.layout,
            "out_storage": self.storage,
        }


def _compute_span(window: tuple[int, ...], dilation: tuple[int, ...]) -> tuple[int, ...]:
    return tuple((size - 1) * step + 1 for size, step in zip(window, dilation, strict=True))


def _resolve_padding_rule(options: Options, spatial: tuple[int, ...]) -> Padding:
    rule = arguments.parse_choice("padding", options["padding"], _PADDING_RULES)
    spans = _compute_span(options["window"], options["dilation"])
    if rule == "full":
        return tuple((span - 1, span - 1) for span in spans)
    pairs = []
    for size, span, stride in zip(spatial, spans, options["stride"], strict=True):
        required_size = (ceil_div(size, stride) - 1) * stride + span
        total = 0 if rule == "valid" else max(0, required_size - size)
        pad_begin = total - total // 2 if rule == "same_lower" else total // 2
        pairs.append((pad_begin, total - pad_begin))
    return tuple(pairs)


def _parse_padding_amounts(padding: object, rank: int) -> Padding:
    per_axis = padding if arguments.is_sequence(padding) else [padding] * rank
    pairs = [tuple(amount) if arguments.is_sequence(amount) else (amount, amount) for amount in per_axis]
    if len(pairs) != rank or any(len(pair) != 2 for pair in pairs):
        raise ValueError(
            f"padding needs one number, or a number or a (before, after) pair for each of the {rank} spatial axes, "
            f"got {padding!r}"
        )
    return tuple(
        (arguments.parse_integer("padding", pad_begin, 0), arguments.parse_integer("padding", pad_end, 0))
        for pad_begin, pad_end in pairs
    )
