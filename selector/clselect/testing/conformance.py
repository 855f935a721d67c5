"""`check_kernel`: compares a kernel with the numpy reference, on layers that are generated from its key."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import partial
from random import Random

from clselect.core import arguments
from clselect.core.layer import Layer
from clselect.core.text import format_count
from clselect.plugin.kernel_registry import KERNEL_REGISTRY, Kernel, load_kernel
from clselect.plugin.operator_registry import require_layer
from clselect.selection.context import capture_context
from clselect.testing.coverage import Case, CoverageSearch, estimate_cost
from clselect.testing.failure import ConformanceError
from clselect.testing.isolation import find_first_failure_in_child
from clselect.testing.runner import check_cases, run_cases
from clselect_runtime.devices import DeviceLike, open_device

DEFAULT_BUDGET = 150
DEFAULT_TIMEOUT_SECONDS = 60


@dataclass(frozen=True)
class Conformance:
    """The summary of a check that passed.

    Attributes:
        kernel: The kernel's name.
        device: The device's name.
        layers: The number of distinct layers.
        configs: The number of distinct configs.
        runs: The number of pairs of a layer and a config.
    """

    kernel: str
    device: str
    layers: int
    configs: int
    runs: int

    def __str__(self) -> str:
        coverage = f"{format_count(self.layers, 'layer')} and {format_count(self.configs, 'config')}"
        counts = f"{format_count(self.runs, 'run')}, of {coverage}"
        return f"{self.kernel} passed on {self.device}: {counts}"


def check_kernel(
    kernel: object,
    *,
    device: DeviceLike = None,
    layers: Iterable[Layer] = (),
    budget: int = DEFAULT_BUDGET,
    seed: int = 0,
    draw: bool = True,
    isolate: bool | None = None,
    timeout: float | None = None,
) -> Conformance:
    """Check that a kernel computes the reference's results for everything that its key declares.

    Every check covers each trait of the key, one layer of several tiles, `layers`, and each config of those once.
    Outputs and scratch memory are filled with NaN and surrounded by guard zones. Each run is repeated, which must give
    the same bits, and then again with non-finite inputs.

    Args:
        kernel: A kernel plugin, which need not be registered, or the name of a registered one.
        device: The device to run on.
        layers: Further layers, which the kernel must accept. They run with every config.
        budget: The number of runs to aim for. What coverage leaves of it goes to each feature in isolation, to random
            layers, and to further pairs of a layer and a config.
        seed: The seed of the layers and the operands.
        draw: Whether to generate layers. Without it, or if the operator has no `generate_layer`, only `layers` run.
        isolate: Whether to launch in a child process, so that a crash or a hang is reported with its layer and config.
            By default, only a built-in kernel without a `timeout` runs in this process. Hooks always do.
        timeout: The seconds that one run in the child process may take to build and execute. The default is 60.

    Returns:
        The counts of what ran.

    Raises:
        ConformanceError: If a run fails, crashes or times out, with the smallest failing layer. Also if a hook raises,
            or a trait or a config never ran.
        PluginError: If the kernel is malformed.
        ValueError: If no kernel has that name, or `timeout` is not positive or is given with `isolate=False`.
    """
    if timeout is not None and not arguments.parse_real("timeout", timeout) > 0:
        raise ValueError(f"timeout must be more than 0 seconds, got {timeout}")
    if timeout is not None and isolate is False:
        raise ValueError(f"timeout needs a child process, got timeout={timeout} with isolate=False")
    resolved, live_device = resolve_kernel(kernel), open_device(device)
    context = capture_context(live_device.info)
    if missing_features := sorted(resolved.key.find_missing_capabilities(context.device)):
        raise ConformanceError(
            f"{resolved.name} needs a device with {', '.join(missing_features)}, which {context.device} lacks"
        )
    search = CoverageSearch(resolved, context, Random(seed))
    cases = search.list_cases(list(map(require_layer, layers)), budget, generates_layers=draw)
    cases.sort(key=lambda case: (estimate_cost(case.layer), str(case.layer)))
    if isolate is None:
        isolate = timeout is not None or not resolved.is_builtin
    if isolate and cases:
        timeout = timeout or DEFAULT_TIMEOUT_SECONDS
        check_cases(cases, partial(find_first_failure_in_child, device=context.device, seed=seed, timeout=timeout))
    else:
        run_cases(cases, live_device, seed)
    if search.uncovered:
        message = (
            f"{resolved.name} declares what never ran, because it accepted no generated layer with it: "
            f"{', '.join(search.uncovered)}. Remove that from the kernel, or pass layers= that it accepts"
        )
        if search.last_rejection:
            message += f". Its last rejection: {search.last_rejection}"
        raise ConformanceError(message)
    return summarize_cases(resolved, str(context.device), cases)


def resolve_kernel(kernel: object) -> Kernel:
    """Return the Kernel for a name, a plugin object or a Kernel."""
    if isinstance(kernel, str):
        return KERNEL_REGISTRY.get_item(kernel)
    return kernel if isinstance(kernel, Kernel) else load_kernel(kernel)


def summarize_cases(kernel: Kernel, device_name: str, cases: Collection[Case]) -> Conformance:
    """Return the summary of a check in which all of `cases` passed."""
    layers = {case.layer for case in cases}
    configs = {repr(case.evaluation.config) for case in cases}
    return Conformance(kernel.name, device_name, layers=len(layers), configs=len(configs), runs=len(cases))
