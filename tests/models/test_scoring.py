"""What validation logs, under a plain Trainer."""

from dataclasses import replace

import pytest
import torch
from lightning import Trainer
from torch.utils.data import DataLoader

from vmr_zoo import DDCNet
from vmr_zoo.components.gaussian import Proposals
from vmr_zoo.metrics import Evaluator
from vmr_zoo.types import Prediction

pytestmark = pytest.mark.filterwarnings("ignore::lightning.pytorch.utilities.warnings.PossibleUserWarning")


def validate(batch, spans):
    """The scores of a DDCNet whose generator gives these relative spans."""
    model, spans = DDCNet(12, hidden_dim=8, layers=1, proposals=2, vocabulary_size=9), torch.tensor(spans)
    model.prepare(batch.annotations)
    model.network.proposer.register_forward_hook(lambda _, __, given: Proposals(spans, given.masks))
    trainer = Trainer(accelerator="cpu", logger=False, enable_progress_bar=False)
    return trainer.validate(model, DataLoader([batch], batch_size=None, collate_fn=lambda x: x), verbose=False)[0]


def test_the_spread_of_centres_and_best_of_k_on_paper(make_batch):
    batch = make_batch((10, 3, [(0, 4), (16, 20)]), (20, 3, [(0, 4)]))
    # The first proposal's centres are 0.3 and 0.5, and the second's stay at 0.9, on the first query's second window.
    scores = validate(batch, [[[0.2, 0.4], [0.8, 1]], [[0.4, 0.6], [0.8, 1]]])
    assert scores["val/centre-spread"] == pytest.approx((10 + 0) / 2, abs=1e-4)
    assert scores["val/best-of-K@0.5"] == 50


def test_a_query_without_windows_leaves_the_others_their_scores(make_batch):
    batch = make_batch((10, 3, [(0, 4)]), (11, 3, []), (12, 3, [(20, 24)]))
    with pytest.warns(UserWarning, match="1 of 3 val queries have no window"):
        scores = validate(batch, [[[0, 0.2], [0, 0.2]]] * 3)
    assert scores["val/R1@0.5"] == scores["val/best-of-K@0.5"] == 50


def test_a_video_that_was_read_in_chunks_has_no_part_in_the_spread_of_centres(make_batch):
    evaluator, batch = Evaluator(), make_batch((10, 3, [(0, 4)]))
    answer = Prediction(torch.tensor([[[0.0, 4]]]), torch.ones(1, 1), torch.ones(1, 1, dtype=torch.bool))
    for proposals in (answer.spans, None, answer.spans + 4):  # The centres are at 0.1 and 0.3 of the video.
        evaluator.update(batch, replace(answer, proposals=proposals))
    assert evaluator.compute()["centre-spread"] == pytest.approx(10)
