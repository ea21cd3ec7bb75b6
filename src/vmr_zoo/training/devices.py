"""The device and the precision that a run gets on this machine."""

import logging
import re
import sys
import warnings
from contextlib import suppress
from typing import Any

import torch
from lightning.pytorch.accelerators import CUDAAccelerator
from lightning.pytorch.utilities.exceptions import MisconfigurationException

from vmr_zoo.errors import require
from vmr_zoo.internals import cpu_has_bf16

MIXED = "bf16-mixed", "16-mixed"

log = logging.getLogger(__name__)


def forks_onto_gpus(accelerator: Any, devices: Any, strategy: Any) -> bool:
    """A notebook's run on several does. Forks cannot use CUDA once their parent has, so its GPUs go unchecked."""
    forks = re.search("fork|notebook", str(strategy)) or (hasattr(sys, "ps1") and str(devices) != "1")
    return bool(forks) and accelerator in ("auto", "cuda", "gpu") and torch.cuda.is_available()


def usable_accelerator(wanted: Any, insists: bool, devices: Any = 1) -> Any:
    """The CPU in place of a CUDA GPU that cannot be used, unless the run `insists` on a GPU that it has named.

    Lightning's `auto` would take a Mac's GPU, which the scan has no kernel for.
    """
    has_mps = torch.backends.mps.is_available()
    if wanted not in ("auto", "cuda", "gpu") or (wanted == "gpu" and has_mps):
        return wanted
    if not (problem := gpu_problem(devices)):
        return "cuda"
    require(
        wanted == "auto" or not insists,
        f"This run is meant for a GPU, and finds none that it can use. {problem}\n"
        "To run on the CPU all the same, which can take weeks at full size, add --trainer.accelerator cpu."
        + " For this Mac's GPU, add --trainer.accelerator mps."
        * has_mps,
    )
    if wanted != "auto":
        log.info("There is no usable GPU, so the run uses the CPU.")
    elif torch.cuda.device_count():
        log.warning(f"The run uses the CPU. {problem}")
    return "cpu"


def gpu_problem(devices: Any = 1) -> str | None:
    """Why torch cannot compute on a trainer's `devices`, with the remedy. It takes none of a GPU's memory."""
    version, cuda = torch.__version__.partition("+")[0], torch.version.cuda
    older = (
        "This installs a torch for CUDA 12.6, which takes drivers from 525 and GPUs from before Blackwell:\n"
        f"  pip install torch=={version}+cu126 --index-url https://download.pytorch.org/whl/cu126"
    )
    if not torch.backends.cuda.is_built():
        return f"This torch, {torch.__version__}, was built without CUDA." + f" {older}" * (sys.platform != "darwin")
    try:
        with warnings.catch_warnings(action="ignore"):  # They would say the same.
            torch.cuda.init()
    except RuntimeError as error:
        if "too old" in str(error):
            return f"The NVIDIA driver is too old for this torch's CUDA {cuda}. Update the driver, or torch. {older}"
        reason = str(error).partition("\n")[0].partition(". ")[0].rstrip(".")
        return f"CUDA finds no device: {reason}. Check nvidia-smi and CUDA_VISIBLE_DEVICES."
    built = re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(torch.cuda.get_arch_list()))
    kernels = [(kind, (int(major), int(minor))) for kind, major, minor in built]  # ROCm has none of these.
    chosen = [*range(count := torch.cuda.device_count())]
    with suppress(MisconfigurationException, ValueError):  # "auto" is all, and the trainer will name a mistake.
        chosen = CUDAAccelerator.parse_devices(devices) or chosen
    for index in chosen if kernels else ():
        gpu = torch.cuda.get_device_capability(index)
        # Machine code runs within its major version, and PTX on anything later.
        if not any(x <= gpu and (kind == "compute" or x[0] == gpu[0]) for kind, x in kernels):
            later = "Install a torch for a later CUDA, from https://pytorch.org/get-started/locally/."
            return (
                f"This torch, for CUDA {cuda}, has no kernels for the {torch.cuda.get_device_name(index)}. "
                + "CUDA_VISIBLE_DEVICES can choose another GPU. " * (count > 1)
                + (later if gpu > max(x for _, x in kernels) else older)
            )
    return None


def supported_precision(wanted: str | int | None, accelerator: object) -> str | int | None:
    """`wanted`, unless it is a mixed precision that the device would only emulate."""
    if wanted not in MIXED:
        return wanted
    if accelerator != "cpu" and torch.cuda.is_available():
        return wanted if torch.cuda.is_bf16_supported(including_emulation=False) else "16-mixed"
    if accelerator != "cpu" and torch.backends.mps.is_available():
        return "32-true"
    # Without these instructions, bf16 on a CPU is over ten times slower than float32.
    return "bf16-mixed" if cpu_has_bf16() else "32-true"
