import json
import math
import random
from dataclasses import replace

import pytest

from vmr_zoo import InputError, evaluate
from vmr_zoo.annotations import read_annotations, write_annotations, write_predictions
from vmr_zoo.types import Annotation, Answer, CorpusMoment, Moment

UNITS = {
    "seconds": lambda time, duration: time,
    "milliseconds": lambda time, duration: 1000 * time,
    "25fps": lambda time, duration: 25 * time,
    "0.5fps": lambda time, duration: time / 2,
    "percent": lambda time, duration: 100 * time / duration,
    "fractions": lambda time, duration: time / duration,
    "days": lambda time, duration: time / 86400,
    "mm.ss": lambda time, duration: time // 60 + time % 60 / 100,
    "minutes": lambda time, duration: time / 60,
}
OTHERS = [*UNITS][1:]


def labels(unit="seconds", duration=150, timed=True):
    rng = random.Random(0)
    windows = [sorted(UNITS[unit](x, duration) for x in rng.sample(range(duration), 2)) for _ in range(100)]
    return [Annotation(n, f"v{n}", "q", duration if timed else math.nan, (tuple(x),)) for n, x in enumerate(windows)]


def answers(unit="seconds", duration=150):
    return [Answer(x.qid, [Moment(*x.windows[0], 1)]) for x in labels(unit, duration)]


@pytest.mark.parametrize("duration", [30, 150])
@pytest.mark.parametrize("unit", OTHERS)
def test_labels_in_another_unit_are_refused_with_the_flag_that_converts_them(unit, duration, caplog):
    given = answers(duration=duration), labels(unit, duration)
    with pytest.raises(InputError, match=f"the list of labels, .*--label_unit {unit}"):
        evaluate(*given)
    assert evaluate(*given, label_unit=unit)["mIoU"] == 100 and not caplog.text


@pytest.mark.parametrize("duration", [30, 150])
@pytest.mark.parametrize("unit", OTHERS)
def test_answers_in_another_unit_are_refused_with_the_flag_that_converts_them(unit, duration, caplog):
    given = answers(unit, duration), labels(duration=duration)
    with pytest.raises(InputError, match=f"list of answers, .*--prediction_unit {unit}"):
        evaluate(*given)
    assert evaluate(*given, prediction_unit=unit)["mIoU"] == 100 and not caplog.text


@pytest.mark.parametrize("unit", ["milliseconds", "25fps", "fractions", "days"])
def test_some_units_are_refused_with_no_durations(unit):
    with pytest.raises(InputError, match=f"--prediction_unit {unit}"):
        evaluate(answers(unit), labels(timed=False))
    for own in (None, "seconds"):
        with pytest.raises(InputError, match="--label_unit"):
            evaluate(answers(), labels(unit, timed=False), prediction_unit=own)


@pytest.mark.parametrize(("unit", "duration"), [("percent", 120), ("fractions", 2)])
def test_one_short_video_does_not_hide_the_unit_of_labels(unit, duration, tmp_path):
    short = Annotation("x", "x", "q", duration, ((0, UNITS[unit](duration, duration)),))
    write_annotations(tmp_path / "a.jsonl", [*labels(unit), short])
    with pytest.raises(InputError, match=f"--label_unit {unit}"):
        read_annotations(tmp_path / "a.jsonl")


@pytest.mark.parametrize("unit", ["milliseconds", "25fps", "0.5fps", "minutes"])
def test_durations_may_be_in_the_same_unit(unit, tmp_path):
    write_annotations(tmp_path / "a.jsonl", [replace(x, duration=UNITS[unit](3000, 0)) for x in labels(unit, 3000)])
    assert read_annotations(tmp_path / "a.jsonl", label_unit=unit) == labels(duration=3000)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"prediction_unit": "milliseconds"}, "read as milliseconds, no moment ends after 0.149"),
        ({"label_unit": "ms"}, "A unit is seconds, milliseconds"),
        ({"label_unit": "0fps"}, "A unit is seconds, milliseconds"),
        ({"prediction_unit": "percent"}, "need each video's duration"),
    ],
)
def test_a_wrong_unit_is_refused(settings, message):
    with pytest.raises(InputError, match=message):
        evaluate(answers(), labels(timed=False), **settings)


@pytest.mark.parametrize("moment", [(0, 0), (0, 1), (0, 8), (0, 100), (20, 45)])
def test_a_poor_model_is_scored(moment):
    assert evaluate([Answer(x.qid, [Moment(*moment, 1)]) for x in labels()], labels())["R1@0.7"] < 25


