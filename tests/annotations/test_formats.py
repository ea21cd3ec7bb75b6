"""Labels as benchmarks and annotation tools write them."""

import json
import math

import pytest

from vmr_zoo import InputError
from vmr_zoo.annotations import read_annotations, write_annotations
from vmr_zoo.data.provenance import labels_hash
from vmr_zoo.types import HighlightAnnotation

SENTENCE = "a cat climbs a shelf"
QUERY = {"qid": 1, "vid": "hall", "query": SENTENCE, "duration": 40}
SRT = f"1\n00:00:03,000 --> 00:00:08,500\n{SENTENCE}\n"
VTT = f"WEBVTT\n\n00:03.000 --> 00:08.500\n{SENTENCE}\n"
ELAN = '"Begin Time - ss.msec","End Time - ss.msec","Duration - ss.msec"'
EPIC = "narration_id,video_id,narration_timestamp,start_timestamp,stop_timestamp,start_frame,stop_frame,narration,verb"


def aligned(name, first, second, text):
    slots = f'TIME_SLOT_REF1="{first}" TIME_SLOT_REF2="{second}"'
    value = f"<ANNOTATION_VALUE>{text}</ANNOTATION_VALUE>"
    return (
        f'<ANNOTATION><ALIGNABLE_ANNOTATION ANNOTATION_ID="{name}" {slots}>{value}</ALIGNABLE_ANNOTATION></ANNOTATION>'
    )


def dependent(name, parent, text):
    ids = f'ANNOTATION_ID="{name}" ANNOTATION_REF="{parent}"'
    return (
        f"<ANNOTATION><REF_ANNOTATION {ids}><ANNOTATION_VALUE>{text}</ANNOTATION_VALUE></REF_ANNOTATION></ANNOTATION>"
    )


def eaf(origin=0, **tiers):
    tiers = tiers or {"acts": aligned("a1", "s", "e", SENTENCE)}
    return (
        '<ANNOTATION_DOCUMENT><HEADER TIME_UNITS="milliseconds">'
        '<MEDIA_DESCRIPTOR MEDIA_URL="file:///C:/mic.wav" MIME_TYPE="audio/x-wav"/>'
        f'<MEDIA_DESCRIPTOR MEDIA_URL="file:///C:/hall.mp4" MIME_TYPE="video/mp4" TIME_ORIGIN="{origin}"/></HEADER>'
        '<TIME_ORDER><TIME_SLOT TIME_SLOT_ID="s" TIME_VALUE="3000"/><TIME_SLOT TIME_SLOT_ID="open"/>'
        '<TIME_SLOT TIME_SLOT_ID="e" TIME_VALUE="8500"/></TIME_ORDER>'
        + "".join(f'<TIER TIER_ID="{name}">{x}</TIER>' for name, x in tiers.items())
        + "</ANNOTATION_DOCUMENT>"
    )


def ego4d(*queries, **clip):
    clip = clip or {"clip_start_sec": 0, "clip_end_sec": 40}
    clip |= {"clip_uid": "hall", "annotations": [{"annotation_uid": "u", "language_queries": queries}]}
    return {"version": "2", "description": "NLQ", "videos": [{"video_uid": "day", "split": "val", "clips": [clip]}]}


NLQ = {"query": SENTENCE, "clip_start_sec": 3, "clip_end_sec": 8.5, "video_start_sec": 103, "video_end_sec": 108.5}
FORMS = {
    "hall.srt": SRT,
    "hall.mp4.vtt": VTT,
    "session.eaf": eaf(),
    "nlq.json": ego4d(NLQ),
    "epic.csv": f"{EPIC}\nhall_7,hall,00:00:02.100,00:00:03.00,00:00:08.50,180,510,{SENTENCE},climb",
    "clock and frames.csv": (
        f"video_id,start_timestamp,stop_timestamp,start_frame,stop_frame,query\nhall,0:03,0:08.5,180,510,{SENTENCE}"
    ),
    "elan.csv": f"{ELAN},query,vid\n3.0,8.5,5.5,{SENTENCE},hall",
    "hall.csv": f"Begin Time - hh:mm:ss.ms,End Time - hh:mm:ss.ms,acts\n00:00:03.000,00:00:08.500,{SENTENCE}",
    "vue.json": [{"query_id": 0, "video_id": "hall", "query": SENTENCE, "duration": 40, "gt": [[3, 8.5]]}],
    "soccer.jsonl": QUERY | {"moment": {"type": "clips", "value": [[3, 8.5]]}, "relevant_windows": [[3, 8.5]]},
    "no ids.jsonl": {"vid": "hall", "query": SENTENCE, "duration": 40, "start": 3, "end": 8.5},
    "a list.jsonl": json.dumps([QUERY | {"relevant_windows": [[3, 8.5]]}], indent=1),
}


