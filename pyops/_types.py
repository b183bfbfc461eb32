"""The argument types that the functions share."""

from collections.abc import Sequence
from typing import Any, SupportsIndex, TypeAlias

# A NumPy array, a list, a DeviceArray or a PyTorch tensor. Results are of the inputs' kind.
Array: TypeAlias = Any
PerAxis: TypeAlias = SupportsIndex | Sequence[SupportsIndex]
Margins: TypeAlias = SupportsIndex | Sequence[SupportsIndex | Sequence[SupportsIndex]]
Padding: TypeAlias = Margins | str
