"""Mistakes in a data folder, made through the command line."""

import json
import re
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
import torch
from numpy.lib.format import write_array_header_1_0

from vmr_zoo import InputError, limits
from vmr_zoo.data import MomentDataModule, read_annotations
from vmr_zoo.data.features import video_store

VIDEO = "video/synthetic_train_0.npz"


def changed(name, change):
    def apply(root):
        (array,) = np.load(root / name).values()
        np.savez(root / name, change(array))

    return apply


def replaced(suffix, write):
    def apply(root):
        (root / VIDEO).unlink()
        write((root / VIDEO).with_suffix(suffix))

    return apply


def huge(path):
    with path.open("wb") as file:
        write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": (10**10, 12)})


def labels(text, name="train.jsonl"):
    return lambda root: (root / name).write_text(text)


def relabelled(change):
    def apply(root):
        rows = [json.loads(line) for line in (root / "train.jsonl").read_text().splitlines()]
        labels("\n".join(json.dumps(row | change(row)) for row in rows))(root)

    return apply


def truncated(path):
    np.save(path, np.ones((20, 12)))
    path.write_bytes(path.read_bytes()[:300])


ROW = {"qid": 0, "vid": "synthetic_train_0", "query": "q", "duration": 8}
MISTAKES = {
    "transposed": (changed(VIDEO, np.transpose), r"train_0\.npz has shape \(12, \d+\).*looks transposed"),
    "width": (
        changed("text/qid0.npz", lambda x: x[:, :5]),
        r"qid0\.npz has shape \(3, 5\), but others are \(steps, 8\)",
    ),
    "empty": (changed(VIDEO, lambda x: x[:0]), r"train_0\.npz must be a non-empty"),
    "half": (changed(VIDEO, lambda x: x[::2]), r"train_0\.npz does not fit its labels.*uneven_clips"),
    "half in val": (changed("video/synthetic_val_0.npz", lambda x: x[::2]), r"val_0\.npz does not fit its labels"),
    "two durations": (relabelled(lambda x: {"duration": 999} if x["qid"] == 0 else {}), r"train_0\.npz does not fit"),
    "frames": (
        relabelled(lambda x: {"relevant_windows": [[300, 600]]}),
        "12 of 12 windows lie past.*--data.label_unit 25fps",
    ),
    "fractions": (relabelled(lambda x: {"relevant_windows": [[0.11, 0.25]]}), "--data.label_unit fractions"),
    "ratings of 1 s clips": (
        relabelled(lambda x: {"relevant_clip_ids": [int(x["duration"]) - 1], "saliency_scores": [[4]]}),
        "12 of 12 rated queries have a rated clip past their video's end",
    ),
    "mixed splits": (relabelled(lambda x: {"split": "test" if x["qid"] else "train"}), "marks some queries as test"),
    "repeats": (relabelled(lambda x: {"qid": x["qid"] % 2}), "line 3: qid 0 is on line 1 too; line 4: .* 5 more"),
    "truncated": (replaced(".npy", truncated), r"train_0\.npy: it is truncated"),
    "missing": (lambda root: (root / VIDEO).unlink(), r"Missing: .*train_0\.npz"),
    "suffix": (relabelled(lambda x: {"vid": f"{x['vid']}.mp4"}), r"is \w+train_0\.npz, so drop \.mp4 from"),
    "twice": (lambda root: np.save(root / "text/0.npy", np.ones((2, 8))), r"both qid0\.npz and 0\.npy"),
    "no bytes": (labels("", VIDEO), r"Cannot read .*train_0\.npz"),
    "pickle": (replaced(".pt", lambda path: torch.save(Path(), path)), r"train_0\.pt: it holds more than tensors"),
    "damaged": (replaced(".safetensors", lambda path: path.write_text("x")), r"Cannot read .*train_0\.safetensors"),
    "huge": (replaced(".npy", huge), r"train_0\.npy has shape .* past the limit"),
    "two tables": (labels("vid,query\n", "train.csv"), r"both train\.jsonl and train\.csv"),
    "long line": (labels("x" * 10_000_001), r"train\.jsonl, line 1: past the limit"),
    "nesting": (labels("[" * 101 + "]" * 101), r"line 1: .*nested past the limit"),
    "duration": (labels(json.dumps(ROW | {"duration": 1e12})), r"qid 0: the duration 1e\+12 is past the limit"),
    "windows": (labels(json.dumps(ROW | {"relevant_windows": 1001 * [[0, 1]]})), "1,001 windows are past the limit"),
}


