"""`tune_layers`: tunes several layers within a total time limit, starting with the slowest."""

import math
import time
from collections.abc import Callable, Iterable
from contextlib import nullcontext, suppress
from statistics import median
from typing import TYPE_CHECKING

from pydantic import SerializeAsAny, computed_field

from clselect.core.layer import Layer
from clselect.core.progress import show_time_estimate
from clselect.core.text import format_microseconds
from clselect.selection.context import capture_context
from clselect.selection.report import Report
from clselect.selection.selector import require_decision
from clselect.tuning.named_layers import NamedLayers, format_names, group_layers
from clselect.tuning.tables import TableRow, render_report_table, wrap_lines
from clselect.tuning.tuner import Tuning, parse_duration, search_layer
from clselect.tuning.workload import Workload
from clselect_runtime.devices import DeviceLike, open_device
from clselect_runtime.errors import BuildError

if TYPE_CHECKING:
    from clselect_runtime.driver.device import Device

_MAX_RANKING_FRACTION = 0.5
"""The part of the time limit after which the remaining layers are ranked last, without being measured."""
_MIN_BUDGET_SECONDS = 3
"""A shorter search compiles too few configs to find a better one."""
_RANKING_ROUND_COUNT = 3


class LayerTuning(Report):
    """One distinct layer of a TuningSummary.

    Attributes:
        names: The names of the layer's occurrences.
        layer: The layer.
        seconds_before: The time of one call of the untuned selection or, for a layer that was not tuned, of the
            current one. None if it was not measured, or failed.
        seconds_after: The time of one call of the winner, or `seconds_before` if the layer was not tuned.
        tuning: The result of the search, or None if the time limit came first.
    """

    names: tuple[str, ...]
    layer: SerializeAsAny[Layer]
    seconds_before: float | None
    seconds_after: float | None
    tuning: Tuning | None


class TuningSummary(Report):
    """The result of `tune_layers` and `Network.tune`. `str` gives a table, and `model_dump_json` the data.

    Attributes:
        device: The device's name.
        layers: The distinct layers in the order of tuning, which is by the total time of their occurrences.
        elapsed_seconds: The duration of the tuning.
    """

    device: str
    layers: tuple[LayerTuning, ...]
    elapsed_seconds: float

    @computed_field  # type: ignore[prop-decorator]
    @property
    def seconds_before(self) -> float:
        """The total time of every occurrence of the measured layers, before tuning."""
        return sum(len(each.names) * (each.seconds_before or 0) for each in self.layers)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def seconds_after(self) -> float:
        """The same total after tuning."""
        return sum(len(each.names) * (each.seconds_after or 0) for each in self.layers if each.seconds_before)

    def __str__(self) -> str:
        tuned = [(each, each.tuning) for each in self.layers if each.tuning]
        changed = [(each, tuning) for each, tuning in tuned if tuning.winner != tuning.untuned]
        lines = [
            f"On {self.device}",
            f"Tuned {len(tuned)} of {len(self.layers)} distinct layers in {self.elapsed_seconds:.0f} s",
            f"{len(changed)} changed, {len(tuned) - len(changed)} kept the untuned selection",
        ]
        if untuned_count := len(self.layers) - len(tuned):
            lines[-1] += f", {untuned_count} not reached within the time limit"
        if self.seconds_after:
            measured_count = sum(len(each.names) for each in self.layers if each.seconds_before)
            lines.append(
                f"Total of {measured_count} measured layers: {self.seconds_before * 1e3:.3f} ms before, "
                f"{self.seconds_after * 1e3:.3f} ms after, {self.seconds_before / self.seconds_after:.2f}x"
            )
        failures = [attempt for _, tuning in tuned for attempt in tuning.attempts if attempt.fault]
        if failures:
            kernels = ", ".join(sorted({attempt.kernel for attempt in failures}))
            lines.append(f"{len(failures)} attempts failed, of {kernels}. The JSON data has each fault")
        if not changed:
            return wrap_lines(*lines)
        headings = ("layer", "winner", "microseconds before", "after", "speedup")
        table = render_report_table(headings, [_format_row(*each) for each in changed], name_column_count=2)
        return f"{table}\n\n{wrap_lines(*lines)}"


