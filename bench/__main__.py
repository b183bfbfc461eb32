"""Print the benchmark table, from a new run or from saved ones."""

from __future__ import annotations

import argparse
import math
import sys
from pathlib import Path

from bench.results import Run
from bench.table import format_run


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    add = parser.add_argument
    add("saved", nargs="*", type=Path, help="JSON files to print instead of measuring")
    add("--device", choices=("cpu", "cuda"), help="default: cuda if there is a GPU")
    add(
        "-k",
        action="append",
        dest="patterns",
        metavar="WORDS",
        help="only rows whose name, such as max_pool/resnet-f32-cf, holds all these words; "
        "repeat it to add rows",
    )
    add("--no-peers", action="store_true", help="time only pyops and the floor")
    add("--threads", type=int, help="CPU threads for pyops, the peers and the floor")
    add("--json", type=Path, metavar="FILE", help="save the run here after every row")
    add(
        "--time-limit",
        type=float,
        default=math.inf,
        metavar="SECONDS",
        help="skip the remaining peers after this long",
    )
    return parser


def _measure(parser: argparse.ArgumentParser, options: argparse.Namespace) -> Run:
    # Imported here so that printing saved runs needs neither PyTorch nor a built library.
    import torch

    import pyops
    from bench.catalog import all_rows
    from bench.measure import use_threads
    from bench.runner import run_rows, select_rows

    has_gpu = torch.cuda.is_available() and pyops.cuda_available()
    device = options.device or ("cuda" if has_gpu else "cpu")
    if device == "cuda" and not has_gpu:
        parser.error("--device cuda needs a GPU that both PyTorch and pyops can use")
    rows = select_rows(all_rows(device), options.patterns or [""], not options.no_peers)
    if not rows:
        parser.error(f"no row matches {options.patterns}")
    use_threads(options.threads or pyops.get_num_threads())
    return run_rows(rows, device, options.json, options.time_limit)


def main() -> int:
    parser = _parser()
    options = parser.parse_args()
    runs = [Run.load(path) for path in options.saved] or [_measure(parser, options)]
    print("\n\n".join(format_run(run) for run in runs))
    return int(any(row.ours.allocating.problem for run in runs for row in run.rows))


if __name__ == "__main__":
    sys.exit(main())
