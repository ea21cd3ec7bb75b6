import hashlib
import json
import shutil
from itertools import permutations
from pathlib import Path

import numpy as np
import pytest

from vmr_zoo import load
from vmr_zoo.annotations import read_annotations, write_annotations
from vmr_zoo.video.cache import Digests

SCENES = [("red", 4), ("green", 7), ("blue", 3), ("white", 5.5)]


@pytest.fixture
def labelled(film, tmp_path):
    """Six videos, and a table with no durations, qids or splits."""
    rows = ["vid,query,start,end"]
    for vid, scenes in zip(("-a", "b c", "é", "sub/d", "007", "f"), [*permutations(SCENES)][::4], strict=True):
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
    refused = vmr_zoo(*labelled, "--encoder", encoder)
    assert refused.status == 1 and "Cannot decode videos/f.mp4" in refused.err and "--skip_unusable" in refused.err
    assert not splits()
    first = vmr_zoo(*labelled, "--skip_unusable")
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
    assert "12 queries cannot be used. videos has no video" in vmr_zoo(*labelled).err and splits() == before
    assert "No video is left for the test split" in vmr_zoo(*labelled, "--skip_unusable").err
    for path in away:
        path.with_suffix(".away").rename(path)
        vmr_zoo(*labelled, "--skip_unusable")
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


@pytest.mark.parametrize(("unit", "cells"), [("milliseconds", "3900,9750,19500"), ("percent", "20,50,")])
def test_extract_refuses_another_unit_and_converts_it_when_told(unit, cells, labelled, vmr_zoo, encoder):
    rows = [f"{vid},a scene,{cells},1" for vid in ("f", "007", "-a")]
    Path("labels.csv").write_text("\n".join(["vid,query,start,end,duration,start2", *rows]))
    refused = vmr_zoo(*labelled, "--encoder", encoder)
    assert refused.status == 1 and f"--label_unit {unit}" in refused.err and not splits()
    assert vmr_zoo(*labelled, f"--label_unit={unit}").err.count("'start2' went unread") == 1
    assert [(x.duration, x.windows) for x in read_annotations("data/val.jsonl")] == [(19.5, ((3.9, 9.75),))]


def test_labels_of_a_longer_video_are_not_given_to_its_namesake(labelled, vmr_zoo, encoder):
    Path("labels.csv").write_text("vid,query,start,end,duration\nf,a,1,9,60\n007,a,1,9,20\nd,a,1,9,19")
    assert "give f 60 s, but its file lasts 19.5 s" in vmr_zoo(*labelled, "--encoder", encoder).err and not splits()
    assert vmr_zoo(*labelled, "--skip_unusable").status == 0
    assert set.union(*splits().values()) == {"007", "d"}


def as_version_1(assigned):
    videos = {f"{vid}.mp4": split for split, vids in assigned.items() for vid in vids}
    Path("data/splits.json").write_text(json.dumps({"format_version": 1, "videos": videos}))


@pytest.mark.parametrize("version", [1, 2])
def test_a_video_keeps_its_split_when_it_is_moved_and_renamed(version, labelled, vmr_zoo, encoder):
    header, *rows = Path("labels.csv").read_text("utf-8").splitlines()
    Path("labels.csv").write_text("\n".join([header, *rows[:12]]), "utf-8")
    vmr_zoo(*labelled, "--encoder", encoder)
    before = splits()
    if version == 1:
        as_version_1(before)
    Path("videos/2026").mkdir()
    for vid in set.union(*before.values()):
        Path(f"videos/{vid}.mp4").rename(f"videos/2026/new {vid}.mp4")
    Path("labels.csv").write_text("\n".join([header, *(f"2026/new {x}" for x in rows[:12]), *rows[12:]]), "utf-8")
    assert vmr_zoo(*labelled).status == 0
    moved = {split: {f"2026/new {vid}" for vid in vids} for split, vids in before.items()}
    assert splits() == moved | {"train": moved["train"] | {"sub/d", "007", "f"}}


def label(*vids):
    Path("labels.csv").write_text("\n".join(["vid,query,start,end", *(f"{x},a scene,1,9" for x in vids)]))


