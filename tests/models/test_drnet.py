import pytest
import torch
from torch.testing import assert_close

from vmr_zoo import DRNet, InputError
from vmr_zoo.components import Mamba
from vmr_zoo.postprocessing.answers import answers

SHAPES = [(17, 3, [(4, 12), (20, 30)]), (1, 9, [(0, 2)]), (30, 1, [(7.2, 7.9)]), (8, 6, [(0, 16)])]
PLUS = {"neighbour_input": True, "span_map_weight": 3, "alignment_dim": 8, "voting": True}
VARIANTS = {
    "full": {},
    "A1": {"denoiser_layers": 0},
    "A2": {"feedback_layers": 0},
    "A3": {"decoder_layers": 0},
    "A4": {"feedback_layers": 0, "decoder_layers": 0},
    "A5": {"layer": "vmr_zoo.components.TransformerLayer"},
    "B1": {"cross_attention": False},
    "B2": {"dynamic_kernels": False},
    "B3": {"global_tokens": 0},
    "Table 5": {"denoiser_layers": 2, "feedback_layers": 4, "decoder_layers": 2},
    "additions": {"centre_video": True, "similarity_input": True, "round_to": 2, "global_tokens": 3},
    "temporal map": {"span_map_weight": 1, "neighbour_input": True, "round_to": 4},
    "plus": {"similarity_input": True, **PLUS},
}
each_variant = pytest.mark.parametrize("options", VARIANTS.values(), ids=VARIANTS)


def small(**options):
    return DRNet(12, 12, hidden_dim=16, kernels=8, **options)


@each_variant
def test_a_sample_scores_the_same_alone_and_in_a_padded_batch(options, make_batch):
    model = small(**options).eval()
    together = model(make_batch(*SHAPES))
    for index, shape in enumerate(SHAPES):
        alone, clips = model(make_batch(shape)), shape[0]
        found = alone.mask[0]
        assert torch.equal(together.mask[index], found)
        assert_close(together.spans[index, found], alone.spans[0, found], atol=1e-4, rtol=0)
        assert_close(together.scores[index, found], alone.scores[0, found])
        assert_close(together.saliency[index, :clips], alone.saliency[0])


@each_variant
def test_losses_are_the_mean_of_each_sample_alone(options, make_batch):
    model = small(**options, inter_weight=0).eval()  # Eq. 15 is about batch-mates.
    alone = [model.losses(make_batch(shape)) for shape in SHAPES]
    together = model.losses(make_batch(*SHAPES))
    together.pop("alignment", None)  # It holds an eq. 15 of its own.
    for name, term in together.items():
        assert_close(term, sum(terms[name] for terms in alone) / len(SHAPES), atol=1e-5, rtol=1e-4, msg=name)


@each_variant
def test_every_parameter_gets_a_gradient(options, make_batch):
    model = small(**options)
    sum(model.losses(make_batch(*SHAPES)).values()).backward()
    idle = [name for name, x in model.named_parameters() if x.grad is None or not x.grad.any()]
    assert idle == []
    assert all(x.grad.isfinite().all() for x in model.parameters())


def test_each_ablation_is_another_network():
    sizes = {sum(x.numel() for x in small(**options).parameters()) for options in VARIANTS.values()}
    assert len(sizes) == len(VARIANTS)


def test_without_a_threshold_the_denoiser_is_one_that_keeps_every_clip(make_batch):
    masked, unmasked, batch = small().eval(), small(noise_threshold=None).eval(), make_batch(*SHAPES)
    torch.nn.init.constant_(masked.network.denoiser.score.bias, -50)
    unmasked.load_state_dict(masked.state_dict())
    assert masked(batch).kept.sum(1).tolist() == [1] * 4 and torch.equal(unmasked(batch).kept, batch.video_mask)

    torch.nn.init.constant_(masked.network.denoiser.score.bias, 50)
    assert_close(unmasked(batch).spans, masked(batch).spans)


def test_the_defaults_are_the_papers():
    with torch.device("meta"):
        model = DRNet(video_dim=2816, text_dim=512)
    blocks = [module for module in model.modules() if isinstance(module, Mamba)]
    assert sum(block.directions for block in blocks) == 18
    assert round(sum(x.numel() for block in blocks for x in block.parameters()) / 1e6) == 120


def test_each_term_has_the_papers_weight(make_batch):
    weights = {"text": 2, "global_l1": 5, "global_iou": 1, "boundary_l1": 10, "boundary_iou": 1}
    weights |= {"foreground": 10, "intra": 2, "inter": 2, "mask": 10}
    model, unweighted = small().eval(), small(**{f"{name}_weight": 1 for name in weights}).eval()
    unweighted.load_state_dict(model.state_dict())
    batch = make_batch(*SHAPES)
    assert_close(model.losses(batch), {name: weights[name] * x for name, x in unweighted.losses(batch).items()})


