"""What can be had with no model of one's own: a blind guess, and training-free retrieval."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch.utils.data import DataLoader

from vmr_zoo.data.mixed import SplitDataset
from vmr_zoo.data.mixture import Data
from vmr_zoo.data.samples import Needs, collate
from vmr_zoo.models import FixedSpan, MomentModel, SimilarityPlus
from vmr_zoo.postprocessing.answers import answers
from vmr_zoo.types import Answer, Batch


@contextmanager
def reading_for(data: Data, needs: Needs) -> Iterator[None]:
    before, data.needs = data.needs, needs
    try:
        yield
    finally:
        data.needs = before


def blind(data: Data, split: str) -> tuple[FixedSpan, SplitDataset]:
    """The recipe `fixed_span`, and the split as it reads it."""
    model = FixedSpan()
    with reading_for(data, model.needs):
        model.prepare(data.dataset("train").annotations)
        return model, data.dataset(split)


def training_free(data: Data, split: str) -> tuple[SimilarityPlus, SplitDataset]:
    """The recipe `similarity_plus`, and the split as it reads it. Data with no shared space is refused."""
    with reading_for(data, Needs(windows=False, shared_space=True, pooling=False, whole_up_to=math.inf)):
        dataset = data.dataset(split)
        model = SimilarityPlus(data.video_dim, data.text_dim, sentence_dim=data.sentence_dim)
        model.take_bank(data)
        return model, dataset


def batches(dataset: SplitDataset, size: int, device: torch.device) -> Iterator[Batch]:
    loader = DataLoader(dataset, dataset.batch_size(size), collate_fn=collate, generator=torch.Generator())
    return (batch.to(device) for batch in loader)


@torch.no_grad()
def answered(model: MomentModel, dataset: SplitDataset, batch_size: int) -> list[Answer]:
    """With no trainer. The model must be in evaluation mode."""
    parts = (x for batch in batches(dataset, batch_size, model.device) for x in model.read(batch))
    return [x for part in parts for x in answers(*part)]
