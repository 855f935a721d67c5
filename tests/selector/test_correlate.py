"""`cs.correlate` against `scipy.ndimage.correlate`."""

from random import Random

import numpy as np
import pytest
import scipy.ndimage

import clselect as cs
from clselect.cli import main
from helpers import generate_normal

MODES = ["reflect", "mirror", "nearest", "wrap", "constant"]
IMAGE_DTYPES = ["uint8", "int8", "uint16", "int16", "int32", "int64", "bool", "float16", "float32", "float64"]
SOBEL = [[-1, 0, 1], [-2, 0, 2], [-1, 0, 1]]


def correlate_with_scipy(image, weights, **options):
    return scipy.ndimage.correlate(np.asarray(image, np.float64), np.asarray(weights, np.float64), **options)


def convert_expected(values, dtype):
    if np.dtype(dtype).kind == "f":
        return values.astype(dtype)
    if dtype == "bool":
        return np.rint(values) != 0
    return np.rint(values).clip(np.iinfo(dtype).min, np.iinfo(dtype).max).astype(dtype)


@pytest.mark.parametrize("seed", range(20))
def test_correlate_matches_scipy_on_random_case(seed):
    random = Random(seed)
    window_rank = 1 + seed % 3
    rank = window_rank + random.randint(0, 2)
    axes = [axis - random.choice((0, rank)) for axis in random.sample(range(rank), window_rank)]
    image = generate_normal(*(random.choice((3, 4, 9, 14, 37 if rank < 4 else 5)) for _ in range(rank)), seed=seed)
    weights = generate_normal(*(random.randint(1, 6) for _ in axes), seed=seed + 1)
    options = {"mode": MODES[seed % len(MODES)], "cval": random.uniform(-2, 2), "axes": axes}
    expected = correlate_with_scipy(image, weights, **options)
    np.testing.assert_allclose(cs.correlate(image, weights, **options), expected, atol=5e-5)


@pytest.mark.parametrize("mode", MODES)
def test_correlate_accepts_filter_larger_than_image(mode):
    image, weights = generate_normal(3, 4, dtype="float64"), generate_normal(12, 15, dtype="float64")
    expected = correlate_with_scipy(image, weights, mode=mode, cval=0.1)
    np.testing.assert_allclose(cs.correlate(image, weights, mode=mode, cval=0.1), expected, atol=1e-13)


@pytest.mark.parametrize(
    ("synonym", "mode"), [("grid-mirror", "reflect"), ("grid-wrap", "wrap"), ("grid-constant", "constant")]
)
def test_layer_resolves_mode_synonym(synonym, mode):
    assert cs.Correlate(input=(9,), weights=(3,), mode=synonym) == cs.Correlate(input=(9,), weights=(3,), mode=mode)


@pytest.mark.parametrize("dtype", IMAGE_DTYPES)
def test_correlate_keeps_image_type_with_rounding_and_saturation(dtype):
    max_value = {"bool": 1, "uint16": 65535, "int16": 32767}.get(dtype, 255)
    image = np.random.default_rng(0).integers(max_value, size=(9, 40, 3), endpoint=True).astype(dtype)
    weights = np.array(SOBEL) / 2  # Half of the results are ties.
    actual = cs.correlate(image, weights, axes=(0, 1))
    expected = convert_expected(correlate_with_scipy(image, weights, axes=(0, 1)), dtype)
    np.testing.assert_array_equal(actual, expected, strict=True)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("out_dtype", ["uint8", "int16", "int32", "uint32", "int64", "uint64"])
def test_correlate_saturates_extreme_values_and_converts_nan_to_zero(dtype, out_dtype):
    limits = np.iinfo(out_dtype)
    signal = np.array([np.nan, np.inf, -np.inf, 1e30, -1e30, limits.max + 1.0, 0.5, 1.5, 2.5, 2.75], dtype)
    expected = [0, limits.max, limits.min, limits.max, limits.min, limits.max, 0, 2, 2, 3]
    assert cs.correlate(signal, [1], out_dtype=out_dtype).tolist() == expected


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint64", "float16", "float64", "longdouble", ">f4"])
def test_correlate_accepts_weights_of_any_real_type(dtype):
    image, weights = generate_normal(6, 7), np.eye(3).astype(dtype)
    np.testing.assert_allclose(cs.correlate(image, weights), correlate_with_scipy(image, weights), atol=1e-6)


def test_correlate_accepts_lists():
    assert cs.correlate([1, 2, 4, 8], [1, -1]).tolist() == scipy.ndimage.correlate([1, 2, 4, 8], [1, -1]).tolist()