@pytest.mark.parametrize("shapes", [SHAPES, SHAPES[1:2]], ids=["batch", "one clip"])
@pytest.mark.parametrize("options", [{}, PLUS], ids=["paper", "plus"])
def test_under_bf16_losses_and_spans_stay_in_float32(options, shapes, make_batch):
    model, batch = small(similarity_input=True, **options), make_batch(*shapes)
    with torch.autocast("cpu", torch.bfloat16):
        terms, prediction = model.losses(batch), model(batch)
    sum(terms.values()).backward()
    assert {x.dtype for x in (*terms.values(), prediction.spans, prediction.scores)} == {torch.float32}
    assert all(x.grad.isfinite().all() for x in model.parameters())


def test_no_tensor_is_made_on_the_cpu_when_the_model_is_elsewhere(make_batch):
    model, batch = small(similarity_input=True, round_to=2).to("meta"), make_batch(*SHAPES[:2]).to("meta")
    assert model(batch).spans.device.type == "meta"


def test_predictions_ignore_the_labels(make_batch):
    model = small().eval()
    assert torch.equal(model(make_batch((9, 3, [(2, 8)]))).spans, model(make_batch((9, 3, []))).spans)


@pytest.mark.parametrize(("clips", "duration"), [(1, 0.7), (40, 31.3), (3000, 7200)])
@pytest.mark.parametrize("round_to", [None, 2])
def test_retrieve_gives_ranked_moments_within_the_video(clips, duration, round_to):
    model, video, text = small(round_to=round_to), torch.randn(clips, 12), torch.randn(4, 12)
    moments = model.retrieve(video, text, duration)
    assert 1 <= len(moments) <= 10
    assert all(0 <= start < end <= duration for start, end, _ in moments)
    assert moments == sorted(moments, key=lambda moment: -moment.score)
    assert moments == model.retrieve(video.double().numpy(), text.tolist(), duration=duration)
    assert model.training


@pytest.mark.parametrize(
    ("video", "duration", "message"),
    [
        (torch.ones(12, 5), 10, "width 12 .* but got 5 and 12"),
        (torch.ones(2, 5, 12), 10, r"shape \(2, 5, 12\)"),
        (torch.ones(0, 12), 10, "non-empty"),
        (torch.full((5, 12), torch.nan), 10, "NaN"),
        (torch.ones(5, 12), 0, "duration must be positive"),
    ],
)
def test_retrieve_names_bad_input(video, duration, message):
    with pytest.raises(InputError, match=message):
        small().retrieve(video, torch.ones(2, 12), duration)


@pytest.mark.parametrize(
    ("options", "head"), [({}, "head.boundaries"), ({"span_map_weight": 1}, "head.map.clips"), (PLUS, "head.map.clips")]
)
def test_a_diverged_model_says_so(options, head, make_batch):
    model, batch = small(**options), make_batch(*SHAPES)
    torch.nn.init.constant_(model.network.get_submodule(head).last.bias, torch.nan)
    with pytest.raises(InputError, match="diverged"):
        answers(batch, model(batch))


def test_saliency_is_given_for_each_two_seconds(make_batch):
    batch = make_batch((6, 2, []))
    batch.clip_spans *= 2  # Clips of 4 s, of which the video's 12 s fill three.
    prediction = small().eval()(batch)
    assert answers(batch, prediction)[0].saliency == prediction.saliency[0, [0, 0, 1, 1, 2, 2]].tolist()


@pytest.mark.parametrize(("clips", "duration"), [(1, 0.7), (2, 3), (40, 31.3)])
@pytest.mark.parametrize("round_to", [None, 2])
@pytest.mark.parametrize("options", [{"voting": True}, PLUS], ids=["dense", "plus"])
def test_a_vote_gives_distinct_ranked_moments_within_the_video(options, clips, duration, round_to):
    moments = small(round_to=round_to, **options).retrieve(torch.randn(clips, 12), torch.randn(4, 12), duration)
    assert 1 <= len(moments) == len({moment[:2] for moment in moments}) <= 10
    assert all(0 <= start < end <= duration and 0 < score <= 1 for start, end, score in moments)
    assert moments == sorted(moments, key=lambda moment: -moment.score)


def test_the_aligned_cosine_draws_the_answer_to_the_clips_that_fit():
    text, video = torch.randn(1, 12), torch.randn(1, 12).repeat(20, 1)
    video[5:9] = text
    model = small(similarity_input=True, evidence_weight=1000, **PLUS)
    assert model.retrieve(video, text, 40)[0][:2] == (10, 18)


def test_what_a_temporal_map_cannot_do_is_named():
    with pytest.raises(InputError, match="needs a 2D temporal map"):
        small(alignment_dim=8)
    with pytest.raises(InputError, match=r"up to 1024 clips, not 1025.*max_clips"):
        small(**PLUS).retrieve(torch.randn(1025, 12), torch.randn(4, 12), 60)
