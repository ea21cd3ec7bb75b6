"""Pseudo-labels and transforms from the command line."""

import json
import sys
from pathlib import Path

import pytest
import torch
import yaml

from vmr_zoo import InputError, ensemble, load, report
from vmr_zoo.data import CharadesSTA, MomentDataModule

RUNS = Path("runs/drnet_small")


def rows_of(path):
    return [json.loads(x) for x in path.read_text().splitlines()]


@pytest.fixture
def predictions(data_folder, write_jsonl):
    """Query n has the moments [n, n + 4] and [0, 1], with the scores n / 10 and 0. The last has none."""

    def write(keys=("qid", "vid", "query", "duration"), split="train"):
        rows = [
            {key: x[key] for key in keys} | {"pred_relevant_windows": [[n, n + 4, n / 10], [0, 1, 0]][: 2 * (n < 11)]}
            for n, x in enumerate(rows_of(data_folder / f"{split}.jsonl"))
        ]
        return str(write_jsonl("predictions.jsonl", rows))

    return write


@pytest.mark.parametrize("keys", [("qid", "vid", "query", "duration"), ("qid", "vid", "query"), ("qid",)])
def test_each_querys_first_moment_is_its_window_if_it_has_the_least_score(keys, predictions, data_folder):
    true = MomentDataModule(data_folder).annotations("train")
    for least, first in {None: 0, 0.5: 5}.items():
        records = MomentDataModule(data_folder, train_labels=predictions(keys), min_score=least).annotations("train")
        assert [x.windows for x in records] == [((n, n + 4),) for n in range(first, 11)]
        assert [x.without_labels() for x in records] == [x.without_labels() for x in true[first:11]]


def test_pseudo_labels_need_no_other_train_split(predictions, data_folder):
    file = predictions()
    (data_folder / "train.jsonl").unlink()
    assert len(MomentDataModule(data_folder, train_labels=file).dataset("train")) == 11


@pytest.mark.parametrize(
    ("options", "split", "message"),
    [
        ({"train_labels": ..., "min_score": 2}, "train", "Scores run from 0 to 1, with quartiles 0.25, 0.5 and 0.75"),
        ({"min_score": 0.5}, "train", "min_score chooses among pseudo-labels"),
        ({"train_labels": ..., "fold": 0}, "train", "validate on pseudo-labels"),
        ({"val_labels": ...}, "val", "holds predictions"),
        ({"train_labels": ..., "test_labels": ...}, "test", "holds predictions"),
    ],
)
def test_a_mistake_with_pseudo_labels_is_refused(options, split, message, predictions, data_folder):
    with pytest.raises(InputError, match=message):
        options = {name: predictions() if x is ... else x for name, x in options.items()}
        MomentDataModule(data_folder, **options).annotations(split)


def test_in_a_mixture_the_least_score_is_for_the_pseudo_labels(predictions, data_folder):
    data = MomentDataModule([data_folder, {"root": data_folder, "train_labels": predictions()}], min_score=0.5)
    assert [*map(len, data.dataset("train").parts)] == [12, 6] and data.has_pseudo_labels


def test_pseudo_labels_in_another_unit_are_refused_and_can_be_converted(data_folder, write_jsonl, tmp_path):
    rows = rows_of(data_folder / "train.jsonl")
    answers = [x | {"pred_relevant_windows": [[1000 * y for y in x.pop("relevant_windows")[0]]]} for x in rows]
    file = write_jsonl("ms.jsonl", [{name: y for name, y in x.items() if name != "relevant_windows"} for x in answers])
    with pytest.raises(InputError, match="must be in seconds"):
        MomentDataModule(data_folder, train_labels=str(file), label_unit="seconds").annotations("train")
    ensemble([file, file], tmp_path / "s.jsonl", prediction_unit="milliseconds")
    converted = MomentDataModule(data_folder, train_labels=str(tmp_path / "s.jsonl"))
    assert converted.annotations("train") == MomentDataModule(data_folder).annotations("train")


def test_a_file_with_the_ground_truth_beside_predictions_is_a_label_file(data_folder, write_jsonl):
    rows = [x | {"pred_relevant_windows": [[0, 1, 1]]} for x in rows_of(data_folder / "train.jsonl")]
    data = MomentDataModule(data_folder, train_labels=str(write_jsonl("both.jsonl", rows)))
    assert not data.has_pseudo_labels and data.annotations("train") == MomentDataModule(data_folder).annotations(
        "train"
    )


@pytest.mark.parametrize("key", ["timestamps", "windows"])
def test_labels_under_a_name_that_predictions_may_have_too_are_labels(key, data_folder):
    true = MomentDataModule(data_folder).all_records
    for file in data_folder.glob("*.jsonl"):
        file.write_text(file.read_text().replace("relevant_windows", key))
    data = MomentDataModule(data_folder)
    assert not data.has_pseudo_labels and data.all_records == true


def test_charades_still_validates_on_its_published_labels(benchmark_files, tmp_path, write_jsonl):
    benchmark_files("charades")
    true = CharadesSTA(tmp_path / "root")
    records = true.annotations("train") + true.annotations("val")
    rows = [{"qid": x.qid, "vid": x.vid, "query": x.query, "pred_relevant_windows": [[1, 9, 1]]} for x in records]
    data = CharadesSTA(tmp_path / "root", train_labels=str(write_jsonl("predictions.jsonl", rows)))
    assert data.annotations("val") == true.annotations("val")
    assert [(x.qid, x.windows) for x in data.annotations("train")] == [
        (x.qid, ((1, 9),)) for x in true.annotations("train")
    ]


