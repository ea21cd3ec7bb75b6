"""The DETR family, against its authors' code and against our rules."""

import json
import sys
import tarfile
from collections import Counter
from zlib import crc32

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from vmr_zoo import CGDETR, QDDETR, TRDETR, InputError, MomentDETR, load
from vmr_zoo.data.samples import Preprocessing, collate
from vmr_zoo.io.originals import read_original
from vmr_zoo.losses import saliency_targets
from vmr_zoo.models.convert import convert
from vmr_zoo.types import Annotation

MODELS = {"moment_detr": MomentDETR, "qd_detr": QDDETR, "tr_detr": TRDETR, "cg_detr": CGDETR}
SHAPES = [(17, 3, [(4, 12), (20, 30)]), (1, 9, [(0, 2)]), (8, 6, [(0, 16)])]
each_model = pytest.mark.parametrize("name", MODELS)


def small(name, text_dim=12, **options):
    return MODELS[name](12, text_dim, 16, feedforward_dim=24, vocabulary_size=9, **options)


def in_order(spans):
    """Untrained queries score nearly alike, so rounding may rank them either way."""
    return spans[spans.sum(1).argsort()]


def noise(key, *shape):
    return torch.from_numpy(np.random.default_rng(crc32(key.encode())).standard_normal(shape, dtype=np.float32))


@pytest.fixture
def losses_on(monkeypatch):
    """A model's losses on a batch, with these pairs of clips in place of the random ones."""

    def losses(model, batch, pairs):
        for module in ("losses", "cg_losses"):
            path = f"vmr_zoo.models.detr.{module}.saliency_targets"
            monkeypatch.setattr(path, lambda x: saliency_targets(x)._replace(**pairs))
        return model.losses(batch)

    return losses


