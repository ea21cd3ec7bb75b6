"""The files of video LLMs' tools, and answers that are prose, reversed or unreadable."""

import csv
import json
import random
from dataclasses import replace
from io import StringIO

import pytest

from vmr_zoo import InputError, ensemble, evaluate, report
from vmr_zoo.annotations import read_annotations, read_predictions, write_annotations, write_predictions
from vmr_zoo.annotations.pseudo_labels import read_pseudo_labels
from vmr_zoo.types import Annotation

# The first two differ in their windows alone.
LABELS = [
    Annotation(3, "yard", "a dog jumps.", 40, ((4, 10),)),
    Annotation(2, "yard", "a dog jumps.", 40, ((20.3, 30.3),)),
    Annotation(1, "hall", "a door opens.", 20, ((12, 18),)),
    Annotation(0, "hall", "a lamp falls.", 20, ((1, 3),)),
]
SPANS = [[4, 10], [20.3, 26.3], [18, 2], None]  # IoUs of 1 and 0.6, and two misses.
TEXTS = ["It happens in 4.0 - 10.0 seconds.", "from 0:20.3 to 0:26.3", "18 to 2", "I cannot tell."]
CASES = [*zip(range(4), LABELS, SPANS, TEXTS, strict=True)]


def key(label, nested=False):
    window = [*label.windows[0]]
    return f"{label.vid}.mp4>>>{label.query}>>>{[window] if nested else window}"


def sample(number, label, text):
    return {"doc_id": number, "target": str([*label.windows[0]]), "filtered_resps": text, "input": "Say 1 - 3."}


def timelens(label, span, text):
    times = span or [label.duration + 10, label.duration + 20]
    return {"timestamps": [times], "answers": text, "duration": label.duration}


FORMS = {
    "lmms-eval": [sample(n, x, t) | {"a_IOU@3": {key(x): t}, "token_counts": [None]} for n, x, _, t in CASES],
    "lmms-eval, its TimeLens tasks": [sample(n, x, t) | {"a_mIOU": {key(x, True): t}} for n, x, _, t in CASES],
    "lmms-eval, with its documents": [
        sample(n, x, [t]) | {"resps": [[t]], "doc": {"video": f"{x.vid}.mp4", "caption": x.query}}
        for n, x, _, t in CASES
    ],
    "lmms-eval, with ids": [sample(n, x, t) | {"mIoU": {"qid": x.qid, "video_id": x.vid}} for n, x, _, t in CASES],
    "lmms-eval, with no names": [sample(n, x, t) for n, x, _, t in CASES],
    "lmms-eval's submission": {key(x): t for _, x, _, t in CASES},
    "TimeLens": [{key(x): timelens(x, span, "some text")} for _, x, span, _ in CASES],
    "TimeLens, as a document": {key(x): timelens(x, span, t) for _, x, span, t in CASES},
    "TimeLens, with text alone": [{key(x): {"answers": t}} for _, x, _, t in CASES],
    "Time-R1": [
        {
            "qid": f"set_{n}",
            "pred": span or [None, None],
            "target": x.windows[0],
            "duration": x.duration,
            "output_text": t,
        }
        for n, x, span, t in CASES
    ],
    "VUE-TR": [
        {
            "query_id": x.qid,
            "video_id": x.vid,
            "query": x.query,
            "answer": [span or [None, None]],
            "task": "temporal_retrieval",
        }
        for _, x, span, _ in CASES
    ],
    "VUE-TR, with id": [{"id": x.qid, "answer": [span or [None, None]]} for _, x, span, _ in CASES],
    "ids from pandas": [{"qid": float(x.qid), "pred": span} for _, x, span, _ in CASES],
    "clock times": [{"qid": x.qid, "pred": span and [f"00:{t:05.2f}" for t in span]} for _, x, span, _ in CASES],
    "prose by id": {str(x.qid): t for _, x, _, t in CASES},
    "VUE-TR, with the reply": [
        {"query_id": x.qid, "answer": span, "task": "temporal_retrieval", "response": "1 - 3", "latency": 2}
        for _, x, span, _ in CASES
    ],
    "times beside words": [{"qid": x.qid, "pred_span": span, "pred_answer": "1 - 3"} for _, x, span, _ in CASES],
    "prose beside the truth": [{"qid": x.qid, "gt": x.windows, "response": t, "model": "M 2"} for _, x, _, t in CASES],
    "a line with the truth alone": [
        {"qid": x.qid, "timestamp": x.windows} | ({"pred": span} if span else {}) for _, x, span, _ in CASES[::-1]
    ],
}
EXPECTED = {"mIoU": 40, "R1@0.5": 50, "R1@0.7": 25, "unreadable": 1, "reversed": 1}


