"""Mixed precision where the hardware has it, and float32 where not."""

import torch

from vmr_zoo.internals import cpu_has_bf16


def supported_precision(wanted: str | int | None, accelerator: object) -> str | int | None:
    """`wanted`, unless it is a mixed precision that the device would only emulate."""
    if wanted not in ("bf16-mixed", "16-mixed"):
        return wanted
    if accelerator != "cpu" and torch.cuda.is_available():
        return wanted if torch.cuda.is_bf16_supported(including_emulation=False) else "16-mixed"
    if accelerator != "cpu" and torch.backends.mps.is_available():
        return "32-true"
    # Without these instructions, bf16 on a CPU is over ten times slower than float32.
    return "bf16-mixed" if cpu_has_bf16() else "32-true"
