import json
from pathlib import Path
from shutil import copy

import numpy as np
import pytest
from PIL import Image

from vmr_zoo.video import Searcher, filmstrip
from vmr_zoo.video.search.bank import NONSENSE, NOUNS, ORDINARY, SPOKEN
from vmr_zoo.video.search.scores import WEAK, Scale, image_query, unit

COMMON, PERSONAL, *TOPICS = np.eye(160, dtype="f4")


def text(topic, share=0.9, personal=0.0):
    return unit(COMMON + share * TOPICS[topic] + personal * PERSONAL)


@pytest.fixture(scope="module")
def scale():
    """A space in which each sentence of the bank has a topic of its own, and the spoken ones share a direction."""
    vectors = {x: text(n, 0.2) for n, x in enumerate(NONSENSE, start=10)}
    vectors |= {x: text(n) for n, x in enumerate([*SPOKEN.values(), *ORDINARY, *NOUNS], start=50)}
    vectors |= {x: text(n, personal=0.5) for n, x in enumerate(SPOKEN, start=50)}
    return Scale.fit(lambda sentences: np.stack([vectors[x] for x in sentences]))


def score(scale, sentence, clip):
    return scale.sentence("", sentence).scores(clip[None])[0]


def test_nonsense_that_is_near_every_picture_loses_to_a_true_match(scale):
    picture, true, nonsense = unit(0.3 * COMMON + 0.1 * TOPICS[0] + TOPICS[1]), text(0), text(2, 0.1)
    assert picture @ nonsense > picture @ true
    assert score(scale, nonsense, picture) < 0.1 and score(scale, true, picture) > 0.25


def test_a_personal_phrasing_alone_matches_no_home_video(scale):
    home_video = unit(0.15 * PERSONAL + 0.15 * TOPICS[0] + TOPICS[1])
    present, absent = (text(x, personal=0.5) for x in (0, 2))
    assert home_video @ absent > 0.08 * WEAK  # The phrasing alone has the margin of a confident match.
    assert score(scale, absent, home_video) < WEAK < score(scale, present, home_video)
    assert scale.sentence("", text(0)).offset == 0


def test_a_picture_must_be_closer_than_another_room_is():
    query = image_query("", COMMON)
    clips = np.stack([cosine * COMMON + (1 - cosine**2) ** 0.5 * PERSONAL for cosine in (1, 0.85, 0.7)])
    assert query.scores(3 * clips) == pytest.approx([1, WEAK, 0], abs=1e-5)


@pytest.mark.slow
@pytest.mark.hub
@pytest.mark.realdata
def test_absent_events_and_other_rooms_are_weak_in_real_videos(real_data, repository, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("videos").mkdir()
    videos = [copy(x, "videos") for x in sorted((real_data / "videos").glob("*.mp4"))]
    searcher = Searcher()
    library = searcher.index(videos)

    def best(*queries):
        return np.array([x.score for x in searcher.search(library, *queries, top_k=1)])

    true = [json.loads(x)["query"] for x in (real_data / "videos/queries.jsonl").read_text().splitlines()]
    assert (best(*true) >= WEAK).mean() >= 0.75
    assert (best(*(repository / "benchmarks/absent/spoken.txt").read_text().splitlines()) < WEAK).mean() >= 0.95

    Image.new("RGB", (320, 180)).save("black.png")
    assert best(Path("black.png")) < WEAK
    others = 0
    for video in videos:
        Image.fromarray(filmstrip(video, 1)[0]).save("frame.png")
        confident = [x.video for x in searcher.search(library, Path("frame.png"), top_k=50, min_score=WEAK)]
        assert confident[0] == video
        others += len({*confident}) - 1
    assert others <= 2  # Of 20 pairs.
