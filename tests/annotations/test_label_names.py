"""The names that a user gives for any table or JSON."""

import json

import pandas as pd
import pytest

from vmr_zoo import InputError
from vmr_zoo.annotations import read_annotations
from vmr_zoo.types import Annotation

ANSWER = {"path": "./films/hall.mp4", "question": "a cat", "answer": "3.0-8.5", "start": 1, "end": 30, "duration": 40}
ASKED = {"vid": "path", "query": "question", "relevant_windows": "answer"}
EVENTS = {"video_path": "x/hall.mkv", "duration": 40, "events": [{"query": "a cat", "span": [[3, 8.5]]}]}
FORMS = {
    "answers.json": ([ANSWER], ASKED),
    "answers.csv": (f"A title\n{','.join(ANSWER)}\n{','.join(map(str, ANSWER.values()))}", ASKED),
    "columns.tsv": (
        "Film\tquery\tWhat\tIn\tOut\tLength\nhall\tother\ta cat\t3\t8.5\t40",
        {"vid": "film", "query": "What", "start": "In", "end": "Out", "duration": "Length"},
    ),
    "in a list.json": (
        {"annotations": [{"image_id": "hall.mp4", "caption": "a cat", "timestamp": [3, 8.5], "duration": 40}]},
        {"vid": "annotations.image_id"},
    ),
    "by sentence.json": (
        {"a cat": {"hall.mp4": {"v_duration": 40, "bounds": [3, 8.5]}}},
        {"query": "KEY", "vid": "KEY.KEY", "relevant_windows": "KEY.KEY.bounds", "duration": "KEY.KEY.v_duration"},
    ),
    "events.jsonl": (EVENTS, {"vid": "video_path", "query": "events.query"}),
    "by video.json": (
        {"hall": {"duration": 40, "texts": ["a cat"], "times": [[3, 8.5]]}},
        {"vid": "KEY", "query": "KEY.texts", "relevant_windows": "KEY.times"},
    ),
    "beside.jsonl": (
        {"film": {"id": "hall", "secs": 40}, "q.text": "a cat", "parts": [{"a": 3, "b": "0:08.5"}]},
        {"vid": "film.id", "duration": "film.secs", "query": "q.text", "start": "parts.a", "end": "parts.b"},
    ),
    "frames.jsonl": (
        {"vid": "hall", "query": "a cat", "a": 30, "b": 85, "duration": 400, "fps": 10},
        {"start_frame": "a", "end_frame": "b", "num_frames": "duration"},
    ),
}


@pytest.fixture
def read(tmp_path):
    def read(name, content, names):
        (tmp_path / name).write_text(content if isinstance(content, str) else json.dumps(content))
        return read_annotations(tmp_path / name, need_durations=False, label_names=names)

    return read


@pytest.mark.parametrize("name", FORMS)
def test_each_form_gives_the_same_query_and_no_warning(name, read, caplog):
    assert read(name, *FORMS[name]) == [Annotation("hall_0", "hall", "a cat", 40, ((3, 8.5),))]
    assert not caplog.messages


def test_a_workbook_takes_names(tmp_path):
    pd.DataFrame([ANSWER]).to_excel(tmp_path / "a.xlsx", index=False)
    assert read_annotations(tmp_path / "a.xlsx", label_names=ASKED)[0].windows == ((3, 8.5),)


@pytest.mark.parametrize("text", ["3-8; 0:20 to 0:25", "[[3, 8], [20, 25]]", "3 s \u2013 8 s;20-25"])
def test_a_text_may_hold_several_windows(text, read):
    assert read("a.json", [ANSWER | {"answer": text}], ASKED)[0].windows == ((3, 8), (20, 25))


def test_the_objects_around_a_query_give_fields_and_never_its_window(read, caplog):
    film = {"video": "hall", "start": 0, "end": 40, "source": "home", "events": [{"text": "a cat"}]}
    (record,) = read("a.jsonl", film, {"query": "events.text"})
    assert (record.vid, record.windows, record.fields["source"]) == ("hall", (), "home")
    assert "'outer.start', 'outer.end'" in caplog.text


def test_files_of_one_name_stay_apart(read):
    rows = [ANSWER | {"path": x} for x in ("a/1.mp4", "b/1.mp4", "a/2.mp4", "v1.5")]
    assert [x.vid for x in read("a.json", rows, ASKED)] == ["a/1.mp4", "b/1.mp4", "2", "v1.5"]


