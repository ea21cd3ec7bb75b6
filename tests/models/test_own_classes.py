"""A user's subclass opens as the class that it was."""

import sys

import pytest
from lightning.pytorch.cli import LightningCLI

from vmr_zoo import QueryOnly, load
from vmr_zoo.data import MomentDataModule
from vmr_zoo.models import MomentModel


class WithKeywords(QueryOnly):
    def __init__(self, extra: int = 1, **kwargs):
        super().__init__(**kwargs)


@pytest.mark.filterwarnings("ignore")
def test_a_class_with_kwargs_opens_after_the_stock_cli(data_folder, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["train.py"])
    monkeypatch.setattr(WithKeywords, "__module__", "__main__")
    monkeypatch.setattr(sys.modules["__main__"], "WithKeywords", WithKeywords, raising=False)
    trainer = {"accelerator": "cpu", "max_steps": 1, "logger": False, "enable_checkpointing": False}
    flags = ["--model=__main__.WithKeywords", "--model.extra=3", f"--data.root={data_folder}"]
    options = {"subclass_mode_model": True, "save_config_callback": None, "trainer_defaults": trainer}
    cli = LightningCLI(QueryOnly, MomentDataModule, args=flags, run=False, **options)
    cli.trainer.fit(cli.model, cli.datamodule)
    # The stock CLI adds these to the settings of a model that calls `save_hyperparameters`.
    of_cli = {"_class_path": "__main__.WithKeywords", "_instantiator": "lightning.pytorch.cli.instantiate_module"}
    for added in ({}, of_cli):
        cli.model.hparams.update(added)
        cli.trainer.save_checkpoint(path := tmp_path / f"{len(added)}.ckpt")
        assert load(path).hparams["extra"] == WithKeywords.load_from_checkpoint(path).hparams["extra"] == 3


def test_a_class_that_was_defined_again_opens_as_its_last_definition(data_folder, tmp_path, caplog):
    _, last = classes = [type("Again", (QueryOnly,), {"__module__": "notebook"}) for _ in range(2)]
    model = last()
    model.prepare(MomentDataModule(data_folder).annotations("train"))
    model.save_pretrained(tmp_path / "saved")
    assert type(load(tmp_path / "saved")) is last and "each have one" not in caplog.text
    classes.append(type("Again", (QueryOnly,), {"__module__": "other"}))
    config = tmp_path / "saved/config.json"
    config.write_text(config.read_text().replace('"module": "notebook",', ""))  # As 0.2.0 wrote it.
    load(tmp_path / "saved")
    assert "notebook and other each have one" in caplog.text


@pytest.mark.parametrize("method", ["forward", "losses"])
def test_a_class_that_lacks_a_method_is_told_so(method, make_batch):
    class Unfinished(MomentModel):
        pass

    with pytest.raises(NotImplementedError, match=f"Unfinished needs .*`{method}`"):
        getattr(Unfinished(12, 12), method)(make_batch((3, 2, [])))
