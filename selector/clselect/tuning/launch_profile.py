"""Measures each launch of a plan against the device's limits."""

import threading
from collections.abc import Sequence
from statistics import median

from clselect.core.layer import Layer
from clselect.execution.executable import can_prepare_once, choose_schedule
from clselect.execution.plan import Plan
from clselect.selection.schedule import Schedule, Step, get_tensor_names
from clselect.tuning.bench_report import LaunchMeasurement
from clselect.tuning.device_limits import get_peak_throughput
from clselect.tuning.roofline import RooflineModel
from clselect.tuning.workload import Workload
from clselect_runtime.trace_recording import record_trace

_CALL_COUNT = 3


def measure_launches(
    workload: Workload, plan: Plan, schedule: Schedule, model: RooflineModel, call_seconds: float
) -> tuple[LaunchMeasurement, ...]:
    """Return a measurement for each launch in one call of `plan`, which was built from `schedule`.

    A single launch takes `call_seconds`. Several are traced within whole calls, since they share state.
    """
    schedule = choose_schedule(workload.layer, schedule, workload.constants)
    steps = schedule.launches if can_prepare_once(schedule, workload.constants) else schedule.steps
    if len(steps) == 1 == plan.executable.get_tensor_commands().launch_count:
        entries, durations = [steps[0].launch.entry], [call_seconds]
    else:
        entries, durations = _trace_launches(workload, plan)
    # The steps are preceded by the launches that clear scratch buffers or copy a bias.
    step_start = len(entries) - len(steps)
    results = [
        LaunchMeasurement(entry=entry, seconds=seconds, roofline=model.analyze_work((), seconds))
        for entry, seconds in zip(entries[:step_start], durations, strict=False)
    ]
    specs = {**workload.layer.operands, **{name: buffer.spec for name, buffer in schedule.buffers.items()}}
    arithmetic_indices = _find_arithmetic_steps(steps, durations[step_start:], schedule, plan.kernel)
    for index, (step, seconds) in enumerate(zip(steps, durations[step_start:], strict=True)):
        tensors = [specs[name] for name in get_tensor_names([step]) if name in specs]
        if step.layer is not None and index in arithmetic_indices:
            peak = get_peak_throughput(model.limits, model.device, step.layer, step.kernel_name)
            roofline = model.analyze_work(tensors, seconds, step.layer.operation_count, peak)
        else:
            roofline = model.analyze_work(tensors, seconds)
        results.append(LaunchMeasurement(entry=step.launch.entry, seconds=seconds, roofline=roofline))
    return tuple(results)


def _trace_launches(workload: Workload, plan: Plan) -> tuple[list[str], list[float]]:
    """Return the entry and the median duration of each launch of a call."""
    call, thread_name = workload.make_call(plan), threading.current_thread().name
    with record_trace() as trace:
        for _ in range(_CALL_COUNT):
            call()
    events = [event for event in trace.events if event.thread == thread_name]
    launch_count = len(events) // _CALL_COUNT
    durations = [median(each.duration_seconds for each in events[index::launch_count]) for index in range(launch_count)]
    return [event.entry for event in events[:launch_count]], durations


def _find_arithmetic_steps(
    steps: Sequence[Step], durations: Sequence[float], schedule: Schedule, kernel: str
) -> set[int]:
    """Return the index of the slowest step of each sub-layer that has operations or, without any, of `kernel`."""
    indices_by_layer: dict[tuple[str, Layer], list[int]] = {}
    first_index = len(steps) - len(schedule.launches)  # Packing is not a part of the layer's arithmetic.
    for index, step in enumerate(steps[first_index:], first_index):
        if step.layer is not None and step.layer.operation_count:
            indices_by_layer.setdefault((step.kernel_name, step.layer), []).append(index)
    sub_layers = [indices for (name, _), indices in indices_by_layer.items() if name != kernel]
    return {max(indices, key=durations.__getitem__) for indices in sub_layers or indices_by_layer.values()}
