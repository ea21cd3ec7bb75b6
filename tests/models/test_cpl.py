"""CPL, against its authors' code and against our rules."""

import json
import os
import pickle
import shutil
from collections import Counter
from pathlib import Path
from zlib import crc32

import numpy as np
import pandas as pd
import pytest
import torch
from lightning import Callback, Trainer
from lightning.pytorch.callbacks import ModelCheckpoint
from torch.testing import assert_close

from vmr_zoo import CPL, InputError, load
from vmr_zoo.data import MomentDataModule
from vmr_zoo.data.samples import Preprocessing, collate
from vmr_zoo.models.convert import convert
from vmr_zoo.models.cpl import Consensus
from vmr_zoo.models.cpl.network import resampled
from vmr_zoo.models.cpl.originals import read_vocabulary
from vmr_zoo.postprocessing import Candidates
from vmr_zoo.types import Annotation

pytestmark = pytest.mark.filterwarnings("ignore:.*(does not have many workers|LeafSpec)")

THEIRS = json.loads(Path(__file__).with_name("cpl_original.json").read_text())
"""What minghangz/cpl at cb7562a gave in epoch 12 of 30, without dropout, for `write_original` and `PINNED`."""
COUNTS = {"a": 5, "counter": 3, "rare": 1, "dog": 9, "jumps": 3, ".": 20, "over": 2, "the": 8, "gate": 4, "cat": 2}
# The clips, the sentence and the place of its hidden word. The original drops "zebra" and "rare".
PINNED = [(9, "the dog jumps over gate", 1), (61, "a cat zebra jumps rare the counter", 3), (24, "a dog a cat a", 0)]
QUIET = dict.fromkeys(["logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"], False)


def noise(key, *shape):
    return torch.from_numpy(np.random.default_rng(crc32(key.encode())).standard_normal(shape, dtype=np.float32))


def glove(dtype=np.float32):
    vectors = [np.zeros(6, dtype), *(noise(word, 6).numpy().astype(dtype) for word in COUNTS)]
    return {"w2id": {x: n for n, x in enumerate(["<PAD>", *COUNTS])}, "id2vec": vectors, "counter": Counter(COUNTS)}


def write_original(root, **changes):
    """A checkpoint and its words in their repository's layout. The weights follow from their names."""
    weights = {
        name: name.endswith("norm.weight") + noise(name, *shape) * (0.1 if len(shape) == 1 else shape[1] ** -0.5)
        for name, (shape, _) in THEIRS["shapes and gradient norms"].items()
    }
    checkpoint, words = root / "checkpoints/charades/base/model-best.pt", root / "data/charades/glove.pkl"
    for path in (checkpoint, words):
        path.parent.mkdir(parents=True, exist_ok=True)
    torch.save({"num_updates": 1, "config": THEIRS["config"] | changes, "model_parameters": weights}, checkpoint)
    words.write_bytes(pickle.dumps(glove(), protocol=3))
    return checkpoint


def batch_of(queries, prepared=None):
    """From each query's clips and sentence."""
    records = [(Annotation(n, f"v{n}", x[1], 30.0), noise(x[1], x[0], 12)) for n, x in enumerate(queries)]
    return collate([(prepared or Preprocessing())(*x, torch.zeros(1, 0)) for x in records])


def small(**options):
    model = CPL(12, **{"hidden_dim": 16, "layers": 2, "frames": 24, "vocabulary_size": 12, "word_dim": 6} | options)
    model.prepare([Annotation(0, "a", " ".join(COUNTS), 1.0)])
    return model


def test_answers_losses_and_gradients_are_those_of_the_authors_code(tmp_path, monkeypatch):
    hidden = torch.arange(7) == torch.tensor([x[2] for x in PINNED])[:, None]
    monkeypatch.setattr("vmr_zoo.models.cpl.network.hidden_words", lambda *_, **__: hidden)
    model = convert(write_original(tmp_path))
    answer = model(batch := batch_of(PINNED, model.preprocessing))
    assert_close(answer.spans, 30 * torch.tensor(THEIRS["spans"]), atol=1e-3, rtol=0)
    assert_close(-answer.scores.log(), torch.tensor(THEIRS["errors"]), atol=1e-4, rtol=0)

    (output := model.outputs(batch)).progress = 12 / 30
    terms = model.loss(output, batch)
    assert {name: x.item() for name, x in terms.items()} == pytest.approx(THEIRS["losses"], rel=1e-4)
    sum(terms.values()).backward()
    ours = [x.grad.norm().item() for x in model.parameters() if x.requires_grad]  # The words' vectors are frozen.
    assert sorted(ours) == pytest.approx(sorted(x for _, x in THEIRS["shapes and gradient norms"].values()), rel=1e-3)


