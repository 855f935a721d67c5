import json

import numpy as np
import pytest

import clselect as cs
from helpers import HOPPER, POINTWISE_LAYER, ROOT, Pointwise, find_candidate, generate_normal, run_python


@pytest.mark.parametrize(
    ("key", "changes"),
    [
        ({"layouts": {"NHWC"}}, "layout='NHWC'"),
        ({"dtypes": {"float16"}}, "dtype='float16'"),
        ({"precision": "fast"}, "precision='fast'"),
        ({"precision": "fast", "layouts": {"NCHW4c"}}, "precision='fast' and layout='NCHW4c'"),
    ],
)
def test_hint_reports_smallest_change(register_kernels, key, changes):
    register_kernels(Pointwise(**key))
    explanation = cs.explain(POINTWISE_LAYER)
    assert find_candidate(explanation, "acme.pointwise").hint == f"it would be selected with {changes}"
    assert "hint: it would be" in str(explanation)


def test_hint_is_omitted_when_kernel_would_not_be_selected(register_kernels):
    register_kernels(Pointwise("outranked", priority=50, layouts={"NHWC"}), Pointwise("invalid", layouts={"NHWC"}))
    assert find_candidate(cs.explain(POINTWISE_LAYER), "outranked").hint is None
    assert find_candidate(cs.explain(POINTWISE_LAYER.replace(weights=(3, 5, 2, 2))), "invalid").hint is None


def test_explain_reports_launches_constants_and_source(register_kernels):
    register_kernels(Pointwise())
    (launch,) = cs.explain(POINTWISE_LAYER).launches
    assert (launch.global_size, launch.constants, launch.source) == ((24, 3, 2), {"C": "5", "K": "3", "HW": "24"}, None)
    assert "HW=24" in str(cs.explain(POINTWISE_LAYER, constants=True))
    assert "kernel void pointwise" in str(cs.explain(POINTWISE_LAYER, source=True))


def test_deny_setting_excludes_kernel_immediately(register_kernels, monkeypatch):
    x, w = generate_normal(2, 5, 4, 6), generate_normal(3, 5, 1, 1)
    register_kernels(Pointwise(source=Pointwise().source.replace("= sum;", "= 0;")))
    assert not cs.conv(x, w).any()
    with cs.configure(deny=["acme.*"]):
        assert cs.conv(x, w).any()
        assert "'acme.*'" in find_candidate(cs.explain(POINTWISE_LAYER), "acme.pointwise").reason
    assert not cs.conv(x, w).any()
    monkeypatch.setenv("CLSELECT_DENY", "conv.*mma, acme.pointwise")
    assert cs.select(POINTWISE_LAYER, device=HOPPER).kernel == "conv.gpu_tiled"


def test_max_scratch_selects_config_or_kernel_within_limit(monkeypatch):
    layer = cs.Conv(input=(32, 512, 7, 7), weights=(512, 512, 3, 3))
    assert cs.explain(layer, device=HOPPER).scratch_bytes > 4 << 20
    with cs.configure(max_scratch="4MiB"):
        assert cs.select(layer, device=HOPPER).kernel == "conv.wgmma"
    monkeypatch.setenv("CLSELECT_MAX_SCRATCH", "0")
    explanation = cs.explain(layer, device=HOPPER)
    assert (explanation.winner, explanation.scratch_bytes) == ("conv.gpu_tiled", 0)
    assert "over the cap of 0" in find_candidate(explanation, "conv.wgmma").reason
    monkeypatch.setenv("CLSELECT_MAX_SCRATCH", "lots")
    with pytest.raises(ValueError, match="CLSELECT_MAX_SCRATCH must be a number of bytes"):
        cs.select(layer)


