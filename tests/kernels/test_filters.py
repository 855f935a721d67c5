"""The direct and FFT filter kernels and separable pooling, on the long windows that random layers do not have."""

import numpy as np
import pytest
import scipy.signal

import clselect as cs
from clselect.testing import check_kernel
from clselect_runtime.devices import open_device
from helpers import HOPPER, assert_matches_reference, generate_normal, simulate_cpu

CPU = cs.profiles()["zen5-intel-runtime"]
SMALL_LOCAL_MEMORY = {"local_memory": 16 << 10, "static_local_memory": 0}

LONG_WINDOW_LAYERS = [
    cs.Correlate(input=(5000,), weights=(4099,), mode="wrap"),
    cs.Correlate(input=(2000, 3), weights=(150,), axes=0, dtype="uint8"),
    cs.Correlate(input=(2000, 5), weights=(61,), axes=0, mode="constant", cval=2),
    cs.Correlate(input=(11, 40), weights=(47, 43), mode="mirror", dtype="float64"),
    cs.Conv(input=(1, 30, 70, 3), weights=(2, 3, 13, 11), padding="full", layout="NHWC", bias=True, residual=True),
]


def make_conv(channel_count, window, groups=1, size=512, **options):
    weights = (channel_count, channel_count // groups, window, window)
    return cs.Conv(input=(1, channel_count, size, size), weights=weights, groups=groups, padding="same", **options)


@pytest.fixture
def cpu_only(device):
    if not device.is_cpu:
        pytest.skip("the default device is not a CPU")


@pytest.mark.parametrize("kind", ["cpu", "gpu"])
@pytest.mark.parametrize("layer", LONG_WINDOW_LAYERS, ids=str)
def test_direct_filter_accumulates_window_in_chunks(layer, kind, device):
    if kind == "cpu" and not device.is_cpu:
        pytest.skip("the default device is not a CPU")
    target = open_device().with_info(device.model_copy(update={"kind": kind, **SMALL_LOCAL_MEMORY}))
    assert check_kernel(f"{layer.op}.direct", device=target, layers=[layer], draw=False).runs >= 2


@pytest.mark.usefixtures("cpu_only")
@pytest.mark.parametrize(("architecture", "dtype"), [("neon", "float64"), ("avx512", "float32")])
def test_fft_filter_matches_scipy_for_vector_width(architecture, dtype):
    signal, weights = generate_normal(30000, dtype=dtype), generate_normal(4096, seed=1, dtype=dtype)
    options = {"mode": "constant", "precision": "fast", "kernel": "correlate.cpu_fft"}
    actual = cs.correlate(signal, weights, device=simulate_cpu(architecture), **options)
    expected = scipy.signal.oaconvolve(signal.astype(np.float64), weights[::-1].astype(np.float64), mode="same")
    assert np.linalg.norm(actual - expected) < 10 * np.finfo(dtype).eps * np.linalg.norm(expected)


@pytest.mark.usefixtures("cpu_only")
def test_fft_filter_confines_nan_to_its_signal():
    signals = generate_normal(3, 100)
    signals[1, 50] = np.nan
    actual = cs.correlate(signals, np.ones(20), axes=1, precision="fast", kernel="correlate.cpu_fft")
    assert np.isfinite(actual[::2]).all()


@pytest.mark.parametrize(
    ("layer", "kernel"),
    [
        (cs.MaxPool(input=(1, 2, 40, 45), window=(17, 20), stride=(1, 3), padding=7, ceil_mode=True), "separable"),
        (
            cs.AvgPool(input=(1, 2, 40, 45), window=17, stride=3, padding=8, ceil_mode=True, dtype="float16"),
            "separable",
        ),
        (
            cs.AvgPool(input=(1, 2, 40, 45), window=17, stride=2, padding=5, count_include_pad=True, pad_value=3),
            "separable",
        ),
        (cs.AvgPool(input=(1, 2, 150, 140), window=16, stride=(1, 3), padding=8, dtype="int8"), "running_sums"),
    ],
    ids=str,
)
def test_separable_pooling_matches_reference_on_large_window(layer, kernel):
    assert check_kernel(f"{layer.op}.{kernel}", layers=[layer], draw=False).runs == 1


def test_selected_filter_matches_reference_on_hwc_image():
    assert_matches_reference(cs.Correlate(input=(70, 500, 3), weights=(15, 15), axes=(0, 1), dtype="uint8"))


@pytest.mark.parametrize(
    ("layer", "profile", "expected"),
    [
        (cs.Correlate(input=(10**6,), weights=(4096,)), CPU, "correlate.direct"),
        (cs.Correlate(input=(10**6,), weights=(4096,), precision="fast"), CPU, "correlate.cpu_fft"),
        (cs.Correlate(input=(10**6,), weights=(4096,), precision="fast"), HOPPER, "correlate.direct"),
        (cs.Correlate(input=(10**6,), weights=(9,), precision="fast"), CPU, "correlate.direct"),
        (cs.Correlate(input=(999, 999), weights=(31, 31), precision="fast"), CPU, "correlate.cpu_fft"),
        (cs.Conv(input=(1, 1, 10**6), weights=(1, 1, 4096), precision="fast"), CPU, "conv.cpu_fft"),
        (make_conv(1, 31), CPU, "conv.direct"),
        (make_conv(1, 31), HOPPER, "conv.direct"),
        (make_conv(3, 9), CPU, "conv.direct"),
        (make_conv(3, 9, groups=3, padding_mode="reflect"), CPU, "conv.direct"),
        (make_conv(64, 31, groups=64, size=56), CPU, "conv.direct"),
        (make_conv(64, 3, groups=64, size=56), CPU, "conv.depthwise"),
        (cs.AvgPool(input=(1, 1, 512, 512), window=31, stride=1), CPU, "avg_pool.separable"),
        (cs.AvgPool(input=(1, 1, 512, 512), window=31, stride=1, dtype="uint8"), CPU, "avg_pool.running_sums"),
        (cs.MaxPool(input=(1, 1, 512, 512), window=31, stride=1), HOPPER, "max_pool.separable"),
        (cs.MaxPool(input=(1, 1, 512, 512), window=31, stride=1, indices="plane"), CPU, "max_pool.blocks"),
        (cs.MaxPool(input=(1, 1, 512, 512), window=31), CPU, "max_pool.blocks"),
    ],
    ids=lambda value: str(value) if isinstance(value, cs.Layer | str) else value.kind,
)
def test_selector_picks_expected_filter_kernel(layer, profile, expected):
    assert cs.select(layer, device=profile).kernel == expected
