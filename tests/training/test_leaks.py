"""A model is not scored on its training videos, unless the user allows it and the report says so."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from lightning import Trainer

from vmr_zoo import InputError, QueryOnly, UniVTG, data, load
from vmr_zoo.data import MomentDataModule
from vmr_zoo.data.leaks import check_split, check_test_labels
from vmr_zoo.data.provenance import TrainingData
from vmr_zoo.data.samples import Needs

pytestmark = pytest.mark.filterwarnings("ignore:.*(does not have many workers|LeafSpec|smaller than the logging)")

OPTIONS = {"accelerator": "cpu", "logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
ALLOW = "--data.allow_seen_videos=true"


@pytest.fixture
def folder(tmp_path, write_jsonl):
    """Writes the videos v0 to v7, and splits about those with the given numbers. Only the features follow the seed."""

    def write(name="own", seed=0, train=(0, 1, 2, 3), val=(4, 5), test=(6, 7), said="a goal"):
        (tmp_path / name / "video").mkdir(parents=True, exist_ok=True)
        for number, clips in enumerate(np.random.default_rng(seed).normal(size=(8, 10, 6))):
            np.save(tmp_path / name / f"video/v{number}.npy", clips)
        for split, numbers in {"train": train, "val": val, "test": test}.items():
            query = "a goal" if split == "train" else said
            rows = [{"qid": f"{split}{x}", "vid": f"v{x}", "query": query, "duration": 20} for x in numbers]
            write_jsonl(f"{name}/{split}.jsonl", [x | {"relevant_windows": [[2, 8]]} for x in rows])
        return tmp_path / name

    return write


def small():
    return UniVTG(6, 0, hidden_dim=8, layers=1, word_dim=4, vocabulary_size=8)


def trained(*arguments, model=None, **options):
    model = model or small()
    Trainer(max_steps=1, **OPTIONS, **options).fit(model, *arguments)
    return model


def score(model, source, command="test"):
    return getattr(Trainer(**OPTIONS), command)(model, source)


@pytest.mark.parametrize("split", ["val", "test"])
def test_fit_refuses_a_scored_split_with_a_training_video_under_other_sentences(split, folder):
    root = folder(**{split: (3, 6)}, said="a foul")
    with pytest.raises(InputError, match=f"1 of the {split} split's 2 videos, such as v3"):
        trained(MomentDataModule(root))
    trained(MomentDataModule(root, allow_seen_videos=True))


def test_a_val_split_that_is_not_scored_or_is_cut_anew_is_no_leak(folder):
    root = folder(val=(3, 4))
    trained(MomentDataModule(root), limit_val_batches=0)
    trained(MomentDataModule(root, fold=0))


def test_a_saved_model_knows_its_videos_in_another_folder_and_under_another_id(folder, tmp_path):
    trained(MomentDataModule(folder())).save_pretrained(tmp_path / "saved")
    other = folder("other", seed=1, train=(4,), val=(5,), said="a foul")
    score(model := load(tmp_path / "saved"), MomentDataModule(other))
    shutil.copy(tmp_path / "own/video/v1.npy", other / "video/v7.npy")
    for command in ("test", "predict"):
        with pytest.raises(InputError, match="1 of the test split's 2 videos, such as v7"):
            score(model, MomentDataModule(other), command)
    with pytest.raises(InputError, match="1 of the data loader's 2 videos, such as v7"):
        score(model, MomentDataModule(other).test_dataloader())


def test_unrelated_data_may_reuse_ids_sentences_and_windows(folder):
    model = trained(MomentDataModule(folder()))
    other = MomentDataModule(folder("other", seed=1, train=(6, 7), val=(2, 3), test=(0, 1)))
    score(model, other)
    score(model, other.test_dataloader())
    trained(other, model=model)
    with pytest.raises(InputError, match="2 of the test split's 2 videos"):  # It remembers both trainings.
        score(model, MomentDataModule(folder(train=(4, 5), test=(0, 1))))


def test_new_features_of_the_training_videos_are_still_those_videos(folder):
    model = trained(MomentDataModule(folder()))
    with pytest.raises(InputError, match="such as v3"):
        score(model, MomentDataModule(folder(seed=1, test=(3, 6), said="a foul"), allow_other_features=True))


def test_questions_with_no_labels_may_be_about_training_videos(folder, write_jsonl):
    write_jsonl("own/asked.jsonl", [{"qid": 0, "vid": "v0", "query": "a goal", "duration": 20}])
    source = MomentDataModule(folder(), test_labels="asked.jsonl")
    assert len(score(trained(source), source, "predict")) == 1


def test_blank_videos_are_no_copies_of_each_other(folder):
    root = folder()
    for vid in ("v0", "v6"):
        np.save(root / f"video/{vid}.npy", np.zeros((10, 6)))
    score(trained(MomentDataModule(root)), MomentDataModule(root))


def test_a_model_with_no_hashes_of_videos_knows_them_by_their_queries(folder):
    blind, seeing = trained(MomentDataModule(folder()), model=QueryOnly()), trained(MomentDataModule(folder()))
    seeing.trained_on = replace(seeing.trained_on, contents="")
    score(seeing, MomentDataModule(folder("other", seed=1, train=(6, 7), test=(0, 1))))
    for model in (blind, seeing):
        with pytest.raises(InputError, match="such as v3"):
            score(model, MomentDataModule(folder(test=(3, 6), said="a foul")))


def test_bare_loaders_are_checked_too(folder):
    source = MomentDataModule(folder(val=(3, 4), test=(2, 6)))
    model = small()
    model.prepare(source.annotations("train"))
    with pytest.raises(InputError, match="such as v3"):
        trained(source.train_dataloader(), source.val_dataloader(), model=model)
    trained(source.train_dataloader(), model=model, limit_val_batches=0)
    for scored in (source, source.test_dataloader()):
        with pytest.raises(InputError, match="such as v2"):
            score(model, scored)


def test_the_commands_refuse_a_leak_or_record_it(tiny, vmr_zoo, data_folder):
    def run(*flags, status=0):
        return tiny(*flags, recipe="univtg_small", status=status)

    seen = (data_folder / "train.jsonl").read_text().splitlines(keepends=True)[0]
    (data_folder / "seen.jsonl").write_text(seen + (data_folder / "test.jsonl").read_text())
    leak, runs = "--data.test_labels=seen.jsonl", Path("runs/univtg_small")
    checked = vmr_zoo("check", "--config=univtg_small", f"--data.root={data_folder}", leak)
    assert checked.status == 1 and "Problems:\n  1 of the test split's 4 videos" in checked.out
    assert "--data.allow_seen_videos true" in run("fit", leak, status=1).err
    run("fit")
    assert "1 of the test split's 4 videos" in run("test", leak, status=1).err
    run("test", ALLOW)
    run("test", leak, ALLOW)
    records = [json.loads((runs / f"version_{n}/run.json").read_text()) for n in range(3)]
    assert [x["seen_videos"] for x in records] == [{}, {}, {"test": 1}]


def test_check_finds_a_copy_of_a_training_video(folder, vmr_zoo):
    root = folder()
    shutil.copy(root / "video/v0.npy", root / "video/v5.npy")
    flags = "check", "--config=univtg_small", f"--data.root={root}"
    assert "Problems:\n  1 of the val split's 2 videos, such as v5" in vmr_zoo(*flags).out
    assert vmr_zoo(*flags, ALLOW).status == 0


def test_check_passes_a_leak_that_the_run_would_not_refuse(folder, vmr_zoo):
    root = f"--data.root={folder(val=(3, 4))}"
    for flags in (["--config=fixed_span"], ["--config=univtg_small", "--trainer.limit_val_batches=0"]):
        result = vmr_zoo("check", *flags, root)
        assert result.status == 0 and "1 of the val split's 2 videos, such as v3" in result.out


def test_a_run_is_found_after_its_data_has_moved_but_not_for_other_data(tiny, folder, data_folder):
    tiny("fit", recipe="univtg_small")
    moved = data_folder.rename(data_folder.with_name("moved"))
    assert "version_0/best.ckpt" in tiny("test", f"--data.root={moved}", recipe="univtg_small").err
    assert "trained on other data" in tiny("test", f"--data.root={folder()}", recipe="univtg_small", status=1).err


def test_a_benchmark_knows_its_videos_by_their_ids(benchmark_files, tmp_path, write_jsonl):
    benchmark_files("qvhighlights")
    record = TrainingData.of(data.QVHighlights(tmp_path / "root"))
    assert not record.contents
    write_jsonl("root/new.jsonl", [{"qid": 10, "vid": "-x_0_60.0_210.0", "query": "new", "duration": 150}])
    for name in ("train", "val"):
        (tmp_path / f"root/data/highlight_{name}_release.jsonl").unlink()
    with pytest.raises(InputError, match="1 of the val split's 1 videos"):
        check_split(record, data.QVHighlights(tmp_path / "root", val_labels="new.jsonl"), "val")


@pytest.mark.realdata
@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "root", "options"),
    [
        ("QVHighlights", "qvhighlights", {}),
        ("CharadesSTA", "charades", {}),
        ("CharadesSTA", "charades", {"fold": 1}),
        ("CharadesSTA", "charades", {"val_labels": "charades_test_release.jsonl"}),
        ("CharadesCNM", "charades-cnm", {}),
        ("CharadesCD", "charades-cd", {"test_split": "ood"}),
        ("CharadesCD", "charades-cd", {"test_split": "iid"}),
        ("TACoS", "tacos", {"test_labels": "tacos_val_release.jsonl"}),
        ("ActivityNetCaptions", "activitynet", {}),
        *(("TVSum", "tvsum", {"domain": x}) for x in data.TVSum.domains),
        *(("YouTubeHighlights", "youtube-highlights", {"domain": x}) for x in data.YouTubeHighlights.domains),
    ],
)
def test_the_official_splits_have_no_leak(name, root, options, real_data):
    source = getattr(data, name)(real_data / "annotations" / root, **options)
    source.needs = Needs(video=False, text=False)
    check_test_labels(record := TrainingData.of(source), source)
    for split in ("val", "test"):
        check_split(record, source, split)
    with pytest.raises(InputError, match="are training videos"):
        check_split(record, source, "train")
