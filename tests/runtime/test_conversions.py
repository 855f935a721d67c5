"""Type conversion by the copy kernels, and the types int64 and bool."""

import numpy as np
import pytest

import clselect as cs
from clselect_runtime.devices import open_device
from clselect_runtime.reorder.conversion import make_type_defines
from clselect_runtime.tensor import to_host_array

INTEGERS = [0, 1, -1, 127, 128, -129, 256, 40_000, 2**31, -(2**31) - 1, 2**32, 2**53 + 1, 2**63 - 1, -(2**63), 7, -7, 0]
FLOATS = [0, -0.0, 0.5, -0.5, 1.9, -1.9, 256, 6e4, 2.0**31, 2.0**40, 2.0**63, -1e30, np.inf, -np.inf, np.nan, 1e-7, 3]


def saturate(value, dtype):
    limits = np.iinfo(dtype)
    return 0 if value != value else int(min(max(value, limits.min), limits.max))


def convert_on_host(x, dtype):
    if cs.DTYPES[dtype].is_integer:
        return np.array([saturate(value, dtype) for value in x.ravel().tolist()], dtype).reshape(x.shape)
    with np.errstate(over="ignore"):
        return x.astype(cs.DTYPES[dtype].numpy_dtype)


def make_values(dtype, shape=(17,)):
    """Return boundary values. The default shape has one full vector and a scalar tail."""
    values = np.array(FLOATS) if cs.DTYPES[dtype].is_float else np.array(INTEGERS, np.int64)
    return np.resize(convert_on_host(values, dtype), shape)


def skip_without_fp64(device, *dtypes):
    if "float64" in dtypes and "fp64" not in device.features:
        pytest.skip("the device has no fp64")


@pytest.mark.parametrize(
    ("source", "target"),
    [
        ("int64", "int32"),
        ("int64", "uint8"),
        ("int64", "float16"),
        ("int64", "float64"),
        ("int64", "bool"),
        ("int8", "int64"),
        ("float32", "int64"),
        ("float64", "int64"),
        ("float16", "bool"),
        ("float64", "bool"),
        ("int16", "bool"),
        ("int8", "uint32"),
        ("float32", "uint32"),
        ("int32", "uint64"),
        ("uint64", "int32"),
        ("uint32", "uint16"),
        ("bool", "float32"),
        ("bool", "int64"),
        ("bfloat16", "float16"),
        ("bfloat16", "int32"),
        ("float64", "bfloat16"),
        ("int32", "bfloat16"),
    ],
)
def test_to_converts_like_saturating_astype(device, source, target):
    skip_without_fp64(device, source, target)
    x = make_values(source)
    actual, expected = cs.to_device(x).to(dtype=target).numpy(), convert_on_host(x, target)
    if target == "bfloat16":  # numpy's assertions do not recognize its NaN.
        actual, expected = actual.astype(np.float32), expected.astype(np.float32)
    np.testing.assert_array_equal(actual, expected, strict=True)


@pytest.mark.parametrize("dtype", ["int64", "bool"])
def test_view_preserves_values(dtype):
    x = make_values(dtype, (3, 17))
    np.testing.assert_array_equal(cs.to_device(x)[1:, ::-1].numpy(), x[1:, ::-1], strict=True)


@pytest.mark.parametrize("kind", ["cpu", "gpu"])
@pytest.mark.parametrize(("source", "target", "width"), [("int64", "bool", 19), ("int32", "int64", 20)])
def test_transposition_converts(device, kind, source, target, width):
    """On a GPU, the first case transposes in local memory, and the second in registers."""
    emulated = open_device().with_info(device.model_copy(update={"kind": kind}))
    x = make_values(source, (1, 18, width))
    y = cs.to_device(x, device=emulated).to(layout="NHWC", dtype=target)
    np.testing.assert_array_equal(y.numpy(), convert_on_host(x, target).transpose(0, 2, 1), strict=True)


@pytest.mark.parametrize(
    ("source", "target", "fill"),
    [("int64", "int64", -(2**53) - 1), ("int8", "int64", 2**53 + 1), ("int8", "bool", 0.5)],
)
def test_copy_launch_pads_with_exact_fill(device, source, target, fill):
    x, y = cs.to_device(np.array([0, 3], source)), cs.empty((4,), target)
    launch = cs.copy_launch("x", x.spec, "y", y.spec, device, before=(1,), fill=fill)
    x.device.make_command_list([launch]).run({"x": x, "y": y})
    np.testing.assert_array_equal(y.numpy(), np.array([fill, 0, 3, fill], target), strict=True)


@pytest.mark.parametrize("dtype", ["int64", "bool"])
def test_image_converts_from_and_to_buffer(device, dtype):
    if "images" not in device.features:
        pytest.skip("the device has no images")
    x = make_values(dtype, (1, 3, 6))
    image = cs.to_device(x).to(layout="NCHW4c", storage="texture", dtype="float32")
    expected = convert_on_host(x.astype(np.float32), dtype)
    np.testing.assert_array_equal(image.to(layout="NCHW", dtype=dtype).numpy(), expected, strict=True)


@pytest.mark.parametrize("storage", ["image_buffer", "texture"])
@pytest.mark.parametrize("dtype", ["int64", "bool", "float64"])
def test_image_storage_rejects_dtype(storage, dtype):
    with pytest.raises(ValueError, match=f"storage '{storage}' requires a dtype among float16, .*, got {dtype}"):
        cs.to_device(np.zeros((1, 4, 2, 2), dtype), layout="NCHW4c", storage=storage)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "int32", "bool"])
def test_conversion_with_int64_uses_exact_intermediate_type(dtype):
    narrow, wide = cs.DTYPES[dtype], cs.DTYPES["int64"]
    assert make_type_defines(narrow, wide, 0)["VALUE"] == make_type_defines(wide, narrow, 0)["VALUE"] == "long"


@pytest.mark.parametrize("dtype", ["bool", "uint16", "int64", "float16"])
def test_to_host_array_accepts_real_dtype(dtype):
    assert to_host_array(np.zeros(2, dtype), "x").dtype == dtype


def test_to_host_array_accepts_ml_dtypes():
    bfloat16 = pytest.importorskip("ml_dtypes").bfloat16
    assert to_host_array(np.zeros(2, bfloat16), "x").dtype == bfloat16


@pytest.mark.parametrize("dtype", ["complex64", "object", "U1", "timedelta64[s]", "V2"])
def test_to_host_array_rejects_other_dtype(dtype):
    with pytest.raises(TypeError, match="x must be an array of real numbers"):
        to_host_array(np.zeros(2, dtype), "x")
