"""Convolution with a padding mode, against PyTorch on an input that numpy has padded."""

from random import Random

import numpy as np
import pytest

import clselect as cs
from clselect.testing import check_kernel, sample_operands
from clselect_runtime.devices import open_device
from helpers import AMPERE, HOPPER, PLAIN_GPU, Pointwise, find_candidate, generate_normal, list_valid_kernels

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.filterwarnings("error::clselect.PluginWarning")  # A failed build must not fall back.

NUMPY_MODES = {"reflect": "reflect", "replicate": "edge", "circular": "wrap", "symmetric": "symmetric"}
AFFINE = cs.Affine(x_scale=0.02, x_zero=-7, w_scale=0.001, w_zero=3, y_scale=0.1, y_zero=2)


def convolve_with_torch(layer, x, w):
    """Return the float64 result of `layer` for the channels-first array `x`."""
    padded = np.pad(x.astype(np.float64), [(0, 0), (0, 0), *layer.padding], NUMPY_MODES[layer.padding_mode])
    function = getattr(torch.nn.functional, f"conv{layer.rank}d")
    tensors = torch.from_numpy(padded), torch.from_numpy(w.astype(np.float64))
    return function(*tensors, stride=layer.stride, dilation=layer.dilation, groups=layer.groups).numpy()


def run_channels_first(layer, x, w, **options):
    tensor = cs.to_device(x, device=options.get("device")).to(layout=layer.layout)
    return cs.plan(layer, w, **options)(tensor).to(layout="NCHW").numpy()


def generate_layer(seed):
    random = Random(seed)
    rank, (groups, group_channels) = 1 + seed % 3, random.choice([(1, 5), (1, 16), (8, 1), (2, 4)])
    shape = (2, groups * group_channels, *(random.randint(1, 6) for _ in range(rank - 1)), random.randint(2, 40))
    return cs.Conv(
        input=cs.TensorSpec(shape).dense(layout=random.choice(["NCHW", "NHWC"])),
        weights=(8, group_channels, *(random.randint(1, 3) for _ in range(rank))),
        groups=groups,
        stride=[random.randint(1, 2) for _ in range(rank)],
        dilation=[random.randint(1, 2) for _ in range(rank)],
        padding=[(random.randint(2, 7), random.randint(2, 3)) for _ in range(rank)],
        padding_mode=list(NUMPY_MODES)[seed % 4],
    )


@pytest.mark.parametrize("seed", range(8))
def test_every_kernel_matches_torch_on_random_layer(seed):
    layer = generate_layer(seed)
    x, w = generate_normal(*layer.operands["x"].logical_shape), generate_normal(*layer.weights, seed=1)
    expected = convolve_with_torch(layer, x, w)
    for kernel in list_valid_kernels(layer):
        np.testing.assert_allclose(run_channels_first(layer, x, w, kernel=kernel), expected, atol=1e-4, err_msg=kernel)


