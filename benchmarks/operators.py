"""Times memory-bound layers against a device copy and, on a CPU, against ONNX Runtime.

    python -m benchmarks.operators [PATTERN...] [--dtype float16] [--megabytes 128] [--configs]

"of copy" is the layer's bandwidth, counting each operand once, relative to that of a copy of its input.
"""

from collections.abc import Callable, Mapping
from fnmatch import fnmatch
from functools import partial
from math import prod

import click
import numpy as np

import clselect as cs
from clselect.execution.binding import allocate_tensor
from clselect.selection import ranking
from clselect.selection.context import capture_context
from clselect.selection.evaluation import list_configs_or_default
from clselect.selection.selector import require_decision
from clselect.testing import Expectation, sample_operands
from clselect.tuning.timing import measure_device_seconds
from clselect.tuning.workload import Workload
from clselect_runtime.devices import open_device
from clselect_runtime.driver.device import Device

from .operator_cases import CASES, Case
from .timing import measure_wall_seconds

_CPU_MEGABYTES = 4
_GPU_MEGABYTES = 128  # Larger than the last-level cache.
_ROUND_COUNT = 5
_PEER_TOLERANCE = 1e-3


def make_layer(case: Case, dtype: str, megabytes: float) -> cs.Layer:
    """Return the case's layer, with an input of about `megabytes`."""
    sample_bytes = prod(case.sample_shape) * cs.DTYPES[dtype].itemsize
    sample_count = max(round(megabytes * 2**20 / sample_bytes), 1)
    return case.make_layer(input=(sample_count, *case.sample_shape), dtype=dtype)


def check_result(case: Case, layer: cs.Layer, operands: Mapping[str, np.ndarray], y: np.ndarray) -> None:
    """Raise AssertionError if `y` is wrong. Of independent samples, only the first and the last are compared."""
    if case.has_independent_samples:
        layer = case.make_layer(input=(2, *case.sample_shape), dtype=layer.dtype)
        y = y[[0, -1]]
        operands = {
            name: array if array.shape == layer.operands[name].shape else array[[0, -1]]
            for name, array in operands.items()
        }
    if mismatch := Expectation(layer, operands).find_mismatch({"y": y}):
        raise AssertionError(f"{case.name}: {mismatch}")


def convert_to_memory_order(array: np.ndarray, spec: cs.TensorSpec) -> np.ndarray:
    """Return `array` as a dense array whose axes are ordered by the pitches of `spec`."""
    order = np.argsort(np.negative(spec.strides), kind="stable")
    return np.asarray(array.transpose(order), order="C")


def upload_operand(array: np.ndarray, spec: cs.TensorSpec, device: Device) -> cs.Tensor:
    """Return `array` as a tensor of `spec`, so that no call has to copy it into a view."""
    tensor = cs.to_device(array, device=device)
    return device.copy(tensor, allocate_tensor(device, spec)) if spec.is_view else tensor


def make_onnxruntime_call(
    case: Case, layer: cs.Layer, operands: Mapping[str, np.ndarray], expected: np.ndarray, thread_count: int
) -> Callable[[], None]:
    """Return a function that runs the case in ONNX Runtime, into a preallocated output that it has checked."""
    import onnx
    import onnxruntime

    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 23]> case () => () {{ {case.onnx_nodes} }}')
    arrays = {name: convert_to_memory_order(array, layer.operands[name]) for name, array in operands.items()}
    for name, operand in layer.operands_by_name.items():
        if operand.role == "constant":
            model.graph.initializer.append(onnx.numpy_helper.from_array(operands[name].ravel(), name))
            continue
        element_type = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(operand.spec.dtype))
        values = model.graph.input if operand.role == "input" else model.graph.output
        values.append(onnx.helper.make_tensor_value_info(name, element_type, arrays.get(name, expected).shape))
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = thread_count
    options.log_severity_level = 3  # Errors only.
    options.add_session_config_entry("session.force_spinning_stop", "1")  # Spinning would slow down the other timings.
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    binding, y = session.io_binding(), np.empty_like(expected)
    for name in layer.get_operand_names("input"):
        binding.bind_cpu_input(name, arrays[name])
    binding.bind_output("y", "cpu", 0, y.dtype, y.shape, y.ctypes.data)
    session.run_with_iobinding(binding)
    np.testing.assert_allclose(y, expected, atol=_PEER_TOLERANCE * np.abs(expected).max(), err_msg=case.name)
    return lambda buffers=(arrays, y): session.run_with_iobinding(binding)  # The default argument keeps them alive.


