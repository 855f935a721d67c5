"""Draws the reports of `bench` with matplotlib, which is imported only here."""

import io
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from clselect.tuning.device_limits import DeviceLimits
from clselect.tuning.roofline import Roofline
from clselect.tuning.tables import shorten_name, wrap_lines
from clselect_runtime.errors import Error
from clselect_runtime.escaping import escape_control_characters
from clselect_runtime.json_io import PathLike, write_files_atomically

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_FORMATS = (".png", ".svg", ".pdf")
_COLORS = {"compute": "#0072b2", "memory": "#d55e00", "launch": "#009e73"}
_MARKERS = {"compute": "o", "memory": "s", "launch": "^"}
_MAX_BAR_COUNT = 20
_MAX_LABEL_LENGTH = 56
_LOG_SCALE_RATIO = 30  # Bars whose lengths differ by more get a logarithmic axis.
_STYLE = {
    "text.parse_math": False,  # Names may contain "$".
    "text.usetex": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
}


class PlotItem(NamedTuple):
    """One measurement: a point of the roofline chart, and a bar."""

    label: str
    seconds: float
    roofline: Roofline


def check_plot_path(path: PathLike) -> None:
    """Raise ValueError if `path` has no supported suffix, or Error if matplotlib is not installed."""
    if Path(path).suffix.lower() not in _FORMATS:
        raise ValueError(f"the path of a plot must end in {', '.join(_FORMATS)}, got {str(path)!r}")
    if find_spec("matplotlib") is None:
        raise Error("a plot needs matplotlib: install clselect with the extra 'plot'")


def save_roofline_plot(path: PathLike, title: Sequence[str], limits: DeviceLimits, items: Sequence[PlotItem]) -> None:
    """Write a roofline chart of all `items`, beside a bar for the time of each of the first ones."""
    check_plot_path(path)
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    buffer = io.BytesIO()
    with rc_context(_STYLE):  # type: ignore[arg-type,unused-ignore]
        figure = Figure(figsize=(13, 5.5), layout="constrained")
        figure.suptitle(wrap_lines(*title))
        roofline_axes, bar_axes = figure.subplots(1, 2, width_ratios=(5, 4))
        _draw_roofline(roofline_axes, limits, items)
        _draw_bars(bar_axes, items)
        figure.savefig(buffer, format=Path(path).suffix.lower().removeprefix("."), dpi=120)
    write_files_atomically({path: buffer.getvalue()})


def _draw_roofline(axes: "Axes", limits: DeviceLimits, items: Sequence[PlotItem]) -> None:
    """Draw the limits, and a point for each item whose operation count is known."""
    points = [(number, item.roofline) for number, item in enumerate(items, 1) if item.roofline.operations_per_second]
    intensities = [roofline.operation_count / roofline.byte_count for _, roofline in points]
    peaks = {roofline.peak_operations_per_second for _, roofline in points} or {limits.float32_operations_per_second}
    ridges = [peak / limits.bytes_per_second for peak in sorted(peaks)]
    x_limits = min(*intensities, *ridges, 1) / 3, max(*intensities, *ridges, 1) * 3
    for ridge in ridges:
        x_values = np.array([x_limits[0], ridge, x_limits[1]])
        y_values = np.minimum(x_values, ridge) * limits.bytes_per_second / 1e9
        axes.loglog(x_values, y_values, color="black", linewidth=1)
        text = f"{y_values[-1]:.0f} GOP/s"
        axes.annotate(text, (x_values[-1], y_values[-1]), (0, 3), textcoords="offset points", ha="right")
    axes.plot([], [], color="black", linewidth=1, label=f"limit, with {limits.bytes_per_second / 1e9:.0f} GB/s")
    for bound, color in _COLORS.items():
        axes.plot([], [], _MARKERS[bound], color=color, label=f"{bound}-bound")
    for intensity, (number, roofline) in zip(intensities, points, strict=True):
        position = intensity, roofline.operations_per_second / 1e9
        axes.plot(*position, _MARKERS[roofline.bound], color=_COLORS[roofline.bound], alpha=0.75)
        if number <= _MAX_BAR_COUNT:
            offset = (6 if number % 2 else -6, 0)  # Alternate sides, since kernels of one layer share an intensity.
            alignment = "left" if number % 2 else "right"
            axes.annotate(str(number), position, offset, textcoords="offset points", ha=alignment, va="center")
    axes.set(xlabel="operations per byte", ylabel="GOP/s", xlim=x_limits)
    axes.margins(y=0.1)
    _use_plain_ticks(axes, "xy")
    axes.grid(alpha=0.2)
    axes.legend(loc="best", frameon=False)


def _draw_bars(axes: "Axes", items: Sequence[PlotItem]) -> None:
    shown = items[:_MAX_BAR_COUNT]
    microseconds = [item.seconds * 1e6 for item in shown]
    indices = range(len(shown))
    bars = axes.barh(indices, microseconds, height=0.7, color=[_COLORS[item.roofline.bound] for item in shown])
    texts = [f"{item.seconds * 1e6:.1f} ({item.roofline.efficiency:.0%})" for item in shown]
    axes.bar_label(bars, texts, padding=3)
    labels = [shorten_name(escape_control_characters(item.label), _MAX_LABEL_LENGTH) for item in shown]
    axes.set_yticks(indices, [f"{label}  [{number}]" for number, label in enumerate(labels, 1)])
    if 0 < _LOG_SCALE_RATIO * min(microseconds, default=0) < max(microseconds, default=0):
        axes.set_xscale("log")
        _use_plain_ticks(axes, "x")
    axes.margins(x=0.3)
    axes.invert_yaxis()
    omitted = f", for the first {len(shown)} of {len(items)}" if len(shown) < len(items) else ""
    axes.set_xlabel(f"microseconds (share of the limit){omitted}")


def _use_plain_ticks(axes: "Axes", axis_names: str) -> None:
    """Label logarithmic axes with plain numbers. Their default labels need the math parser, which is disabled."""
    for name in axis_names:
        axis = axes.xaxis if name == "x" else axes.yaxis
        axis.set_major_formatter("{x:g}")
        axis.set_minor_formatter("")
