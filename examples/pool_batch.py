"""Pools a batch as ResNet's stem does and takes the gradient, on the GPU if there is one."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np

import pyops

REPEATS = 20


def report(operator: pyops.Operator, *inputs: Any) -> Any:
    """Runs the operator, prints what it did and how fast, and gives its results."""
    results = operator(*inputs)
    seconds = seconds_per_call(lambda: operator(*inputs, out=results))
    outputs = results if isinstance(results, tuple) else (results,)
    moved = sum(array.nbytes for array in (*inputs, *outputs))
    print(f"{operator.name}: {inputs[0].shape} -> {outputs[0].shape}")
    print(f"  kernel {operator.plan(*inputs).kernel}")
    print(f"  {seconds * 1e6:.0f} us per call, {moved / seconds / 1e9:.0f} GB/s")
    return results


def seconds_per_call(call: Callable[[], object]) -> float:
    pyops.synchronize()
    start = time.perf_counter()
    for _ in range(REPEATS):
        call()
    pyops.synchronize()
    return (time.perf_counter() - start) / REPEATS


def main() -> None:
    on_gpu = pyops.cuda_available()
    shape = (128 if on_gpu else 32, 64, 112, 112)
    images = np.random.default_rng(0).standard_normal(shape, np.float32)
    x = pyops.to_device(images) if on_gpu else images
    print(f"{shape[0]} float32 images on the {'GPU' if on_gpu else 'CPU'}")

    window = {"kernel_size": 3, "stride": 2, "padding": 1}
    y, index = report(pyops.Operator("max_pool_with_argmax", **window), x)
    # With y as dy, this is the gradient of sum(y ** 2) / 2.
    gradient = pyops.Operator("max_pool_grad_with_argmax", input_shape=shape, **window)
    dx = report(gradient, y, index)

    dy_total, dx_total = ((a.numpy() if on_gpu else a).sum(dtype=np.float64) for a in (y, dx))
    print(f"sum of dy {dy_total:.6g}, sum of dx {dx_total:.6g}")
    if not np.isclose(dx_total, dy_total, rtol=1e-6):
        raise SystemExit("the gradient lost part of dy")


if __name__ == "__main__":
    main()
