"""`Network.compile` and `clselect compile` fill a cache that other installations and users can read."""

import os
import shutil
import tempfile
from importlib.util import find_spec
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import onnx
import pytest

import clselect as cs
from clselect.cli.main import main
from clselect.graph import network as network_module
from clselect.selection import tuning_store
from clselect_runtime import disk_cache
from helpers import run_python
from onnx_models import parse_model

PACKAGES = ("clselect", "clselect_kernels", "clselect_runtime")
SHAPE = (1, 2, 4, 4)


@pytest.fixture
def model():
    text = "g (float[N,2,4,4] x) => (float[N,3,2,2] y) { y = Conv(x, w) }"
    return parse_model(text, w=np.ones((3, 2, 3, 3), np.float32))


def test_compile_leaves_no_planning_for_first_call(model, monkeypatch):
    network = cs.load_onnx(model, shapes={"x": SHAPE})
    network.compile()
    monkeypatch.setattr(network_module, "Executor", Mock(side_effect=AssertionError))
    np.testing.assert_array_equal(network(np.full(SHAPE, 2, np.float32)), np.full((1, 3, 2, 2), 36))


def test_compile_does_not_keep_placeholder_weights():
    model = parse_model("g (float[1,2,4,4] x, float[3,2,3,3] w) => (float[1,3,2,2] y) { y = Conv(x, w) }")
    network = cs.load_onnx(model)
    network.compile()
    (y,) = network.run({"x": np.ones(SHAPE, np.float32), "w": np.full((3, 2, 3, 3), 3, np.float32)})
    np.testing.assert_array_equal(y, np.full((1, 3, 2, 2), 54))


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("model.onnx", 1, "CLSELECT_CACHE_DIR must be writable"),
        ("conv", 2, "compile needs an .onnx model, got 'conv'"),
        ("model.onnx --window 3", 2, "--window does not apply to a model"),
    ],
)
def test_compile_command_reports_error(model, tmp_path, monkeypatch, capsys, arguments, status, message):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CLSELECT_CACHE_DIR", "model.onnx/cache")
    onnx.save(model, "model.onnx")
    with pytest.raises(SystemExit, match=str(status)):
        main(["compile", *arguments.split()])
    assert message in capsys.readouterr().err


def test_compile_help_lists_model_flags(capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["compile", "--help"])
    assert "--precision" in capsys.readouterr().out


def test_compile_rejects_dynamic_shape(model):
    with pytest.raises(ValueError, match="'x' has the open shape"):
        cs.load_onnx(model).compile()


def test_cache_from_another_installation_needs_no_build(model, tmp_path, device):
    if not device.is_cpu and "NVIDIA" not in device.platform:
        pytest.skip("the device may have no cacheable binaries")
    installation, model_path = tmp_path / "installation", str(tmp_path / "model.onnx")
    for package in PACKAGES:
        shutil.copytree(Path(find_spec(package).origin).parent, installation / package)
    onnx.save(model, model_path)
    compile_script = f"""
        from clselect.cli.main import main
        print(*(__import__(package).__file__ for package in {PACKAGES}), sep="\\n")
        main(["compile", {model_path!r}, "--shape", "x=1,2,4,4", "--precision", "fast"])
    """
    lines = run_python(compile_script, PYTHONPATH=installation, CLSELECT_CACHE_DIR=tmp_path / "built").stdout
    assert [Path(line).parents[1] for line in lines.splitlines()[:-1]] == [installation] * len(PACKAGES)
    (tmp_path / "built").rename(tmp_path / "shipped")
    run_script = f"""
        import pathlib, sys, numpy as np, clselect as cs
        from clselect_runtime import disk_cache
        from clselect_runtime.driver.program_cache import ProgramCache
        del ProgramCache._build_from_source, disk_cache.store_entry  # A call of either raises AttributeError.
        path, x = pathlib.Path({model_path!r}), np.ones({SHAPE}, np.float32)
        print(cs.load_onnx(path, precision="fast")(x).mean().round(), {{"onnx", "ml_dtypes"}} & set(sys.modules))
        print(cs.load_onnx(path.read_bytes(), precision="fast")(x).mean().round())  # This bypasses the network cache.
    """
    assert run_python(run_script, CLSELECT_CACHE_DIR=tmp_path / "shipped").stdout == "18.0 set()\n18.0\n"


def test_read_only_cache_is_read_by_another_user(monkeypatch):
    fields = dict.fromkeys(("key", "candidates", "layer_text", "device", "kernel", "config"), "text")
    script = """
        import os
        from clselect.selection import tuning_store
        from clselect_runtime import disk_cache
        if os.geteuid() == 0:  # Permissions do not apply to root.
            os.seteuid(65534)
        disk_cache.store_entry("new", b"binary")
        print(disk_cache.load_entry("old"), disk_cache.load_entry("new"), len(tuning_store.find_entries_by_key("text")))
    """
    with tempfile.TemporaryDirectory() as directory:  # Only its owner may search the parent of `tmp_path`.
        monkeypatch.setenv("CLSELECT_CACHE_DIR", directory)
        previous_umask = os.umask(0o022)
        try:
            disk_cache.store_entry("old", b"binary")
            tuning_store.save_entries([tuning_store.TuningEntry(**fields, seconds=())])
        finally:
            os.umask(previous_umask)
        for path in Path(directory).rglob("*"):
            path.chmod(path.stat().st_mode & 0o555)
        os.chmod(directory, 0o555)
        process = run_python(script)
    assert (process.stdout, process.stderr) == ("b'binary' None 1\n", "")
