"""The named layers that `benchmarks.operators` times, each with the equivalent ONNX node."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import clselect as cs


@dataclass(frozen=True)
class Case:
    """A layer whose first axis is scaled to the requested size.

    Attributes:
        name: "<family>.<variant>".
        sample_shape: The input's shape without its first axis.
        make_layer: Receives the options `input` and `dtype`.
        onnx_nodes: ONNX's text syntax for nodes that compute "y" from the layer's operands. Constants are 1-D, and
            a view has its axes in memory order.
        has_independent_samples: Whether each index of the first axis has its own results.
    """

    name: str
    sample_shape: tuple[int, ...]
    make_layer: Callable[..., cs.Layer]
    onnx_nodes: str
    has_independent_samples: bool = True


def _make_softmax_case(name: str, sample_shape: tuple[int, ...], axis: int = -1, is_log: bool = False) -> Case:
    make_layer = partial(cs.Softmax, axis=axis, function="log_softmax" if is_log else "softmax")
    return Case(name, sample_shape, make_layer, f"y = {'LogSoftmax' if is_log else 'Softmax'}<axis={axis}>(x)")


def _make_reduce_case(name: str, sample_shape: tuple[int, ...], function: str, node_type: str, *axes: int) -> Case:
    nodes = f"axes = Constant<value_ints={list(axes)}>() y = {node_type}(x, axes)"
    if function == "argmax":
        nodes = f"y = {node_type}<axis={axes[0]}>(x)"
    make_layer = partial(cs.Reduce, function=function, axes=axes, keepdims=True)
    return Case(name, sample_shape, make_layer, nodes, has_independent_samples=0 not in axes)


def _make_layer_norm_case(length: int) -> Case:
    make_layer = partial(cs.Normalization, scale=(length,), shift=(length,))
    return Case(f"normalization.layer_{length}", (length,), make_layer, "y = LayerNormalization(x, scale, shift)")


def _make_image_norm_case(name: str, channel_count: int, size: int, groups: int, channels_last: bool) -> Case:
    node = f"GroupNormalization<num_groups={groups}>" if groups < channel_count else "InstanceNormalization"
    if channels_last:
        sample_shape, parameter_shape, feature_axis = (size, size, channel_count), (channel_count,), 3
        nodes = f"a = Transpose<perm=[0,3,1,2]>(x) b = {node}(a, scale, shift) y = Transpose<perm=[0,2,3,1]>(b)"
    else:
        sample_shape, parameter_shape, feature_axis = (channel_count, size, size), (channel_count, 1, 1), 1
        nodes = f"y = {node}(x, scale, shift)"
    options = {"scale": parameter_shape, "shift": parameter_shape, "groups": groups, "feature_axis": feature_axis}
    return Case(name, sample_shape, partial(cs.Normalization, axes=(1, 2, 3), **options), nodes)


def _make_resize_case(mode: str, channel_count: int, size: int, new_size: int, channels_last: bool) -> Case:
    spatial, new_spatial = (size, size), (new_size, new_size)
    sample_shape = (*spatial, channel_count) if channels_last else (channel_count, *spatial)
    new_shape = (*new_spatial, channel_count) if channels_last else (channel_count, *new_spatial)
    coordinate_mode = "asymmetric" if mode == "nearest" else "half_pixel"  # As PyTorch exports them.

    def make_layer(input: tuple[int, ...], dtype: str) -> cs.Layer:
        options = {"mode": mode, "coordinate_mode": coordinate_mode, "nearest_mode": "floor"}
        return cs.Resize(input=input, size=(input[0], *new_shape), dtype=dtype, **options)

    scales = [1.0, *(new / old for new, old in zip(new_shape, sample_shape, strict=True))]
    attributes = f'mode="{mode}", coordinate_transformation_mode="{coordinate_mode}", nearest_mode="floor"'
    nodes = f"scales = Constant<value_floats={scales}>() y = Resize<{attributes}>(x, , scales)"
    return Case(
        f"resize.{mode}_{size}_to_{new_size}_{'nhwc' if channels_last else 'nchw'}", sample_shape, make_layer, nodes
    )


def _make_gather_case(name: str, sample_shape: tuple[int, ...], axis: int, mode: str = "slices") -> Case:
    def make_layer(input: tuple[int, ...], dtype: str) -> cs.Layer:
        indices = input if mode == "elements" else (input[axis],)
        return cs.Gather(input=input, indices=indices, axis=axis, mode=mode, dtype=dtype)

    nodes = f"y = {'GatherElements' if mode == 'elements' else 'Gather'}<axis={axis}>(x, indices)"
    return Case(name, sample_shape, make_layer, nodes, has_independent_samples=axis > 0 and mode == "slices")


def _make_unary_case(function: str, nodes: str) -> Case:
    return Case(f"elementwise.{function}", (768,), partial(cs.Elementwise, post_ops=[function]), nodes)


def _make_binary_case(
    name: str, function: str, node_type: str, sample_shape: tuple[int, ...], other_shape: tuple[int, ...]
) -> Case:
    """Return a case with a second input. A -1 in `other_shape` is the sample count."""

    def make_layer(input: tuple[int, ...], dtype: str) -> cs.Layer:
        shape = [input[0] if size == -1 else size for size in other_shape]
        return cs.Elementwise(input=input, dtype=dtype, other_inputs=[shape], post_ops=[cs.PostOp(function, "x1")])

    return Case(f"elementwise.{name}", sample_shape, make_layer, f"y = {node_type}(x, x1)")


def _make_transposed_add(input: tuple[int, ...], dtype: str) -> cs.Layer:
    _, row_count, column_count = input
    transposed = cs.TensorSpec(input, dtype, pitches=(row_count * column_count, 1, row_count))
    layer = cs.Elementwise(input=input, dtype=dtype, other_inputs=[input], post_ops=[cs.PostOp("add", "x1")])
    return layer.with_views(x1=transposed)


def _make_masked_fill(input: tuple[int, ...], dtype: str) -> cs.Layer:
    post_ops = [cs.PostOp("keep_where", "x1", 0)]
    return cs.Elementwise(input=input, dtype=dtype, other_inputs=[input], other_dtypes=["bool"], post_ops=post_ops)


CASES = [
    *(_make_unary_case(name.lower(), f"y = {name}(x)") for name in ("Exp", "Erf", "Tanh", "Sigmoid", "Gelu", "Mish")),
    _make_unary_case("gelu_tanh", 'y = Gelu<approximate="tanh">(x)'),
    _make_unary_case("silu", "s = Sigmoid(x) y = Mul(x, s)"),
    _make_unary_case("cast_int32", "y = Cast<to=6>(x)"),
    _make_binary_case("add", "add", "Add", (768,), (-1, 768)),
    _make_binary_case("add_bias", "add", "Add", (768,), (768,)),
    _make_binary_case("add_mask", "add", "Add", (12, 197, 197), (-1, 1, 1, 197)),
    _make_binary_case("divide_rows", "divide", "Div", (768,), (-1, 1)),
    _make_binary_case("multiply_planes_49", "multiply", "Mul", (768, 7, 7), (-1, 768, 1, 1)),
    _make_binary_case("subtract_channels_3", "subtract", "Sub", (224, 224, 3), (3,)),
    Case(
        "elementwise.add_transposed", (784, 192), _make_transposed_add, "t = Transpose<perm=[0,2,1]>(x1) y = Add(x, t)"
    ),
    Case("elementwise.where", (768,), _make_masked_fill, "z = Constant<value_float=0.0>() y = Where(x1, x, z)"),
    *(_make_softmax_case(f"softmax.rows_{length}", (8, length)) for length in (49, 128, 197, 577, 1500)),
    _make_softmax_case("softmax.channels_21", (21, 64, 64), axis=1),
    _make_softmax_case("softmax.log_1000", (1000,), is_log=True),
    _make_softmax_case("softmax.vocabulary", (51865,)),
    _make_reduce_case("reduce.mean_rows_768", (768,), "mean", "ReduceMean", 1),
    _make_reduce_case("reduce.mean_spatial_49", (512, 7, 7), "mean", "ReduceMean", 2, 3),
    _make_reduce_case("reduce.max_channels", (64, 56, 56), "max", "ReduceMax", 1),
    _make_reduce_case("reduce.max_rows_1000", (1000,), "max", "ReduceMax", 1),
    _make_reduce_case("reduce.sum_columns", (1024,), "sum", "ReduceSum", 0),
    _make_reduce_case("reduce.sum_all", (1024,), "sum", "ReduceSum", 0, 1),
    _make_reduce_case("reduce.l2_rows_384", (384,), "l2", "ReduceL2", 1),
    _make_reduce_case("reduce.log_sum_exp_1000", (1000,), "log_sum_exp", "ReduceLogSumExp", 1),
    _make_reduce_case("reduce.argmax_rows_1000", (1000,), "argmax", "ArgMax", 1),
    _make_reduce_case("reduce.argmax_channels_21", (21, 64, 64), "argmax", "ArgMax", 1),
    *map(_make_layer_norm_case, (96, 768, 4096)),
    Case(
        "normalization.rms_2048",
        (2048,),
        partial(cs.Normalization, function="rms", scale=(2048,)),
        "y = RMSNormalization(x, scale)",
    ),
    _make_image_norm_case("normalization.instance_nchw", 64, 64, 64, channels_last=False),
    _make_image_norm_case("normalization.instance_nhwc", 64, 64, 64, channels_last=True),
    _make_image_norm_case("normalization.group_nchw", 128, 64, 32, channels_last=False),
    _make_image_norm_case("normalization.group_nhwc", 128, 64, 32, channels_last=True),
    Case("local_response_norm.nchw", (64, 56, 56), partial(cs.LocalResponseNorm, size=5), "y = LRN<size=5>(x)"),
    Case(
        "local_response_norm.nhwc",
        (56, 56, 64),
        partial(cs.LocalResponseNorm, size=5, axis=3),
        "a = Transpose<perm=[0,3,1,2]>(x) b = LRN<size=5>(a) y = Transpose<perm=[0,2,3,1]>(b)",
    ),
    *(
        _make_resize_case(mode, 64, size, new_size, channels_last)
        for mode, size, new_size in (("nearest", 40, 80), ("linear", 64, 128), ("linear", 128, 64))
        for channels_last in (False, True)
    ),
    _make_resize_case("cubic", 3, 128, 256, channels_last=False),
    _make_gather_case("gather.rows_768", (768,), axis=0),
    _make_gather_case("gather.channels", (64, 28, 28), axis=1),
    _make_gather_case("gather.columns", (256,), axis=1),
    _make_gather_case("gather.elements", (256,), axis=1, mode="elements"),
]
