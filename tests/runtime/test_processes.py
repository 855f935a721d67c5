"""Use from spawned processes, forked processes, and threads that outlive the main thread."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest

import clselect as cs
from helpers import POINTWISE_LAYER, generate_normal, run_layer, run_python

FORK_SCRIPT = """
import os, signal, numpy as np, clselect as cs
x = np.ones((1, 1, 2, 2))
{}
if not os.fork():
    signal.alarm(30)
    for call in {}:
        try:
            eval(call)
            print("ran", flush=True)
        except cs.DeviceError as error:
            print(error, flush=True)
    os._exit(0)
os.wait()
print(cs.max_pool(x, 2).item())
"""


def test_spawned_workers_run_pickled_layers():
    operands = {"x": generate_normal(*POINTWISE_LAYER.input), "w": generate_normal(*POINTWISE_LAYER.weights)}
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        results = list(pool.map(run_layer, [POINTWISE_LAYER] * 2, [operands] * 2))
        with pytest.raises(cs.NoKernelError, match=r"conv\.none"):
            pool.submit(run_layer, POINTWISE_LAYER, operands, "conv.none").result()
    for result in results:
        np.testing.assert_array_equal(result["y"], run_layer(POINTWISE_LAYER, operands)["y"])


@pytest.mark.parametrize(
    ("parent_code", "calls"),
    [
        (
            "t = cs.to_device(x); plan = cs.plan(cs.MaxPool(input=t.spec, window=2)); plan(t)",
            ["cs.to_device(x)", "plan(x)", "plan(t)", "plan(t, out=t[:, :, :1, :1])", "t.numpy()", "cs.max_pool(t, 2)"],
        ),
        ("import pyopencl", ["cs.max_pool(x, 2)", "cs.devices()"]),
    ],
    ids=["after_clselect", "after_pyopencl"],
)
def test_forked_child_raises_error_that_recommends_spawn(parent_code, calls):
    *child_lines, parent_line = run_python(FORK_SCRIPT.format(parent_code, calls)).stdout.splitlines()
    assert ["with spawn" in line for line in child_lines] == [True] * len(calls)
    assert parent_line == "1.0"


def test_child_forked_before_driver_load_runs_layers():
    assert run_python(FORK_SCRIPT.format("", ["cs.max_pool(x, 2)"])).stdout == "ran\n1.0\n"


@pytest.mark.parametrize("setup", ["", "cs.devices()"], ids=["driver_not_loaded", "driver_loaded"])
def test_staging_transfers_in_a_thread_that_outlives_the_main_thread(setup):
    code = """
import threading, numpy as np, clselect as cs
def transfer():
    threading.main_thread().join()
    cs.empty((1,)).device.shares_host_memory = False
    x = np.arange(2_000_000, dtype=np.int32)
    print(np.array_equal(cs.to_device(x).numpy(), x))
{}
threading.Thread(target=transfer).start()
"""
    assert run_python(code.format(setup)).stdout == "True\n"


def test_program_builds_in_a_thread_that_outlives_the_main_thread():
    code = """
import threading, numpy as np, clselect as cs
def run_after_main_thread():
    threading.main_thread().join()
    print(cs.max_pool(np.arange(6.0).reshape(1, 1, 6), 3).ravel())
cs.devices()
threading.Thread(target=run_after_main_thread).start()
"""
    assert run_python(code).stdout == "[2. 5.]\n"
