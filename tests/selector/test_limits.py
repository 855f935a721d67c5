"""Oversized layers, small devices and out-of-memory errors."""

import os
import sys
import tracemalloc

import numpy as np
import pytest

import clselect as cs
from benchmarks.suites import SUITES, convert_layout, load_layers
from clselect.testing import reference
from helpers import PLAIN_GPU, generate_normal, run_python

X, W = np.ones((1, 4, 8, 8), np.float32), np.ones((4, 4, 3, 3), np.float32)


def broadcast_ones(*shape):
    return np.broadcast_to(np.float32(1), shape)


@pytest.mark.parametrize(
    "call",
    [
        lambda: cs.conv(X, W, padding=10**9),
        lambda: cs.conv(broadcast_ones(10**4, 4, 10**4, 10**4), W),
        lambda: cs.im2col(X, 30_000, padding="same"),
        lambda: cs.gemm(broadcast_ones(10**6, 1), broadcast_ones(1, 10**6)),
        lambda: cs.plan(cs.Conv(input=(10**6, 4, 999, 999), weights=(10**7, 4, 3, 3)), broadcast_ones(10**7, 4, 3, 3)),
        lambda: cs.tune(cs.MaxPool(input=(2**10, 2**10, 2**10, 2**10), window=2)),
        lambda: cs.to_device(broadcast_ones(10**6, 10**6)),
    ],
)
def test_oversized_operand_is_rejected_before_allocation(call):
    tracemalloc.start()
    try:
        with pytest.raises(cs.Error, match=r"^[^\n]*bytes of memory, but the device's max_allocation is"):
            call()
        assert tracemalloc.get_traced_memory()[1] < 50 << 20
    finally:
        tracemalloc.stop()


def test_huge_window_iterates_only_over_input_elements():
    assert cs.conv(X, W, stride=10**9, padding=10**9).sum() == 4 * 36
    assert (cs.conv(X, W, dilation=10**8, padding="same") == 4).all()
    assert (cs.max_pool(X, 40_000, stride=1, padding="same") == 1).all()
    assert (cs.avg_pool(X[0], 10**9, stride=1, padding="same") == 1).all()
    with pytest.raises(ValueError, match="padding must be from 0 to"):
        cs.conv(X, W, padding=10**30)


@pytest.mark.parametrize(
    "layer",
    [
        cs.Conv(input=(3, 4, 5, 5), weights=(4, 4, 1, 1), dtype="float16"),
        cs.MaxPool(input=(3, 4, 5, 5), window=3, stride=1, padding=1, dtype="float16"),
        cs.Im2Col(input=(3, 4, 5, 5), window=2, dtype="float16"),
        cs.Gemm(a=(3, 6, 5), b=(5, 5), dtype="float16"),
    ],
    ids=lambda layer: layer.op,
)
def test_plan_accesses_offsets_beyond_int32(layer, device):
    """Use a batch stride of 2^30 elements, so that few memory pages are touched."""
    if device.max_allocation < 5 << 30:
        pytest.skip("needs an allocation of 5 GB")
    memory = cs.empty((2**31 + 2**12,), "float16")
    x, out = (
        memory[start:].strided(spec.shape, (2**30, *spec.strides[1:]))
        for start, spec in ((0, layer.operands["x"]), (2**11, layer.operands["y"]))
    )
    operands = {
        name: generate_normal(*spec.shape, dtype="float16") for name, spec in layer.operands.items() if name != "y"
    }
    memory.device.copy(cs.to_device(operands["x"]), x)
    large = layer.with_views(x=x.spec, y=out.spec)
    assert "large" in large.required_key.features
    cs.plan(large, operands.get("w"))(x, out=out)
    np.testing.assert_allclose(out.numpy(), reference(layer, operands)["y"], atol=1e-2)


def test_functions_work_after_out_of_memory_error(device):
    if not device.is_cpu:
        pytest.skip("limits the memory of the process, which only a CPU device uses")
    process = run_python("""
        import resource, numpy as np, clselect as cs
        x, a = np.ones((1, 1, 2, 2)), np.ones((1, 1), np.float32)
        cs.max_pool(x, 2)
        column = cs.to_device(np.ones((20_000, 1), np.float32))
        plan = cs.plan(cs.Gemm(a=column.shape, b=(1, 20_000)), np.ones((1, 20_000)))
        calls = [
            lambda: plan(column),
            lambda: plan(column.numpy()),
            lambda: cs.to_device(np.broadcast_to(a, (20_000, 20_000))),
            lambda: cs.to_device(a).strided((20_000, 20_000), (0, 0)).numpy(),
        ]
        used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + (1 << 30), -1))
        for call in calls:
            try:
                call()
            except cs.DeviceError as error:
                print("out of memory" in str(error))
        print(cs.max_pool(x, 2).item())
    """)
    assert process.stdout.split() == ["True"] * 4 + ["1.0"]


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_select_finds_optimized_kernels_within_small_gpu_limits(dtype):
    limits = {"max_work_group_size": 64, "max_work_item_sizes": (64, 64, 64), "local_memory": 16 << 10}
    small = PLAIN_GPU.model_copy(update=limits)
    for _, layer in (entry for suite in SUITES for entry in load_layers(suite, 1, dtype)):
        for layout in ("NCHW", "NHWC"):
            explanation = cs.explain(convert_layout(layer, layout), device=small)
            assert "reference" not in explanation.winner, explanation
            assert max(np.prod(launch.local_size) for launch in explanation.launches) <= 64
            assert max(launch.local_memory for launch in explanation.launches) <= 16 << 10


def test_gpu_kernels_run_with_max_work_group_size_64():
    if not any(device.platform == "Portable Computing Language" for device in cs.devices()):
        pytest.skip("needs PoCL")
    code = """
        import clselect as cs
        assert cs.device_info().max_work_group_size == 64
        from helpers import assert_matches_reference
        for kernel, layer in [
            ("conv.gpu_tiled", cs.Conv(input=(2, 9, 12, 12), weights=(70, 9, 3, 3))),
            ("gemm.skinny", cs.Gemm(a=(2, 300), b=(300, 70))),
            ("max_pool.global", cs.MaxPool(input=(1, 3, 30, 30), window=30)),
        ]:
            assert_matches_reference(layer, kernel=kernel)
    """
    run_python(code, PYOPENCL_CTX="portable", POCL_MAX_WORK_GROUP_SIZE=64, PYTHONPATH=os.pathsep.join(sys.path))
