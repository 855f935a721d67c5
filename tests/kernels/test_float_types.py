"""bfloat16 and float64 on every kernel family, against PyTorch and ml_dtypes."""

from random import Random

import numpy as np
import pytest
from ml_dtypes import bfloat16

import clselect as cs
from clselect.testing import sample_operands
from clselect_runtime.devices import open_device
from helpers import (
    HOPPER,
    PLAIN_GPU,
    assert_matches_reference,
    generate_normal,
    list_valid_kernels,
    run_layer,
    run_python,
)

torch = pytest.importorskip("torch")
functional = torch.nn.functional
pytestmark = pytest.mark.filterwarnings("error::clselect.PluginWarning")  # A failed build must not fall back.

TOLERANCES = {"bfloat16": 4e-3, "float64": 1e-14}


def generate_conv(random, dtype, groups=1):
    channels, window, stride = random.choice([8, 19, 32]), random.choice([1, 3]), random.randint(1, 2)
    weights = (groups, 1, 3, 3) if groups > 1 else (random.choice([12, 40]), channels, window, window)
    shape = (2, weights[1] * groups, random.randint(9, 14), random.randint(9, 24))
    layer = cs.Conv(input=shape, weights=weights, groups=groups, stride=stride, padding=1, bias=True, dtype=dtype)
    return layer, lambda x, w, bias: functional.conv2d(x, w, bias, stride, 1, 1, groups)


def generate_gemm(random, dtype):
    row_count, column_count, length = random.randint(4, 8), random.randint(70, 90), random.randint(50, 300)
    return cs.Gemm(a=(row_count, length), b=(length, column_count), dtype=dtype), lambda x, w: x @ w


def generate_avg_pool(random, dtype):
    layer = cs.AvgPool(input=(2, 9, 11, random.randint(9, 24)), window=3, stride=2, padding=1, dtype=dtype)
    return layer, lambda x: functional.avg_pool2d(x, 3, 2, 1, count_include_pad=False)


def generate_softmax(random, dtype):
    return cs.Softmax(input=(9, random.randint(40, 90)), dtype=dtype), lambda x: x.softmax(-1)


GENERATORS = {
    "dense": generate_conv,
    "depthwise": lambda random, dtype: generate_conv(random, dtype, groups=12),
    "gemm": generate_gemm,
    "avg_pool": generate_avg_pool,
    "softmax": generate_softmax,
}


def skip_if_unsupported(device, dtype):
    if cs.DTYPES[dtype].needs_fp64 and "fp64" not in device.features:
        pytest.skip("the device has no fp64")


def to_torch(array):
    return torch.from_numpy(array.astype(np.float64))


def compute_relative_error(actual, expected):
    return np.linalg.norm(actual.astype(np.float64) - expected) / np.linalg.norm(expected)


@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize("family", GENERATORS)
def test_every_kernel_matches_torch_on_random_layer(device, family, dtype):
    skip_if_unsupported(device, dtype)
    layer, compute_with_torch = GENERATORS[family](Random(family + dtype), dtype)
    operands = sample_operands(layer)
    expected = compute_with_torch(*map(to_torch, operands.values())).numpy()
    kernels = list_valid_kernels(layer)
    assert len(kernels) >= 2
    for kernel in kernels:
        actual = run_layer(layer, operands, kernel)["y"]
        assert actual.dtype == dtype
        assert compute_relative_error(actual, expected) <= TOLERANCES[dtype], kernel


@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize(("kind", "window"), [("cpu", 3), ("gpu", 3), ("cpu", 8)])
def test_max_pool_with_indices_matches_torch_on_negative_input(device, kind, window, dtype):
    """Every input is below 0, so padding that is not -inf would be selected."""
    skip_if_unsupported(device, dtype)
    emulated = open_device().with_info(device.model_copy(update={"kind": kind}))
    x, padding = (-1 - np.abs(generate_normal(2, 8, 8, 8))).astype(cs.DTYPES[dtype].numpy_dtype), window % 2
    tensor = cs.to_device(x, device=emulated).to(layout="NHWC")
    results = cs.max_pool(tensor, window, stride=2, padding=padding, indices="plane", out_layout="NCHW")
    expected = functional.max_pool2d(to_torch(x), window, 2, padding, return_indices=True)
    np.testing.assert_array_equal(results[0].numpy().astype(np.float64), expected[0].numpy())
    np.testing.assert_array_equal(results[1].numpy(), expected[1].numpy())


