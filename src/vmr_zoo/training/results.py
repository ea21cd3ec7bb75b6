"""What a run keeps for a report: each query's usual scores, and the answers and labels from which any other follows."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from vmr_zoo.annotations import write_annotations, write_predictions
from vmr_zoo.errors import InputError
from vmr_zoo.files import atomic
from vmr_zoo.metrics.scoring import query_scores
from vmr_zoo.training import runs
from vmr_zoo.types import Annotation, Answer


def result_files(split: str) -> tuple[str, ...]:
    return runs.predictions_file(split), runs.labels_file(split), runs.scores_file(split)


def write_results(run: Path, split: str, results: Sequence[tuple[Annotation, Answer]], metrics: Sequence[str]) -> None:
    """The scores are in percent, for the queries that have labels and the metrics that count all of those."""
    write_predictions(run / runs.predictions_file(split), results)
    if labelled := [label for label, _ in results if label.is_labelled]:
        write_annotations(run / runs.labels_file(split), labelled)
    if not (results := [result for result in results if result[0].is_labelled and not result[0].has_no_moment]):
        return
    scores = {name: 100 * x.numpy() for name, x in query_scores(results).items() if len(x) == len(results)}
    table = pd.DataFrame({"qid": [x.qid for x, _ in results], "vid": [x.vid for x, _ in results]})
    with atomic(run / runs.scores_file(split)) as draft:
        table.assign(**{name: scores[name] for name in metrics if name in scores}).to_csv(draft, index=False)


def read_query_scores(run: Path, split: str) -> pd.DataFrame:
    """Indexed by video and query."""
    path = run / runs.scores_file(split)
    try:
        table = pd.read_csv(path, dtype={"qid": str, "vid": str}, keep_default_na=False)
        return table.set_index(["vid", "qid"]).sort_index().astype(float)
    except (OSError, ValueError, KeyError) as error:
        raise InputError(f"Cannot read {path}: {error}") from None