@pytest.mark.parametrize("name", FORMS)
def test_each_format_gives_the_query_with_no_flag_and_no_warning(name, read_file, tmp_path):
    assert read_file(name, FORMS[name])[1] == ""
    (record,) = read_annotations(tmp_path / name)
    assert (record.vid, record.query, record.windows) == ("hall", SENTENCE, ((3, 8.5),))
    assert record.duration == 40 if ".json" in name else math.isnan(record.duration)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.json", {"annotations": [{"image_id": "hall.mp4", "caption": SENTENCE}]}, "keys 'annotations'"),
        ("a.json", {SENTENCE: {"hall.mp4": {"bounds": [3, 8]}}}, f"keys '{SENTENCE}'"),
        ("a.json", {"project": {"pname": "x"}, "metadata": {"1_a": {"z": [3, 8]}}}, "keys 'project', 'metadata'"),
        ("a.json", [{"path": "hall.mp4", "question": SENTENCE, "answer": "3-8"}], '"vid" is missing'),
        ("a.txt", f"3.0\t8.5\t{SENTENCE}", "expected 'VID start end##sentence'"),
        ("a.ass", "[Script Info]\nTitle: x", "in no form that is known"),
        ("a.xml", "<labels/>", "in no form that is known"),
    ],
)
def test_an_unknown_form_is_told_the_known_ones_and_the_flag(name, content, cause, read_file):
    with pytest.raises(InputError, match=rf"{name}.*{cause}.*Ego4D.*\.srt.*--label_names"):
        read_file(name, content)


def test_ego4d_keeps_its_ids_past_entries_with_no_sentence(read_file):
    (record,), warnings = read_file("a.json", ego4d({"clip_start_sec": 1}, {"query": None}, NLQ | {"template": "Who"}))
    assert (record.qid, record.split, record.fields) == ("u_2", "val", {"template": "Who", "video_uid": "day"})
    assert "2 entries have no sentence" in warnings


def test_ego4ds_test_split_does_not_take_the_clip_for_a_window(read_file):
    (record,), warnings = read_file("a.json", ego4d({"query": SENTENCE}))
    assert (record.windows, record.duration, warnings) == ((), 40, "")
    assert read_file("a.json", ego4d(NLQ, video_start_sec=100.1, video_end_sec=140.1))[0][0].duration == 40


def test_epic_kitchens_keeps_its_ids(read_file):
    assert read_file("a.csv", FORMS["epic.csv"])[0][0].qid == "hall_7"


def test_a_cue_is_its_text_alone(read_file):
    srt = "1\n00:00:01,000 --> 00:00:02,000\n{\\an8}<i>x</i> < y\n2\n01:00:03,250 --> 01:00:04,000\nplatform\n9\n"
    assert [(x.query, x.windows) for x in read_file("a.srt", srt)[0]] == [
        ("x < y", ((1, 2),)),
        ("platform 9", ((3603.25, 3604),)),
    ]
    vtt = "WEBVTT x\n\nSTYLE\n::cue {color: red}\n\nintro\n00:01.000 --> 00:02.000 align:start\n"
    (cue,), _ = read_file("a.vtt", vtt + "<v Ann>salt &amp; <b>oil</b>\n\nNOTE the end\n")
    assert (cue.query, cue.fields) == ("salt & oil", {"voice": "Ann"})


@pytest.mark.parametrize(("name", "text"), [("a.srt", SRT), ("a.vtt", VTT)])
def test_a_cue_with_no_text_is_counted(name, text, read_file):
    records, warnings = read_file(name, text + "\n2\n00:00:09.000 --> 00:00:10.000\n")
    assert len(records) == 1 and "1 cues have no text" in warnings


def test_a_folder_of_files_about_one_video_each_is_one_label_file(tmp_path):
    for name, text in {"a.srt": SRT, "b.vtt": VTT, "c.eaf": eaf(), "notes.txt": "x"}.items():
        (tmp_path / name).write_text(text)
    assert [x.qid for x in read_annotations(tmp_path)] == ["a_0", "b_0", "hall_a1"]
    (tmp_path / "a.vtt").write_text(VTT)
    with pytest.raises(InputError, match="both label a"):
        read_annotations(tmp_path)


