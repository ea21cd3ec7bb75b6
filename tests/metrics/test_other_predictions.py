"""Prediction files in other code bases' forms, and under their ids."""

import json
import random
from pathlib import Path

import pytest

from vmr_zoo import InputError, evaluate
from vmr_zoo.types import Annotation, Answer, Moment

LABELS = [
    Annotation(0, "v_a", "A dog runs.", 60, ((0, 10),)),
    Annotation(1, "v_a", "A dog sleeps.", 60, ((20, 40),)),
    Annotation(2, "b_60.0", "A dog runs.", 60, ((50, 60),)),
]
SPANS = [[0, 10], [20, 32], [30, 40]]  # IoUs of 1, 0.6 and 0.
ROWS = [{"vid": x.vid, "query": x.query, "timestamp": [span]} for x, span in zip(LABELS, SPANS, strict=True)]
FORMS = {
    "by id": {str(n): [x] for n, x in enumerate(SPANS)},
    "one window by id": dict(enumerate(SPANS)),
    "ids inside, under other keys": {str(2 - n): {"query_id": n, "pred": x} for n, x in enumerate(SPANS)},
    "colliding ids": {str(2 - n): x for n, x in enumerate(ROWS)},
    "ids swapped within a video": dict(zip([1, 0, 2], ROWS, strict=True)),
    "unknown ids": {f"q{n}": x for n, x in enumerate(ROWS)},
    "no ids": ROWS,
    "wrapped": {"version": 1, "results": ROWS},
    "beside the truth": [
        x | {"timestamp": y.windows, "pred_timestamp": x["timestamp"][0]} for x, y in zip(ROWS, LABELS, strict=True)
    ],
    "other spellings": [
        {"video_path": f"clips/{x.vid.removeprefix('v_')}.mp4", "sentence": x.query.upper()[:-1], "prediction": span}
        for x, span in zip(LABELS, SPANS, strict=True)
    ],
}


@pytest.fixture
def score(tmp_path):
    def run(document, labels=LABELS, indent=None, **options):
        (tmp_path / "p.json").write_text(json.dumps(document, indent=indent))
        return evaluate(tmp_path / "p.json", labels, **options)

    return run


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_score_on_paper(form, score):
    assert score(FORMS[form])["mIoU"] == score(FORMS[form], indent=1)["mIoU"] == pytest.approx(160 / 3)


@pytest.mark.parametrize(
    ("document", "message"),
    [
        ([x | {"answer": "from 3 to 5 s"} for x in ROWS], "'timestamp' may be the ground truth"),
        ([x | {"pred": [], "pred_spans": []} for x in ROWS], "could each be the moments"),
        ([{"qid": n, "relevant_windows": [x]} for n, x in enumerate(SPANS)], '"pred_relevant_windows" is missing'),
        (ROWS[:2], "no line for 1 of the queries, such as qid 2.*--subset"),
        ([*ROWS[1:], ROWS[0] | {"query": "A cat."}], "no query with the video and the sentence of 1 answers.*'A cat.'"),
        ([*ROWS, ROWS[0] | {"timestamp": []}], "nothing tells which label"),
        ([x | {"vid": "b_60.1"} for x in ROWS], "Are they of the same split"),
        ({"a": ROWS, "b": ROWS}, "several lists of objects"),
    ],
)
def test_what_could_be_scored_wrongly_is_refused(document, message, score):
    with pytest.raises(InputError, match=message):
        score(document)


@pytest.mark.parametrize("numbered", [False, True])
def test_answers_beyond_the_labels_are_left_out_if_they_name_their_videos(numbered, score, caplog):
    rows = [*ROWS, ROWS[0] | {"query": "A cat."}]
    assert score(dict(enumerate(rows)) if numbered else rows)["mIoU"] == pytest.approx(160 / 3)
    assert "are left out" in caplog.text


def test_a_repeated_sentence_is_matched_only_where_the_order_cannot_matter(score, caplog):
    def twice(window, answer, **options):
        labels = [*LABELS, Annotation(3, "v_a", "A dog runs.", 60, (window,))]
        return score([*ROWS, ROWS[0] | {"timestamp": [answer]}], labels, **options)["mIoU"]

    assert twice((0, 10), [0, 5]) == twice((0, 5), [0, 10]) == pytest.approx(210 / 4)
    with pytest.raises(InputError, match="comes twice in one video"):
        twice((40, 50), [40, 50])
    assert twice((40, 50), [40, 50], subset=True) == pytest.approx(30) and "are left out" in caplog.text