@pytest.mark.parametrize(
    "image",
    [generate_normal(7, 6).T, generate_normal(12, 7)[::-2], generate_normal(6, 7).astype(">f4")],
    ids=["transposed", "reversed", "big-endian"],
)
def test_correlate_accepts_non_native_array(image):
    np.testing.assert_allclose(cs.correlate(image, SOBEL), correlate_with_scipy(image, SOBEL), atol=1e-5)


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_correlate_skips_zero_weights_at_non_finite_values(value):
    image = generate_normal(6, 7)
    image[2, 3] = value
    np.testing.assert_allclose(cs.correlate(image, SOBEL), correlate_with_scipy(image, SOBEL), atol=1e-5)


def test_correlate_skips_zero_weights_at_nan_border_of_integer_image():
    image, weights, options = np.arange(9, dtype=np.uint8), [0, 1, 1], {"mode": "constant", "cval": np.nan}
    actual = cs.correlate(image, weights, out_dtype="float32", **options)
    np.testing.assert_array_equal(actual, correlate_with_scipy(image, weights, **options))


def test_correlate_writes_in_place():
    image = generate_normal(6, 7)
    expected = correlate_with_scipy(image, SOBEL)
    assert cs.correlate(image, SOBEL, out=image) is image
    np.testing.assert_allclose(image, expected, atol=1e-5)


def test_correlate_takes_result_type_from_out():
    image, out = np.arange(42, dtype=np.uint8).reshape(6, 7) * 6, np.empty((6, 7), np.int16)
    cs.correlate(image, SOBEL, out=out)
    np.testing.assert_array_equal(out, correlate_with_scipy(image, SOBEL))


def test_correlate_reads_and_writes_tensor_views():
    image = generate_normal(8, 40, 4)
    out = cs.to_device(np.zeros((8, 42, 3), np.float32))
    cs.correlate(cs.to_device(image)[:, :, :3], cs.to_device(np.array(SOBEL)), axes=(0, 1), out=out[:, 1:-1])
    expected = np.pad(correlate_with_scipy(image[:, :, :3], SOBEL, axes=(0, 1)), ((0, 0), (1, 1), (0, 0)))
    np.testing.assert_allclose(out.numpy(), expected, atol=1e-5)


def test_correlate_returns_empty_result_for_empty_image():
    assert cs.correlate(np.zeros((0, 5)), SOBEL).shape == (0, 5)


def test_plan_holds_integer_weights():
    image = generate_normal(6, 7)
    plan = cs.plan(cs.Correlate(input=image.shape, weights=(3, 3), weight_dtype="int64"), np.array(SOBEL, np.int64))
    np.testing.assert_allclose(plan(image), correlate_with_scipy(image, SOBEL), atol=1e-5)


def test_run_command_filters_image_with_integer_weights(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    image = generate_normal(6, 7)
    np.save("image.npy", image)
    np.save("sobel.npy", np.array(SOBEL, np.int64))
    with pytest.raises(SystemExit) as exit_info:
        main(["run", "correlate", "--input", "image.npy", "--weights", "sobel.npy", "--output", "result.npy"])
    assert not exit_info.value.code
    np.testing.assert_allclose(np.load("result.npy"), correlate_with_scipy(image, SOBEL), atol=1e-5)


@pytest.mark.parametrize(
    ("image_shape", "weights_shape", "options", "message"),
    [
        ((4, 5, 3), (3, 3), {}, r"axes=\(0, 1\) for an HWC image"),
        ((4, 5), (3, 3), {"axes": (0, -2)}, "axes must name one distinct axis"),
        ((4, 5), (3, 3), {"axes": 0}, "axes must name one distinct axis"),
        ((4, 5), (3,), {"axes": 2}, "each of axes must be from -2 to 1, got 2"),
        ((4, 5), (3, 0), {}, "weights must have 1 to 3 axes of positive size"),
        ((2, 2, 2, 2), (1, 1, 1, 1), {}, "weights must have 1 to 3 axes"),
        ((), (3,), {}, "input must have 1 to 6 axes"),
        ((4,), (3,), {"mode": "symmetric"}, "mode"),
    ],
)
def test_correlate_rejects_invalid_argument(image_shape, weights_shape, options, message):
    with pytest.raises(ValueError, match=message):
        cs.correlate(np.zeros(image_shape), np.zeros(weights_shape), **options)


def test_correlate_rejects_complex_weights():
    with pytest.raises(TypeError, match="weights must be an array of real numbers"):
        cs.correlate(np.zeros(4), [1j])
