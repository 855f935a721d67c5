"""The pre-bound command list of a network, and its scratch memory."""

import numpy as np
import pytest

import clselect as cs
from clselect.graph.memory_planner import plan_memory
from helpers import generate_normal
from onnx_models import parse_model

ACCUMULATING_SOURCE = """
kernel void accumulate(global const float *x, global float *sums, global float *y) {
  const int index = get_global_id(0);
  sums[index] += x[index];
  y[index] = sums[index];
}
"""


class AccumulatingIdentity:
    """A 1x1 max pool that is correct only if its scratch buffer is cleared before each call."""

    name = "acme.accumulating_identity"

    @cs.hookimpl
    def supported_key(self):
        return cs.ParamsKey("max_pool", dtypes={"float32"}, layouts={"NCHW"})

    @cs.hookimpl
    def priority(self):
        return 1

    @cs.hookimpl
    def dispatch_data(self, layer):
        size = layer.operands["y"].size
        launch = cs.Launch(source=ACCUMULATING_SOURCE, entry="accumulate", args=("x", "sums", "y"), global_size=(size,))
        return cs.DispatchData(launches=[launch], buffers={"sums": cs.Buffer(size, zeroed=True)})


@pytest.mark.parametrize("interface", ["plan", "network"])
def test_zeroed_scratch_is_cleared_before_each_call(interface, register_kernels):
    register_kernels(AccumulatingIdentity())
    x = generate_normal(1, 2, 3, 4)
    if interface == "plan":
        function = cs.plan(cs.MaxPool(input=x.shape, window=1))
        assert function.kernel == AccumulatingIdentity.name
    else:
        nodes = "t = MaxPool<kernel_shape=[1,1]>(x)  y = MaxPool<kernel_shape=[1,1]>(t)"
        function = cs.load_onnx(parse_model(f"g (float[1,2,3,4] x) => (float[1,2,3,4] y) {{ {nodes} }}"))
        assert [row.kernel for row in function.explain().rows] == [AccumulatingIdentity.name] * 2
    np.testing.assert_array_equal([function(x), function(x)], [x, x])


def test_network_call_allocates_only_its_output(monkeypatch):
    nodes = "t = Conv(x, w)  u = Softmax(t)  y = Conv(u, w)"
    model = parse_model(f"g (float[1,4,3,3] x) => (float[1,4,3,3] y) {{ {nodes} }}", w=generate_normal(4, 4, 1, 1))
    x = cs.to_device(generate_normal(1, 4, 3, 3))
    with cs.configure(deny=["conv.*tiled", "conv.*mma"]):  # The remaining kernel needs scratch memory.
        network = cs.load_onnx(model)
        expected = network(x).numpy()
    allocate, specs = x.device.empty, []
    monkeypatch.setattr(x.device, "empty", lambda spec: specs.append(spec) or allocate(spec))

    actual = network(x)

    assert specs == [actual.spec]
    np.testing.assert_array_equal(actual.numpy(), expected)


def test_plan_memory_shares_blocks_between_disjoint_lifetimes_only():
    block_indices, block_sizes = plan_memory([{"a": 8, "scratch": 64}, {"a": 8, "b": 32}, {"b": 32, "c": 4}])
    assert block_sizes == [64, 8]
    assert block_indices == {"scratch": 0, "a": 1, "b": 0, "c": 1}
