"""The tuner and its store. Measurements are mocked, so no test depends on real timings."""

import json
import os
import shutil
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import cycle

import pytest

import clselect as cs
from clselect.graph.passes.kernel_forms import find_claimed_form
from clselect.selection import tuning_store
from clselect.selection.context import capture_context
from clselect.tuning import search
from helpers import POINTWISE_LAYER, POINTWISE_SOURCE, ROOT, Pointwise, find_candidate, generate_normal, run_python

LAYER = POINTWISE_LAYER


class Tunable(Pointwise):
    @cs.hookimpl
    def configs(self):
        return [{"name": name} for name in ("default", "faster", "wrong", "broken")]

    @cs.hookimpl
    def dispatch_data(self, layer, config):
        assignment = {"wrong": "= sum + 1;", "broken": "= undeclared;"}.get(config["name"], "= sum;")
        return Pointwise(source=self.source.replace("= sum;", assignment)).dispatch_data(layer)


@pytest.fixture
def config_seconds(monkeypatch, tmp_path, register_kernels):
    """Return the mocked times of each config, which repeat. The built-in convolution kernels are denied."""
    monkeypatch.setenv("CLSELECT_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("CLSELECT_DENY", "conv.*")
    register_kernels(Tunable())
    seconds = {"default": cycle([2.0]), "faster": cycle([1.0]), "wrong": cycle([0.1]), None: cycle([1.5])}

    def measure_rounds(self, trial, rounds):
        return [next(seconds[(trial.evaluation.config or {}).get("name")]) * 1e-4 for _ in range(rounds)]

    monkeypatch.setattr(search.Search, "_measure_rounds", measure_rounds)
    return seconds


def get_decision():
    selected = cs.select(LAYER)
    return selected.decided_by, selected.config["name"]


def test_tune_stores_fastest_correct_config_and_reports_faults(config_seconds):
    result = cs.tune(LAYER, progress=True)
    assert (result.winner.config, result.untuned.config) == ({"name": "faster"}, {"name": "default"})
    faults = {attempt.config["name"]: attempt.fault for attempt in result.attempts}
    assert "are wrong" in faults["wrong"]
    assert "undeclared" in faults["broken"]
    assert get_decision() == ("tuned", "faster")
    assert cs.plan(LAYER, generate_normal(3, 5, 1, 1)).config == {"name": "faster"}
    assert find_candidate(cs.explain(LAYER), "acme.pointwise").seconds == 1e-4
    assert cs.explain(LAYER, kernel="acme.pointwise").decided_by == "forced"


def test_tune_keeps_default_when_gain_is_within_noise(config_seconds):
    config_seconds["faster"] = cycle([1.5, 1.9, 2.4])
    cs.tune(LAYER)
    assert get_decision() == ("tuned", "default")


def test_tune_measures_default_with_zero_budget(config_seconds):
    result = cs.tune(LAYER, budget=0)
    assert (len(result.attempts), result.untried) == (1, 3)


def test_tune_prunes_configs_of_slow_kernel(config_seconds, register_kernels):
    register_kernels(Pointwise("acme.first", priority=0))
    config_seconds["default"] = cycle([100.0])
    assert len(cs.tune(LAYER).attempts) == 2


def test_new_or_changed_kernel_invalidates_result(config_seconds, register_kernels):
    cs.tune(LAYER)
    register_kernels(Pointwise("acme.new", priority=5))
    assert get_decision() == ("priority", "default")
    cs.unregister("acme.new")
    assert get_decision() == ("tuned", "faster")
    register_kernels(Tunable(source=POINTWISE_SOURCE + "// changed"))
    assert get_decision() == ("priority", "default")


def test_result_applies_to_one_driver(config_seconds, device):
    cs.tune(LAYER)
    assert cs.select(LAYER, device=device.model_copy(update={"driver": "next"})).decided_by == "priority"


def test_tune_stores_best_result_on_keyboard_interrupt(config_seconds, monkeypatch):
    def raise_interrupt(self):
        raise KeyboardInterrupt

    monkeypatch.setattr(search.Search, "remeasure_finalists", raise_interrupt)
    with pytest.raises(KeyboardInterrupt):
        cs.tune(LAYER)
    assert get_decision() == ("tuned", "faster")


def test_import_tuning_restores_exported_results(config_seconds, tmp_path, monkeypatch):
    cs.tune(LAYER)
    path = tmp_path / "tuned.json"
    assert cs.export_tuning(path) == 1
    monkeypatch.setenv("CLSELECT_CACHE_DIR", str(tmp_path / "another"))
    text = path.read_text()
    path.write_text(text.replace('"kernel"', '"kernal"'))
    with pytest.raises(ValueError, match="Did you mean 'kernel'"):
        cs.import_tuning(path)
    assert get_decision() == ("priority", "default")
    path.write_text(text.replace('"kernel"', '"Kernel"'), encoding="utf-8-sig", newline="\r\n")
    assert cs.import_tuning(path) == 1
    assert get_decision() == ("tuned", "faster")


def test_damaged_store_is_renamed(config_seconds):
    tuning_store.get_store_path().parent.mkdir(exist_ok=True)
    tuning_store.get_store_path().write_bytes(b"not a database" * 100)
    with pytest.warns(cs.StoreWarning, match="renamed"):
        assert get_decision() == ("priority", "default")
    assert [path.read_bytes() for path in tuning_store.get_store_path().parent.glob("*.damaged-*")] == [
        b"not a database" * 100
    ]
    cs.tune(LAYER)
    assert get_decision() == ("tuned", "faster")


def test_store_of_newer_format_is_unchanged(config_seconds):
    cs.tune(LAYER)
    with closing(sqlite3.connect(tuning_store.get_store_path())) as database:
        database.execute("PRAGMA user_version = 99")
    before = tuning_store.get_store_path().read_bytes()
    with pytest.warns(cs.StoreWarning, match="format 99"):
        cs.tune(LAYER)
    assert tuning_store.get_store_path().read_bytes() == before


def test_store_keeps_entries_of_concurrent_writers(config_seconds):
    code = """
        from clselect.selection import tuning_store
        for index in range(25):
            fields = dict.fromkeys(("candidates", "layer_text", "device", "kernel", "config"), "")
            tuning_store.save_entries([tuning_store.TuningEntry(key=f"{} {{index}}", seconds=(), **fields)])
    """
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(run_python, map(code.format, range(4))))
    assert len(tuning_store.read_all_entries()[0]) == 100


