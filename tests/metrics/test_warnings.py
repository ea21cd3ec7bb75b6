"""Inputs that are probably not what was meant. Those that would get a wrong figure are refused."""

from dataclasses import replace

import pytest

from vmr_zoo import InputError, evaluate
from vmr_zoo.metrics import MomentMAP
from vmr_zoo.types import Annotation, Answer, Moment

LABELS = [Annotation(x, f"v{x // 2}", "a query", 60.0, ((2.0 * x + 2, 2.0 * x + 12),)) for x in range(24)]


def answered(moments):
    return [Answer(x.qid, [Moment(*row) for row in moments(*x.windows[0])]) for x in LABELS]


@pytest.mark.parametrize(
    ("moments", "message"),
    [
        (lambda a, b: [(0, 5, 0.1), (a, b, 0.9)], "lower score first"),
        (lambda a, b: [(0.9, a, b)], r"Write \[start, end, score\]"),
    ],
)
def test_answers_in_another_order_are_refused(moments, message, caplog):
    assert evaluate(answered(lambda a, b: [(a, b, 0.9), (0, 5, 0.1)]), LABELS)["mAP"] == 100 and not caplog.text
    with pytest.raises(InputError, match=message):
        evaluate(answered(moments), LABELS)


def test_saliency_on_other_clips_is_refused():
    labels = [replace(x, ratings={x.qid + 1: (4.0,)}) for x in LABELS]
    on_seconds, one_short = ([Answer(x.qid, [Moment(0, 60, 1)], [0.0] * count) for x in labels] for count in (60, 29))
    assert "HL-mAP" in evaluate(one_short, labels)
    with pytest.raises(InputError, match="60 scores for 30 clips of 2 s"):
        evaluate(on_seconds, labels)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"windows": 2 * LABELS[0].windows}, "same window twice"),
        ({"duration": 90.0}, "90 s and 60 s"),
    ],
)
def test_labels_that_repeat_or_contradict_are_named(changes, message, caplog):
    answers = [Answer(x.qid, [Moment(*x.windows[0], 1)]) for x in LABELS]
    evaluate(answers, [replace(LABELS[0], **changes), *LABELS[1:]])
    assert message in caplog.text


def test_a_class_warns_of_reversed_windows_and_refuses_padding_that_outranks():
    with pytest.warns(UserWarning, match="end before they start"):
        MomentMAP()([[[0, 8, 0.9]]], [[[8, 1]]])
    with pytest.raises(InputError, match="look like padding"):
        MomentMAP()([[[0, 8, -2], [0, 0, 0]]], [[[0, 8]]])
