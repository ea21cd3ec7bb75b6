"""Losses on a sentence rebuilt from the video."""

import torch.nn.functional as F
from torch import Tensor

from vmr_zoo.losses.reduction import sample_means


def consistency_loss(rebuilt: Tensor, sentence: Tensor) -> Tensor:
    """DRNet's eq. 10, for (batch, dim) embeddings. `sentence` gets no gradient: collapsing it would meet the loss."""
    return (1 - F.cosine_similarity(rebuilt.float(), sentence.detach().float(), dim=-1)).mean()


def word_errors(logits: Tensor, ids: Tensor, mask: Tensor) -> Tensor:
    """DDCNet's eq. 7: (batch,) cross-entropies of (batch, words, vocabulary) logits, as means over `mask`."""
    # Not `cross_entropy`, which the ONNX exporter takes for a scalar whatever its reduction.
    errors = -logits.float().log_softmax(-1).gather(-1, ids[..., None]).squeeze(-1)
    return sample_means(errors, mask)
