"""Keeps a service's heap small, where the C library is glibc. Others manage without being told."""

import ctypes
import platform

_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8
# Twice the largest message, so that its copies are reused too.
_REUSED_BYTES = 8 << 20


def tune_heap() -> None:
    """Call before any thread starts, since each would keep free memory of its own."""
    if _GLIBC:
        _GLIBC.mallopt(_M_ARENA_MAX, 1)
        # Otherwise each batch gives back its working memory, and the next faults it in again.
        _GLIBC.mallopt(_M_MMAP_THRESHOLD, _REUSED_BYTES)
        _GLIBC.mallopt(_M_TRIM_THRESHOLD, 4 * _REUSED_BYTES)


def trim_heap() -> None:
    """Give back what batches and snapshots have finished with."""
    if _GLIBC:
        _GLIBC.malloc_trim(0)
