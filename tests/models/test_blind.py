import re
from pathlib import Path

import pytest

from vmr_zoo import FixedSpan, InputError, load
from vmr_zoo.types import Annotation


@pytest.fixture
def blind(vmr_zoo, repository):
    def run(command, recipe, *flags):
        result = vmr_zoo(command, "--config", repository / f"recipes/{recipe}.yaml", *flags)
        assert result.status == 0, result.err
        return {name: float(value) for name, value in re.findall(r"test/(\S+) +([\d.]+)", result.out)}

    return run


@pytest.fixture
def labels_only(write_jsonl):
    """In videos of any length, "first" means the first quarter, and "finally", the rarer, the last."""
    for split, count in [("train", 600), ("val", 6), ("test", 6)]:
        rows = [{"qid": f"{split}{n}", "vid": f"{split}{n}", "duration": 4 * (n + 1)} for n in range(count)]
        for n, row in enumerate(rows):
            word, start = ("first", 0) if n % 3 else ("finally", 3)
            row |= {"query": f"{word} he sits", "relevant_windows": [[start * (n + 1), (start + 1) * (n + 1)]]}
        path = write_jsonl(f"labels/{split}.jsonl", rows)
    return ["--data.root", path.parent]


@pytest.mark.parametrize(
    ("objective", "moments"),
    [
        # The first half meets both the whole and the first quarter at an IoU of exactly 0.5. Nothing meets the third.
        ("R1@0.5", [(0, 50, 2 / 3)]),
        # The whole has IoUs of 1, 0.25 and 0.1. The first quarter then raises the second query's from 0.25 to 1.
        ("mIoU", [(0, 100, 1.35 / 3), (0, 25, 0.75 / 3)]),
    ],
)
def test_fixed_spans_on_paper(objective, moments):
    model = FixedSpan(objective, steps=4, top_k=len(moments))
    with pytest.raises(InputError, match="not fitted"):
        model.retrieve(None, "anything", 100)
    model.prepare([Annotation(n, "v", "q", 40, (window,)) for n, window in enumerate([(0, 40), (0, 10), (36, 40)])])
    assert model.retrieve(None, "anything", 100) == [pytest.approx(moment, abs=1e-4) for moment in moments]


def test_a_fixed_span_needs_no_features_and_no_fit_but_may_have_one(blind, labels_only):
    scores = blind("test", "fixed_span", *labels_only)
    assert (scores["R1@0.5"], scores["R5@0.5"]) == (66.67, 100)

    blind("fit", "fixed_span", *labels_only)
    Path("labels/train.jsonl").unlink()
    assert blind("test", "fixed_span", *labels_only, "--ckpt_path=runs/fixed_span/version_1/best.ckpt") == scores


@pytest.mark.slow
def test_the_query_only_guess_learns_where_words_lie(blind, labels_only):
    blind("fit", "query_only", *labels_only)
    assert blind("test", "query_only", *labels_only)["R1@0.5"] == 100
    assert blind("test", "query_only", *labels_only, "--data.shuffle_queries=true")["R1@0.5"] < 100
    assert load("runs/query_only/version_0/last.ckpt").retrieve(None, "Finally, a zebra sits.", 100)[0].start >= 50


@pytest.mark.slow
@pytest.mark.realdata
@pytest.mark.parametrize(
    ("folder", "data", "objective", "expected"),
    [
        ("charades", "CharadesSTA", "R1@0.5", {"R1@0.3": 40.3, "R1@0.5": 30.6, "R1@0.7": 15.2}),
        ("charades-cnm", "CharadesCNM", "R1@0.5", {"R1@0.3": 47.5, "R1@0.5": 36.1, "R1@0.7": 17.9}),
        ("activitynet", "ActivityNetCaptions", "mIoU", {"R1@0.1": 82.6, "R1@0.3": 48.0, "R1@0.5": 21.2}),
    ],
)
def test_a_fixed_span_gets_the_scores_of_an_independent_search(folder, data, objective, expected, blind, real_data):
    flags = ["--data", data, "--data.root", real_data / "annotations" / folder, "--model.objective", objective]
    scores = blind("test", "fixed_span", *flags)
    assert {name: scores[name] for name in expected} == pytest.approx(expected, abs=0.051)