@pytest.mark.parametrize(
    ("kind", "layout", "window", "stride", "mode"),
    [
        ("cpu", "NCHW", 5, 2, "circular"),  # Padding lanes are blended.
        ("cpu", "NCHW", 11, 1, "symmetric"),  # Padding lanes are gathered.
        ("gpu", "NCHW", 3, 1, "reflect"),  # Rows are loaded as aligned vectors.
        ("gpu", "NHWC", 3, 2, "replicate"),
    ],
)
def test_depthwise_maps_padding_in_each_loader(device, kind, layout, window, stride, mode):
    emulated = open_device().with_info(device.model_copy(update={"kind": kind}))
    x, w = generate_normal(1, 4, 5, 40), generate_normal(4, 1, window, window, seed=1)
    spec = cs.TensorSpec(x.shape).dense(layout=layout)
    layer = cs.Conv(input=spec, weights=w.shape, groups=4, stride=stride, padding=window // 2, padding_mode=mode)
    actual = run_channels_first(layer, x, w, kernel="conv.depthwise", device=emulated)
    np.testing.assert_allclose(actual, convolve_with_torch(layer, x, w), atol=1e-4)


@pytest.mark.parametrize("groups", [1, 8])
def test_quantized_padding_repeats_input_instead_of_zero_point(groups):
    layer = cs.Conv(
        input=(1, 8, 5, 19),
        weights=(8, 8 // groups, 3, 3),
        groups=groups,
        dtype="int8",
        quant=cs.Affine(x_zero=-7, w_zero=3),
        padding=2,
        padding_mode="reflect",
    )
    x, w = sample_operands(layer).values()
    expected = convolve_with_torch(layer, x.astype(np.int32) + 7, w.astype(np.int32) - 3)
    np.testing.assert_array_equal(run_channels_first(layer, x, w), expected)


@pytest.mark.parametrize("mode", ["reflect", "replicate", "circular"])
def test_conv_function_matches_torch_module(mode):
    module, x = (
        torch.nn.Conv2d(3, 4, 3, padding=(1, 2), padding_mode=mode).requires_grad_(False),
        generate_normal(1, 3, 6, 7),
    )
    actual = cs.conv(x, module.weight.numpy(), module.bias.numpy(), padding=(1, 2), padding_mode=mode)
    np.testing.assert_allclose(actual, module(torch.from_numpy(x)).numpy(), atol=1e-5)


def test_full_padding_matches_numpy_correlate():
    x, w = generate_normal(9), generate_normal(4, seed=1)
    actual = cs.conv(x[None, None], w[None, None], padding="full")
    np.testing.assert_allclose(actual.ravel(), np.correlate(x, w, "full"), atol=1e-5)


def test_full_padding_covers_dilated_window():
    layer = cs.Conv(input=(1, 1, 5, 5), weights=(1, 1, 3, 2), dilation=(2, 1), padding="full")
    assert layer.padding == ((4, 4), (1, 1))


def test_conv_rejects_unknown_padding_mode():
    with pytest.raises(ValueError, match=r"padding_mode.*'wrap'"):
        cs.Conv(input=(1, 1, 5), weights=(1, 1, 3), padding=1, padding_mode="wrap")


@pytest.mark.parametrize("gradient_type", [cs.ConvTranspose, cs.ConvBackwardWeights])
def test_from_forward_rejects_padding_mode(gradient_type):
    forward = cs.Conv(input=(1, 1, 5), weights=(1, 1, 3), padding=1, padding_mode="reflect")
    with pytest.raises(ValueError, match="padding_mode 'zeros', got 'reflect'"):
        gradient_type.from_forward(forward)


def test_kernel_without_the_feature_runs_only_behind_padding_pass(register_kernels):
    register_kernels(Pointwise(features={"batch", "padding"}))
    layer = cs.Conv(input=(2, 5, 4, 6), weights=(3, 5, 1, 1), padding=1, padding_mode="circular")
    assert find_candidate(cs.explain(layer), "acme.pointwise").reason == "does not support padding_mode"
    assert cs.explain(layer.replace(padding=0)).winner == "acme.pointwise"
    assert [launch.entry for launch in cs.explain(layer, kernel="conv.padded").launches] == ["copy", "pointwise"]
    x, w = generate_normal(*layer.input), generate_normal(*layer.weights)
    actual = run_channels_first(layer, x, w, kernel="conv.padded")
    np.testing.assert_allclose(actual, convolve_with_torch(layer, x, w), atol=1e-5)


@pytest.mark.parametrize("target", [HOPPER, AMPERE, PLAIN_GPU, cs.profiles()["zen5-pocl"]], ids=lambda info: info.name)
@pytest.mark.parametrize("dtype", ["float16", "int8"])
@pytest.mark.parametrize("groups", [1, 64])
def test_padding_mode_selects_same_kernel_as_zeros(target, dtype, groups):
    options = {"input": (8, 28, 28, 64), "weights": (64, 64 // groups, 3, 3), "layout": "NHWC", "padding": 1}
    layer = cs.Conv(**options, groups=groups, dtype=dtype)
    expected = cs.explain(layer, device=target).winner
    assert cs.explain(layer.replace(padding_mode="circular"), device=target).winner == expected


@pytest.mark.parametrize("kernel", ["conv.mma", "conv.wgmma"])
@pytest.mark.parametrize(
    ("mode", "options", "needs_padding_pass"),
    [
        ("reflect", {"dtype": "float16"}, False),
        ("symmetric", {"dtype": "int8", "quant": AFFINE, "stride": 2}, False),
        ("replicate", {"dtype": "float16", "weights": (64, 4, 3, 3), "groups": 16, "padding": ((2, 0), (0, 2))}, False),
        ("reflect", {"dtype": "float16", "padding": 2}, True),
        ("circular", {"dtype": "int8", "quant": AFFINE}, True),
        ("reflect", {"input": (3, 21, 30, 3), "weights": (40, 3, 7, 7), "padding": 3, "stride": 2}, True),
    ],
)
def test_tensor_cores_map_padding_that_stays_within_its_window(device, kernel, mode, options, needs_padding_pass):
    defaults = {"input": (3, 21, 30, 64), "weights": (40, 64, 3, 3), "layout": "NHWC", "padding": 1}
    layer = cs.Conv(**defaults | options, padding_mode=mode)
    entries = [launch.entry for launch in cs.explain(layer, device=HOPPER, kernel=kernel).launches]
    assert ("copy" in entries) == needs_padding_pass
    if kernel.removeprefix("conv.") in device.features:
        assert check_kernel(kernel, layers=[layer], draw=False).configs >= 2
