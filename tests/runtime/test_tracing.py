"""`record_trace`."""

import json
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import numpy as np
import pyopencl as cl
import pytest

import clselect as cs
from clselect_runtime.devices import open_device
from helpers import POINTWISE_LAYER, Pointwise, generate_normal
from onnx_models import parse_model

PROFILING = cl.command_queue_properties.PROFILING_ENABLE
X, W = generate_normal(2, 5, 4, 6), generate_normal(3, 5, 1, 1)
EXPECTED = np.einsum("nchw,kc->nkhw", X, W[:, :, 0, 0])


@pytest.fixture(autouse=True)
def register_pointwise(register_kernels):
    register_kernels(Pointwise(priority=-1))


def test_trace_records_only_the_launches_in_its_block():
    plan = cs.plan(POINTWISE_LAYER, W)
    with cs.record_trace() as outer:
        plan(X)
        with cs.record_trace() as inner:
            cs.conv(X, W)
    plan(X)
    assert [(event.node, event.kernel, event.entry) for event in outer.events] == [
        (None, "acme.pointwise", "pointwise")
    ] * 2
    assert [event.duration_seconds for event in inner.events] == [outer.events[1].duration_seconds]
    assert all(event.start_seconds >= 0 and event.duration_seconds > 0 for event in outer.events)
    assert not plan.device.queue.properties & PROFILING


@pytest.mark.parametrize("properties", [0, PROFILING])
def test_traced_launch_stays_in_order_with_a_user_queue(properties):
    context = open_device().context
    queue = cl.CommandQueue(context, properties=properties)
    plan, x = cs.plan(POINTWISE_LAYER, W, device=queue), cs.to_device(np.zeros_like(X), device=queue)
    source, gate = cs.to_device(X, device=queue), cl.UserEvent(context)
    cl.enqueue_copy(queue, x.memory, source.memory, byte_count=X.nbytes, wait_for=[gate])
    try:
        with cs.record_trace() as trace:
            y = plan(x)
    finally:
        gate.set_status(cl.command_execution_status.COMPLETE)
    np.testing.assert_allclose(y.numpy(), EXPECTED, atol=1e-5)
    assert len(trace.events) == 1


def test_trace_records_every_thread():
    plan = cs.plan(POINTWISE_LAYER, W)
    with cs.record_trace() as trace, ThreadPoolExecutor(3, "caller") as pool:
        results = list(pool.map(lambda scale: plan(X * scale), range(12)))
    np.testing.assert_allclose(results, [EXPECTED * scale for scale in range(12)], atol=1e-4)
    assert [event.thread.partition("_")[0] for event in trace.events] == ["caller"] * 12
    for first, second in pairwise(trace.events):
        assert first.start_seconds + first.duration_seconds <= second.start_seconds + 1e-6


def test_network_trace_has_node_names_and_saves_as_chrome_events(tmp_path):
    text = "g (float[2,5,4,6] x) => (float[2,4,6,3] y) { t = Conv(x, w)\n y = Transpose<perm=[0,2,3,1]>(t) }"
    model = parse_model(text, w=W)
    model.graph.node[0].name = "first"
    network = cs.load_onnx(model)
    network(X)
    with cs.record_trace() as trace:
        np.testing.assert_allclose(network(X), EXPECTED.transpose(0, 2, 3, 1), atol=1e-5)
    assert [(event.node, event.kernel) for event in trace.events] == [("first", "acme.pointwise"), ("y", "copy")]
    trace.save(tmp_path / "trace.json")
    saved = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert [(event["ph"], event["args"]["node"], event["dur"]) for event in saved] == [
        ("X", event.node, event.duration_seconds * 1e6) for event in trace.events
    ]