@pytest.fixture
def write(tmp_path):
    def run(content, name="p.jsonl", indent=None):
        lines = content if isinstance(content, list) else [content]
        (tmp_path / name).write_text("".join(json.dumps(x, indent=indent) + "\n" for x in lines))
        return tmp_path / name

    return run


def chosen(scores):
    return pytest.approx({name: scores.get(name) for name in EXPECTED})


def answers(*values):
    return [{"qid": x.qid, "pred": value} for x, value in zip(LABELS, values, strict=False)]


@pytest.mark.parametrize("form", FORMS)
def test_every_tools_file_gives_the_score_on_paper(form, write, caplog):
    content = FORMS[form]
    assert chosen(evaluate(write(content), LABELS)) == EXPECTED
    again = write(content[::-1]) if isinstance(content, list) else write(content, "p.json", indent=4)
    assert chosen(evaluate(again, LABELS)) == EXPECTED
    assert "1 of 4 answers have a moment that ends before" in caplog.text and "another ground truth" not in caplog.text


@pytest.mark.parametrize("form", [x for x in FORMS if x.startswith(("lmms", "Time"))])
def test_a_file_with_the_ground_truth_needs_no_labels(form, write):
    assert chosen(evaluate(write(FORMS[form]))) == EXPECTED


def test_the_labels_count_where_the_files_own_differ(write, caplog):
    labels = [*LABELS[:3], replace(LABELS[3], windows=((5, 9),))]
    assert chosen(evaluate(write(FORMS["lmms-eval"]), labels)) == EXPECTED
    assert "another ground truth than the list of labels for 1 queries, such as qid 0" in caplog.text
    with pytest.raises(InputError, match="no query with the ground truth of 1 answers"):
        evaluate(write(FORMS["Time-R1"]), labels)
    with pytest.raises(InputError, match="no copy of the ground truth"):
        evaluate(write(FORMS["VUE-TR"]))


@pytest.mark.parametrize("keys", [("output", "pred_output"), ("response", "generated"), ("answer", "response")])
def test_a_reference_is_never_taken_for_the_answer(keys, write):
    with pytest.raises(InputError, match="may be the ground truth"):
        evaluate(write([{"qid": 3, **dict(zip(keys, ["4 - 10", "30 - 40"], strict=True))}]), LABELS[:1])


def test_repeated_lines_never_count_twice(write):
    assert chosen(evaluate(write(FORMS["TimeLens"] * 2), LABELS)) == EXPECTED
    with pytest.raises(InputError, match="qid doc 0 is on line 1 too"):
        evaluate(write(FORMS["lmms-eval"] * 2))


def test_odd_lists_that_have_one_meaning(write):
    given = read_predictions(write(answers([[]], [[4, 10, None]], [[4, 10]] * 1001)))
    assert [(x.moments, x.is_unreadable) for x in given] == [([], False), ([(4, 10, 0)], False), ([], True)]


def test_a_key_that_two_labels_share_answers_both(write):
    labels = [*LABELS, replace(LABELS[0], qid=9)]
    assert evaluate(write(FORMS["lmms-eval's submission"]), labels)["mIoU"] == pytest.approx(260 / 5)


def test_windows_in_float16_still_tell_a_sentences_labels_apart(write, caplog):
    content = {
        name.replace("20.3, 30.3", "20.296875, 30.296875"): x for name, x in FORMS["lmms-eval's submission"].items()
    }
    assert chosen(evaluate(write(content), LABELS)) == EXPECTED and "another ground truth" not in caplog.text


