"""Cross-attention from clips to words."""

from torch import Tensor, nn


class CrossAttention(nn.Module):
    """Each clip attends to the words (eq. 1); an MLP of the result is added to the clip."""

    def __init__(self, dim: int, dropout: float = 0.0) -> None:
        super().__init__()
        self.query = nn.Linear(dim, dim)
        self.key = nn.Linear(dim, dim, bias=False)  # A bias would cancel in the softmax.
        self.value = nn.Linear(dim, dim)
        self.mlp = nn.Sequential(nn.Linear(dim, dim), nn.ReLU(), nn.Linear(dim, dim), nn.Dropout(dropout))

    def forward(self, video: Tensor, text: Tensor, text_mask: Tensor) -> Tensor:
        """(batch, clips, dim) and (batch, words, dim) to (batch, clips, dim)."""
        attended = nn.functional.scaled_dot_product_attention(
            self.query(video), self.key(text), self.value(text), attn_mask=text_mask[:, None]
        )
        return video + self.mlp(attended)
