"""Compares one ONNX model's outputs, kernels and speed with ONNX Runtime on the CPU."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np
import onnxruntime

import clselect as cs

from ..timing import measure_wall_seconds

TOLERANCE = 1e-4
"""The largest accepted difference, relative to the largest magnitude of the same output."""


@dataclass(frozen=True)
class Comparison:
    """The result for one model.

    Attributes:
        error: The largest difference in any output, relative to that output's largest magnitude.
        step_count: The number of layers and copies.
        reference_kernels: The reference kernels that were selected.
        seconds: The wall times of clselect and of ONNX Runtime, if they were measured.
    """

    error: float
    step_count: int
    reference_kernels: frozenset[str]
    seconds: tuple[float, float] | None

    @property
    def is_passing(self) -> bool:
        """Whether the outputs match, with no reference kernel."""
        return self.error <= TOLERANCE and not self.reference_kernels


def compare_model(
    path: Path, inputs: Mapping[str, np.ndarray], device: cs.DeviceInfo, round_count: int = 0
) -> Comparison:
    """Run a model in both libraries, and time `round_count` interleaved rounds on numpy inputs and outputs.

    Raises:
        cs.UnsupportedError: If clselect cannot run the model.
    """
    network = cs.load_onnx(path, device=device)
    outputs = network.run(inputs)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = device.compute_units if device.is_cpu else 0
    options.log_severity_level = 3  # Errors only.
    options.add_session_config_entry("session.force_spinning_stop", "1")  # Spinning would slow down clselect's round.
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    errors = list(map(_compute_error, outputs, session.run(None, inputs)))
    calls = partial(network.run, inputs), partial(session.run, None, inputs)
    times = [[measure_wall_seconds(call) for call in calls] for _ in range(round_count)]
    rows = network.explain().rows
    return Comparison(
        error=float(np.max(errors)),
        step_count=len(rows),
        reference_kernels=frozenset(row.kernel for row in rows if row.kernel.endswith(".reference")),
        seconds=tuple(map(median, zip(*times, strict=True))) if times else None,
    )


def _compute_error(actual: np.ndarray, expected: np.ndarray) -> float:
    if (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
        return np.inf
    return np.abs(actual - expected).max() / np.abs(expected).max()
