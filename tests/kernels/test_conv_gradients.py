"""Transposed convolution and the gradients of a convolution, against PyTorch."""

from math import prod
from random import Random

import numpy as np
import pytest
import torch

import clselect as cs
from benchmarks.suites import convert_layout, load_layers
from clselect.testing import check_kernel
from helpers import AMPERE, HOPPER, PLAIN_GPU, generate_normal

SEEDS = range(8)
GRADIENT_SUITES = [
    f"{suite}.{gradient}" for suite in ("dense", "untuned") for gradient in ("backward_data", "backward_weights")
]


def generate_conv(seed):
    """Return a random NCHW convolution with the symmetric padding that PyTorch takes, and its function options."""
    random = Random(seed)
    rank = seed % 3 + 1
    groups, group_inputs, group_outputs = [(1, 19, 24), (3, 4, 5), (12, 1, 1), (1, 3, 16)][seed % 4]
    window, stride, dilation = ([random.randint(1, limit) for _ in range(rank)] for limit in (4, 3, 2))
    options = {
        "stride": stride,
        "padding": [random.randint(0, size) for size in window],
        "dilation": dilation,
        "groups": groups,
    }
    input_shape = (2, groups * group_inputs, *(random.randint(7, 12) for _ in range(rank)))
    return cs.Conv(input=input_shape, weights=(groups * group_outputs, group_inputs, *window), **options), options


def to_layout(array, layout):
    return np.ascontiguousarray(np.moveaxis(array, 1, -1)) if layout == "NHWC" else array


def to_torch(array):
    return torch.from_numpy(array.astype(np.float64))


def assert_close(actual, expected, tolerance=2e-6):
    assert actual.shape == expected.shape
    assert np.linalg.norm(actual - expected) <= tolerance * np.linalg.norm(expected)


@pytest.mark.parametrize("seed", SEEDS)
def test_conv_transpose_matches_pytorch(seed):
    forward, options = generate_conv(seed + 100)
    layout = "NHWC" if seed >= 4 else "NCHW"
    options["output_padding"] = [seed % stride for stride in forward.stride]
    x, w = generate_normal(*forward.output), generate_normal(*forward.weights, seed=1)
    bias = generate_normal(forward.channels, seed=2)
    conv_transpose = getattr(torch.nn.functional, f"conv_transpose{forward.rank}d")
    expected = conv_transpose(to_torch(x), to_torch(w), to_torch(bias), **options).relu().numpy()
    actual = cs.conv_transpose(to_layout(x, layout), w, bias, activation="relu", layout=layout, **options)
    assert_close(actual, to_layout(expected, layout))


@pytest.mark.parametrize("seed", SEEDS)
def test_conv_backward_data_matches_pytorch(seed):
    forward, options = generate_conv(seed)
    layout = "NHWC" if seed >= 4 else "NCHW"
    grad_y, w = generate_normal(*forward.output), generate_normal(*forward.weights, seed=1)
    compute_gradient = getattr(torch.nn.grad, f"conv{forward.rank}d_input")
    expected = to_layout(compute_gradient(forward.input, to_torch(w), to_torch(grad_y), **options).numpy(), layout)
    assert_close(
        cs.conv_backward_data(to_layout(grad_y, layout), w, expected.shape, layout=layout, **options), expected
    )


@pytest.mark.parametrize("seed", SEEDS)
def test_conv_backward_weights_matches_pytorch(seed):
    forward, options = generate_conv(seed)
    layout = "NHWC" if seed >= 4 else "NCHW"
    x, grad_y = generate_normal(*forward.input), generate_normal(*forward.output, seed=1)
    compute_gradient = getattr(torch.nn.grad, f"conv{forward.rank}d_weight")
    expected = compute_gradient(to_torch(x), forward.weights, to_torch(grad_y), **options).numpy()
    x, grad_y = to_layout(x, layout), to_layout(grad_y, layout)
    assert_close(cs.conv_backward_weights(x, grad_y, forward.window, layout=layout, **options), expected)


def test_quantized_conv_transpose_subtracts_zero_points():
    generator = np.random.default_rng(0)
    x, w = generator.integers(0, 256, (2, 6, 4, 5), np.uint8), generator.integers(-128, 128, (6, 2, 3, 3), np.int8)
    w_zero = np.array([3, -7, 0, 20])
    centered_w = w.reshape(2, 3, 2, 3, 3) - w_zero.reshape(2, 1, 2, 1, 1)
    options = {"stride": 2, "padding": 1, "groups": 2}
    expected = torch.conv_transpose2d(to_torch(x) - 130, to_torch(centered_w.reshape(w.shape)), **options)
    actual = cs.conv_transpose(x, w, quant=cs.Affine(x_zero=130, w_zero=w_zero), **options)
    np.testing.assert_array_equal(actual, expected.numpy().astype(np.int32), strict=True)


