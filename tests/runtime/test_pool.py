"""The memory pool, back-pressure, and the lifetime of the devices on users' queues."""

import gc
import weakref
from threading import Thread

import numpy as np
import pyopencl as cl
import pyopencl.array
import pytest

import clselect as cs
from clselect_runtime.devices import open_device
from clselect_runtime.driver import pool, throttle

X = np.ones((1, 1, 4, 4), np.float32)
LAYER = cs.MaxPool(input=X.shape, window=2)
LARGE_SHAPE = (1 << 22,)  # 16 MB of float32


@pytest.fixture
def queue():
    return cl.CommandQueue(open_device().context)


def allocate_and_drop(queue, block_count):
    tensors = [cs.empty(LARGE_SHAPE, device=queue) for _ in range(block_count)]
    del tensors


@pytest.mark.parametrize("on_device", [True, False])
def test_pool_releases_idle_blocks_when_workload_shrinks(queue, on_device):
    plan, x = cs.plan(LAYER, device=queue), cs.to_device(X, device=queue) if on_device else X
    allocate_and_drop(queue, 8)
    assert plan.device.pooled_bytes >= 128 << 20
    for _ in range(2 * throttle.BATCH_LAUNCH_COUNT):
        plan(x)
    assert plan.device.pooled_bytes < 1 << 20


@pytest.mark.parametrize("period", [1, 3])
def test_pool_keeps_blocks_of_periodic_workload(queue, period):
    buffers = open_device(queue).pool

    def run_periods(period_count):
        for _ in range(period_count):
            allocate_and_drop(queue, 8)
            for _ in range(period):
                buffers.release_excess()

    run_periods(8)
    released_bytes = buffers.released_bytes
    run_periods(8)
    assert buffers.released_bytes == released_bytes


@pytest.mark.parametrize("names_device", [True, False])
def test_empty_cache_releases_only_idle_blocks(queue, names_device):
    live = cs.max_pool(cs.to_device(X, device=queue), 2)
    allocate_and_drop(queue, 2)
    cs.empty_cache(queue if names_device else None)
    assert 0 < live.device.pooled_bytes < 4096
    assert (live.numpy() == 1).all()


def test_exported_blocks_are_bounded(queue):
    for _ in range(10):
        cs.empty(LARGE_SHAPE, device=queue).to_pyopencl()
    assert open_device(queue).pooled_bytes <= pool.MAX_EXPORTED_BYTES


@pytest.mark.parametrize(("limit", "value"), [("BATCH_LAUNCH_COUNT", 4), ("BATCH_BYTES", X.nbytes)])
def test_calls_wait_when_queue_is_full(monkeypatch, queue, limit, value):
    """Either limit makes a batch of four calls, and the third batch waits for the first."""
    plan, x = cs.plan(LAYER, device=queue), pyopencl.array.to_device(queue, X)
    monkeypatch.setattr(throttle, limit, value)
    gate = cl.UserEvent(queue.context)
    cl.enqueue_barrier(queue, wait_for=[gate])
    blocked_call = Thread(target=lambda: [plan(x) for _ in range(4)])
    try:
        results = [plan(x) for _ in range(4 * throttle.MAX_PENDING_BATCHES)]
        blocked_call.start()
        blocked_call.join(timeout=0.2)
        assert blocked_call.is_alive()
    finally:
        gate.set_status(cl.command_execution_status.COMPLETE)
    blocked_call.join()
    assert (results[-1].get() == 1).all()


def test_queue_keeps_its_device_among_many_queues(queue):
    plan = cs.plan(LAYER, device=queue)
    other_queues = [cl.CommandQueue(queue.context) for _ in range(40)]
    assert len({open_device(other) for other in other_queues}) == 40
    assert (plan(cs.to_device(X, device=queue)).numpy() == 1).all()
    assert open_device(cl.CommandQueue.from_int_ptr(queue.int_ptr)) is plan.device


def test_device_is_released_with_its_queue_without_garbage_collection():
    queue = cl.CommandQueue(open_device().context)
    gc.disable()
    try:
        cs.max_pool(pyopencl.array.to_device(queue, X), 2).get()
        device_reference = weakref.ref(open_device(queue))
        assert len(device_reference().plans) == 1
        del queue
        assert device_reference() is None
    finally:
        gc.enable()


def test_tensor_outlives_its_queue_object():
    tensor = cs.to_device(X, device=cl.CommandQueue(open_device().context))
    assert open_device(tensor.to_pyopencl().queue) is tensor.device
    assert (cs.max_pool(tensor, 2).numpy() == 1).all()
