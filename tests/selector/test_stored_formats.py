"""Files that release 0.1.0 wrote load completely. Never regenerate the files in data/format_1."""

import json
import shutil

import pytest

import clselect as cs
from helpers import ROOT

DATA_DIRECTORY = ROOT / "tests/data/format_1"


def read_json(path):
    return json.loads(path.read_text())


def assert_contains_fields(actual, expected):
    assert {name: actual[name] for name in expected} == expected


@pytest.fixture(autouse=True)
def isolate_store(tmp_path, monkeypatch):
    monkeypatch.setenv("CLSELECT_CACHE_DIR", str(tmp_path))


@pytest.fixture(scope="module")
def layers():
    return cs.load_layers(DATA_DIRECTORY / "layers.json")


@pytest.mark.parametrize(("index", "expected"), list(enumerate(read_json(DATA_DIRECTORY / "layers.json"))))
def test_load_layers_keeps_every_field(layers, index, expected):
    assert_contains_fields(json.loads(layers[index].model_dump_json()), expected)


def test_profile_keeps_every_field():
    expected = read_json(DATA_DIRECTORY / "profile.json")
    del expected["format"]
    assert_contains_fields(cs.DeviceInfo.load(DATA_DIRECTORY / "profile.json").model_dump(mode="json"), expected)


def test_tuning_store_is_readable_and_writable(tmp_path):
    shutil.copy(DATA_DIRECTORY / "tuning.sqlite", tmp_path)
    expected = read_json(DATA_DIRECTORY / "tuning.json")
    cs.export_tuning(tmp_path / "export.json")
    assert read_json(tmp_path / "export.json") == expected
    (tmp_path / "new.json").write_text(json.dumps({"format": 1, "entries": [expected["entries"][0] | {"key": "new"}]}))
    cs.import_tuning(tmp_path / "new.json")
    assert cs.export_tuning(tmp_path / "export.json") == 3


def test_tuning_export_imports_every_entry(tmp_path):
    assert cs.import_tuning(DATA_DIRECTORY / "tuning.json") == 2
    cs.export_tuning(tmp_path / "export.json")
    assert read_json(tmp_path / "export.json") == read_json(DATA_DIRECTORY / "tuning.json")
