"""Programs that follow the documentation of release 0.1.0 run unchanged. Never edit the files in data/release_0_1_0.

`acme_kernels` is the package that its `clselect new` wrote, and `kernel_tutorial.py` holds its tutorial's snippets.
"""

import runpy

import pytest

import clselect as cs
from clselect.testing import check_kernel
from helpers import ROOT

DATA_DIRECTORY = ROOT / "tests/data/release_0_1_0"


def test_released_template_kernel_is_selected_and_conforms(register_kernels):
    register_kernels(*runpy.run_path(str(DATA_DIRECTORY / "acme_kernels/__init__.py"))["KERNELS"])
    layer = cs.Conv(input=(2, 16, 7, 7), weights=(8, 16, 1, 1), stride=2, bias=True, residual=True, activation="relu")
    assert cs.select(layer).kernel == "acme_kernels.pointwise"
    assert check_kernel("acme_kernels.pointwise", layers=[layer], draw=False).configs == 4


@pytest.mark.usefixtures("register_kernels")  # Unregisters the tutorial's kernel.
def test_released_kernel_tutorial_runs(capsys):
    runpy.run_path(str(DATA_DIRECTORY / "kernel_tutorial.py"))
    assert "acme.pointwise passed" in capsys.readouterr().out
