import json

import numpy as np
import pytest

import clselect as cs
from helpers import (
    HOPPER,
    PLAIN_GPU,
    POINTWISE_LAYER,
    Pointwise,
    assert_matches_reference,
    find_candidate,
    generate_normal,
    run_python,
)


def test_register_affects_next_call_but_not_existing_plans(register_kernels):
    x, w = generate_normal(2, 5, 4, 6), generate_normal(3, 5, 1, 1)
    builtin_result, plan = cs.conv(x, w), cs.plan(POINTWISE_LAYER, w)
    register_kernels(Pointwise(source=Pointwise().source.replace("= sum;", "= 2 * sum;")))
    assert cs.select(POINTWISE_LAYER).kernel == "acme.pointwise"
    np.testing.assert_allclose(cs.conv(x, w), 2 * builtin_result, atol=1e-5)
    np.testing.assert_allclose(plan(x), builtin_result, atol=1e-5)
    register_kernels(Pointwise())  # The same name replaces it.
    np.testing.assert_allclose(cs.conv(x, w), builtin_result, atol=1e-5)
    cs.unregister("acme.pointwise")
    assert cs.select(POINTWISE_LAYER).kernel == plan.kernel


@pytest.mark.parametrize("names", ["ab", "ba"])
def test_select_breaks_ties_by_name(register_kernels, names):
    register_kernels(*(Pointwise(name) for name in names))
    assert cs.select(POINTWISE_LAYER).kernel == "a"


def test_key_mismatch_lists_every_missing_capability(register_kernels):
    register_kernels(Pointwise())
    layer = cs.Conv(
        input=(1, 9, 9, 4), layout="NHWC", weights=(4, 4, 3, 3), stride=2, dilation=2, bias=True, activation="relu"
    )
    rejected = find_candidate(cs.explain(layer), "acme.pointwise")
    assert (rejected.status, rejected.stage) == ("rejected", "key")
    assert all(word in rejected.reason for word in ("NHWC", "stride", "dilation", "bias", "relu"))


def test_explain_lists_ranked_candidates_before_rejected(register_kernels):
    register_kernels(Pointwise())
    explanation = cs.explain(cs.Conv(input=(1, 4, 9, 9), weights=(8, 4, 3, 3)), device=HOPPER)
    assert [c.kernel for c in explanation.candidates[:3]] == ["conv.wgmma", "conv.mma", "conv.gpu_tiled"]
    assert (explanation.winner, explanation.decided_by) == ("conv.wgmma", "priority")
    statuses = [c.status for c in explanation.candidates]
    assert statuses == sorted(statuses, key=["selected", "outranked", "rejected"].index)
    assert {c.kernel for c in explanation.candidates} == {k.name for k in cs.kernels() if k.key.op == "conv"}
    assert find_candidate(explanation, "acme.pointwise").reason == "needs a 1x1 window"
    assert "needs a 1x1 window" in str(explanation)
    assert cs.Explanation.model_validate(json.loads(explanation.model_dump_json())) == explanation


def test_forced_kernel_overrides_priority_or_raises():
    explanation = cs.explain(POINTWISE_LAYER, kernel="conv.reference")
    assert (explanation.winner, explanation.decided_by) == ("conv.reference", "forced")
    with pytest.raises(cs.NoKernelError, match="needs a device with wgmma"):
        cs.select(POINTWISE_LAYER, kernel="conv.wgmma", device=PLAIN_GPU)
    with pytest.raises(cs.NoKernelError, match=r"Did you mean 'conv\.reference'"):
        cs.select(POINTWISE_LAYER, kernel="conv.referense")


@pytest.mark.parametrize("layout", ["NHWC", "NCHW16c"])
def test_key_with_reorder_accepts_other_layouts(register_kernels, layout):
    layer = POINTWISE_LAYER.with_layouts(layout, layout)
    register_kernels(Pointwise())
    assert cs.select(layer).kernel != "acme.pointwise"
    register_kernels(Pointwise(reorder="NCHW"))
    assert cs.explain(layer).reorders == (f"x: {layout} to NCHW", f"y: NCHW to {layout}")
    assert_matches_reference(layer, kernel="acme.pointwise")


@pytest.mark.parametrize("hook", ["validate", "priority", "dispatch_data"])
@pytest.mark.parametrize("implementation", [lambda: 1 / 0, object], ids=["raises", "invalid_result"])
def test_explain_reports_and_skips_failing_hook(register_kernels, hook, implementation):
    register_kernels(type("Broken", (Pointwise,), {hook: cs.hookimpl(lambda self: implementation())})())
    explanation = cs.explain(POINTWISE_LAYER)
    assert find_candidate(explanation, "acme.pointwise").stage == "error"
    assert hook in find_candidate(explanation, "acme.pointwise").reason
    assert explanation.winner.startswith("conv.")


