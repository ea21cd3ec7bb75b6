"""What a release offered and stored still works. `pin.py` wrote each folder here, in a checkout of that release.

These tests use only what the docs show, and none depends on today's names for a model's weights or settings. The
examples of a release's docs run in `tests/test_docs.py` and `tests/test_notebooks.py`.
"""

import gc
import json
import runpy
import shutil
import sys
from importlib import import_module
from io import StringIO
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import yaml
from lightning import Callback, Trainer

import vmr_zoo as package
from vmr_zoo import evaluate, from_recipe, load
from vmr_zoo.annotations import read_annotations, read_predictions
from vmr_zoo.data import MomentDataModule
from vmr_zoo.video import Searcher

HERE = Path(__file__).parent
PIN = runpy.run_path(str(HERE / "pin.py"))
RUNS = sorted(HERE.glob("*/runs/*"))
QUICK_RUNS = ("drnet_parts", "ddcnet_defaults", "moment_detr")  # The others meet a trainer only in the slow tier.
OWN_MODULES = {"drnet_own_layer": "my_layers", "pointer": "my_model", "denoised_pointer": "my_denoised_model"}

pytestmark = pytest.mark.filterwarnings("ignore:The model was trained with text features")


def each_release_with(file):
    releases = [x for x in sorted(HERE.iterdir()) if (x / file).exists()]
    assert releases, f"No release has {file}."
    return pytest.mark.parametrize("release", releases, ids=lambda x: x.name)


def each_run(is_slow=lambda run: False):
    cases = [pytest.param(x, id=f"{x.parts[-3]}-{x.name}", marks=[pytest.mark.slow] * is_slow(x)) for x in RUNS]
    return pytest.mark.parametrize("run", cases, indirect=True)


each_run_in_a_trainer = each_run(is_slow=lambda run: run.name not in QUICK_RUNS)


@pytest.fixture
def run(request, monkeypatch):
    """A run's folder. The module of a user's own class is imported for as long as the test lasts."""
    folder = request.param
    if folder.name in OWN_MODULES:
        monkeypatch.setattr(sys, "dont_write_bytecode", True)
        monkeypatch.syspath_prepend(folder.parents[1] / "own")
        import_module(OWN_MODULES[folder.name])
    yield folder
    if folder.name in OWN_MODULES:
        for name in OWN_MODULES.values():
            sys.modules.pop(name, None)
        gc.collect()  # Or `load` would find these classes beside another test's of the same names.


