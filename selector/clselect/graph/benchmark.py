"""`Network.bench`: the time of each step against the device's limits, and the latency and memory of the network."""

import time
from collections.abc import Callable
from statistics import median

import numpy as np

from clselect.core.text import format_count, format_microseconds
from clselect.graph.executor import Executor
from clselect.graph.rejections import group_rejections
from clselect.graph.report import NetworkReport, Row, make_rows
from clselect.selection.context import SelectionContext
from clselect.selection.report import Report
from clselect.tuning.device_limits import DeviceLimits, measure_device_limits
from clselect.tuning.plots import PlotItem, save_roofline_plot
from clselect.tuning.roofline import ROOFLINE_HEADINGS, Roofline, RooflineModel, format_roofline_cells, format_work
from clselect.tuning.tables import TableRow, render_report_table, wrap_lines
from clselect.tuning.timing import measure_device_seconds
from clselect_runtime.json_io import PathLike
from clselect_runtime.tensor import Tensor

_STEP_ROUND_COUNT = 3
_LATENCY_ROUND_COUNT = 5
_PRINTED_SLOWEST_COUNT = 5


class TimedRow(Row):
    """A step of a NetworkBench: a Row with its measurement.

    Attributes:
        seconds: The device time of the step alone, with warm caches.
        roofline: Its work and rates.
    """

    seconds: float
    roofline: Roofline


class OperatorTotal(Report):
    """The steps of one operator in a NetworkBench.

    Attributes:
        op: The operator, or the purpose of the copies.
        step_count: The number of steps.
        seconds: Their total device time.
        min_seconds: Their total time at the device's limits.
    """

    op: str
    step_count: int
    seconds: float
    min_seconds: float


class NetworkBench(NetworkReport):
    """The result of `Network.bench`. `str` gives tables, and `model_dump_json` the data.

    Attributes:
        rows: The steps in execution order.
        limits: The device's measured limits.
        operators: The total of each operator, from the slowest to the fastest.
        latency_seconds: The median wall time of one call on device tensors, or None if a node cannot run.
        host_latency_seconds: The same with the upload of the inputs and the download of the outputs.
        weight_bytes: The device memory of the packed weights and other constants.
        intermediate_bytes: The device memory of intermediate values and scratch buffers.
        input_output_bytes: The size of the inputs and outputs of one call.
    """

    rows: tuple[TimedRow, ...]
    limits: DeviceLimits
    operators: tuple[OperatorTotal, ...]
    latency_seconds: float | None
    host_latency_seconds: float | None
    weight_bytes: int
    intermediate_bytes: int
    input_output_bytes: int

    def list_slowest_rows(self) -> list[TimedRow]:
        """Return the steps from the slowest to the fastest."""
        return sorted(self.rows, key=lambda row: row.seconds, reverse=True)

    def save_plot(self, path: PathLike) -> None:
        """Draw the roofline of every step, and the times of the slowest. This needs the extra `plot`.

        Args:
            path: A .png, .svg or .pdf file.

        Raises:
            ValueError: If `path` has another suffix, or cannot be written.
        """
        items = [PlotItem(f"{row.name}, {row.kernel}", row.seconds, row.roofline) for row in self.list_slowest_rows()]
        save_roofline_plot(path, self._describe_times(), self.limits, items)

    def __str__(self) -> str:
        step_rows = [
            TableRow(
                (row.name, str(row.kernel), format_microseconds(row.seconds), *format_roofline_cells(row.roofline))
            )
            for row in self.rows
        ]
        sections = [render_report_table(("node", "kernel", "microseconds", *ROOFLINE_HEADINGS), step_rows, 2)]
        if not self.rejections and (total_seconds := sum(row.seconds for row in self.rows)):
            sections += [self._render_operators(total_seconds), self._render_slowest(total_seconds)]
        rooflines = [row.roofline for row in self.rows]
        work = format_work(sum(each.operation_count for each in rooflines), sum(each.byte_count for each in rooflines))
        memory = (
            f"memory: {self.weight_bytes / 1e6:.2f} MB of weights, {self.intermediate_bytes / 1e6:.2f} MB of "
            f"intermediates, {self.input_output_bytes / 1e6:.2f} MB of inputs and outputs"
        )
        summary = wrap_lines(*self._describe_times(), memory, f"work: {work}", f"limits: {self.limits}")
        return "\n\n".join([*sections, summary]) + self.describe_rejections()

    def _describe_times(self) -> list[str]:
        heading = f"{format_count(len(self.rows), 'step')} on {self.device}"
        if self.latency_seconds is None or self.host_latency_seconds is None:
            return [heading]
        return [
            f"{heading}, {sum(row.seconds for row in self.rows) * 1e3:.2f} ms in all",
            f"latency: {self.latency_seconds * 1e3:.2f} ms end to end, "
            f"{self.host_latency_seconds * 1e3:.2f} ms with host transfers",
        ]

    def _render_operators(self, total_seconds: float) -> str:
        rows = []
        for each in self.operators:
            efficiency = f"{each.min_seconds / each.seconds:.0%}" if each.seconds else ""
            times = format_microseconds(each.seconds), f"{each.seconds / total_seconds:.1%}"
            rows.append(TableRow((each.op, str(each.step_count), *times, efficiency)))
        return render_report_table(("operator", "steps", "microseconds", "share", "of limit"), rows)

    def _render_slowest(self, total_seconds: float) -> str:
        rows = []
        for row in self.list_slowest_rows()[:_PRINTED_SLOWEST_COUNT]:
            times = format_microseconds(row.seconds), f"{row.seconds / total_seconds:.1%}"
            output = "x".join(map(str, row.output))
            rows.append(TableRow((row.name, output, *times, row.roofline.bound, f"{row.roofline.efficiency:.0%}")))
        return render_report_table(("slowest node", "output", "microseconds", "share", "bound", "of limit"), rows, 2)


