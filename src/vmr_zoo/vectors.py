"""Cosines of vectors along the last axis.

torch's `cosine_similarity` broadcasts both arguments and divides each by its norm, so with its backward pass it writes
a dozen tensors as large as the clips. These functions divide the dot products instead.
"""

from contextlib import nullcontext

import torch
from torch import Tensor


def inverse_norm(x: Tensor, shortest: float = 1e-8) -> Tensor:
    """One over each vector's length, with the last axis kept."""
    return torch.linalg.vector_norm(x, dim=-1, keepdim=True).clamp(min=shortest).reciprocal()


def unit(x: Tensor) -> Tensor:
    """Each vector at unit length, in float32. A zero vector stays 0."""
    x = x.float()
    return x * inverse_norm(x)


def cosines(clips: Tensor, sentences: Tensor) -> Tensor:
    """From (batch, clips, dim) and (n, dim) or (batch, n, dim), to (batch, clips, n) in float32."""
    with nullcontext() if clips.is_meta else torch.autocast(clips.device.type, enabled=False):
        clips = clips.float()
        return clips @ unit(sentences).mT * inverse_norm(clips)


def own_cosines(clips: Tensor, sentence: Tensor) -> Tensor:
    """(batch, clips): the cosine of each clip with the (batch, dim) sentence of its own sample."""
    return cosines(clips, sentence[:, None]).squeeze(-1)
