"""Compiler-specific builtins and attributes are used only on platforms where they are known to work."""

import re
import shutil
import subprocess

import pytest

import clselect as cs
from clselect.testing import Expectation, sample_operands
from clselect_runtime.devices import open_device

PREPROCESSOR = shutil.which("cpp")
EXTENSION_PATTERN = re.compile(r"__builtin_\w+|always_inline|noinline|ext_vector_type|opencl_unroll_hint|__asm")
INTEL_CPU = cs.profiles()["zen5-intel-runtime"]

# Each layer reaches code that uses an extension on a known platform.
LAYERS = {
    "sliding_window_prefetch": cs.MaxPool(input=(1, 400, 401, 32), window=3, stride=2, padding=1, layout="NHWC"),
    "sliding_window_gather": cs.MaxPool(input=(1, 3, 9, 63), window=3, stride=3),
    "gemm_prefetch": cs.Gemm(a=(24, 1024), b=(1024, 520)),
    "gemm_int8": cs.Gemm(a=(24, 40), b=(40, 32), dtype="int8"),
}


def describe_as_rusticl(info):
    return info.model_copy(update={"platform": "rusticl", "features": info.features & {"fp64", "images"}})


def find_extensions(layer, info):
    """Return the extensions that remain in the programs of `layer` after preprocessing."""
    command = [PREPROCESSOR, "-P", "-w", "-D__clang__", "-D__NVPTX__", "-"]
    extensions = set()
    for launch in cs.explain(layer, device=info, source=True).launches:
        result = subprocess.run(command, input=launch.source, capture_output=True, text=True, check=True, timeout=60)
        assert launch.entry in result.stdout
        extensions.update(EXTENSION_PATTERN.findall(result.stdout))
    return extensions


@pytest.mark.skipif(PREPROCESSOR is None, reason="requires a C preprocessor")
@pytest.mark.parametrize("profile", ["zen5-intel-runtime", "nvidia-h200"])
@pytest.mark.parametrize("layer", LAYERS.values(), ids=LAYERS)
def test_programs_for_unknown_platform_contain_no_extensions(layer, profile):
    assert find_extensions(layer, describe_as_rusticl(cs.profiles()[profile])) == set()


@pytest.mark.skipif(PREPROCESSOR is None, reason="requires a C preprocessor")
@pytest.mark.parametrize(
    ("layer_name", "expected"),
    [
        ("sliding_window_prefetch", "__builtin_prefetch"),
        ("sliding_window_gather", "noinline"),
        ("gemm_prefetch", "__builtin_prefetch"),
        ("gemm_int8", "ext_vector_type"),
    ],
)
def test_programs_for_known_platform_use_extensions(layer_name, expected):
    assert {"always_inline", expected} <= find_extensions(LAYERS[layer_name], cs.profiles()["zen5-pocl"])


@pytest.mark.parametrize(
    ("platform", "kind", "expected"),
    [
        ("Intel(R) OpenCL", "cpu", 1),
        ("Portable Computing Language", "cpu", 1),
        ("NVIDIA CUDA", "gpu", 1),
        ("Oclgrind", "gpu", 1),
        ("Intel(R) OpenCL", "gpu", 0),
        ("Intel(R) OpenCL Graphics", "gpu", 0),
        ("Portable Computing Language", "gpu", 0),
        ("rusticl", "cpu", 0),
        ("", "cpu", 0),
    ],
)
def test_extension_constant_depends_on_platform_and_device_kind(platform, kind, expected):
    info = INTEL_CPU.model_copy(update={"platform": platform, "kind": kind})
    source = cs.explain(LAYERS["sliding_window_gather"], device=info, source=True).launches[-1].source
    assert f"#define USE_COMPILER_EXTENSIONS {expected}\n" in source


@pytest.mark.parametrize("layer", LAYERS.values(), ids=LAYERS)
def test_standard_opencl_programs_match_reference(layer):
    device = open_device()
    device = device.with_info(describe_as_rusticl(device.info))
    operands = sample_operands(layer)
    plan = cs.plan(layer, *(operands[name] for name in ("w",) if name in operands), device=device)
    assert Expectation(layer, operands).find_mismatch({"y": plan(operands["x"])}) is None
