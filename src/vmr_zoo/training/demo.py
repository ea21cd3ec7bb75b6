"""`vmr-zoo demo`: make data, train, score beside a blind guess, and draw one result."""

import logging
from pathlib import Path

from vmr_zoo.data.synthetic import write_synthetic_data
from vmr_zoo.metrics.scoring import score
from vmr_zoo.metrics.tables import print_columns
from vmr_zoo.models import FixedSpan
from vmr_zoo.plots import plot_timeline
from vmr_zoo.training import runs
from vmr_zoo.training.cli import RecipeCLI
from vmr_zoo.types import Answer

log = logging.getLogger(__name__)


def run_demo(out: Path) -> None:
    """Everything goes into a new numbered folder under `out`."""
    folder = runs.new_run(out)
    write_synthetic_data(folder / "data")
    log.info(f"Wrote a synthetic data set to {folder / 'data'}")

    options = [
        f"--config={Path(__file__).with_suffix('.yaml')}",
        f"--data.root={folder / 'data'}",
        f"--trainer.default_root_dir={folder / 'runs'}",
    ]
    training = RecipeCLI("fit", options).prepare().execute()
    results = RecipeCLI("predict", options).prepare().execute().model.results

    guess = FixedSpan()
    guess.prepare(training.datamodule.annotations("train"))
    blind = [(x, Answer(x.qid, guess.retrieve(None, x.query, x.duration))) for x, _ in results]
    print(f"Scores on {len(results)} synthetic test queries. The blind guess is one fixed span.")
    print_columns({"DRNet": score(results), "blind guess": score(blind)}, ["R1@0.5", "R1@0.7", "mIoU"])

    annotation, answer = results[0]
    plot_timeline(annotation, answer.moments[:5]).savefig(folder / "result.png")
    print(f"Picture of the first test query: {folder / 'result.png'}")
    print(f"Checkpoint: {training.run.folder / runs.BEST}")
