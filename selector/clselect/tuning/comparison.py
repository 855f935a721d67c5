"""`compare_kernels`: measures chosen kernels against the selected ones, across several layers."""

from collections.abc import Iterable, Sequence
from statistics import geometric_mean

from clselect.core.progress import show_progress
from clselect.core.text import format_microseconds
from clselect.selection.context import capture_context
from clselect.selection.report import Report
from clselect.selection.selector import require_decision
from clselect.tuning.bench_report import Bench, Measurement
from clselect.tuning.benchmark import list_matching_kernels, measure_kernels, parse_kernel_patterns
from clselect.tuning.named_layers import NamedLayers, format_names, group_layers
from clselect.tuning.plots import PlotItem, save_roofline_plot
from clselect.tuning.roofline import ROOFLINE_HEADINGS, format_roofline_cells
from clselect.tuning.tables import TableRow, format_notes, render_report_table, wrap_lines
from clselect.tuning.workload import Workload
from clselect_runtime.devices import DeviceLike, open_device
from clselect_runtime.errors import NoKernelError
from clselect_runtime.json_io import PathLike


class LayerComparison(Report):
    """One distinct layer of a Comparison.

    Attributes:
        names: The names of the layer's occurrences.
        bench: The measurements of the chosen kernels and of the selected one.
        speedups: For each chosen kernel that is correct, the selected kernel's time divided by that of its fastest
            config. It is empty if the selected kernel failed.
    """

    names: tuple[str, ...]
    bench: Bench
    speedups: dict[str, float]


class KernelSummary(Report):
    """One chosen kernel of a Comparison.

    Attributes:
        kernel: The kernel's name.
        layer_count: The number of distinct layers on which it has a speedup.
        failure_count: The number of distinct layers on which a config failed to build or had a wrong result.
        speedup: The geometric mean of its speedups over the selected kernels, or None if it has none.
    """

    kernel: str
    layer_count: int
    failure_count: int
    speedup: float | None


class Comparison(Report):
    """The result of `compare_kernels`. `str` gives two tables, and `model_dump_json` the data.

    Attributes:
        device: The device's name.
        layers: The distinct layers that a chosen kernel accepts.
        skipped_count: The number of other distinct layers.
        kernels: The chosen kernels that accept a layer, from the highest mean speedup to the lowest.
    """

    device: str
    layers: tuple[LayerComparison, ...]
    skipped_count: int
    kernels: tuple[KernelSummary, ...]

    def __str__(self) -> str:
        headings = ("layer, kernel (* selected)", "microseconds", "speedup", *ROOFLINE_HEADINGS)
        layer_table = render_report_table(headings, [row for layer in self.layers for row in _format_rows(layer)])
        summary_rows = [
            TableRow((each.kernel, str(each.layer_count), str(each.failure_count), _format_speedup(each.speedup)))
            for each in self.kernels
        ]
        summary_table = render_report_table(("kernel", "layers", "failures", "geometric mean speedup"), summary_rows)
        footer = wrap_lines(
            f"Speedups are relative to each layer's selected kernel, on {self.device}.",
            f"{len(self.layers)} distinct layers measured, {self.skipped_count} that no chosen kernel accepts skipped",
        )
        return f"{layer_table}\n\n{summary_table}\n\n{footer}"

    def save_plot(self, path: PathLike) -> None:
        """Draw the roofline and the times of each layer's correct kernels. This needs the extra `plot`.

        Args:
            path: A .png, .svg or .pdf file.

        Raises:
            ValueError: If `path` has another suffix, or cannot be written.
        """
        items = [
            PlotItem(f"{layer.names[0]}, {result.kernel}", result.seconds or 0, result.roofline)
            for layer in self.layers
            for result in _list_notable_results(layer.bench)
            if result.roofline and not result.fault
        ]
        means = ", ".join(f"{each.kernel} {_format_speedup(each.speedup)}" for each in self.kernels if each.speedup)
        title = [f"Geometric mean speedup over the selected kernels: {means}", f"on {self.device}"]
        save_roofline_plot(path, title, self.layers[0].bench.limits, items)


