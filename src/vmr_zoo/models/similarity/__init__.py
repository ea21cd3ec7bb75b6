"""Retrieval by clip-sentence cosine, with no training."""

from vmr_zoo.models.similarity.module import Similarity

__all__ = ["Similarity"]
