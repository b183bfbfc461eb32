"""The list of all benchmark rows."""

from __future__ import annotations

from bench.block_moves import rows as block_moves
from bench.pooling import rows as pooling
from bench.rows import Row
from bench.sampling import rows as sampling

_SOURCES = (pooling.rows, block_moves.rows, sampling.rows)


def all_rows(device: str) -> list[Row]:
    return [row for source in _SOURCES for row in source(device)]
