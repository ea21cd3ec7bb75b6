import numpy as np
import pytest

from vmr_zoo.annotations import read_annotations
from vmr_zoo.types import Annotation
from vmr_zoo.video.sources import Video, kinship, source_names
from vmr_zoo.video.splitting import by_source


@pytest.mark.parametrize(
    ("first", "second", "are_kin"),
    [
        ("-a_B_60.0_210.0", "-a_B_210.0_400.0.mp4", True),
        ("abc_000010_000160", "abc_000200_000350", True),
        ("trip-00.00.00.000-00.02.30.000", "trip-00.59.00.000-01.01.30.000", True),
        ("match_part1", "match", True),
        ("film-Scene-001", "film-Scene-002", True),
        ("s01e03_seg02_clip_19", "s01e03_seg01_clip_03", True),
        ("a_60.0_210.0", "b_60.0_210.0", False),
        ("v0", "v1", False),
        ("IMG_0001", "IMG_0002", False),
        ("VID_20240101_120000", "VID_20240102_130000", False),
        ("2024_01_15", "2024_01_16", False),
        ("clip_001", "clip_002", False),
        ("day1/cam_part1", "day2/cam_part1", False),
        ("holiday (1)", "holiday (2)", False),
    ],
)
def test_a_name_gives_a_source_only_where_it_says_so(first, second, are_kin):
    names = source_names(dict.fromkeys([first, second, "other"], 150.0))
    assert (names[first] == names[second]) == are_kin


def test_a_prefix_that_all_videos_have_is_no_source():
    assert len({*source_names({f"video_clip_{n}": 9.0 for n in range(5)}).values()}) == 5


def test_a_noisy_copy_is_found_and_another_take_from_the_same_camera_is_not():
    rng = np.random.default_rng(0)
    room, take, other, noise = 10 * rng.normal(size=64), *rng.normal(size=(3, 40, 64))
    films = {
        "a": room + take,
        "copy": (room + take + noise)[:-1],
        "other take": room + other,
        "other room": take - room,
    }
    found = kinship({vid: Video(vid, len(x), lambda x=x: x) for vid, x in films.items()})
    assert found.copies == {"a": "a", "copy": "a", "other take": "other take", "other room": "other room"}


def split(durations):
    records = [Annotation(vid, vid, "q", duration) for vid, duration in durations.items()]
    return by_source(records, source_names(durations), {vid: vid for vid in durations}, {})


def test_a_source_with_most_of_the_clips_is_trained_on():
    durations = {f"a_part{n}": 9.0 for n in range(20)} | {f"{x}_part{n}": 9.0 for x in "bcd" for n in range(3)}
    assert {name: len(x) for name, x in split(durations).items()} == {"train": 23, "val": 3, "test": 3}


@pytest.mark.realdata
def test_no_source_of_qvhighlights_is_in_two_splits(real_data):
    records = read_annotations(real_data / "annotations/qvhighlights/highlight_train_release.jsonl")
    splits = split({x.vid: x.duration for x in records})
    sources = [{x.vid.rsplit("_", 2)[0] for x in members} for members in splits.values()]
    assert sum(map(len, sources)) == len(set.union(*sources))
    assert len(splits["test"]) == pytest.approx(len(splits["train"]) / 8, rel=0.02)
