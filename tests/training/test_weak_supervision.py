"""Training DDCNet, through the command line with `ddcnet_small`."""

import json
import re
import shutil
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from lightning import Callback, Trainer
from lightning.pytorch.plugins import MixedPrecision

from vmr_zoo import DDCNet, create_model, load
from vmr_zoo.annotations import read_annotations, read_predictions
from vmr_zoo.data import MomentDataModule
from vmr_zoo.data.synthetic import write_synthetic_data

RUNS = Path("runs/ddcnet_small")


@pytest.fixture
def small(vmr_zoo, repository):
    def run(command, root, *flags, status=0, recipe="ddcnet_small"):
        result = vmr_zoo(command, "--config", repository / f"recipes/{recipe}.yaml", "--data.root", root, *flags)
        assert result.status == status, result.err
        return result

    return run


def rewrite(path, change):
    rows = [change(json.loads(line)) for line in path.read_text().splitlines()]
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))


def without_windows(row):
    return {key: value for key, value in row.items() if key != "relevant_windows"}


def recall(result):
    return float(re.search(r"R1@0\.5 +(\S+)", result.out)[1])


@pytest.mark.parametrize("method", ["additions", "paper"])
def test_the_windows_make_no_difference_to_the_weights(method, small, data_folder):
    flags = ["--trainer.max_epochs=2", "--data.batch_size=5"]
    if method == "paper":
        flags.insert(0, "--config=ddcnet_paper_method")
    # A supervised model would leave this query out.
    rewrite(data_folder / "train.jsonl", lambda row: row | {"relevant_windows": [[9, 2]]} if row["qid"] == 0 else row)
    small("fit", data_folder, *flags)
    for split in ("train", "val"):
        rewrite(data_folder / f"{split}.jsonl", without_windows)
    assert "val/loss chooses best.ckpt" in small("fit", data_folder, *flags).err
    small("fit", data_folder, *flags, "--seed_everything=1")

    labelled, unlabelled, reseeded = (torch.load(RUNS / f"version_{n}/last.ckpt")["state_dict"] for n in range(3))
    torch.testing.assert_close(labelled, unlabelled, rtol=0, atol=0)
    assert not torch.equal(labelled["network.reconstructor.start"], reseeded["network.reconstructor.start"])
    losses = pd.read_csv(RUNS / "version_1/metrics.csv").set_index("epoch")["val/loss"].dropna()
    assert torch.load(RUNS / "version_1/best.ckpt")["epoch"] == losses.idxmin()
    assert "has a window" in small("fit", data_folder, recipe="drnet_small", status=1).err


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("precision", ["32-true", "bf16-mixed", "scaled fp16"])
@pytest.mark.parametrize("alternate", [True, False])
def test_each_update_changes_its_own_half_alone(alternate, precision, data_folder):
    snapshots = []

    class Snapshots(Callback):
        def on_before_backward(self, trainer, model, *_):
            snapshots.append({name: x.detach().clone() for name, x in model.named_parameters()})

        on_train_end = on_before_backward

    options = {"precision": precision}
    if precision == "scaled fp16":  # What a GPU does under 16-mixed.
        options = {"plugins": MixedPrecision("16-mixed", "cpu", torch.amp.GradScaler("cpu", init_scale=8))}
    data = MomentDataModule(data_folder, batch_size=6)
    model = DDCNet(
        data.video_dim, data.text_dim, 16, layers=1, vocabulary_size=9, weight_decay=0.1, alternate=alternate
    )
    options |= {"accelerator": "cpu", "logger": False, "enable_checkpointing": False, "limit_val_batches": 0}
    Trainer(max_epochs=1, callbacks=Snapshots(), **options).fit(model, data)

    changed = [
        {name.split(".")[1] for name in before if not torch.equal(before[name], after[name])}
        for before, after in pairwise(snapshots)
    ]
    first, second = {"inputs", "reconstructor"}, {"proposer"}
    assert changed == 2 * ([first, second] if alternate else [first | second])


@pytest.mark.filterwarnings("ignore")
def test_a_guided_generator_reads_the_similarity_that_judges_it(data_folder):
    """Under dropout, each pass has another similarity. From one that it cannot see, the generator learns far less."""
    data, read, judged = MomentDataModule(data_folder, batch_size=6), [], []
    model = create_model("ddcnet_small", data.video_dim, data.text_dim, hidden_dim=16, layer=None)
    model.network.proposer.register_forward_hook(lambda _, given, __: read.append(given[1].aligned.cosine))
    model.guidance.register_forward_hook(lambda _, given, __: judged.append(given[0].aligned.cosine))
    options = {"accelerator": "cpu", "logger": False, "enable_checkpointing": False, "limit_val_batches": 0}
    Trainer(max_epochs=1, limit_train_batches=1, **options).fit(model, data)
    assert torch.equal(read[-1], judged[-1])


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:You're resuming")
def test_a_run_resumes_from_the_middle_of_an_epoch(small, data_folder):
    flags = "--data.batch_size=2", "--trainer.val_check_interval=0.5"
    small("fit", data_folder, *flags, "--trainer.max_epochs=1", "--model.lr=0", recipe="cpl_small")
    first = Path("runs/cpl_small/version_0/best.ckpt")  # Nothing is learned, so the first validation stays the best.
    assert torch.load(first)["global_step"] == 3
    small("fit", data_folder, *flags, "--trainer.max_epochs=2", "--ckpt_path", first, recipe="cpl_small")