def test_a_frame_is_the_mean_of_its_clips_or_the_next_one():
    clips, mask = torch.arange(9.0).expand(3, 9)[..., None], torch.arange(9) < torch.tensor([[9], [3], [1]])
    # The edges are 0 2 4 7 8 and 0 1 2 2 2: a half rounds to the even side, and none lies past the last clip.
    assert_close(resampled(clips, mask, 4)[..., 0], torch.tensor([[0.5, 2.5, 5, 7], [0, 1, 2, 2], [0, 0, 0, 0]]))


def test_a_sample_has_the_same_answer_and_loss_alone_and_in_a_padded_batch():
    model, queries = small().eval(), [*PINNED, (1, "dog"), (5, "zebra"), (3, "the cat " * 15)]
    together, losses = model(batch_of(queries)), []
    for index, query in enumerate(queries):
        alone = model(batch := batch_of([query]))
        assert_close(together.proposals[index], alone.proposals[0], atol=1e-4, rtol=0)
        assert_close(together.spans[index], alone.spans[0], atol=1e-4, rtol=0)
        assert_close(together.scores[index], alone.scores[0])
        losses.append(sum(model.losses(batch).values()))
    assert_close(sum(model.losses(batch_of(queries)).values()), torch.stack(losses).mean())
    assert together.scores[4].eq(0).all() and together.scores[3].gt(0).all() and together.mask.all()


def test_a_still_video_has_its_proposals_in_their_own_order_whatever_the_rounding():
    answer = small(frames=100, hidden_dim=64).eval()(batch_of([(1, x[1]) for x in PINNED]))
    assert_close(answer.spans, answer.proposals)


@pytest.mark.parametrize("bf16", [False, True], ids=["float32", "bf16"])
def test_every_parameter_gets_a_finite_gradient_even_from_the_narrowest_masks(bf16):
    model, batch = small(), batch_of([*PINNED, (1, "zebra")])
    model.network.span_head.bias.data[:8] = torch.tensor([-30, -30, 30, -30, 0, -30, 0, 30])
    with torch.autocast("cpu", torch.bfloat16, enabled=bf16):
        terms = model.losses(batch)
        assert model(batch).spans.dtype == torch.float32
    assert {term.dtype for term in terms.values()} == {torch.float32}
    sum(terms.values()).backward()
    assert [key for key, x in model.named_parameters() if x.grad is None or not x.grad.isfinite().all()] == []


@pytest.mark.parametrize("frames", [100, 200, 400])
def test_the_diversity_target_means_one_width_at_any_number_of_frames(frames):
    model, widths = small(frames=frames), torch.arange(0.2, 0.5, 0.005)
    masks = model.outputs(batch_of(PINNED)).gaussians(torch.full((1, len(widths)), 0.5), widths[None])
    losses = torch.stack([model.loss.diversity(mask[None, None]) for mask in masks[0]])
    assert widths[losses.argmin()].item() == pytest.approx(0.355, abs=0.008)


@pytest.mark.parametrize("term", ["reconstruction", "intra", "diversity"])
def test_a_weight_of_0_removes_its_term_and_changes_no_other(term):
    model, without, batch = small().eval(), small(**{f"{term}_weight": 0}).eval(), batch_of(PINNED)
    without.load_state_dict(model.state_dict())
    assert_close(without.losses(batch), {name: x for name, x in model.losses(batch).items() if name != term})


@pytest.mark.parametrize(("options", "frozen"), [({}, True), ({"inputs": {"freeze_words": False}}, False)])
def test_gloves_vectors_are_frozen_unless_that_is_turned_off(options, frozen, tmp_path):
    (tmp_path / "glove.txt").write_text("dog 1 2 3 4 5 6\n")
    table = small(glove=str(tmp_path / "glove.txt"), **options).network.inputs.embedding.table
    assert table.weight.requires_grad != frozen


@pytest.mark.parametrize(
    ("limits", "expected"),
    [
        ({"max_epochs": 4}, [0.25, 0.5, 0.75, 1]),
        ({"max_steps": 5}, [0.4, 0.8, 1]),
        ({"max_steps": 4, "limit_train_batches": 3, "accumulate_grad_batches": 2}, [0.5, 1]),
    ],
)
def test_the_negatives_grow_with_the_epochs_and_validation_has_them_whole(limits, expected, data_folder):
    seen = []

    class Record(Callback):
        def on_train_epoch_end(self, trainer, model):
            seen.append(model.outputs(batch_of(PINNED)).progress.item())
            with model.evaluating():
                assert model.outputs(batch_of(PINNED)).progress == 1

    options = {"limit_train_batches": 2, "limit_val_batches": 0, "callbacks": Record(), **limits, **QUIET}
    Trainer(accelerator="cpu", **options).fit(small(layers=1), MomentDataModule(data_folder, batch_size=2))
    assert seen == pytest.approx(expected)


