"""The zoo: a folder per model, on one base class."""

from vmr_zoo.models.base import MomentModel
from vmr_zoo.models.blind import FixedSpan, QueryOnly
from vmr_zoo.models.cpl import CPL
from vmr_zoo.models.ddcnet import DDCNet
from vmr_zoo.models.detr import CGDETR, QDDETR, TRDETR, MomentDETR
from vmr_zoo.models.drnet import DRNet, DRNetCLIP, NoiseMask
from vmr_zoo.models.loading import load
from vmr_zoo.models.optimizers import ScheduledAdamW, adamw
from vmr_zoo.models.similarity import Similarity, SimilarityPlus
from vmr_zoo.models.univtg import VMS, UniVTG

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
    "MomentDETR",
    "MomentModel",
    "NoiseMask",
    "QueryOnly",
    "ScheduledAdamW",
    "Similarity",
    "SimilarityPlus",
    "UniVTG",
    "adamw",
    "load",
]
