"""Control characters from files, paths and plugins never reach the terminal."""

import pytest

import clselect as cs
from clselect_runtime.escaping import escape_control_characters
from helpers import PLAIN_GPU, POINTWISE_LAYER, Pointwise

RAW, ESCAPED = "a\x1b[2J\x9b\r\u202eé", r"a\x1b[2J\x9b\r\u202eé"


@pytest.mark.parametrize(("multiline", "expected"), [(False, ESCAPED + r"\n"), (True, ESCAPED + "\n")])
def test_escape_control_characters_keeps_printable_text(multiline, expected):
    assert escape_control_characters(RAW + "\n", multiline=multiline) == expected


def test_explanation_escapes_device_name_and_plugin_reason(register_kernels):
    class RejectingKernel(Pointwise):
        @cs.hookimpl
        def validate(self):
            return RAW

    register_kernels(RejectingKernel())
    text = str(cs.explain(POINTWISE_LAYER, device=PLAIN_GPU.model_copy(update={"name": RAW})))
    assert f"device: {ESCAPED}" in text
    assert f"validate: {ESCAPED}" in text


@pytest.mark.parametrize("load", [cs.load_layers, cs.import_tuning, cs.DeviceInfo.load])
@pytest.mark.parametrize("content", [None, "{", "[]", '{"\\u001b": 1}', '{"op": "\\u001b"}', '{"format": 9}'])
def test_file_error_escapes_path_and_content(load, content, tmp_path):
    path = tmp_path / RAW
    if content is not None:
        path.write_text(content)
    with pytest.raises(ValueError, match="x1b") as error:
        load(path)
    assert str(error.value).isprintable()