def test_seconds_can_be_insisted_on():
    assert evaluate(answers("fractions"), labels(), prediction_unit="seconds")["R1@0.5"] == 0


def test_a_few_moments_past_the_end_are_not_blamed_on_the_unit(caplog):
    given = [x if x.qid % 10 else Answer(x.qid, [Moment(28, 40, 1)]) for x in answers(duration=30)]
    assert evaluate(given, labels(duration=30))["R1@0.5"] == 90
    (warning,) = caplog.messages
    assert "10 of 100 first moments lie mostly past" in warning and "_unit" not in warning


def test_a_corpus_moment_is_a_share_of_its_own_video():
    records = [Annotation(0, "a", "q", 10, ((2, 6),)), Annotation(1, "b", "q", 200, ((100, 160),))]
    found = [CorpusMoment("a", 0.2, 0.6, 1), CorpusMoment("b", 0.5, 0.8, 0.5)]
    given = [Answer(x.qid, [Moment(*found[x.qid][1:])], corpus=found) for x in records]
    assert evaluate(given, records, prediction_unit="fractions")["VCMR-R5@0.7"] == 100


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("a,q,1.23,1.45,180\nb,r,0.55,1.10,150", "--label_unit mm.ss"),
        ("a,q,1.23,1.45,\nb,r,0.55,1.10,", "--label_unit mm.ss"),
        ("a,q,0.00096,0.00104,120", "--label_unit days"),
        ("a,q,0.00096,0.00104,0.00139", "--label_unit days"),
        ("a,q,4000,9000,30", "--label_unit milliseconds"),
        ("a,q,83500,90000,120000\nb,r,1000,9000,30000", "--label_unit milliseconds"),
        ("a,q,83500,90000,7200000", "--label_unit milliseconds"),
        ("a,q,4,9,30\nb,q,2,29,30\nc,q,4000,9000,30", "all of a file's times in one unit"),
    ],
)
def test_a_few_rows_can_show_their_unit(rows, message, read_file):
    with pytest.raises(InputError, match=message):
        read_file("a.csv", "vid,query,start,end,duration\n" + rows)


@pytest.mark.parametrize("row", ["0,1,8", "10,40,3600", "0.2,0.9,2", "25,33.5,30", "1.5,2.25,"])
def test_seconds_that_are_only_unusual_get_no_warning(row, read_file):
    assert read_file("a.csv", f"vid,query,start,end,duration\na,q,{row}")[1] == ""


@pytest.mark.parametrize("row", ["0,1800,3600", "0.5,12.5,3600"])
def test_seconds_that_could_be_another_unit_are_read_with_a_warning(row, read_file):
    assert "They may be" in read_file("a.csv", f"vid,query,start,end,duration\na,q,{row}")[1]


@pytest.fixture
def files(tmp_path):
    write_annotations(tmp_path / "labels.jsonl", labels("25fps"))
    for name in ("milliseconds", "seconds"):
        write_predictions(tmp_path / f"{name}.jsonl", zip(labels(), answers(name), strict=True))


@pytest.mark.parametrize(
    ("command", "units", "shown"),
    [
        ("evaluate milliseconds.jsonl --json", "milliseconds", '"mIoU": 100.0'),
        ("evaluate milliseconds.jsonl --json --by=length", "milliseconds", '"mIoU-60s+": 100.0'),
        ("report seconds.jsonl milliseconds.jsonl --format=csv", "seconds milliseconds", "milliseconds,1,100"),
        ("plot recall milliseconds.jsonl", "milliseconds", ""),
        ("plot query milliseconds.jsonl --qid=0", "milliseconds", ""),
    ],
)
def test_each_command_takes_the_flags_that_it_names(command, units, shown, files, vmr_zoo):
    arguments = [*command.split(), "--annotations=labels.jsonl"]
    for flag in ("--label_unit 25fps", f"--prediction_unit {units}"):
        refused = vmr_zoo(*arguments)
        assert refused.status == 1 and f"{flag.split()[0]} {flag.split()[-1]}" in refused.err
        arguments += flag.split()
    result = vmr_zoo(*arguments)
    assert result.status == 0 and shown in result.out


def test_a_paper_table_takes_them_as_keys(files, vmr_zoo, tmp_path):
    dataset = {"metrics": ["mIoU"], "annotations": "labels.jsonl", "label_unit": "25fps"}
    rows = [{"name": "A", "results": "milliseconds.jsonl", "prediction_unit": "milliseconds"}]
    (tmp_path / "table.yaml").write_text(json.dumps({"datasets": {"D": dataset}, "rows": rows}))
    assert "100.00" in vmr_zoo("report", "table.yaml").out
