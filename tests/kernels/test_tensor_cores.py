"""Tensor-core paths that small random layers miss: multiple waves, halos, split-K, merged groups, folded windows."""

import pytest

import clselect as cs
from clselect.testing import check_kernel
from clselect_runtime.driver import program_cache
from clselect_runtime.errors import BuildError
from helpers import HOPPER, assert_matches_reference, find_candidate, generate_normal

AFFINE = cs.Affine(x_scale=0.02, x_zero=-7, w_scale=0.001, w_zero=3, y_scale=0.1, y_zero=2)
CONV_CASES = {
    "multiple waves": {"input": (24, 45, 47, 64), "weights": (72, 64, 1, 1)},
    "halo": {"input": (6, 61, 58, 72), "weights": (40, 72, 3, 3), "padding": 1},
    "strided halo": {"input": (3, 6, 15, 22, 32), "weights": (32, 32, 3, 3, 3), "padding": 1, "stride": (1, 2, 2)},
    "split-K": {"input": (2, 7, 7, 520), "weights": (136, 520, 3, 3), "padding": 1, "out_layout": "NCHW"},
    "block diagonal": {
        "input": (4, 30, 32, 128),
        "weights": (128, 4, 3, 3),
        "groups": 32,
        "padding": 1,
        "out_layout": "NCHW",
    },
    "planar 16-byte copies": {"input": (40, 76, 24, 20), "weights": (72, 76, 1, 1), "layout": "NCHW"},
    "planar short rows": {
        "input": (9, 200, 14, 14),
        "weights": (40, 200, 1, 1),
        "layout": "NCHW",
        "out_layout": "NHWC",
    },
    "folded window": {"input": (3, 70, 75, 3), "weights": (64, 3, 7, 7), "stride": 2, "padding": 3},
    "32-bit tap mask": {"input": (3, 21, 40, 16), "weights": (96, 16, 3, 29), "padding": (1, 14)},
    "no tap mask": {"input": (3, 21, 40, 16), "weights": (96, 16, 3, 30), "padding": (1, 14), "stride": (1, 2)},
}
FEW_ROW_GEMM_CASES = {
    "b row-major": {"a": (37, 520), "b": (520, 904), "c": (904,), "activation": cs.LeakyReLU(0.1)},
    "b transposed": {"a": (3, 200, 24), "b": (3, 1001, 200), "trans_a": True, "trans_b": True, "residual": True},
    "prelu": {"a": (9, 64), "b": (64, 80), "activation": cs.PReLU(range(80))},
    "constant b": {"a": (20, 2048), "b": (2050, 2048), "trans_b": True, "constant_b": True},
}


@pytest.mark.parametrize("kernel", ["conv.mma", "conv.wgmma"])
@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16", "int8"])
@pytest.mark.parametrize("case", CONV_CASES)
def test_tensor_core_conv_matches_reference_in_every_config(device, kernel, dtype, case):
    if kernel.removeprefix("conv.") not in device.features:
        pytest.skip(f"{kernel} does not run on {device}")
    options = {"layout": "NHWC"} | CONV_CASES[case]
    layer = cs.Conv(**options, dtype=dtype, bias=True, quant=AFFINE if dtype == "int8" else None)
    assert check_kernel(kernel, layers=[layer], draw=False).configs >= 2


@pytest.mark.parametrize("kernel", ["gemm.mma", "gemm.wgmma"])
@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("case", FEW_ROW_GEMM_CASES)
def test_tensor_core_gemm_with_few_rows_packs_a_instead_of_b(device, kernel, dtype, case):
    layer = cs.Gemm(**FEW_ROW_GEMM_CASES[case], dtype=dtype)
    with cs.configure(deny=[other.name for other in cs.kernels() if other.name != kernel]):
        launches = cs.explain(layer, device=HOPPER).launches
    packs_a = any(launch.entry == "pack_for_tensor_cores" and "x" in launch.args for launch in launches)
    # PReLU has per-column parameters. A constant float16 `b` is packed once, and does not grow when packed.
    expected_packs_a = case != "prelu" and (case, dtype) != ("constant b", "float16")
    assert packs_a == expected_packs_a
    if kernel.removeprefix("gemm.") in device.features:
        assert check_kernel(kernel, layers=[layer], draw=False).configs >= 2


def test_gemm_with_constant_b_selects_wgmma_without_scratch():
    with cs.configure(max_scratch=0):
        assert cs.explain(cs.Gemm(**FEW_ROW_GEMM_CASES["constant b"]), device=HOPPER).winner == "gemm.wgmma"


def test_plan_falls_back_to_mma_when_wgmma_build_fails(device, monkeypatch):
    def raise_build_error(ptx, target):
        raise BuildError("this driver cannot be retargeted")

    monkeypatch.setattr(program_cache, "retarget_ptx", raise_build_error)
    layer = cs.Conv(input=(1, 9, 11, 24), layout="NHWC", weights=(24, 24, 3, 3), dtype="float16")

    def fail_retargeted_builds(self, launches):
        if any(launch.ptx_target for launch in launches):
            raise_build_error(b"", "")

    if "wgmma" not in device.features:  # Simulate a Hopper on which only the retargeted build fails.
        simulated_hopper = HOPPER.model_copy(
            update={"name": device.name, "platform": device.platform, "index": device.index}
        )
        monkeypatch.setattr(program_cache.ProgramCache, "precompile", fail_retargeted_builds)
        monkeypatch.setattr(
            "clselect_runtime.driver.device.CommandList", lambda *arguments: type("NoOpCommands", (), {"run": dict})()
        )
        device = simulated_hopper
    with pytest.warns(cs.PluginWarning, match=r"conv\.wgmma.*cannot be retargeted"):
        assert cs.plan(layer, generate_normal(*layer.weights), device=device).kernel == "conv.mma"
    assert find_candidate(cs.explain(layer, device=device), "conv.wgmma").stage == "build"
    if not device.is_cpu and device == cs.device_info():
        assert_matches_reference(layer)
