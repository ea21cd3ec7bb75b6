import json
import os
from functools import partial

import pytest
import torch

from vmr_zoo.annotations import read_annotations, read_predictions
from vmr_zoo.metrics import HighlightMAP, HitAtOne, MomentMAP, RecallAtIoU, base, highlights, moments
from vmr_zoo.metrics.scoring import query_scores
from vmr_zoo.types import Annotation, Answer, Moment

LABELS = [
    {"qid": 1, "vid": "a", "query": "x", "duration": 60, "relevant_windows": [[0, 10]]},
    {"qid": 2, "vid": "a", "query": "y", "duration": 60, "relevant_windows": [[20, 40]]},
]
FIRST, SECOND = (
    {"qid": "1", "pred_relevant_windows": [[0, 10, 1]]},
    {"qid": 2, "pred_relevant_windows": [[20, 32, 1]]},
)
RATED = LABELS[0] | {"duration": 20, "relevant_windows": [[14, 18]], "relevant_clip_ids": [7, 8]}
RATED |= {"saliency_scores": [[4, 4, 4], [4, 4, 4]]}
PERFECT = {"qid": 1, "pred_relevant_windows": [[14, 18, 1]], "pred_saliency_scores": [0, 0, 0, 0, 0, 0, 0, 1, 1, 0]}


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
        ([x | {"pred_relevant_windows": [[0, 1, 2, 3]]} for x in (FIRST, SECOND)], "line 1: expected moments as"),
        ([FIRST, SECOND | {"pred_exist_score": 1}], "no pred_exist_score for qid 1"),
        ([FIRST, SECOND | {"pred_saliency_scores": [1]}], "no pred_saliency_scores for 1"),
        ([FIRST, {"qid": 2, "pred_saliency_scores": [1]}], "no pred_relevant_windows for qid 2"),
        ([{"qid": n, "pred_saliency_scores": [1]} for n in (1, 2)], "holds highlight scores alone"),
        ([{"qid": 2, "found": [[0, 1]]}], "\"pred_relevant_windows\" is missing. The keys are 'qid', 'found'"),
        ([FIRST, SECOND | {"vid": "zzz"}], "names another video than"),
        ([FIRST, SECOND | {"vmr_zoo_format": 3}], "format version 3"),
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
    windows = [x.moments for x in answers], [labels[x.qid].windows for x in answers]
    clips = [x.saliency for x in answers], [labels[x.qid].rating_table() for x in answers]
    figures = list(official_figures(predictions.with_suffix(".metrics.json")))
    assert len(figures) == 90
    for name, build, value in figures:
        metric, (preds, target) = build(), clips if name.startswith("HL") else windows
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
    rated = LABELS[0] | {"relevant_clip_ids": [0], "saliency_scores": [[4]]}
    lines = [FIRST | {"qid": n, "pred_saliency_scores": [1]} for n in range(42)]
    labels = [rated | {"qid": n, "duration": 1e6 if n % 2 else 2, "relevant_windows": [[0, 2]]} for n in range(42)]
    assert "past the limit" in evaluate(lines, labels=labels).err


def test_every_query_counts_once_however_many_there_are(evaluate):
    labels = [LABELS[0] | {"qid": n, "relevant_windows": [[0, 8]]} for n in range(5000)]
    lines = [{"qid": n, "pred_relevant_windows": [[0, 8 if n >= 4000 else 2, 1]]} for n in range(5000)]
    assert json.loads(evaluate(lines, "--json", labels=labels).out)["R1@0.5"] == 20


@pytest.mark.parametrize(
    ("label", "answer", "figures", "warning"),
    [
        ({}, {"pred_saliency_scores": 14 * [0] + 4 * [1] + [0, 0]}, {"HL-mAP": 20}, "20 scores for 10 clips"),
        ({}, {"pred_relevant_windows": [[70, 90, 1]]}, {"R1@0.5": 0}, "1 of 1 first moments lie past"),
        ({}, {"pred_relevant_windows": [[15, 15, 1]]}, {"R1@0.5": 0}, "1 of 1 first moments are empty"),
        ({"relevant_windows": [[14, 18], [0, 0], [-1, -1]]}, {}, {"mAP": 33.33}, "nothing can match 2 of 3 windows"),
        ({}, {"pred_relevant_windows": []}, {"mAP": 0, "HL-mAP": 100}, "1 of 1 answers have no moment"),
        (
            {"relevant_windows": [[0, 0]], "relevant_clip_ids": [], "saliency_scores": [[]]},
            {"pred_relevant_windows": []},
            {"rejection-accuracy": 100},
            "a query that has no moment",
        ),
        (
            {"duration": 600, "relevant_windows": [[14, 18], [0, 200]]},
            {"pred_saliency_scores": None},
            {"mAP": 50, "mAP-long": None},
            "1 ground-truth windows, such as one of qid 1, last over 150 s",
        ),
        ({"relevant_clip_ids": [14, 15]}, {"pred_saliency_scores": None}, {"mAP": 100}, "past their video's end"),
    ],
)
def test_a_doubtful_score_keeps_the_official_figure_and_gets_one_warning(label, answer, figures, warning, evaluate):
    result = evaluate([PERFECT | answer], "--json", labels=[RATED | label])
    assert json.loads(result.out).items() >= figures.items()
    assert warning in result.err and result.err.count("\n") == 1


