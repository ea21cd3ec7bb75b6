from pathlib import Path

import numpy as np
import pytest
import torch
from lightning import Trainer

from vmr_zoo import DDCNet, DRNet, InputError, load
from vmr_zoo.data import MomentDataModule

pytestmark = pytest.mark.filterwarnings("ignore:.*(does not have many workers|LeafSpec)")


@pytest.fixture
def trained(data_folder, tmp_path):
    data = MomentDataModule(data_folder, video_features=["video", "video"], clip_seconds=2.05, max_clips=16)
    layer = {"class_path": "vmr_zoo.components.CIO", "init_args": {"state_dim": 4}}
    model = DRNet(data.video_dim, data.text_dim, hidden_dim=16, layer=layer, top_k=4)
    trainer = Trainer(accelerator="cpu", max_steps=1, logger=False, enable_checkpointing=False)
    trainer.fit(model, data)
    trainer.save_checkpoint(tmp_path / "model.ckpt")
    trainer.predict(model, data)
    return tmp_path / "model.ckpt", model.results


@pytest.mark.parametrize("open_model", [DRNet.load_from_checkpoint, load])
def test_a_checkpoint_alone_gives_the_same_moments_from_raw_features(open_model, trained, data_folder):
    path, results = trained
    model = open_model(path)
    for annotation, answer in results:
        video = np.load(data_folder / "video" / f"{annotation.vid}.npz")["features"]
        text = np.load(data_folder / "text" / f"qid{annotation.qid}.npz")["last_hidden_state"]
        moments = model.retrieve(np.hstack([video, video]), text, annotation.duration)
        np.testing.assert_allclose(moments, answer.moments, atol=2e-4)


def test_a_truncated_foreign_or_newer_checkpoint_is_named(trained):
    path, _ = trained
    checkpoint, whole = torch.load(path), path.read_bytes()

    path.write_bytes(whole[: len(whole) // 2])
    with pytest.raises(InputError, match="truncated"):
        load(path)
    torch.save(checkpoint["state_dict"], path)
    with pytest.raises(InputError, match="not saved by vmr-zoo"):
        load(path)
    checkpoint["vmr_zoo"]["format_version"] = 99
    torch.save(checkpoint, path)
    for open_model in (load, DRNet.load_from_checkpoint):
        with pytest.raises(InputError, match=r"format version 99.*Upgrade"):
            open_model(path)


def test_a_pickled_object_is_never_run(tmp_path):
    class Touches:
        def __reduce__(self):
            return Path.touch, (tmp_path / "touched",)

    torch.save({"state_dict": Touches()}, tmp_path / "model.ckpt")
    for open_model in (load, DRNet.load_from_checkpoint):
        with pytest.raises(Exception, match=r"plain values|Weights only load failed"):
            open_model(tmp_path / "model.ckpt")
    assert not (tmp_path / "touched").exists()


def test_load_from_checkpoint_names_another_model_or_a_truncated_file(trained):
    path, _ = trained
    with pytest.raises(InputError, match="holds a DRNet, not a DDCNet"):
        DDCNet.load_from_checkpoint(path)
    path.write_bytes(path.read_bytes()[:999])
    with pytest.raises(InputError, match="truncated"):
        DRNet.load_from_checkpoint(str(path))


def test_a_loose_load_names_the_weights_that_it_leaves_out(trained):
    class Extended(DRNet):
        def configure_model(self):
            self.extra, self.strict_loading = torch.nn.Linear(1, 1), False

    path, _ = trained
    with pytest.warns(UserWarning, match="no place for network.feedback.query"):
        DRNet.load_from_checkpoint(path, feedback_layers=0, strict=False)
    with pytest.warns(UserWarning, match="no weights for extra.weight, extra.bias"):
        Extended.load_from_checkpoint(path)
    for cls, options in {DRNet: {"feedback_layers": 0}, Extended: {"strict": True}}.items():
        with pytest.raises(InputError, match="do not fit its weights"):
            cls.load_from_checkpoint(path, **options)


def test_a_trainer_refuses_the_weights_of_a_network_with_other_settings(data_folder, tmp_path, caplog):
    def built(**settings):
        return DRNet(12, 8, 8, denoiser_layers=0, feedback_layers=0, decoder_layers=0, **settings)

    data, path = MomentDataModule(data_folder), tmp_path / "model.ckpt"
    trainer = Trainer(accelerator="cpu", max_steps=1, logger=False, enable_checkpointing=False)
    trainer.fit(built(), data)
    trainer.save_checkpoint(path)
    with pytest.raises(InputError, match=r"centre_video=False \(here True\)"):
        trainer.test(built(centre_video=True), data, ckpt_path=path)
    assert trainer.test(built(lr=1.0), data, ckpt_path=path) and "trained with optimizer.lr" in caplog.text
