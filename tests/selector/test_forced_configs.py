"""`config=` and `--config`."""

import ast
import enum
import json
import math
import re
from dataclasses import dataclass

import numpy as np
import pytest

import clselect as cs
from clselect.cli.main import main
from clselect.selection.configs import find_config, format_config_literal
from helpers import POINTWISE_LAYER, Pointwise, generate_normal


@dataclass(frozen=True, slots=True)
class Tile:
    shape: tuple[int, int]
    is_staged: bool


class Mode(enum.IntEnum):
    FAST = 1


CONFIGS = [Tile((1, 2), False), Tile((3, 4), True), Tile((0, 0), True)]


class Configurable(Pointwise):
    """Fills the result with the first size of its tile. A size of 0 is an invalid launch."""

    @cs.hookimpl
    def configs(self):
        return CONFIGS

    @cs.hookimpl
    def dispatch_data(self, layer, config):
        launch = cs.Launch(
            source="kernel void fill(global float *y, float value) { y[get_global_id(0)] = value; }",
            entry="fill",
            args=("y", "value"),
            scalars={"value": np.float32(config.shape[0])},
            global_size=(math.prod(layer.output) if config.shape[0] else 0,),
        )
        return cs.DispatchData(launches=[launch])


@pytest.fixture(autouse=True)
def register_configurable(register_kernels):
    register_kernels(Configurable(priority=-1))


@pytest.mark.parametrize("kernel", [None, "acme.pointwise"])
@pytest.mark.parametrize(
    "config",
    [
        CONFIGS[1],
        {"is_staged": True, "shape": (3, 4)},
        "{'shape': [3, 4], 'is_staged': True}",
        '{"shape": [3, 4], "is_staged": true}',
    ],
)
def test_forced_config_runs_in_plans_and_functions(config, kernel):
    x, w = generate_normal(2, 5, 4, 6), generate_normal(3, 5, 1, 1)
    plan = cs.plan(POINTWISE_LAYER, w, kernel=kernel, config=config)
    assert plan.config == cs.select(POINTWISE_LAYER, kernel=kernel, config=config).config == CONFIGS[1]
    np.testing.assert_array_equal(plan(x), 3)
    np.testing.assert_array_equal(cs.conv(x, w, kernel=kernel), 1)
    np.testing.assert_array_equal(cs.conv(x, w, kernel=kernel, config=config), 3)


@pytest.mark.parametrize(
    "config", [0, "4", "it's wide", (1, 2), {"limit": math.inf}, Mode.FAST, {2: None}, np.int64(3)]
)
def test_printed_config_denotes_the_config(config):
    text, configs = format_config_literal(config), [4, False, config]
    assert find_config(text, configs) is config
    assert find_config(ast.literal_eval(text), configs) is config


def test_config_from_explanation_is_accepted_on_the_command_line(capsys):
    text = re.search("config: (.*)", str(cs.explain(POINTWISE_LAYER, config=CONFIGS[1])))[1]
    with pytest.raises(SystemExit, match="0"):
        main(["explain", "conv", "--input", "2,5,4,6", "--weights", "3,5,1,1", "--json", "--config", text])
    assert json.loads(capsys.readouterr().out)["config"] == {"shape": [3, 4], "is_staged": True}


@pytest.mark.parametrize("function", [cs.select, cs.explain])
def test_invalid_config_error_lists_the_valid_ones(function):
    with pytest.raises(ValueError, match=r"config of acme\.pointwise") as error:
        function(POINTWISE_LAYER, config={"shape": (9, 9)})
    assert [line.strip() for line in str(error.value).splitlines()[1:]] == list(map(format_config_literal, CONFIGS))


def test_config_for_kernel_without_configs_is_an_error():
    with pytest.raises(ValueError, match="has no configs"):
        cs.select(POINTWISE_LAYER, kernel="conv.reference", config=1)


def test_forced_config_beyond_a_limit_has_no_fallback():
    with pytest.raises(cs.NoKernelError, match="needs a global_size"):
        cs.select(POINTWISE_LAYER, config=CONFIGS[2])
