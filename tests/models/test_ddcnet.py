from types import SimpleNamespace

import pytest
import torch
from torch.testing import assert_close

from vmr_zoo import DDCNet, InputError
from vmr_zoo.components.alignment import evidence
from vmr_zoo.components.gaussian import SIGMAS, Proposals, gaussian_masks
from vmr_zoo.data.samples import NO_FEATURES, Preprocessing, collate
from vmr_zoo.models.ddcnet import DDCNetLoss
from vmr_zoo.types import Annotation

SHAPES = [(17, 3, []), (1, 9, []), (30, 1, []), (8, 26, [])]
ADDITIONS = {"alignment_weight": 1, "guidance_weight": 1, "similarity_input": True, "rank_by": "similarity"}
PLUS = {**ADDITIONS, "alignment_dim": 24, "alignment_window": 0.1, "kinship": True, "voting": True}
VARIANTS = {
    "paper": {},
    "K = 1": {"proposals": 1, "diversity_weight": 0},
    "text features": {"text_dim": 12},
    "CIO": {"layer": "vmr_zoo.components.CIO"},
    "DRNet's inter loss": {"inter_loss": "vmr_zoo.losses.InterVideoContrastiveLoss"},
    "additions": {"text_dim": 12, **ADDITIONS},
    "plus": {"text_dim": 12, **PLUS},
    "no generator": {"text_dim": 12, **PLUS, "guidance_weight": 0, "generator": None, "reconstructor": None},
}
each_variant = pytest.mark.parametrize("options", VARIANTS.values(), ids=VARIANTS)


def small(**options):
    model = DDCNet(12, **{"hidden_dim": 16, "layers": 2, "vocabulary_size": 20, "word_dim": 6} | options)
    model.prepare([Annotation(0, "v", "dog jumps over the", 1)])
    return model


@each_variant
def test_a_sample_scores_the_same_alone_and_in_a_padded_batch(options, make_batch):
    model = small(**options).eval()
    together = model(make_batch(*SHAPES))
    for index, shape in enumerate(SHAPES):
        alone = model(make_batch(shape))
        assert_close(together.scores[index], alone.scores[0])
        assert_close(together.saliency[index, : shape[0]], alone.saliency[0])
        if shape[0] > 1:  # With one clip all masks are equal, and rounding orders them.
            assert_close(together.spans[index], alone.spans[0], atol=1e-4, rtol=0)


@each_variant
def test_every_parameter_gets_a_gradient(options, make_batch):
    model = small(**options)
    sum(model.losses(make_batch(*SHAPES)).values()).backward()
    assert [name for name, x in model.named_parameters() if x.grad is None or not x.grad.any()] == []


@each_variant
@pytest.mark.parametrize("bf16", [False, True])
@pytest.mark.parametrize("shapes", [SHAPES, [(1, 1, [])], [(9, 1, [])]], ids=["batch", "one clip", "one word"])
def test_losses_are_finite_and_in_float32(shapes, bf16, options, make_batch):
    model, batch = small(**options), make_batch(*shapes)
    with torch.autocast("cpu", torch.bfloat16, enabled=bf16):
        terms, prediction = model.losses(batch), model(batch)
    sum(terms.values()).backward()
    assert all(x.dtype == torch.float32 and x.isfinite().all() for x in (*terms.values(), prediction.spans))
    assert all(x.grad.isfinite().all() for x in model.parameters())


def test_the_terms_are_equations_8_and_9_of_the_best_proposal(make_batch):
    model, batch = small().eval(), make_batch((17, 6, []))
    output = model.outputs(batch)
    masks = output.proposals.masks[0]

    def error(mask):
        return output.errors(mask[None, None]).item()

    best = min(masks, key=error)
    positive, easy, hard = error(best), error(1 - best), error(torch.ones(17))
    terms = model.losses(batch)
    assert terms["reconstruction"].item() == pytest.approx(positive + hard)
    intra = max(positive + 0.1 - easy, 0) + max(positive + 0.15 - hard, 0)
    assert terms["intra"].item() == pytest.approx(intra, abs=1e-5)
    assert model(batch).scores[0, 0].log().item() == pytest.approx(-positive)


@pytest.mark.parametrize("name", ["reconstruction", "intra", "inter", "denoise", "diversity"])
def test_table_3_removes_one_term_and_leaves_the_others(name, make_batch):
    full, ablated, batch = small().eval(), small(**{f"{name}_weight": 0}).eval(), make_batch(*SHAPES)
    ablated.load_state_dict(full.state_dict())
    expected = full.losses(batch)
    assert expected.pop(name) > 0
    assert_close(ablated.losses(batch), expected)


def test_a_model_with_no_term_left_is_refused(make_batch):
    weights = {f"{name}_weight": 0 for name in ("reconstruction", "intra", "inter", "denoise", "diversity")}
    model = small(**weights)
    with pytest.raises(InputError, match="At least one loss needs a weight"):
        model.validation_step(make_batch(*SHAPES), 0)  # A trainer's sanity check comes before its first step.


def test_table_4_splits_the_inter_video_loss_in_two(make_batch):
    models, batch = [small(), small(inter_positive=False), small(inter_negative=False)], make_batch(*SHAPES)
    for model in models:
        model.eval().load_state_dict(models[0].state_dict())
    whole, push, pull = (model.losses(batch)["inter"] for model in models)
    assert push > 0 and pull > 0
    assert_close(whole, push + pull)


