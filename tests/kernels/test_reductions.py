"""Reduce, Normalization, Softmax and LocalResponseNorm: each tiling, hard inputs, and invalid options."""

from functools import cache

import numpy as np
import pytest
import torch

import clselect as cs
from clselect.selection import ranking
from clselect.selection.context import capture_context
from clselect.testing import Expectation
from clselect.testing.runner import run_cases
from clselect_runtime.devices import open_device
from helpers import HOPPER, generate_normal

NAN, INF = np.nan, np.inf
CHANNELS_LAST = cs.TensorSpec((2, 12, 9, 10), pitches=(1080, 1, 120, 12))
TILING_LAYERS = {
    "staged_rows": cs.Softmax(input=(44, 49), dtype="float16"),
    "staged_rows_without_elements": cs.Reduce(input=(44, 49), function="argmin", axes=1, last_index=True),
    "rows_with_statistics": cs.Normalization(input=(5, 772), scale=(772,), shift=(772,), statistics=True),
    "split_rows": cs.Softmax(input=(1, 17001)),
    "split_rows_with_statistics": cs.Normalization(input=(1, 17000), statistics=True, dtype="float16"),
    "split_rows_with_indices": cs.Reduce(input=(1, 17001), function="argmax", axes=1),
    "segmented_rows": cs.Normalization(
        input=(2, 6, 9, 11), axes=(1, 2, 3), groups=2, feature_axis=1, scale=(6, 1, 1), activation="silu"
    ),
    "columns": cs.Softmax(input=(2, 21, 44), axis=1, function="log_softmax"),
    "split_columns": cs.Reduce(input=(1100, 36), function="log_sum_exp", axes=0),
    "split_columns_with_epilogue": cs.Normalization(
        input=(1, 1100, 20), axes=1, shift=(20,), residual=True, activation=cs.PReLU(np.linspace(-1, 1, 20))
    ),
    "deferred_groups": cs.Normalization(
        input=CHANNELS_LAST, axes=(1, 2, 3), groups=3, feature_axis=1, scale=(12, 1, 1)
    ),
    "deferred_integers": cs.Reduce(input=(70, 5, 4), function="mean", axes=(0, 2), dtype="int32"),
    "channel_vectors": cs.LocalResponseNorm(input=CHANNELS_LAST, size=4, alpha=1),
    "pixel_vectors": cs.LocalResponseNorm(input=(2, 11, 6, 6), size=5, alpha=1, beta=0.6),
}


@cache
def open_device_as(kind):
    """Return the default device. A CPU can be described as a GPU, and then runs the GPU's tilings."""
    device = open_device()
    if device.info.kind == kind:
        return device
    if kind == "cpu":
        pytest.skip("a GPU cannot run the CPU's tilings")
    return device.with_info(device.info.model_copy(update={"kind": "gpu", "compute_units": 1}))


def run_layer(layer, x):
    return cs.plan(layer)(np.asarray(x, layer.dtype).reshape(layer.input))


@pytest.mark.parametrize("kind", ["cpu", "gpu"])
@pytest.mark.parametrize("layer", TILING_LAYERS.values(), ids=TILING_LAYERS)
def test_tiling_matches_reference(layer, kind):
    device = open_device_as(kind)
    evaluation = next(ranking.rank_kernels(layer, capture_context(device.info)))
    assert not evaluation.kernel.name.endswith("reference")
    run_cases([(layer, evaluation)], device, seed=0)


@pytest.mark.parametrize(
    "layer",
    [
        cs.Reduce(input=(1 << 24,)),
        cs.Reduce(input=(1 << 18, 64), axes=0),
        cs.Normalization(input=(1, 256, 256, 128), axes=(1, 2, 3), groups=32),
        cs.Softmax(input=(8, 1 << 20)),
    ],
    ids=str,
)
def test_few_long_reductions_occupy_every_multiprocessor(layer):
    launch = cs.explain(layer, device=HOPPER, source=True).launches[0]
    assert launch.global_size[0] // launch.local_size[0] >= 2 * HOPPER.compute_units


@pytest.mark.parametrize("length", [768, 70000])
@pytest.mark.parametrize("case", ["large_mean", "outlier", "constant"])
def test_normalization_is_accurate_for_ill_conditioned_rows(case, length):
    x = generate_normal(2, length)
    if case == "outlier":
        x[:, 0] = 1e4
    else:
        x = x + np.float32(1e5) if case == "large_mean" else np.full_like(x, 1000.1)
    layer = cs.Normalization(input=x.shape)
    expected = Expectation(layer, {"x": x}).results["y"]
    np.testing.assert_allclose(run_layer(layer, x), expected, rtol=1e-5, atol=1e-5)