@pytest.fixture
def copied(tmp_path, monkeypatch):
    """Fills the folder in which commands run with a release's files."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("VMR_ZOO_CACHE", str(tmp_path / "cache"))
    return lambda release: shutil.copytree(release, tmp_path, dirs_exist_ok=True)


def read_json(path):
    return json.loads(path.read_text())


def data_of(run):
    """The arguments that gave a run its data, with the folder where it lies now."""
    stored = yaml.safe_load((run / "version_0/config.yaml").read_text())["data"]["init_args"]
    settings = {name: stored[name] for name in ("video_features", "text_features", "max_clips", "batch_size")}
    return settings | {"root": run.parents[1] / Path(stored["root"]).name}


def plain_trainer(*callbacks):
    quiet = {"logger": False, "enable_progress_bar": False, "enable_checkpointing": False}
    return Trainer(accelerator="cpu", callbacks=list(callbacks), **quiet)


def assert_same_moments(ours, theirs):
    for our_moments, their_moments in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(our_moments, their_moments, atol=2e-4)


def assert_gives_its_answers(model, run):
    answers = read_predictions(run / "version_1/predictions.jsonl")
    assert_same_moments(PIN["retrieve"](model, data_of(run)["root"]), [x.moments for x in answers])


def assert_same_losses(ours, run):
    """They show the settings that no answer depends on. A term is known by its value, so it may have a new name."""
    theirs = read_json(run / "losses.json")
    assert {name: x for name, x in theirs.items() if pytest.approx(x, 1e-4, 1e-5) not in ours.values()} == {}, ours


@each_release_with("names.json")
def test_every_exported_name_imports(release):
    names = read_json(release / "names.json")
    assert [f"{module}.{x}" for module in names for x in names[module] if not hasattr(import_module(module), x)] == []


@each_release_with("arguments.json")
def test_each_model_takes_the_arguments_that_the_docs_named(release, monkeypatch):
    monkeypatch.chdir(release)  # For its GloVe file.
    refused = {}
    for key, keywords in read_json(release / "arguments.json").items():
        try:
            getattr(package, key.partition(".")[0])(**keywords)
        except (TypeError, package.InputError) as error:
            refused[key] = str(error)
    assert refused == {}


@each_run()
def test_a_checkpoint_gives_its_answers(run):
    model = load(run / "version_0/best.ckpt")
    assert_gives_its_answers(model, run)
    assert_gives_its_answers(type(model).load_from_checkpoint(run / "version_0/best.ckpt"), run)


@each_run()
def test_a_saved_folder_gives_its_answers_and_again_once_saved_anew(run, tmp_path):
    model = load(run.parents[1] / "saved" / run.name)
    assert_gives_its_answers(model, run)
    model.save_pretrained(tmp_path / "anew")
    assert_gives_its_answers(load(tmp_path / "anew"), run)


@each_run_in_a_trainer
def test_a_plain_trainer_takes_the_weights_and_gives_the_scores_and_losses(run):
    model, losses = load(run.parents[1] / "saved" / run.name), PIN["Losses"]()
    for parameter in model.parameters():
        parameter.detach().zero_()
    data = MomentDataModule(**data_of(run))
    (scores,) = plain_trainer(losses).test(model, data, ckpt_path=run / "version_0/best.ckpt", verbose=False)
    theirs = pd.read_csv(run / "version_1/metrics.csv").iloc[-1]
    for name in ("test/R1@0.5", "test/mAP"):
        assert scores[name] == pytest.approx(theirs[name], abs=1e-3)
    assert_same_losses(losses.terms, run)


@each_run_in_a_trainer
def test_a_stored_config_scores_its_run(run, copied, vmr_zoo):
    copied(run.parents[1])
    folder = Path("runs", run.name)
    scored = vmr_zoo("test", "--config", folder / "version_0/config.yaml", "--data.root", data_of(run)["root"].name)
    assert scored.status == 0, scored.err
    ours, theirs = (read_predictions(folder / f"version_{x}/predictions.jsonl") for x in (2, 1))
    assert_same_moments([x.moments for x in ours], [x.moments for x in theirs])
    for our_answer, their_answer in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(our_answer.saliency or [], their_answer.saliency or [], atol=1e-4)


def numbers(weight, state, group):
    """Each number of a weight, with its weight decay, its count of steps and its moments."""
    known = {"weight_decay": group.get("weight_decay", 0)} | state
    names = ("weight_decay", "step", "exp_avg", "exp_avg_sq", "momentum_buffer")
    columns = [weight, *(torch.as_tensor(known.get(name, 0)).expand_as(weight) for name in names)]
    return set(zip(*(x.float().flatten().tolist() for x in columns), strict=True))


class Resumption(PIN["Optimisation"]):
    def on_train_start(self, trainer, module):
        super().on_train_start(trainer, module)
        held = {x: (o.state.get(x, {}), g) for o in trainer.optimizers for g in o.param_groups for x in g["params"]}
        trained = [(name, x) for name, x in module.named_parameters() if x.requires_grad]
        self.numbers = {name: numbers(x, *held.get(x, ({}, {}))) for name, x in trained}


@each_run_in_a_trainer
def test_a_run_resumes_with_each_weights_moments_and_its_learning_rate(run, copied, vmr_zoo):
    """A weight is known by its values, so it may be renamed, moved, split or joined with another."""
    copied(run.parents[1])
    folder, theirs = Path("runs", run.name, "version_0"), read_json(run / "resumed.json")
    options = ["--config", folder / "config.yaml", "--data.root", data_of(run)["root"].name]
    with PIN["watched_by"](Resumption()) as ours:
        resumed = vmr_zoo("fit", *options, "--ckpt_path", folder / "best.ckpt", "--trainer.max_epochs=3")
    assert resumed.status == 0 and "mixes two settings" not in resumed.err, resumed.err

    checkpoint, stored = torch.load(folder / "best.ckpt", weights_only=True), set()
    for names, optimizer in zip(theirs["parameters"], checkpoint["optimizer_states"], strict=True):
        for group in optimizer["param_groups"]:
            for index in group["params"]:
                stored |= numbers(checkpoint["state_dict"][names[index]], optimizer["state"].get(index, {}), group)
    assert [name for name, x in ours.numbers.items() if not x <= stored] == []
    if any(x["state"] for x in checkpoint["optimizer_states"]):  # A model that learns nothing needs no optimiser.
        assert ours.numbers and ours.rates == pytest.approx(theirs["rates"])


@each_release_with("runs/drnet")
def test_a_run_that_averaged_its_weights_resumes_from_the_latest_ones(release, copied, vmr_zoo):
    """No pinned run had Lightning's callback, so this adds what it writes: the latest weights, beside their average."""
    copied(release)
    folder = Path("runs/drnet/version_0")
    checkpoint = torch.load(folder / "best.ckpt", weights_only=True)
    latest = {name: x / 2 if torch.is_tensor(x) else x for name, x in checkpoint["state_dict"].items()}
    averaging = {"current_model_state": latest, "averaging_state": {"n_averaged": torch.tensor(3)}}
    torch.save(checkpoint | averaging, "averaged.ckpt")

    class Start(Callback):
        def on_train_start(self, trainer, module):
            self.weights = {name: x.detach().clone() for name, x in module.named_parameters()}

    options = "--config", folder / "config.yaml", "--data.root=data", "--trainer.callbacks+=WeightAveraging"
    with PIN["watched_by"](Start()) as seen:
        resumed = vmr_zoo("fit", *options, "--ckpt_path=averaged.ckpt", "--trainer.max_epochs=2")
    assert resumed.status == 0, resumed.err
    torch.testing.assert_close(seen.weights, {name: x / 2 for name, x in load("averaged.ckpt").named_parameters()})


