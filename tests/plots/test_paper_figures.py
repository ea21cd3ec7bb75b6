from pathlib import Path
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pytest
from matplotlib.figure import Figure

from vmr_zoo import InputError, evaluate
from vmr_zoo.annotations import write_annotations, write_predictions
from vmr_zoo.plots import plot_qualitative, plot_recall
from vmr_zoo.types import Annotation, Answer, Moment

NAME = r"_ours $5 \x$ & <b>"
LABELS = [Annotation(n, f"v{n}", "costs $5 or $6", 8, ((2, 6),), {1: (4, 2), 2: (2, 1)}) for n in range(4)]
ANSWERS = [Answer(n, [Moment(2, 3 + n, 0.9), Moment(2, 6, 0.1)], [-9, -1, -5, -7]) for n in range(4)]


def test_the_qualitative_figure_shows_what_it_was_given(tmp_path):
    frames = [np.full((9, 16, 3), 50 * n, np.uint8) for n in range(4)]
    figure = plot_qualitative(LABELS[1], {NAME: ANSWERS[1], "plain": [Moment(0, 3, 1)], "none": []}, frames, top_k=2)
    (axes,) = figure.axes
    *cells, panel = axes.child_axes
    assert [(x[0].get_x(), x[0].get_width()) for x in axes.containers] == [(2, 4), (2, 2), (2, 4), (0, 3)]
    assert [x.get_text()[-9:] for x in axes.texts[1:]] == [" IoU 0.50", " IoU 0.17", "no moment"]
    assert [x.images[0].get_array()[0, 0, 0] for x in cells] == [0, 50, 100, 150]
    assert panel.patches[0].get_data().values.tolist() == [0, 1, 0.5, 0]
    assert panel.lines[0].get_xydata().tolist() == [[1, 0], [3, 1], [5, 0.5], [7, 0.25]]
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        figure.savefig(tmp_path / "a.svg")
    texts = [*ElementTree.parse(tmp_path / "a.svg").getroot().itertext()]
    assert texts.count(NAME) == 2 and '"costs $5 or $6"' in texts
    with pytest.raises(InputError, match="answers qid 0"):
        plot_qualitative(LABELS[1], {"a": ANSWERS[0]})


def test_the_recall_curve_passes_through_the_scores_of_evaluate():
    figure = Figure()
    left, right = figure.subfigures(1, 2)[0].subplots(1, 2)
    assert plot_recall({NAME: ANSWERS}, LABELS, ax=left) is plot_recall({"a": ANSWERS}, LABELS, n=5, ax=right) is figure
    curve, scores = dict(left.lines[0].get_xydata().tolist()), evaluate(ANSWERS, LABELS)
    assert [curve[x] for x in (0.1, 0.5, 0.55, 0.75, 0.8)] == [100, 75, 50, 50, 25]
    assert all(curve[x] == scores[f"R1@{x}"] for x in (0.3, 0.5, 0.55, 0.75, 0.95))
    assert set(right.lines[0].get_ydata()) == {100} and left.get_legend().get_texts()[0].get_text() == NAME


def test_the_command_writes_a_pdf_with_no_type_3_font_or_says_why_not(vmr_zoo):
    write_annotations(Path("labels.jsonl"), LABELS)
    write_predictions("a.jsonl", zip(LABELS, ANSWERS, strict=True))
    files = "a.jsonl", "--annotations=labels.jsonl"
    assert vmr_zoo("plot", "recall", *files).status == 0
    assert Path("recall.pdf").read_bytes().startswith(b"%PDF") and b"Type3" not in Path("recall.pdf").read_bytes()
    assert "has the qid 9" in vmr_zoo("plot", "query", *files, "--qid=9").err
    assert "must end in .pdf" in vmr_zoo("plot", "recall", *files, "--out=a.jsonl").err
    assert "for each of 1 files" in vmr_zoo("plot", "recall", *files, "--names", "a", "b").err
