"""Gives each peer a process of its own, so that its crash, hang or thread pool harms no other."""

from __future__ import annotations

import multiprocessing
import os
import queue
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.connection import Connection

import torch

from bench.catalog import all_rows
from bench.measure import compile_peer, measure_peer, use_threads
from bench.results import Timing
from bench.rows import Peer, Row

Job = Callable[[Row, Peer, str], Timing]

# Many processes share the GPU, so none keeps more than this in PyTorch's allocator.
_MAX_CACHED_BYTES = 3 << 30
_START_SECONDS = 60.0


class PeerProcess:
    """Runs one peer's jobs, and is replaced when it dies, overruns or loses its CUDA context."""

    def __init__(self, peer: Peer, device: str) -> None:
        self._peer = peer
        self._device = device
        self._start()

    def _start(self) -> None:
        context = multiprocessing.get_context("spawn")
        self._connection, child_end = context.Pipe()
        arguments = (child_end, self._peer, self._device, torch.get_num_threads())
        self._process = context.Process(target=_serve, args=arguments, daemon=True)
        self._process.start()
        child_end.close()
        self._ready = False

    def wait_until_ready(self) -> bool:
        if self._connection.closed:
            self._start()
        if not self._ready and self._connection.poll(_START_SECONDS):
            try:
                self._ready = self._connection.recv()
            except EOFError:
                self.close()
        return self._ready

    def run(self, job: Job, row: Row, timeout: float) -> Timing:
        if not self.wait_until_ready():
            self.close()
            return Timing(problem="failed: its process did not start")
        try:
            self._connection.send((job, row.name))
            if self._connection.poll(timeout):
                reply: tuple[Timing, bool] = self._connection.recv()
                timing, usable = reply
                if not usable:
                    self.close()
                return timing
            problem = f"failed: no result after {timeout:.0f} s"
        except (EOFError, OSError):
            problem = "failed: its process died"
        self.close()
        return Timing(problem=problem)

    def close(self) -> None:
        self._connection.close()
        self._process.kill()
        self._process.join()
        self._ready = False


class PeerProcesses:
    def __init__(self, rows: Sequence[Row], device: str) -> None:
        self._rows = rows
        self._device = device
        peers = dict.fromkeys(peer for row in rows for peer in row.peers)
        self._processes = {peer: PeerProcess(peer, device) for peer in peers}

    def fill_compile_caches(self, seconds: float) -> None:
        """Compile in parallel for at most this long. Every process is idle afterwards."""
        deadline = time.monotonic() + seconds
        extras: list[PeerProcess] = []
        tasks = []
        for peer, process in self._processes.items():
            pending: queue.SimpleQueue[Row] = queue.SimpleQueue()
            # Later rows tend to compile for longer, so they go first.
            for row in reversed(self._rows):
                if peer.compile_processes and peer in row.peers:
                    pending.put(row)
            count = min(peer.compile_processes, pending.qsize(), os.cpu_count() or 1)
            more = [PeerProcess(peer, self._device) for _ in range(count - 1)]
            extras += more
            tasks += [(each, pending) for each in (process, *more)]
        with ThreadPoolExecutor(max(len(tasks), 1)) as pool:
            list(pool.map(lambda task: _compile_pending(task[0], task[1], deadline), tasks))
            list(pool.map(PeerProcess.close, extras))
            list(pool.map(PeerProcess.wait_until_ready, self._processes.values()))

    def measure(self, row: Row, peer: Peer, timeout: float) -> Timing:
        return self._processes[peer].run(measure_peer, row, timeout)

    def close(self) -> None:
        for process in self._processes.values():
            process.close()


def _compile_pending(process: PeerProcess, rows: queue.SimpleQueue[Row], deadline: float) -> None:
    while (seconds_left := deadline - time.monotonic()) > 0:
        try:
            row = rows.get_nowait()
        except queue.Empty:
            return
        process.run(compile_peer, row, seconds_left)


def _serve(connection: Connection, peer: Peer, device: str, threads: int) -> None:
    use_threads(threads)
    rows = {row.name: row for row in all_rows(device)}
    connection.send(_leave_device_idle(device))
    while True:
        try:
            job, name = connection.recv()
        except EOFError:
            return
        timing = job(rows[name], peer, device)
        connection.send((timing, _leave_device_idle(device)))


def _leave_device_idle(device: str) -> bool:
    """Return False after a CUDA error, which lasts for the life of the process."""
    if device == "cuda":
        try:
            torch.cuda.synchronize()
            if torch.cuda.memory_reserved() > _MAX_CACHED_BYTES:
                torch.cuda.empty_cache()
        except RuntimeError:
            return False
    return True