def test_pseudo_labels_of_the_test_split_are_a_leak(tiny, predictions):
    assert "test split's 3 videos" in tiny("fit", "--data.train_labels", predictions(split="test"), status=1).err


def test_a_runs_predictions_train_another_whose_mark_outlives_fine_tuning(tiny, vmr_zoo, data_folder, write_jsonl):
    write_jsonl("rest.jsonl", [x | {"relevant_windows": None} for x in rows_of(data_folder / "train.jsonl")])
    tiny("fit")
    tiny("predict", "--data.test_labels=rest.jsonl")
    assert "Pseudo-labels: 12 of the 12" in tiny("fit", f"--data.train_labels={RUNS}/version_1/predictions.jsonl").err
    stored = yaml.safe_load((RUNS / "version_2/config.yaml").read_text())["data"]["init_args"]["train_labels"]
    assert stored == str((RUNS / "version_1/predictions.jsonl").absolute())
    load(RUNS / "version_2/best.ckpt").save_pretrained("saved")
    tiny("fit", "--init_from=saved")
    tiny("test")
    tiny("fit", "--config=denoise", "--model.denoiser.checkpoint=saved", recipe="univtg_small")
    assert "pseudo" in report("runs/univtg_small")["note"].item()
    mark = "trained on pseudo-labels"
    assert report(RUNS, split="val")["note"].tolist() == ["", mark, mark]
    assert report(RUNS, split="test")["note"].tolist() == [mark]


def test_a_run_is_stored_found_and_labelled_by_its_transforms(tiny):
    tiny("fit", "--data.transforms=[Crop]", "--data.transforms+={class_path: Speed, most: 2}")
    tiny("fit")
    stored = yaml.safe_load((RUNS / "version_0/config.yaml").read_text())["data"]["init_args"]["transforms"]
    assert stored[1] == {"class_path": "vmr_zoo.data.Speed", "init_args": {"p": 0.3, "most": 2.0}}
    assert "version_0" in tiny("test", "--data.transforms=[Crop, {class_path: Speed, most: 2}]").err.splitlines()[0]
    assert "No finished run" in tiny("test", "--config=augment", status=1).err
    tiny("test")
    assert [x.partition("transforms=")[2] for x in report(RUNS)["run"]] == ["[Crop, Speed]", "None"]
    resumed = tiny("fit", f"--ckpt_path={RUNS}/version_0/last.ckpt", "--trainer.max_epochs=2")
    assert "was trained with data.transforms" in resumed.err


def test_a_users_transform_needs_trust_in_a_stored_config_and_its_source_counts(tiny, vmr_zoo, tmp_path, monkeypatch):
    source = "from vmr_zoo.data import Transform\nclass Mine(Transform):\n    def __call__(self, x, *_): return x\n"
    monkeypatch.syspath_prepend(tmp_path)
    for seed in (0, 1):
        (tmp_path / "own_transforms.py").write_text(source + "#" * seed)
        tiny("fit", "--data.transforms=own_transforms.Mine", f"--seed_everything={seed}")
        del sys.modules["own_transforms"]
    assert report(RUNS)["seeds"].tolist() == [1, 1]
    assert "source" not in tiny("test").err
    stored = vmr_zoo("fit", "--config", RUNS / "version_0/config.yaml")
    assert stored.status == 1 and "--trust own_transforms" in stored.err and "own_transforms" not in sys.modules


def test_another_recipe_keeps_its_settings_or_at_another_width_how_it_answers_and_learns(tiny, vmr_zoo, data_folder):
    tiny("fit", "--model.round_to=2")
    start = f"--init_from={RUNS}/version_0/best.ckpt"
    tiny("fit", start, recipe="drnet_plus_small")
    flags = ["--config=drnet_plus_small", "--data.root", data_folder, "--trainer.max_epochs=1"]
    assert vmr_zoo("fit", *flags, start).status == 0
    alike, narrower = (load(f"runs/drnet_plus_small/version_{n}/last.ckpt") for n in (0, 1))
    assert [type(x.network.head).__name__ for x in (alike, narrower)] == ["TemporalMapHead", "DenseHead"]
    for model in (alike, narrower):
        assert model.hparams.hidden_dim == 16 and model.postprocessor.round_to is None
        assert model.hparams.optimizer["init_args"]["lr"] == 1.5e-3


def test_lightnings_average_may_not_lose_the_vocabulary(tiny):
    words = "--data.text_features=false"
    assert "--config ema" in tiny("fit", words, "--trainer.callbacks+=EMAWeightAveraging", status=1).err
    tiny("fit", words)
    (path,) = RUNS.glob("*/best.ckpt")
    checkpoint = torch.load(path, weights_only=True)
    checkpoint["state_dict"]["network.embedding.words._extra_state"] = torch.zeros(0, dtype=torch.uint8)
    torch.save(checkpoint, path)
    assert "lost its vocabulary" in tiny("test", words, status=1).err


@pytest.mark.slow
def test_every_small_recipe_trains_with_all_transforms_on_two_data_sets(vmr_zoo, repository, clip_folder, tmp_path):
    root = clip_folder()
    for recipe in (
        "query_only",
        "fixed_span",
        "similarity_plus",
        *(x.stem for x in repository.glob("recipes/*_small.*")),
    ):
        flags = ["--config", recipe, "--config=augment", "--data.root", f"[{root}, {root}]", "--data.weights=[1, 2]"]
        flags += ["--data.video_features=[clip]", "--trainer.max_epochs=1"]
        for command in ("fit", "test")[recipe == "similarity_plus" :]:
            result = vmr_zoo(command, *flags)
            assert result.status == 0, (recipe, result.err)
