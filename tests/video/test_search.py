import json
import shutil
from pathlib import Path

import av
import numpy as np
import pytest
from PIL import Image, ImageDraw

from vmr_zoo import DRNet, load
from vmr_zoo.data import read_annotations
from vmr_zoo.video import Searcher, plot_hits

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
    assert {x.name for x in Path("out").glob("b*")} == {"b.png", "b_2.png", "b_62.0-65.0s.mp4", "b_62.0-65.0s_2.mp4"}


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


@pytest.fixture
def labelled(film, tmp_path):
    """Six videos, and a table with no durations, qids or splits."""
    rng, rows = np.random.default_rng(0), ["vid,query,start,end"]
    for vid in ("-a", "b c", "é", "sub/d", "007", "f"):
        scenes = [SCENES[n] for n in rng.permutation(4)]
        film(tmp_path / f"videos/{vid}.mp4", scenes, rates=4 * [2])
        ends = np.cumsum([seconds for _, seconds in scenes])
        rows += [
            f"{vid},a {name} scene,{end - seconds},{end}" for (name, seconds), end in zip(scenes, ends, strict=True)
        ]
    (tmp_path / "labels.csv").write_text("\n".join(rows), encoding="utf-8")
    return "extract", "videos", "--annotations=labels.csv", "--out=data"


def splits():
    return {x.stem: {record.vid for record in read_annotations(x)} for x in Path("data").glob("*.jsonl")}


def test_extract_carries_on_and_a_restart_does_only_the_rest(labelled, vmr_zoo, encoder, other_encoder):
    Path("videos/f.mp4").rename("f.mp4")
    Path("videos/f.mp4").write_text("broken")
    first = vmr_zoo(*labelled, "--encoder", encoder)
    assert first.status == 0 and "Cannot decode videos/f.mp4" in first.err and "4 queries were left out" in first.err
    before = splits()
    assert {split: len(vids) for split, vids in before.items()} == {"train": 3, "val": 1, "test": 1}
    assert set.union(*before.values()) == {"-a", "b c", "é", "sub/d", "007"}
    assert {x.duration for x in read_annotations("data/train.jsonl")} == {19.5}

    Path("f.mp4").replace("videos/f.mp4")
    assert vmr_zoo(*labelled).err.count("Encoding") == 1
    assert splits() == before | {"train": before["train"] | {"f"}}
    for flag in (f"--encoder={other_encoder}", "--clip_seconds=2"):
        assert "Name a new folder" in vmr_zoo(*labelled, flag).err
    assert "not empty" in vmr_zoo(*labelled, "--out=videos").err


def test_extract_keeps_given_splits_and_follows_a_changed_sentence(labelled, vmr_zoo, encoder, write_jsonl):
    write_jsonl("test.jsonl", [{"qid": 1, "vid": "f.mp4", "query": "a red scene", "relevant_windows": [[0, 1]]}])
    for colour in ("red", "blue"):
        Path("labels.csv").write_text(f"vid,query,qid,split\n007,a {colour} scene,1,Train\nd,a scene,2,val\n")
        assert "numbered anew" in vmr_zoo(*labelled, "--encoder", encoder, "--test=test.jsonl").err
        first, last = (np.load(f"data/text/qid{n}.npz")["last_hidden_state"] for n in (0, 2))
        assert np.allclose(first, last, atol=1e-5) == (colour == "red")
    assert splits() == {"train": {"007"}, "val": {"d"}, "test": {"f.mp4"}}


@pytest.mark.parametrize("recipe", ["drnet_small", "ddcnet_small"])
def test_extract_fit_search(recipe, labelled, vmr_zoo, search, repository, encoder, other_encoder):
    vmr_zoo(*labelled, "--encoder", encoder)
    options = ["--config", repository / f"recipes/{recipe}.yaml", "--data.root=data", "--model.hidden_dim=16"]
    assert vmr_zoo("fit", *options, "--trainer.max_epochs=1", "--trainer.log_every_n_steps=1").status == 0
    vmr_zoo("test", *options)
    load(f"runs/{recipe}/version_0/best.ckpt").save_pretrained("saved")

    # Searching a file gives what testing on its extracted features gave.
    line = json.loads(Path(f"runs/{recipe}/version_1/predictions.jsonl").read_text().splitlines()[0])
    arguments = f"videos/{line['vid']}.mp4", line["query"], "--model=saved"
    shutil.copytree(encoder, "moved")
    for flags in ([], ["--encoder=moved"]):
        found = [[x["start"], x["end"], x["score"]] for x in search(*arguments, *flags, "--top_k=3")]
        np.testing.assert_allclose(found, line["pred_relevant_windows"][:3], atol=1e-3)
    assert "has other weights" in vmr_zoo("search", *arguments, "--encoder", other_encoder).err
    assert "trained on clips of 1.0 s" in vmr_zoo("search", *arguments, "--clip_seconds=2").err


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
