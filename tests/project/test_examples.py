import os
import re
import subprocess
import sys

import pytest
from PIL import Image

from helpers import ROOT

# CLSELECT_TEST_RESNET18 names a safetensors file, for machines that cannot download it.
WEIGHTS_ARGUMENTS = (
    ["--weights", os.environ["CLSELECT_TEST_RESNET18"]] if "CLSELECT_TEST_RESNET18" in os.environ else []
)


def run_example(name, *arguments):
    process = subprocess.run([sys.executable, ROOT / "examples" / name, *arguments], capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    return process.stdout


@pytest.mark.parametrize(
    ("name", "expected_output"),
    [
        ("run.py", "cs.conv: (1, 64, 56, 56) float32"),
        ("ask.py", "selected kernel: conv.depthwise"),
        ("register.py", "a bias of -1: 15.0"),
    ],
)
def test_example_prints_expected_output(name, expected_output):
    assert expected_output in run_example(name)


def test_photograph_example_explains_layer_and_writes_image(tmp_path):
    assert "selected" in run_example("photograph.py", tmp_path / "edges.png")
    assert Image.open(tmp_path / "edges.png").size == (451, 300)


def test_resnet18_example_classifies_cat_and_matches_pytorch():
    output = run_example("resnet18.py", *WEIGHTS_ARGUMENTS)
    assert len(re.findall(r" conv\.(?:cpu_tiled|gpu_tiled|w?g?mma)$", output, re.MULTILINE)) == 20
    assert "reference" not in output
    assert 281 <= int(re.search(r"class (\d+)", output)[1]) <= 285
    assert float(re.search(r"logits: (\S+)", output)[1]) < 1e-4


def test_quantize_example_is_close_to_float_result():
    assert float(re.search(r"error: (\S+)%", run_example("quantize.py", *WEIGHTS_ARGUMENTS))[1]) < 8


def test_training_example_reaches_same_loss_as_pytorch():
    expected, actual = [list(map(float, pair)) for pair in re.findall(r"from (\S+) to (\S+)", run_example("train.py"))]
    assert actual == pytest.approx(expected, rel=1e-3)
    assert actual[1] < actual[0] / 5