@pytest.mark.parametrize(
    ("name", "content", "names", "message"),
    [
        ("a.json", [ANSWER], {"sentence": "question"}, "'sentence' before a colon, where it takes qid, vid, query"),
        ("a.json", [ANSWER], ASKED | {"query": "qestion"}, "nothing under 'qestion'.*The keys are 'path', 'question'"),
        ("a.csv", "vid,query\nv,q", {"query": "question"}, "nothing under 'question'.*The columns are 'vid', 'query'"),
        ("a.csv", "film,words\nv,q", {"vid": "film"}, "no column is query"),
        ("a.srt", "", {"query": "question"}, "has no names"),
        ("a.json", [ANSWER], ASKED | {"start": "start"}, "gives the windows twice"),
        ("a.csv", "vid,query,t0,t1\nv,q,1,2", {"start": "t0"}, "only one of start and end"),
        ("a.json", [ANSWER], {"vid": "path", "query": "question"}, "could be its start and end, or its answer"),
        ("a.json", [ANSWER | {"answer": "3-8-9"}], ASKED, "entry 1: '3-8-9' is no window"),
        ("a.json", [EVENTS, {"event": []}], {"query": "events.query"}, 'entry 2: "events" is missing'),
        ("a.json", [EVENTS | {"events": ["a"]}], {"query": "events.query"}, "expected objects under 'events'"),
        ("a.json", [EVENTS | {"events": [{"q": "a", "duration": 5}]}], {"query": "events.q"}, "events 1: it has a dur"),
        ("a.json", {"v": {"q": ["a", "b"], "ts": [[1, 2]]}}, {"vid": "KEY", "query": "KEY.q"}, "has 2 sentences"),
    ],
)
def test_what_is_unknown_or_unclear_is_refused(name, content, names, message, read):
    with pytest.raises(InputError, match=message):
        read(name, content, names)


def named(tmp_path, content, name="a.json", **names):
    (tmp_path / name).write_text(content if isinstance(content, str) else json.dumps(content))
    return read_annotations(tmp_path / name, False, label_names=names)


@pytest.mark.parametrize(
    ("beside", "names"),
    [
        ({"when": [[4, 10], [14, 22]]}, {"relevant_windows": "when"}),
        ({"relevant_windows": [[4, 10], [14, 22]]}, {"relevant_windows": "relevant_windows"}),
        ({"when": [{"s": 4, "e": 10}, {"s": 14, "e": 22}]}, {"start": "when.s", "end": "when.e"}),
    ],
)
def test_a_list_beside_the_queries_has_an_item_for_each(beside, names, tmp_path):
    video = {"vid": "a", "said": [{"text": "a dog"}, {"text": "a cat"}]} | beside
    assert [x.windows for x in named(tmp_path, [video], query="said.text", **names)] == [((4, 10),), ((14, 22),)]
    with pytest.raises(InputError, match="one item for each"):
        named(tmp_path, [video | {"said": video["said"] * 2}], query="said.text", **names)


def test_an_object_around_one_query_gives_it_its_id_and_windows(tmp_path):
    row = {"qid": 77, "vid": "a", "duration": 30, "relevant_windows": [[4, 10]], "q": {"en": "a dog"}}
    assert named(tmp_path, [row], query="q.en") == [Annotation(77, "a", "a dog", 30, ((4, 10),))]


def test_a_table_of_videos_is_not_copied_into_each_query(tmp_path):
    document = {"year": 2020, "videos": {"a": {"size": 1}}, "events": [{"vid": "a", "text": "a dog"}]}
    assert named(tmp_path, document, query="events.text")[0].fields == {"year": "2020"}


def test_a_moments_own_duration_is_not_its_videos(tmp_path):
    events = [{"what": "a dog", "start": 4, "end": 10, "duration": 6}]
    (first,) = named(tmp_path, [{"vid": "a", "events": events}], query="events.what")
    second, _ = named(tmp_path, "vid,what,start,end,duration\na,a dog,4,10,6\na,b,14,22,8", "a.csv", query="what")
    assert first.windows == second.windows == ((4, 10),) and pd.isna([first.duration, second.duration]).all()


def test_one_label_in_a_list_and_an_answer_that_is_no_window(tmp_path):
    row = {"vid": "a", "labels": ["a dog"], "start": 4, "end": 10, "answer": "2 to 3 people"}
    assert [(x.query, x.windows) for x in named(tmp_path, [row], query="labels")] == [("a dog", ((4, 10),))]
