import numpy as np
import pytest

from vmr_zoo import InputError
from vmr_zoo.annotations import read_annotations
from vmr_zoo.types import Annotation

QUERY = {"qid": "v_0", "vid": "v", "query": "q", "fps": 25}
VIDEO = {"sentences": ["q"], "fps": 25.0, "num_frames": 1500}


@pytest.mark.parametrize(
    ("name", "content", "warning"),
    [
        ("tacos.json", {"v": VIDEO | {"timestamps": [[100, 300]]}}, ""),
        ("a.jsonl", QUERY | {"num_frames": 1500, "relevant_windows": [[100, 300]]}, ""),
        ("a.jsonl", QUERY | {"duration": 60, "start_frame": 100, "end_frame": 300}, ""),
        ("a.csv", "vid,query,Start Frame,End Frame,FPS,num_frames\nv,q,100,300,25,1500", ""),
        ("a.csv", "vid,query,start,end,fps,duration\nv,q,100,300,25,60", "fit their videos only as frames"),
        # These are in seconds already.
        ("a.json", {"v": VIDEO | {"timestamps": [[4, 12]], "duration": 60}}, ""),
        ("a.csv", "vid,query,start,end,fps,duration\nv,q,4,12,n/a,60", ""),
        ("a.csv", "vid,query,start,end,start_frame,end_frame,fps,duration\nv,q,4,12,100,300,25,60", ""),
    ],
)
def test_frames_become_seconds_and_seconds_stay(name, content, warning, read_file):
    records, said = read_file(name, content)
    assert records == [Annotation("v_0", "v", "q", 60, ((4, 12),))]
    assert warning in said and bool(said) == bool(warning)


@pytest.mark.parametrize(
    ("video", "window", "warning"),
    [
        (VIDEO | {"timestamps": [[4.5, 12]]}, (4.5, 12), ""),
        (VIDEO | {"timestamps": [[25, 50]], "num_frames": None}, (25, 50), "read as seconds"),
    ],
)
def test_a_unit_that_the_file_leaves_open_is_named(video, window, warning, read_file):
    (record,), said = read_file("a.json", {"v": video})
    assert record.windows == (window,) and warning in said and bool(said) == bool(warning)


def test_times_that_fit_as_frames_and_as_seconds_need_their_unit(read_file, tmp_path):
    with pytest.raises(InputError, match=r"both as frames and as seconds.*--label_unit seconds"):
        read_file("a.json", {"v": VIDEO | {"timestamps": [[25, 50]]}})
    for unit, window in {"seconds": (25, 50), "25fps": (1, 2)}.items():
        (record,) = read_annotations(tmp_path / "a.json", label_unit=unit)
        assert (record.duration, record.windows) == (60, (window,))


def test_each_video_has_its_own_fps_which_needs_typing_once(read_file):
    records, _ = read_file("a.csv", "vid,query,start_frame,end_frame,fps\na,q,0,50,\na,r,50,100,25\nb,s,0,50,10")
    assert [x.windows for x in records] == [((0, 2),), ((2, 4),), ((0, 5),)]


@pytest.mark.parametrize(
    ("rows", "message"), [("v,q,1,50,", "v has no fps"), ("v,q,1,50,25\nv,r,1,50,30", "v has more than one fps")]
)
def test_frames_need_one_fps(rows, message, read_file):
    with pytest.raises(InputError, match=rf"a\.csv, qid v_0: .*{message}"):
        read_file("a.csv", "vid,query,start_frame,end_frame,fps\n" + rows)


@pytest.mark.parametrize("fps", [None, -1, "n/a"])
def test_a_video_with_no_fps_never_has_its_frames_taken_for_seconds_in_silence(fps, read_file):
    sound = VIDEO | {"timestamps": [[100, 300]]}
    with pytest.raises(InputError, match="qid b_0: its times are frames, but b has no fps"):
        read_file("a.json", {"a": sound, "b": sound | {"fps": fps}})
    assert "gives b num_frames but no fps" in read_file("a.json", {"b": sound | {"fps": fps}})[1]


def test_a_video_in_seconds_may_stand_beside_one_in_frames(read_file):
    timed = {"sentences": ["q"], "timestamps": [[4, 12]], "duration": 60, "num_frames": 1500}
    records, said = read_file("a.json", {"a": VIDEO | {"timestamps": [[100, 300]]}, "b": timed})
    assert ([x.windows for x in records], said) == (2 * [((4, 12),)], "")


def test_a_thousands_mark_in_frames_is_never_taken_for_a_decimal_one(read_file):
    header = "vid,query,start_frame,end_frame,fps,num_frames\n"
    with pytest.raises(InputError, match=r"row 2: 1\.250 could be 1250"):
        read_file("a.csv", header + "v,q,1.250,2.000,25,3000")
    (record,), _ = read_file("a.csv", header + "v,q,100,300,25,3.000")
    assert record.windows == ((4, 12),) and np.isnan(record.duration)


@pytest.mark.realdata
@pytest.mark.parametrize("split", ["train", "val"])
def test_tacos_in_frames_is_tacos_in_seconds(split, real_data):
    ours, theirs = (
        read_annotations(real_data / "annotations/tacos" / x) for x in (f"{split}.json", f"tacos_{split}_release.jsonl")
    )
    assert [(x.qid.replace(".avi", ""), x.query) for x in ours] == [(x.qid, x.query) for x in theirs]
    # The release in seconds cuts its windows to their video.
    times = [(x.duration, *np.minimum(x.windows[0], x.duration)) for x in ours]
    np.testing.assert_allclose(times, [(x.duration, *x.windows[0]) for x in theirs])
