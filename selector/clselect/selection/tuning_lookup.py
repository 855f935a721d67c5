"""Finds the stored tuning result that applies to a layer, or the reason why none does."""

import os
from typing import NamedTuple

from clselect.core.layer import Layer
from clselect.selection import tuning_store
from clselect.selection.build_failures import BuildFailures
from clselect.selection.configs import format_config
from clselect.selection.context import SelectionContext
from clselect.selection.evaluation import Evaluation, list_configs_or_default
from clselect.selection.plugin_sources import SourceSnapshot, read_plugin_sources
from clselect.selection.ranking import dispatch_kernel, rank_kernels
from clselect.selection.tuning_digests import compute_candidates_digest, compute_layer_digest, format_device
from clselect.selection.tuning_store import TuningEntry

_NO_BUILD_FAILURES = BuildFailures()


class TunedResult(NamedTuple):
    """The dispatched winner of a stored result, and each kernel's best time."""

    evaluation: Evaluation
    seconds_by_kernel: dict[str, float]


def list_candidates(layer: Layer, context: SelectionContext) -> list[Evaluation]:
    """Return each valid kernel with its default config. Build failures are ignored, as other processes lack them."""
    ranked = rank_kernels(layer, context._replace(build_failures=_NO_BUILD_FAILURES))
    return [evaluation for evaluation in ranked if evaluation.is_valid]


def find_tuned_result(layer: Layer, context: SelectionContext) -> TunedResult | None:
    """Return the newest stored result whose winner is still valid, and whose candidates are unchanged."""
    for entry in reversed(_read_entries(layer, context)):
        result = _restore_result(entry, layer, context)
        if isinstance(result, TunedResult):
            return result
    return None


def describe_stale_result(layer: Layer, context: SelectionContext) -> str | None:
    """Return why the newest stored result for `layer` on this model of device does not apply, if there is one."""
    if entries := _read_entries(layer, context):
        result = _restore_result(entries[-1], layer, context)
        return result if isinstance(result, str) else None
    device_text, driver_prefix = format_device(context.device), f"{context.device}, driver "
    for entry in reversed(tuning_store.find_entries_by_layer_text(str(layer))):
        if entry.device == device_text:
            return f"{entry.kernel} won under another release of clselect or description of the device; tune again"
        if entry.device.startswith(driver_prefix):
            stored_driver = entry.device.removeprefix(driver_prefix)
            return f"{entry.kernel} won with driver {stored_driver}, and the driver is now {context.device.driver}"
    return None


def read_tuned_sources(layer: Layer, context: SelectionContext) -> SourceSnapshot:
    """Return the plugin sources that decide whether a stored result applies to `layer`, if it has any result."""
    if not _read_entries(layer, context):
        return {}
    return read_plugin_sources(evaluation.schedule for evaluation in list_candidates(layer, context))


def _read_entries(layer: Layer, context: SelectionContext) -> list[TuningEntry]:
    # This avoids computing the digest. Path.exists would raise for a directory that the user may not search.
    if not os.path.exists(tuning_store.get_store_path()):
        return []
    return tuning_store.find_entries_by_key(compute_layer_digest(layer, context.device))


def _restore_result(entry: TuningEntry, layer: Layer, context: SelectionContext) -> TunedResult | str:
    """Return the result of `entry`, or the reason why it is stale."""
    candidates = list_candidates(layer, context)
    winner = next((evaluation for evaluation in candidates if evaluation.kernel.name == entry.kernel), None)
    if winner is None:
        return f"its winner {entry.kernel} is not a valid kernel now"
    configs = [each for each in list_configs_or_default(winner, context.device) if format_config(each) == entry.config]
    if not configs:
        return f"its winner {entry.kernel} no longer has the config {entry.config}"
    winner = dispatch_kernel(winner.with_config(configs[0]), layer, context)
    if not winner.is_valid:
        return f"its winner {entry.kernel} {winner.reason}"
    if context.find_build_failure(winner.kernel, layer):
        return f"its winner {entry.kernel} failed to build"
    if entry.candidates != compute_candidates_digest([*candidates, winner], context.device):
        return f"the set of valid kernels, or the source or dispatch data of one, has changed since {entry.kernel} won"
    return TunedResult(winner, dict(entry.seconds))
