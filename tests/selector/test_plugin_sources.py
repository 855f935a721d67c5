"""The functions follow edits of a plugin's source files."""

import numpy as np
import pytest

import clselect as cs
from helpers import POINTWISE_SOURCE, Pointwise


@pytest.mark.parametrize("edited_file", ["pointwise.cl", "factor.h"])
def test_conv_and_new_plan_use_edited_source(edited_file, register_kernels, tmp_path):
    (tmp_path / "factor.h").write_text("#define FACTOR 1\n")
    (tmp_path / "pointwise.cl").write_text(
        '#include "factor.h"\n' + POINTWISE_SOURCE.replace("= sum;", "= sum * FACTOR * 1;")
    )
    register_kernels(Pointwise(source=tmp_path / "pointwise.cl"))
    ones = np.ones((1, 1, 1, 1), np.float32)
    assert cs.conv(ones, ones).item() == 1
    path = tmp_path / edited_file
    path.write_text(path.read_text().replace("FACTOR 1", "FACTOR 10").replace("FACTOR * 1", "FACTOR * 10"))
    assert cs.conv(ones, ones).item() == 10
    assert cs.plan(cs.Conv(input=ones.shape, weights=ones.shape), ones)(ones).item() == 10


def test_builtin_plan_watches_no_sources():
    assert cs.plan(cs.Gemm(a=(1, 1), b=(1, 1))).plugin_sources == {}


def test_conv_and_new_plan_use_kernel_after_build_error_is_fixed(register_kernels, tmp_path):
    path = tmp_path / "pointwise.cl"
    path.write_text(POINTWISE_SOURCE.replace("= sum;", "= undefined_name;"))
    register_kernels(Pointwise(source=path))
    ones = np.ones((1, 1, 1, 1), np.float32)
    with pytest.warns(cs.PluginWarning, match="failed to build"):
        assert cs.conv(ones, ones).item() == 1
    path.write_text(POINTWISE_SOURCE.replace("= sum;", "= sum * 10;"))
    assert cs.conv(ones, ones).item() == 10
    assert cs.plan(cs.Conv(input=ones.shape, weights=ones.shape), ones)(ones).item() == 10
