"""Benchmark `correlate` against OpenCV and SciPy: wall time of the functions on numpy arrays, with outputs verified.

Rounds are interleaved, and each time is the median over the rounds. A ratio above 1 means that clselect is faster.
"""

import argparse
import sys
from collections.abc import Callable, Iterator
from functools import partial
from statistics import geometric_mean, median
from typing import NamedTuple

import cv2
import numpy as np
import scipy.signal

import clselect as cs

from .timing import measure_wall_seconds

_IMAGE_SIZES = ((600, 800), (1080, 1920))
_IMAGE_TYPES = {"uint8": (3,), "float32": (), "float64": ()}  # The trailing axes for each type.
_WINDOW_SIZES = (3, 5, 7, 11, 15, 21, 31)
_SIGNAL_LENGTH = 1_000_000
_SIGNAL_TYPES = ("float32", "float64")
_TAP_COUNTS = (64, 256, 1024, 4096, 16384)
_MAX_DIFFERENCES = {"uint8": 1, "float32": 1e-3, "float64": 1e-10}  # For values of up to 255.


class Case(NamedTuple):
    """One comparison. Cases of one `group` are averaged."""

    group: str
    layer: cs.Correlate
    run_own: Callable[[], np.ndarray]
    run_peer: Callable[[], np.ndarray]


def make_case(
    group: str, x: np.ndarray, weights: np.ndarray, peer: Callable[..., np.ndarray], **options: object
) -> Case:
    """Return the comparison of `correlate` with `peer(x, weights)`."""
    layer = cs.Correlate(input=x.shape, weights=weights.shape, dtype=x.dtype, **options)
    return Case(group, layer, partial(cs.correlate, x, weights, **options), partial(peer, x, weights))


def filter_with_opencv(image: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return cv2.filter2D(image, -1, weights, borderType=cv2.BORDER_REFLECT)


def filter_with_scipy(signal: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return scipy.signal.oaconvolve(signal, weights[::-1], mode="same")


def generate_image_cases(precision: str) -> Iterator[Case]:
    random = np.random.default_rng(0)
    for dtype, channel_shape in _IMAGE_TYPES.items():
        for size in _IMAGE_SIZES:
            image = random.uniform(0, 255, (*size, *channel_shape)).astype(dtype)
            for window in _WINDOW_SIZES:
                weights = random.random((window, window), np.float64 if dtype == "float64" else np.float32)
                weights /= weights.sum()
                yield make_case(dtype, image, weights, filter_with_opencv, axes=(0, 1), precision=precision)


def generate_signal_cases(precision: str) -> Iterator[Case]:
    random = np.random.default_rng(0)
    for dtype in _SIGNAL_TYPES:
        signal = random.standard_normal(_SIGNAL_LENGTH).astype(dtype)
        for tap_count in _TAP_COUNTS:
            weights = (random.standard_normal(tap_count) / tap_count**0.5).astype(dtype)
            yield make_case(dtype, signal, weights, filter_with_scipy, mode="constant", precision=precision)


_SUITES = {"images": generate_image_cases, "signals": generate_signal_cases}


def main() -> int:
    """Run a suite, and return the exit status: 1 if an output differs from the peer's."""
    parser = argparse.ArgumentParser("python -m benchmarks.filters", description=__doc__)
    parser.add_argument("suite", choices=_SUITES, help="images against cv2.filter2D, or signals against oaconvolve")
    parser.add_argument("--precision", default="exact", choices=["exact", "fast"])
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    device = cs.device_info()
    cv2.setNumThreads(device.compute_units)
    print(f"clselect on {device}; OpenCV {cv2.__version__}, SciPy {scipy.__version__}; times in milliseconds")

    ratios: dict[str, list[float]] = {}
    has_failures = False
    for case in _SUITES[options.suite](options.precision):
        layer = case.layer
        difference = np.abs(case.run_own().astype(np.float64) - case.run_peer()).max()
        is_correct = difference <= _MAX_DIFFERENCES[layer.dtype]
        has_failures |= not is_correct
        rounds = [[measure_wall_seconds(call) for call in (case.run_own, case.run_peer)] for _ in range(options.rounds)]
        own_seconds, peer_seconds = map(median, zip(*rounds, strict=True))
        ratios.setdefault(case.group, []).append(peer_seconds / own_seconds)
        print(
            f"{layer.dtype:8} {layer.input!s:16} {layer.weights!s:9} {cs.select(layer).kernel:18}"
            f"{own_seconds * 1e3:8.2f} {peer_seconds * 1e3:8.2f} {peer_seconds / own_seconds:6.2f}x"
            f"{'' if is_correct else f'  differs by {difference:.3g}'}",
            flush=True,
        )
    ratios["all"] = [ratio for group_ratios in ratios.values() for ratio in group_ratios]
    for group, group_ratios in ratios.items():
        print(f"{group}: {geometric_mean(group_ratios):.2f}x, worst {min(group_ratios):.2f}x")
    return int(has_failures)


if __name__ == "__main__":
    sys.exit(main())
