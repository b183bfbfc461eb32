"""Time random calls of every operator, and print those furthest from the floor first."""

from __future__ import annotations

import argparse
import dataclasses
import functools
import sys

from bench.command import chosen_rows, print_runs, saved_runs, shared_parser
from bench.results import RowResult, Run
from bench.sweep.report import format_sweep

# Saving takes longer than measuring a small row.
_ROWS_PER_SAVE = 10


def _parser() -> argparse.ArgumentParser:
    parser = shared_parser("python -m bench.sweep", __doc__)
    add = parser.add_argument
    add("--seed", type=int, default=0)
    add("--cases", type=int, default=300, help="how many to draw; more only adds to the end")
    add("--largest", type=int, default=1024, metavar="MB", help="the most that a case moves")
    return parser


def _measure(parser: argparse.ArgumentParser, options: argparse.Namespace) -> Run:
    from bench.clocks import CpuClock
    from bench.measure import Floor, describe_hardware, measure_ours, measure_peer
    from bench.sweep.rows import draw_rows

    draw = functools.partial(draw_rows, options.seed, options.cases, options.largest << 20)
    device, rows = chosen_rows(parser, options, draw)
    floor = Floor.measure(device)
    CpuClock.brief = True
    run = Run(device, f"{describe_hardware(device)}, seed {options.seed}", floor.copy_bandwidth)
    for done, row in enumerate(rows, 1):
        shared = dataclasses.replace(row, make_workload=functools.cache(row.make_workload))
        ours = measure_ours(shared, device)
        peers = {peer.name: measure_peer(shared, peer, device) for peer in row.peers}
        run.rows.append(
            RowResult(row.function, row.case, row.family, floor.seconds(row), ours, peers)
        )
        if options.json is not None and (done % _ROWS_PER_SAVE == 0 or done == len(rows)):
            run.save(options.json)
    return run


def main() -> int:
    parser = _parser()
    options = parser.parse_args()
    return print_runs(saved_runs(options) or [_measure(parser, options)], format_sweep)


if __name__ == "__main__":
    sys.exit(main())