def test_disabled_third_party_plugins_are_not_imported(tmp_path):
    (tmp_path / "acme-1.dist-info").mkdir()
    (tmp_path / "acme-1.dist-info/METADATA").write_text("Metadata-Version: 2.1\nName: acme\nVersion: 1\n")
    (tmp_path / "acme-1.dist-info/entry_points.txt").write_text("[clselect.kernels]\nall = acme:K\n")
    (tmp_path / "acme.py").write_text("from helpers import Pointwise\nK = Pointwise()\n")
    code = f"""
        import sys; sys.path += [{str(tmp_path)!r}, {str(ROOT / "tests")!r}]
        from helpers import *
        def print_winner():
            explanation = cs.explain(POINTWISE_LAYER, device=HOPPER)
            is_reported = any("are disabled" in str(candidate.reason) for candidate in explanation.candidates)
            print(explanation.winner, "acme" in sys.modules, is_reported)
        print_winner(); cs.configure(third_party=True); print_winner(); cs.configure(third_party=False); print_winner()
    """
    output = run_python(code, CLSELECT_THIRD_PARTY=0).stdout.splitlines()
    assert output == ["conv.wgmma False True", "acme.pointwise True False", "conv.wgmma True True"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_profile_and_layer_file_load_in_any_encoding_and_case(tmp_path, encoding):
    path = tmp_path / "DEVICE.JSON"
    HOPPER.save(path)
    text = path.read_text().replace('"kind": "gpu"', '"Kind": "GPU"').replace("wgmma", "WGMMA")
    path.write_text(text, encoding=encoding, newline="\r\n")
    assert cs.DeviceInfo.load(path) == HOPPER
    assert cs.select(POINTWISE_LAYER, device=str(path)).kernel == "conv.wgmma"
    path.write_text('{"Op": "CONV", "Input": [2, 5, 4, 6], "weights": [3, 5, 1, 1]}', encoding=encoding)
    assert cs.load_layers(path) == [POINTWISE_LAYER]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"name": "a", "kind": "gpu", "compute_unit": 3}', "Did you mean 'compute_units'"),
        ('{"name": "a", "kind": "gpu", "format": 2}', "upgrade clselect"),
        ('{"name": "a", "kind": "gpu", "format": "1"}', "format must be a positive integer"),
        ('{"name": "a", "kind": ', "not valid JSON"),
        ('{"platforms": [{}], "devices": [{"online": [{}]}]}', "not the complete output of clinfo"),
        ("[]", "must hold a JSON object"),
    ],
)
def test_explain_rejects_invalid_profile(tmp_path, text, message):
    (tmp_path / "device.json").write_text(text)
    with pytest.raises(ValueError, match=message):
        cs.explain(POINTWISE_LAYER, device=tmp_path / "device.json")


def test_load_layers_reports_unknown_key_and_layer_index(tmp_path):
    (tmp_path / "layers.json").write_text('[{"op": "max_pool", "input": [1, 1, 4], "window": 2, "strides": 1}]')
    with pytest.raises(ValueError, match=r"layer 1 of .*Did you mean 'stride'"):
        cs.load_layers(tmp_path / "layers.json")


def test_device_info_loads_clinfo_output(tmp_path):
    builtin_profile = cs.profiles()["zen5-pocl"]
    ignored = {"global_memory", "max_allocation"}
    assert cs.DeviceInfo.load(ROOT / "tests/data/clinfo.json").model_dump(
        exclude=ignored
    ) == builtin_profile.model_dump(exclude=ignored)
    document = json.loads((ROOT / "tests/data/clinfo.json").read_text())
    nvidia = {"CL_DEVICE_COMPUTE_CAPABILITY_MAJOR_NV": 8, "CL_DEVICE_COMPUTE_CAPABILITY_MINOR_NV": 7}
    nvidia |= {"CL_DEVICE_TYPE": {"raw": 4}, "CL_DEVICE_EXTENSIONS": "cl_nv_device_attribute_query"}
    document["devices"][0]["online"].append(document["devices"][0]["online"][0] | nvidia)
    (tmp_path / "board.json").write_text(json.dumps(document))
    assert cs.select(POINTWISE_LAYER, device=tmp_path / "board.json").kernel == "conv.mma"


def test_to_device_rejects_profile_of_absent_device():
    with pytest.raises(cs.DeviceError, match="supports select and explain only"):
        cs.to_device(np.ones(1), device=HOPPER.model_copy(update={"name": "elsewhere"}))