@pytest.mark.parametrize(("settings", "shortest"), [({}, (0.27, 0.45)), ({"diversity_width": None}, (0.05, 0.2))])
def test_eq_3_keeps_five_proposals_wide_and_within_the_video(settings, shortest, make_batch):
    loss, batch = DDCNetLoss(intra_weight=0, inter_weight=0, **settings), make_batch((30, 1, []))
    times = batch.relative(batch.clip_spans).mean(-1)
    logits = torch.stack([torch.linspace(-2, 2, 5), torch.zeros(5)])[:, None].requires_grad_()
    optimizer = torch.optim.Adam([logits], 0.1)
    for _ in range(100):
        centres, widths = logits[0].sigmoid(), 0.1 + 0.35 * logits[1].sigmoid()
        output = SimpleNamespace(
            proposals=Proposals(None, gaussian_masks(centres, widths, times, batch.video_mask, SIGMAS))
        )
        optimizer.zero_grad()
        loss.generator_terms(output, batch)["diversity"].backward()
        optimizer.step()
    inside = (centres + widths / 2).clamp(max=1) - (centres - widths / 2).clamp(min=0)
    assert shortest[0] < inside.min() < shortest[1]


def test_evidence_on_paper(make_batch):
    # The z-scores are 1, 1, -1, -1, and a clip is a quarter of the video.
    spans, cosine = torch.tensor([[[0, 0.5], [0.375, 1]]]), torch.tensor([[3.0, 3, -3, -3]])
    found = evidence(make_batch((4, 1, [])), spans, cosine, level=0.2)
    assert found[0].tolist() == pytest.approx([0.5 * 0.8, 0.125 * 0.8 - 0.5 * 1.2], abs=1e-3)


@pytest.mark.parametrize("options", [ADDITIONS, PLUS], ids=["additions", "plus"])
def test_no_tensor_is_made_on_the_cpu_when_the_model_is_elsewhere(options, make_batch, monkeypatch):
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: torch.enable_grad())  # It refuses the meta device.
    model, batch = small(text_dim=12, **options).to("meta"), make_batch(*SHAPES).to("meta")
    assert {x.device.type for x in (model(batch).spans, *model.losses(batch).values())} == {"meta"}


@pytest.mark.parametrize("sentence", ["The dog jumps.", "zebra dog", "¿斑马? dog", "over " * 500])
@pytest.mark.parametrize(("clips", "duration"), [(1, 0.7), (40, 31.3)])
def test_retrieve_takes_any_sentence_and_always_gives_the_same_ranked_moments(sentence, clips, duration):
    model, video = small(), torch.randn(clips, 12)
    moments = model.retrieve(video, sentence, duration)
    assert len(moments) == 5 and all(0 <= start < end <= duration for start, end, _ in moments)
    assert moments == sorted(moments, key=lambda moment: -moment.score) == model.retrieve(video, sentence, duration)


def test_a_sentence_with_no_known_word_is_refused():
    with pytest.raises(InputError, match='knows no word of "zebra"'):
        small().retrieve(torch.randn(9, 12), "zebra", 18)
    with pytest.raises(InputError, match="knows no word"):  # Its only known word comes after those that are read.
        small().retrieve(torch.randn(9, 12), "zebra " * 20 + "dog", 18)
    with pytest.raises(InputError, match="never read the words without"):
        small(text_dim=12, words_only_rate=0).retrieve(torch.randn(9, 12), "dog jumps", 18)
    assert small(text_dim=12).retrieve(torch.randn(9, 12), torch.randn(2, 12), 18, "zebra")


def test_text_features_are_used_when_given_and_missed_aloud_when_not():
    model, video, features = small(text_dim=12), torch.randn(9, 12), torch.randn(2, 12)
    with pytest.warns(UserWarning, match="trained with text features") as caught:
        bare = model.retrieve(video, "dog jumps", 18)
    assert caught[0].filename == __file__
    assert bare != model.retrieve(video, features, 18, "dog jumps")
    with pytest.raises(InputError, match="Give the sentence as a string"):
        model.retrieve(video, features, 18)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"proposals": 0}, "proposals must be positive"),
        ({"max_width": 45}, "fraction of the video"),
        ({"heads": 5}, "multiple of the 5 heads"),
        ({"rank_by": "vote"}, "not 'vote'"),
        ({"voting": True}, "needs rank_by=similarity"),
        ({"alignment_weight": 1, "alignment_window": 10}, "fraction of the video"),
        ({"alignment_window": 0.2}, "no alignment to take those settings. Give alignment_weight"),
        ({"guidance": {"level": 1}}, "no guidance to take"),
        ({"alignment_dim": 0}, "alignment_dim must be positive"),
        ({"generator": "torch.nn.Linear"}, "Cannot build Linear.*in_features"),
    ],
)
def test_a_bad_setting_is_named(options, message):
    with pytest.raises(InputError, match=message):
        small(**options)


def test_a_sentence_of_unknown_words_does_not_score_highest(make_batch):
    model = DDCNet(12, hidden_dim=16, layers=1)
    model.prepare(make_batch((5, 5, [])).annotations)
    video = torch.randn(9, 12)
    samples = [Preprocessing()(Annotation(0, "v", x, 18), video, NO_FEATURES) for x in ("zzz qqq", "dog qqq")]
    unknown, known = model.eval()(collate(samples)).scores[:, 0]
    assert unknown == 0 < known


def test_a_vote_finds_the_clips_that_fit_and_explains_its_own_spans():
    text, video = torch.randn(1, 12), torch.randn(1, 12).repeat(20, 1)
    video[5:11] = text
    found = small(text_dim=12, **PLUS).explain(video, text, 40, "dog jumps")
    assert found.moments[0][:2] == pytest.approx((10, 22), abs=2)
    peaks = found.clip_spans.mean(-1)[found.masks.argmax(1)]
    assert peaks.tolist() == pytest.approx([(start + end) / 2 for start, end, _ in found.moments], abs=1.001)
