"""Measure the tuner's speedup over the default kernel on the suite `untuned`, using a temporary tuning store."""

import argparse
import os
import tempfile
from pathlib import Path
from statistics import geometric_mean

import clselect as cs
from clselect_runtime.disk_cache import get_cache_directory

from .suites import convert_layout, load_layers


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.tuning", description=__doc__)
    parser.add_argument("--device", help="cpu, gpu or a substring of a device name")
    parser.add_argument("--batch", type=int, default=1)
    parser.add_argument("--dtype", default="float32")
    parser.add_argument("--budget", type=float, default=10, help="tuning time per layer, in seconds")
    options = parser.parse_args()

    speedups = []
    with tempfile.TemporaryDirectory() as cache_directory:
        program_cache = get_cache_directory() / "programs"
        if program_cache.is_dir():
            Path(cache_directory, "programs").symlink_to(program_cache)
        os.environ["CLSELECT_CACHE_DIR"] = cache_directory
        for name, layer in load_layers("untuned", options.batch, options.dtype):
            result = cs.tune(convert_layout(layer, "NHWC"), device=options.device, budget=options.budget)
            speedup = result.untuned.seconds / result.winner.seconds
            speedups.append(speedup)
            print(f"{speedup:.2f}x, {len(result.attempts):2} candidates  {name:48} {result.winner.kernel}", flush=True)
    device = cs.device_info(options.device)
    print(f"geometric mean {geometric_mean(speedups):.3f}x, max {max(speedups):.2f}x, on {device}")


if __name__ == "__main__":
    main()
