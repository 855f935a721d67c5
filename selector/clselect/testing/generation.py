"""Generates random layers within a key: the operator's generator, followed by an epilogue, scales and views."""

from collections.abc import Callable
from dataclasses import replace
from math import prod, sqrt
from random import Random
from typing import TypeVar

from clselect.core.activations import Activation, Clamp, LeakyReLU, PReLU
from clselect.core.key import ParamsKey
from clselect.core.layer import Layer
from clselect.core.post_ops import PostOp
from clselect.core.quantization import Affine, Calibrated
from clselect.core.sampler import LayerSampler, SamplingGoal
from clselect.core.weighted import Weighted
from clselect.plugin.operator_registry import get_operator
from clselect_runtime.errors import PluginError
from clselect_runtime.tensor_spec import FULL_ALIGNMENT, TensorSpec, compute_dense_pitches

Number = TypeVar("Number", int, float)

COMMON_VALUES_PROBABILITY = 0.3
"""How often a layer has the values that real models use most. See SamplingGoal."""


def generate_layer(key: ParamsKey, random: Random, goal: SamplingGoal | None = None) -> Layer | None:
    """Return a random layer for `key`, or None if the sampled options conflict.

    Args:
        key: What the layer may require.
        random: The source of randomness.
        goal: The traits and sizes to aim for. By default each trait is a matter of chance.

    Raises:
        PluginError: If the key's operator has no `generate_layer`, or that returns no layer of the operator.
    """
    operator = get_operator(key.op)
    if operator.generate_layer is None:
        raise PluginError(f"operator {key.op!r} has no generate_layer: add one, or pass layers= and draw=False")
    goal = goal or SamplingGoal(uses_common_values=random.random() < COMMON_VALUES_PROBABILITY)
    sampler = LayerSampler(key, random, goal)
    try:
        layer = operator.generate_layer(key, sampler)
        if not isinstance(layer, operator.layer_type):
            raise PluginError(
                f"generate_layer of {key.op!r} must return a {operator.layer_type.__name__}, got {layer!r}"
            )
        layer = _add_epilogue(layer, sampler)
        if isinstance(layer, Weighted) and isinstance(layer.quant, Affine | Calibrated):
            layer = layer.replace(quant=_sample_quantization_values(layer, sampler))
        return _add_views(layer, sampler) if sampler.sample_feature("views") else layer
    except (ValueError, TypeError):
        return None


def _add_epilogue(layer: Layer, sampler: LayerSampler) -> Layer:
    if kind := sampler.sample_optional_trait("activation", sampler.key.activations):
        layer = layer.replace(activation=_sample_activation(kind, layer, sampler))
    if layer.primary_output.spec.is_float and sampler.sample_feature("post_ops", 0.5):
        layer = layer.replace(post_ops=(*layer.post_ops, *_sample_post_ops(layer, sampler)))
    return layer


def _sample_channel_values(layer: Layer, sampler: LayerSampler) -> tuple[float, ...]:
    return tuple(sampler.uniform(-1, 1) for _ in range(layer.out_channels))


def _sample_activation(kind: str, layer: Layer, sampler: LayerSampler) -> Activation:
    match kind:
        case "leaky_relu":
            return LeakyReLU(0.1)
        case "clamp":
            return Clamp(-0.75, 2.5)
        case "prelu":
            return PReLU(_sample_channel_values(layer, sampler))
    return kind


def _sample_post_ops(layer: Layer, sampler: LayerSampler) -> list[PostOp]:
    """Return post-ops in random order, with a scalar, a per-channel and, if the layer has one, a tensor value."""
    post_ops = [
        PostOp(sampler.choice(("abs", "negate"))),
        PostOp(sampler.choice(("add", "multiply")), sampler.uniform(0.5, 2)),
        PostOp(sampler.choice(("subtract", "multiply")), _sample_channel_values(layer, sampler)),
    ]
    if layer.post_op_tensor_names:
        post_ops.append(PostOp(sampler.choice(("multiply", "maximum")), sampler.choice(layer.post_op_tensor_names)))
    sampler.shuffle(post_ops)
    return post_ops


def _sample_quantization_values(layer: Weighted, sampler: LayerSampler) -> Affine | Calibrated:
    """Return the layer's scheme with random zero points, and scales that leave most results within 8 bits."""
    uses_common_values = sampler.goal.uses_common_values

    def sample_per_channel(sample: Callable[[], Number]) -> Number | tuple[Number, ...]:
        if uses_common_values or sampler.random() >= 0.6:
            return sample()
        return tuple(sample() for _ in range(layer.out_channels))

    def sample_zero_point(dtype: str) -> int:
        middle = 128 if dtype == "uint8" else 0
        return 0 if uses_common_values else middle + sampler.randint(-40, 40)

    w_scale = sample_per_channel(lambda: sampler.uniform(0.005, 0.02) / sqrt(max(layer.reduction_length, 1)))
    if not isinstance(layer.quant, Affine):
        return Calibrated(x_factor=0.03, w_factor=w_scale, y_factor=sample_per_channel(lambda: sampler.uniform(10, 30)))
    has_symmetric_weights = sampler.random() < COMMON_VALUES_PROBABILITY
    w_zero = 0 if has_symmetric_weights else sample_per_channel(lambda: sample_zero_point(layer.weight_dtype))
    quant = replace(layer.quant, x_zero=sample_zero_point(layer.dtype), w_zero=w_zero)
    if quant.x_scale is None:
        return quant
    return replace(quant, x_scale=0.03, w_scale=w_scale, y_scale=0.05, y_zero=sample_zero_point(layer.out_dtype))


def _add_views(layer: Layer, sampler: LayerSampler) -> Layer:
    views = {}
    for name, operand in layer.operands_by_name.items():
        may_be_view = operand.accepts_view and name not in layer.default_constants and operand.spec.storage == "buffer"
        if may_be_view and sampler.random() < 0.7:
            views[name] = _sample_view(operand.spec, sampler)
    return layer.with_views(**views)


def _sample_view(spec: TensorSpec, sampler: LayerSampler) -> TensorSpec:
    """Return `spec` as a slice of a larger tensor: with aligned rows, unaligned rows, or steps and a reversed axis."""
    style = sampler.choice(("aligned", "unaligned", "unaligned", "stepped"))
    if style == "aligned":
        parent_shape = [size + 1 for size in spec.stored_shape[:-1]]
        parent_shape += [size + -size % 16 for size in spec.stored_shape[-1:]]
        return replace(spec, pitches=compute_dense_pitches(parent_shape, spec.block), alignment=FULL_ALIGNMENT)
    parent_shape = [size + sampler.randint(0, 2) for size in spec.stored_shape]
    pitches = list(compute_dense_pitches(parent_shape, spec.block * (2 if style == "stepped" else 1)))
    if style == "stepped" and prod(parent_shape) > 1:
        pitches[sampler.randrange(len(pitches))] *= -1
    return replace(spec, pitches=tuple(pitches), alignment=spec.itemsize * spec.block)
