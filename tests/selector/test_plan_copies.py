"""Pickles and copies of plans."""

import copy
import pickle
import subprocess
import sys

import numpy as np
import pytest

import clselect as cs
from clselect.execution.snapshot import TensorSnapshot

RNG = np.random.default_rng(0)
X, W, BIAS = (RNG.standard_normal(shape, np.float32) for shape in ((1, 32, 6, 6), (64, 32, 3, 3), (64,)))
LAYER = cs.Conv(input=X.shape, weights=W.shape, bias=True, activation="relu")


def round_trip(value):
    return pickle.loads(pickle.dumps(value))


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, round_trip, lambda plan: round_trip(round_trip(plan))])
@pytest.mark.parametrize("kernel", [None, "conv.reference"])
def test_duplicated_plan_gives_same_result(duplicate, kernel):
    plan = cs.plan(LAYER, W, BIAS, kernel=kernel)
    duplicated = duplicate(plan)
    assert (duplicated.layer, duplicated.kernel, duplicated.config) == (plan.layer, plan.kernel, plan.config)
    np.testing.assert_array_equal(duplicated(X), plan(X))
    np.testing.assert_array_equal(round_trip(duplicated)(X), plan(X))


def test_pickled_plan_holds_weights_once():
    assert len(pickle.dumps(cs.plan(LAYER, W, BIAS))) < 1.5 * W.nbytes


def test_unpickled_plan_opens_device_on_first_call():
    plan = cs.plan(LAYER, W, BIAS)
    code = (
        "import pickle, sys; plan, x = pickle.load(sys.stdin.buffer); repr(plan);"
        "assert 'pyopencl' not in sys.modules; pickle.dump(plan(x), sys.stdout.buffer)"
    )
    result = subprocess.run(
        [sys.executable, "-c", code], input=pickle.dumps((plan, X)), capture_output=True, check=True
    )
    np.testing.assert_array_equal(pickle.loads(result.stdout), plan(X))


@pytest.mark.parametrize(
    "convert",
    [lambda x: x[:, 3:, ::-2], lambda x: x.to(layout="NCHW16c"), lambda x: x.to(layout="NCHW4c", storage="texture")],
    ids=["view", "blocked", "texture"],
)
def test_tensor_snapshot_restores_spec_and_values(convert):
    tensor = convert(cs.to_device(X))
    restored = round_trip(TensorSnapshot.download(tensor)).upload(tensor.device)
    assert restored.spec == tensor.spec
    np.testing.assert_array_equal(restored.numpy(), tensor.numpy())
