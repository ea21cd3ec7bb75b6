"""Losses on a sentence rebuilt from the video."""

import torch.nn.functional as F
from torch import Tensor


def consistency_loss(rebuilt: Tensor, sentence: Tensor) -> Tensor:
    """Eq. 10, for (batch, dim) embeddings. `sentence` gets no gradient: collapsing it would meet the loss."""
    return (1 - F.cosine_similarity(rebuilt.float(), sentence.detach().float(), dim=-1)).mean()