def test_elan_gives_dependent_tiers_their_parents_times(read_file):
    tiers = {
        "gloss": dependent("a3", "a2", "climb"),
        "acts": aligned("a1", "s", "e", ""),
        "english": dependent("a2", "a1", "up &amp; away"),
        "words": dependent("a4", "a2", "up") + dependent("a5", "a2", "away"),
        "parts": aligned("a6", "s", "open", "a leap"),
    }
    records, warnings = read_file("a.eaf", eaf(1000, **tiers))
    assert [(x.query, x.windows, x.fields) for x in records] == [
        ("climb", ((4, 9.5),), {"tier": "gloss"}),
        ("up & away", ((4, 9.5),), {"tier": "english"}),
    ]
    assert "1 entries have no sentence" in warnings and "3 entries have no times" in warnings


def test_elans_table_has_a_query_for_each_tier_of_a_row(read_file, tmp_path):
    with pytest.raises(InputError, match="each of 'cat', 'dog' may be a tier"):
        read_file("a.csv", f"{ELAN},cat,dog,File,File Path\n3,8,5,climbs,barks,hall.eaf,/x\n9,12,3,,sits,b.eaf,/y")
    records = read_annotations(tmp_path / "a.csv", label_names={"query": "KEY"})
    assert [(x.qid, x.query, x.fields["tier"], x.windows) for x in records] == [
        ("hall_0", "climbs", "cat", ((3, 8),)),
        ("hall_1", "barks", "dog", ((3, 8),)),
        ("b_0", "sits", "dog", ((9, 12),)),
    ]
    with pytest.raises(InputError, match="no column is vid"):  # The duration is no tier.
        read_file("a.csv", f"{ELAN},query,duration\n3,8,5,climbs,40")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.srt", SRT + "\n2\n00:00:09,000 -> 00:00:10,000\nb", "expected times such as"),
        ("a.srt", SRT + "\n2\n00:00:09,000 00:00:10,000\nb", "expected times such as"),
        ("a.srt", SRT + "\n2\n0O:00:09,000 --> 00:00:10,000\nb", "expected times such as"),
        ("a.srt", SRT + "2\n00:09,000 --> 00:10,000\nb", "expected times such as"),
        ("a.srt", SRT.replace("08,500", "08,5"), "expected times such as"),
        ("a.srt", SRT.replace("03,000", "09,000"), "ends before it starts"),
        ("a.vtt", VTT + "2\n00:09.000 --> 00:10.000\nb", "needs an empty line"),
        ("a.vtt", VTT + "\nmore words\n", "'more words' is no cue"),
        ("a.vtt", SRT, "must begin with WEBVTT"),
        ("a.eaf", '<!DOCTYPE x [<!ENTITY e "text">]>' + eaf(), "has a DOCTYPE"),
        ("a.eaf", eaf()[:-9], "not valid XML"),
        ("a.eaf", eaf().replace("milliseconds", "PAL-frames"), "counts in 'PAL-frames'"),
        ("a.eaf", eaf(acts=aligned("a1", "s", "gone", "x")), "time slot that is missing"),
        ("a.eaf", eaf(acts=aligned("a1", "s", "e", "x") * 2), "uses the id 'a1' 2 times"),
        ("a.json", ego4d({"query": "x", "video_start_sec": 1, "video_end_sec": 2}), '"clip_start_sec" is missing'),
        ("a.jsonl", QUERY | {"query": " "}, "is empty. Write its sentence"),
        ("a.json", {"v": {"sentences": [""]}}, "qid v_0: the query about v is empty"),
        ("a.txt", "v 1 2##", "qid 0: the query about v is empty"),
        ("a.jsonl", QUERY | {"qid": 1.5}, '"qid" must be of type'),
        ("a.json", [QUERY, {"vid": "v", "query": "x"}], 'entry 2: "qid" is missing'),
    ],
)
def test_what_would_be_misread_is_refused(name, content, message, read_file):
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        read_file(name, content)


def test_a_whole_qid_may_be_written_as_a_float(read_file):
    assert repr(read_file("a.jsonl", QUERY | {"qid": 7.0})[0][0].qid) == "7"


