"""`clselect check`."""

from dataclasses import asdict
from pathlib import Path

import click

from clselect.cli.options import FILE_TYPE, device_option, json_option
from clselect.cli.output import print_json_items, print_text
from clselect.core.layer import Layer
from clselect.plugin.kernel_registry import KERNEL_REGISTRY, Kernel, kernels
from clselect.plugin.layer_files import load_layers


@click.command("check")
@click.argument("name")
@click.option("--sanitize", is_flag=True, help="Run under Oclgrind, to detect out-of-bounds accesses and data races.")
@click.option("--layers", "layers_path", type=FILE_TYPE, help="A .json file of layers to run as well.")
@click.option("--budget", type=click.IntRange(1), help="The number of runs.")
@click.option("--seed", type=click.IntRange(0), default=0, help="The seed of the layers and the operands.")
@click.option("--timeout", type=float, help="Seconds for one run, after which the kernel fails. The default is 60.")
@device_option
@json_option
def command(
    name: str,
    sanitize: bool,
    layers_path: Path | None,
    budget: int | None,
    seed: int,
    timeout: float | None,
    device: str | None,
    as_json: bool,
) -> int:
    """Check a kernel, or every kernel of a package, against the numpy reference."""
    from clselect.testing import ConformanceError, conformance, oclgrind  # No other command needs this package.

    if sanitize and device:
        raise ValueError("--device does not apply to --sanitize, which runs on Oclgrind")
    if sanitize and timeout is not None:
        raise ValueError("--timeout does not apply to --sanitize, whose timeout follows from --budget")
    checked_kernels = _find_kernels(name)
    layers = _load_layers(layers_path, checked_kernels) if layers_path else []
    outcomes = []
    for kernel in checked_kernels:
        kernel_layers = [layer for layer in layers if layer.op == kernel.key.op]
        try:
            if sanitize:
                run_count = budget or oclgrind.DEFAULT_BUDGET
                report = oclgrind.sanitize_kernel(kernel, layers=kernel_layers, budget=run_count, seed=seed)
            else:
                run_count = budget or conformance.DEFAULT_BUDGET
                report = conformance.check_kernel(
                    kernel,
                    device=device,
                    layers=kernel_layers,
                    budget=run_count,
                    seed=seed,
                    isolate=True,
                    timeout=timeout,
                )
            outcome = {"passed": True, "text": str(report), **asdict(report)}
        except ConformanceError as error:
            outcome = {"passed": False, "text": str(error), "kernel": kernel.name}
        outcomes.append(outcome)
        if not as_json:
            print_text(outcome["text"], to_stderr=not outcome["passed"])
    if as_json:
        print_json_items(outcomes)
    return 0 if all(outcome["passed"] for outcome in outcomes) else 1


def _find_kernels(name: str) -> list[Kernel]:
    """Return the kernels of the third-party package `name`, or else the kernel of that name."""
    package_kernels = [kernel for kernel in kernels() if kernel.third_party and kernel.package.lower() == name.lower()]
    return package_kernels or [KERNEL_REGISTRY.get_item(name)]


def _load_layers(path: Path, checked_kernels: list[Kernel]) -> list[Layer]:
    layers, ops = load_layers(path), {kernel.key.op for kernel in checked_kernels}
    if other_ops := {layer.op for layer in layers} - ops:
        raise ValueError(f"--layers must hold layers of {', '.join(sorted(ops))}, got {', '.join(sorted(other_ops))}")
    return layers
