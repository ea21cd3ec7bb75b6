"""The warm-up counts batches, however many of them an update takes."""

from types import SimpleNamespace

import pytest
import torch
from lightning import Trainer
from lightning.pytorch.callbacks import LambdaCallback

from vmr_zoo import create_model
from vmr_zoo.data import MomentDataModule

QUIET = dict.fromkeys(["logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"], False)


def rates(recipe, processes, accumulated, steps, **settings):
    model = create_model(recipe, 4, 4, hidden_dim=8, lr=1.0, **settings)
    counts = {"world_size": processes, "accumulate_grad_batches": accumulated, "estimated_stepping_batches": steps}
    model.trainer = SimpleNamespace(max_steps=-1, **counts)
    config = model.configure_optimizers()
    return [config["lr_scheduler"]["scheduler"].lr_lambdas[0](step) for step in range(steps)]


@pytest.mark.parametrize(("processes", "accumulated", "per_epoch"), [(1, 1, 226), (8, 1, 29), (2, 4, 29)])
def test_drnet_qvh_warms_up_for_a_twentieth_of_the_run(processes, accumulated, per_epoch):
    found = rates("drnet_qvh", processes, accumulated, 200 * per_epoch)
    assert found.index(max(found)) / len(found) == pytest.approx(1 / 20, rel=0.03)


def test_inverse_sqrt_gives_the_same_rate_after_the_same_batches():
    assert rates("cpl_charades", 4, 1, 500) == pytest.approx(rates("cpl_charades", 1, 1, 2000)[3::4])


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("is_released", "wanted"), [(False, [8, 10, 12]), (True, [8, 5, 6])])
def test_a_resumed_run_keeps_its_warm_up_and_a_released_one_counts_updates(is_released, wanted, data_folder, tmp_path):
    def fit(epochs, accumulated, **options):
        seen, data = [], MomentDataModule(data_folder, batch_size=4 // accumulated)
        model = create_model("moment_detr_qvh", 12, 8, hidden_dim=8, lr=1e-3, warmup_steps=99)
        note = LambdaCallback(on_before_optimizer_step=lambda *x: seen.append(1e5 * x[2].param_groups[0]["lr"]))
        trainer = Trainer(accelerator="cpu", max_epochs=epochs, accumulate_grad_batches=accumulated, **QUIET)
        trainer.callbacks.append(note)
        trainer.fit(model, data, **options)
        trainer.save_checkpoint(tmp_path / "last.ckpt")
        return seen

    assert fit(1, 2) == pytest.approx([2, 4, 6])
    if is_released:
        checkpoint = torch.load(tmp_path / "last.ckpt")
        del checkpoint["lr_schedulers"][0]["batches_per_step"]
        torch.save(checkpoint, tmp_path / "last.ckpt")
    assert fit(2, 4, ckpt_path=tmp_path / "last.ckpt") == pytest.approx(wanted)
