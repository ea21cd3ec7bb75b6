"""The parts that `ddcnet_plus_small` adds to the learned similarity."""

import math
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from lightning import Callback, Trainer
from torch.testing import assert_close

from vmr_zoo import DDCNet, InputError, create_model
from vmr_zoo.components.alignment import Aligner
from vmr_zoo.data import MomentDataModule
from vmr_zoo.models.ddcnet import GridRanker, SelfTraining, SimilarityRanker
from vmr_zoo.types import Annotation

SHAPES = [(17, 3, []), (1, 9, []), (30, 1, []), (8, 26, [])]
QUIET = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False, "limit_val_batches": 0}


@pytest.fixture
def model():
    model = create_model("ddcnet_plus_small", 12, 12, vocabulary_size=20, word_dim=6, alignment_dim=8)
    model.prepare([Annotation(0, "v", "dog jumps over the", 1)])
    model.self_training.progress.fill_(1)
    return model


def test_a_sample_scores_the_same_alone_and_in_a_padded_batch(model, make_batch):
    together = model.eval()(make_batch(*SHAPES))
    for index, shape in enumerate(SHAPES):
        alone = model(make_batch(shape))
        assert_close(together.scores[index, 0], alone.scores[0, 0])
        if shape[0] > 1:  # With one clip, spans of one length tie.
            assert_close(together.spans[index], alone.spans[0], atol=1e-4, rtol=0)


@pytest.mark.parametrize("channels", [False, True])
def test_channel_dropout_treats_the_clips_of_one_video_alike(channels):
    aligner = Aligner(64, 0, 8, dropout=0.5, similarity=False, channel_dropout=channels)
    videos = torch.randn(64).expand(2, 5, 64)
    first, second = aligner.video(videos)
    assert torch.allclose(first, first[:1], atol=1e-6) == channels and not torch.allclose(first, second, atol=1e-3)
    assert_close(*aligner.eval().video(videos))


def test_t_scores_and_the_length_prior_on_paper(make_batch):
    batch = make_batch((20, 1, []))  # 40 s
    spans, found = torch.tensor([[[0.0, 0.1], [0.5, 0.75], [0.25, 0.75]]]), torch.ones(1, 3)
    t_scores = SimilarityRanker(t_scores=True).weighed(found, spans, batch)[0]
    assert (t_scores / t_scores[2]).tolist() == pytest.approx([0.5 / 0.3, 0.5 / 0.1875**0.5, 1])
    logits = 30 * SimilarityRanker(usual_length=10).weighed(0 * found, spans, batch)[0]
    assert logits.exp().tolist() == pytest.approx([(4 / 10) ** 2, 1, (10 / 20) ** 2])
    assert SimilarityRanker(t_scores=True).weighed(found, torch.tensor([[[0.0, 1]]]), batch).isfinite().all()


@pytest.mark.parametrize("seconds", [4, 10, 40])
def test_a_clear_moment_overrules_the_usual_length(seconds, model):
    text, video = torch.randn(1, 12), torch.randn(1, 12).repeat(80, 1)
    video[20 : 20 + seconds] = text
    model.network.inputs.aligner.video[2].weight.data.zero_()  # The features' own cosine alone decides.
    model.ranker = GridRanker(1.0, self_similarity=True, t_scores=True, usual_length=10)
    start, end, _ = model.retrieve(video, text, 80, "dog jumps")[0]
    assert min(end, 20 + seconds) - max(start, 20) >= 0.5 * (max(end, 20 + seconds) - min(start, 20))


def test_self_training_against_a_loop_over_samples_and_spans(make_batch):
    batch, clips = make_batch((40, 1, []), (20, 1, [])), (40, 20)
    clean, noisy = torch.randn(2, 2, 40)
    ranker, term = GridRanker(0.2, t_scores=True, usual_length=10), SelfTraining(weight=2)
    term.progress.fill_(0.5)

    def chances(curve, scale):
        fortieths = np.repeat((curve - curve.mean()) / curve.std(), 40 // len(curve)) / 40
        logits = []
        for start, end in ranker.grid.tolist():
            width, total = end - start, fortieths[round(40 * start) : round(40 * end)].sum()
            prior = -2 * abs(math.log(2 * len(curve) * width / 10))
            logits.append(scale * total / math.sqrt(width * (1 - width)) + prior)
        return np.exp(logits) / np.exp(logits).sum()

    errors = [
        -chances(clean[n, :count].numpy(), 10) @ np.log(chances(noisy[n, :count].numpy(), 2.5))
        for n, count in enumerate(clips)
    ]
    found = term(SimpleNamespace(aligned=SimpleNamespace(cosine=noisy)), batch, ranker, clean)
    assert found.item() == pytest.approx(2 * 0.5**2 * np.mean(errors), rel=1e-3)


def test_the_teacher_has_no_dropout_and_no_gradient_and_validation_has_no_teacher(model, make_batch):
    batch, calls = make_batch(*SHAPES), []
    model.self_training.register_forward_pre_hook(lambda _, given: calls.append((given[0].aligned.cosine, given[-1])))
    assert "self_training" in model.losses(batch) and model.network.inputs.aligner.training
    ((noisy, clean),) = calls
    assert_close(clean, 2 * model.eval()(batch).saliency - 1)
    assert not clean.requires_grad and not torch.allclose(noisy, clean, atol=1e-3)
    assert "self_training" not in model.losses(batch)


@pytest.mark.parametrize("bf16", [False, True])
def test_self_training_alone_gives_every_parameter_a_finite_gradient(bf16, model, make_batch):
    with torch.autocast("cpu", torch.bfloat16, enabled=bf16):
        term = model.losses(make_batch(*SHAPES))["self_training"]
    term.backward()
    assert term.dtype == torch.float32
    assert all(x.grad.isfinite().all() and x.grad.any() for x in model.parameters())


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "limits", [{"max_epochs": 2}, {"max_steps": 4}, {"max_epochs": 9, "max_steps": 4}, {"max_epochs": -1}], ids=str
)
def test_self_training_follows_the_run_to_its_nearest_limit(limits, data_folder):
    data, seen = MomentDataModule(data_folder, batch_size=2), []

    class Record(Callback):
        def on_train_batch_end(self, trainer, module, *_):
            seen.append(module.self_training.progress.item())

    trainer = Trainer(accelerator="cpu", limit_train_batches=2, callbacks=Record(), **limits, **QUIET)
    model = create_model("ddcnet_plus_small", data.video_dim, data.text_dim, schedule="constant")
    if limits == {"max_epochs": -1}:
        with pytest.raises(InputError, match="needs max_epochs or max_steps"):
            trainer.fit(model, data)
    else:
        trainer.fit(model, data)
        assert seen == [0, 0.25, 0.5, 0.75]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"self_training": SelfTraining}, "answers of GridRanker"),
        ({"ranker": {"class_path": GridRanker, "usual_length": 0}}, "usual_length must be positive"),
        ({"loss": {"diversity_width": 10}}, "diversity_width is a fraction of the video"),
    ],
)
def test_a_bad_setting_is_named(options, message):
    with pytest.raises(InputError, match=message):
        DDCNet(12, hidden_dim=16, layers=1, vocabulary_size=20, **options)
