"""The generic copy has the effect of the specialized one, with one program for all shapes."""

from math import prod

import numpy as np
import pytest

import clselect as cs
from clselect_runtime.devices import open_device
from clselect_runtime.reorder.generic_copy import make_generic_copy

CPU = cs.profiles()["zen5-pocl"]


def run_generic_copy(launch, x, size, dtype="float32"):
    """Return the NaN-filled target after the copy, and check that the elements behind it are unchanged."""
    generic_launch, table = make_generic_copy(launch, "table", CPU)
    y = cs.to_device(np.full(size + 64, np.nan, dtype))
    open_device().make_command_list([generic_launch]).run({"x": cs.to_device(x), "y": y, "table": cs.to_device(table)})
    assert np.isnan(y.numpy()[size:]).all()
    return y.numpy()[:size]


def generate_input(shape):
    return np.arange(1, prod(shape) + 1, dtype=np.float32).reshape(shape)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize(
    ("shape", "split", "order"),
    [
        ((1,), {}, (0,)),
        ((37,), {0: 8}, (1, 0)),
        ((5, 7), {}, (1, 0)),
        ((32, 6, 3, 3), {0: 16}, (0, 3, 4, 2, 1)),
        ((19, 7, 2, 3), {0: 16, 1: 4}, (0, 2, 4, 5, 1, 3)),
    ],
)
def test_generic_copy_packs_like_numpy(shape, split, order, dtype):
    x = generate_input(shape)
    padded = np.pad(x, [(0, -size % split.get(axis, 1)) for axis, size in enumerate(shape)])
    split_shape = []
    for axis, size in enumerate(padded.shape):
        split_shape += [size // split[axis], split[axis]] if axis in split else [size]
    expected = padded.reshape(split_shape).transpose(order).astype(dtype).ravel()
    launch, _ = cs.pack("x", cs.TensorSpec(shape), "y", CPU, split=split, order=order, dtype=dtype)
    np.testing.assert_array_equal(run_generic_copy(launch, x, expected.size, dtype), expected)


def test_generic_copy_pads_before_source():
    x = generate_input((2, 3, 4))
    launch = cs.copy_launch("x", cs.TensorSpec(x.shape), "y", cs.TensorSpec((2, 5, 7)), CPU, before=(0, 1, 2))
    np.testing.assert_array_equal(run_generic_copy(launch, x, 70), np.pad(x, [(0, 0), (1, 1), (2, 1)]).ravel())


def test_generic_copy_skips_padding_lanes_of_blocked_source():
    x = generate_input((1, 4, 3))  # The only block of three channels at four positions, and a padding lane.
    blocks = np.pad(x, [(0, 0), (0, 0), (0, 1)], constant_values=-1)
    launch = cs.copy_launch("x", cs.TensorSpec((1, 3, 4), layout="NCHW4c"), "y", cs.TensorSpec((1, 3, 4)), CPU)
    np.testing.assert_array_equal(run_generic_copy(launch, blocks, 12), x.transpose(0, 2, 1).ravel())


@pytest.mark.parametrize(
    ("profile", "shape", "options"),
    [
        ("nvidia-h200", (3, 4), {}),
        ("zen5-pocl", (3, 4), {"mode": "reflect"}),
        ("zen5-pocl", (3, 4), {"fill": "value"}),
        ("zen5-pocl", (1, 2**24), {}),
    ],
)
def test_make_generic_copy_rejects_launch(profile, shape, options):
    info, target = cs.profiles()[profile], cs.TensorSpec((shape[0], shape[1] + 1))
    launch = cs.copy_launch("x", cs.TensorSpec(shape), "y", target, info, **options)
    assert make_generic_copy(launch, "table", info) is None


def test_plans_share_one_packing_program(device):
    if not device.is_cpu:
        pytest.skip("a GPU packs with specialized programs")
    fresh_device = open_device().with_info(device)
    for channels in (16, 32):
        layer = cs.Conv(input=(1, channels, 8, 8), weights=(32, channels, 3, 3))
        cs.plan(layer, np.ones(layer.weights, np.float32), kernel="conv.cpu_tiled", device=fresh_device)
    assert len(fresh_device.programs._programs) == 3
