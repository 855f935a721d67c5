"""A cached network gives the results of a built one, and is never loaded after a change that it depends on."""

import copy
import os
import pickle
import shutil
import stat
from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import onnx
import pytest

import clselect as cs
from clselect.graph import network as network_module
from clselect.graph.cache import keys, store
from clselect.graph.cache.records import LaunchRecord
from clselect.graph.pipeline import NetworkOptions
from clselect.plugin.kernel_registry import KERNEL_REGISTRY
from clselect.plugin.operator_registry import OPERATOR_REGISTRY, get_operator
from clselect.selection import build_failures, tuning_store
from clselect.selection.context import capture_context
from clselect_runtime.preprocessor import make_program_source
from onnx_models import parse_model

X = np.arange(32, dtype=np.float32).reshape(1, 2, 4, 4)
MODEL_TEXT = """g (float[N,2,4,4] x) => (float[N,3,2,2] y, float[N,2,2,3] z) {
    y = Conv(x, w, b)
    transposed = Transpose<perm = [0, 2, 3, 1]>(y)
    z = Add(transposed, c)
}"""


def save_model(path, weight=1, **options):
    constants = {"w": np.full((3, 2, 3, 3), weight), "b": np.arange(3), "c": np.arange(12).reshape(2, 2, 3)}
    model = parse_model(MODEL_TEXT, **{name: array.astype(np.float32) for name, array in constants.items()})
    onnx.save(model, path, **options)


def assert_correct_outputs(network, x=X, weight=1):
    sums = np.lib.stride_tricks.sliding_window_view(x, (3, 3), (2, 3)).sum((1, 4, 5))
    expected = weight * sums[:, None] + np.arange(3)[:, None, None]
    y, z = network.run({"x": x})
    np.testing.assert_array_equal(y, expected)
    np.testing.assert_array_equal(z, expected.transpose(0, 2, 3, 1) + np.arange(12).reshape(2, 2, 3))


@pytest.fixture(autouse=True)
def isolate_state(monkeypatch, tmp_path):
    """Use an empty cache and registries with only the built-ins, and restore the state afterwards."""
    monkeypatch.setenv("CLSELECT_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("CLSELECT_THIRD_PARTY", "0")
    monkeypatch.setattr(KERNEL_REGISTRY, "_snapshot", None)
    monkeypatch.setattr(OPERATOR_REGISTRY, "_snapshot", None)
    monkeypatch.setattr(build_failures, "_recorded", build_failures.BuildFailures())
    monkeypatch.setattr(keys, "_IMPORT_TIME", float("inf"))


@pytest.fixture
def model_path(tmp_path):
    """Return the path of a model that is cached for the input X."""
    save_model(tmp_path / "model.onnx")
    assert_correct_outputs(cs.load_onnx(tmp_path / "model.onnx"))
    return tmp_path / "model.onnx"


@pytest.fixture
def build_steps(model_path, monkeypatch):
    """Return a mock that counts the networks that are built after `model_path` is cached."""
    mock = Mock(wraps=network_module.build_steps)
    monkeypatch.setattr(network_module, "build_steps", mock)
    return mock


def list_entries(directory):
    return sorted((directory / "cache" / "networks").glob("*"))


def compute_key(device):
    return keys.compute_network_key(keys.ModelSource("digest", False), {}, NetworkOptions(), capture_context(device))


def test_cached_network_is_not_built(model_path, build_steps):
    assert_correct_outputs(cs.load_onnx(model_path.rename(model_path.with_name("moved.onnx"))))
    assert not build_steps.called


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda network: pickle.loads(pickle.dumps(network))])
def test_cached_network_needs_no_file_after_loading(model_path, clone):
    network = clone(cs.load_onnx(model_path))
    model_path.unlink()
    assert_correct_outputs(network)
    assert network.explain().rows[0].layer.op == "conv"
    assert_correct_outputs(network, np.concatenate([X, -X]))


def test_only_first_shape_is_stored(model_path, tmp_path):
    network = cs.load_onnx(model_path)
    assert_correct_outputs(network)
    assert_correct_outputs(network, np.concatenate([X, -X]))
    assert len(list_entries(tmp_path)) == 1


