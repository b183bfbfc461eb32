"""Bad indices that a GPU finds after the call has returned, recorded in a word for each thread."""

from __future__ import annotations

import threading
from collections.abc import Callable
from ctypes import addressof, byref, c_uint64, c_void_p, sizeof

from pyops._abi import check, lib
from pyops._gpu import devices_in_use, is_capturing

_WORDS_PER_ALLOCATION = 512

# Each raises a bad index that was recorded for this thread outside its status word.
other_records: list[Callable[[], None]] = []
_spare_words: list[c_uint64] = []


class _ThisThread(threading.local):
    # Never handed on to another thread, since queued work or a graph may yet write to it.
    status_word: c_uint64 | None = None


_this_thread = _ThisThread()


def _new_status_word(device: int) -> c_uint64:
    try:
        return _spare_words.pop()
    except IndexError:
        words = c_void_p()
        check(lib.pyops_status_words_create(device, _WORDS_PER_ALLOCATION, byref(words)))
        start, size = words.value or 0, sizeof(c_uint64)
        first, *rest = (
            c_uint64.from_address(start + size * i) for i in range(_WORDS_PER_ALLOCATION)
        )
        _spare_words.extend(rest)
        return first


def status_word_for_call(device: int, stream: int) -> int:
    """The address of this thread's status word, after raising what it holds."""
    word = _this_thread.status_word
    if word is None:
        word = _this_thread.status_word = _new_status_word(device)
    elif word.value and not is_capturing(device, stream):
        raise_recorded_error()
    return addressof(word)


def raise_recorded_error() -> None:
    if (word := _this_thread.status_word) is not None and word.value:
        check(lib.pyops_status_word_check(byref(word)))
    for raise_other in other_records:
        raise_other()


def synchronize() -> None:
    """Waits for the GPUs that pyops has used, then raises a bad index of this thread's calls."""
    for device in tuple(devices_in_use):
        check(lib.pyops_gpu_synchronize(device))
    raise_recorded_error()