@pytest.mark.slow
def test_the_plus_recipe_learns_from_fewer_queries_than_its_batch_holds(small, tmp_path):
    write_synthetic_data(root := tmp_path / "planted", videos=(50, 15, 100))
    small("fit", root, recipe="ddcnet_plus_small")
    assert recall(small("test", root, recipe="ddcnet_plus_small")) > 75  # With one batch an epoch it has 45.


@pytest.mark.slow
def test_the_papers_losses_teach_one_proposal_to_follow_the_moment(small, tmp_path):
    """With one proposal there is nothing to rank, so a generator that ignores its input fails.

    That one has a correlation of 0, and at best the blind score. The bounds leave room, since another CPU is another
    draw.
    """
    write_synthetic_data(root := tmp_path / "planted", videos=(200, 30, 400))  # The demo's, with more to test on.
    blind = recall(small("test", root, recipe="fixed_span"))
    for split in ("train", "val"):
        rewrite(root / f"{split}.jsonl", without_windows)
    small("fit", root, "--config=ddcnet_paper_method", "--config=ddcnet_one_proposal")
    last = RUNS / "version_0/last.ckpt"
    assert torch.load(last)["global_step"] <= 750
    assert recall(small("test", root, "--ckpt_path", last)) >= blind + 5

    pairs = zip(
        read_annotations(root / "test.jsonl"), read_predictions(RUNS / "version_1/predictions.jsonl"), strict=True
    )
    centres = np.array([np.mean([x.windows[0], answer.moments[0][:2]], axis=1) / x.duration for x, answer in pairs])
    assert np.corrcoef(centres.T)[0, 1] >= 0.5
    assert recall(small("test", root, "--ckpt_path", last, "--data.shuffle_videos=true")) < blind


@pytest.mark.slow
@pytest.mark.parametrize("recipe", ["ddcnet_small", "drnet_small"])
def test_without_text_features_a_checkpoint_answers_strings_on_its_own(recipe, small, data_folder, tmp_path):
    shutil.rmtree(data_folder / "text")
    (tmp_path / "glove.txt").write_text("dog 1 2 3\nruns 3 1 2\n")
    fit = small(
        "fit", data_folder, "--trainer.max_epochs=1", "--model.glove=glove.txt", "--model.word_dim=3", recipe=recipe
    )
    assert "2 with a GloVe vector" in fit.err
    (tmp_path / "glove.txt").unlink()
    (data_folder / "train.jsonl").unlink()
    small("predict", data_folder, recipe=recipe)

    model, answers = (
        load(f"runs/{recipe}/version_0/best.ckpt"),
        read_predictions(f"runs/{recipe}/version_1/predictions.jsonl"),
    )
    for record, answer in zip(read_annotations(data_folder / "test.jsonl"), answers, strict=True):
        video = np.load(data_folder / f"video/{record.vid}.npz")["features"]
        np.testing.assert_allclose(model.retrieve(video, record.query, record.duration), answer.moments, atol=2e-4)
    assert model.retrieve(video, "a zebra, unheard of", record.duration)


def test_a_cosine_schedule_ends_with_max_steps_although_each_batch_takes_two(small, data_folder):
    small("fit", data_folder, "--trainer.max_steps=4", "--data.batch_size=2", "--model.warmup_steps=0")
    for optimizer in torch.load(RUNS / "version_0/last.ckpt")["optimizer_states"]:
        assert optimizer["param_groups"][0]["lr"] == 0


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--model.inter_loss=vmr_zoo.losses.DMILoss", "DMILoss cannot serve as this loss"),
        ("--model.denoise_loss.init_args.from=determinant", "Did you mean form?"),
        ("--model.proposals=0", "must be positive"),
        ("--model.generator.init_args.proposals=2", "The model sets the proposals"),
        ("--model.words_only_rate=2", "is a fraction"),
        ("--model.layer.init_args.backend=triton", "'triton' back end cannot take"),
    ],
)
def test_a_wrong_part_is_one_message(flag, message, small, data_folder):
    assert message in small("fit", data_folder, "--trainer.accelerator=cpu", flag, status=1).err.splitlines()[-1]
