import json
from functools import partial

import pytest

from vmr_zoo.annotations import read_annotations, read_predictions
from vmr_zoo.metrics import HighlightMAP, HitAtOne, MomentMAP, RecallAtIoU

LABELS = [
    {"qid": 1, "vid": "a", "query": "x", "duration": 60, "relevant_windows": [[0, 10]]},
    {"qid": 2, "vid": "a", "query": "y", "duration": 60, "relevant_windows": [[20, 40]]},
]
FIRST, SECOND = (
    {"qid": "1", "pred_relevant_windows": [[0, 10, 1]]},
    {"qid": 2, "pred_relevant_windows": [[20, 32, 1]]},
)


@pytest.fixture
def evaluate(vmr_zoo, write_jsonl):
    def run(predictions, *flags, labels=LABELS):
        files = write_jsonl("p.jsonl", predictions), "--annotations", write_jsonl("labels.jsonl", labels)
        return vmr_zoo("evaluate", *files, *flags)

    return run


def test_scores_on_paper(evaluate):
    scores = json.loads(evaluate([SECOND, FIRST], "--json").out)
    expected = {
        "R1@0.5": 100,
        "R1@0.7": 50,
        "mIoU": 80,
        "mAP": 65,
        "mAP-short": 100,
        "mAP-middle": 30,
        "mAP-long": None,
    }
    assert scores.items() >= expected.items()
    assert "HL-mAP" not in scores
    assert "mAP 65.00 100.00 30.00 n/a" in " ".join(evaluate([FIRST, SECOND]).out.split())


@pytest.mark.parametrize(
    ("predictions", "message"),
    [
        ([FIRST], "p.jsonl has no line for 1 of the queries, such as qid 2"),
        (
            [FIRST, SECOND, SECOND | {"qid": 9}],
            "labels.jsonl has no labels for 1 of the queries, such as qid 9",
        ),
        ([FIRST, SECOND, SECOND], "line 3: qid 2 is on line 2 too"),
        ([FIRST, SECOND | {"pred_relevant_windows": [[9, 3, 1]]}], "line 2: the window [9.0, 3.0]"),
        ([FIRST, SECOND | {"pred_relevant_windows": [[float("nan"), 3, 1]]}], "line 2: expected each"),
        ([FIRST, SECOND | {"pred_saliency_scores": [1]}], "no pred_saliency_scores for 1"),
        ([FIRST, SECOND | {"vid": "zzz"}], "names another video than"),
        ([FIRST, SECOND | {"vmr_zoo_format": 2}], "format version 2"),
    ],
)
def test_a_mistake_is_one_message(predictions, message, evaluate):
    result = evaluate(predictions)
    assert (result.status, result.out, result.err.count("\n")) == (1, "", 1)
    assert message in result.err


def test_unlabelled_queries_are_refused(evaluate):
    result = evaluate([FIRST], labels=[LABELS[0] | {"relevant_windows": None}])
    assert result.status == 1 and "has no relevant_windows" in result.err


def official_figures(path):
    """Each figure of the official evaluator's output, as (our name, our class, its value)."""
    official = json.loads(path.read_text())
    for group in ("full", "short", "middle", "long"):
        bucket, suffix = (None, "") if group == "full" else (group, f"-{group}")
        yield f"mAP{suffix}", partial(MomentMAP, bucket=bucket), official[group]["MR-mAP"].pop("average")
        for bar, value in official[group]["MR-mAP"].items():
            yield f"mAP@{bar}{suffix}", partial(MomentMAP, float(bar), bucket), value
        for bar, value in official[group]["MR-R1"].items():
            yield f"R1@{bar}{suffix}", partial(RecallAtIoU, 1, float(bar), bucket), value
    for level, prefix in {"Fair": "HL-Fair", "Good": "HL-Good", "VeryGood": "HL"}.items():
        yield f"{prefix}-mAP", partial(HighlightMAP, level), official[f"HL-min-{level}"]["HL-mAP"]
        yield f"{prefix}-Hit1", partial(HitAtOne, level), official[f"HL-min-{level}"]["HL-Hit1"]


@pytest.mark.realdata
@pytest.mark.parametrize(
    "model", ["moment_detr", *(pytest.param(x, marks=pytest.mark.slow) for x in ("qd_detr", "univtg"))]
)
def test_the_command_and_the_classes_give_every_official_figure(model, real_data, vmr_zoo):
    predictions = real_data / f"evaluator/{model}_val.jsonl"
    annotations = real_data / "annotations/qvhighlights/highlight_val_release.jsonl"
    printed = json.loads(vmr_zoo("evaluate", predictions, "--annotations", annotations, "--json").out)

    answers, labels = read_predictions(predictions), {x.qid: x for x in read_annotations(annotations)}
    moments = [x.moments for x in answers], [labels[x.qid].windows for x in answers]
    highlights = [x.saliency for x in answers], [labels[x.qid].rating_table() for x in answers]
    figures = list(official_figures(predictions.with_suffix(".metrics.json")))
    assert len(figures) == 90
    for name, build, value in figures:
        metric, (preds, target) = build(), highlights if name.startswith("HL") else moments
        for start in range(0, len(preds), 400):
            metric.update(preds[start : start + 400], target[start : start + 400])
        assert printed[name] == round(metric.compute().item(), 2) == value, name


def test_a_subset_is_scored_only_when_asked_and_counted(evaluate):
    result = evaluate([SECOND, SECOND | {"qid": 9}], "--subset", "--json")
    assert json.loads(result.out)["mIoU"] == 60 and "1 of the 2 queries" in result.err
    assert "answers no query" in evaluate([SECOND | {"qid": 9}], "--subset").err


def test_windows_that_look_like_fractions_get_a_warning(evaluate):
    shares = [x | {"pred_relevant_windows": [[0.3, 1.08, 1]]} for x in (FIRST, SECOND)]
    assert "fractions of the video" in evaluate(shares).err and not evaluate([FIRST, SECOND]).err


def test_another_sentence_gets_a_warning_but_another_spelling_does_not(evaluate):
    assert "other sentences for 1 queries, such as qid 2" in evaluate([FIRST, SECOND | {"query": "zzz"}]).err
    assert not evaluate(
        [FIRST, SECOND | {"query": f" {LABELS[1]['query'].upper()}.", "vid": f"v_{LABELS[1]['vid']}"}]
    ).err


def test_highlights_past_the_limit_are_refused(evaluate):
    rated = LABELS[0] | {"duration": 1e6, "relevant_clip_ids": [0], "saliency_scores": [[4]]}
    lines = [FIRST | {"qid": n, "pred_saliency_scores": [1]} for n in range(21)]
    assert "past the limit" in evaluate(lines, labels=[rated | {"qid": n} for n in range(21)]).err


def test_every_query_counts_once_however_many_there_are(evaluate):
    labels = [LABELS[0] | {"qid": n, "relevant_windows": [[0, 8]]} for n in range(5000)]
    lines = [{"qid": n, "pred_relevant_windows": [[0, 8 if n >= 4000 else 2, 1]]} for n in range(5000)]
    assert json.loads(evaluate(lines, "--json", labels=labels).out)["R1@0.5"] == 20
