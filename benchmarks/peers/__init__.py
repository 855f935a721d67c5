"""The peer libraries. Each runs in a separate process, because their thread pools and shared libraries conflict.

The module `<name>_peer` defines two functions:

- `describe_peer(config)` returns the library's version and device, or raises an exception if it cannot run.
- `generate_variants(layer, operands, config)` yields a `Variant` for each way in which it can compute `layer`. The
  fastest correct variant is reported.
"""

import importlib
import multiprocessing
import os
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from multiprocessing.connection import Connection
from types import ModuleType
from typing import Any, Literal

import numpy as np

import clselect as cs
from clselect.testing import sample_operands

from ..timing import BenchmarkConfig
from ..verification import compute_sampled_error

PEERS = ("pytorch", "onnxruntime", "openvino", "numpy", "clblast", "tinygrad")
_MAX_RELATIVE_ERROR = 0.02  # Rounding cannot explain a larger error.

Operands = dict[str, np.ndarray]


@dataclass(frozen=True)
class Variant:
    """One way in which a peer computes a layer."""

    label: str
    compute_output: Callable[[], np.ndarray]
    """Runs the layer once, and returns its output in NCHW."""
    measure_seconds: Callable[[], float]
    omits_epilogue: bool = False
    """Whether the variant omits the bias and the activation."""


class PeerUnavailableError(Exception):
    """A peer cannot run on this device, or failed on a layer."""


class Peer:
    """A handle to a peer's process. The process is suspended between requests, so that its threads cannot busy-wait."""

    def __init__(self, name: str, config: BenchmarkConfig) -> None:
        self.name = name
        context = multiprocessing.get_context("spawn")
        self._connection, child_connection = context.Pipe()
        self._process = context.Process(target=_serve_requests, args=(name, config, child_connection), daemon=True)
        self._process.start()
        child_connection.close()
        try:
            self.description = self._send_request("describe")
        except PeerUnavailableError:
            self.close()
            raise

    def load_layer(self, layer: cs.Layer) -> str | None:
        """Select the fastest correct variant for `layer` and return its label, or None if there is no such variant."""
        return self._send_request(layer)

    def measure_seconds(self) -> float:
        """Return the time of one call of the variant that `load_layer` selected."""
        return self._send_request("time")

    def close(self) -> None:
        self._process.kill()
        self._process.join()

    def _send_request(self, request: cs.Layer | Literal["describe", "time"]) -> Any:
        try:
            with self._resume_process():
                self._connection.send(request)
                response = self._connection.recv()
        except (EOFError, OSError) as error:
            raise PeerUnavailableError("the peer's process terminated") from error
        if isinstance(response, PeerUnavailableError):
            raise response
        return response

    @contextmanager
    def _resume_process(self) -> Iterator[None]:
        os.kill(self._process.pid, signal.SIGCONT)
        yield
        os.kill(self._process.pid, signal.SIGSTOP)
        os.waitid(os.P_PID, self._process.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)  # Wait until all threads stop.


def _serve_requests(name: str, config: BenchmarkConfig, connection: Connection) -> None:
    sys.modules["openvino_telemetry"] = None  # Otherwise importing OpenVINO sends a usage event over the network.
    variant = None
    while True:
        request = connection.recv()
        try:
            module = importlib.import_module(f"{__name__}.{name}_peer")
            if request == "describe":
                response = module.describe_peer(config)
            elif request == "time":
                response = variant.measure_seconds()
            else:
                variant = None  # Release the previous layer's memory first.
                variant = _select_fastest_variant(module, request, config)
                response = None if variant is None else variant.label
        except Exception as error:
            response = PeerUnavailableError(f"{type(error).__name__}: {error}")
        connection.send(response)


def _select_fastest_variant(module: ModuleType, layer: cs.Layer, config: BenchmarkConfig) -> Variant | None:
    operands = sample_operands(layer)
    variants = list(module.generate_variants(layer, operands, config))
    if len(variants) > 1:
        round_count = 4 if config.device_kind == "cpu" else 2
        rounds = [[variant.measure_seconds() for variant in variants] for _ in range(round_count)]
        variants = [variants[index] for index in np.argsort(np.min(rounds, axis=0))]
    for variant in variants:
        computed_layer = layer.replace(bias=False, activation=None) if variant.omits_epilogue else layer
        if compute_sampled_error(computed_layer, operands, variant.compute_output()) < _MAX_RELATIVE_ERROR:
            return variant
    return None