@pytest.fixture
def run(vmr_zoo, repository, data_folder):
    return lambda command, *flags, recipe="drnet_small": vmr_zoo(
        command, "--config", repository / f"recipes/{recipe}.yaml", "--data.root", data_folder, *flags
    )


@pytest.mark.parametrize("name", MISTAKES)
def test_check_lists_it_and_fit_stops_before_it_writes(name, run, data_folder):
    spoil, message = MISTAKES[name]
    spoil(data_folder)
    check, fit = run("check"), run("fit")
    lines = 2 if name == "two durations" else 1  # The labels' own warning comes first.
    assert (check.status, check.err.count("\n")) == (1, lines) and re.search(message, check.out)
    assert (fit.status, fit.err.count("\n")) == (1, lines) and re.search(message, fit.err)
    assert not Path("runs").exists()


def test_check_reports_everything_in_one_go(run, data_folder, write_jsonl):
    assert run("check").out.endswith("No problem was found.\n")
    changed("video/synthetic_train_1.npz", lambda x: x * np.nan)(data_folder)
    (data_folder / "text/qid5.npz").unlink()
    (data_folder / "val.jsonl").write_text("{")
    row = ROW | {"duration": read_annotations(data_folder / "train.jsonl")[0].duration, "query": "word " * 21}
    write_jsonl("data/test.jsonl", [row | {"relevant_windows": [[1, 3], [7, 2], [0, 999]]}])

    result = run("check", "--data.max_clips=3", recipe="ddcnet_small")
    text = " ".join(result.out.split())
    counts = ["queries 12 1", "videos 6 1", "cuts them) 0 1", "drops them) 0 1", "clips 5 1", "words (cut) 0 1"]
    counts += ["0 to 5 s 0 1", "60 s and more 0 1"]
    notes = ["train and test splits share 1 qids"]
    problems = ["train_1.npz holds NaN", "qid5.npz", "val.jsonl, line 1", "qid 0 is one sentence in train"]
    problems += ["such as synthetic_train_0, are training videos"]
    assert [x for x in (*counts, *notes, *problems) if x not in text] == []
    assert result.status == 1 and "problems: 5" in result.err


@pytest.mark.parametrize(
    ("change", "warning"),
    [
        (lambda x: {"relevant_windows": 2 * x["relevant_windows"]}, "the same window twice"),
        (lambda x: {"more_windows": [[1, 2]]}, "'more_windows' went unread"),
    ],
)
def test_check_and_a_run_warn_once_and_check_does_not_call_it_sound(change, warning, run, data_folder):
    relabelled(change)(data_folder)
    check, fit = run("check"), run("fit", "--trainer.max_epochs=2", recipe="fixed_span")
    assert (check.status, check.err.count(warning)) == (fit.status, fit.err.count(warning)) == (0, 1)
    assert check.out.endswith("there are warnings: 1, given above.\n") and "No problem" not in check.out


def test_a_run_scores_a_padded_label_as_published_and_warns_of_its_own_splits_alone(run, data_folder, write_jsonl):
    row = ROW | {"relevant_windows": [[0, 8], [0, 0]]}
    write_jsonl("data/val.jsonl", [row])
    write_jsonl("data/test.jsonl", [row])
    fit = run("fit", recipe="fixed_span")
    assert fit.status == 0 and re.findall(r"(\w+)\.jsonl, nothing can match 1 of 2", fit.err) == ["val"]


