"""The text and the HTML of explanations."""

import ast
import os
import re
import shutil

import pytest

import clselect as cs
from helpers import POINTWISE_LAYER, Pointwise, find_candidate
from onnx_models import explain_model, parse_model

LAYER = cs.Conv(input=(32, 64, 56, 56), weights=(64, 64, 3, 3), padding=1, activation="relu", dtype="float16")
MARKUP = "<script>alert(1)</script>"


@pytest.mark.parametrize("kernel", [None, "conv.im2col_gemm"])
@pytest.mark.parametrize("columns", [None, 50, 80, 140])
def test_explanation_fits_the_terminal_and_starts_with_the_answer(monkeypatch, columns, kernel):
    monkeypatch.setattr(shutil, "get_terminal_size", lambda fallback: os.terminal_size((columns or fallback[0], 24)))
    explanation = cs.explain(LAYER, device="nvidia-h200", kernel=kernel, constants=True)
    text = str(explanation)
    assert max(map(len, text.splitlines())) <= (columns or 100)
    assert text.startswith(f"{explanation.winner}, decided by")
    assert "…" not in text


def test_wrapped_config_is_a_valid_literal():
    explanation = cs.explain(LAYER, device="nvidia-h200")
    literal = re.search("config: (.*?)\nlayer:", explanation.render_text(50), re.DOTALL)[1]
    assert "\n" in literal
    assert ast.literal_eval(literal) == explanation.config


def test_constants_are_printed_only_on_request(register_kernels):
    register_kernels(Pointwise(priority=-1))
    default, requested = cs.explain(POINTWISE_LAYER), cs.explain(POINTWISE_LAYER, constants=True)
    assert "HW=24" not in str(default)
    assert "HW=24" in str(requested)
    assert default.launches[0].constants["HW"] == "24"
    assert default.model_dump_json() == requested.model_dump_json()


def test_rejected_forced_kernel_is_the_answer(register_kernels):
    register_kernels(Pointwise())
    text = str(cs.explain(cs.Conv(input=(1, 2, 5, 5), weights=(2, 2, 3, 3)), kernel="acme.pointwise"))
    assert text.startswith("the forced kernel 'acme.pointwise' cannot run this layer: needs a 1x1 window\n")
    assert "no kernel" not in text


def test_float_kernel_does_not_claim_integer_weights(register_kernels):
    register_kernels(Pointwise())
    layer = cs.Conv(input=(1, 4, 5, 5), weights=(2, 4, 1, 1), dtype="uint8", weight_dtype="int8")
    reason = find_candidate(cs.explain(layer), "acme.pointwise").reason
    assert reason.startswith("does not support type uint8 (it takes float32)")
    assert "takes uint8" not in reason


def test_explanation_html_escapes_text(register_kernels):
    kernel = Pointwise(source=f"// {MARKUP}")
    register_kernels(kernel, Pointwise("acme.other", extensions={MARKUP}))
    device = cs.DeviceInfo(name=MARKUP, kind="gpu")
    html = cs.explain(POINTWISE_LAYER, device=device, kernel=kernel.name, source=True)._repr_html_()
    assert "<table>" in html
    assert "<script" not in html
    assert html.count("&lt;script&gt;") >= 3


def test_network_report_html_escapes_node_names():
    model = parse_model("g (float[2] x) => (float[2] y) { y = Relu(x) }")
    model.graph.node[0].name = MARKUP
    html = explain_model(model)._repr_html_()
    assert "<script" not in html
    assert "&lt;script&gt;" in html


@pytest.mark.parametrize("is_terminal", [False, True])
def test_error_message_wraps_only_on_a_terminal(monkeypatch, is_terminal):
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.setattr(os, "isatty", lambda descriptor: is_terminal)
    with pytest.raises(cs.NoKernelError) as error:
        cs.select(LAYER, device="nvidia-h200", kernel="conv.imad_b_fs_yx_fsv4")
    assert (max(map(len, str(error.value).splitlines())) <= 100) == is_terminal