def test_copies_and_clips_of_one_source_stay_together(labelled, vmr_zoo, encoder, film):
    shutil.copy("videos/f.mp4", "videos/f (1).mp4")
    film(Path("videos/again.webm"), SCENES)  # As -a, in another codec and at another rate.
    Path("videos/007.mp4").rename("videos/talk_0.0_19.5.mp4")
    Path("videos/sub/d.mp4").rename("videos/talk_19.5_39.0.mp4")
    groups = [["-a", "again"], ["f", "f (1)"], ["talk_0.0_19.5", "talk_19.5_39.0"]]
    label(*(vid for group in groups for vid in group))
    assert "6 videos, of 3 sources" in vmr_zoo(*labelled, "--encoder", encoder).err
    assert sorted(map(sorted, splits().values())) == groups

    shutil.rmtree("data")
    label(*(first for first, _ in groups))
    vmr_zoo(*labelled, "--encoder", encoder)
    before = splits()
    label(*(second for _, second in groups))  # Each follows a video that is no longer labelled.
    vmr_zoo(*labelled)
    assert splits() == {split: {dict(groups)[vid]} for split, (vid,) in before.items()}


def test_a_held_out_copy_of_a_training_video_leaves_its_split(labelled, vmr_zoo, encoder):
    shutil.copy("videos/f.mp4", "videos/copy.mp4")
    label("f", "007", "d", "copy")
    vmr_zoo(*labelled, "--encoder", encoder)
    records = [x for path in Path("data").glob("*.jsonl") for x in read_annotations(path)]
    for split, vids in {"train": ["f"], "val": ["007"], "test": ["copy", "d"]}.items():
        write_annotations(Path(f"data/{split}.jsonl"), [x for x in records if x.vid in vids])
    as_version_1({"train": ["f"], "val": ["007"], "test": ["copy", "sub/d"]})
    assert "such as copy, move to train" in vmr_zoo(*labelled).err
    assert splits() == {"train": {"f", "copy"}, "val": {"007"}, "test": {"d"}}


def test_a_training_copy_of_a_given_test_video_is_refused_or_left_out(labelled, vmr_zoo, encoder, film):
    film(Path("videos/again.webm"), SCENES)
    Path("labels.csv").write_text("vid,query,split\nagain,a,train\nf,a,train\nd,a,val\n-a,a,test")
    assert "again is a copy of the test video -a" in vmr_zoo(*labelled, "--encoder", encoder).err and not splits()
    vmr_zoo(*labelled, "--skip_unusable")
    assert splits() == {"train": {"f"}, "val": {"d"}, "test": {"-a"}}


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("edit", [lambda x: x.replace("a red", "the red", 1), lambda x: x.partition("\n")[2]])
def test_an_edit_is_never_overwritten(edit, version, labelled, vmr_zoo, encoder):
    vmr_zoo(*labelled, "--encoder", encoder)
    if version == 1:
        as_version_1(splits())
    train = Path("data/train.jsonl")
    train.write_text(edited := edit(written := train.read_text()))
    refused = vmr_zoo(*labelled)
    assert refused.status == 1 and "train.jsonl has edits" in refused.err and train.read_text() == edited
    train.unlink()
    assert vmr_zoo(*labelled).status == 0 and train.read_text() == written


@pytest.mark.parametrize(("more_bytes", "is_kept"), [(0, True), (1, False)])
def test_features_that_name_their_video_by_its_size_are_kept(more_bytes, is_kept, labelled, vmr_zoo, encoder):
    vmr_zoo(*labelled, "--encoder", encoder)
    size = Path("videos/f.mp4").stat().st_size + more_bytes
    np.savez("data/video/f.npz", source=f"{size} bytes", features=np.ones((20, 16), "f4"), duration=19.5)
    assert vmr_zoo(*labelled).status == 0
    assert (np.load("data/video/f.npz")["features"] == 1).all() == is_kept


def test_a_sheet_is_read_by_its_own_names_and_keeps_its_fields(labelled, vmr_zoo, encoder):
    Path("labels.csv").write_text("film,what,start,end,room\nf.mp4,a,1,9,hall\n007,a,1,9,hall\nd,a,1,9,hall")
    for _ in range(2):  # The second call does not take the fields for an edit.
        assert vmr_zoo(*labelled, "--encoder", encoder, "--label_names={vid: film, query: what}").status == 0
    assert set.union(*splits().values()) == {"f", "007", "d"}
    assert [x.fields for x in read_annotations("data/val.jsonl")] == [{"room": "hall"}]


