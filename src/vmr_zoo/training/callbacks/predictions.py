"""Writing a run's answers, and the zip file of them that QVHighlights' evaluation server takes."""

import logging
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import cast
from zipfile import ZIP_DEFLATED, ZipFile

from lightning import Callback, LightningModule, Trainer

from vmr_zoo.annotations import write_predictions
from vmr_zoo.data import QVHighlights
from vmr_zoo.data.mixed import MixedDataset, under_name
from vmr_zoo.data.mixture import Mixture
from vmr_zoo.errors import InputError
from vmr_zoo.files import atomic
from vmr_zoo.metrics.corpus import corpus_scores
from vmr_zoo.metrics.evaluator import Results
from vmr_zoo.metrics.scoring import means
from vmr_zoo.metrics.tables import print_corpus_scores
from vmr_zoo.models import MomentModel
from vmr_zoo.training import runs
from vmr_zoo.training.corpus import CorpusSearch
from vmr_zoo.training.results import write_results
from vmr_zoo.types import Answer

log = logging.getLogger(__name__)


class PredictionWriter(Callback):
    """Writes the answers of a pass outside training, and each query's scores.

    Args:
        corpus: What adds each query's best moments among all of the split's videos.
    """

    def __init__(self, run: Path, split: str, corpus: CorpusSearch | None = None) -> None:
        self.run, self.split, self.corpus = run, split, corpus

    def on_test_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.is_global_zero:
            model = cast(MomentModel, pl_module)
            results = model.results
            if self.corpus:
                found = self.corpus()
                results = [(x, answer._replace(corpus=found[x.qid])) for x, answer in results]
                print_corpus_scores(
                    means(corpus_scores([x for x in results if x[0].windows and not x[0].has_no_moment]))
                )
            write_results(self.run, self.split, results, model.reported_metrics)
            if isinstance(data := model.datamodule, Mixture):
                self._write_each(data.dataset(self.split), {x.qid: answer for x, answer in results})
            log.info(f"Wrote answers to {len(results)} queries to {self.run / runs.predictions_file(self.split)}")

    on_validation_end = on_predict_end = on_test_end

    def _write_each(self, dataset: MixedDataset, answers: Mapping[int | str, Answer]) -> None:
        """For each data set, a file with its own ids, such as `predictions.NAME.jsonl`."""
        results: dict[str, Results] = defaultdict(list)
        for name, part in zip(dataset.names, dataset.parts, strict=True):
            results[name] += [
                (x, answers[qid]) for x in part.annotations if (qid := under_name(name, x).qid) in answers
            ]
        for name, own in results.items():
            write_predictions((self.run / runs.predictions_file(self.split)).with_suffix(f".{name}.jsonl"), own)


def write_submission(trainer: Trainer, data: QVHighlights, run: Path) -> None:
    """After `predict`. The server scores the val split too, so that is answered here."""
    files = {"hl_test_submission.jsonl": runs.predictions_file("test")}
    try:
        loader = data.val_dataloader()
    except InputError as error:
        log.warning(f"The submission will lack the val split, which the server also wants. {error}")
    else:
        (writer,) = (x for x in trainer.callbacks if isinstance(x, PredictionWriter))  # type: ignore[attr-defined]
        writer.split, writer.corpus = "val", None
        trainer.predict(trainer.lightning_module, loader, return_predictions=False)
        files["hl_val_submission.jsonl"] = runs.predictions_file("val")

    if trainer.is_global_zero:
        with atomic(run / "submission.zip") as draft, ZipFile(draft, "w", ZIP_DEFLATED) as archive:
            for name, source in files.items():
                archive.write(run / source, name)
        log.info(f"Wrote the submission to {run / 'submission.zip'}")