def pinned(name):
    """A model of the published size whose weights follow from their names, an unpadded batch, and pairs of clips."""
    model = MODELS[name](10, 6).eval()
    for key, x in model.state_dict().items():
        is_gain = x.ndim == 1 and key.endswith("weight") and len(x) > 1
        drawn_as = key.replace("loss.teacher.", "learner.")  # Its name when the authors' code was run on it.
        x.copy_(is_gain + noise(drawn_as, *x.shape) * (0.1 if x.ndim == 1 else x.shape[-1] ** -0.5))
    samples = []
    for number, windows in enumerate([((2.0, 8.0), (14.0, 20.0)), ((0.0, 6.0),), ((10.0, 24.0),)]):
        clips = [clip for start, end in windows for clip in range(int(start) // 2, int(end) // 2)]
        ratings = {clip: (clip % 5, (clip + number) % 4, 2) for clip in clips}
        record = Annotation(number, f"video{number}", "a query", 24.0, windows, ratings)
        samples.append(Preprocessing()(record, noise(f"video{number}", 12, 10), noise(f"text{number}", 5, 6)))
    batch = collate(samples)
    pairs = {"better": torch.tensor([[3, 8], [2, 0], [9, 6]]), "worse": torch.tensor([[1, 5], [0, 9], [5, 2]])}
    return model, batch, pairs


@each_model
@torch.no_grad()
def test_answers_and_losses_are_those_of_the_authors_code(name, repository, losses_on):
    """`detr_originals.json` is what each repository gave for these weights, at the commits in docs/converting.md."""
    theirs = json.loads((repository / "tests/models/detr_originals.json").read_text())[name]
    model, batch, pairs = pinned(name)
    answer, losses = model(batch), Counter()
    assert_close(in_order(answer.spans[0]), in_order(torch.tensor(theirs["spans"]).clamp(0, 24)), atol=1e-3, rtol=0)
    assert_close(answer.scores[0], torch.tensor(theirs["scores"]), atol=1e-4, rtol=0)
    assert_close(answer.saliency[0], torch.tensor(theirs["saliency"]), atol=1e-3, rtol=1e-4)
    for term, value in losses_on(model, batch, pairs).items():
        losses[term.partition("/")[0]] += value.item()
    assert dict(losses) == pytest.approx(theirs["losses"], rel=1e-3)


@each_model
def test_a_sample_scores_the_same_alone_and_in_a_padded_batch(name, make_batch):
    model = small(name, centre_video=True, similarity_input=True).eval()
    together = model(make_batch(*SHAPES))
    for index, shape in enumerate(SHAPES):
        alone = model(make_batch(shape))
        assert_close(in_order(together.spans[index]), in_order(alone.spans[0]), atol=1e-4, rtol=0)
        assert_close(together.scores[index], alone.scores[0])
        assert_close(together.saliency[index, : shape[0]], alone.saliency[0])


@each_model
def test_padding_changes_no_loss(name, make_batch, losses_on):
    model, batch = small(name).eval(), make_batch(*SHAPES)
    padded = make_batch(*SHAPES, (30, 20, [(0, 2)] * 4))._map(lambda x: x[:3])
    padded.same_video = batch.same_video
    pairs = {key: getattr(saliency_targets(batch), key) for key in ("better", "worse")}
    terms = [losses_on(model, x, pairs) for x in (batch, padded)]
    assert_close(*terms, atol=1e-4, rtol=1e-4)


@each_model
@pytest.mark.parametrize("options", [{}, {"decoder_layers": 1, "text_dim": 0}], ids=["usual", "one layer, on words"])
@pytest.mark.parametrize("bf16", [False, True], ids=["float32", "bf16"])
def test_every_parameter_gets_a_finite_gradient(name, options, bf16, make_batch):
    model, batch = small(name, **options), make_batch(*SHAPES)
    model.prepare(batch.annotations)
    with torch.autocast("cpu", torch.bfloat16, enabled=bf16):
        terms = model.losses(batch)
        assert model(batch).spans.dtype == torch.float32
    assert {term.dtype for term in terms.values()} == {torch.float32}
    sum(terms.values()).backward()
    assert [key for key, x in model.named_parameters() if x.grad is None or not x.grad.isfinite().all()] == []


def test_cg_detr_takes_no_sentence_about_the_same_video_as_a_negative(make_batch):
    terms = small("cg_detr").losses(make_batch((8, 3, [(0, 4)]), (8, 5, [(6, 9)])))
    assert terms["saliency/negative"] == terms["saliency/attention/negative"] == 0


@each_model
def test_a_diverged_model_gives_a_loss_to_report_and_no_other_error(name, make_batch):
    model = small(name)
    model.inputs.video[0][2].bias.data.fill_(torch.nan)
    assert sum(model.losses(make_batch(*SHAPES)).values()).isnan()


def test_words_past_the_limit_are_ignored(make_batch):
    model, batch = small("qd_detr", max_words=4).eval(), make_batch((8, 6, []))
    before = model(batch).saliency
    batch.text[:, 4:] = 1
    assert torch.equal(model(batch).saliency, before)
    batch.text[:, 3] = 1
    assert not torch.equal(model(batch).saliency, before)


@each_model
def test_a_saved_model_keeps_its_settings_and_answers(name, make_batch, tmp_path):
    matcher = {"class_path": "vmr_zoo.losses.HungarianMatcher", "init_args": {"l1": 2}}
    model, batch = small(name, queries=3, encoder_layers=1, matcher=matcher).eval(), make_batch(*SHAPES)
    model.save_pretrained(tmp_path / "saved")
    again = load(tmp_path / "saved", strict=True)
    assert again.hparams == model.hparams and again.loss.set_loss.matcher.l1 == 2
    assert torch.equal(again(batch).spans, model(batch).spans) and again(batch).spans.shape == (3, 3, 2)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"heads": 3}, "multiple of the 3 heads"),
        ({"decoder_layers": 0}, "decoder_layers must be positive"),
        ({"moment_layers": 0}, "moment_layers must be positive"),
        ({"chosen_prompts": 11}, "must not exceed prompts"),
        ({"attention_weight": -1}, "must not be negative"),
    ],
)
def test_a_wrong_setting_is_named(options, message):
    with pytest.raises(InputError, match=message):
        small("cg_detr", **options)


class ExtraDETR(QDDETR):
    def __init__(self, extra: int = 1, **kwargs):
        super().__init__(**kwargs)