def test_the_names_need_not_be_those_of_the_val_file(labelled, vmr_zoo, encoder):
    Path("labels.csv").write_text("film,what,start,end\nf.mp4,a,1,9\n007,a,1,9")
    Path("val.csv").write_text("vid,query,start,end\nd,a,1,9")
    flags = "--encoder", encoder, "--val=val.csv", "--label_names={vid: film, query: what}"
    assert vmr_zoo(*labelled, *flags).status == 0 and splits()["val"] == {"d"}


@pytest.fixture
def hashed(film, write_jsonl, tmp_path):
    """Writes labels as the page does, from (vid, colour) pairs. Each colour's video has a length of its own."""
    digests = {}
    for seconds, colour in enumerate(("red", "green", "blue", "white"), start=4):
        path = film(tmp_path / f"videos/{colour}.mp4", [(colour, seconds)], rates=[1])
        digests[colour] = hashlib.sha256(path.read_bytes()).hexdigest()[:32]

    def write(*labels, **others):
        rows = [
            {"qid": qid, "vid": vid, "query": "a scene", "relevant_windows": [[0, 2]], "vmr_zoo_format": 2, **others}
            | ({"vmr_zoo_hash": digests[colour], "vmr_zoo_ids": {f"id{qid}": [0, 2]}} if colour else {})
            for qid, (vid, colour) in enumerate(labels)
        ]
        write_jsonl("labels.jsonl", rows)
        return "extract", "videos", "--annotations=labels.jsonl", "--out=data"

    return write


def extracted():
    """By qid, each query's vid and the number of clips in its features."""
    records = [x for path in Path("data").glob("*.jsonl") for x in read_annotations(path)]
    assert not any(x.fields for x in records)
    return {x.qid: (x.vid, len(np.load(f"data/video/{x.vid}.npz")["features"])) for x in records}


def test_a_label_goes_with_its_content_after_a_swap_or_a_move(hashed, vmr_zoo, encoder):
    command = hashed(*[(f"{x}.mp4", x) for x in ("red", "green", "blue", "white")])
    assert "unread" not in vmr_zoo(*command, "--encoder", encoder).err
    before = {x.stem: {record.qid for record in read_annotations(x)} for x in Path("data").glob("*.jsonl")}
    Path("videos/sub").mkdir()
    for source, target in (("red", "t"), ("green", "red"), ("t", "green"), ("blue", "sub/x")):
        Path(f"videos/{source}.mp4").rename(f"videos/{target}.mp4")
    assert vmr_zoo(*command).status == 0
    assert extracted() == {0: ("green.mp4", 4), 1: ("red.mp4", 5), 2: ("sub/x.mp4", 6), 3: ("white.mp4", 7)}
    assert {x.stem: {record.qid for record in read_annotations(x)} for x in Path("data").glob("*.jsonl")} == before


def test_a_vid_may_stand_for_two_contents_and_a_content_have_two_vids(hashed, vmr_zoo, encoder):
    command = hashed(("red", "green"), ("red", "red"), ("red.mp4", None), ("old", "green"), ("blue", None))
    assert vmr_zoo(*command, "--encoder", encoder).status == 0
    assert extracted() == {0: ("green.mp4", 5), 1: ("red", 4), 2: ("red", 4), 3: ("green.mp4", 5), 4: ("blue", 6)}


def test_a_label_whose_content_has_gone_is_unusable_though_another_file_has_the_name(hashed, vmr_zoo, encoder):
    command = *hashed(("red", "red"), ("red", "green"), ("blue", "blue")), "--encoder", encoder
    Path("videos/green.mp4").replace("videos/red.mp4")
    refused = vmr_zoo(*command)
    assert refused.status == 1 and "1 queries cannot be used" in refused.err
    assert "no longer holds the video that was labelled as red." in refused.err and "delete vmr_zoo_hash" in refused.err
    assert vmr_zoo(*command, "--skip_unusable").status == 0
    assert extracted() == {1: ("red", 5), 2: ("blue", 6)}
    assert "line 1: it has format version 3" in vmr_zoo(*hashed(("red", "red"), vmr_zoo_format=3)).err


def test_no_other_file_is_hashed_while_the_names_hold(hashed, vmr_zoo, encoder, monkeypatch):
    read, identify = set(), Digests.identify
    monkeypatch.setattr(Digests, "identify", lambda self, path: read.add(path.name) or identify(self, path))
    assert vmr_zoo(*hashed(("white", "white"), ("old", "white")), "--encoder", encoder).status == 0
    assert read == {"white.mp4"}
