import json
import shutil
from itertools import combinations, islice
from pathlib import Path

import av
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from PIL import Image, ImageDraw

from vmr_zoo import DDCNet, DRNet, InputError, SimilarityPlus
from vmr_zoo.types import Annotation
from vmr_zoo.video import Searcher, filmstrip, plot_hits
from vmr_zoo.video.folders import video_files
from vmr_zoo.video.search.moments import MomentFinder, prepare
from vmr_zoo.video.search.scores import image_query

SCENES = [("red", 4), ("green", 7), ("blue", 3), ("white", 5.5)]
SPANS = [(0, 4), (4, 11), (11, 14), (14, 19.5)]


def test_each_scene_is_found_and_a_second_search_decodes_nothing(film, encoder, search, tmp_path, monkeypatch):
    film(tmp_path / "-my clip é.mp4", SCENES)
    queries = [f"A {name} scene" for name, _ in SCENES]
    hits = search("-my clip é.mp4", *queries, "--encoder", encoder, "--top_k=1")
    assert [[*x] for x in hits] == 4 * [["video", "query", "start", "end", "score"]]
    assert [(x["query"], (x["start"], x["end"])) for x in hits] == list(zip(queries, SPANS, strict=True))

    with monkeypatch.context() as patch:
        patch.delattr(av, "open")
        assert search("-my clip é.mp4", queries[1], "--encoder", encoder)[0] == pytest.approx(hits[1], abs=1e-5)
    film(tmp_path / "-my clip é.mp4", SCENES[::-1])
    assert search("-my clip é.mp4", queries[0], "--encoder", encoder)[0]["start"] > 14


def test_a_folder_is_ranked_as_one_and_a_broken_video_passed_over(film, encoder, vmr_zoo, tmp_path):
    film(tmp_path / "videos/a.mp4", [("red", 30), ("white", 20)])
    film(tmp_path / "videos/trip/b.webm", [("red", 62), ("blue", 3)], rates=[1, 1])
    film(tmp_path / "videos/short.mov", [("green", 0.4)])
    for name in ("broken.mp4", "._a.mp4", "notes.txt"):
        (tmp_path / "videos" / name).write_text("no video")
    flags = "--encoder", encoder, "--top_k=1", "--plot=out", "--cut=out"
    for _ in range(2):
        result = vmr_zoo("search", "videos", "a blue scene", "a green scene", *flags)
    lines = result.out.splitlines()
    assert lines[1].startswith("  1. 0:01:02.0 to 0:01:05.0") and lines[1].endswith("b.webm")
    assert lines[3].startswith("  1. 0:00:00.0 to 0:00:00.4") and result.err.count("Passed over") == 1
    assert {x.name for x in Path("out").glob("b*")} == {"b_62.0-65.0s.mp4", "b_62.0-65.0s_2.mp4"}
    assert {x.name for x in Path("out").glob("*blue*")} == {"a-blue-scene_b.png", "a-blue-scene_b_2.png"}


def test_a_picture_has_the_overall_ranks_and_the_score_curve(film, encoder, vmr_zoo, tmp_path, monkeypatch):
    for name, seconds in {"a": 4, "b": 6}.items():
        film(tmp_path / f"videos/{name}.mp4", [("red", seconds), ("blue", 3)])
    figures = {}
    monkeypatch.setattr(Figure, "savefig", lambda self, path: (figures.update({self: path}), path.touch()))
    result = vmr_zoo("search", "videos", "../a blue scene", "--encoder", encoder, "--top_k=2", "--plot=out", "--json")
    assert sorted(x.name for x in Path("out").iterdir()) == ["a-blue-scene_a.png", "a-blue-scene_b.png"]
    for rank, (hit, figure) in enumerate(zip(json.loads(result.out), figures, strict=True), start=1):
        times, scores = figure.axes[0].child_axes[-1].lines[0].get_data()
        assert figure.axes[0].get_yticklabels()[0].get_text().startswith(f"#{rank},")
        assert hit["start"] < times[scores.argmax()] < hit["end"] and len(times) == hit["end"]