def test_store_rolls_back_transaction_of_killed_writer(config_seconds):
    code = """
        import os, signal, sqlite3
        from clselect.selection import tuning_store
        fields = dict.fromkeys(("candidates", "layer_text", "device", "kernel", "config"), "")
        tuning_store.save_entries([tuning_store.TuningEntry(key="kept", seconds=(), **fields)])
        database = sqlite3.connect(tuning_store.get_store_path())
        database.execute("PRAGMA cache_size = 1")  # So that changed pages reach the file.
        database.execute("DELETE FROM results")
        database.executemany("INSERT INTO results VALUES (?, '', ?)", [(i, "x" * 999) for i in range(999)])
        os.kill(os.getpid(), signal.SIGKILL)
    """
    assert run_python(code, check=False).returncode == -9
    assert [entry.key for entry in tuning_store.read_all_entries()[0]] == ["kept"]


def test_result_applies_to_layers_that_differ_only_in_runtime_values(tmp_path, monkeypatch):
    monkeypatch.setenv("CLSELECT_CACHE_DIR", str(tmp_path))
    layer = cs.MaxPool(input=(5, 8, 6, 6), window=2, activation=cs.LeakyReLU(0.1))
    assert cs.tune(layer, budget=1).winner.fault is None
    assert cs.select(layer.replace(activation=cs.LeakyReLU(0.3))).decided_by == "tuned"
    assert cs.select(layer.replace(activation="relu")).decided_by == "priority"


@pytest.mark.parametrize("budgets", [(0, 10), (10, 0), (0, 10, 0)])
def test_newest_result_wins_also_after_import(config_seconds, budgets, tmp_path, monkeypatch):
    expected = [cs.tune(LAYER, budget=budget).winner.config["name"] for budget in budgets][-1]
    assert get_decision() == ("tuned", expected)
    cs.export_tuning(tmp_path / "export.json")
    monkeypatch.setenv("CLSELECT_CACHE_DIR", str(tmp_path / "second"))
    cs.tune(LAYER, budget=budgets[-2])
    cs.import_tuning(tmp_path / "export.json")
    assert get_decision() == ("tuned", expected)


@pytest.mark.filterwarnings("ignore::clselect.StoreWarning")
@pytest.mark.parametrize("fault", ["truncated", "missing", "newer_format", "damaged_entry", "recreated"])
def test_export_keeps_backup_when_store_lost_results(config_seconds, fault, tmp_path):
    cs.tune(LAYER, budget=0)
    cs.export_tuning(backup := tmp_path / "backup.json")
    expected = backup.read_bytes()
    statements = {"newer_format": "PRAGMA user_version = 99", "damaged_entry": "UPDATE results SET entry = '{'"}
    if fault in statements:
        with closing(sqlite3.connect(tuning_store.get_store_path(), isolation_level=None)) as database:
            database.execute(statements[fault])
    elif fault == "missing":
        tuning_store.get_store_path().unlink()
    else:
        os.truncate(tuning_store.get_store_path(), 100)
    if fault == "recreated":
        cs.tune(LAYER.replace(input=(1, 5, 4, 6)), budget=0)
    with pytest.raises(tuning_store.StoreError):
        cs.export_tuning(backup)
    assert backup.read_bytes() == expected


