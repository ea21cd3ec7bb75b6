import json
import re
from itertools import product

import numpy as np
import pytest

from vmr_zoo import InputError, evaluate
from vmr_zoo.data import read_annotations
from vmr_zoo.metrics import PresenceAUROC, RejectionAccuracy
from vmr_zoo.types import Answer, Moment

# Three queries with a moment, of which the second is missed, and four without.
SCORES = [0.9, 0.6, 0.3, 0.6, 0.4, 0.1, None]
PREDS = [[] if x is None else [[20 * (n == 1), 30, x]] for n, x in enumerate(SCORES)]
TARGET = 3 * [[[0, 30]]] + 4 * [[[0, 0]]]
AUROC = 100 * (4 + 3.5 + 2) / 12


@pytest.fixture
def files(write_jsonl):
    labels = [{"qid": n, "vid": "v", "query": "x", "duration": 30, "relevant_windows": x} for n, x in enumerate(TARGET)]
    answers = [{"qid": n, "pred_relevant_windows": x} for n, x in enumerate(PREDS)]
    return lambda name, rows: (
        write_jsonl(f"{name}.jsonl", answers[rows]),
        write_jsonl(f"{name}_y.jsonl", labels[rows]),
    )


def test_the_classes_on_paper():
    assert RejectionAccuracy()(PREDS, TARGET) == 25
    assert RejectionAccuracy(min_score=0.6)(PREDS, TARGET) == 75
    assert PresenceAUROC()(PREDS, [*TARGET[:3], [], [], [], []]) == pytest.approx(AUROC)
    assert PresenceAUROC()(PREDS[:3], TARGET[:3]).isnan()


@pytest.mark.parametrize("seed", range(3))
def test_the_auroc_equals_counting_pairs_in_any_batches(seed):
    rng, metric = np.random.default_rng(seed), PresenceAUROC()
    present = rng.random(60) < 0.4
    scores = (rng.normal(size=60) + present).round(1)
    for part in np.array_split(np.arange(60), 7):
        metric.update([[[0, 1, scores[n]]] for n in part], [[[0, 1]] if present[n] else [] for n in part])
    expected = np.mean([(a > b) + (a == b) / 2 for a, b in product(scores[present], scores[~present])])
    assert metric.compute() == pytest.approx(100 * expected)


def test_recall_is_of_the_other_queries_and_a_rejection_is_a_miss(files):
    expected = {"R1@0.5": 200 / 3, "rejection-accuracy": 25, "AUROC": AUROC}
    scores = evaluate(*files("all", slice(None)))
    assert {name: scores[name] for name in expected} == pytest.approx(expected)
    expected = {"R1@0.5": 100 / 3, "rejection-accuracy": 75, "AUROC": AUROC}
    scores = evaluate(*files("all", slice(None)), min_score=0.5)
    assert {name: scores[name] for name in expected} == pytest.approx(expected)


def test_negatives_may_be_a_file_of_their_own(files, vmr_zoo):
    (found, labels), (negatives, negative_labels) = files("with", slice(3)), files("without", slice(3, None))
    command = "evaluate", found, "--annotations", labels, "--negatives", negatives, "--min_score=0.5"
    together = evaluate(*files("all", slice(None)), min_score=0.5)
    apart = json.loads(vmr_zoo(*command, "--json").out)
    sets = {name: apart[name] for name in ("set-IoU", "set-precision")}  # Only the label file's queries count in them.
    assert apart == pytest.approx(together | sets, abs=0.01)
    assert re.search(r"rejection-accuracy +75\.00", vmr_zoo(*command).out)
    assert evaluate(negatives, negative_labels)["rejection-accuracy"] == 25
    with pytest.raises(InputError, match="finite"):
        evaluate(found, labels, min_score=float("nan"))


@pytest.mark.realdata
@pytest.mark.parametrize("name", ["qvhl_id_neg_val", "qvhl_ood_neg_val"])
def test_the_published_negative_queries(name, real_data):
    labels = read_annotations(real_data / f"annotations/negative-queries/{name}.jsonl")[:100]
    answers = [Answer(x.qid, [Moment(0, 10, n / 100)]) for n, x in enumerate(labels)]
    assert evaluate(answers, labels, min_score=0.3)["rejection-accuracy"] == pytest.approx(30)