def tune_layers(
    layers: NamedLayers,
    *,
    device: DeviceLike = None,
    budget: float = 10,
    time_limit: float | None = None,
    progress: bool | None = None,
) -> TuningSummary:
    """Tune each distinct layer as `tune` does, starting with the one whose occurrences take the most time.

    Args:
        layers: A list of layers, or a dict of them by name.
        device: The device to tune for.
        budget: The maximum duration of one layer's search, in seconds.
        time_limit: The approximate total duration, in seconds, which is shared in proportion to the layers' times.
            Layers that it does not reach stay as they are. None tunes every layer.
        progress: Whether to show a progress bar. By default it is shown if standard error is a terminal.

    Returns:
        Each layer's time before and after.

    Raises:
        ValueError: If `budget` or `time_limit` is negative or NaN.
        NoKernelError: If no kernel can run a layer, or none computes it correctly. Earlier results stay stored.
    """
    budget = parse_duration("budget", budget)
    time_limit = math.inf if time_limit is None else parse_duration("time_limit", time_limit)
    names_by_layer, live_device = group_layers(layers), open_device(device)
    start = time.monotonic()
    with show_time_estimate(progress) as update_progress:
        session = _Session(names_by_layer, live_device, budget, start + time_limit, update_progress)
        session.measure_layers(start + _MAX_RANKING_FRACTION * time_limit)
        results = session.search_layers()
    return TuningSummary(device=str(live_device.info), layers=results, elapsed_seconds=time.monotonic() - start)


def allocate_budget(weights: Iterable[float], remaining_seconds: float, max_budget: float) -> float:
    """Return the search time for the first of `weights`, which are the total times of the layers that remain."""
    weight, *other_weights = weights
    share = remaining_seconds * (weight / (weight + sum(other_weights))) if weight else max_budget
    return min(max(share, _MIN_BUDGET_SECONDS), max_budget, remaining_seconds)


class _Session:
    """The state of one call of `tune_layers`. Deadlines are values of `time.monotonic`."""

    def __init__(
        self,
        names_by_layer: dict[Layer, tuple[str, ...]],
        device: "Device",
        budget: float,
        deadline: float,
        update_progress: Callable[[str, float], None],
    ) -> None:
        self._names_by_layer, self._device = names_by_layer, device
        self._budget, self._deadline, self._update_progress = budget, deadline, update_progress
        self._seconds_by_layer: dict[Layer, float] = {}
        self._search_durations: list[float] = []

    def measure_layers(self, deadline: float) -> None:
        """Time each layer's current selection until `deadline`, starting with the one that has the most operations."""
        context = capture_context(self._device.info)
        layers = sorted(
            self._names_by_layer, key=lambda layer: -layer.operation_count * len(self._names_by_layer[layer])
        )
        for index, layer in enumerate(layers):
            if time.monotonic() >= deadline:
                return
            self._show_progress(f"timing {index + 1}/{len(layers)}", layer, time.monotonic())
            evaluation, workload = require_decision(layer, context).evaluation, Workload(layer, self._device)
            with suppress(BuildError):  # The search reports it, and tries the other kernels.
                round_seconds = workload.measure_plan(workload.build_plan(evaluation), _RANKING_ROUND_COUNT)
                self._seconds_by_layer[layer] = median(round_seconds)

    def search_layers(self) -> tuple[LayerTuning, ...]:
        """Tune the layers from the slowest until the deadline, and return a result for every layer."""
        layers = sorted(self._names_by_layer, key=self._get_weight, reverse=True)
        results = []
        for index, layer in enumerate(layers):
            tuning = None
            before = after = self._seconds_by_layer.get(layer)
            if (remaining_seconds := self._deadline - time.monotonic()) > 0:
                budget = allocate_budget(map(self._get_weight, layers[index:]), remaining_seconds, self._budget)
                tuning = self._search_layer(layer, budget, f"tuning {index + 1}/{len(layers)}")
                before, after = tuning.untuned.seconds, tuning.winner.seconds
            names = self._names_by_layer[layer]
            results.append(
                LayerTuning(names=names, layer=layer, seconds_before=before, seconds_after=after, tuning=tuning)
            )
        return tuple(results)

    def _get_weight(self, layer: Layer) -> float:
        return len(self._names_by_layer[layer]) * self._seconds_by_layer.get(layer, 0)

    def _search_layer(self, layer: Layer, budget: float, stage: str) -> Tuning:
        start = time.monotonic()

        def show_progress() -> None:
            self._show_progress(stage, layer, start)

        show_progress()
        tuning = search_layer(layer, self._device, budget, lambda trial_count: nullcontext(show_progress))
        self._search_durations.append(time.monotonic() - start)
        return tuning

    def _show_progress(self, stage: str, layer: Layer, search_start: float) -> None:
        """Update the bar, assuming that each remaining search takes the mean time of the finished ones."""
        durations, now = self._search_durations, time.monotonic()
        mean_seconds = sum(durations) / len(durations) if durations else self._budget
        end = min(search_start + mean_seconds * (len(self._names_by_layer) - len(durations)), self._deadline)
        self._update_progress(f"{stage} {self._names_by_layer[layer][0]}", max(end - now, 0))


def _format_row(result: LayerTuning, tuning: Tuning) -> TableRow:
    before, after = result.seconds_before, result.seconds_after
    speedup = f"{before / after:.2f}x" if before and after else ""
    times = format_microseconds(before) or "failed", format_microseconds(after)
    return TableRow((format_names(result.names), tuning.winner.kernel, *times, speedup))