@pytest.mark.filterwarnings("ignore")
def test_the_negatives_go_on_from_their_size_after_a_resume_in_mid_epoch(data_folder, tmp_path):
    seen = []

    class Record(Callback):
        def on_train_batch_end(self, trainer, model, *_):
            seen.append(model.outputs(batch_of(PINNED)).progress.item())

    def fit(*callbacks, **resumed):
        options = QUIET | {"enable_checkpointing": bool(callbacks), "callbacks": [Record(), *callbacks]}
        trainer = Trainer(accelerator="cpu", max_epochs=2, limit_train_batches=3, limit_val_batches=0, **options)
        trainer.fit(small(layers=1), MomentDataModule(data_folder, batch_size=2), **resumed)

    fit(ModelCheckpoint(tmp_path, "{step}", every_n_train_steps=1, save_top_k=-1))
    fit(ckpt_path=tmp_path / "step=1.ckpt")
    assert seen == [0.5, 0.5, 0.5, 1, 1, 1, 0.5, 0.5, 1, 1, 1]


def test_the_learning_rate_rises_and_then_falls_with_the_square_root_of_the_steps():
    config, rates = small(lr=1.0, warmup_steps=3).configure_optimizers(), []
    for _ in range(36):
        rates.append(config["optimizer"].param_groups[0]["lr"])
        config["optimizer"].step()
        config["lr_scheduler"]["scheduler"].step()
    assert [rates[step - 1] for step in (1, 2, 4, 16, 36)] == pytest.approx([1 / 4, 1 / 2, 1, 1 / 2, 1 / 3])


@pytest.mark.parametrize(("weighted", "order"), [(True, [1, 2, 0, 3]), (False, [2, 1, 0, 3])])
def test_consensus_puts_the_span_that_the_others_agree_with_first(weighted, order):
    """Span 1 is the best. Span 2 has the most overlap, 6/11 + 2/15 + 1 + 7/10, but span 3 would with the padding."""
    spans = torch.tensor([[[2.0, 6], [0, 4], [3, 7.5], [4, 8], [4, 8], [4, 8]]])
    logits = torch.tensor([[-3, -1, -2, -4, -torch.inf, -torch.inf]])
    found = Consensus(weighted=weighted)(Candidates(spans, logits, logits.exp()), torch.tensor([8.0]))
    assert torch.equal(found.spans[found.mask], spans[0, order])
    assert found.scores[found.mask].log().tolist() == pytest.approx([-1, -2, -3, -4])


@pytest.mark.parametrize(
    ("options", "message"),
    [({"frames": 7}, "at least 8"), ({"heads": 3}, "3 heads"), ({"label_smoothing": 1}, r"in \[0, 1\)")],
)
def test_a_wrong_setting_is_named(options, message):
    with pytest.raises(InputError, match=message):
        small(**options)


@pytest.mark.parametrize(("protocol", "dtype"), [(3, np.float32), (4, np.float32), (5, np.float32), (4, np.float64)])
def test_the_vocabulary_is_the_commonest_words_with_ties_in_their_order(protocol, dtype, tmp_path):
    content = glove(dtype) if protocol == 3 else dict(reversed(glove(dtype).items()))
    (path := tmp_path / "glove.pkl").write_bytes(pickle.dumps(content, protocol))
    words, vectors = read_vocabulary(path, 7, 6)
    assert words == [".", "dog", "the", "a", "gate", "counter", "jumps"]
    assert torch.equal(vectors, torch.stack([noise(word, 6) for word in words]))


