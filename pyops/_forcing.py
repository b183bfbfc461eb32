"""The kernels that `registry.use` forces on this thread."""

import threading


class _ForcedKernels(threading.local):
    def __init__(self) -> None:
        self.by_operator: dict[str, str] = {}


forced = _ForcedKernels()
