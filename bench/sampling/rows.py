"""The named masks, and which peers sample each."""

from __future__ import annotations

import functools
import math

from bench.rows import Peer, Row
from bench.sampling.workload import Case, SamplerWorkload, SamplingWorkload

CASES = (
    Case("245520", (245_520,), 0.9, 256),
    Case("16x245520", (16, 245_520), 0.9, 256, batch_dims=1),
    Case("2^24", (2**24,), 0.01, 1024),
    Case("2^28", (2**28,), 0.3, 4096),
    Case("256^3 C-order", (256, 256, 256), 0.3, 1024),
    Case("256^3 Fortran", (256, 256, 256), 0.3, 1024, fortran=True),
)
SAMPLER_CASES = tuple(
    Case("305x1080x1920", (305, 1080, 1920), share, 4096) for share in (0.76, 0.001)
)

_NONZERO = Peer("PyTorch", "bench.sampling.torch_nonzero")
_TOPK = Peer("rand + topk", "bench.sampling.torch_topk")
_NUMPY = Peer("NumPy", "bench.sampling.numpy_choice")
_REJECTION = Peer("NumPy rejection", "bench.sampling.numpy_rejection")

# A pick reads at least one cache line of bits.
_BYTES_PER_PICK = 64


def rows(device: str) -> list[Row]:
    on_gpu = device == "cuda"
    once = [
        Row(
            "random_choice_with_mask",
            case.name,
            math.prod(case.shape) + case.output_bytes,
            functools.partial(SamplingWorkload, case, device),
            (_NONZERO, _TOPK) if on_gpu else (_NONZERO, _NUMPY),
        )
        for case in CASES
    ]
    repeated = [
        Row(
            "MaskSampler.sample",
            case.name,
            case.count * _BYTES_PER_PICK + case.output_bytes,
            functools.partial(SamplerWorkload, case, device),
            () if on_gpu else (_REJECTION,),
        )
        for case in SAMPLER_CASES
    ]
    return once + repeated
