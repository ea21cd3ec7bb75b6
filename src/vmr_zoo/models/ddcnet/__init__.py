"""DDCNet: "Denoised Dual-level Contrastive Network for Weakly-supervised Temporal Sentence Grounding"."""

from vmr_zoo.models.ddcnet.losses import DDCNetLoss, DDCNetOutput
from vmr_zoo.models.ddcnet.module import DDCNet
from vmr_zoo.models.ddcnet.network import DDCNetInputs
from vmr_zoo.models.ddcnet.reconstructor import ReconstructionRanker, Reconstructor
from vmr_zoo.models.ddcnet.similarity import GridRanker, Guidance, SelfTraining, SimilarityRanker, WindowAlignment

__all__ = [
    "DDCNet",
    "DDCNetInputs",
    "DDCNetLoss",
    "DDCNetOutput",
    "GridRanker",
    "Guidance",
    "ReconstructionRanker",
    "Reconstructor",
    "SelfTraining",
    "SimilarityRanker",
    "WindowAlignment",
]
