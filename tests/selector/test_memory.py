"""Memory use stays bounded over long runs. Each test measures the resident size of its own process."""

import os

from helpers import run_python

# CLSELECT_TEST_LAYERS=1000 builds and runs as many layers as are explained.
LAYER_COUNT = int(os.environ.get("CLSELECT_TEST_LAYERS", "60"))
PRELUDE = """
import gc, resource, numpy as np, clselect as cs
def get_resident_megabytes():
    return int(open("/proc/self/statm").read().split()[1]) * resource.getpagesize() / 2**20
def measure_megabytes():
    cs.to_device([0.0]).numpy()
    gc.collect()
    return get_resident_megabytes() + cs.empty((1,)).device.pooled_bytes / 2**20
def print_growth(step, warm_up_count, step_count):
    for index in range(warm_up_count):
        step(index)
    baseline = measure_megabytes()
    for index in range(warm_up_count, warm_up_count + step_count):
        step(index)
    print(measure_megabytes() - baseline)
"""


def test_repeated_calls_use_bounded_memory():
    code = """
x, w = np.ones((1, 4, 5, 5), np.float32), np.ones((4, 4, 3, 3), np.float32)
plan, tensor = cs.plan(cs.Conv(input=x.shape, weights=w.shape), w), cs.to_device(x)
def run_calls(index):
    for operand in (tensor, tensor, tensor, x):
        plan(operand)
    cs.conv(x, w, w[0, :, 0, 0])
print_growth(run_calls, 2000, 20_000)
"""
    assert float(run_python(PRELUDE + code).stdout) < 4


def test_explain_of_many_layers_uses_bounded_memory():
    code = """
def explain_layer(size):
    cs.explain(cs.Conv(input=(1, 8, size + 3, 9), weights=(8, 8, 3, 3)))
print_growth(explain_layer, 600, 1000)
"""
    assert float(run_python(PRELUDE + code).stdout) < 4


def test_execution_of_many_layers_uses_bounded_memory():
    """Small caches fill during the warm-up, and with one compiler thread no other starts after it."""
    code = f"""
import os
os.cpu_count = lambda: 1
from clselect_runtime.driver import device, program_cache
program_cache.MAX_PROGRAMS = device.MAX_PLANS = 4
print_growth(lambda size: cs.max_pool(np.ones((1, 2, size + 2)), 2), 30, {LAYER_COUNT})
"""
    assert float(run_python(PRELUDE + code).stdout) < 12


def test_queued_calls_with_numpy_operands_hold_bounded_memory():
    """Each call uploads 4 MB, and the device starts only when the host has been blocked or has queued them all."""
    code = """
import threading, pyopencl as cl
a, b = cs.to_device(np.ones((1, 1024), np.float32)), np.ones((1024, 1024), np.float32)
cs.gemm(a, b).numpy()
baseline, gate = get_resident_megabytes(), cl.UserEvent(a.device.context)
cl.enqueue_barrier(a.device.queue, wait_for=[gate])
caller = threading.Thread(target=lambda: [cs.gemm(a, b) for _ in range(100)])
caller.start()
caller.join(timeout=1)
print(get_resident_megabytes() - baseline)
gate.set_status(cl.command_execution_status.COMPLETE)
caller.join()
a.device.finish()
"""
    assert float(run_python(PRELUDE + code).stdout) < 160
