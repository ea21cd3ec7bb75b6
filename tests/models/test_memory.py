import os
import platform
import subprocess
import sys

import psutil
import pytest
import torch
from lightning import Trainer
from lightning.pytorch.callbacks import LambdaCallback

from vmr_zoo import DRNet
from vmr_zoo.models.core import memory

PROGRAM = """
import resource, runpy, sys
runpy.run_path(sys.argv[1])["keep_freed_memory"]()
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


def test_a_run_hands_its_peak_back_when_it_ends(make_batch):
    peaks, size = [], 2**28

    def take(*_):
        block = b"x" * size
        peaks.append(psutil.Process().memory_info().rss)
        del block

    callback = LambdaCallback(on_predict_batch_end=take)
    trainer = Trainer(accelerator="cpu", callbacks=callback, logger=False, enable_progress_bar=False)
    loader = torch.utils.data.DataLoader([batch := make_batch((4, 1, []))], batch_size=None)
    trainer.predict(DRNet(batch.video.shape[-1], batch.text.shape[-1], 8), loader)
    assert psutil.Process().memory_info().rss < peaks[0] - size / 2