@pytest.mark.parametrize("padding", ["same", "same_lower"])
def test_conv_backward_data_resolves_named_padding_from_input_shape(padding):
    """The gradient is the adjoint of the convolution."""
    x, w = generate_normal(1, 2, 7, 8), generate_normal(3, 2, 4, 3, seed=1)
    y = cs.conv(x, w, stride=2, padding=padding)
    grad_x = cs.conv_backward_data(y, w, x.shape, stride=2, padding=padding)
    assert np.vdot(grad_x, x) == pytest.approx(np.vdot(y, y), rel=1e-5)


def test_conv_backward_weights_sums_float16_in_float32():
    x = np.ones((2, 2, 40001), np.float16)
    gradient = cs.conv_backward_weights(x, x, 1, out_dtype="float32")
    np.testing.assert_array_equal(gradient, np.full((2, 2, 1), 80002, np.float32), strict=True)


def test_conv_backward_weights_accumulates_into_its_residual():
    x, grad_y = generate_normal(2, 3, 9), generate_normal(2, 4, 7, seed=1)
    expected = 1 + torch.nn.grad.conv1d_weight(to_torch(x), (4, 3, 3), to_torch(grad_y)).numpy()
    total = cs.to_device(np.ones((4, 3, 3), np.float32))
    cs.conv_backward_weights(cs.to_device(x), cs.to_device(grad_y).to(layout="NHWC"), 3, residual=total, out=total)
    assert_close(total.numpy(), expected)


def test_empty_batch_has_empty_input_gradient_and_zero_weight_gradient():
    x, grad_y = np.zeros((0, 3, 9), np.float32), np.zeros((0, 4, 7), np.float32)
    assert cs.conv_backward_data(grad_y, generate_normal(4, 3, 3), x.shape).shape == x.shape
    np.testing.assert_array_equal(cs.conv_backward_weights(x, grad_y, 3), np.zeros((4, 3, 3), np.float32), strict=True)


X, W, GRAD_Y = generate_normal(1, 4, 9), generate_normal(4, 4, 3), generate_normal(1, 4, 7)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: cs.conv_transpose(X, W[:2]), ValueError, r"weights \(2, 4, 3\) need 2 input channels"),
        (lambda: cs.conv_transpose(X, W[0]), ValueError, r"weights must be \(in_channels"),
        (lambda: cs.conv_transpose(X, W, groups=3), ValueError, "groups=3 must divide"),
        (lambda: cs.conv_transpose(X, W, padding=6), ValueError, "padding must leave at least 1"),
        (lambda: cs.conv_transpose(X, W, output_padding=-1), ValueError, "output_padding must be from 0"),
        (lambda: cs.conv_backward_data(GRAD_Y, W, (1, 4, 10)), ValueError, r"grad_y must have the shape \(1, 4, 8\)"),
        (lambda: cs.conv_backward_data(GRAD_Y, W, 9), TypeError, "input_shape must be a shape"),
        (lambda: cs.conv_backward_weights(X, GRAD_Y, 2), ValueError, r"grad_y must have the shape \(1, 4, 8\)"),
        (lambda: cs.conv_backward_weights(X, GRAD_Y[0], 3), ValueError, "same 1 to 3 spatial axes"),
        (lambda: cs.conv_backward_weights(X, GRAD_Y, (3, 3)), ValueError, "window needs one number"),
        (lambda: cs.conv_backward_weights(X, GRAD_Y, 3, groups=3), ValueError, "groups=3 must divide"),
        (lambda: cs.conv_backward_weights(X.astype("int8"), GRAD_Y, 3), TypeError, "dtype must be a float type"),
    ],
)
def test_invalid_argument_is_named_in_error(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.parametrize("kernel", ["conv_transpose.cpu_tiled", "conv_transpose.gpu_tiled"])
def test_core_computes_phases_with_few_or_no_taps(kernel, device):
    if "cpu" in kernel and not device.is_cpu:
        pytest.skip(f"{kernel} does not run on {device}")
    layer = cs.ConvTranspose(
        input=(2, 3, 1, 4, 3),
        weights=(3, 2, 2, 5, 3),
        stride=(1, 6, 5),
        dilation=(3, 4, 3),
        padding=(1, 7, 0),
        bias=True,
    )
    check_kernel(kernel, layers=[layer], budget=0, draw=False)


@pytest.mark.parametrize("suite", ["decoders", *GRADIENT_SUITES])
@pytest.mark.parametrize(
    ("device", "dtype", "layout"),
    [
        (HOPPER, "bfloat16", "NCHW"),
        (HOPPER, "float32", "NHWC"),
        (AMPERE, "float32", "NCHW"),
        (PLAIN_GPU, "float64", "NHWC"),
        (cs.profiles()["zen5-pocl"], "float32", "NCHW"),
    ],
    ids=lambda value: getattr(value, "name", value),
)
def test_benchmark_layers_get_fast_kernels_within_scratch_limit(suite, device, dtype, layout):
    device = device.model_copy(update={"features": device.features | {"fp64"}})
    for name, layer in load_layers(suite, 32, dtype):
        explanation = cs.explain(convert_layout(layer, layout), device=device)
        operand_bytes = sum(prod(spec.shape) * spec.itemsize for spec in layer.operands.values())
        assert not explanation.winner.endswith("reference"), name
        assert explanation.scratch_bytes <= max(operand_bytes, 32 << 20), name