def test_ids_hold_though_an_answer_beyond_the_labels_repeats_a_sentence(score):
    rows = [*ROWS, ROWS[0] | {"timestamp": [[40, 50]]}]
    assert score(dict(enumerate(rows)), subset=True)["mIoU"] == pytest.approx(160 / 3)


def test_one_answer_with_no_sentence_does_not_stop_the_matching(score):
    rows = dict(zip([1, 0, 7], [*ROWS[:2], ROWS[2] | {"query": ""}], strict=True))
    assert score(rows, subset=True)["mIoU"] == pytest.approx(80)


def test_the_truth_beside_highlight_scores_is_no_answer(score):
    labels = [Annotation(0, "v", "q", 4, ((0, 2),), {0: (4,)})]
    scores = score([{"qid": 0, "timestamp": [[0, 2]], "pred_saliency_scores": [0, 1]}], labels)
    assert scores["HL-Hit1"] == 0 and "mIoU" not in scores


def test_videos_of_one_name_are_told_apart_by_their_folders(score):
    labels = [Annotation(n, f"day{n}/cam", "x", 60, ((10 * n, 10 * n + 5),)) for n in range(2)]
    rows = [{"vid": f"/data/day{n}/cam.mp4", "query": "x", "pred": [10 * n, 10 * n + 5]} for n in (1, 0)]
    assert score(rows, labels)["mIoU"] == 100
    with pytest.raises(InputError, match="nothing tells"):
        score([x | {"vid": "cam.mp4"} for x in rows], labels)


def test_paraphrases_keep_their_ids_though_one_equals_another_label(score, caplog):
    rows = [x | {"query": y} for x, y in zip(ROWS, ["A dog sleeps.", "It rests.", "It races."], strict=True)]
    assert score(dict(enumerate(rows)))["mIoU"] == pytest.approx(160 / 3)
    assert "other sentences for 3 queries" in caplog.text


def test_moments_with_no_score_get_a_warning_and_no_threshold(score, caplog):
    scores = score(ROWS)
    assert scores["mAP@0.5"] == scores["R1@0.5"] == scores["R5@0.5"] and "R5 is R1" in caplog.text
    with pytest.raises(InputError, match="min_score needs scores"):
        score(ROWS, min_score=0.5)


@pytest.mark.parametrize("seed", range(3))
def test_no_numbering_changes_a_score(seed):
    rng = random.Random(seed)
    labels = [Annotation(n, f"v{n // 4}", f"s{n % 4}", 60, ((n, n + 20),)) for n in range(16)]
    answers = [
        Answer(x.qid, [Moment(rng.uniform(0, 15), rng.uniform(20, 40), 1)], None, x.vid, x.query) for x in labels
    ]
    renumbered = [x._replace(qid=n) for x, n in zip(answers, rng.sample(range(20), 16), strict=True)]
    assert evaluate(renumbered, labels) == evaluate(answers, labels)


@pytest.mark.realdata
def test_timechats_answers_score_as_by_their_line_numbers(real_data, vmr_zoo):
    """Its ids happen to be the lines of the original text file, from 0, which the matching does not use."""
    file, labels = real_data / "evaluator/timechat_charades.json", real_data / "annotations/charades"
    lines, ious = (labels / "charades_sta_test.txt").read_text().splitlines(), []
    for number, answer in json.loads(Path(file).read_text()).items():
        start, end = map(float, lines[int(number)].partition("##")[0].split()[1:])
        a, b = answer["timestamp"][0] if answer["timestamp"] else (0, 0)
        ious.append(max(min(b, end) - max(a, start), 0) / (max(b, end) - min(a, start)))
    result = vmr_zoo("evaluate", file, "--annotations", labels / "charades_sta_test.txt", "--subset", "--json")
    scores = json.loads(result.out)
    assert (scores["mIoU"], scores["R1@0.5"]) == (round(sum(ious) / 5, 2), sum(x >= 0.5 for x in ious) / 5)
    assert "280 of 500 answers have no moment" in result.err
    warnings = vmr_zoo("evaluate", file, "--annotations", labels / "charades_test_release.jsonl", "--subset").err
    assert "22 of 220 first moments lie mostly past" in warnings and "percent" not in warnings
