"""Evaluates a kernel, and optionally a config, that the caller forces."""

from difflib import get_close_matches

from clselect.core.dispatch import Config
from clselect.core.layer import Layer
from clselect.plugin.kernel_registry import Kernel
from clselect.selection.configs import find_config, format_config_literal
from clselect.selection.context import SelectionContext
from clselect.selection.evaluation import MAX_CONFIGS, Evaluation, list_configs
from clselect.selection.ranking import check_eligibility, dispatch_kernel, rank_kernels
from clselect_runtime.errors import NoKernelError, format_unknown_name
from clselect_runtime.escaping import escape_control_characters


def evaluate_forced_kernel(
    layer: Layer, context: SelectionContext, name: str, config: Config = None, parents: tuple[str, ...] = ()
) -> Evaluation:
    """Return the evaluation of the kernel `name`: dispatched with `config` or its default config, or rejected.

    Raises:
        NoKernelError: If `name` is not a kernel of the layer's operator.
        ValueError: If the kernel accepts the layer, and `config` is not one of its configs for it.
    """
    kernel = _get_kernel(layer, context, name)
    if name in parents:
        return Evaluation(kernel, layer, stage="key", reason="a kernel cannot run its own sub-layer")
    evaluation = check_eligibility(kernel, layer, context)
    if not evaluation.is_valid:
        return evaluation
    if config is None:
        return next(rank_kernels(layer, context, name, parents))
    try:
        configs = list_configs(evaluation, context.device, MAX_CONFIGS)
    except Exception as error:
        return evaluation.with_hook_error("configs", error)
    if (match := find_config(config, configs)) is None:
        raise ValueError(escape_control_characters(_describe_invalid_config(name, config, configs), multiline=True))
    return dispatch_kernel(evaluation.with_config(match), layer, context, parents)


def _get_kernel(layer: Layer, context: SelectionContext, name: str) -> Kernel:
    kernels = context.list_kernels(layer.op)
    if kernel := next((each for each in kernels if each.name == name), None):
        return kernel
    raise NoKernelError(format_unknown_name(f"{layer.op} kernel", name, (each.name for each in kernels)))


def _describe_invalid_config(kernel_name: str, config: Config, configs: list[Config]) -> str:
    actual = format_config_literal(config)
    literals = [format_config_literal(each) for each in configs if each is not None]
    if not literals:
        return f"config must be None, because {kernel_name} has no configs for this layer, got {actual}"
    matches = get_close_matches(actual, literals, n=1)
    suggestion = f" Did you mean {matches[0]}?" if matches else ""
    heading = f"config must be a config of {kernel_name} for this layer, got {actual}.{suggestion} Choose from:"
    return "\n  ".join([heading, *literals])