def describe_configs(layer: cs.Layer, device: Device) -> str:
    """Return the time of each config of the selected kernel."""
    context, workload = capture_context(device.info), Workload(layer, device, 0)
    evaluation = require_decision(layer, context).evaluation
    timings = []
    for config in list_configs_or_default(evaluation, device.info):
        plan = workload.build_plan(ranking.dispatch_kernel(evaluation.with_config(config), layer, context))
        timings.append(f"{config}: {min(workload.measure_plan(plan)) * 1e6:.1f} us")
    return ", ".join(timings)


def measure_case(case: Case, layer: cs.Layer, device: Device) -> str:
    """Check and time one layer, and return its line of the report."""
    operands = sample_operands(layer)
    plan = cs.plan(layer, *(operands[name] for name in layer.get_operand_names("constant")), device=device)
    inputs = {
        name: upload_operand(operands[name], layer.operands[name], device) for name in layer.get_operand_names("input")
    }
    y = plan.run_operands(dict(inputs), None)
    check_result(case, layer, operands, y.numpy())
    x = inputs[layer.primary_input.name]
    x_copy = device.empty(x.spec)
    timers = {
        "copy": lambda: min(measure_device_seconds(lambda: device.copy(x, x_copy), device, 2)),
        "layer": lambda: min(measure_device_seconds(lambda: plan.run_operands(dict(inputs), y), device, 4)),
    }
    if device.info.is_cpu and layer.dtype == "float32":
        call = make_onnxruntime_call(case, layer, operands, y.numpy(), device.info.compute_units)
        timers["peer"] = partial(measure_wall_seconds, call)
    # Interleaved rounds expose every timer to the same changes in the machine's load.
    rounds = [{name: timer() for name, timer in timers.items()} for _ in range(_ROUND_COUNT)]
    seconds = {name: min(timings[name] for timings in rounds) for name in timers}
    bandwidth = sum(spec.nbytes for spec in layer.operands.values()) / seconds["layer"]
    copy_ratio = bandwidth / (2 * x.spec.nbytes / seconds["copy"])
    line = f"{case.name:32} {seconds['layer'] * 1e6:9.1f} us {bandwidth / 1e9:7.0f} GB/s {copy_ratio:5.0%} of copy"
    if "peer" in seconds:
        line += f" {seconds['peer'] / seconds['layer']:6.2f}x ONNX Runtime"
    return line


@click.command(help=__doc__)
@click.argument("patterns", nargs=-1)
@click.option("--device", "device_name", help="The OpenCL device.")
@click.option("--dtype", "dtypes", multiple=True, default=["float32"], help="The element type. May be repeated.")
@click.option("--megabytes", type=float, help="The input's size. The default is 4 on a CPU and 128 on a GPU.")
@click.option("--configs", "shows_configs", is_flag=True, help="Also time every config of the selected kernel.")
def main(
    patterns: tuple[str, ...], device_name: str | None, dtypes: list[str], megabytes: float | None, shows_configs: bool
) -> None:
    device = open_device(device_name)
    megabytes = megabytes or (_CPU_MEGABYTES if device.info.is_cpu else _GPU_MEGABYTES)
    cases = [case for case in CASES if any(fnmatch(case.name, pattern) for pattern in patterns or ["*"])]
    for dtype in dtypes:
        click.echo(f"{device.info}, {dtype}, inputs of {megabytes:g} MB")
        for case in cases:
            layer = make_layer(case, dtype, megabytes)
            click.echo(measure_case(case, layer, device))
            if shows_configs:
                click.echo(f"    {describe_configs(layer, device)}")


if __name__ == "__main__":
    main()