def test_a_subclass_gets_the_widths_through_its_kwargs(vmr_zoo, data_folder, monkeypatch):
    monkeypatch.setattr(ExtraDETR, "__module__", "__main__")
    monkeypatch.setattr(sys.modules["__main__"], "ExtraDETR", ExtraDETR, raising=False)
    options = [
        "--config=qd_detr_small",
        "--model=__main__.ExtraDETR",
        f"--data.root={data_folder}",
        "--model.hidden_dim=16",
    ]
    assert "valid video arrays" in vmr_zoo("check", *options).out
    fit = vmr_zoo("fit", *options, "--model.extra=3", "--trainer.max_epochs=1", "--trainer.limit_train_batches=1")
    assert fit.status == 0, fit.err
    model = load("runs/qd_detr_small/version_0/best.ckpt")
    assert (type(model), model.video_dim, model.text_dim, model.hparams["extra"]) == (ExtraDETR, 12, 8, 3)


def test_a_setting_that_a_saved_model_lacks_is_its_default_and_not_the_recipes(vmr_zoo, data_folder, tmp_path):
    model = small("cg_detr", text_dim=8)
    del model.hparams["inputs"]["init_args"]["max_words"]
    model.save_pretrained(tmp_path / "saved")
    data = "--data=MomentDataModule", f"--data.root={data_folder}", "--data.video_features=[video]"
    result = vmr_zoo("validate", "--config=cg_detr_qvh", *data, "--ckpt_path=saved")
    assert result.status == 0 and "has inputs.max_words=None, which replaces" in result.err, result.err


@pytest.fixture(scope="module")
def lighthouse(real_data, tmp_path_factory):
    with tarfile.open(real_data / "originals.tar.gz") as archive:
        archive.extractall(folder := tmp_path_factory.mktemp("lighthouse"), filter="data")
    return folder / "originals"


@pytest.mark.realdata
@each_model
def test_a_converted_checkpoint_gives_lighthouses_answers(name, lighthouse, vmr_zoo, tmp_path):
    def rows(path):
        return {x["qid"]: x for x in map(json.loads, path.read_text().splitlines())}

    assert vmr_zoo("convert", lighthouse / name / "best.ckpt", "--out", "saved").status == 0
    options = ["--data.root", lighthouse / "data", "--ckpt_path=saved", "--model.round_to=null"]
    assert vmr_zoo("validate", f"--config={name}_qvh", *options).status == 0
    found, labels = (
        rows(tmp_path / f"runs/{name}_qvh/version_0/val_predictions.jsonl"),
        rows(lighthouse / "data/highlight_val_release.jsonl"),
    )
    for qid, theirs in rows(lighthouse / name / "unrounded.jsonl").items():
        ours, windows = np.array(found[qid]["pred_relevant_windows"]), np.array(theirs["pred_relevant_windows"])
        np.testing.assert_allclose(ours[:, :2], windows[:, :2].clip(0, labels[qid]["duration"]), atol=0.01, rtol=0)
        np.testing.assert_allclose(ours[:, 2], windows[:, 2], atol=1e-4, rtol=0)
        np.testing.assert_allclose(found[qid]["pred_saliency_scores"], theirs["pred_saliency_scores"], atol=1e-3)


@pytest.mark.realdata
@pytest.mark.parametrize(
    ("options", "weights", "message"),
    [
        ({"pre_norm": True}, {}, "pre_norm=True"),
        ({"model_name": "uvcom"}, {}, "the model 'uvcom'"),
        ({"dec_layers": 3}, {}, "it has nothing for network.decoder.layers.2"),
        ({}, {"extra.weight": torch.ones(1)}, "no place for extra.weight"),
    ],
)
def test_a_checkpoint_of_another_network_is_refused(options, weights, message, lighthouse, tmp_path):
    found = read_original(lighthouse / "qd_detr/best.ckpt")
    torch.save({"model": found.weights | weights, "opt": found.options | options}, tmp_path / "other.ckpt")
    with pytest.raises(InputError, match=message):
        convert(tmp_path / "other.ckpt")
