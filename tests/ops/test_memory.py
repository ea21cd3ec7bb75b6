import os
import platform
import subprocess
import sys

import psutil
import pytest

from vmr_zoo.ops import memory

PROGRAM = """
import resource, runpy, sys
with runpy.run_path(sys.argv[1])["keeping_freed_memory"]():
    for _ in range(2):
        before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
        b"x" * 2**26
    print(resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before)
"""

pytestmark = pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="Other C libraries are left alone.")


def test_a_freed_block_is_used_again_unless_the_user_has_set_malloc_up():
    def page_faults(**variables):
        plain = {name: x for name, x in os.environ.items() if not name.startswith(("MALLOC_", "GLIBC_"))}
        return int(subprocess.check_output([sys.executable, "-c", PROGRAM, memory.__file__], env=plain | variables))

    assert page_faults() < 8 < page_faults(MALLOC_TRIM_THRESHOLD_="1000")


def test_the_peak_is_handed_back_at_the_end():
    with memory.keeping_freed_memory():
        block = b"x" * (size := 2**28)
        peak = psutil.Process().memory_info().rss
        del block
    assert psutil.Process().memory_info().rss < peak - size / 2
