"""A file's own names and its fields, on their way through a run."""

import json
from pathlib import Path

import pytest

from vmr_zoo import InputError
from vmr_zoo.annotations import read_annotations
from vmr_zoo.data import MomentDataModule

pytestmark = pytest.mark.filterwarnings("ignore:.*(does not have many workers|LeafSpec|smaller than the logging)")


def rewrite(path, write_jsonl):
    """The true windows go under `truth`, and others stay under the usual name."""
    rows = [json.loads(line) for line in path.read_text().splitlines()]
    write_jsonl(path, [x | {"truth": x["relevant_windows"], "relevant_windows": [[0, 1]], "room": "a"} for x in rows])


@pytest.mark.parametrize("flags", [[], ["--data.max_clips=8"]])
def test_a_run_reads_by_the_names_and_stores_the_fields(flags, tiny, data_folder, write_jsonl):
    def run(*arguments, status=0):
        return tiny(*arguments, *flags, recipe="univtg_small", status=status)

    true = read_annotations(data_folder / "test.jsonl")
    for path in data_folder.glob("*.jsonl"):
        rewrite(path, write_jsonl)
    run("fit", names := "--data.label_names={relevant_windows: truth}")
    assert "with --data.label_names" in run("test", status=1).err
    run("test", names)
    (path,) = Path("runs").rglob("*test*label*.jsonl")
    stored = read_annotations(path)
    assert stored == true and all(x.fields == {"room": "a"} for x in stored)
    run("test", "--data.label_names={}")


def test_the_names_may_be_those_of_one_split_but_not_of_none(data_folder, write_jsonl):
    true = MomentDataModule(data_folder).all_records
    rewrite(data_folder / "test.jsonl", write_jsonl)
    assert MomentDataModule(data_folder, label_names={"relevant_windows": "truth"}).all_records == true
    with pytest.raises(InputError, match="nothing under 'trth'"):
        MomentDataModule(data_folder, label_names={"relevant_windows": "trth"}).annotations("train")


def test_a_member_of_a_mixture_has_its_own_names_and_keeps_its_fields(data_folder, write_jsonl):
    true = read_annotations(data_folder / "test.jsonl")
    rewrite(data_folder / "test.jsonl", write_jsonl)
    records = MomentDataModule([{"root": data_folder, "label_names": {"relevant_windows": "truth"}}]).annotations(
        "test"
    )
    assert [(x.windows, x.fields) for x in records] == [(x.windows, {"room": "a"}) for x in true]


def test_a_folder_of_subtitles_can_be_a_split(data_folder):
    (folder := data_folder / "cues").mkdir()
    vid = read_annotations(data_folder / "test.jsonl")[0].vid
    (folder / f"{vid}.srt").write_text("1\n00:00:01,000 --> 00:00:03,000\na cat\n")
    (record,) = MomentDataModule(data_folder, test_labels="cues", clip_seconds=1.0).annotations("test")
    assert (record.vid, record.windows) == (vid, ((1, 3),)) and record.duration > 3
