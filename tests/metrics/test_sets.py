"""VUE-TR's metrics."""

import math
import random

import numpy as np
import pytest
import torch
from torchmetrics import MetricCollection

from vmr_zoo import evaluate
from vmr_zoo.metrics import SetIoU, SetPrecision, SetRecall
from vmr_zoo.types import Annotation, Answer, Moment

CLASSES = {"set-IoU": SetIoU, "set-precision": SetPrecision, "set-recall": SetRecall}


def scores(preds, target, **options):
    labels = [Annotation(n, "v", "q", 100, tuple(map(tuple, x)) or ((0, 0),)) for n, x in enumerate(target)]
    answers = [Answer(n, [Moment(*[*y, 0][:3]) for y in x]) for n, x in enumerate(preds)]
    found = evaluate(answers, labels, prediction_unit="seconds", label_unit="seconds", **options)
    return [found[name] for name in CLASSES]


@pytest.mark.parametrize(
    ("moments", "windows", "expected"),
    [
        ([[0, 10]], [[0, 10]], [99.5, 100, 100]),
        ([[0.9, 9.1]], [[0, 10]], [99.5, 100, 100]),  # Whole seconds, outwards.
        ([[0, 10], [30, 40]], [[5, 15], [30, 50]], [42.5, 75.5, 50.5]),  # 15 s, of 35, of 20 and of 30.
        ([[50, 60]], [[0, 10]], [0, 0.5, 0.5]),
        ([], [[0, 10]], [0, None, 0.5]),
        ([[10, 0]], [[0, 10]], [0, 0.5, 0.5]),
        ([[0, 10], [30, 20]], [[0, 10], [20, 30]], [49.5, 100, 100]),  # As published.
        ([[0, 10, 0.9], [30, 20, 0.8]], [[0, 10], [20, 30]], [49.5, 100, 50.5]),
        ([[20, 30, 0.9], [0, 10, 0.8], [2, 8, 0.7]], [[20, 30], [0, 10], [5, 9]], [99.5, 100, 100]),
        ([], [], [99.5, 100, None]),
        ([[0, 10]], [], [0, 0.5, None]),
    ],
)
def test_scores_on_paper(moments, windows, expected):
    assert scores([moments], [windows]) == pytest.approx(expected)


def test_min_score_makes_a_set_of_a_ranked_list():
    ranked = [[[0, 10, 0.9], [20, 50, 0.2]]]
    assert scores(ranked, [[[0, 10]]])[0] == pytest.approx(24.5)
    assert scores(ranked, [[[0, 10]]], min_score=0.5)[0] == pytest.approx(99.5)


@pytest.mark.parametrize("seed", range(5))
def test_they_are_the_areas_under_the_curves_of_counted_seconds(seed):
    rng, thresholds = random.Random(seed), np.linspace(0, 1, 101)

    def spans(least):
        edges = sorted(rng.sample(range(100), 2 * rng.randint(least, 12)))
        return [*zip(edges[::2], edges[1::2], strict=True)]

    def counted(rows):
        return {second for start, end, *_ in rows for second in range(math.floor(start), math.ceil(end))}

    target = [spans(1) for _ in range(40)]
    preds = [[[a + rng.random() / 3, b - rng.random() / 3, 0] for a, b in spans(0)] for _ in target]
    pairs = [(counted(x), counted(y)) for x, y in zip(preds, target, strict=True)]
    curves = [
        [len(x & y) / len(x | y) > thresholds for x, y in pairs],
        [len(x & y) / len(x) >= thresholds for x, y in pairs if x],
        [len(x & y) / len(y) >= thresholds for x, y in pairs],
    ]
    expected = [100 * np.trapezoid(np.mean(x, 0), thresholds) for x in curves]
    assert scores(preds, target) == pytest.approx(expected)
    metrics = MetricCollection({name: x() for name, x in CLASSES.items()})
    metrics.update(preds[:7], target[:7])
    metrics.update([torch.tensor(x).view(-1, 3) for x in preds[7:]], [np.array(x) for x in target[7:]])
    assert [metrics.compute()[name].item() for name in CLASSES] == pytest.approx(expected)
