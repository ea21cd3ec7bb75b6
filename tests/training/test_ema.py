from pathlib import Path

import pandas as pd
import pytest
import torch
from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import ModelCheckpoint

from vmr_zoo import InputError, from_recipe, load, report
from vmr_zoo.catalogue import packaged
from vmr_zoo.training.callbacks.averaging import EMA

QUIET = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False, "accelerator": "cpu"}
RUNS = Path("runs/drnet_small")


class Falling(LightningModule):
    """After n steps, its weight is -n."""

    def __init__(self):
        super().__init__()
        self.tied = self.weight = torch.nn.Parameter(torch.zeros(()))
        self.register_buffer("batches", torch.tensor(2**60))
        self.validated = []

    def training_step(self, batch):
        self.batches += 1
        return self.weight * 1

    def validation_step(self, batch):
        self.validated.append(self.weight.item())

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=1)


class Recorder(Callback):
    def __init__(self):
        self.steps = []

    def on_train_batch_end(self, trainer, model, *_):
        self.steps.append({name: x.detach().clone() for name, x in model.named_parameters()})


def stored(path):
    return torch.load(path, weights_only=True)


def assert_equal(ours, theirs):
    torch.testing.assert_close(dict(ours), dict(theirs), rtol=0, atol=0)


@pytest.mark.parametrize("accumulated", [1, 2])
def test_a_case_worked_on_paper(accumulated, tmp_path):
    """The steps' shares are 1, 10/11 and 10/12, and then 0.8, which is more than 10/13."""
    model, batches = Falling(), torch.zeros(accumulated, 1)
    callbacks = [EMA(decay=0.2), ModelCheckpoint(tmp_path, "last")]
    trainer = Trainer(max_epochs=4, accumulate_grad_batches=accumulated, callbacks=callbacks, **QUIET)
    trainer.fit(model, batches, batches[:1])
    averages = [0, -1, -21 / 11, -31 / 11, -207 / 55]
    assert model.validated == pytest.approx(averages) and model.weight.item() == pytest.approx(averages[-1])
    checkpoint = stored(tmp_path / "last.ckpt")
    expected = {"weight": model.weight.item(), "tied": model.weight.item(), "batches": 2**60 + 4 * accumulated}
    assert {name: x.item() for name, x in checkpoint["state_dict"].items()} == expected
    assert checkpoint["current_model_state"]["weight"] == -4


SMALL = [x for x in packaged() if x.endswith("_small")]


@pytest.mark.slow
@pytest.mark.parametrize("recipe", SMALL)
def test_each_recipe_stores_the_mean_of_its_recorded_weights(recipe, data_folder, clip_folder, vmr_zoo):
    """In closed form, step k of n has a share in proportion to k (k + 1) ... (k + 8)."""
    root = clip_folder() if "clip" in recipe else data_folder
    settings = {"trainer.max_epochs": 2, "data.batch_size": 4, "data.min_batches": 1, "model.hidden_dim": 16}
    settings |= {f"trainer.{name}": x for name, x in QUIET.items()} | {"trainer.limit_train_batches": 3}
    settings |= {"data.video_features": ["clip"]} if "clip" in recipe else {}
    recorders = []
    for overlays in ([], ["ema"]):
        model, data, trainer = from_recipe(recipe, *overlays, root=root, settings=settings)
        recorders.append(Recorder())
        trainer.callbacks.append(recorders[-1])
        trainer.fit(model, data)
    plain, steps = (x.steps for x in recorders)
    assert_equal(plain[-1], steps[-1])

    shares = torch.stack([torch.arange(k, k + 9.0).prod() for k in range(1, len(steps) + 1)])
    average = {name: torch.stack([x[name] for x in steps], -1) @ (shares / shares.sum()) for name in steps[0]}
    without, loaded = (load(f"runs/{recipe}/version_{n}/last.ckpt").state_dict() for n in (0, 1))
    torch.testing.assert_close(dict(loaded), {**without, **average})  # With the vocabulary, and any bank.
    assert_equal(loaded, model.state_dict())
    assert not all(loaded[name].equal(without[name]) for name in average)


