"""The operator of examples/clselect-blurpool works through its entry points alone."""

import ast
import json
import os
import subprocess
import sys

import numpy as np
import onnx.parser
import pytest
from scipy import ndimage

import clselect as cs
from helpers import ROOT, generate_normal

PACKAGE_DIRECTORY = ROOT / "examples/clselect-blurpool"
INPUT = generate_normal(1, 3, 9, 8)
MODEL_TEXT = """
<ir_version: 9, opset_import: ["" : 19, "org.example" : 1]>
network (float[1, 3, 9, 8] x) => (float[1, 3, 3, 2] y) {
    pooled = MaxPool <kernel_shape = [1, 1]> (x)
    blurred = org.example.BlurPool <filter_size = 3, stride = 2> (pooled)
    rectified = Relu (blurred)
    y = org.example.BlurPool (rectified)
}
"""


def blur_and_subsample(x):
    weights = np.outer([1, 2, 1], [1, 2, 1]) / 16
    return ndimage.correlate(x, weights[None, None], mode="mirror")[:, :, ::2, ::2]


@pytest.fixture(scope="module")
def site_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("site")
    options = ["--quiet", "--no-deps", "--no-build-isolation", "--no-index", "--target", directory]
    subprocess.run([sys.executable, "-m", "pip", "install", *options, PACKAGE_DIRECTORY], check=True)
    return directory


@pytest.fixture
def run_module(site_directory, tmp_path, monkeypatch):
    """Return a function that runs a module with the package installed, and returns its standard output."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(site_directory), prepend=os.pathsep)
    np.save("x.npy", INPUT)

    def run(line, *arguments):
        process = subprocess.run([sys.executable, "-m", *line.split(), *arguments], capture_output=True, text=True)
        assert process.returncode == 0, process.stdout + process.stderr
        return process.stdout

    return run


def test_package_passes_its_tests_of_plan_and_check_kernel(run_module):
    assert "3 passed" in run_module("pytest -q -p no:cacheprovider", PACKAGE_DIRECTORY)


def test_check_finds_kernel_by_package_name(run_module):
    assert "blur_pool.direct passed" in run_module("clselect check clselect-blurpool --budget 10")


def test_run_matches_scipy(run_module):
    run_module("clselect run blur_pool --input x.npy --filter-size 3 --activation relu --output y.npy")
    np.testing.assert_allclose(np.load("y.npy"), np.maximum(blur_and_subsample(INPUT), 0), atol=1e-6)


def test_bench_tune_and_explain_read_layer_file(run_module, tmp_path, monkeypatch):
    monkeypatch.setenv("CLSELECT_CACHE_DIR", str(tmp_path / "cache"))
    (tmp_path / "layer.json").write_text(json.dumps({"op": "blur_pool", "input": INPUT.shape}))
    (measurement,) = json.loads(run_module("clselect bench layer.json --json"))["results"]
    assert (measurement["kernel"], measurement["fault"]) == ("blur_pool.direct", None)
    attempts = json.loads(run_module("clselect tune layer.json --budget 60 --json"))["attempts"]
    assert {attempt["config"]: attempt["fault"] for attempt in attempts} == {1: None, 4: None}
    assert "blur_pool.direct, decided by tuned" in run_module("clselect explain blur_pool --input 1,3,9,8")


def test_network_converts_node_of_custom_domain(run_module):
    onnx.save(onnx.parser.parse_model(MODEL_TEXT), "model.onnx")
    run_module("clselect run model.onnx --input x.npy --output y.npy")
    expected = blur_and_subsample(np.maximum(blur_and_subsample(INPUT), 0))
    np.testing.assert_allclose(np.load("y.npy"), expected, atol=1e-6)
    assert run_module("clselect explain model.onnx").count("blur_pool.direct") == 2


@pytest.mark.parametrize("path", sorted(PACKAGE_DIRECTORY.glob("src/*/*.py")), ids=lambda path: path.name)
def test_package_uses_only_public_names(path):
    nodes = list(ast.walk(ast.parse(path.read_text())))
    modules = {node.module for node in nodes if isinstance(node, ast.ImportFrom)}
    modules |= {alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names}
    assert not [name for name in modules if name.startswith(("clselect.", "clselect_runtime", "clselect_kernels"))]
    attributes = [node for node in nodes if isinstance(node, ast.Attribute) and ast.unparse(node.value) == "cs"]
    assert {node.attr for node in attributes} <= set(cs.__all__)
