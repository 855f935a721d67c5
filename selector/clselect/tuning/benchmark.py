"""`bench`: measures the kernels of a layer against the device's limits."""

from collections.abc import Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from statistics import median

from clselect.core.layer import Layer
from clselect.plugin.operator_registry import require_layer
from clselect.selection.configs import format_config, serialize_config
from clselect.selection.context import SelectionContext, capture_context
from clselect.selection.evaluation import Evaluation, list_configs_or_default
from clselect.selection.ranking import dispatch_kernel, rank_kernels
from clselect.selection.selector import require_decision
from clselect.tuning.bench_report import Bench, Measurement
from clselect.tuning.device_limits import measure_device_limits
from clselect.tuning.launch_profile import measure_launches
from clselect.tuning.roofline import RooflineModel
from clselect.tuning.workload import Workload
from clselect_runtime.devices import DeviceLike, open_device
from clselect_runtime.errors import BuildError, NoKernelError, format_unknown_name


def bench(
    layer: Layer,
    *,
    device: DeviceLike = None,
    seed: int = 0,
    kernels: str | Iterable[str] | None = None,
    all_configs: bool = False,
) -> Bench:
    """Time and verify the valid kernels of `layer`, and relate each to the device's limits. No tuning is stored.

    Args:
        layer: The layer.
        device: The device to run on.
        seed: The seed of the random operands.
        kernels: Names or shell patterns of the kernels to measure. The default is all of them.
        all_configs: Whether to measure every config that fits the device. Otherwise the selected kernel runs with its
            selected config, and the others with their defaults.

    Returns:
        A measurement for each kernel and config.

    Raises:
        NoKernelError: If no kernel, or none of `kernels`, can run the layer.
        ValueError: If an entry of `kernels` matches no registered kernel.
    """
    layer, live_device = require_layer(layer), open_device(device)
    context = capture_context(live_device.info)
    patterns = parse_kernel_patterns(kernels, context)
    require_decision(layer, context)
    evaluations = list_matching_kernels(layer, context, patterns)
    if not any(evaluation.is_valid for evaluation in evaluations):
        reasons = [f"\n{evaluation.kernel.name}: {evaluation.reason}" for evaluation in evaluations]
        raise NoKernelError(f"no kernel of {layer.op} that matches {patterns} can run this layer{''.join(reasons)}")
    return measure_kernels(Workload(layer, live_device, seed), evaluations, context, all_configs)


def parse_kernel_patterns(kernels: str | Iterable[str] | None, context: SelectionContext) -> list[str]:
    """Return the argument `kernels` as a list of patterns, each of which matches a registered kernel."""
    if kernels is None:
        return ["*"]
    patterns = list(kernels) if isinstance(kernels, Iterable) and not isinstance(kernels, str) else [kernels]
    if not patterns:
        raise ValueError("kernels must have at least one name or pattern, got none")
    for pattern in patterns:
        if not isinstance(pattern, str):
            raise TypeError(f"kernels must be names or patterns of kernels, got {pattern!r}")
        if not any(matches_any_pattern(name, [pattern]) for name in context.kernels.items):
            raise ValueError(format_unknown_name("kernel", pattern, context.kernels.items))
    return patterns


def matches_any_pattern(name: str, patterns: Sequence[str]) -> bool:
    """Return whether `name` equals or matches one of the shell `patterns`."""
    return any(name == pattern or fnmatchcase(name, pattern) for pattern in patterns)


def list_matching_kernels(layer: Layer, context: SelectionContext, patterns: Sequence[str]) -> list[Evaluation]:
    """Return the evaluation of each kernel of the layer's operator that matches `patterns`, valid or not."""
    return [each for each in rank_kernels(layer, context) if matches_any_pattern(each.kernel.name, patterns)]


def measure_kernels(
    workload: Workload, evaluations: Iterable[Evaluation], context: SelectionContext, all_configs: bool
) -> Bench:
    """Measure those of `evaluations` that are valid. The selected kernel gets its selected config."""
    layer, device = workload.layer, workload.device
    selected = require_decision(layer, context).evaluation
    variants = [selected if each.kernel is selected.kernel else each for each in evaluations if each.is_valid]
    if all_configs:
        variants = [variant for each in variants for variant in _dispatch_configs(each, layer, context)]
    schedules = [variant.schedule for variant in variants if variant.schedule]
    device.programs.precompile([launch for schedule in schedules for launch in schedule.get_buildable_launches()])
    model = RooflineModel(device.info, measure_device_limits(device))
    results = [_measure_kernel(workload, variant, model, is_selected=variant is selected) for variant in variants]
    results.sort(key=lambda result: (result.fault is not None, result.seconds or 0))
    return Bench(layer=layer, device=str(context.device), limits=model.limits, results=tuple(results))


def _dispatch_configs(evaluation: Evaluation, layer: Layer, context: SelectionContext) -> Iterator[Evaluation]:
    """Yield `evaluation`, and then its kernel with each other config that fits the device."""
    yield evaluation
    configs = {format_config(config): config for config in list_configs_or_default(evaluation, context.device)}
    configs.pop(format_config(evaluation.config), None)
    for config in configs.values():
        if (variant := dispatch_kernel(evaluation.with_config(config), layer, context)).is_valid:
            yield variant


def _measure_kernel(workload: Workload, evaluation: Evaluation, model: RooflineModel, is_selected: bool) -> Measurement:
    assert evaluation.schedule is not None
    kernel, config = evaluation.kernel.name, serialize_config(evaluation.config)
    result = Measurement(kernel=kernel, priority=evaluation.priority, config=config, selected=is_selected)
    try:
        plan = workload.build_plan(evaluation)
    except BuildError as error:
        return result.model_copy(update={"fault": str(error)})
    relative_error, mismatch = workload.verify_plan(plan)
    seconds = median(workload.measure_plan(plan))
    launches = measure_launches(workload, plan, evaluation.schedule, model, seconds)
    roofline = model.analyze_layer(workload.layer, kernel, seconds, len(launches))
    measured = {"seconds": seconds, "error": relative_error, "roofline": roofline, "launches": launches}
    return result.model_copy(update={**measured, "fault": mismatch})