@pytest.mark.parametrize(
    ("launch", "message"),
    [
        ({"local_size": (512,)}, "the device allows 256"),
        ({"local_size": (100,)}, "multiple of local_size"),
        ({"local_memory": 1 << 20}, "bytes of local memory"),
        ({"args": ("x", "weights", "y")}, "unknown argument 'weights'"),
        ({"args": ("x", "w")}, "no launch takes the output"),
    ],
)
def test_dispatch_data_is_validated_against_device(register_kernels, launch, message):
    data = cs.DispatchData(
        launches=[cs.Launch(**{"source": "", "entry": "k", "args": ("x", "y"), "global_size": (1024,)} | launch)]
    )
    register_kernels(type("InvalidDispatch", (Pointwise,), {"dispatch_data": cs.hookimpl(lambda self: data)})())
    rejected = find_candidate(cs.explain(POINTWISE_LAYER, device=PLAIN_GPU), "acme.pointwise")
    assert rejected.stage == "dispatch"
    assert message in rejected.reason


@pytest.mark.parametrize(
    ("kernel", "message"),
    [
        (Pointwise, "must be an instance"),
        (Pointwise(name=""), "needs a `name`"),
        (Pointwise(features={"dilate"}), "unknown feature"),
        (type("K", (Pointwise,), {"validat": cs.hookimpl(lambda self: None)})(), "Did you mean 'validate'"),
        (type("K", (Pointwise,), {"validate": lambda self: None})(), "marked @clselect.hookimpl"),
        (type("K", (Pointwise,), {"validate": cs.hookimpl(lambda self, layr: None)})(), "layr"),
    ],
)
def test_register_rejects_malformed_kernel(kernel, message):
    with pytest.raises(cs.PluginError, match=message):
        cs.register(kernel)


def test_plan_falls_back_after_build_failure(register_kernels):
    register_kernels(Pointwise(source="kernel void pointwise() {\n  oops;\n}"))
    w = generate_normal(3, 5, 1, 1)
    with pytest.raises(cs.DeviceError, match="oops"):
        cs.plan(POINTWISE_LAYER, w, kernel="acme.pointwise")
    with pytest.warns(cs.PluginWarning, match=r"(?s)acme\.pointwise.*:2:.*oops"):
        assert cs.plan(POINTWISE_LAYER, w).kernel.startswith("conv.")
    assert find_candidate(cs.explain(POINTWISE_LAYER), "acme.pointwise").stage == "build"


def test_registry_reports_and_skips_failing_entry_point(tmp_path):
    (tmp_path / "acme-1.dist-info").mkdir()
    (tmp_path / "acme-1.dist-info/METADATA").write_text("Metadata-Version: 2.1\nName: acme\nVersion: 1\n")
    (tmp_path / "acme-1.dist-info/entry_points.txt").write_text("[clselect.kernels]\nbad = no_such:K\ngood = acme:K\n")
    (tmp_path / "acme.py").write_text("from helpers import Pointwise\nK = Pointwise()\n")
    process = run_python(f"""
        import sys; sys.path += [{str(tmp_path)!r}, "tests"]
        import clselect as cs
        print([(k.name, k.package) for k in cs.kernels()][:2])
    """)
    assert "('acme.pointwise', 'acme'), ('avg_pool.blocks', 'clselect')" in process.stdout
    assert "no_such" in process.stderr


def test_explain_for_profile_does_not_import_pyopencl():
    process = run_python("""
        import sys, clselect as cs
        cs.explain(cs.Conv(input=(1, 8, 9, 9), weights=(8, 8, 3, 3)), device="nvidia-h200", source=True)
        print("pyopencl" in sys.modules)
    """)
    assert process.stdout == "False\n"


def test_explanation_does_not_interpret_kernel_name_as_markup(register_kernels):
    register_kernels(Pointwise("[bold]acme[/]"))
    assert "[bold]acme[/]  " in str(cs.explain(POINTWISE_LAYER))


def test_explanation_includes_sub_layers():
    explanation = cs.explain(
        cs.Conv(input=(1, 8, 9, 9), weights=(8, 8, 3, 3)), kernel="conv.im2col_gemm", device=HOPPER
    )
    assert [sub.winner for sub in explanation.sub_layers] == ["im2col.columns", "gemm.wgmma"]
    assert explanation.scratch_bytes == 49 * 72 * 4


def test_bench_measures_every_valid_kernel(register_kernels):
    register_kernels(Pointwise(source=Pointwise().source.replace("= sum;", "= sum + 1;")))
    results = cs.bench(POINTWISE_LAYER).results
    assert {r.kernel for r in results} == {c.kernel for c in cs.explain(POINTWISE_LAYER).candidates if not c.stage}
    assert all(r.seconds >= 0 and r.error < 1e-6 and not r.fault for r in results[:-1])
    assert (results[-1].kernel, results[-1].selected) == ("acme.pointwise", True)
    assert "are wrong" in results[-1].fault