def test_sum_of_long_row_has_no_drift():
    x = np.full(3_000_000, 0.1, np.float32)
    np.testing.assert_allclose(run_layer(cs.Reduce(input=x.shape), x), x.sum(dtype=np.float64), rtol=2e-6)


def test_softmax_ignores_chunks_of_masked_scores():
    layer = TILING_LAYERS["split_rows"]
    x = 1e4 + 8 * generate_normal(*layer.input)
    x[0, :16000] = -INF
    assert Expectation(layer, {"x": x}).find_mismatch({"y": run_layer(layer, x)}) is None


@pytest.mark.parametrize(
    ("options", "row", "expected"),
    [
        ({"function": "max"}, [1, NAN, INF, 0], NAN),
        ({"function": "argmax"}, [INF, NAN, 2, NAN], 1),
        ({"function": "argmax"}, [-INF] * 4, 0),
        ({"function": "argmin", "last_index": True}, [1, 5, 1, 2], 2),
        ({"function": "log_sum_exp"}, [1000, 1000, -INF, 0], np.float32(1000 + np.log(2))),
        ({"function": "log_sum_exp"}, [-INF] * 4, -INF),
        ({"function": "log_sum_exp"}, [0, INF, -INF, 1], INF),
        ({"function": "mean", "dtype": "int32"}, [-(2**31), -(2**31), -(2**31), -1], -3 * 2**29),
        ({"function": "sum", "dtype": "int64"}, [2**62, 1, 2, -4], 2**62 - 1),
        ({"function": "mean", "dtype": "uint64"}, [2**63, 2, 0, 2], 2**61 + 1),
        ({"function": "argmin", "dtype": "uint32"}, [2**32 - 1, 2**31, 7, 9], 2),
        ({"function": "max"}, [], -INF),
        ({"function": "min", "dtype": "int8"}, [], 127),
        ({"function": "min", "dtype": "bool"}, [], True),
        ({"function": "prod"}, [], 1),
        ({"function": "log_sum_exp"}, [], -INF),
    ],
    ids=str,
)
def test_reduce_handles_special_values(options, row, expected):
    np.testing.assert_array_equal(run_layer(cs.Reduce(input=(len(row),), **options), row), expected)


@pytest.mark.parametrize(
    ("layer", "function"),
    [
        (cs.Normalization(input=(2, 6, 5), axes=(1, 2)), lambda x: torch.layer_norm(x, (6, 5))),
        (cs.Normalization(input=(2, 6, 5), axes=(1, 2), groups=3, feature_axis=1), lambda x: torch.group_norm(x, 3)),
        (cs.Normalization(input=(2, 6, 5), function="rms"), lambda x: torch.rms_norm(x, (5,), eps=1e-5)),
        (cs.Normalization(input=(2, 6, 5), function="l1", axes=1), lambda x: torch.nn.functional.normalize(x, 1)),
        (cs.Softmax(input=(2, 6, 5), function="log_softmax"), lambda x: x.log_softmax(-1)),
        (cs.LocalResponseNorm(input=(2, 6, 5), size=3, alpha=2), torch.nn.LocalResponseNorm(3, alpha=2)),
    ],
    ids=lambda value: str(value) if isinstance(value, cs.Layer) else "",
)
def test_reference_matches_pytorch(layer, function):
    x = generate_normal(*layer.input, dtype="float64")
    np.testing.assert_allclose(Expectation(layer, {"x": x}).results["y"], function(torch.from_numpy(x)), atol=1e-12)


@pytest.mark.parametrize(
    ("layer_type", "options", "error", "message"),
    [
        (cs.Reduce, {"axes": (0, -2)}, ValueError, "axes must be distinct"),
        (cs.Reduce, {"axes": 2}, ValueError, "axes must be from -2 to 1, got 2"),
        (cs.Reduce, {"function": "argmax"}, ValueError, "needs one non-empty axis"),
        (cs.Reduce, {"last_index": True}, ValueError, "last_index needs"),
        (cs.Reduce, {"function": "l2", "dtype": "int32"}, TypeError, "for dtype int32, got 'l2'"),
        (cs.Reduce, {"function": "argmin", "axes": 0, "out_dtype": "float32"}, TypeError, "needs out_dtype int64"),
        (cs.Normalization, {"groups": 4}, ValueError, "groups must divide"),
        (cs.Normalization, {"scale": (4,)}, ValueError, "scale must broadcast"),
        (cs.Normalization, {"epsilon": -1}, ValueError, "epsilon must not be negative"),
        (cs.Normalization, {"function": "rms", "statistics": True}, ValueError, "statistics needs"),
        (cs.LocalResponseNorm, {}, TypeError, "needs size="),
    ],
)
def test_layer_rejects_invalid_options(layer_type, options, error, message):
    with pytest.raises(error, match=message):
        layer_type(input=(4, 6), **options)
