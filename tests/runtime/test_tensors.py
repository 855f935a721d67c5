"""Layouts, storages, views and transfers of tensors."""

import numpy as np
import pytest

import clselect as cs
from helpers import generate_normal


@pytest.mark.parametrize(
    ("shape", "dtype"), [((2, 19, 5, 7), "float32"), ((2, 32, 8, 6), "float16"), ((3, 3, 50), "int8")]
)
def test_chain_of_layout_conversions_preserves_values(shape, dtype):
    x = (generate_normal(*shape) * 20).astype(dtype)
    tensor = cs.to_device(x)
    for layout in ("NHWC", "NCHW16c", "NCHW4c", "NHWC", "NCHW", "NCHW4c"):
        tensor = tensor.to(layout=layout)
        np.testing.assert_array_equal(tensor.numpy(), np.moveaxis(x, 1, -1) if layout == "NHWC" else x)


def test_blocked_layout_stores_lanes_innermost():
    x = generate_normal(2, 6, 3, 5)
    stored = cs.to_device(x, layout="b_fs_yx_fsv4").to_pyopencl().get()
    assert stored.shape == (2, 2, 3, 5, 4)
    np.testing.assert_array_equal(np.moveaxis(stored, -1, 2).reshape(2, 8, 3, 5)[:, :6], x)


@pytest.mark.parametrize("storage", ["image_buffer", "texture"])
@pytest.mark.parametrize("dtype", ["float32", "float16", "uint8"])
def test_max_pool_reads_and_writes_images(storage, dtype):
    x = np.abs(generate_normal(2, 6, 4, 6) * 20).astype(dtype)
    tensor = cs.to_device(x, layout="NCHW4c", storage=storage)
    y = cs.max_pool(tensor, 2)
    assert y.storage == storage
    assert cs.select(cs.MaxPool(input=tensor.spec, window=2)).kernel == "max_pool.blocks"
    np.testing.assert_array_equal(y.numpy(), x.reshape(2, 6, 2, 2, 3, 2).max((3, 5)))


def test_to_device_rejects_texture_above_size_limit(device):
    with pytest.raises(ValueError, match="use storage='buffer'"):
        cs.to_device(
            np.zeros((1, 4, 1, device.max_texture_size[0] + 1), np.float32), layout="NCHW4c", storage="texture"
        )


@pytest.mark.parametrize(
    "index", [np.s_[1], np.s_[:, ::2, 1:], np.s_[..., ::-1], np.s_[1, 2, 3], np.s_[:, None, 1:1]], ids=str
)
def test_indexing_matches_numpy(index):
    x = generate_normal(3, 5, 4)
    np.testing.assert_array_equal(cs.to_device(x)[index].numpy(), x[index], strict=True)


def test_reshape_returns_view_and_never_copies():
    x = generate_normal(3, 5, 4)
    tensor = cs.to_device(x)
    assert tensor.reshape(-1, 2).overlaps(tensor)
    np.testing.assert_array_equal(tensor[1:].reshape(10, 4).numpy(), x[1:].reshape(10, 4))
    with pytest.raises(ValueError, match="dense copy"):
        tensor[:, 1:].reshape(-1)


def test_to_rounds_floats_and_saturates_integers():
    tensor = cs.to_device(np.float32([1.0006, -300, 300, 70000]))
    assert tensor.to(dtype="float16").numpy().tolist() == [1.0009765625, -300, 300, np.inf]
    assert tensor.to(dtype="int8").numpy().tolist() == [1, -128, 127, 127]


def test_transfer_larger_than_staging_memory_round_trips():
    x = np.arange(5_000_001, dtype=np.int32)
    np.testing.assert_array_equal(cs.to_device(x).numpy(), x)