def test_export_rejects_path_of_store(config_seconds):
    cs.tune(LAYER, budget=0)
    with pytest.raises(ValueError, match="store itself"):
        cs.export_tuning(tuning_store.get_store_path())


@pytest.mark.parametrize("activations", [(), {"relu"}])
def test_plugin_that_lost_tuning_claims_no_layer(activations, register_kernels, tmp_path, monkeypatch):
    def get_times(self, trial, rounds):
        return [2e-4 if trial.evaluation.kernel.name == "acme.pointwise" else 1e-4] * rounds

    monkeypatch.setenv("CLSELECT_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(search.Search, "_measure_rounds", get_times)
    monkeypatch.setattr(search, "list_configs_or_default", lambda evaluation, device: [evaluation.config])
    register_kernels(Pointwise(activations=activations))
    fused = LAYER.replace(activation="relu")
    arguments = (fused, fused.with_layouts("NHWC", "NHWC"), capture_context(cs.device_info()))
    assert cs.tune(find_claimed_form(*arguments)).winner.kernel != "acme.pointwise"
    assert find_claimed_form(*arguments) is None


def test_explain_reports_no_stale_result_when_untuned_or_current(config_seconds):
    assert cs.explain(LAYER).stale_tuning is None
    cs.tune(LAYER, budget=0)
    assert cs.explain(LAYER).stale_tuning is None
    assert cs.explain(LAYER.replace(input=(1, 5, 4, 6))).stale_tuning is None


def test_explain_reports_changed_driver(config_seconds, device):
    cs.tune(LAYER, budget=0)
    explanation = cs.explain(LAYER, device=device.model_copy(update={"driver": "next"}))
    assert explanation.stale_tuning == f"acme.pointwise won with driver {device.driver}, and the driver is now next"
    assert f"stale tuning result: {explanation.stale_tuning}" in explanation.render_text(1000)


def test_explain_reports_edited_source_file(config_seconds, register_kernels, tmp_path):
    source_path = tmp_path / "pointwise.cl"
    source_path.write_text(POINTWISE_SOURCE)
    register_kernels(Pointwise(source=source_path))
    cs.tune(LAYER, budget=0)
    assert cs.explain(LAYER).decided_by == "tuned"
    source_path.write_text(POINTWISE_SOURCE + "// edited")
    explanation = cs.explain(LAYER)
    assert explanation.decided_by == "priority"
    assert "source or dispatch data of one, has changed since acme.pointwise won" in explanation.stale_tuning


def test_explain_reports_removed_winner(config_seconds, register_kernels):
    cs.tune(LAYER, budget=0)
    register_kernels(Pointwise("acme.other"))
    cs.unregister("acme.pointwise")
    explanation = cs.explain(LAYER)
    assert explanation.winner == "acme.other"
    assert explanation.stale_tuning == "its winner acme.pointwise is not a valid kernel now"


def test_explain_reports_removed_config(config_seconds, register_kernels):
    cs.tune(LAYER, budget=0)
    register_kernels(Pointwise())
    assert 'no longer has the config {"name": "default"}' in cs.explain(LAYER).stale_tuning


@pytest.mark.parametrize(
    ("index", "layer"), [(0, cs.MaxPool(input=(1, 4, 6, 6), window=2)), (1, cs.Gemm(a=(8, 16), b=(16, 16)))]
)
def test_explain_reports_result_of_released_store(index, layer, tmp_path, monkeypatch):
    monkeypatch.setenv("CLSELECT_CACHE_DIR", str(tmp_path))
    data_directory = ROOT / "tests/data/format_1"
    shutil.copy(data_directory / "tuning.sqlite", tmp_path)
    entry = json.loads((data_directory / "tuning.json").read_text())["entries"][index]
    identity = {"name": "AMD EPYC", "platform": "Intel(R) OpenCL", "driver": "2026.22.12.0.18_160000"}
    explanation = cs.explain(layer, device=cs.profiles()["zen5-intel-runtime"].model_copy(update=identity))
    assert explanation.decided_by == "priority"
    assert entry["kernel"] in explanation.stale_tuning
    assert "another release" in explanation.stale_tuning
