"""Post-ops: their validation, serialization and results."""

import json

import numpy as np
import pytest
import torch

import clselect as cs
from clselect.plugin.layer_files import parse_layer
from helpers import Pointwise, find_candidate, generate_normal

LAYER = cs.Conv(input=(2, 5, 4, 6), weights=(3, 5, 1, 1))


@pytest.mark.parametrize("on_device", [False, True])
def test_conv_applies_scalar_per_channel_and_broadcast_post_ops_in_order(on_device):
    x, w, bias, gate = (
        generate_normal(2, 5, 4, 6),
        generate_normal(3, 5, 1, 1, seed=1),
        generate_normal(3, seed=2),
        generate_normal(2, 3, 1, 1, seed=3),
    )
    post_ops = [cs.PostOp("subtract", [1, 2, 3]), cs.PostOp("multiply", "residual"), cs.PostOp("maximum", -0.5)]
    residual = cs.to_device(gate) if on_device else gate

    actual = cs.conv(x, w, bias, activation="relu", residual=residual, post_ops=post_ops)

    activated = torch.nn.functional.conv2d(*map(torch.from_numpy, (x, w, bias))).relu().numpy()
    expected = np.maximum((activated - np.float32([1, 2, 3])[:, None, None]) * gate, -0.5)
    np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_elementwise_post_ops_read_any_input():
    layer = cs.Elementwise(
        input=(3, 1), other_inputs=[(4,)], post_ops=["sigmoid", cs.PostOp("multiply", "x"), cs.PostOp("add", "x1")]
    )
    x, x1 = generate_normal(3, 1), generate_normal(4, seed=1)
    np.testing.assert_allclose(cs.plan(layer)(x, x1=x1), x / (1 + np.exp(-x)) + x1, atol=1e-6)


def test_existing_options_build_the_epilogue():
    layer = LAYER.replace(bias=True, residual=True, activation=cs.Clamp(high=2), post_ops=["abs"])
    assert layer.epilogue == (
        cs.PostOp("add", "bias"),
        cs.PostOp("add", "residual"),
        cs.PostOp("clamp", -np.inf, 2),
        cs.PostOp("abs"),
    )


def test_post_ops_round_trip_through_json():
    layer = LAYER.replace(
        residual=True, post_ops=[cs.PostOp("clamp", -np.inf, [1, 2, 3]), cs.PostOp("add", "residual")]
    )
    assert parse_layer(json.loads(layer.model_dump_json())) == layer


def test_layers_that_differ_in_post_op_numbers_share_programs():
    explanations = (cs.explain(LAYER.replace(post_ops=[cs.PostOp("add", value)]), source=True) for value in (1, 2))
    first, second = ([launch.source for launch in explanation.launches] for explanation in explanations)
    assert first == second


def test_key_without_post_ops_rejects_them(register_kernels):
    register_kernels(Pointwise())
    assert "post_ops" in find_candidate(cs.explain(LAYER.replace(post_ops=["abs"])), "acme.pointwise").reason


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"post_ops": ["rleu"]}, "Did you mean 'relu'"),
        ({"post_ops": ["add"]}, "takes 1 values"),
        ({"post_ops": [cs.PostOp("add", [1, 2])]}, "needs 3 operands, one for each channel, got 2"),
        ({"post_ops": [cs.PostOp("add", "residual")]}, "unknown tensor operand of a post-op 'residual'"),
        ({"post_ops": ["is_nan"]}, "must map floats to floats"),
        ({"post_ops": ["abs"], "dtype": "int8"}, "post_ops need a float result"),
    ],
)
def test_invalid_post_ops_are_rejected(options, message):
    with pytest.raises(ValueError, match=message):
        cs.Conv(input=LAYER.input, weights=LAYER.weights, **options)