def test_no_code_in_the_vocabulary_is_run(tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    (path := tmp_path / "glove.pkl").write_bytes(pickle.dumps({"extra": MakesFolder()} | glove()))
    assert len(read_vocabulary(path, 7, 6)[0]) == 7 and not (tmp_path / "made").exists()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"the 0.1 0.2\n", "Cannot read"),
        (pickle.dumps(glove())[:-40], "truncated"),
        (pickle.dumps([1, 2]), "is not CPL's glove.pkl"),
        (pickle.dumps(glove() | {"id2vec": [np.zeros(5, np.float32) for _ in range(11)]}), "of width 6"),
        (pickle.dumps(glove() | {"id2vec": [np.full(6, np.nan, np.float32) for _ in range(11)]}), "NaN"),
        (pickle.dumps(glove() | {"counter": Counter(dog=1)}), "knows 9 words, but .* gives 1"),
    ],
    ids=["text", "truncated", "a list", "narrow", "NaN", "another's"],
)
def test_a_wrong_vocabulary_is_refused(content, message, tmp_path):
    (tmp_path / "other.pkl").write_bytes(content)
    with pytest.raises(InputError, match=message):
        convert(write_original(tmp_path), vocabulary=tmp_path / "other.pkl")


def test_the_command_finds_the_vocabulary_or_says_where_to_put_it(vmr_zoo, tmp_path):
    Path("alone").mkdir()
    shutil.copy(write_original(tmp_path / "cpl", vote=True), "alone/model.pt")
    refused = vmr_zoo("convert", "alone/model.pt", "--out=a")
    assert refused.status == 1 and "data/charades/glove.pkl" in refused.err and "--vocabulary" in refused.err
    assert vmr_zoo("convert", "alone/model.pt", "--out=a", "--vocabulary=cpl/data/charades/glove.pkl").status == 0
    shutil.move("cpl/data/charades/glove.pkl", "alone")
    assert "a CPL, which reads i3d (12)" in vmr_zoo("convert", "alone/model.pt", "--out=b").out
    model, video = load("b", strict=True), noise("video", 9, 12)
    assert isinstance(model.postprocessor, Consensus) and model.postprocessor.weighted
    moments = model.retrieve(video, "a dog", 30)
    assert moments == load("a").retrieve(video, "a dog", 30) != model.retrieve(2 * video, "a dog", 30)


def test_a_checkpoint_of_another_model_in_that_format_is_refused(tmp_path):
    with pytest.raises(InputError, match="holds the model 'CNM'"):
        convert(write_original(tmp_path, model={"name": "CNM"}))


@pytest.mark.slow
def test_a_converted_model_reads_a_folders_features_unscaled_and_can_be_fine_tuned(vmr_zoo, data_folder, tmp_path):
    rows = [json.loads(x) | {"query": "the dog jumps"} for x in (data_folder / "test.jsonl").read_text().splitlines()]
    (data_folder / "test.jsonl").write_text("\n".join(map(json.dumps, rows)))
    assert vmr_zoo("convert", write_original(tmp_path / "cpl"), "--out=saved", "--streams=video").status == 0
    options = "--config=cpl_small", f"--data.root={data_folder}"
    assert (test := vmr_zoo("test", *options, "--ckpt_path=saved")).status == 0, test.err
    found = json.loads(Path("runs/cpl_small/version_0/predictions.jsonl").read_text().splitlines()[0])
    video = np.load(data_folder / f"video/{rows[0]['vid']}.npz")["features"]
    wanted = load("saved").retrieve(video, "the dog jumps", rows[0]["duration"])
    np.testing.assert_allclose(found["pred_relevant_windows"], wanted, atol=1e-3)

    assert (fit := vmr_zoo("fit", *options, "--init_from=saved", "--trainer.max_epochs=1")).status == 0, fit.err
    assert not load("runs/cpl_small/version_1/best.ckpt").preprocessing.scale_video


@pytest.mark.slow
def test_the_recipe_trains_without_timestamps_and_its_checkpoint_needs_no_text_features(vmr_zoo, data_folder):
    rows = map(json.loads, (data_folder / "train.jsonl").read_text().splitlines())
    bare = [{name: x[name] for name in ("qid", "vid", "query", "duration")} for x in rows]
    (data_folder / "train.jsonl").write_text("\n".join(map(json.dumps, bare)))
    options = "--config=cpl_small", f"--data.root={data_folder}"
    assert (fit := vmr_zoo("fit", *options, "--trainer.max_epochs=1")).status == 0, fit.err
    logged = pd.read_csv("runs/cpl_small/version_0/metrics.csv")
    assert {"val/centre-spread", "val/best-of-K@0.5", "val/loss"} < {*logged}
    assert vmr_zoo("predict", *options).status == 0
    assert vmr_zoo("test", *options, "--data.text_features=false").status == 0
    first, second = (Path(f"runs/cpl_small/version_{n}/predictions.jsonl").read_text() for n in (1, 2))
    assert first == second
    voted = vmr_zoo("test", *options, "--model.postprocessor=vmr_zoo.models.cpl.Consensus")
    assert voted.status == 0, voted.err