def test_a_filmstrip_follows_the_time_axis(film, vmr_zoo, write_jsonl, tmp_path):
    video = film(tmp_path / "videos/a.mp4", [("red", 2), ("blue", 4)])
    assert [x[0, 0].argmax() for x in filmstrip(video, 3)] == [0, 2, 2]
    write_jsonl("p.jsonl", [{"qid": 7, "vid": "a", "query": "x", "relevant_windows": [[2, 6]], "pred": [1, 5]}])
    drawn = vmr_zoo("plot", "query", "p.jsonl", "--annotations=p.jsonl", "--qid=7", "--videos=videos", "--frames=3")
    assert drawn.status == 0 and b"/Subtype /Image" in Path("query.pdf").read_bytes()


def test_a_picture_has_the_query_as_typed_and_a_frame_of_each_moment(film, encoder, tmp_path):
    hits = Searcher(encoder=encoder).search(film(tmp_path / "a.mp4", SCENES), "a blue scene $^$ <5%", top_k=2)
    figure = plot_hits(hits)
    figure.savefig(tmp_path / "a.png")
    (axes,) = figure.axes
    assert "$^$ <5%" in axes.get_title("left") and len(axes.child_axes) == len(hits)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["none.mp4", "a"], "no video or folder at none.mp4"),
        (["empty.mp4", "a"], "empty.mp4 is empty"),
        (["a.mp4", " "], "Give a sentence"),
        (["a.mp4", "a", "--length=0"], "length must be positive"),
        (["a.mp4", "--image=empty.mp4"], "empty.mp4"),
        (["a.mp4", "a", "--clip_seconds=0"], "clip_seconds must be"),
        (["a.mp4", "a", "--device=toaster"], "Cannot use the device toaster"),
        (["a.mp4", "a", "--encoder=./none"], "no encoder folder"),
        (["a.mp4", "a", "--encoder=."], "Cannot load the encoder"),
        (["a.mp4", "a", "--model=runs/best.ckpt"], "no checkpoint file at runs/best.ckpt"),
        (["a.mp4", "a", "--model=wide"], "width 7 and text features of width 7, but got 16"),
    ],
)
def test_a_mistake_is_one_message(arguments, message, film, encoder, vmr_zoo, tmp_path):
    film(tmp_path / "a.mp4", [("red", 1)])
    (tmp_path / "empty.mp4").touch()
    DRNet(7, 7, 8).save_pretrained("wide")
    result = vmr_zoo("search", "--encoder", encoder, *arguments)
    assert (result.status, result.out) == (1, "") and message in result.err.splitlines()[-1]


def test_the_cache_tells_encoders_and_clip_lengths_apart(film, encoder, other_encoder, vmr_zoo, tmp_path):
    film(tmp_path / "a.mp4", SCENES)
    path = shutil.copytree(encoder, tmp_path / "darker") / "processor_config.json"
    settings = json.loads(path.read_text())
    settings["image_processor"]["image_mean"] = [0.9, 0.9, 0.9]
    path.write_text(json.dumps(settings))
    flags = [[encoder], [other_encoder], ["darker"], [encoder, "--clip_seconds=2"], [encoder]]
    encoded = ["Encoding" in vmr_zoo("search", "a.mp4", "a scene", "--encoder", *x).err for x in flags]
    assert encoded == [True, True, True, True, False]


def test_a_trained_model_sees_chunks_and_says_which_words_it_misses(film, encoder, tmp_path, caplog):
    model, seen = DDCNet(16, 0, 8, layers=1, max_words=2), []
    model.prepare([Annotation(0, "v", "a scene", 8)])
    model.longest_video = 8
    model.network.reconstructor.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0].video.shape[1]))
    Searcher(model, encoder).search(video := film(tmp_path / "a.mp4", SCENES), "a red scene")
    assert set(seen) == {8} and "just 2 of the 3 words" in caplog.text
    with pytest.raises(InputError, match="knows no word"):
        Searcher(model, encoder).search(video, "one two")


def test_file_names_are_never_sentences(film, encoder, search, vmr_zoo, tmp_path):
    for name in ("red", "green scene", "blue/blue"):
        film(tmp_path / f"{name}.mp4", [(name[:5].strip("/"), 2)])
    flags = "--encoder", encoder, "--top_k=1"

    def found(*arguments):
        return [(x["video"], x["query"]) for x in search(*arguments, *flags)]

    assert found("red.mp4", "green scene.mp4", "a green scene") == [("green scene.mp4", "a green scene")]
    assert found("red.mp4", "--length=3", "a green scene", "green scene.mp4") == [("green scene.mp4", "a green scene")]
    assert found("red.mp4", "blue", "blue") == [("blue/blue.mp4", "blue")]
    assert found("red.mp4", "--query", "red.mp4") == [("red.mp4", "red.mp4")]
    assert found("red.mp4", 100 * "red ") == [("red.mp4", 100 * "red ")]
    assert "Give a sentence" in vmr_zoo("search", "red.mp4", "green scene.mp4", *flags).err
    assert "no video or folder at gren.mp4" in vmr_zoo("search", "red.mp4", "gren.mp4", "a scene", *flags).err


