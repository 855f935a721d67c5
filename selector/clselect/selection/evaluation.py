"""Evaluates one kernel for one layer: its key, then its `validate` and `priority` hooks."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import islice
from numbers import Real
from typing import Literal, Self, TypeAlias, cast

from clselect.core.dispatch import Config
from clselect.core.key import ParamsKey
from clselect.core.layer import Layer
from clselect.plugin.hookspecs import DEFAULT_PRIORITY
from clselect.plugin.kernel_registry import Kernel
from clselect.selection.schedule import Schedule
from clselect_runtime.device_info import DeviceInfo

Stage: TypeAlias = Literal["key", "validate", "dispatch", "build", "error"]
MAX_CONFIGS = 1000


@dataclass(frozen=True)
class Evaluation:
    """The result of evaluating a kernel for a layer.

    Attributes:
        kernel: The kernel.
        kernel_layer: The layer that its hooks receive, which may be translated to its `reorder` layout.
        priority: Its priority, once `validate` has accepted the layer.
        stage: The stage that rejected it, or None if it is valid.
        reason: The reason for the rejection.
        config: The config of `schedule`.
        schedule: Its schedule, once it has been dispatched.
        hook_error: The exception of the hook that rejected it.
    """

    kernel: Kernel
    kernel_layer: Layer
    priority: float | None = None
    stage: Stage | None = None
    reason: str | None = None
    config: Config = None
    schedule: Schedule | None = None
    hook_error: Exception | None = field(default=None, compare=False)

    @property
    def is_valid(self) -> bool:
        """Whether no stage has rejected the kernel."""
        return self.stage is None

    def with_rejection(self, stage: Stage, reason: str) -> Self:
        """Return a copy that is rejected at `stage`."""
        return replace(self, stage=stage, reason=reason)

    def with_hook_error(self, hook: str, error: Exception) -> Self:
        """Return a copy that is rejected because `hook` raised `error`."""
        return replace(self, stage="error", reason=f"{hook} raised {type(error).__name__}: {error}", hook_error=error)

    def with_config(self, config: Config) -> Self:
        """Return an undispatched copy with another config."""
        return replace(self, config=config, schedule=None)


@lru_cache(maxsize=512)
def check_support(kernel: Kernel, layer: Layer, device: DeviceInfo) -> Evaluation:
    """Return an undispatched evaluation, which has a priority unless the key or `validate` rejects `layer`."""
    key = kernel.key
    if layer.dtype not in key.dtypes or (key.precision == "fast" and layer.precision == "exact"):
        # No reorder could help, so the layer is not translated.
        unmet = key.list_unmet_requirements(layer.required_key, device, ignore_layouts=bool(key.reorder))
        return Evaluation(kernel, layer, stage="key", reason="; ".join(unmet))
    kernel_layer = _translate_layer(layer, key)
    evaluation = Evaluation(kernel, kernel_layer)
    if unmet := key.list_unmet_requirements(kernel_layer.required_key, device):
        return evaluation.with_rejection("key", "; ".join(unmet))

    try:
        reason = kernel.call_hook("validate", layer=kernel_layer, device=device)
    except Exception as error:
        return evaluation.with_hook_error("validate", error)
    if isinstance(reason, str) and reason:
        return evaluation.with_rejection("validate", reason)
    if reason is not None:
        return evaluation.with_rejection("error", f"validate must return a reason or None, got {reason!r}")

    try:
        priority = kernel.call_hook(
            "priority", DEFAULT_PRIORITY, layer=kernel_layer, device=device, reordered=kernel_layer is not layer
        )
    except Exception as error:
        return evaluation.with_hook_error("priority", error)
    if isinstance(priority, bool) or not isinstance(priority, Real) or not math.isfinite(priority):
        return evaluation.with_rejection("error", f"priority must return a finite number, got {priority!r}")
    return replace(evaluation, priority=float(priority))


def list_configs(evaluation: Evaluation, device: DeviceInfo, limit: int | None = None) -> list[Config]:
    """Return up to `limit` configs of a valid kernel, starting with its default, or [None] if it has none."""
    configs = evaluation.kernel.call_hook("configs", (), layer=evaluation.kernel_layer, device=device)
    return list(islice(cast(Iterable[Config], configs), limit)) or [None]


def list_configs_or_default(evaluation: Evaluation, device: DeviceInfo) -> list[Config]:
    """Return a bounded number of configs, or only the evaluation's own if the hook raises."""
    try:
        return list_configs(evaluation, device, MAX_CONFIGS)
    except Exception:
        return [evaluation.config]


def _translate_layer(layer: Layer, key: ParamsKey) -> Layer:
    """Return `layer` with each side that `key` does not support moved to the key's `reorder` layout."""
    required = layer.required_key
    if key.reorder is None or not required.layouts or not required.out_layouts:
        return layer
    (given_layout,), (given_out_layout,) = required.layouts, required.out_layouts
    layout = given_layout if given_layout in key.layouts else key.reorder
    out_layout = given_out_layout if given_out_layout in (key.out_layouts or ()) else layout
    if key.out_layouts and out_layout not in key.out_layouts:
        out_layout = min(key.out_layouts)
    needs_buffers = "images" in required.features and "images" not in key.features
    if needs_buffers or (layout, out_layout) != (given_layout, given_out_layout):
        return _convert_layouts(layer, layout, out_layout)
    return layer


@lru_cache(maxsize=16)  # Several kernels request the same translation.
def _convert_layouts(layer: Layer, layout: str, out_layout: str) -> Layer:
    return layer.with_layouts(layout, out_layout)
