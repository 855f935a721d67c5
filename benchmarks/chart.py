"""Plot each layer's speedup over its fastest peer, from a file that `python -m benchmarks --json` wrote.

Requires matplotlib.
"""

import argparse
import json
from pathlib import Path
from statistics import geometric_mean

import matplotlib.pyplot as plt


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.chart", description=__doc__)
    parser.add_argument("figures", type=Path, help="the JSON Lines file of results")
    parser.add_argument("image", type=Path, help="the output file")
    parser.add_argument("--peer", default="the fastest peer", help="the peer's name in the axis label")
    options = parser.parse_args()
    rows = [json.loads(line) for line in options.figures.read_text(encoding="utf-8").splitlines()]

    plt.rcParams["svg.fonttype"] = "none"
    figure, axes = plt.subplots(figsize=(8, 6), layout="constrained")
    for dtype, marker in zip(sorted({row["dtype"] for row in rows}, reverse=True), "osD^", strict=False):
        dtype_rows = [row for row in rows if row["dtype"] == dtype]
        speedups = [min(seconds for seconds, _ in row["peers"].values()) / row["seconds"] for row in dtype_rows]
        axes.plot(
            speedups, [row["name"] for row in dtype_rows], marker, label=f"{dtype}: {geometric_mean(speedups):.2f}x"
        )
    axes.axvline(1, color="black", linewidth=1)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.set_xlabel(f"Speedup over {options.peer}, on {rows[0]['device']}")
    axes.invert_yaxis()
    axes.grid(alpha=0.3)
    figure.legend(loc="outside upper right", ncols=4, title="Geometric means", frameon=False)
    figure.savefig(options.image, metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()
