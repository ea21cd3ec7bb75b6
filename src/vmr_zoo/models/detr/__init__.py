"""Moment-DETR and its successors. `base.py` has what they share, and each model's file its differences."""

from vmr_zoo.models.detr.base import DETROutput
from vmr_zoo.models.detr.cg_detr import CGDETR
from vmr_zoo.models.detr.cg_losses import CGDETRLoss
from vmr_zoo.models.detr.cg_network import CGNetwork
from vmr_zoo.models.detr.losses import MomentDETRLoss, QDDETRLoss, TRDETRLoss
from vmr_zoo.models.detr.moment_detr import MomentDETR, MomentNetwork
from vmr_zoo.models.detr.qd_detr import QDDETR, QDNetwork
from vmr_zoo.models.detr.tr_detr import TRDETR, TRNetwork

__all__ = [
    "CGDETR",
    "QDDETR",
    "TRDETR",
    "CGDETRLoss",
    "CGNetwork",
    "DETROutput",
    "MomentDETR",
    "MomentDETRLoss",
    "MomentNetwork",
    "QDDETRLoss",
    "QDNetwork",
    "TRDETRLoss",
    "TRNetwork",
]
