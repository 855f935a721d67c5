"""Log records, and the commands in them."""

import json
import logging
import math
import shlex
from typing import Literal

import numpy as np
import pytest

import clselect as cs
from clselect.cli.main import main
from clselect_runtime.devices import open_device
from helpers import POINTWISE_LAYER, Pointwise, run_python


class Tagged(cs.Layer):
    """Has options with the names of the command's own flags."""

    op: Literal["tagged"] = "tagged"
    input: tuple[int, ...]
    device: str = ""
    config: bool = True

    def get_operands(self):
        spec = cs.TensorSpec(self.input, self.dtype)
        return [cs.Operand("x", spec, role="input"), cs.Operand("y", spec, role="output")]


class TaggedCopy:
    name = "tagged.copy"

    @cs.hookimpl
    def supported_key(self):
        return cs.ParamsKey("tagged", dtypes={"float32"})

    @cs.hookimpl
    def dispatch_data(self, layer, device):
        return cs.DispatchData(launches=[cs.copy_launch("x", layer.operands["x"], "y", layer.operands["y"], device)])


@pytest.fixture
def replay_selection(caplog, capsys, monkeypatch):
    """Return a function that selects a kernel, runs the logged command, and returns its explanation."""

    def replay(layer, settings=(), **options):
        with caplog.at_level(logging.INFO, "clselect"), cs.configure(**dict(settings)):
            selection = cs.select(layer, **options)
        (record,) = caplog.records
        assert record.getMessage().endswith(record.command)
        assert record.getMessage().isprintable()
        words = shlex.split(record.command)
        program_index = words.index("clselect")
        for assignment in words[:program_index]:
            monkeypatch.setenv(*assignment.split("=", 1))
        with pytest.raises(SystemExit, match="0"):
            main([*words[program_index + 1 :], "--json"])
        explanation = cs.Explanation(**json.loads(capsys.readouterr().out))
        assert (explanation.layer, explanation.winner) == (layer, selection.kernel)
        assert explanation.decided_by == selection.decided_by
        return explanation

    return replay


@pytest.mark.parametrize(
    "layer",
    [
        POINTWISE_LAYER.replace(input=cs.TensorSpec((2, 5, 4, 6), pitches=(400, 80, -20, 2))),
        POINTWISE_LAYER.replace(
            activation=cs.Clamp(0, math.inf), post_ops=[cs.PostOp("multiply", (0.1, 0.2, 0.3)), "abs"]
        ),
        cs.Conv(
            input=(1, 4, 5, 5),
            weights=(2, 4, 3, 3),
            dtype="uint8",
            weight_dtype="int8",
            quant=cs.Affine(x_scale=0.1, x_zero=3, w_scale=(0.3, 0.7), y_scale=1 / 3, y_zero=5),
        ),
        cs.Gemm(a=(4, 8), b=(8, 3), dtype="float16").with_constants(["b"]),
        cs.MaxPool(input=(1, 6, 6, 4), layout="NHWC", window=2),
    ],
    ids=["view", "post_ops", "quantized", "gemm", "pool"],
)
def test_logged_command_replays_the_layer(replay_selection, layer, device):
    assert replay_selection(layer).device == str(device)


def test_logged_command_replays_a_third_party_operator(replay_selection, register_kernels):
    cs.register_operator(cs.Operator(layer_type=Tagged, compute_reference=lambda layer, arrays: {"y": arrays["x"]}))
    try:
        register_kernels(TaggedCopy())
        replay_selection(Tagged(input=(3,), device='it\'s "$HOME" `id`\n\x1b[0m', config=False))
    finally:
        cs.unregister(TaggedCopy.name)
        cs.unregister_operator("tagged")


def test_logged_command_replays_the_profile_and_a_forced_config(replay_selection):
    options = {"device": "nvidia-h200", "kernel": "conv.gpu_tiled"}
    config = cs.explain(POINTWISE_LAYER, **options).config
    assert replay_selection(POINTWISE_LAYER, config=config, **options).config == config


def test_logged_command_replays_the_settings(replay_selection):
    settings = {"deny": ["conv.[!r]*", "acme.*"], "max_scratch": 0, "third_party": False}
    assert replay_selection(POINTWISE_LAYER, settings).winner == "conv.reference"


def test_function_logs_only_its_first_call(caplog, register_kernels, device):
    register_kernels(Pointwise(priority=-1))
    uncached_device = open_device().with_info(device)
    x, w = np.ones((2, 5, 4, 6), np.float32), np.ones((3, 5, 1, 1), np.float32)
    with caplog.at_level(logging.INFO, "clselect"):
        cs.conv(x, w, device=uncached_device)
        cs.conv(x, w, device=uncached_device)
    assert [message.split()[:2] for message in caplog.messages] == [
        ["plan", "cache"],
        ["selected", "acme.pointwise"],
        ["built", "'pointwise'"],
    ]


@pytest.mark.parametrize(("value", "expected_count"), [("1", 1), ("0", 0)])
def test_verbose_variable_prints_records(value, expected_count):
    code = "import clselect as cs; cs.select(cs.Softmax(input=(8, 10)), device='nvidia-h200')"
    assert run_python(code, CLSELECT_VERBOSE=value).stderr.count("clselect explain") == expected_count
