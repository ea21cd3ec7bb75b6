import math
import random
import re

import pytest

from vmr_zoo import InputError, evaluate
from vmr_zoo.annotations import read_annotations
from vmr_zoo.annotations.checks import check_answers, check_labels
from vmr_zoo.types import Annotation, Answer, Moment

UNITS = {
    "seconds": lambda time, duration: time,
    "milliseconds": lambda time, duration: 1000 * time,
    "frames": lambda time, duration: round(25 * time),
    "percent": lambda time, duration: 100 * time / duration,
    "clip numbers": lambda time, duration: time // 2,
    "fractions of the video": lambda time, duration: time / duration,
    "fractions of a day": lambda time, duration: time / 86400,
    "minutes and seconds": lambda time, duration: time // 60 + time % 60 / 100,
    "minutes": lambda time, duration: time / 60,
}


def labels(unit="seconds", duration=150, timed=True):
    rng = random.Random(0)
    windows = [sorted(UNITS[unit](x, duration) for x in rng.sample(range(duration), 2)) for _ in range(300)]
    return [Annotation(n, f"v{n}", "q", duration if timed else math.nan, (tuple(x),)) for n, x in enumerate(windows)]


@pytest.mark.parametrize("duration", [30, 150])
@pytest.mark.parametrize("unit", [*UNITS][1:])
def test_labels_in_another_unit_are_told_which(unit, duration):
    assert re.search(
        rf"^In a\.csv, .*\b\d+ windows.*\. They (look like|may be) [^.]*{unit}",
        check_labels(labels(unit, duration), "a.csv")[0],
    )


@pytest.mark.parametrize("unit", ["milliseconds", "fractions of the video", "fractions of a day"])
def test_some_units_show_with_no_duration(unit):
    assert f"They look like {unit}" in check_labels(labels(unit, timed=False), "a.csv")[0]


@pytest.mark.parametrize("timed", [True, False])
@pytest.mark.parametrize("duration", [30, 150])
@pytest.mark.parametrize("unit", UNITS)
def test_answers_in_another_unit_get_one_warning(unit, duration, timed):
    answers = [Answer(x.qid, [Moment(*x.windows[0], 1)]) for x in labels(unit, duration)]
    results = [*zip(labels(duration=duration, timed=timed), answers, strict=True)]
    assert len(check_answers(results, "p.jsonl")) == (unit != "seconds")


def test_a_few_moments_past_the_end_are_not_blamed_on_the_unit():
    results = [
        (x, Answer(x.qid, [Moment(*(x.windows[0] if x.qid % 10 else (28, 40)), 1)])) for x in labels(duration=30)
    ]
    (warning,) = check_answers(results, "p.jsonl")
    assert "30 of 300 first moments lie mostly past" in warning and "look like" not in warning


@pytest.mark.parametrize(
    ("rows", "unit"),
    [
        ("a,q,1.23,1.45,180\nb,r,0.55,1.10,150", "minutes and seconds"),
        ("a,q,1.23,1.45,\nb,r,0.55,1.10,", "minutes and seconds"),
        ("a,q,0.00096,0.00104,120", "fractions of a day"),
        ("a,q,0.00096,0.00104,0.00139", "fractions of a day"),
        ("a,q,83500,90000,120000\nb,r,1000,9000,30000", "milliseconds"),
    ],
)
def test_reading_a_few_rows_names_their_likely_unit(rows, unit, read_file):
    assert f"They look like {unit}" in read_file("a.csv", "vid,query,start,end,duration\n" + rows)[1]


@pytest.mark.parametrize("row", ["0,1,8", "10,40,3600", "0.2,0.9,2", "25,33.5,30", "1.5,2.25,"])
def test_seconds_that_are_only_unusual_get_no_warning(row, read_file):
    assert read_file("a.csv", f"vid,query,start,end,duration\na,q,{row}")[1] == ""


def test_windows_that_nothing_can_match_are_counted():
    odd = Annotation("x", "v", "q", 150, ((7, 7), (9, 3), (150, 160), (-5, -1), (140, 155)))
    (warning,) = check_labels([*labels(), odd], "a.jsonl", refuse_windows=True)
    assert "nothing can match 4 of 305 windows, such as [7, 7] of qid x" in warning


@pytest.mark.parametrize(
    ("clips", "window", "message"),
    [((3, 4), (3, 5), "no rated clip in any of their windows"), ((9, 10), (18, 21), "a last clip that is not whole")],
)
def test_ratings_that_do_not_fit_are_named(clips, window, message):
    record = Annotation(0, "v", "q", 21, (window,), dict.fromkeys(clips, (4,)))
    (warning,) = check_labels([record], "a.jsonl", refuse_ratings=True)
    assert message in warning


def test_most_windows_past_their_video_are_refused_only_when_asked():
    assert check_labels(labels("frames"), "a.csv")
    with pytest.raises(InputError, match=r"In a\.csv, \d+ of 300 windows start after their video ends"):
        check_labels(labels("frames"), "a.csv", refuse_windows=True)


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