@pytest.mark.parametrize(("kind", "storage"), [("cpu", "buffer"), ("gpu", "buffer"), ("cpu", "texture")])
def test_conversion_to_bfloat16_rounds_to_nearest_even_and_keeps_nan(device, kind, storage):
    if storage == "texture" and "images" not in device.features:
        pytest.skip("the device has no images")
    emulated = open_device().with_info(device.model_copy(update={"kind": kind}))
    upper_bits = [0x0000, 0x0080, 0x3F80, 0x3F81, 0xBF80, 0xBFFF, 0x7F7F, 0x7F80, 0xFF80, 0x7FFF, 0xFFFF]
    lower_bits = [0x0000, 0x0001, 0x7FFF, 0x8000, 0x8001, 0xFFFF]
    x = np.add.outer(np.array(upper_bits) << 16, lower_bits).astype(np.uint32).view(np.float32).reshape(1, 1, -1)
    layout = "NCHW4c" if storage == "texture" else "NCHW"
    converted = cs.to_device(x, device=emulated).to(dtype="bfloat16", layout=layout, storage=storage)
    actual = converted.to(dtype="float32", layout="NCHW").numpy()
    np.testing.assert_array_equal(actual, torch.from_numpy(x).bfloat16().float().numpy())


def test_conv_function_converts_float_weights_from_and_to_bfloat16():
    x, w = generate_normal(1, 4, 9, 9).astype(bfloat16), generate_normal(8, 4, 3, 3, seed=1).astype(bfloat16)
    expected = functional.conv2d(to_torch(x), to_torch(w)).numpy()
    actual = cs.conv(x, w.astype(np.float32))
    assert actual.dtype == bfloat16
    assert compute_relative_error(actual, expected) <= 4e-3
    assert compute_relative_error(cs.conv(x.astype(np.float32), w), expected) <= 5e-7


def test_gemm_function_keeps_bfloat16_range_beyond_float16():
    a, b = np.full((3, 4), 2.0**60, bfloat16), np.full((4, 5), 2.0**40, bfloat16)
    np.testing.assert_array_equal(cs.gemm(a, b, out_dtype="float32"), np.full((3, 5), 2.0**102, np.float32))


def test_conv_function_rejects_bfloat16_weights_for_integer_input():
    with pytest.raises(TypeError, match="the input is int8 and the weights are"):
        cs.conv(np.ones((1, 1, 4), np.int8), np.ones((1, 1, 2), bfloat16))


def test_ml_dtypes_is_imported_only_when_bfloat16_is_used():
    run_python("""
        import sys
        import clselect as cs
        cs.Conv(input=(1, 1, 4), weights=(1, 1, 2), dtype="float16").operands
        cs.explain(cs.Conv(input=(1, 1, 4), weights=(1, 1, 2)), device="nvidia-h200")
        assert "ml_dtypes" not in sys.modules
        assert cs.empty((2,), "bfloat16").numpy().dtype.name == "bfloat16"
    """)


@pytest.mark.parametrize("target", [HOPPER, PLAIN_GPU, cs.profiles()["zen5-pocl"]], ids=lambda info: info.name)
@pytest.mark.parametrize("family", GENERATORS)
def test_bfloat16_selects_same_kernel_as_float16(target, family):
    winners = [
        cs.explain(GENERATORS[family](Random(0), dtype)[0], device=target).winner for dtype in ("bfloat16", "float16")
    ]
    assert winners[0] == winners[1]


@pytest.mark.parametrize("target", [HOPPER, cs.profiles()["zen5-pocl"]], ids=lambda info: info.name)
@pytest.mark.parametrize("family", GENERATORS)
def test_float64_does_not_select_reference_kernel(target, family):
    layer, _ = GENERATORS[family](Random(0), "float64")
    assert not cs.explain(layer, device=target).winner.endswith(".reference")


def test_float64_vectors_are_stored_as_bfloat16(device):
    if "fp64" not in device.features or not device.is_cpu:
        pytest.skip("requires a CPU device with fp64")
    layer = cs.Correlate(input=(28, 19), weights=(3, 3), dtype="float64", out_dtype="bfloat16", precision="fast")
    assert_matches_reference(layer, kernel="correlate.cpu_fft")
