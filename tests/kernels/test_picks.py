"""Selection and dispatch data for device profiles."""

import pytest

import clselect as cs
from benchmarks.suites import SUITES, convert_layout, load_layers
from clselect.plugin.kernel_registry import KERNEL_REGISTRY
from clselect.selection import ranking
from clselect.selection.context import capture_context
from clselect.selection.evaluation import check_support, list_configs
from helpers import AMPERE, HOPPER, PLAIN_GPU, find_candidate

SMALL_GPU = PLAIN_GPU.model_copy(update={"max_work_group_size": 64, "local_memory": 16 << 10})
AVX2 = PLAIN_GPU.model_copy(update={"kind": "cpu", "architecture": "avx2", "vector_width": 8, "compute_units": 8})
DEVICES = {"hopper": HOPPER, "ampere": AMPERE, "plain": PLAIN_GPU, "small": SMALL_GPU, "avx2": AVX2}


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
@pytest.mark.parametrize("suite", SUITES)
def test_select_avoids_reference_kernels_for_benchmark_layers(device, dtype, layout, suite):
    for name, layer in load_layers(suite, 1, dtype):
        assert cs.select(convert_layout(layer, layout), device=DEVICES[device]).priority < 9, name


@pytest.mark.parametrize(("device", "kernel"), [(HOPPER, "conv.wgmma"), (AMPERE, "conv.mma")], ids=["hopper", "ampere"])
@pytest.mark.parametrize("dtype", ["float32", "float16", "int8"])
def test_tensor_core_kernels_accept_dense_layers_with_configs_within_device_limits(device, kernel, dtype):
    for name, layer in load_layers("dense", 32, dtype):
        assert cs.select(layer, device=device).kernel == kernel, name
        evaluation = check_support(KERNEL_REGISTRY.get_item(kernel), layer, device)
        for config in list_configs(evaluation, device):
            launch = (
                ranking.dispatch_kernel(evaluation.with_config(config), layer, capture_context(device))
                .schedule.launches[-1]
                .launch
            )
            assert launch.global_size[0] <= launch.local_size[0] * device.compute_units
            assert launch.local_memory <= device.static_local_memory
            assert launch.ptx_target == ("sm_90a" if device is HOPPER else None)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_tensor_core_kernels_accept_any_filter_count(dtype):
    for filters in range(1, 300, 5):
        layer = cs.Conv(input=(2, 32, 7, 7), weights=(filters, 32, 3, 3), padding=1, dtype=dtype)
        assert [cs.select(layer, device=device).kernel for device in (HOPPER, AMPERE)] == ["conv.wgmma", "conv.mma"]


@pytest.mark.parametrize("batch", [1, 32])
@pytest.mark.parametrize("suite", SUITES)
def test_scratch_is_bounded_by_operand_size_or_32_mib(batch, suite):
    for name, layer in load_layers(suite, batch, "float16"):
        layer = convert_layout(layer, "NHWC")
        max_scratch_bytes = max(layer.operands["x"].nbytes + layer.operands["y"].nbytes, 32 << 20)
        assert cs.explain(layer, device=HOPPER).scratch_bytes <= max_scratch_bytes, name


def test_select_chooses_imad_for_its_layout_without_tensor_cores():
    layer = cs.Conv(
        input=(1, 32, 14, 14), weights=(32, 32, 3, 3), dtype="uint8", weight_dtype="int8", layout="b_fs_yx_fsv4"
    )
    assert cs.select(layer, device=PLAIN_GPU).kernel == "conv.imad_b_fs_yx_fsv4"
    assert cs.select(layer, device=HOPPER).kernel == "conv.wgmma"


@pytest.mark.parametrize(
    ("row_count", "device", "constant_b", "expected"),
    [
        (2, "avx2", False, "gemm.skinny"),
        (12, "avx2", False, "gemm.cpu_direct"),
        (500, "avx2", False, "gemm.cpu_packed"),
        (500, "plain", False, "gemm.gpu_direct"),
        (500, "plain", True, "gemm.gpu_packed"),
    ],
)
def test_select_chooses_gemm_kernel_by_shape_and_device(row_count, device, constant_b, expected):
    layer = cs.Gemm(a=(row_count, 512), b=(512, 512), constant_b=constant_b)
    assert cs.select(layer, device=DEVICES[device]).kernel == expected


def test_im2col_gemm_rejects_layer_with_oversized_scratch():
    explanation = cs.explain(cs.Conv(input=(64, 64, 224, 224), weights=(8, 64, 3, 3)), device=PLAIN_GPU)
    assert "scratch buffer must be at most" in find_candidate(explanation, "conv.im2col_gemm").reason


def test_kernels_with_32_bit_indices_reject_large_tensors():
    explanation = cs.explain(cs.Conv(input=(1, 4, 2**15, 2**15), weights=(4, 4, 1, 1), dtype="float16"), device=HOPPER)
    assert explanation.winner == "conv.reference"
    assert "large" in find_candidate(explanation, "conv.wgmma").reason