def test_what_is_absent_is_weak_and_can_be_dropped(film, encoder, vmr_zoo, search, tmp_path):
    film(tmp_path / "a.mp4", SCENES[:3])
    arguments = "a.mp4", "a blue scene", "a white scene", "--encoder", encoder, "--top_k=1"
    assert ["(weak)" in x for x in vmr_zoo("search", *arguments).out.splitlines()[1::2]] == [False, True]
    assert [x["query"] for x in search(*arguments, "--min_score=0.5")] == ["a blue scene"]
    nothing = vmr_zoo("search", *arguments, "--min_score=99")
    assert (nothing.status, nothing.out, nothing.err.count("Nothing was found")) == (0, "", 2)


def test_an_image_is_a_query(film, encoder, search, tmp_path):
    film(tmp_path / "a.mp4", SCENES)
    Image.new("RGB", (60, 40), (30, 200, 30)).save("green.png")
    hit = search("a.mp4", "--image=green.png", "--encoder", encoder)[0]
    assert (hit["query"], hit["start"], hit["end"]) == ("green.png", 4, 11) and hit["score"] == pytest.approx(
        1, abs=0.02
    )


def finder_of(features, query, clip_seconds=1, length=None):
    duration = len(features) * clip_seconds
    return MomentFinder(query.scores(features), lambda a, b: features[a:b], duration, clip_seconds, query, length)


def all_moments(features, query, clip_seconds=1, length=None):
    finder = finder_of(features, query, clip_seconds, length)
    while np.isfinite(finder.next_score):
        yield finder.take()


def test_a_short_videos_first_moment_is_that_of_similarity_plus():
    rng = np.random.default_rng(0)
    for clips, length in ((1, 10), (7, 10), (30, 10), (12, 4), (70, 25)):
        features, vector = rng.normal(size=(clips, 8)).astype("f4").cumsum(0), rng.normal(size=8).astype("f4")
        theirs = SimilarityPlus(8, 8, length=length).retrieve(features, vector[None], 2 * clips)[0]
        assert next(all_moments(features, image_query("", vector), 2, length))[:2] == theirs[:2]


def test_moments_that_are_sought_together_are_those_that_are_sought_alone():
    rng, query = np.random.default_rng(0), image_query("", np.eye(8, dtype="f4")[0])
    videos = [rng.normal(size=(x, 8)).astype("f4").cumsum(0) for x in (1, 2, 7, 30, 61, 200, 45, 12, 900, 3, 59)]
    videos += [np.repeat(np.eye(8, dtype="f4")[[1, 0, 1]], x, 0) for x in ((4, 4, 4), (1, 9, 30), (40, 3, 40))]
    for length in (None, 2, 200):
        finders = [finder_of(x, query, length=length) for x in videos]
        prepare(finders)
        assert [x.take() for x in finders] == [finder_of(x, query, length=length).take() for x in videos]


def test_moments_come_best_first_and_apart_and_follow_the_length():
    rng, query = np.random.default_rng(0), image_query("", np.eye(8, dtype="f4")[0])
    features, medians = rng.normal(size=(150, 8)).astype("f4"), []
    for length in (0.01, 3, 20, 1e6):
        moments = [*islice(all_moments(features, query, length=length), 12)]
        assert all(a.score >= b.score and (a.end <= b.start or b.end <= a.start) for a, b in combinations(moments, 2))
        assert all(0 <= x.start < x.end <= 150 for x in moments)
        medians.append(np.median([x.end - x.start for x in moments[:3]]))
    assert medians[2] > 2 * medians[1]


@pytest.mark.parametrize("seconds", [2, 9, 45])
def test_a_clear_scene_in_a_long_video_is_found_whole(seconds):
    features = np.eye(8, dtype="f4")[np.repeat([1, 0, 2], [500, seconds, 300])]
    features += np.random.default_rng(0).normal(0, 0.05, features.shape).astype("f4")
    moment = next(all_moments(features, image_query("", np.eye(8, dtype="f4")[0])))
    assert moment[:2] == pytest.approx((500, 500 + seconds), abs=0.05 * seconds)


