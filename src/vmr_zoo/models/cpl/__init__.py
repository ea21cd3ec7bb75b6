"""CPL: "Weakly Supervised Temporal Sentence Grounding with Gaussian-based Contrastive Proposal Learning"."""

from vmr_zoo.models.cpl.losses import CPLLoss
from vmr_zoo.models.cpl.module import CPL, Consensus, CPLOutput
from vmr_zoo.models.cpl.network import CPLInputs

__all__ = ["CPL", "CPLInputs", "CPLLoss", "CPLOutput", "Consensus"]
