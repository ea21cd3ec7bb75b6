"""Writing a run's answers."""

import logging
from pathlib import Path
from typing import cast

from lightning import Callback, LightningModule, Trainer

from vmr_zoo.metrics.corpus import corpus_scores
from vmr_zoo.metrics.scoring import means
from vmr_zoo.metrics.tables import print_corpus_scores
from vmr_zoo.models import MomentModel
from vmr_zoo.training import runs
from vmr_zoo.training.corpus import CorpusSearch
from vmr_zoo.training.results import write_results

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
            log.info(f"Wrote answers to {len(results)} queries to {self.run / runs.predictions(self.split)}")

    on_validation_end = on_predict_end = on_test_end
