"""`sanitize_kernel`: a check under Oclgrind, which detects out-of-bounds accesses and data races.

Oclgrind reads its settings when it is loaded, and may crash, so it runs in a child process. Its findings do not change
the exit status, so its log is read after each case.
"""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path
from random import Random
from typing import TYPE_CHECKING, NamedTuple
from unittest import mock

import cloudpickle

from clselect.core.layer import Layer
from clselect.core.operator import Operator
from clselect.plugin.kernel_registry import load_kernel
from clselect.plugin.operator_registry import get_operator, register_operator, require_layer
from clselect.selection.context import capture_context
from clselect.selection.evaluation import check_support
from clselect.testing.conformance import Conformance, resolve_kernel, summarize_cases
from clselect.testing.coverage import Case, CoverageSearch, estimate_cost
from clselect.testing.failure import ConformanceError, make_conformance_error
from clselect.testing.runner import run_cases
from clselect_runtime.devices import devices, open_device
from clselect_runtime.errors import DeviceError, Error
from clselect_runtime.subprocess_environment import make_child_environment

if TYPE_CHECKING:
    from clselect_runtime.driver.device import Device

DEFAULT_BUDGET = 40
_PLATFORM = "Oclgrind"
_MAX_LAYER_COST = 40_000  # Oclgrind interprets a few million instructions per second.
_TIMEOUT_SECONDS_PER_CASE = 30
_MAX_LOG_LENGTH = 2000
_SIMULATED_FEATURES = frozenset({"fp64"})  # Images are excluded: Oclgrind writes image buffers at wrong offsets.
_GPU_PROPERTIES: dict[str, object] = {"features": _SIMULATED_FEATURES}
_CPU_PROPERTIES = _GPU_PROPERTIES | {"kind": "cpu", "vector_width": 8, "architecture": "avx2", "compute_units": 2}
_BUILD_OPTIONS = "OCLGRIND_BUILD_OPTIONS"
_OCLGRIND_SETTINGS = {
    "OCLGRIND_DATA_RACES": "1",
    "OCLGRIND_MAX_ERRORS": "3",
    # Oclgrind cannot run the intrinsics that `restrict` produces in inlined functions.
    _BUILD_OPTIONS: "-Drestrict=",
}


class _Request(NamedTuple):
    """The arguments of the child process. It needs `operator`, which may not come from an entry point."""

    plugin: object
    operator: Operator
    layers: list[Layer]
    budget: int
    seed: int


def sanitize_kernel(
    kernel: object, *, layers: Iterable[Layer] = (), budget: int = DEFAULT_BUDGET, seed: int = 0
) -> Conformance:
    """Run a portable kernel on small layers under Oclgrind, on a simulated GPU and on a simulated CPU.

    Args:
        kernel: A kernel plugin, or the name of a registered one. It is pickled for a child process.
        layers: Small layers to run before the generated ones. An operator without `generate_layer` needs them.
        budget: The maximum number of runs on each simulated device. It is raised to the number of `layers`.
        seed: The seed of the layers and the operands.

    Returns:
        The counts of what ran.

    Raises:
        ConformanceError: If Oclgrind reports an error, crashes or times out, or a result is wrong.
        DeviceError: If Oclgrind is not installed, or lacks a device feature that the kernel needs.
    """
    resolved = resolve_kernel(kernel)
    if missing_features := sorted(set(resolved.key.device_features) - _SIMULATED_FEATURES):
        raise DeviceError(f"{resolved.name} needs {', '.join(missing_features)}, which Oclgrind does not simulate")
    given_layers = list(map(require_layer, layers))
    budget = max(budget, len(given_layers))
    request = _Request(resolved.plugin, get_operator(resolved.key.op), given_layers, budget, seed)
    response = _run_child_process(request, resolved.name)
    if isinstance(response, Error):
        raise response
    return response


