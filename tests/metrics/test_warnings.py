"""Inputs that keep their official figure, and are probably not what was meant."""

from dataclasses import replace

import pytest

from vmr_zoo import evaluate
from vmr_zoo.metrics import MomentMAP
from vmr_zoo.types import Annotation, Answer, Moment

LABELS = [Annotation(x, f"v{x // 2}", "a query", 60.0, ((2.0 * x + 2, 2.0 * x + 12),)) for x in range(24)]


@pytest.mark.parametrize(
    ("moments", "message"),
    [
        (lambda a, b: [(a, b, 0.9), (0, 5, 0.1)], None),
        (lambda a, b: [(0, 5, 0.1), (a, b, 0.9)], "lower score first"),
        (lambda a, b: [(0.9, a, b)], "[score, start, end]"),
        (lambda a, b: [(a / 2, b / 2, 0.9)], "clip numbers"),
    ],
)
def test_answers_in_another_order_or_unit_are_named(moments, message, caplog):
    evaluate([Answer(x.qid, [Moment(*row) for row in moments(*x.windows[0])]) for x in LABELS], LABELS)
    assert message in caplog.text if message else not caplog.text


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"windows": 2 * LABELS[0].windows}, "same window twice"),
        ({"duration": 90.0}, "90 s and 60 s"),
        ({"ratings": {2: (0.8,)}}, "highest rating is 0.8"),
        ({"ratings": {2: (5.0,)}}, "highest rating is 5"),
    ],
)
def test_labels_that_repeat_or_contradict_or_use_another_scale_are_named(changes, message, caplog):
    answers = [Answer(x.qid, [Moment(*x.windows[0], 1)]) for x in LABELS]
    evaluate(answers, [replace(LABELS[0], **changes), *LABELS[1:]])
    assert message in caplog.text


def test_a_class_warns_of_reversed_windows_and_of_padding_that_outranks():
    with pytest.warns(UserWarning, match="end before they start"):
        MomentMAP()([[[0, 8, 0.9]]], [[[8, 1]]])
    with pytest.warns(UserWarning, match="look like padding"):
        MomentMAP()([[[0, 8, -2], [0, 0, 0]]], [[[0, 8]]])
