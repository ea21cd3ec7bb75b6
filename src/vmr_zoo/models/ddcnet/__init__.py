"""DDCNet: "Denoised Dual-level Contrastive Network for Weakly-supervised Temporal Sentence Grounding"."""

from vmr_zoo.models.ddcnet.module import DDCNet

__all__ = ["DDCNet"]
