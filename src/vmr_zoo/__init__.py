"""A PyTorch Lightning model zoo for video moment retrieval."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from vmr_zoo.errors import InputError
    from vmr_zoo.metrics import evaluate
    from vmr_zoo.models import (
        CGDETR,
        CPL,
        QDDETR,
        TRDETR,
        VMS,
        DDCNet,
        DRNet,
        DRNetCLIP,
        FixedSpan,
        MomentDETR,
        QueryOnly,
        Similarity,
        SimilarityPlus,
        UniVTG,
        load,
    )
    from vmr_zoo.reports.ensemble.combining import ensemble
    from vmr_zoo.reports.paper.table import paper_table
    from vmr_zoo.reports.table import report
    from vmr_zoo.training.recipes import create_model, from_recipe
    from vmr_zoo.types import Moment

# ONNX Runtime reads this when it is first imported, which torchmetrics may do long before an export.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

__version__ = "0.2.0"
__all__ = [
    "CGDETR",
    "CPL",
    "QDDETR",
    "TRDETR",
    "VMS",
    "DDCNet",
    "DRNet",
    "DRNetCLIP",
    "FixedSpan",
    "InputError",
    "Moment",
    "MomentDETR",
    "QueryOnly",
    "Similarity",
    "SimilarityPlus",
    "UniVTG",
    "create_model",
    "ensemble",
    "evaluate",
    "from_recipe",
    "load",
    "paper_table",
    "report",
]

# Imported on first use: torch and Lightning take seconds to load. The other names are in `models`.
_HOMES = {
    "InputError": "errors",
    "Moment": "types",
    "ensemble": "reports.ensemble.combining",
    "evaluate": "metrics",
    "create_model": "training.recipes",
    "from_recipe": "training.recipes",
    "paper_table": "reports.paper.table",
    "report": "reports.table",
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'vmr_zoo' has no attribute {name!r}")
    return getattr(import_module(f"vmr_zoo.{_HOMES.get(name, 'models')}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