def test_ratings_of_shorter_clips_are_refused(evaluate):
    result = evaluate([PERFECT], labels=[RATED | {"relevant_clip_ids": [14, 15]}])
    assert (result.status, result.out) == (1, "") and "its clip 15 starts at 30 s of 20 s" in result.err


def test_ratings_with_no_domain_are_refused_and_named(evaluate):
    result = evaluate([PERFECT], labels=[LABELS[0] | {"relevant_windows": None, "label": [[1, 2], [5, 4]]}])
    assert result.status == 1 and "A rating per clip under 'label', as TVSum has, is read only beside" in result.err


def test_answers_in_seconds_match_labels_in_frames(vmr_zoo, write_jsonl):
    write_jsonl("a.json", [{"v.avi": {"timestamps": [[100, 300]], "sentences": ["q"], "fps": 25, "num_frames": 1500}}])
    write_jsonl("p.jsonl", [{"qid": "v.avi_0", "pred_relevant_windows": [[4, 12, 1]]}])
    result = vmr_zoo("evaluate", "p.jsonl", "--annotations=a.json", "--json")
    assert (json.loads(result.out)["mIoU"], result.err) == (100, "")


@pytest.mark.parametrize("indent", [None, 1])
def test_predictions_may_be_one_list_or_one_object(indent, vmr_zoo, write_jsonl, tmp_path):
    command = "evaluate", "p.json", "--annotations", write_jsonl("a.jsonl", [RATED]), "--json"
    (tmp_path / "p.json").write_text(json.dumps([PERFECT], indent=indent))
    assert json.loads(vmr_zoo(*command).out)["mAP"] == 100
    (tmp_path / "p.json").write_text(json.dumps(PERFECT, indent=indent))
    assert json.loads(vmr_zoo(*command).out)["mAP"] == 100


def test_windows_with_no_score_rank_as_listed(evaluate):
    for windows, expected in ([[14, 18], [0, 4]], 100), ([[0, 4], [14, 18]], 50):
        result = evaluate([PERFECT | {"pred_relevant_windows": windows}], "--json", labels=[RATED])
        assert json.loads(result.out)["mAP"] == expected


def test_highlights_alone_get_highlight_scores_alone(evaluate):
    run = partial(evaluate, [{"qid": 1, "pred_saliency_scores": PERFECT["pred_saliency_scores"]}], labels=[RATED])
    assert {(name[:3], x) for name, x in json.loads(run("--json").out).items()} == {("HL-", 100)}
    result = run()
    assert "HL-mAP" in result.out and "moments" not in result.out and not result.err
    assert "highlight scores alone, and no moments" in run("--by=length").err


def test_predictions_may_come_through_a_pipe():
    output, source = os.pipe()
    os.write(source, json.dumps(FIRST).encode())
    os.close(source)
    with os.fdopen(output):
        assert read_predictions(f"/dev/fd/{output}")[0].moments == [Moment(0, 10, 1)]


def query(number, windows=1, answers=10, clips=10):
    truth = tuple((number % 7 + n, 14 + number % 30 + n) for n in range(windows))
    label = Annotation(number, "v", "q", 2 * clips, truth, {number % 5: (4, 3, number % 5)})
    found = [Moment(n % 9, 12 + number % 11 + n, (n * number) % 4) for n in range(answers)]
    return label, Answer(number, found, [(n * number) % 7 for n in range(clips)])


@pytest.mark.parametrize("large", [{"windows": 1000}, {"answers": 1000}, {"clips": 5000}])
def test_one_large_query_pads_no_other(large, monkeypatch):
    cells = []

    def pad(*arguments):
        padded, mask = base.pad(*arguments)
        cells.append(mask.numel())
        return padded, mask

    for module in (moments, highlights):
        monkeypatch.setattr(module, "pad", pad)
    query_scores([query(0, **large), *map(query, range(1, 200))])
    assert 200 * 31 < sum(cells) <= 200 * 31 + 2 * sum(large.values())


def test_each_query_keeps_its_place_and_its_scores_whatever_its_size(caplog):
    results = [query(n, windows=1 + n % 3 * 20, answers=n % 4 * 9, clips=[10, 70, 0][n % 3]) for n in range(8)]
    alone = [query_scores([x]) for x in results]
    together = query_scores(results)
    torch.testing.assert_close(together, {name: torch.cat([x[name] for x in alone]) for name in together})
    assert not caplog.messages  # These run after every epoch.