def test_whatever_reads_a_checkpoint_gets_the_average(tiny, vmr_zoo):
    words = "--data.text_features=false"
    tiny("fit", "--config=ema", "--trainer.callbacks+=ModelSummary", words)
    best = RUNS / "version_0/best.ckpt"
    assert_equal(load(best).state_dict(), stored(best)["state_dict"])
    assert all(x.vocabulary for x in load(best).word_embeddings.values())

    tiny("validate", "--config=ema", words)
    during, after = (pd.read_csv(RUNS / f"version_{n}/val_queries.csv") for n in (0, 1))
    pd.testing.assert_frame_equal(during, after)
    assert len({(RUNS / f"version_{n}/val_predictions.jsonl").read_text() for n in (0, 1)}) == 1
    tiny("test", words)
    tiny("test", "--config=ema", words)
    assert vmr_zoo("test", "--config", RUNS / "version_0/config.yaml").status == 0
    assert len({(RUNS / f"version_{n}/predictions.jsonl").read_text() for n in (2, 3, 4)}) == 1

    model, data, trainer = from_recipe(RUNS / "version_0/config.yaml", settings={"init_from": str(best)})
    assert_equal(model.state_dict(), stored(best)["state_dict"])
    trainer.test(model, data, ckpt_path=best, verbose=False)
    assert_equal(model.state_dict(), stored(best)["state_dict"])


@pytest.mark.slow
@pytest.mark.parametrize("recipe", ["drnet_small", "ddcnet_small"])
def test_a_resumed_run_equals_the_unbroken_one(recipe, tiny, vmr_zoo, monkeypatch):
    folder, flags = Path("runs", recipe), ["--config=ema", "--trainer.callbacks.decay=0.3", "--trainer.max_epochs=2"]
    tiny("fit", *flags, recipe=recipe)
    for number, epoch in ((1, 0), (3, 1)):

        def stop(self, trainer, model, epoch=epoch):
            if trainer.current_epoch == epoch:
                raise InputError("Stopped.")

        with monkeypatch.context() as patch:
            patch.setattr(EMA, "on_train_epoch_start", stop)
            tiny("fit", *flags, recipe=recipe, status=1)
        broken = folder / f"version_{number}"
        assert vmr_zoo("fit", "--config", broken / "config.yaml", "--ckpt_path", broken / "last.ckpt").status == 0
        whole, resumed = (stored(folder / f"version_{n}/last.ckpt") for n in (0, number + 1))
        for key in ("state_dict", "current_model_state"):
            assert_equal(whole[key], resumed[key])


@pytest.mark.slow
def test_the_average_is_never_changed_or_lost_in_silence(tiny):
    tiny("fit")
    tiny("fit", "--config=ema")
    tiny("fit", "--trainer.callbacks=WeightAveraging")
    plain, averaged, lightnings = (f"--ckpt_path={RUNS}/version_{n}/last.ckpt" for n in range(3))
    for flags, message in [
        ([plain, "--config=ema"], "Leave out --config ema"),
        ([averaged], "Give --config ema"),
        ([averaged, "--config=ema", "--trainer.callbacks.decay=0.5"], "decay 0.999"),
        ([lightnings], "Give that callback again"),
        (["--config=ema", "--trainer.callbacks=[ModelSummary]"], "replaces the callback of --config ema"),
        (["--config=ema", "--config=ema"], "twice, with EMA and EMA"),
        (["--config=ema", "--trainer.callbacks+=WeightAveraging"], "twice, with EMA and WeightAveraging"),
        (["--config=ema", "--trainer.callbacks.decay=1"], "must lie in [0, 1)"),
    ]:
        assert message in tiny("fit", "--trainer.max_epochs=2", *flags, status=1).err
    assert len([*RUNS.iterdir()]) == 3

    model, data, trainer = from_recipe(RUNS / "version_0/config.yaml", settings={"trainer.max_epochs": 2})
    with pytest.raises(InputError, match="trained with EMA"):
        trainer.fit(model, data, ckpt_path=RUNS / "version_1/last.ckpt")


@pytest.mark.slow
@pytest.mark.parametrize("flag", ["--trainer.callbacks=ModelSummary", "--trainer.callbacks=[ModelSummary]"])
def test_the_overlay_keeps_earlier_callbacks(flag, tiny):
    tiny("fit", flag)
    tiny("fit", flag, "--config=ema")
    labels = [flag.removeprefix("--"), "trainer.callbacks=[ModelSummary, EMA]"]
    assert report(RUNS)["run"].tolist() == [f"drnet_small {x}" for x in labels]


@pytest.mark.slow
def test_compiled_steps_validate_the_average(data_folder, vmr_zoo):
    settings = {f"trainer.{name}": x for name, x in QUIET.items()} | {"trainer.max_epochs": 2}
    settings |= {"model.hidden_dim": 16, "data.batch_size": 2, "trainer.limit_train_batches": 3}
    model, data, trainer = from_recipe("moment_detr_small", "ema", root=data_folder, settings=settings)
    model.compile_steps(backend="aot_eager")
    trainer.fit(model, data)
    loaded = load("runs/moment_detr_small/version_0/last.ckpt")
    Trainer(**QUIET).validate(loaded, data, verbose=False)
    during, after = ([x.saliency for _, x in own.results] for own in (model, loaded))
    torch.testing.assert_close(during, after, atol=1e-5, rtol=0)
