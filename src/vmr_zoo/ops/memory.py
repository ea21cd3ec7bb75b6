"""Keeping the memory that one step on a CPU frees for the next, which saves a small recipe up to half of a step."""

import ctypes
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4  # From glibc's malloc.h.


@contextmanager
def keeping_freed_memory(wanted: bool = True) -> Iterator[None]:
    """Have glibc's `malloc` keep freed tensors until the block ends, as torch's own allocator does on a GPU.

    By default it hands them back to the kernel, which must map and zero their pages again in every step. The setting
    outlasts the block, so only the commands use it, and never a model. A user's own settings of `malloc` stay.
    """
    chosen = any(x.startswith("MALLOC_") for x in os.environ) or "glibc.malloc" in os.environ.get("GLIBC_TUNABLES", "")
    if chosen or not wanted or platform.libc_ver()[0] != "glibc":
        yield
        return
    libc = ctypes.CDLL(None)
    libc.mallopt(_M_TRIM_THRESHOLD, -1)
    libc.mallopt(_M_MMAP_MAX, 0)
    try:
        yield
    finally:
        libc.malloc_trim(ctypes.c_size_t(0))