@pytest.mark.parametrize("key", ["relevant_windows", "gt"])
def test_an_empty_list_is_no_moment_unless_no_query_has_a_window(key, read_file):
    rows = [QUERY | {"qid": qid} | x for qid, x in enumerate([{key: []}, {key: None}, {}, {key: [[1, 5]]}])]
    records, warnings = read_file("a.json", rows)
    assert [x.windows for x in records] == [((0, 0),), (), (), ((1, 5),)]
    assert "has no moment: 1 of 4" in warnings
    assert [x.windows for x in read_file("a.json", rows[:3])[0]] == [(), (), ()]


def test_fields_are_the_other_short_values_as_text(read_file):
    others = {"kind": "audio", "level": 2, "hard": True, "game": {"teams": "A B"}, "tags": ["x"], "note": "x" * 101}
    (record,), _ = read_file("a.jsonl", QUERY | {"ts": [1, 5]} | others)
    assert record.fields == {"kind": "audio", "level": "2", "hard": "true", "game.teams": "A B"}
    assert labels_hash([record]) == labels_hash(read_file("a.jsonl", QUERY | {"ts": [1, 5]})[0])
    (record,), _ = read_file("a.csv", "qid,vid,query,start,end,room,by\n1,v,q,1,2,007,Ann\n1,v,q,4,5,007,Bo")
    assert record.fields == {"room": "007"}
    assert read_file("a.json", {"v": {"sentences": ["q"], "room": "hall"}})[0][0].fields == {"room": "hall"}


@pytest.mark.parametrize("labels", [{}, {"relevant_windows": [[1, 5]]}, {"label": [[0], [1]], "domain": "cat"}])
def test_fields_come_back_from_a_written_file_with_no_warning(labels, read_file, tmp_path, caplog):
    records, _ = read_file("a.jsonl", QUERY | labels | {"video": "x", "start2": 1, "game": {"teams": "A B"}})
    write_annotations(tmp_path / "b.jsonl", records)
    caplog.clear()
    (again,) = read_annotations(tmp_path / "b.jsonl")
    assert again.fields == records[0].fields and again.fields["game.teams"] == "A B" and not caplog.messages
    assert isinstance(again, HighlightAnnotation) == ("label" in labels)


@pytest.mark.parametrize("second", ["2.\n00:00:14,000 --> 00:00:15,000", "2\n00:00:14,000 to 00:00:15,000"])
def test_a_cue_never_becomes_part_of_the_sentence_before(second, read_file):
    with pytest.raises(InputError, match="00:00:14,000"):
        read_file("hall.srt", f"{SRT}\n{second}\nb\n")


def test_subtitles_that_are_joined_and_named_by_their_language(read_file):
    records, _ = read_file("hall.pt-BR.srt", f"\ufeff{SRT}\n\ufeff{SRT}")
    assert [(x.vid, x.query) for x in records] == [("hall", SENTENCE)] * 2


def test_an_elan_tables_videos_are_its_files_and_never_a_tier(read_file):
    records, _ = read_file("hall.csv", f"{ELAN},Video\n3,8,5,a dog")
    assert [(x.vid, x.query) for x in records] == [("hall", "a dog")]
    lines = [f"3,8,5,a dog,{x[3:]},{x}" for x in ("/a/cam.eaf", "/b/cam.eaf", "/b/hall.eaf")]
    records, _ = read_file("all.csv", "\n".join([f"{ELAN},acts,File,File Path", *lines]))
    assert [x.vid for x in records] == ["/a/cam.eaf", "/b/cam.eaf", "hall"]


def test_one_tier_of_an_eaf_file_can_be_chosen(read_file, tmp_path):
    records, said = read_file("a.eaf", eaf(acts=aligned("a1", "s", "e", SENTENCE), tags=dependent("a2", "a1", "NOUN")))
    assert len(records) == 2 and "'acts', 'tags' are read as tiers" in said
    assert [x.query for x in read_annotations(tmp_path / "a.eaf", label_names={"query": "acts"})] == [SENTENCE]
    with pytest.raises(InputError, match="Its tiers are 'acts', 'tags'"):
        read_annotations(tmp_path / "a.eaf", label_names={"query": "act"})


def test_videos_with_clips_need_not_be_ego4d(read_file):
    with pytest.raises(InputError, match="--label_names"):
        read_file("a.json", {"videos": [{"name": "hall", "clips": [{"text": "a dog", "start": 4, "end": 10}]}]})
