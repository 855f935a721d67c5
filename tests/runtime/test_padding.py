"""The padding modes of `copy_launch`, against `np.pad`."""

import numpy as np
import pytest

import clselect as cs
from clselect_runtime.devices import open_device

NUMPY_MODES = {"reflect": "reflect", "replicate": "edge", "circular": "wrap", "symmetric": "symmetric"}


def pad_on_device(device, x, widths, mode, layout="NCHW", out_layout="NCHW", fill=0):
    shape = tuple(size + sum(pair) for size, pair in zip(x.shape, widths, strict=True))
    source = cs.to_device(x, device=device).to(layout=layout)
    target = cs.to_device(np.full(shape, np.nan, x.dtype), device=device).to(layout=out_layout)
    before = [pad_begin for pad_begin, _ in widths]
    launch = cs.copy_launch("x", source.spec, "y", target.spec, device.info, before=before, mode=mode, fill=fill)
    device.make_command_list([launch]).run({"x": source, "y": target})
    return target.to(layout="NCHW").numpy()


def make_ramp(*shape):
    return np.arange(np.prod(shape), dtype=np.float32).reshape(shape)


@pytest.mark.parametrize("mode", NUMPY_MODES)
def test_copy_launch_pads_like_numpy(mode):
    """The axes have size 1, padding of several periods, the widest single reflection, and vectors of padding."""
    x, widths = make_ramp(1, 3, 4, 21), [(1, 2), (8, 5), (3, 3), (20, 19)]
    np.testing.assert_array_equal(pad_on_device(open_device(), x, widths, mode), np.pad(x, widths, NUMPY_MODES[mode]))


@pytest.mark.parametrize("mode", ["zeros", *NUMPY_MODES])
def test_copy_launch_pads_many_rows_by_few_elements(mode):
    """A CPU copies whole rows here. Their length is no multiple of a vector, and outer axes are padded too."""
    device = open_device()
    x, widths = make_ramp(2, device.info.compute_units, 4, 21), [(0, 0), (1, 0), (2, 1), (3, 2)]
    expected = np.pad(x, widths, constant_values=7) if mode == "zeros" else np.pad(x, widths, NUMPY_MODES[mode])
    np.testing.assert_array_equal(pad_on_device(device, x, widths, mode, fill=7), expected)


@pytest.mark.parametrize(
    ("kind", "channel_count", "layout", "out_layout"),
    [
        ("cpu", 19, "NCHW", "NHWC"),
        ("cpu", 6, "NCHW4c", "NCHW4c"),
        ("gpu", 19, "NCHW", "NHWC"),
        ("gpu", 2, "NCHW", "NHWC"),
        ("gpu", 8, "NHWC", "NHWC"),
    ],
)
def test_copy_launch_pads_while_reordering(device, kind, channel_count, layout, out_layout):
    emulated = open_device().with_info(device.model_copy(update={"kind": kind}))
    x, widths = make_ramp(1, channel_count, 3, 37), [(0, 0), (0, 0), (1, 2), (2, 1)]
    y = pad_on_device(emulated, x, widths, "reflect", layout, out_layout)
    np.testing.assert_array_equal(y, np.pad(x, widths, "reflect"))


def test_copy_launch_takes_a_mode_for_each_axis():
    x = make_ramp(2, 3, 5)
    y = pad_on_device(open_device(), x, [(0, 0), (1, 0), (2, 2)], ["zeros", "zeros", "circular"], fill=7)
    expected = np.pad(np.pad(x, [(0, 0), (0, 0), (2, 2)], "wrap"), [(0, 0), (1, 0), (0, 0)], constant_values=7)
    np.testing.assert_array_equal(y, expected)


@pytest.mark.parametrize(
    ("source", "mode", "message"),
    [
        (cs.TensorSpec((1, 4, 3)), "mirror", "padding mode 'mirror'"),
        (cs.TensorSpec((1, 4, 3)), ["reflect"], "one for each of the 3 axes"),
        (cs.TensorSpec((1, 0, 3)), "reflect", "neither empty nor blocked, got axis 1"),
        (cs.TensorSpec((1, 4, 3), layout="NCHW4c"), "reflect", "neither empty nor blocked, got axis 1"),
    ],
)
def test_copy_launch_rejects_invalid_mode(device, source, mode, message):
    with pytest.raises(ValueError, match=message):
        cs.copy_launch("x", source, "y", cs.TensorSpec((1, 8, 3)), device, mode=mode)