def test_names_choose_the_text_over_a_tools_own_reading(write, vmr_zoo):
    file = write([x | {"pred": [None, None]} for x in FORMS["Time-R1"]])
    assert evaluate(file)["unreadable"] == 4
    flag = "--prediction_names={pred_relevant_windows: output_text}"
    assert chosen(json.loads(vmr_zoo("evaluate", file, flag, "--json").out)) == EXPECTED
    for form in ("Time-R1", "lmms-eval", "lmms-eval's submission", "TimeLens, as a document"):
        names = {"pred_relevant_windows": "pred_text"}
        assert chosen(evaluate(write(FORMS[form], "q.jsonl"), prediction_names=names)) == EXPECTED
    assert "no key 'said'" in vmr_zoo("evaluate", file, flag.replace("output_text", "said")).err
    assert "and not 'moments'" in vmr_zoo("evaluate", file, "--prediction_names={moments: pred}").err


@pytest.mark.parametrize("flaw", [[10, 4], [float("nan"), 10], [4], [], None, ["a", "b"], [True, 10], [4, 10**400]])
@pytest.mark.parametrize("scored", [False, True])
def test_a_flawed_moment_is_a_miss_in_its_place(flaw, scored, write):
    moments = [flaw, [4, 10]]
    if scored:
        moments = [[*flaw, 0.9] if flaw and len(flaw) == 2 else flaw, [4, 10, 0.5]]
    scores = evaluate(write(answers(moments)), LABELS[:1])
    assert (scores["mIoU"], scores["R5@0.7"], scores["mAP"]) == (0, 100, 50)
    assert scores["reversed" if flaw == [10, 4] else "unreadable"] == 1
    alone = evaluate(write(answers([moments[0], [None, None]])), LABELS[:1])
    assert not any(x for name, x in alone.items() if name.startswith(("R", "m", "set-IoU"))) and alone["set-recall"] < 1


def test_an_unreadable_answer_rejects_nothing(write):
    labels = [LABELS[0], *(replace(x, windows=((0, 0),)) for x in LABELS[1:])]
    scores = evaluate(write(answers("4 - 10", "The event does not occur in the video.", [], "Sorry?")), labels)
    assert (scores["rejection-accuracy"], scores["AUROC"]) == pytest.approx((200 / 3, 200 / 3))
    assert (scores["set-IoU"], scores["unreadable"]) == pytest.approx((3 * 99.5 / 4, 1))


@pytest.mark.parametrize(
    ("unit", "texts"),
    [
        ("percent", ["from 10 to 25", "from 50.75 to 75.75", "12 - 18 seconds"]),
        ("percent", ["10 - 25 seconds", "50.75 - 75.75 seconds", "60 - 90 seconds"]),
        ("fractions", ["[0.1, 0.25]", "[0.5075, 0.7575]", "60% to 90%"]),
        ("10fps", ["frames 40 to 100", "203 - 303", "0:12 - 0:18"]),
        ("400frames", ["frame 40 to frame 100", "203 - 303", "240 - 360"]),
        ("milliseconds", ["4000 ms to 10000 ms", "20300 - 30300 ms", "12000 - 18000"]),
        ("percent", ["0:04 - 0:10", "0:20.3 - 0:30.3", "0:12 - 0:18"]),
        (None, ["from 10% to 25%", "20.3 - 30.3", "60% - 90%"]),
    ],
)
def test_prose_in_another_unit(unit, texts, write):
    assert evaluate(write(answers(*texts)), LABELS[:3], prediction_unit=unit)["mIoU"] == pytest.approx(100)


def test_frames_are_never_taken_for_seconds(write):
    scores = evaluate(write(answers("frames 4 to 10", "20.3 - 30.3")), LABELS[:2])
    assert (scores["mIoU"], scores["unreadable"]) == (50, 1)
    with pytest.raises(InputError, match=r"2 answers are in frames\. Give --prediction_unit"):
        evaluate(write(answers("frames 4 to 10", "frames 20 to 30")), LABELS[:2])


