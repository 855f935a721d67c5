"""`tune`: searches a layer's kernels and configs, stores the winner, and reports every attempt."""

import time
import warnings
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from typing import TYPE_CHECKING

from pydantic import JsonValue, SerializeAsAny

from clselect.core import arguments
from clselect.core.layer import Layer
from clselect.core.progress import show_progress
from clselect.core.text import format_microseconds
from clselect.plugin.operator_registry import require_layer
from clselect.selection.configs import format_config, serialize_config
from clselect.selection.context import capture_context
from clselect.selection.report import Report
from clselect.selection.selector import require_decision
from clselect.selection.tuning_digests import compute_candidates_digest, compute_layer_digest, format_device
from clselect.selection.tuning_store import StoreError, StoreWarning, TuningEntry, save_entries
from clselect.tuning.search import Search, Trial
from clselect.tuning.tables import TableRow, format_notes, render_report_table, wrap_lines
from clselect.tuning.workload import Workload
from clselect_runtime.device_info import DeviceInfo
from clselect_runtime.devices import DeviceLike, open_device

if TYPE_CHECKING:
    from clselect_runtime.driver.device import Device

_MAX_PRINTED_SUCCESSES = 8


class Attempt(Report):
    """One kernel and config that `tune` tried.

    Attributes:
        kernel: The kernel's name.
        config: The config, as JSON data.
        seconds: The median device time of one call, or None if it failed.
        fault: The build log, device error or mismatch, if it failed.
    """

    kernel: str
    config: JsonValue = None
    seconds: float | None = None
    fault: str | None = None


class Tuning(Report):
    """The result of `tune`. `str` gives a table, and `model_dump_json` the data.

    Attributes:
        layer: The layer.
        device: The device's name.
        winner: The attempt that was stored.
        untuned: The attempt that the selector chooses without a tuning result.
        attempts: Every attempt, from the fastest to the slowest, followed by those that failed.
        untried: The number of configs that were pruned, exceed a device limit, or did not fit in the budget.
    """

    layer: SerializeAsAny[Layer]
    device: str
    winner: Attempt
    untuned: Attempt
    attempts: tuple[Attempt, ...]
    untried: int

    def __str__(self) -> str:
        rows = [
            TableRow(
                (attempt.kernel, format_microseconds(attempt.seconds)), format_notes(attempt.config, attempt.fault)
            )
            for index, attempt in enumerate(self.attempts)
            if index < _MAX_PRINTED_SUCCESSES or attempt.fault
        ]
        lines = [
            wrap_lines(self.layer, f"on {self.device}: {self.winner.kernel}, {self._describe_speedup()}"),
            "",
            render_report_table(("kernel", "microseconds"), rows),
            f"{len(self.attempts)} measured, {self.untried} skipped",
        ]
        return "\n".join(lines)

    def _describe_speedup(self) -> str:
        if self.winner == self.untuned:
            return "the same as the untuned selection"
        if self.untuned.seconds and self.winner.seconds:
            return f"{self.untuned.seconds / self.winner.seconds:.2f}x the speed of the untuned selection"
        return "replacing the untuned selection"


def tune(layer: Layer, *, device: DeviceLike = None, budget: float = 10, progress: bool | None = None) -> Tuning:
    """Search the kernels and configs of `layer`, and store the winner, which is selected from then on.

    A candidate wins only if its outputs match the reference, and it is faster than the untuned selection by more than
    the timing noise. On KeyboardInterrupt, the best result so far is stored before the exception propagates.

    Args:
        layer: The layer.
        device: The device to tune for.
        budget: The approximate duration of the search, in seconds. The untuned selection is always measured.
        progress: Whether to show a progress bar. By default it is shown if standard error is a terminal.

    Returns:
        The winner and every attempt.

    Raises:
        ValueError: If `budget` is negative or NaN.
        NoKernelError: If no kernel can run the layer, or none computes it correctly.
    """
    budget, layer = parse_duration("budget", budget), require_layer(layer)
    label = f"tuning {layer.op} {layer.primary_input.spec.shape}"
    return search_layer(layer, open_device(device), budget, partial(show_progress, label, enabled=progress))


def parse_duration(name: str, value: float) -> float:
    """Return the argument `name` in seconds, or raise ValueError if it is negative or NaN."""
    seconds = arguments.parse_real(name, value)
    if not seconds >= 0:
        raise ValueError(f"{name} must be 0 seconds or more, got {seconds}")
    return seconds


def search_layer(
    layer: Layer,
    device: "Device",
    budget: float,
    track_progress: Callable[[int], AbstractContextManager[Callable[[], None]]],
) -> Tuning:
    """Tune `layer`. `track_progress` takes the number of trials, and yields the function to call after each."""
    context = capture_context(device.info)
    require_decision(layer, context)
    search = Search(Workload(layer, device), context, time.monotonic() + budget)
    try:
        with track_progress(len(search.queue)) as advance_progress:
            search.run_trials(advance_progress)
        search.remeasure_finalists()
    except KeyboardInterrupt:
        if search.baseline:
            _store_winner(search.choose_winner(), search, layer, context.device)
        raise
    winner = search.choose_winner()
    _store_winner(winner, search, layer, context.device)
    return Tuning(
        layer=layer,
        device=str(context.device),
        winner=_make_attempt(winner),
        untuned=_make_attempt(search.trials[0]),
        attempts=tuple(map(_make_attempt, sorted(search.trials, key=lambda trial: trial.seconds))),
        untried=len(search.queue) - len(search.trials),
    )


def _store_winner(winner: Trial, search: Search, layer: Layer, device: DeviceInfo) -> None:
    """Save the result with each kernel's best time, or warn if the store cannot be written."""
    slowest_first = sorted(search.successful_trials, key=lambda trial: trial.seconds, reverse=True)
    seconds_by_kernel = {trial.evaluation.kernel.name: trial.seconds for trial in [*slowest_first, winner]}
    entry = TuningEntry(
        key=compute_layer_digest(layer, device),
        candidates=compute_candidates_digest([*search.candidates, winner.evaluation], device),
        layer_text=str(layer),
        device=format_device(device),
        kernel=winner.evaluation.kernel.name,
        config=format_config(winner.evaluation.config),
        seconds=tuple(seconds_by_kernel.items()),
    )
    try:
        save_entries([entry])
    except StoreError as error:
        warnings.warn(f"the tuning result is not stored: {error}", StoreWarning, stacklevel=4)


def _make_attempt(trial: Trial) -> Attempt:
    return Attempt(
        kernel=trial.evaluation.kernel.name,
        config=serialize_config(trial.evaluation.config),
        seconds=None if trial.fault else trial.seconds,
        fault=trial.fault,
    )
