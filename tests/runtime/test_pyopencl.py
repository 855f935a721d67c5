"""Interoperation with pyopencl queues and Arrays."""

import numpy as np
import pyopencl as cl
import pyopencl.array
import pytest

import clselect as cs
from clselect_runtime.devices import open_device
from clselect_runtime.driver.enqueue import make_eventless_enqueue_function
from helpers import generate_normal

A, B = generate_normal(12, 9), generate_normal(9, 5)


@pytest.fixture(scope="module")
def context():
    return cl.Context([open_device().queue.device])


@pytest.fixture
def queue(context):
    return cl.CommandQueue(context)


def test_array_input_returns_array_on_its_queue(queue):
    y = cs.gemm(pyopencl.array.to_device(queue, A.T.copy()).T[2:], B)
    assert isinstance(y, pyopencl.array.Array)
    assert y.queue == queue
    np.testing.assert_allclose(y.get(), A[2:] @ B, atol=1e-5)


def test_plan_waits_for_array_events_without_blocking_host(context, queue):
    a, other_queue = pyopencl.array.to_device(queue, np.zeros_like(A)), cl.CommandQueue(context)
    plan, source = cs.plan(cs.Gemm(a=A.shape, b=B.shape), B, device=queue), pyopencl.array.to_device(queue, A)
    plan(a).get()
    gate = cl.UserEvent(context)
    a.add_event(cl.enqueue_copy(other_queue, a.data, source.data, wait_for=[gate]))
    y = plan(a)
    gate.set_status(cl.command_execution_status.COMPLETE)
    other_queue.flush()
    np.testing.assert_allclose(y.get(), A @ B, atol=1e-5)


def test_to_pyopencl_shares_memory():
    tensor = cs.to_device(A)
    tensor.to_pyopencl().set(2 * A)
    np.testing.assert_array_equal(tensor.numpy(), 2 * A)


def test_gemm_rejects_tensors_of_different_devices(queue):
    with pytest.raises(ValueError, match="another device or queue"):
        cs.gemm(cs.to_device(A), cs.to_device(B, device=queue))


def test_eventless_enqueue_runs_kernel_and_reports_errors():
    device, tensor = open_device(), cs.to_device(np.zeros(8, np.int32))
    source = "kernel void count(global int *v) { v[get_global_id(0)] += get_local_id(0); }"
    kernel = device.programs.create_kernel(cs.Launch(source=source, entry="count", args=("v",), global_size=(8,)))
    enqueue = make_eventless_enqueue_function(device.queue, kernel, (8,), (4,))
    with pytest.raises(cs.DeviceError, match="INVALID_KERNEL_ARGS"):
        enqueue()
    kernel.set_arg(0, tensor.memory)
    enqueue()
    assert tensor.numpy().tolist() == [0, 1, 2, 3] * 2