def test_the_user_sees_each_reading_and_the_counts(write, vmr_zoo):
    file = write([*FORMS["lmms-eval"], sample(4, LABELS[0], '=1+1\n"x"\r\x1b[2J') | {"m": {key(LABELS[0]): ""}}])
    rows = [*csv.DictReader(StringIO(vmr_zoo("evaluate", file, "--readings").out))]
    assert [(x["moments"], x["flaw"]) for x in rows[:4]] == [
        *[("4 to 10", ""), ("20.3 to 26.3", ""), ("18 to 2", "reversed"), ("", "unreadable")]
    ]
    assert [x["text"] for x in rows] == [*TEXTS, '\'=1+1\\n"x"\\r\\x1b[2J']
    assert "unreadable 2 reversed 1" in " ".join(vmr_zoo("evaluate", file).out.split())
    note = report(write(FORMS["TimeLens"]), annotations=LABELS)["note"][1]
    assert note == "1 unreadable and 1 reversed of 4 answers"


def test_flaws_survive_writing_and_never_become_moments(write, tmp_path):
    file = write(FORMS["VUE-TR"])
    write_predictions(tmp_path / "ours.jsonl", zip(LABELS, read_predictions(file), strict=True))
    assert chosen(evaluate(tmp_path / "ours.jsonl", LABELS)) == EXPECTED
    assert {x.qid: len(x.moments) for x in ensemble([file, file])} == {3: 1, 2: 1, 1: 0, 0: 0}
    ensemble([write(FORMS["Time-R1"], "r1.jsonl")] * 2, tmp_path / "both.jsonl")
    assert chosen(evaluate(tmp_path / "both.jsonl", LABELS)) == EXPECTED | {"unreadable": 2, "reversed": None}
    assert [x.qid for x in read_pseudo_labels(tmp_path / "ours.jsonl", None, list)] == [3, 2]


def test_the_exist_score_decides(write, vmr_zoo, tmp_path):
    labels = [*LABELS[:2], *(replace(x, windows=((0, 0),)) for x in LABELS[2:])]
    lines = answers([[4, 10, 0.1]], [[20.3, 30.3, 0.9]], [[1, 5, 0.95]], [])
    file = write([x | {"pred_exist_score": y} for x, y in zip(lines, [0.9, 0.4, 0.1, 0.6], strict=True)])
    names = "R1@0.5", "rejection-accuracy", "AUROC", "set-IoU"
    assert [*map(evaluate(file, labels, min_score=0.5).get, names)] == pytest.approx([50, 50, 75, 3 * 99.5 / 4])
    write_annotations(tmp_path / "labels.jsonl", labels)
    result = vmr_zoo("evaluate", file, "--annotations=labels.jsonl", "--json")
    assert [*map(json.loads(result.out).get, names[:3])] == [100, None, 75] and "--min_score" in result.err
    write_predictions(tmp_path / "ours.jsonl", zip(labels, read_predictions(file), strict=True))
    assert evaluate(tmp_path / "ours.jsonl", labels) == evaluate(file, labels)


@pytest.mark.realdata
@pytest.mark.parametrize("name", ["charades_sta_test.txt", "charades_test_release.jsonl"])
def test_each_tools_ids_find_their_labels_in_charades(name, real_data, write):
    """Its test split repeats sentences, windows and whole lines. One release clips its windows, and one does not."""
    folder, rng = real_data / "annotations/charades", random.Random(0)
    labels, text = read_annotations(folder / name), read_annotations(folder / "charades_sta_test.txt")
    spans = {(x.vid, x.query, x.windows): [round(rng.uniform(0, 9), 1), round(rng.uniform(10, 30), 1)] for x in text}
    cases = [(n, x, spans[x.vid, x.query, x.windows]) for n, x in enumerate(text)]
    expected = evaluate(write([{"qid": labels[n].qid, "pred": span} for n, _, span in cases]), folder / name)
    rng.shuffle(cases)
    for content in (
        [sample(n, x, f"{a} - {b}") | {"m": {key(x): ""}} for n, x, (a, b) in cases],
        {key(x): f"{a} - {b}" for _, x, (a, b) in cases},
        [{"qid": f"charades_{n}", "pred": y, "target": x.windows[0], "duration": x.duration} for n, x, y in cases],
    ):
        assert evaluate(write(content), folder / name) == pytest.approx(expected)