@each_release_with("my_ddcnet.yaml")
def test_a_users_recipe_keeps_the_defaults_that_it_was_written_for(release, copied):
    """The model is built from the recipe alone, and takes only the weights from the run."""
    copied(release)
    run, losses = release / "runs/ddcnet_own_recipe", PIN["Losses"]()
    model, data, _ = from_recipe("my_ddcnet.yaml", root="data", settings={"data.batch_size": 3})
    model.load_state_dict(load(run / "version_0/best.ckpt").state_dict())
    plain_trainer(losses).test(model, data, verbose=False)
    assert_gives_its_answers(model, run)
    assert_same_losses(losses.terms, run)


@each_release_with("answers.json")
@pytest.mark.parametrize("path", ["plain.ckpt", "saved/converted"])
def test_a_model_from_no_run_gives_its_answers(release, path):
    theirs = read_json(release / "answers.json")[path]
    assert_same_moments(PIN["retrieve"](load(release / path), release / "streams"), theirs)


@each_release_with("drnet.onnx")
def test_an_onnx_file_still_agrees_with_its_model(release):
    from onnxruntime import InferenceSession

    moments = list(PIN["ask_onnx"](InferenceSession(release / "drnet.onnx"), release / "data"))
    assert_same_moments(moments, read_json(release / "onnx.json")["moments"])
    assert_same_moments(PIN["retrieve"](load(release / "saved/drnet"), release / "data"), moments)


@each_release_with("report.csv")
def test_stored_runs_and_predictions_give_their_report(release, vmr_zoo):
    theirs = pd.read_csv(release / "report.csv")
    ours = pd.read_csv(StringIO(vmr_zoo("report", release / "runs", "--format=csv").out))
    is_on_streams = theirs["run"].str.contains("/streams")
    for table in (ours, theirs):  # After its recipe, a row lists the settings that set it apart, by today's names.
        table["run"] = table["run"].str.split().str[0]
    # The folder `streams` has other queries under the same ids, which a release took for the same.
    on_streams = theirs["run"].isin(["drnet_clip_small", "similarity_plus"]) | is_on_streams
    theirs.loc[on_streams, ["difference", "low", "high"]] = np.nan
    pd.testing.assert_frame_equal(ours[theirs.columns], theirs)
    scores = evaluate(release / "runs/drnet/version_1/predictions.jsonl", release / "data/test.jsonl")
    assert scores["mAP"] == pytest.approx(theirs["mAP"][0], abs=1e-4)


@each_release_with("extracted")
def test_an_extracted_folder_is_taken_up_and_its_model_searches(release, copied, vmr_zoo):
    copied(release)
    again = vmr_zoo("extract", "videos", "--annotations=labels.csv", "--out=extracted", "--encoder=encoder")
    assert again.status == 0 and "Encoding" not in again.err, again.err
    for split in ("train", "val", "test"):
        assert read_annotations(f"extracted/{split}.jsonl") == read_annotations(release / f"extracted/{split}.jsonl")

    # The videos have the same scenes, so rounding may decide the order of their hits.
    ours = sorted(Searcher("saved/on_videos", "encoder").search("videos", "a blue scene"))
    theirs = sorted(read_json(release / "hits.json")["hits"])
    assert [x.video for x in ours] == [x[0] for x in theirs]
    np.testing.assert_allclose([x[2:] for x in ours], [x[2:] for x in theirs], atol=1e-3)


@each_release_with("videos/labels.jsonl")
def test_the_labels_that_the_page_saved_make_a_data_folder(release, copied, vmr_zoo):
    copied(release)
    result = vmr_zoo("extract", "videos", "--annotations=videos/labels.jsonl", "--out=labelled", "--encoder=encoder")
    assert result.status == 0, result.err
    ours = [x for split in ("train", "val", "test") for x in read_annotations(f"labelled/{split}.jsonl")]
    theirs = map(json.loads, (release / "videos/labels.jsonl").read_text().splitlines())
    assert {x.qid: (x.vid, x.query, [*map(list, x.windows)]) for x in ours} == {
        x["qid"]: (x["vid"], x["query"], x["relevant_windows"]) for x in theirs
    }
