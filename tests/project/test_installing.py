"""The distribution wheel and sdist, installed outside the checkout."""

import subprocess
import sys

import pytest

from helpers import ROOT, run_python

SMOKE_TEST_SCRIPT = """
import pathlib, numpy as np, clselect as cs, clselect_kernels, clselect_runtime, cl.mine, plugins.mine
for package in (cs, clselect_kernels, clselect_runtime):
    directory = pathlib.Path(package.__file__).parent
    assert directory.parent.name == "site" and (directory / "py.typed").exists(), directory
assert "nvidia-h200" in cs.profiles()
print(cs.conv(np.ones((1, 8, 5, 5), np.float32), np.ones((4, 8, 3, 3), np.float32)).max())
"""


def run_module(*arguments, cwd):
    process = subprocess.run([sys.executable, "-m", *arguments], cwd=cwd, capture_output=True, text=True)
    assert process.returncode == 0, process.stdout + process.stderr


@pytest.mark.parametrize("kind", ["wheel", "sdist"])
def test_distribution_runs_beside_user_packages_named_plugins_and_cl(kind, tmp_path, monkeypatch):
    run_module("hatchling", "build", "-t", kind, "-d", tmp_path / "dist", cwd=ROOT)
    (distribution,) = (tmp_path / "dist").iterdir()
    offline = ("--no-deps", "--no-build-isolation", "--no-index")
    run_module("pip", "install", *offline, "--target", "site", distribution, cwd=tmp_path)
    assert list(tmp_path.glob("site/clselect-*.dist-info/licenses/LICENSE"))
    for name in ("plugins", "cl"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "mine.py").touch()
    monkeypatch.chdir(tmp_path)
    assert run_python(SMOKE_TEST_SCRIPT, PYTHONPATH=tmp_path / "site").stdout == "72.0\n"
