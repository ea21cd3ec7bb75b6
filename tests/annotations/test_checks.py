import pytest

from vmr_zoo import InputError, evaluate
from vmr_zoo.annotations import read_annotations
from vmr_zoo.annotations.checks import check_labels
from vmr_zoo.annotations.unit_checks import Times
from vmr_zoo.types import Annotation


def test_windows_that_nothing_can_match_are_counted():
    odd = Annotation("x", "v", "q", 150, ((7, 7), (9, 3), (150, 160), (-5, -1), (140, 155)))
    sound = [Annotation(n, "v", "q", 150, ((n / 3, n / 3 + 50),)) for n in range(300)]
    (warning,) = check_labels([*sound, odd], Times("a.jsonl"))
    assert "nothing can match 4 of 305 windows, such as [7, 7] of qid x" in warning


@pytest.mark.parametrize(
    ("clips", "rating", "message"),
    [
        ((9, 11), 4, "past their video's end"),
        ((9,), 0.8, "highest rating is 0.8"),
        ((9,), 5, "highest rating is 5"),
    ],
)
def test_ratings_that_do_not_fit_are_refused_where_they_are_used(clips, rating, message):
    records = [Annotation(0, "v", "q", 21, ((18, 21),), dict.fromkeys(clips, (rating,)))]
    assert message in check_labels(records, Times("a.jsonl"))[0]
    with pytest.raises(InputError, match=message):
        check_labels(records, Times("a.jsonl"), refuse_ratings=True)


@pytest.mark.parametrize(
    ("clips", "window", "message"),
    [((3, 4), (3, 5), "no rated clip in any of their windows"), ((9, 10), (18, 21), "a last clip that is not whole")],
)
def test_ratings_that_are_only_unusual_are_named(clips, window, message):
    record = Annotation(0, "v", "q", 21, (window,), dict.fromkeys(clips, (4,)))
    (warning,) = check_labels([record], Times("a.jsonl"), refuse_ratings=True)
    assert message in warning


@pytest.mark.realdata
@pytest.mark.slow
def test_no_published_file_looks_like_another_unit(real_data, caplog):
    paths = [x for x in real_data.glob("annotations/*/*") if x.suffix in (".json", ".jsonl", ".txt")]
    for path in paths:
        read_annotations(path)
    for path in real_data.glob("evaluator/*_val.jsonl"):
        evaluate(path, real_data / "annotations/qvhighlights/highlight_val_release.jsonl")
    assert len(paths) > 20
    expected = "nothing can match", "'label'", "no moment: 1550 of 1550"
    assert [x for x in caplog.messages if not any(words in x for words in expected)] == []
