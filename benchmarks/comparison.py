"""Measures the layers of a suite on clselect and on its peers, in interleaved rounds."""

import argparse
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatch
from statistics import geometric_mean, median
from typing import NamedTuple

import clselect as cs
from clselect.tuning.roofline import RooflineModel
from clselect_runtime.driver.device import Device

from .clselect_runner import PreparedLayer, prepare_layer
from .peers import Peer, PeerUnavailableError
from .report import LayerResult
from .suites import convert_layout, load_layers
from .timing import BenchmarkConfig

# The maximum relative error by precision and data type. Integer outputs must be exact.
_TOLERANCES = {
    "exact": {"float32": 2e-5, "float16": 5e-4, "bfloat16": 4e-3, "float64": 1e-13},
    "fast": {"float32": 1e-3, "float16": 1e-2, "bfloat16": 4e-3, "float64": 1e-13},
}
_CLSELECT = "clselect"


class _Implementation(NamedTuple):
    library: str
    variant: str


@dataclass(frozen=True)
class Comparison:
    """One benchmark run: the command-line options, the device and the running peers."""

    options: argparse.Namespace
    device: Device
    config: BenchmarkConfig
    peers: list[Peer]
    roofline: RooflineModel

    def run_suite(self, suite: str, dtype: str) -> Iterator[LayerResult]:
        """Measure each layer of `suite` that the options select, and yield its result."""
        peer_layers = self._load_layers(suite, self.options.peer_dtype or dtype)
        own_layers = self._load_layers(suite, self.options.own_dtype or dtype)
        tolerance = _TOLERANCES[self.options.precision].get(dtype, 0)
        for name, layer in self._load_layers(suite, dtype).items():
            if not self._is_selected(name, layer):
                continue
            if self.options.padding_mode != "zeros":
                layer = layer.replace(padding_mode=self.options.padding_mode)
            prepared = self._prepare_layouts(layer, self.options.layouts)
            timers = {_Implementation(_CLSELECT, layout): entry.measure_seconds for layout, entry in prepared.items()}
            timers |= self._prepare_baselines(peer_layers[name], own_layers[name])
            if self.options.padding_mode != "zeros":
                timers |= self._prepare_padding_baselines(layer)
            times = _measure_interleaved(timers, self.options.rounds)

            fastest_by_library: dict[str, tuple[float, str]] = {}
            for implementation in sorted(times, key=times.__getitem__):
                fastest_by_library.setdefault(implementation.library, (times[implementation], implementation.variant))
            seconds, layout = fastest_by_library[_CLSELECT]
            fastest = prepared[layout]
            error = max(entry.error for entry in prepared.values())
            yield LayerResult(
                suite=suite,
                dtype=dtype,
                name=name,
                kernel=fastest.kernel,
                layout=layout,
                seconds=seconds,
                layouts={variant: times[_Implementation(_CLSELECT, variant)] for variant in prepared},
                ceiling=self.roofline.analyze_layer(fastest.layer, fastest.kernel, seconds, launch_count=0).efficiency,
                error=error,
                wrong=not error <= tolerance,  # True for NaN too.
                peers={library: fastest_by_library[library] for library, _ in timers if library != _CLSELECT},
            )

    def _load_layers(self, suite: str, dtype: str) -> dict[str, cs.Layer]:
        return dict(load_layers(suite, self.options.batch, dtype, self.options.precision))

    def _is_selected(self, name: str, layer: cs.Layer) -> bool:
        if not fnmatch(name, self.options.only):
            return False
        if self.options.padding_mode != "zeros" and not (isinstance(layer, cs.Conv) and any(map(any, layer.padding))):
            return False
        if self.options.winograd_shaped:
            return isinstance(layer, cs.Conv) and (layer.window, layer.stride, layer.groups) == ((3, 3), (1, 1), 1)
        return True

    def _prepare_layouts(
        self, layer: cs.Layer, layouts: Sequence[str], kernel: str | None = None
    ) -> dict[str, PreparedLayer]:
        if not isinstance(layer, cs.Windowed):
            layouts = [""]  # A GEMM has no layout.
        return {
            layout: prepare_layer(convert_layout(layer, layout), self.device, self.config, self.options.without, kernel)
            for layout in layouts
        }

    def _prepare_baselines(
        self, peer_layer: cs.Layer, own_layer: cs.Layer
    ) -> dict[_Implementation, Callable[[], float]]:
        """Return a timer for each peer that supports the layer, and for clselect in `--own-dtype` if requested."""
        timers = {}
        if self.options.own_dtype:
            for layout, entry in self._prepare_layouts(own_layer, self.config.layouts).items():
                timers[_Implementation(f"own {own_layer.dtype}", layout)] = entry.measure_seconds
        for peer in self.peers:
            try:
                variant = peer.load_layer(peer_layer)
            except PeerUnavailableError as error:
                print(f"{peer.name} failed on {peer_layer}: {error}")
                continue
            if variant is not None:
                timers[_Implementation(peer.name, variant)] = peer.measure_seconds
        return timers

    def _prepare_padding_baselines(self, layer: cs.Layer) -> dict[_Implementation, Callable[[], float]]:
        """Return timers for the layer with zero padding, and with a separate padding pass."""
        baselines = {
            "zero padding": self._prepare_layouts(layer.replace(padding_mode="zeros"), self.options.layouts),
            "padding pass": self._prepare_layouts(layer, self.options.layouts, "conv.padded"),
        }
        return {
            _Implementation(name, layout): entry.measure_seconds
            for name, prepared in baselines.items()
            for layout, entry in prepared.items()
        }


def _measure_interleaved(
    timers: dict[_Implementation, Callable[[], float]], round_count: int
) -> dict[_Implementation, float]:
    """Return each timer's median time in seconds.

    The speed of a shared machine drifts, so each round is first normalized by the geometric mean of its times.
    """
    rounds = [{key: timer() for key, timer in timers.items()} for _ in range(round_count)]
    round_means = [geometric_mean(times.values()) for times in rounds]
    medians = {}
    for key in timers:
        normalized_times = [times[key] / mean for times, mean in zip(rounds, round_means, strict=True)]
        medians[key] = median(round_means) * median(normalized_times)
    return medians
