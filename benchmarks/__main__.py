"""Benchmark clselect's default kernel against the installed peer libraries, and verify every output.

Rounds are interleaved, and each time is the median over the rounds. A ratio above 1 means that clselect is faster.
"""

import argparse
import json
import sys
from contextlib import ExitStack, closing
from pathlib import Path

import clselect as cs
from clselect.tuning.device_limits import measure_device_limits
from clselect.tuning.roofline import RooflineModel
from clselect_runtime.devices import open_device

from .comparison import Comparison
from .peers import PEERS, Peer, PeerUnavailableError
from .report import format_report
from .suites import SUITES
from .timing import BenchmarkConfig

DTYPES = ("float32", "float16", "bfloat16", "float64", "int8", "uint8")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("suites", nargs="+", choices=SUITES)
    parser.add_argument("--device", help="cpu, gpu or a substring of a device name")
    parser.add_argument("--batch", type=int, default=1)
    parser.add_argument("--dtype", nargs="+", default=["float32"], choices=DTYPES)
    parser.add_argument(
        "--padding-mode",
        default="zeros",
        choices=cs.PADDING_MODES,
        help="measure only padded convolutions, against zero padding and a padding pass instead of the peers",
    )
    parser.add_argument("--precision", default="exact", choices=["exact", "fast"])
    parser.add_argument(
        "--layouts", nargs="+", default=["NHWC", "NCHW"], choices=cs.LAYOUTS, help="each library's fastest is reported"
    )
    parser.add_argument(
        "--interface", default="device", choices=["device", "function", "wall", "numpy", "numpy-function"]
    )
    parser.add_argument(
        "--without", nargs="+", default=[], metavar="KERNEL", help="glob patterns of kernels to exclude"
    )
    parser.add_argument("--peers", nargs="*", default=PEERS, choices=PEERS)
    parser.add_argument("--peer-dtype", help="the peers' data type, if it differs from --dtype")
    parser.add_argument("--own-dtype", choices=DTYPES, help="also measure clselect in this type, as a baseline")
    parser.add_argument("--only", default="*", metavar="NAME", help="a glob pattern of layer names")
    parser.add_argument("--winograd-shaped", action="store_true", help="only ungrouped 3x3 layers of stride 1")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--json", type=Path, help="append each layer's results to this file, in JSON Lines format")
    options = parser.parse_args()
    if options.padding_mode != "zeros":
        options.peers = []
    return options


def start_peers(names: list[str], config: BenchmarkConfig, stack: ExitStack) -> list[Peer]:
    """Start a process for each available peer. `stack` terminates the processes when it exits."""
    peers = []
    for name in names:
        try:
            peer = stack.enter_context(closing(Peer(name, config)))
        except PeerUnavailableError as error:
            print(f"skipping {name}: {error}")
        else:
            print(peer.description)
            peers.append(peer)
    return peers


def main() -> int:
    """Run the suites, and return the exit status: 1 if an output exceeds its error tolerance."""
    options = parse_arguments()
    device = open_device(options.device)
    roofline = RooflineModel(device.info, measure_device_limits(device, refresh=True))
    peer_layouts = tuple(layout for layout in options.layouts if layout in ("NCHW", "NHWC"))
    config = BenchmarkConfig(
        device_kind="cpu" if device.info.is_cpu else "gpu",
        device_name=str(device.info),
        thread_count=device.info.compute_units,
        layouts=peer_layouts or ("NHWC", "NCHW"),
        interface=options.interface,
    )
    print(f"clselect on {device.info}, driver {device.info.driver}: {roofline.limits}")
    has_failures = False
    with ExitStack() as stack:
        comparison = Comparison(options, device, config, start_peers(options.peers, config, stack), roofline)
        for dtype in options.dtype:
            for suite in options.suites:
                results = []
                for result in comparison.run_suite(suite, dtype):
                    results.append(result)
                    if options.json:
                        record = {"command": sys.argv[1:], "device": config.device_name, **result}
                        with options.json.open("a", encoding="utf-8") as file:
                            print(json.dumps(record), file=file)
                print(f"\n{suite}, {dtype}, batch {options.batch}, in microseconds")
                print(format_report(results), flush=True)
                has_failures |= any(result["wrong"] for result in results)
    return int(has_failures)


if __name__ == "__main__":
    sys.exit(main())
