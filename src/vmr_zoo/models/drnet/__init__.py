"""DRNet: Liu et al., "Denoise-then-Retrieve: Text-Conditioned Video Denoising for Video Moment Retrieval"."""

from vmr_zoo.models.drnet.module import DRNet

__all__ = ["DRNet"]
