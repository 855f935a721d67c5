"""A KeyboardInterrupt at any line leaves the library's state consistent."""

import linecache
import sys
from importlib import metadata
from itertools import count

import numpy as np
import pyopencl.array
import pytest
from onnx import parser

import clselect as cs
from clselect.plugin.kernel_registry import load_kernel
from clselect.plugin.registry import Registry
from clselect_runtime.devices import open_device
from clselect_runtime.driver import compiler_pool, deferred_release, staging, throttle
from clselect_runtime.lru_cache import LruCache

BATCH = np.arange(3, dtype=np.float32).repeat(64).reshape(3, 4, 4, 4)  # Image i holds the value i.
MODEL = """<ir_version: 8, opset_import: ["" : 17]>
g (float[1, 4, 4, 4] x) => (float[1, 4, 1, 1] y) {
    h = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (x)
    y = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (h)
}"""


def run_interrupted(action, line_index):
    """Raise KeyboardInterrupt at the given executed line of the library. Return whether `action` got that far."""
    line_counter = count()

    def trace(frame, event, _):
        if not frame.f_globals.get("__name__", "").startswith(("clselect", "cachetools")):
            return None
        # Python handles no signal between a `with` body and its __exit__, nor at `try:`, but it traces lines there.
        line = linecache.getline(frame.f_code.co_filename, frame.f_lineno).lstrip()
        if event == "line" and not line.startswith(("with ", "try:")) and next(line_counter) == line_index:
            raise KeyboardInterrupt
        return trace

    previous_trace = sys.gettrace()
    sys.settrace(trace)
    try:
        action()
    except KeyboardInterrupt:
        return True
    finally:
        sys.settrace(previous_trace)
    return False


def interrupt_each_line(action):
    """Run `action` with an interrupt at each successive line, and yield after each run."""
    assert run_interrupted(action, 0)
    for line_index in count():
        if not run_interrupted(action, line_index):
            return
        yield


@pytest.mark.parametrize("operand_kind", ["tensor", "pyopencl", "numpy"])
@pytest.mark.parametrize("caller", ["plan", "function"])
def test_call_is_correct_after_interrupt(monkeypatch, caller, operand_kind):
    monkeypatch.setattr(throttle, "BATCH_LAUNCH_COUNT", 1)
    tensor = cs.to_device(BATCH)
    batch = {"tensor": tensor, "pyopencl": tensor.to_pyopencl(), "numpy": BATCH}[operand_kind]
    plan = cs.plan(cs.MaxPool(input=tensor[1:2].spec, window=2))
    call = plan if caller == "plan" else lambda x: cs.max_pool(x, 2)
    first, second = batch[1:2], batch[2:3]
    call(first)
    for _ in interrupt_each_line(lambda: call(second)):
        y = call(first)
        np.testing.assert_array_equal(y.get() if isinstance(y, pyopencl.array.Array) else y, 1)


def test_network_is_correct_after_interrupt():
    network = cs.load_onnx(parser.parse_model(MODEL))
    network(BATCH[1:2])
    for _ in interrupt_each_line(lambda: network(BATCH[2:3])):
        np.testing.assert_array_equal(network(BATCH[1:2]), 1)


def test_staging_is_correct_after_interrupt(monkeypatch):
    monkeypatch.setattr(staging, "SLOT_BYTES", 256)
    device = open_device().with_info(cs.device_info())
    device.shares_host_memory = False
    expected = np.arange(1000, dtype=np.int32)
    for _ in interrupt_each_line(lambda: cs.to_device(-expected, device=device).numpy()):
        np.testing.assert_array_equal(cs.to_device(expected, device=device).numpy(), expected)


def test_exported_block_is_not_reused_after_interrupt():
    device = open_device().with_info(cs.device_info())
    buffers = []  # They retain the handles, so that the driver cannot give one to a new buffer.

    def export_block():
        memory = cs.empty((16,), device=device).to_pyopencl().base_data
        buffers.append(pyopencl.Buffer.from_int_ptr(memory.int_ptr))

    export_block()
    for _ in interrupt_each_line(device.empty_cache):
        assert cs.empty((16,), device=device).memory.int_ptr not in {buffer.int_ptr for buffer in buffers}
        export_block()


def test_no_build_stays_registered_after_interrupt():
    for _ in interrupt_each_line(lambda: deferred_release.run_build(lambda: None)):
        assert not any(lock.locked() for lock in deferred_release._build_locks)


def test_lru_cache_is_consistent_after_interrupt():
    cache, keys = LruCache(2), count()
    for _ in interrupt_each_line(lambda: cache.put(next(keys), "value")):
        recent_keys = [next(keys) for _ in range(3)]
        for key in recent_keys:
            cache.put(key, "value")
        assert [cache.get(key) for key in recent_keys] == [None, "value", "value"]
        assert len(cache) == 2


def test_registry_loads_every_kernel_after_interrupt(monkeypatch):
    load, call_counter = metadata.EntryPoint.load, count()
    expected = [kernel.name for kernel in cs.kernels()]

    def load_or_interrupt(entry_point):
        if next(call_counter) == 1:
            raise KeyboardInterrupt
        return load(entry_point)

    monkeypatch.setattr(metadata.EntryPoint, "load", load_or_interrupt)
    registry = Registry("kernel", "clselect.kernels", load_kernel)
    with pytest.raises(KeyboardInterrupt):
        registry.get_snapshot()
    assert list(registry.get_snapshot().items) == expected


def test_compiler_processes_are_ended_when_startup_is_interrupted(monkeypatch, device):
    ended_indices, call_counter = [], count()

    def start_or_interrupt(self, *_):
        if (index := next(call_counter)) == 1:
            raise KeyboardInterrupt
        self.callback(ended_indices.append, index)

    monkeypatch.setattr("os.cpu_count", lambda: 2)
    monkeypatch.setattr(compiler_pool.CompilerPool, "_start_process", start_or_interrupt)
    with pytest.raises(KeyboardInterrupt):
        compiler_pool.CompilerPool(device, compiler_pool.MIN_PROGRAM_COUNT)
    assert ended_indices == [0]
