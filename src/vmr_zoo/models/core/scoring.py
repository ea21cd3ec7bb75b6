"""Lightning's validation, test and prediction steps."""

import warnings

import torch

from vmr_zoo.losses.targets import clip_targets
from vmr_zoo.metrics.scoring import HEADLINE, score
from vmr_zoo.models.core.accumulator import Accumulator, Ratios, Results
from vmr_zoo.models.core.answers import answers
from vmr_zoo.models.core.training import TrainingSteps
from vmr_zoo.spans import iou
from vmr_zoo.types import TVSUM_MAP, YOUTUBE_MAP, Answer, Batch


class ScoringSteps(TrainingSteps):
    _accumulator: Accumulator

    @property
    def results(self) -> Results:
        """Each query of the latest validation, test or prediction pass, with its answer, from all processes."""
        return self._accumulator.results

    @property
    def reported_metrics(self) -> tuple[str, ...]:
        """Those of the trainer's data set."""
        return (self._data and self._data.metrics) or HEADLINE

    def validation_step(self, batch: Batch, batch_idx: int) -> None:
        ratios = {}
        if not self.supervised:  # Its loss can choose a checkpoint where there are no windows to score against.
            ones = torch.ones_like(batch.duration)
            ratios["loss"] = sum(self.losses(batch).values()) * ones, ones
        self._answer(batch, ratios)

    def test_step(self, batch: Batch, batch_idx: int) -> None:
        self._answer(batch, {})

    def predict_step(self, batch: Batch, batch_idx: int) -> list[Answer]:
        return self._answer(batch, {})

    def on_validation_epoch_start(self) -> None:
        self._accumulator = Accumulator()

    on_test_epoch_start = on_predict_epoch_start = on_validation_epoch_start

    def on_validation_epoch_end(self) -> None:
        self._log_scores("val")

    def on_test_epoch_end(self) -> None:
        self._log_scores("test")

    def on_predict_epoch_end(self) -> None:
        self._accumulator.gather(self.trainer.world_size)

    def _answer(self, batch: Batch, ratios: Ratios) -> list[Answer]:
        prediction = self(batch)
        if prediction.kept is not None:
            groups = {"clips-kept": batch.video_mask}
            if batch.window_mask.any():
                groups["true-clips-kept"] = clip_targets(batch).foreground
            ratios = {**ratios, **{name: (100 * (prediction.kept & x).sum(1), x.sum(1)) for name, x in groups.items()}}
        centres = None
        if prediction.proposals is not None:
            centres = batch.relative(prediction.proposals).mean(-1)
            hits = (iou(prediction.proposals[:, :, None], batch.windows[:, None]) >= 0.5) & batch.window_mask[:, None]
            counted = hits.new_tensor([bool(x.windows) and not x.has_no_moment for x in batch.annotations])
            ratios = {**ratios, "best-of-K@0.5": (100 * hits.flatten(1).any(1), counted)}
        found = answers(batch, prediction)
        self._accumulator.add(batch.annotations, found, ratios, centres)
        return found

    def _log_scores(self, split: str) -> None:
        self._accumulator.gather(self.trainer.world_size)
        values, results = self._accumulator.ratios, self.results
        if (spread := self._accumulator.centre_spread) is not None:
            values["centre-spread"] = spread
        if labelled := [result for result in results if result[0].is_labelled]:
            if len(labelled) < len(results):
                count = f"{len(results) - len(labelled)} of {len(results)}"
                warnings.warn(f"{count} {split} queries have no window. The scores are the others'.", stacklevel=1)
            scores = score(labelled)
            values |= {name: value for name in self.reported_metrics if (value := scores.get(name)) is not None}
        for name, value in values.items():
            self.log(f"{split}/{name}", value, prog_bar=name in ("R1@0.5", "mAP", TVSUM_MAP, YOUTUBE_MAP))