def bench_executor(executor: Executor, context: SelectionContext) -> NetworkBench:
    """Measure each step of `executor` and its whole program, on random inputs."""
    program, device, rng = executor.program, executor.device, np.random.default_rng(0)
    model = RooflineModel(device.info, measure_device_limits(device))
    arrays = {name: rng.random(each.spec.shape).astype(each.spec.dtype) for name, each in program.inputs.items()}

    def upload_inputs() -> dict[str, Tensor]:
        return {name: device.upload(array, program.inputs[name].spec) for name, array in arrays.items()}

    def measure_latency(call: Callable[[], object]) -> float | None:
        if program.unsupported:
            return None
        round_seconds = []
        for _ in range(_LATENCY_ROUND_COUNT):
            start = time.perf_counter()
            call()
            device.finish()
            round_seconds.append(time.perf_counter() - start)
        return median(round_seconds)

    inputs = upload_inputs()
    calls, outputs = executor.bind_steps(inputs)
    rows = []
    for index, row in enumerate(make_rows(program.steps, context)):
        kernel = executor.kernels[index]
        seconds = median(measure_device_seconds(calls[index], device, _STEP_ROUND_COUNT))
        if row.layer is None:
            roofline = model.analyze_work((each.spec for each in program.steps[index].operands.values()), seconds)
        else:
            roofline = model.analyze_layer(row.layer, kernel, seconds, executor.launch_counts[index])
        rows.append(TimedRow.model_validate(dict(row) | {"kernel": kernel, "seconds": seconds, "roofline": roofline}))
    return NetworkBench(
        device=str(device.info),
        rows=tuple(rows),
        rejections=group_rejections(program.unsupported),
        limits=model.limits,
        operators=_total_operators(rows),
        latency_seconds=measure_latency(lambda: executor.run(inputs)),
        host_latency_seconds=measure_latency(lambda: [output.numpy() for output in executor.run(upload_inputs())]),
        weight_bytes=executor.weights.nbytes,
        intermediate_bytes=executor.intermediate_bytes,
        input_output_bytes=sum(tensor.spec.nbytes for tensor in (*inputs.values(), *outputs)),
    )


def _total_operators(rows: list[TimedRow]) -> tuple[OperatorTotal, ...]:
    rows_by_op: dict[str, list[TimedRow]] = {}
    for row in rows:
        rows_by_op.setdefault(row.op, []).append(row)
    totals = [
        OperatorTotal(
            op=op,
            step_count=len(op_rows),
            seconds=sum(row.seconds for row in op_rows),
            min_seconds=sum(row.roofline.min_seconds for row in op_rows),
        )
        for op, op_rows in rows_by_op.items()
    ]
    return tuple(sorted(totals, key=lambda total: total.seconds, reverse=True))
