"""The list of all benchmark rows."""

from __future__ import annotations

from bench.pooling import rows as pooling
from bench.rows import Row

_SOURCES = (pooling.rows,)


def all_rows(device: str) -> list[Row]:
    return [row for source in _SOURCES for row in source(device)]
