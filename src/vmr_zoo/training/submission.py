"""The zip file that QVHighlights' evaluation server takes."""

import logging
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile

from lightning import Trainer

from vmr_zoo.data import QVHighlights
from vmr_zoo.errors import InputError
from vmr_zoo.files import atomic
from vmr_zoo.training.callbacks.predictions import PredictionWriter

log = logging.getLogger(__name__)


def write_submission(trainer: Trainer, data: QVHighlights, run: Path) -> None:
    """After `predict`. The server scores the val split too, so that is answered here."""
    files = {"hl_test_submission.jsonl": "predictions.jsonl"}
    try:
        loader = data.val_dataloader()
    except InputError as error:
        log.warning(f"The submission will lack the val split, which the server also wants. {error}")
    else:
        (writer,) = (x for x in trainer.callbacks if isinstance(x, PredictionWriter))  # type: ignore[attr-defined]
        writer.split, writer.corpus = "val", None
        trainer.predict(trainer.lightning_module, loader, return_predictions=False)
        files["hl_val_submission.jsonl"] = "val_predictions.jsonl"

    if trainer.is_global_zero:
        with atomic(run / "submission.zip") as draft, ZipFile(draft, "w", ZIP_DEFLATED) as archive:
            for name, source in files.items():
                archive.write(run / source, name)
        log.info(f"Wrote the submission to {run / 'submission.zip'}")
