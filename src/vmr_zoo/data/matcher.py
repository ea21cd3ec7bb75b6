"""A linear match of sentences and clips, fitted in closed form, that tells one video's moments from another's."""

from dataclasses import dataclass
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor

from vmr_zoo.data.mixed import SplitDataset
from vmr_zoo.data.samples import collate
from vmr_zoo.data.shared_space import above_chance, is_significant
from vmr_zoo.spans import intersection
from vmr_zoo.types import Batch

_FEWEST, _MOST, _AT_ONCE = 40, 4096, 32  # Queries.
_HELD_OUT = 5  # One in so many.
_RANK, _RIDGE = 128, 0.3  # The ridge is in mean variances.
_WORD_BUCKETS = 1024


@dataclass(frozen=True)
class Matcher:
    """Regularised canonical correlation of each training sentence with the mean clip of its ground-truth windows.

    It ranks the chunks of a long video for any model, and needs no shared space. Its tensors stay on the host.

    Attributes:
        video: (video_dim + 1, rank), an affine map.
        text: (width + 1, rank), likewise for the mean word, or without text features for a bag of hashed words.
        weight: (), from 0 to 1: how well it told held-out moments apart.
    """

    video: Tensor
    text: Tensor
    weight: Tensor

    @classmethod
    def fitted(cls, dataset: SplitDataset, has_text_features: bool = True, earlier: Self | None = None) -> Self | None:
        """None if the queries are too few, or if it does no better than chance on those that are held out.

        Args:
            earlier: That of the model which is being fine-tuned. It stays unless a new one beats it, or it fails here.
        """
        order = sorted(range(len(dataset)), key=lambda n: dataset.annotations[n].vid)[:: len(dataset) // _MOST + 1]
        if not dataset.parts[0].video or len(order) < (_FEWEST // _HELD_OUT if earlier else _FEWEST):
            return earlier
        moments, sentences, dataset = [], [], dataset.untransformed()
        for start in range(0, len(order), _AT_ONCE):
            batch = collate([dataset[n, n] for n in order[start : start + _AT_ONCE]])
            moments.append(_mean_clip(batch))
            sentences.append(_sentence(batch, has_text_features))
        video, text = torch.cat(moments), torch.cat(sentences)
        held = len(order) // _HELD_OUT if len(order) >= _FEWEST else len(order)

        def margin(of_video: Tensor, of_text: Tensor) -> float:
            fits = _mapped(text[:held], of_text) @ _mapped(video[:held], of_video).T
            return above_chance(fits, ~torch.eye(held, dtype=torch.bool))

        old = margin(earlier.video, earlier.text) if earlier else 0.0
        new = margin(*_canonical(video[held:], text[held:])) if held < len(order) else 0.0
        if new > old and is_significant(new, held):
            return cls(*_canonical(video, text), torch.tensor(2 * new))
        return earlier if earlier and old > earlier.weight / 4 else None  # Half of its own margin.

    def __call__(self, batch: Batch, has_text_features: bool) -> Tensor | None:
        """(batch, clips) cosines. None for a bare sentence, if it was fitted on text features."""
        if has_text_features and not batch.text.numel():
            return None
        sentence = _mapped(_sentence(batch, has_text_features), self.text)
        return (_mapped(batch.video, self.video) @ sentence[..., None]).squeeze(-1)


def _mean_clip(batch: Batch) -> Tensor:
    """Of the windows, or of the whole video where there are none."""
    inside = intersection(batch.clip_spans[:, :, None], batch.windows[:, None]).sum(-1)
    weights = F.normalize(torch.where(inside.any(1, keepdim=True), inside, batch.video_mask), p=1)
    return (weights[:, None] @ batch.video).squeeze(1)


def _sentence(batch: Batch, has_text_features: bool) -> Tensor:
    if has_text_features:
        return F.normalize(batch.text.sum(1))
    keys = batch.sentence_keys()
    return F.normalize((F.one_hot(keys % _WORD_BUCKETS, _WORD_BUCKETS) * (keys > 0)[..., None]).sum(1).float())


def _mapped(x: Tensor, affine: Tensor) -> Tensor:
    affine = affine.to(x.device)
    return F.normalize(x @ affine[:-1] + affine[-1], dim=-1)


def _canonical(video: Tensor, text: Tensor) -> tuple[Tensor, Tensor]:
    """From paired rows, the two affine maps. Each direction counts by its correlation."""
    means = video.mean(0), text.mean(0)
    video, text = video - means[0], text - means[1]
    roots = _root(video), _root(text)
    whitened = torch.linalg.solve_triangular(roots[0], video.T @ text, upper=False)
    whitened = torch.linalg.solve_triangular(roots[1], whitened.T, upper=False)
    right, correlations, left = torch.linalg.svd(whitened, full_matrices=False)
    maps = [
        torch.linalg.solve_triangular(root.T, (directions * correlations)[:, :_RANK], upper=True)
        for root, directions in zip(roots, (left.T, right), strict=True)
    ]
    of_video, of_text = (torch.cat([x, -mean[None] @ x]) for x, mean in zip(maps, means, strict=True))
    return of_video, of_text


def _root(centred: Tensor) -> Tensor:
    """The Cholesky factor of the scatter matrix, with its ridge."""
    scatter = centred.T @ centred
    return torch.linalg.cholesky(scatter + (_RIDGE * scatter.diag().mean() + 1e-6) * torch.eye(len(scatter)))
