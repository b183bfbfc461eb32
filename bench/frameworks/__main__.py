"""Time training steps, ten calls through each interface, and small ones beside PyTorch's."""

from __future__ import annotations

import argparse

import torch

import pyops
from bench.frameworks import interfaces, small_calls, training
from bench.measure import describe_hardware, use_threads
from bench.table import markdown_table

_TABLES = {
    "training": training.table,
    "interfaces": interfaces.table,
    "small-calls": small_calls.table,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.frameworks", description=__doc__)
    parser.add_argument("--only", choices=_TABLES, help="just this table")
    parser.add_argument("--device", choices=("cpu", "cuda"), help="default: cuda if there is a GPU")
    parser.add_argument("--threads", type=int, help="CPU threads")
    options = parser.parse_args()
    device = options.device or ("cuda" if torch.cuda.is_available() else "cpu")
    use_threads(options.threads or pyops.get_num_threads())
    print(f"## {describe_hardware(device)}\n\nTimes are in µs.")
    for name in [options.only] if options.only else _TABLES:
        print(f"\n### {name}\n\n{markdown_table(_TABLES[name](device))}", flush=True)


if __name__ == "__main__":
    main()