def test_changed_model_with_same_size_and_time_is_built(model_path):
    status = model_path.stat()
    save_model(model_path, weight=2)
    os.utime(model_path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert_correct_outputs(cs.load_onnx(model_path), weight=2)


def test_changed_external_data_is_built(tmp_path):
    path = tmp_path / "model.onnx"
    save_model(path, save_as_external_data=True, location="weights", size_threshold=200)
    assert_correct_outputs(cs.load_onnx(path))
    np.full(54, 3, np.float32).tofile(tmp_path / "weights")
    assert_correct_outputs(cs.load_onnx(path), weight=3)


def test_changed_shape_is_built(model_path):
    assert_correct_outputs(cs.load_onnx(model_path), np.concatenate([X, -X]))


@pytest.mark.parametrize(
    "options", [{"precision": "fast"}, {"dtype": "float16"}, {"kernels": {"*": "conv.reference"}}], ids=str
)
def test_changed_option_is_built_and_then_cached(model_path, build_steps, options):
    built, cached = (cs.load_onnx(model_path, **options).run({"x": X}) for _ in range(2))
    assert build_steps.call_count == 1
    np.testing.assert_array_equal(cached[1], built[1], strict=True)


def store_tuning_result(monkeypatch):
    fields = dict.fromkeys(("key", "candidates", "layer_text", "device", "kernel", "config"), "text")
    tuning_store.save_entries([tuning_store.TuningEntry(**fields, seconds=())])


def register_changed_operator(monkeypatch):
    operator = get_operator("conv")
    cs.register_operator(replace(operator, onnx_converters=dict(operator.onnx_converters)))


def record_build_failure(monkeypatch):
    layer = cs.Softmax(input=(2, 2))
    build_failures.record_build_failure(cs.kernels()[0], layer, cs.device_info(), build_failures.BuildFailure("", {}))


CHANGES = {
    "tuning_result": store_tuning_result,
    "plugin_operator": register_changed_operator,
    "plugin_kernel": lambda _: cs.register(KERNEL_REGISTRY.get_item("conv.reference").plugin),
    "removed_kernel": lambda _: cs.unregister("conv.wgmma"),
    "removed_operator": lambda _: cs.unregister_operator("softmax"),
    "build_failure": record_build_failure,
    "deny": lambda monkeypatch: monkeypatch.setenv("CLSELECT_DENY", "conv.wgmma"),
    "max_scratch": lambda monkeypatch: monkeypatch.setenv("CLSELECT_MAX_SCRATCH", "1GiB"),
    "onnx_version": lambda monkeypatch: monkeypatch.setattr("importlib.metadata.version", lambda _: "0"),
}


@pytest.mark.parametrize("change", CHANGES)
def test_changed_environment_is_built(model_path, build_steps, monkeypatch, change):
    CHANGES[change](monkeypatch)
    assert_correct_outputs(cs.load_onnx(model_path))
    assert build_steps.call_count == 1


@pytest.mark.parametrize("change", ["plugin_operator", "plugin_kernel"])
def test_plugin_disables_cache(device, monkeypatch, change):
    CHANGES[change](monkeypatch)
    assert compute_key(device) is None


@pytest.mark.parametrize("update", [{"driver": "other"}, {"compute_units": 999}, {"global_memory": 999}], ids=str)
def test_key_depends_on_device(device, update):
    assert compute_key(device.model_copy(update=update)) != compute_key(device)


@pytest.mark.parametrize(
    ("package", "pattern"), [("clselect", "*.py"), ("clselect_runtime", "*.h"), ("clselect_kernels", "*.cl")]
)
def test_key_depends_on_code(device, tmp_path, monkeypatch, package, pattern):
    original_key, directories = compute_key(device), keys.list_package_directories()
    directories[package] = shutil.copytree(directories[package], tmp_path / package)
    with next(directories[package].rglob(pattern)).open("a") as file:
        file.write("\n")
    monkeypatch.setattr(keys, "_get_package_directory", directories.get)
    assert compute_key(device) not in (original_key, None)


def test_network_is_not_stored_by_outdated_code(tmp_path, monkeypatch):
    monkeypatch.setattr(keys, "_IMPORT_TIME", 0)
    save_model(tmp_path / "model.onnx")
    assert_correct_outputs(cs.load_onnx(tmp_path / "model.onnx"))
    assert not list_entries(tmp_path)


@pytest.mark.parametrize(
    "corrupt",
    [lambda data: data[:-100], lambda data: data.replace(np.float32(1).tobytes(), np.float32(5).tobytes())],
    ids=["truncated", "changed_weights"],
)
def test_corrupt_entry_is_replaced(model_path, build_steps, tmp_path, corrupt):
    (entry,) = list_entries(tmp_path)
    entry.write_bytes(corrupt(entry.read_bytes()))
    assert_correct_outputs(cs.load_onnx(model_path))
    assert_correct_outputs(cs.load_onnx(model_path))
    assert build_steps.call_count == 1


def test_cache_size_is_bounded(model_path, tmp_path, monkeypatch):
    (old_entry,) = list_entries(tmp_path)
    monkeypatch.setattr(store, "MAX_BYTES", old_entry.stat().st_size * 3 // 2)
    save_model(model_path, weight=2)
    assert_correct_outputs(cs.load_onnx(model_path), weight=2)
    (entry,) = list_entries(tmp_path)
    assert entry != old_entry


def test_entry_of_private_model_is_private(tmp_path):
    save_model(tmp_path / "model.onnx")
    (tmp_path / "model.onnx").chmod(0o640)
    assert_correct_outputs(cs.load_onnx(tmp_path / "model.onnx"))
    assert [stat.S_IMODE(entry.stat().st_mode) for entry in list_entries(tmp_path)] == [0o600]


def test_model_from_bytes_is_not_stored(tmp_path):
    save_model(tmp_path / "model.onnx")
    assert_correct_outputs(cs.load_onnx((tmp_path / "model.onnx").read_bytes()))
    assert not list_entries(tmp_path)


def test_launch_record_keeps_every_field(device):
    launch = cs.Launch(
        source="kernel void k() {}",
        entry="k",
        args=("count",),
        global_size=(4, 2),
        local_size=(2, 1),
        defines={"CODE": "a;\nb;", "VALUES": [np.int64(-1), 0.1, float("nan"), "c\nd"], "FLAG": True},
        local_memory=8,
        ptx_target="sm_90a",
        build_options=["-cl-std=CL3.0"],
        scalars={"count": np.float16(0.1)},
    )
    restored = LaunchRecord.model_validate_json(LaunchRecord.from_launch(launch, {}).model_dump_json()).make_launch({})
    assert replace(restored, defines={}) == replace(launch, defines={})
    assert restored.scalars["count"].dtype == np.float16
    assert make_program_source(restored, device) == make_program_source(launch, device)