def compare_kernels(
    layers: NamedLayers,
    kernels: str | Iterable[str],
    *,
    device: DeviceLike = None,
    all_configs: bool = False,
    progress: bool | None = None,
) -> Comparison:
    """Time and verify `kernels` on each of `layers` that they accept, relative to the layer's selected kernel.

    Args:
        layers: A list of layers, or a dict of them by name. Equal layers count once.
        kernels: Names or shell patterns of the kernels to compare.
        device: The device to run on.
        all_configs: Whether to measure every config, so that each kernel counts with its fastest.
        progress: Whether to show a progress bar. By default it is shown if standard error is a terminal.

    Returns:
        The measurements, and each kernel's geometric mean speedup.

    Raises:
        NoKernelError: If none of `kernels` accepts any of `layers`.
        ValueError: If an entry of `kernels` matches no registered kernel.
    """
    names_by_layer, live_device = group_layers(layers), open_device(device)
    context = capture_context(live_device.info)
    patterns = parse_kernel_patterns(kernels, context)
    comparisons = []
    kernel_names: set[str] = set()
    with show_progress("comparing", len(names_by_layer), progress) as advance_progress:
        for layer, names in names_by_layer.items():
            chosen = {
                each.kernel.name: each for each in list_matching_kernels(layer, context, patterns) if each.is_valid
            }
            if chosen:
                selected = require_decision(layer, context).evaluation
                evaluations = (chosen | {selected.kernel.name: selected}).values()
                bench = measure_kernels(Workload(layer, live_device), evaluations, context, all_configs)
                comparisons.append(LayerComparison(names=names, bench=bench, speedups=_get_speedups(bench, chosen)))
                kernel_names.update(chosen)
            advance_progress()
    if not comparisons:
        raise NoKernelError(f"no kernel that matches {patterns} accepts any of the {len(names_by_layer)} layers")
    summaries = [_summarize_kernel(name, comparisons) for name in sorted(kernel_names)]
    return Comparison(
        device=str(context.device),
        layers=tuple(comparisons),
        skipped_count=len(names_by_layer) - len(comparisons),
        kernels=tuple(sorted(summaries, key=lambda summary: -(summary.speedup or 0))),
    )


def _get_speedups(bench: Bench, kernel_names: Iterable[str]) -> dict[str, float]:
    selected = next(result for result in bench.results if result.selected)
    if selected.fault or not selected.seconds:
        return {}
    slowest_first = reversed(bench.results)
    best_seconds = {result.kernel: result.seconds for result in slowest_first if result.seconds and not result.fault}
    return {name: selected.seconds / best_seconds[name] for name in kernel_names if name in best_seconds}


def _summarize_kernel(name: str, layers: Sequence[LayerComparison]) -> KernelSummary:
    speedups = [layer.speedups[name] for layer in layers if name in layer.speedups]
    failures = [layer for layer in layers if any(each.kernel == name and each.fault for each in layer.bench.results)]
    return KernelSummary(
        kernel=name,
        layer_count=len(speedups),
        failure_count=len(failures),
        speedup=geometric_mean(speedups) if speedups else None,
    )


def _list_notable_results(bench: Bench) -> list[Measurement]:
    """Return each kernel's fastest config, the selected config and every failure."""
    fastest = {result.kernel: result for result in reversed(bench.results)}
    return [result for result in bench.results if result is fastest[result.kernel] or result.selected or result.fault]


def _format_rows(layer: LayerComparison) -> list[TableRow]:
    rows = [TableRow((format_names(layer.names), "", "", *format_roofline_cells(None)))]
    has_several_configs = len({result.kernel for result in layer.bench.results}) < len(layer.bench.results)
    for result in _list_notable_results(layer.bench):
        speedup = None if result.fault or result.selected else layer.speedups.get(result.kernel)
        cells = (
            f"  {result.kernel} *" if result.selected else f"  {result.kernel}",
            format_microseconds(result.seconds),
            _format_speedup(speedup),
            *format_roofline_cells(result.roofline),
        )
        config = result.config if has_several_configs or result.fault else None
        rows.append(TableRow(cells, format_notes(config, result.fault)))
    return rows


def _format_speedup(speedup: float | None) -> str:
    return "" if speedup is None else f"{speedup:#.3g}x"
