"""Point-wise convolution with kernels made from the sentence."""

from einops import einsum, rearrange
from torch import Tensor, nn

from vmr_zoo.components.linear import Linear
from vmr_zoo.components.masking import pool_to_length


class DynamicConv(nn.Module):
    """Pool the words to `pooled_words` (L_k), turn them into `kernels` (N_k) kernels, apply those to the clips.

    The fully connected layer is factorised into a map over channels and one over words. Unfactorised, it
    would hold L_k N_k D^2 weights.
    """

    def __init__(self, dim: int, kernels: int, pooled_words: int) -> None:
        super().__init__()
        self.over_channels = Linear(dim, dim)
        self.over_words = Linear(pooled_words, kernels)

    def forward(self, video: Tensor, text: Tensor, text_mask: Tensor) -> Tensor:
        """(batch, clips, dim) and (batch, words, dim) to (batch, clips, kernels)."""
        pooled = self.over_channels(pool_to_length(text, text_mask, self.over_words.in_features))
        kernels = self.over_words(rearrange(pooled, "b words d -> b d words"))
        return einsum(video, kernels * video.shape[-1] ** -0.5, "b t d, b d k -> b t k")
