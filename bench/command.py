"""What the commands share. Printing saved runs needs neither PyTorch nor a built library."""

from __future__ import annotations

import dataclasses
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from bench.results import Run

if TYPE_CHECKING:
    from bench.rows import Row


def shared_parser(command: str, description: str | None) -> ArgumentParser:
    parser = ArgumentParser(prog=command, description=description)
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
    add("--json", type=Path, metavar="FILE", help="save the run here as it goes")
    return parser


def chosen_rows(
    parser: ArgumentParser, options: Namespace, rows_on: Callable[[str], list[Row]]
) -> tuple[str, list[Row]]:
    """Set the threads, and give the device and the rows that the options ask for."""
    import torch

    import pyops
    from bench.measure import use_threads

    has_gpu = torch.cuda.is_available() and pyops.cuda_available()
    device = options.device or ("cuda" if has_gpu else "cpu")
    if device == "cuda" and not has_gpu:
        parser.error("--device cuda needs a GPU that both PyTorch and pyops can use")
    patterns = [pattern.split() for pattern in options.patterns or [""]]
    rows = [
        dataclasses.replace(row, peers=()) if options.no_peers else row
        for row in rows_on(device)
        if any(all(word in row.name for word in words) for words in patterns)
    ]
    if not rows:
        parser.error(f"no row matches {options.patterns}")
    use_threads(options.threads or pyops.get_num_threads())
    return device, rows


def saved_runs(options: Namespace) -> list[Run]:
    return [Run.load(path) for path in options.saved]


def print_runs(runs: Sequence[Run], format_run: Callable[[Run], str]) -> int:
    """Print the runs, and give the exit status."""
    print("\n\n".join(format_run(run) for run in runs))
    return int(any(row.ours.allocating.problem for run in runs for row in run.rows))