def _run_child_process(request: _Request, kernel_name: str) -> Conformance | Error:
    timeout = _TIMEOUT_SECONDS_PER_CASE * (request.budget + 2)
    with tempfile.TemporaryDirectory() as directory:
        request_path, response_path, log_path = (Path(directory, name) for name in ("request", "response", "log"))
        request_path.write_bytes(cloudpickle.dumps(request))  # pickle rejects lambdas, which operators often have.
        code = f"from {__name__} import serve_request; serve_request()"
        try:
            process = subprocess.run(
                [sys.executable, "-c", code, request_path, response_path, log_path],
                env=make_child_environment(OCLGRIND_LOG=str(log_path), **_OCLGRIND_SETTINGS),
                capture_output=True,
                text=True,
                errors="replace",
                timeout=timeout,
                check=False,
            )
        except subprocess.TimeoutExpired:
            raise ConformanceError(f"{kernel_name} did not finish under Oclgrind in {timeout} s") from None
        if process.returncode:
            raise ConformanceError(
                f"the check of {kernel_name} under Oclgrind exited with status {process.returncode}:\n"
                f"{process.stderr[-_MAX_LOG_LENGTH:]}"
            )
        response: Conformance | Error = cloudpickle.loads(response_path.read_bytes())
    return response


def serve_request() -> None:
    """Run the check in the child process. The command line has the paths of the request, the response and the log."""
    request_path, response_path, log_path = map(Path, sys.argv[1:])
    response: Conformance | Error
    try:
        response = _run_request(cloudpickle.loads(request_path.read_bytes()), log_path)
    except Error as error:
        response = error
    response_path.write_bytes(cloudpickle.dumps(response))


def _run_request(request: _Request, log_path: Path) -> Conformance:
    if not any(device.platform == _PLATFORM for device in devices()):
        raise DeviceError("Oclgrind is not installed as an OpenCL platform: install clselect with the extra 'sanitize'")
    register_operator(request.operator)
    kernel, simulator = load_kernel(request.plugin), open_device(_PLATFORM.lower())
    passed_cases: list[Case] = []
    rejections = {}
    for properties in (_GPU_PROPERTIES, _CPU_PROPERTIES):
        device = simulator.with_info(simulator.info.model_copy(update=properties))
        # A kernel may accept a layer on only one kind of device.
        rejections = {layer: check_support(kernel, layer, device.info).reason for layer in request.layers}
        layers = [layer for layer in request.layers if rejections[layer] is None]
        if request.layers and not layers and request.operator.generate_layer is None:
            continue
        search = CoverageSearch(kernel, capture_context(device.info), Random(request.seed), _MAX_LAYER_COST)
        cases = search.list_cases(layers, request.budget)[: request.budget]
        for case in sorted(cases, key=lambda case: estimate_cost(case.layer)):
            _run_logged_case(case, device, request.seed, log_path)
            passed_cases.append(case)
    for layer in request.layers:
        if not any(case.layer == layer for case in passed_cases):
            raise ConformanceError(f"{kernel.name} rejects {layer}: {rejections[layer]}", layer)
    if not passed_cases:
        raise ConformanceError(f"{kernel.name} accepts no layer that is small enough for Oclgrind")
    return summarize_cases(kernel, _PLATFORM, passed_cases)


def _run_logged_case(case: Case, device: "Device", seed: int, log_path: Path) -> None:
    try:
        run_cases([case], device, seed, repeats_calls=False)
    except ConformanceError as error:
        if "INVALID_KERNEL_NAME" not in str(error):
            raise
        # Oclgrind cannot load some of its own optimizer's output, such as 128-bit constants.
        options = f"{_OCLGRIND_SETTINGS[_BUILD_OPTIONS]} -cl-opt-disable"
        with mock.patch.dict(os.environ, {_BUILD_OPTIONS: options}):
            run_cases([case], device.with_info(device.info), seed, repeats_calls=False)
    finally:  # Oclgrind's report replaces a mismatch, because it locates the cause.
        if log_path.exists() and (log := log_path.read_text(errors="replace").strip()):
            raise make_conformance_error(case.layer, case.evaluation, f"Oclgrind reports:\n{log[:_MAX_LOG_LENGTH]}")