def test_exports_open_in_other_programs_and_keep_text_as_text(film, encoder, vmr_zoo, search, tmp_path):
    film(tmp_path / "a.mp4", SCENES)
    queries = ["=a blue scene", "a red <b>\n\n-->"]
    arguments = "a.mp4", *queries, "--encoder", encoder, "--top_k=1", "--csv=out/hits.csv", "--vtt=out"
    hits = search(*arguments)
    table = pd.read_csv("out/hits.csv")
    assert [*table["query"]] == [f"'{queries[0]}", queries[1]] and [*table["end"]] == [x["end"] for x in hits]
    with av.open("out/a.vtt") as file:
        cues = [(x.pts / 1000, (x.pts + x.duration) / 1000, bytes(x).decode()) for x in file.demux() if x.size]
    assert [x[:2] for x in cues] == [(x["start"], x["end"]) for x in hits[::-1]]
    assert cues[0][2].startswith("a red &lt;b&gt; --&gt; (")
    assert "exists already" in vmr_zoo("search", *arguments).err


def test_a_model_answers_in_the_videos_that_the_index_finds(film, encoder, tmp_path):
    film(tmp_path / "videos/long.mp4", [("red", 100), ("blue", 6), ("red", 50)], rates=3 * [1])
    film(tmp_path / "videos/other.mp4", [("green", 30)], rates=[1])
    model, seen = DRNet(16, 16, 8), []
    model.longest_video = 10
    model.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0].video.shape[:2]))
    (hit,) = Searcher(model, encoder).search(tmp_path / "videos", "a blue scene", top_k=1)
    assert seen == [(16, 10)] and hit.video.endswith("long.mp4")
    assert hit.start < 106 and hit.end > 100  # The model is untrained, so it is the cosine that leads there.


def test_a_model_whose_scores_compare_across_videos_gets_a_longer_shortlist(film, encoder, tmp_path):
    for name in ("red", "green", "blue"):
        film(tmp_path / f"videos/{name}.mp4", [(name, 3)], rates=[1])
    model, seen = SimilarityPlus(16, 16), []
    model.register_forward_pre_hook(lambda *_: seen.append(1))
    (hit,) = Searcher(model, encoder).search(tmp_path / "videos", "a green scene", top_k=1)
    assert len(seen) == 3 and hit.video.endswith("green.mp4")


def test_linked_folders_are_searched_once(film, tmp_path):
    film(tmp_path / "drive/a.mp4", [("red", 1)])
    (tmp_path / "videos").mkdir()
    (tmp_path / "videos/linked").symlink_to(tmp_path / "drive")
    (tmp_path / "drive/back").symlink_to(tmp_path / "videos")
    assert video_files(tmp_path / "videos") == [tmp_path / "videos/linked/a.mp4"]


@pytest.mark.slow
@pytest.mark.hub
def test_the_default_encoder_finds_drawn_scenes(film, search, tmp_path):
    def drawn(shape, colour, shift):
        image, box = Image.new("RGB", (224, 224), "white"), (40 + shift, 40, 170 + shift, 170)
        draw = ImageDraw.Draw(image)
        if shape == "triangle":
            draw.regular_polygon((105 + shift, 120, 80), 3, fill=colour)
        else:
            {"circle": draw.ellipse, "square": draw.rectangle}[shape](box, fill=colour)
        return np.asarray(image)

    scenes = {("circle", "red"): (0, 4), ("square", "blue"): (4, 10), ("triangle", "green"): (10, 15)}
    film.frames(tmp_path / "a.mp4", [(t, t + 1, drawn(*x, 2 * t)) for x, span in scenes.items() for t in range(*span)])
    hits = search("a.mp4", *(f"a {colour} {shape}" for shape, colour in scenes), "--top_k=1")
    for hit, (start, end) in zip(hits, scenes.values(), strict=True):
        assert (min(end, hit["end"]) - max(start, hit["start"])) / (
            max(end, hit["end"]) - min(start, hit["start"])
        ) >= 0.7

    absent = search("a.mp4", "zxqv plmok wrtt", "sdfg hjkk", "a woman rides a camel", "--top_k=1")
    assert max(x["score"] for x in absent) < 0.5 < min(x["score"] for x in hits)
