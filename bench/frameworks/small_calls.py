"""Max pooling of an 8x8 tensor beside PyTorch's own, which leaves only the host's share."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

import pyops.torch
from bench.wall_clock import looped, median_microseconds


def table(device: str) -> list[dict[str, str]]:
    x, dy = torch.randn(1, 1, 8, 8, device=device), torch.randn(1, 1, 4, 4, device=device)
    trained, on_host = x.clone().requires_grad_(), x.cpu()

    def step(pool: Callable[..., Tensor]) -> Tensor:
        return torch.autograd.grad(pool(trained, 2), trained, dy)[0]

    functions: tuple[Callable[..., Any], ...] = pyops.max_pool, torch.nn.functional.max_pool2d
    layers = pyops.torch.MaxPool2d(2), torch.nn.MaxPool2d(2)
    pairs = {
        "function": [partial(pool, x, 2) for pool in functions],
        "layer": [partial(layer, x) for layer in layers],
        "forward and backward": [partial(step, pool) for pool in functions],
        "function on the CPU, pyops with NumPy": [
            partial(pool, array, 2)
            for pool, array in zip(functions, (on_host.numpy(), on_host), strict=True)
        ],
    }
    rows = []
    for name, calls in pairs.items():
        loops = [looped(call, lambda _: pyops.synchronize()) for call in calls]
        ours, theirs = median_microseconds(loops)
        rows.append({"Row": name, "pyops": f"{ours:.1f}", "PyTorch": f"{theirs:.1f}"})
    return rows
