"""Whether sentences and clips lie in one space. That is known or measured, since equal widths do not tell."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING

import torch
import torch.nn.functional as F
from torch import Tensor

from vmr_zoo.components.zero_shot import best_clips_mean
from vmr_zoo.data.features import FeatureStore
from vmr_zoo.data.samples import Preprocessing
from vmr_zoo.data.streams import canonical_name
from vmr_zoo.errors import InputError, require
from vmr_zoo.types import Annotation

if TYPE_CHECKING:
    from vmr_zoo.data.datamodule import MomentDataModule

_FEWEST, _MOST = 8, 256  # Videos.
_CLEARLY = 0.15  # Above chance. It will do where the videos are too few for significance.
_UNIFORM_SPREAD = 12**-0.5


def with_shared_space(prepared: Preprocessing, data: "MomentDataModule") -> Preprocessing:
    """With the sentence's vector, if the model reads one. A trained model gets it as it did in training."""
    needs, trained = data.needs, data.needs.trained
    has_pooled = needs.text and data.pooled_stream is not None
    is_read = needs.shared_space or bool(data.shared_stream and needs.text)
    if trained:
        is_read, has_pooled = trained.shared_stream is not None, has_pooled and trained.pooled_sentence
    elif not is_read and needs.cosine and needs.text and prepared.stream_dims == (data.text_dim,):
        prepared = replace(prepared, related=data.sentence_dim == data.text_dim and data.is_related(0))
        is_read = has_pooled and prepared.related is not False
    if not is_read:
        return prepared
    width = data.sentence_dim if has_pooled else data.text_dim
    index = shared_index(data.video_names, prepared.stream_dims or (), data.shared_stream, width)
    related = trained.related if trained else data.is_related(index)
    require(
        related is not False,
        f"The model rests on a cosine, but the sentences share no space with the clips of {data.video_names[index]}: "
        f"their {'pooler_output' if has_pooled else 'mean word'} fits their own videos no better than others. Use one "
        "encoder's features for both, with CLIP's pooler_output, or a recipe such as drnet_plus_small. If you know "
        "that they do share one, name the stream with --data.shared_stream.",
    )
    return replace(prepared, shared_stream=index, pooled_sentence=has_pooled, related=related)


def shared_candidates(names: Sequence[str], chosen: str | None) -> list[str]:
    """The chosen stream, or else the only one, or else those that are CLIP's."""
    return [chosen] if chosen else [x for x in names if len(names) == 1 or canonical_name(x) == "clip"]


def shared_index(names: Sequence[str], widths: Sequence[int], chosen: str | None, sentence_dim: int) -> int:
    """The index of the stream that shares the sentence's space."""
    need = "A sentence can only be compared with clips in a space that they share, as CLIP's features do"
    require(sentence_dim > 0, f"{need}, but no text features are read. Name them with --data.text_features.")
    found = shared_candidates(names, chosen)
    require(len(found) == 1, f"{need}. Say which of {list(names)} is in that space, with --data.shared_stream.")
    index = names.index(found[0])
    require(
        widths[index] == sentence_dim,
        f"{need}, but the stream {found[0]} has width {widths[index]} and the sentence {sentence_dim}. Choose the "
        "same encoder's with --data.text_features, or a recipe that needs no shared space, such as drnet_plus_small.",
    )
    return index


def are_related(video: FeatureStore, text: FeatureStore, records: Sequence[Annotation]) -> bool | None:
    """Whether sentences fit their own videos better than the others. It takes one for each video, and no window.

    It is None if the videos are too few to tell, or all have the same sentence.
    """
    queries = [*{x.vid: x for x in records if x.vid in video and x.qid in text and not x.has_no_moment}.values()]
    sentences = {}
    for x in queries[:: len(queries) // _MOST + 1]:
        with suppress(InputError):  # Whoever needs a damaged file will say so.
            sentences[x.vid] = F.normalize(F.normalize(text.read(x.qid), dim=-1).sum(0), dim=0)
    if len(sentences) < _FEWEST or len({x.shape for x in sentences.values()}) > 1:
        return None
    vectors, columns = torch.stack([*sentences.values()]), {}
    vectors = vectors - vectors.mean(0)  # Some clips are close to every sentence.
    for index, vid in enumerate(sentences):
        with suppress(InputError):
            if (clips := F.normalize(video.read(vid), dim=-1)).shape[1] == vectors.shape[1]:
                columns[index] = best_clips_mean(vectors @ clips.T, torch.tensor(True))
    kinds = vectors.unique(dim=0, return_inverse=True)[1][[*columns]]
    if len(columns) < _FEWEST or len(kinds.unique()) == 1:
        return None
    fits = torch.stack([*columns.values()], dim=1)[[*columns]]
    margin = above_chance(fits - fits.mean(0), kinds[:, None] != kinds)
    return margin > _CLEARLY or is_significant(margin, len(fits))


def above_chance(fits: Tensor, rivals: Tensor) -> float:
    """From -0.5 to 0.5: how much more often than not, in (n, n) fits, a row's own column beats those of `rivals`."""
    return (fits.diag()[:, None] - fits)[rivals].sign().mean().item() / 2


def is_significant(margin: float, rows: int) -> bool:
    """Whether such a margin is three standard errors."""
    return margin > 3 * _UNIFORM_SPREAD / rows**0.5
