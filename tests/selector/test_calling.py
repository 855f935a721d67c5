"""Plans and one-call functions, with every create_array of array."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import clselect as cs
from clselect.testing import reference
from helpers import Pointwise, generate_normal

X, W, BIAS = generate_normal(2, 5, 7, 6), generate_normal(5, 5, 3, 3, seed=1) / 7, generate_normal(5, seed=2)
LAYER = cs.Conv(input=X.shape, weights=W.shape, padding=1, bias=True)
Y = reference(LAYER, {"x": X, "w": W, "bias": BIAS})["y"]


def assert_close(actual, expected=Y):
    np.testing.assert_allclose(np.asarray(actual), expected, atol=2e-5)


@pytest.fixture(scope="module")
def plan():
    return cs.plan(LAYER, W, BIAS)


def copy_read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


def copy_misaligned(array):
    shifted = np.ndarray(array.shape, array.dtype, np.empty(array.nbytes + 1, np.uint8).data, 1)
    shifted[...] = array
    return shifted


@pytest.mark.parametrize(
    "convert_array",
    [
        np.asfortranarray,
        lambda a: a[::-1].copy()[::-1],
        lambda a: a.astype(">f4"),
        copy_read_only,
        copy_misaligned,
        torch.from_numpy,
    ],
    ids=["fortran", "reversed", "big-endian", "read-only", "misaligned", "pytorch"],
)
def test_conv_returns_native_numpy_array_for_any_host_array(plan, convert_array):
    for y in (plan(convert_array(X)), cs.conv(convert_array(X), convert_array(W), convert_array(BIAS), padding=1)):
        assert type(y) is np.ndarray
        assert y.dtype == np.dtype("float32")
        assert_close(y)


def test_conv_treats_lists_as_float64_and_casts_weights_to_input_dtype():
    y = cs.conv(X.tolist(), W, BIAS, padding=1)
    assert y.dtype == np.float64
    np.testing.assert_allclose(y, Y, atol=1e-12)
    assert cs.conv(X, W.astype("float64"), BIAS.tolist(), padding=1).dtype == np.float32


def test_plan_accepts_broadcast_input(plan):
    assert_close(plan(np.broadcast_to(X[0], X.shape)), Y[[0, 0]])


def test_conv_rejects_integer_input_with_float_weights():
    with pytest.raises(TypeError, match=r"astype\('float32'\)"):
        cs.conv(X.astype("int8"), W)
    with pytest.raises(TypeError, match="the input is int64"):
        cs.conv(X.astype("int64"), W)


@pytest.mark.parametrize("layout", cs.LAYOUTS)
def test_conv_returns_tensor_for_tensor_in_any_layout(plan, layout):
    x = cs.to_device(X).to(layout=layout)
    y = cs.conv(x, W, BIAS, padding=1)
    assert y.layout == layout
    assert_close(y.to(layout="NCHW"))
    assert_close(plan(x))  # A plan reorders an input that has another layout.


def test_conv_reads_and_writes_only_within_views():
    larger = np.full((2, 9, 9, 8), np.nan, np.float32)
    larger[:, 2:7, 1:8, 1:7] = X
    out = cs.to_device(np.zeros((2, 7, 7, 12), np.float32))
    cs.conv(cs.to_device(larger)[:, 2:7, 1:8, 1:7], W, BIAS, padding=1, out=out[:, 1:6, :, ::2])
    expected = np.zeros(out.shape)
    expected[:, 1:6, :, ::2] = Y
    assert_close(out, expected)


@pytest.mark.parametrize("create_array", [np.copy, cs.to_device])
def test_plan_accepts_out_that_aliases_input(plan, create_array):
    x = create_array(X)
    assert plan(x, out=x) is x
    assert_close(x)


def test_plan_results_do_not_share_memory(plan):
    x = cs.to_device(X)
    first, second = plan(x), plan(x)
    assert not first.overlaps(second)
    assert not np.shares_memory(plan(X), plan(X))


@pytest.mark.parametrize("create_array", [np.copy, cs.to_device])
def test_plan_copies_weights_and_conv_rereads_them(create_array):
    w = create_array(W)
    plan = cs.plan(LAYER, w, BIAS, kernel="conv.reference")
    assert_close(cs.conv(X, w, BIAS, padding=1))
    cs.max_pool(np.zeros_like(W), 1, out=w)
    assert_close(plan(X))
    assert_close(cs.conv(X, w, BIAS, padding=1), np.broadcast_to(BIAS[:, None, None], Y.shape))


def test_plan_rejects_invalid_operands(plan):
    with pytest.raises(ValueError, match=r"x must have shape \(2, 5, 7, 6\)"):
        plan(X[:1])
    with pytest.raises(TypeError, match="takes no residual="):
        plan(X, residual=X)
    with pytest.raises(ValueError, match="needs bias"):
        cs.plan(LAYER, W)
    with pytest.raises(TypeError, match="needs residual="):
        cs.plan(LAYER.replace(residual=True), W, BIAS)(X)


def test_gemm_plan_accepts_constant_or_per_call_operands():
    a, b, c = generate_normal(20, 9), generate_normal(9, 7), generate_normal(7)
    layer = cs.Gemm(a=a.shape, b=b.shape, c=c.shape)
    for y in (cs.plan(layer)(a, b=b, c=c), cs.plan(layer, b)(a, c=c), cs.plan(layer, b=b, c=c)(a)):
        assert_close(y, a @ b + c)


@pytest.mark.parametrize(
    ("a", "b"), [((4,), (4,)), ((4,), (2, 4, 3)), ((2, 1, 3, 4), (5, 4, 2)), ((3, 4), (4,)), ((3, 0), (0, 2))]
)
def test_gemm_broadcasts_like_matmul(a, b):
    y = cs.gemm(generate_normal(*a), generate_normal(*b))
    assert y.shape == (generate_normal(*a) @ generate_normal(*b)).shape
    assert_close(y, generate_normal(*a) @ generate_normal(*b))


def test_gemm_with_depth_preserves_plane_padding():
    a, b, out = generate_normal(12, 5), generate_normal(5, 7), cs.to_device(np.zeros((3, 6, 7), np.float32))
    cs.gemm(a, b, depth=3, out=out[:, 1:5])
    assert_close(out, np.pad((a @ b).reshape(3, 4, 7), [(0, 0), (1, 1), (0, 0)]))


def test_plan_and_conv_are_thread_safe_during_registration(plan, register_kernels):
    def run_worker(seed):
        scaled = (Y - BIAS[:, None, None]) * seed + BIAS[:, None, None]
        for _ in range(30):
            np.testing.assert_allclose(plan(cs.to_device(X * seed)).numpy(), scaled, atol=2e-4)
            np.testing.assert_allclose(cs.conv(X * seed, W, BIAS, padding=1), scaled, atol=2e-4)
            register_kernels(Pointwise(f"acme.{seed}"))
        return seed

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(run_worker, range(8))) == list(range(8))


@pytest.mark.parametrize("create_array", [np.asarray, cs.to_device], ids=["numpy", "tensor"])
def test_functions_return_empty_result_for_empty_batch(create_array):
    x = create_array(np.ones((0, 3, 6, 6), np.float32))
    assert cs.conv(x, generate_normal(4, 3, 3, 3)).shape == (0, 4, 4, 4)
    assert cs.max_pool(x, 2).shape == cs.avg_pool(x, 2).shape == (0, 3, 3, 3)
    assert cs.im2col(x, 3).shape == (0, 16, 27)
    assert cs.gemm(x, generate_normal(6, 2)).shape == (0, 3, 6, 2)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_conv_uses_device_bias_of_each_thread(dtype):
    x, w = (cs.to_device(np.zeros_like(array, dtype)) for array in (X, W))

    def run_worker(index):
        values = (np.arange(len(W)) - index).astype(dtype)
        bias = cs.to_device(np.concatenate([values[:1], values]))[1:] if index % 2 else cs.to_device(values)
        results = [cs.conv(x, w, bias, activation=cs.LeakyReLU(0.5)) for _ in range(20)]
        expected = np.maximum(values, values / 2)[:, None, None]
        return all((y.numpy() == expected).all() for y in results)

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(run_worker, range(8)))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: cs.conv(X, W, dtype="float16"), "dtype= is for layers"),
        (lambda: cs.max_pool(X, 2, input=X.shape), "input= is for layers"),
        (lambda: cs.gemm(X, X, weight_dtype="float16"), "weight_dtype= is for layers"),
        (lambda: cs.conv(X.astype("uint8"), W.astype("int64")), "weights are int64"),
        (lambda: cs.conv(X, W, kernel=["conv.reference"]), "kernel must be"),
        (lambda: cs.empty(3), "shape must be"),
        (lambda: cs.quantize(X, axis=7), "axis must be"),
    ],
)
def test_functions_name_invalid_argument(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()
