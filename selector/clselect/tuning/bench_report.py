"""The result of `bench`."""

from collections import Counter
from collections.abc import Iterator

from pydantic import JsonValue, SerializeAsAny

from clselect.core.layer import Layer
from clselect.core.text import format_microseconds
from clselect.selection.report import Report
from clselect.tuning.device_limits import DeviceLimits
from clselect.tuning.plots import PlotItem, save_roofline_plot
from clselect.tuning.roofline import ROOFLINE_HEADINGS, Roofline, format_roofline_cells, format_work
from clselect.tuning.tables import TableRow, format_notes, render_report_table, wrap_lines
from clselect_runtime.json_io import PathLike


class LaunchMeasurement(Report):
    """One launch of a Measurement.

    Attributes:
        entry: The name of the kernel function.
        seconds: The median device time.
        roofline: Its work and rates. The operations of a layer count towards that layer's slowest launch.
    """

    entry: str
    seconds: float
    roofline: Roofline


class Measurement(Report):
    """The result of one kernel and config in a Bench.

    Attributes:
        kernel: The kernel's name.
        priority: Its priority.
        config: The config, as JSON data.
        selected: Whether the selector chooses this kernel and config.
        seconds: The median device time of one call, or None if it failed to build.
        error: The relative error of its first output against the numpy reference.
        fault: The build log or the first mismatch, if it failed.
        roofline: The work and the rates of one call, or None if it failed to build.
        launches: The launches of one call, in order.
    """

    kernel: str
    priority: float | None
    config: JsonValue = None
    selected: bool = False
    seconds: float | None = None
    error: float | None = None
    fault: str | None = None
    roofline: Roofline | None = None
    launches: tuple[LaunchMeasurement, ...] = ()


class Bench(Report):
    """The result of `bench`. `str` gives a table, and `model_dump_json` the data.

    Attributes:
        layer: The layer.
        device: The device's name.
        limits: The device's measured limits.
        results: The correct kernels from the fastest to the slowest, followed by those that failed.
    """

    layer: SerializeAsAny[Layer]
    device: str
    limits: DeviceLimits
    results: tuple[Measurement, ...]

    def __str__(self) -> str:
        heading = [str(self.layer), f"on {self.device}", f"limits: {self.limits}"]
        if roofline := next((result.roofline for result in self.results if result.roofline), None):
            heading.append(f"work: {format_work(roofline.operation_count, roofline.byte_count)}")
        headings = ("kernel (* selected)", "priority", "microseconds", *ROOFLINE_HEADINGS, "error")
        rows = [row for result in self.results for row in _format_rows(result)]
        return f"{wrap_lines(*heading)}\n\n{render_report_table(headings, rows)}"

    def save_plot(self, path: PathLike) -> None:
        """Draw the roofline and the times of the correct kernels. This needs the extra `plot`.

        Args:
            path: A .png, .svg or .pdf file.

        Raises:
            ValueError: If `path` has another suffix, or cannot be written.
        """
        config_counts = Counter(result.kernel for result in self.results)
        items = []
        for result in self.results:
            label = result.kernel
            if config_counts[result.kernel] > 1:
                values = result.config.values() if isinstance(result.config, dict) else [result.config]
                label += f" ({', '.join(map(str, values))})"
            if result.roofline and not result.fault:
                items.append(PlotItem(label, result.seconds or 0, result.roofline))
        save_roofline_plot(path, [str(self.layer), f"on {self.device}"], self.limits, items)


def _format_rows(result: Measurement) -> Iterator[TableRow]:
    """Yield the row of a kernel, followed by those of its launches if it has several."""
    cells = (
        f"{result.kernel} *" if result.selected else result.kernel,
        f"{result.priority:.3g}",
        format_microseconds(result.seconds),
        *format_roofline_cells(result.roofline),
        "" if result.error is None else f"{result.error:.1e}",
    )
    yield TableRow(cells, format_notes(result.config, result.fault))
    if len(result.launches) > 1:
        for launch in result.launches:
            name, microseconds = f"    launch {launch.entry}", format_microseconds(launch.seconds)
            yield TableRow((name, "", microseconds, *format_roofline_cells(launch.roofline), ""))
