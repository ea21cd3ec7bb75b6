import json

import pytest

from vmr_zoo import InputError, evaluate
from vmr_zoo.annotations import read_predictions
from vmr_zoo.metrics import CorpusRecallAtIoU, VideoRecall

TARGET = [[("a", 0, 10)], [("b", 0, 10), ("b", 20, 30)], [("c", 5, 15)]]
PREDS = [
    [("a", 0, 6, 0.9)],  # Right at once, with IoU 0.6.
    [("a", 0, 10, 0.9), ("a", 20, 30, 0.8), ("b", 12, 18, 0.7), ("b", 20, 30, 0.6)],  # Second video, fourth moment.
    [],
]


@pytest.fixture
def labels(write_jsonl):
    rows = [
        {"qid": n, "vid": x[0][0], "query": "x", "relevant_windows": [y[1:] for y in x]} for n, x in enumerate(TARGET)
    ]
    return write_jsonl("labels.jsonl", rows)


@pytest.mark.parametrize(
    ("metric", "hits"),
    [
        (VideoRecall(1), 1),
        (VideoRecall(2), 2),
        (CorpusRecallAtIoU(1, 0.5), 1),
        (CorpusRecallAtIoU(3, 0.5), 1),
        (CorpusRecallAtIoU(4, 0.5), 2),
        (CorpusRecallAtIoU(4, 0.7), 1),
    ],
)
def test_the_classes_on_paper(metric, hits):
    assert metric(PREDS, TARGET) == pytest.approx(100 * hits / 3)


def test_rows_with_no_video_are_refused():
    with pytest.raises(InputError, match=r"\[vid, start, end, score\]"):
        VideoRecall()([[(0, 6, 0.9)]], TARGET[:1])


def test_a_file_of_corpus_moments_alone(labels, write_jsonl, vmr_zoo):
    file = write_jsonl("found.jsonl", [{"qid": n, "pred_corpus_moments": x} for n, x in enumerate(PREDS)])
    scores = json.loads(vmr_zoo("evaluate", file, "--annotations", labels, "--json").out)
    assert "mAP" not in scores
    assert [scores[x] for x in ("VR@1", "VR@5", "VCMR-R5@0.5", "VCMR-R1@0.7")] == [33.33, 66.67, 66.67, 0]
    assert "right video" in vmr_zoo("evaluate", file, "--annotations", labels).out


@pytest.mark.parametrize(
    ("first", "message"),
    [(None, "no pred_corpus_moments"), ([[7, 0, 6, 1]], "vid as text"), ([["a", 6, 0, 1]], "ends before it starts")],
)
def test_bad_corpus_moments_are_refused(first, message, labels, write_jsonl):
    rows = [
        {"qid": n, "pred_relevant_windows": [], "pred_corpus_moments": x} for n, x in enumerate([first, *PREDS[1:]])
    ]
    with pytest.raises(InputError, match=message):
        evaluate(write_jsonl("found.jsonl", rows), labels)


def test_videos_under_other_names_are_refused(labels, write_jsonl):
    file = write_jsonl("found.jsonl", [{"qid": n, "pred_corpus_moments": [["a.mp4", 0, 10, 1]]} for n in range(3)])
    with pytest.raises(InputError, match=r"such as a\.mp4, and none of the labels'"):
        evaluate(file, labels)


def test_an_answer_has_its_corpus_and_a_rejection_keeps_it(labels, write_jsonl):
    rows = [{"qid": n, "pred_relevant_windows": [[0, 10, n]], "pred_corpus_moments": x} for n, x in enumerate(PREDS)]
    answers = read_predictions(write_jsonl("found.jsonl", rows))
    assert answers[0].corpus == PREDS[0]
    assert evaluate(answers, labels, min_score=0.5)["VR@1"] == pytest.approx(100 / 3)
