"""Memory that several OpenCL objects or queues share."""

import numpy as np
import pyopencl as cl
import pyopencl.array
import pytest

import clselect as cs
from clselect_runtime.devices import open_device
from clselect_runtime.driver import pool
from helpers import generate_normal

X = generate_normal(1, 1, 64, 64)
SHIFT_BYTES = 4096
HOST_FLAGS = cl.mem_flags.READ_WRITE | cl.mem_flags.USE_HOST_PTR


@pytest.fixture(scope="module")
def queue():
    return cl.CommandQueue(open_device().context)


@pytest.fixture(scope="module")
def plan(queue):
    return cs.plan(cs.AvgPool(input=X.shape, window=3, stride=1, padding=1), device=queue)


def create_host_memory():
    """Return page-aligned bytes for two arrays like X."""
    memory = np.zeros(2 * X.nbytes + 4096, np.uint8)
    return memory[-memory.ctypes.data % 4096 :][: 2 * X.nbytes]


def create_operand(kind, offset, queue, buffer, host_memory):
    """Return an array like X that starts `offset` bytes into `buffer` or `host_memory`."""
    host_bytes = host_memory[offset : offset + X.nbytes]
    if kind == "numpy":
        return host_bytes.view(X.dtype).reshape(X.shape)
    if kind == "parent":
        return pyopencl.array.Array(queue, X.shape, X.dtype, data=buffer, offset=offset)
    if kind == "host_buffer":
        buffer = cl.Buffer(queue.context, HOST_FLAGS, hostbuf=host_bytes)
    elif kind == "host_sub_buffer":
        parent = cl.Buffer(queue.context, HOST_FLAGS, hostbuf=host_memory)
        buffer = parent.get_sub_region(offset, X.nbytes)
        array = pyopencl.array.Array(queue, X.shape, X.dtype, data=buffer)
        array.parent_buffer = parent
        return array
    elif kind == "orphaned_host_sub_buffer":
        buffer = cl.Buffer(queue.context, HOST_FLAGS, hostbuf=host_memory).get_sub_region(offset, X.nbytes)
    else:
        buffer = buffer.get_sub_region(offset, X.nbytes)
    return pyopencl.array.Array(queue, X.shape, X.dtype, data=buffer)


@pytest.mark.parametrize("out_offset", [0, SHIFT_BYTES])
@pytest.mark.parametrize(
    ("x_kind", "out_kind"),
    [
        ("parent", "sub_buffer"),
        ("sub_buffer", "parent"),
        ("sub_buffer", "sub_buffer"),
        ("host_buffer", "host_buffer"),
        ("host_buffer", "host_sub_buffer"),
        ("host_buffer", "orphaned_host_sub_buffer"),
        ("host_buffer", "numpy"),
        ("numpy", "host_buffer"),
    ],
)
def test_out_may_overlap_input_through_another_object(queue, plan, x_kind, out_kind, out_offset):
    buffer, host_memory = cl.Buffer(queue.context, cl.mem_flags.READ_WRITE, 2 * X.nbytes), create_host_memory()
    x = create_operand(x_kind, 0, queue, buffer, host_memory)
    out = create_operand(out_kind, out_offset, queue, buffer, host_memory)
    x[...] = X
    plan(x, out=out)
    np.testing.assert_array_equal(out if out_kind == "numpy" else out.get(), plan(X))


@pytest.mark.parametrize(("offset", "expected"), [(0, True), (X.nbytes - SHIFT_BYTES, True), (X.nbytes, False)])
@pytest.mark.parametrize("releases_parent", [False, True])
def test_overlaps_compares_ranges_of_sibling_sub_buffers(offset, expected, releases_parent):
    device = open_device()
    buffer = cl.Buffer(device.context, cl.mem_flags.READ_WRITE, 2 * X.nbytes)
    first, second = (
        cs.Tensor(device, buffer.get_sub_region(start, X.nbytes), cs.TensorSpec(X.shape)) for start in (0, offset)
    )
    if releases_parent:
        buffer.release()
    assert first.overlaps(second) == second.overlaps(first) == expected


def test_overlaps_detects_image_of_buffer(device):
    if "images" not in device.features:
        pytest.skip("the device has no images")
    tensor = cs.empty((1, 4, 4, 4), layout="NCHW4c")
    texel_format = cl.ImageFormat(cl.channel_order.RGBA, cl.channel_type.FLOAT)
    buffer = cl.Buffer(tensor.device.context, cl.mem_flags.READ_WRITE, tensor.spec.nbytes)
    image = cl.create_image(tensor.device.context, cl.mem_flags.READ_WRITE, texel_format, shape=(16,), buffer=buffer)
    image_tensor = cs.Tensor(tensor.device, image, tensor.spec.dense(storage="image_buffer"))
    assert image_tensor.overlaps(cs.Tensor(tensor.device, buffer, tensor.spec))
    assert not image_tensor.overlaps(tensor)
    first, second = (cs.empty(tensor.shape, layout="NCHW4c", storage="image_buffer") for _ in range(2))
    assert not first.overlaps(second)
    assert not image_tensor.overlaps(cs.empty(tensor.shape, layout="NCHW4c", storage="texture"))


@pytest.mark.parametrize("max_exported_count", [0, pool.MAX_EXPORTED_COUNT])
@pytest.mark.parametrize("kind", ["array", "tensor"])
def test_dropped_result_stays_valid_for_another_queue(monkeypatch, queue, plan, kind, max_exported_count):
    def compute_result(host):
        if kind == "array":
            return plan(pyopencl.array.to_device(queue, host))
        return plan(cs.to_device(host, device=queue)).to_pyopencl()

    monkeypatch.setattr(pool, "MAX_EXPORTED_COUNT", max_exported_count)
    expected = plan(X)
    y = compute_result(X)
    y.finish()
    copy_queue, gate = cl.CommandQueue(queue.context), cl.UserEvent(queue.context)
    cl.enqueue_barrier(copy_queue, wait_for=[gate])
    try:
        copy = y.copy(queue=copy_queue)
        del y
        compute_result(X + 7).get()
    finally:
        gate.set_status(cl.command_execution_status.COMPLETE)
    np.testing.assert_array_equal(copy.get(), expected)