def test_a_run_on_milliseconds_scores_as_one_on_seconds_once_it_is_told(run, data_folder, write_jsonl):
    expected = run("test", recipe="fixed_span")
    for path in data_folder.glob("*.jsonl"):
        rows = [json.loads(line) for line in path.read_text().splitlines()]
        write_jsonl(path, [x | {"relevant_windows": (1000 * np.array(x["relevant_windows"])).tolist()} for x in rows])
    refused = run("test", recipe="fixed_span")
    assert refused.status == 1 and "--data.label_unit milliseconds" in refused.err
    told = run("test", "--data.label_unit=milliseconds", recipe="fixed_span")
    assert (told.status, told.out) == (0, expected.out) and "R1@0.5" in told.out


def test_uneven_clips_can_be_allowed(run, data_folder):
    MISTAKES["half"][0](data_folder)
    assert run("check", "--data.uneven_clips=true").status == 0


def test_an_hdf5_dataset_past_the_limit_is_not_read(run, data_folder):
    with h5py.File(data_folder / "big.hdf5", "w") as file:
        file.create_dataset("synthetic_train_0", (500_000, 10**6), "f4", chunks=True)
    assert "past the limit" in run("fit", "--data.video_features=[big]").err


def test_a_table_is_a_split_and_needs_durations_or_a_clip_length(run, data_folder):
    records = read_annotations(data_folder / "val.jsonl")
    rows = [(x.qid, x.vid, x.query, *x.windows[0]) for x in records]
    pd.DataFrame(rows, columns=["qid", "vid", "query", "start", "end"]).to_excel(data_folder / "val.xlsx", index=False)
    (data_folder / "val.jsonl").unlink()
    assert "val.xlsx gives no duration for synthetic_val_0" in run("fit").err
    found = [x.annotation for x in MomentDataModule(data_folder, clip_seconds=2).dataset("val")]
    assert [(int(x.qid), x.duration, x.windows) for x in found] == [(x.qid, x.duration, x.windows) for x in records]


def test_a_broken_test_split_does_not_stop_training(data_folder):
    (data_folder / "test.jsonl").write_text("")
    MomentDataModule(data_folder).setup("fit")
    assert MomentDataModule(data_folder).text_dim == 8


def test_a_link_to_an_absent_drive_is_not_taken_for_no_text_features(run, data_folder):
    (data_folder / "text").rename(data_folder / "elsewhere")
    assert "No text features are read" in run("check").out
    (data_folder / "text").symlink_to("absent")
    assert "text is a link to absent, which is not there" in run("fit").err


@pytest.mark.parametrize("name", ["7/c3d_features", "features/7", "features/7/c3d_features"])
def test_an_array_is_found_in_nested_hdf5(name, tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file[name], file[f"{name}_count"] = np.eye(3), 3
    assert video_store(tmp_path / "a.h5").read(7).tolist() == np.eye(3).tolist()


def test_text_files_may_be_named_by_their_bare_qid(data_folder):
    expected = [x.text for x in MomentDataModule(data_folder).dataset("val")]
    for path in [*(data_folder / "text").iterdir()]:
        path.rename(path.with_name(path.name.removeprefix("qid")))
    torch.testing.assert_close([x.text for x in MomentDataModule(data_folder).dataset("val")], expected)


@pytest.mark.parametrize("name", ["a.json", "a.xlsx"])
def test_a_document_past_the_limit_is_not_read(name, tmp_path, monkeypatch):
    pd.DataFrame({"vid": ["a"], "query": ["q" * 99]}).to_excel(tmp_path / "a.xlsx")
    (tmp_path / "a.json").write_text(json.dumps([["a", 9, [1, 2], "q" * 99]]))
    assert len(read_annotations(tmp_path / name)) == 1
    monkeypatch.setattr(limits, "DOCUMENT_BYTES", 99)
    with pytest.raises(InputError, match="limit of 99 bytes"):
        read_annotations(tmp_path / name)


def test_a_video_that_a_document_names_twice_is_not_lost(tmp_path):
    (tmp_path / "a.json").write_text('{"v": {"sentences": ["a"]}, "v": {"sentences": ["b"]}}')
    with pytest.raises(InputError, match="the key 'v' comes twice"):
        read_annotations(tmp_path / "a.json", need_durations=False)
