"""The package that `clselect new` creates installs and is selected, and `clselect check` detects bugs in it."""

import json
import os
import site
import subprocess
import sys
import venv

import pytest

import clselect as cs
from helpers import ROOT


@pytest.fixture(scope="module")
def run_module(tmp_path_factory):
    """Return a function that runs a module in a new virtual environment, which can import clselect."""
    directory = tmp_path_factory.mktemp("environment")
    venv.create(directory)
    (packages,) = directory.glob("lib/*/site-packages")
    (packages / "outer.pth").write_text(f"import site; list(map(site.addsitedir, {site.getsitepackages()}))\n")

    def run(*arguments, status=0):
        process = subprocess.run(
            [directory / "bin/python", "-m", *arguments], capture_output=True, text=True, cwd=directory
        )
        assert process.returncode == status, process.stdout + process.stderr
        return process.stderr if status else process.stdout

    run.directory = directory
    return run


def install_package(run_module, *arguments):
    run_module("pip", "install", "--no-deps", "--no-build-isolation", "--no-index", *arguments)


@pytest.fixture(scope="module")
def source_path(run_module):
    run_module("clselect", "new", "acme-kernels")
    install_package(run_module, "-e", "acme-kernels")
    return run_module.directory / "acme-kernels/src/acme_kernels/pointwise.cl"


def require_oclgrind():
    if not any(device.platform == "Oclgrind" for device in cs.devices()):
        pytest.skip("Oclgrind is not installed")


def test_new_package_is_selected_and_passes_checks(run_module, source_path):
    explanation = json.loads(
        run_module("clselect", "explain", "conv", "--input", "1,16,28,28", "--weights", "32,16,1,1", "--json")
    )
    assert explanation["winner"] == "acme_kernels.pointwise"
    assert "passed" in run_module("clselect", "check", "acme_kernels.pointwise", "--budget", "1")
    assert "2 passed" in run_module("pytest", "-q", "acme-kernels")
    assert "already exists" in run_module("clselect", "new", "acme-kernels", status=2)
    require_oclgrind()
    assert "passed on Oclgrind" in run_module("clselect", "check", "acme-kernels", "--sanitize", "--budget", "4")


@pytest.mark.parametrize(
    ("old", "new", "flags", "message"),
    [
        ("column * STRIDE_W", "column", [], "are wrong"),
        ("  // FINISH adds", "  STORE(Y, y, Y_HIGH, 0.f); //", [], "writes outside its results"),
        ("  // FINISH adds", "  STORE(Y, y, Y_HIGH, 0.f); //", ["--sanitize"], "Invalid write"),
        ("    barrier(CLK_LOCAL_MEM_FENCE);\n    for", "    for", ["--sanitize"], "data race"),
        ("float accumulator = 0;", "float accumulator = undeclared;", [], "pointwise.cl:16:"),
    ],
    ids=["ignored_stride", "write_past_end", "write_past_end_sanitized", "missing_barrier", "build_error"],
)
def test_check_detects_injected_bug(run_module, source_path, old, new, flags, message):
    if flags:
        require_oclgrind()
    original_text = source_path.read_text()
    source_path.write_text(original_text.replace(old, new))
    try:
        assert message in run_module("clselect", "check", "acme_kernels.pointwise", "--budget", "4", *flags, status=1)
    finally:
        source_path.write_text(original_text)


def test_filters_example_passes_its_test():
    package = ROOT / "examples/clselect-filters"
    path = os.pathsep.join([str(package / "src"), *sys.path])
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", package]
    process = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"PYTHONPATH": path})
    assert "1 passed" in process.stdout, process.stdout
