import os
import platform
import subprocess
import sys

import pytest

from vmr_zoo.models.core import memory

PROGRAM = """
import resource, runpy, sys
runpy.run_path(sys.argv[1])["keep_freed_memory"]()
for _ in range(2):
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    b"x" * 2**26
print(resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before)
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="Other C libraries are left alone.")
def test_a_freed_block_is_used_again_unless_the_user_has_set_malloc_up():
    def page_faults(**variables):
        plain = {name: x for name, x in os.environ.items() if not name.startswith(("MALLOC_", "GLIBC_"))}
        return int(subprocess.check_output([sys.executable, "-c", PROGRAM, memory.__file__], env=plain | variables))

    assert page_faults() < 8 < page_faults(MALLOC_TRIM_THRESHOLD_="1000")
