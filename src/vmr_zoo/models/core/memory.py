"""Keeping the memory that one step frees for the next."""

import ctypes
import os
import platform

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4  # From glibc's malloc.h.


def keep_freed_memory() -> None:
    """Have glibc's `malloc` keep freed tensors, as torch's own allocator does on a GPU. It lasts for the process.

    By default it hands large blocks back to the kernel, which must then map and zero their pages again in every step.
    A user's own settings of `malloc` are left as they are.
    """
    if _is_default_glibc():
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_TRIM_THRESHOLD, -1)
        mallopt(_M_MMAP_MAX, 0)


def release_freed_memory() -> None:
    """Hand back what has been kept so far, so that a notebook or a sweep does not go on holding a run's peak."""
    if _is_default_glibc():
        ctypes.CDLL(None).malloc_trim(ctypes.c_size_t(0))


def _is_default_glibc() -> bool:
    chosen = any(x.startswith("MALLOC_") for x in os.environ) or "glibc.malloc" in os.environ.get("GLIBC_TUNABLES", "")
    return platform.libc_ver()[0] == "glibc" and not chosen
