"""The result of one benchmark layer, and the table of a suite's results."""

from collections import defaultdict
from statistics import geometric_mean
from typing import TypedDict

from clselect.core.text import render_table


class LayerResult(TypedDict):
    """One row of the report, and one record of the `--json` file."""

    suite: str
    dtype: str
    name: str
    kernel: str
    layout: str
    seconds: float
    """clselect's time in its fastest layout."""
    layouts: dict[str, float]
    """clselect's time in seconds, by layout."""
    ceiling: float
    """The roofline's minimum time divided by `seconds`."""
    error: float
    wrong: bool
    """Whether `error` exceeds the tolerance."""
    peers: dict[str, tuple[float, str]]
    """The time in seconds and the label of each peer's fastest variant."""


def format_report(results: list[LayerResult]) -> str:
    """Return a table with one row per layer, followed by the geometric means of the speedups."""
    peer_names = list(dict.fromkeys(name for result in results for name in result["peers"]))
    speedups = defaultdict(list)
    rows = []
    for result in results:
        peer_seconds = {name: seconds for name, (seconds, _) in result["peers"].items()}
        if peer_seconds and len(peer_names) > 1:
            peer_seconds["fastest"] = min(peer_seconds.values())
        for name, seconds in peer_seconds.items():
            speedups[name].append(seconds / result["seconds"])

        row = [result["name"], result["kernel"], result["layout"]]
        row += [f"{result['seconds'] * 1e6:.1f}", f"{result['ceiling']:.0%}"]
        for name in peer_names:
            row.append(f"{peer_seconds[name] * 1e6:.1f} {speedups[name][-1]:.2f}x" if name in peer_seconds else "")
        row.append(f"{result['error']:.0e} FAILED" if result["wrong"] else f"{result['error']:.0e}")
        rows.append(row)

    table = render_table(("layer", "kernel", "layout", "clselect", "roofline", *peer_names, "error"), rows)
    roofline_fraction = geometric_mean([result["ceiling"] for result in results]) if results else 0
    summaries = [f"{roofline_fraction:.0%} of the roofline"]
    for name, values in speedups.items():
        summaries.append(f"{geometric_mean(values):.2f}x {name} (min {min(values):.2f}x)")
    return f"{table}\ngeometric means: {', '.join(summaries)}"
