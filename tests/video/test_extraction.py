import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from vmr_zoo import load
from vmr_zoo.data import read_annotations

SCENES = [("red", 4), ("green", 7), ("blue", 3), ("white", 5.5)]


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


def test_a_video_keeps_its_split_through_a_run_without_it(labelled, vmr_zoo, encoder):
    vmr_zoo(*labelled, "--encoder", encoder)
    before = splits()
    away = [Path(f"videos/{min(vids)}.mp4") for vids in before.values()]
    for path in away:
        path.rename(path.with_suffix(".away"))
    assert "No video is left for the test split" in vmr_zoo(*labelled).err
    for path in away:
        path.with_suffix(".away").rename(path)
        vmr_zoo(*labelled)
    assert splits() == before
    assert "would be rewritten" in vmr_zoo(*labelled, "--annotations=data/train.jsonl").err


def test_one_file_is_never_held_out_twice(labelled, vmr_zoo, encoder):
    Path("labels.csv").write_text("vid,query\nf,a\nf.mp4,a\nd,a\nsub/d,a\n007,a\n007.mp4,a\n")
    Path("videos/old").mkdir()
    shutil.copy("videos/f.mp4", "videos/old")
    vmr_zoo(*labelled, "--encoder", encoder)
    assert sorted(map(sorted, splits().values())) == [["007"], ["d"], ["f"]]

    (held,) = splits()["val"]
    Path("test.csv").write_text(f"qid,vid,query\nx,{held},a\n")
    assert "train and test splits share 1" in vmr_zoo(*labelled, "--test=test.csv").err
    assert held not in splits().get("val", ())


def test_extract_holds_the_labels_to_the_videos_and_says_each_thing_once(labelled, vmr_zoo, encoder):
    rows = [f"{vid},a scene,4000,9000,19500,1" for vid in ("f", "007", "-a")]
    Path("labels.csv").write_text("\n".join(["vid,query,start,end,duration,start2", *rows]))
    said = vmr_zoo(*labelled, "--encoder", encoder).err
    warnings = "'start2' went unread", "3 videos have another duration", "3 of 3 windows lie past", "like milliseconds"
    assert [said.count(x) for x in warnings] == [1, 1, 1, 1]


@pytest.mark.parametrize(("more_bytes", "is_kept"), [(0, True), (1, False)])
def test_features_that_name_their_video_by_its_size_are_kept(more_bytes, is_kept, labelled, vmr_zoo, encoder):
    vmr_zoo(*labelled, "--encoder", encoder)
    size = Path("videos/f.mp4").stat().st_size + more_bytes
    np.savez("data/video/f.npz", source=f"{size} bytes", features=np.ones((20, 16), "f4"), duration=19.5)
    assert vmr_zoo(*labelled).status == 0
    assert (np.load("data/video/f.npz")["features"] == 1).all() == is_kept
