"""Builders for the built-in kernels' keys and argument lists."""

from collections.abc import Collection
from typing import TypedDict, Unpack

import clselect as cs

FLOAT_DTYPES = frozenset({"float32", "float16", "bfloat16"})
"""The floating-point types that compute in float32."""
ALL_FLOAT_DTYPES = FLOAT_DTYPES | {"float64"}
BYTE_DTYPES = frozenset({"int8", "uint8"})
UNBLOCKED_LAYOUTS = frozenset({"NCHW", "NHWC"})

_WINDOW_FEATURES = {"batch", "stride", "padding", "views"}
_CONV_FEATURES = {*_WINDOW_FEATURES, "residual", "groups", "depthwise", "depth_multiplier"}
_DEFAULT_FEATURES = {
    "conv": {*_CONV_FEATURES, "bias", "gemmlowp"},
    "conv_backward_weights": _CONV_FEATURES,
    "conv_transpose": {*_CONV_FEATURES, "bias", "gemmlowp", "output_padding"},
    "gemm": {"batch", "views", "residual", "trans_a", "trans_b", "alpha", "c", "depth", "broadcast", "gemmlowp"},
    "im2col": {*_WINDOW_FEATURES, "groups", "bias_column", "pad_value"},
    "max_pool": {*_WINDOW_FEATURES, "residual", "ceil_mode", "indices"},
    "avg_pool": {*_WINDOW_FEATURES, "residual", "ceil_mode", "count_include_pad"},
}


class KeyFields(TypedDict, total=False):
    """The optional fields of `cs.ParamsKey` that `make_key` derives or accepts as overrides."""

    activations: Collection[str]
    device_features: Collection[str]
    dilation: bool
    out_dtypes: Collection[str]
    out_layouts: Collection[str]
    precision: str
    quantization: Collection[str]
    ranks: Collection[int]
    reorder: str | None
    weight_dtypes: Collection[str]


def make_key(
    op: str,
    dtypes: Collection[str],
    layouts: Collection[str] = UNBLOCKED_LAYOUTS,
    *,
    extra_features: Collection[str] = (),
    excluded_features: Collection[str] = (),
    **overrides: Unpack[KeyFields],
) -> cs.ParamsKey:
    """Return a key that supports every option of `op`, except "padding_mode", "images", "large" and "empty".

    Args:
        op: The operator's name.
        dtypes: The supported input types.
        layouts: The supported input layouts. GEMM ignores them.
        extra_features: Features to add to the operator's defaults.
        excluded_features: Features to remove from the operator's defaults.
        **overrides: Key fields that replace the derived values.
    """
    dtypes = frozenset(dtypes)
    features = {*_DEFAULT_FEATURES[op], *extra_features}
    fields = KeyFields()
    if op != "im2col":
        features.add("post_ops")
        fields["activations"] = cs.ACTIVATIONS
        fields["out_dtypes"] = dtypes
    if op == "gemm":
        layouts = ()
    else:
        fields["out_layouts"] = UNBLOCKED_LAYOUTS if op == "im2col" else layouts
        fields["ranks"] = (1, 2, 3)
        fields["dilation"] = True
    if op in ("conv", "conv_transpose", "gemm") and dtypes & BYTE_DTYPES:
        quantization = {"affine", "calibrated"}
        if "int16" in dtypes:
            quantization.add("fixed_point")
        fields["quantization"] = quantization
        fields["out_dtypes"] = dtypes | {"int16", "int32", "float32"}
        fields["weight_dtypes"] = dtypes
    else:
        features.discard("gemmlowp")
    if not any(cs.DTYPES[dtype].is_float for dtype in fields.get("out_dtypes", ())):
        features.discard("post_ops")
    fields.update(overrides)
    return cs.ParamsKey(op, dtypes=dtypes, layouts=layouts, features=features - set(excluded_features), **fields)


def get_padding_features(op: str) -> set[str]:
    """Return the `extra_features` of a kernel of `op` that supports every padding mode."""
    return {"padding_mode"} if op == "conv" else set()


def make_reference_key(op: str, *extra_dtypes: str) -> cs.ParamsKey:
    """Return the key of a reference kernel, which supports every valid layer of `op`."""
    dtypes = {*ALL_FLOAT_DTYPES, *BYTE_DTYPES, *extra_dtypes}
    if op == "conv_backward_weights":
        dtypes -= BYTE_DTYPES
    reorder = None if op == "gemm" else "NCHW4c"
    features = {"large", "empty", *get_padding_features(op)}
    return make_key(op, dtypes, cs.LAYOUTS, extra_features=features, reorder=reorder)


def get_output_args(layer: cs.Layer) -> tuple[str, ...]:
    """Return the trailing arguments of a built-in kernel: `y`, the epilogue table and the optional operands."""
    optional_operands = [name for name in ("c", "residual", "indices") if name in layer.operands]
    return (*cs.with_offsets("y"), "epilogue", *cs.with_offsets(*optional_operands))


def has_short_epilogue(layer: cs.Layer) -> bool:
    """Return whether the epilogue is only a few instructions, so that unrolling it adds little compile time."""
    rounding = getattr(layer.quant, "rounding", "even")
    return rounding == "even" and not any(post_op.definition.is_transcendental for post_op in layer.epilogue)
