import pytest
import torch

from vmr_zoo import create_model, models
from vmr_zoo.data.samples import Preprocessing
from vmr_zoo.types import Annotation

CIO = {"class_path": "vmr_zoo.components.CIO", "init_args": {"state_dim": 4, "expand": 1}}
WORDS = {"vocabulary_size": 6, "word_dim": 4}
DRNET = {"denoiser_layers": 1, "feedback_layers": 1, "decoder_layers": 1, "kernels": 8, "layer": CIO, "top_k": 3}
DRNET_PLUS = {"neighbour_input": True, "span_map_weight": 1, "alignment_dim": 8, "voting": True, "decoder_layers": 0}
DDCNET = {"layers": 1, "proposals": 3, "max_words": 9, **WORDS}
DDCNET_PLUS = {"alignment_weight": 1, "guidance_weight": 1, "rank_by": "similarity", "kinship": True, "voting": True}
NO_GENERATOR = {"generator": None, "reconstructor": None, "guidance_weight": 0}
DETR = {"encoder_layers": 1, "decoder_layers": 1, "feedforward_dim": 8, "queries": 3}
CG_DETR = {"cross_layers": 1, "dummy_layers": 1, "dummies": 3}
MASK = {"class_path": "vmr_zoo.models.NoiseMask", "init_args": {"denoiser_layers": 1, "kernels": 8, "layer": CIO}}
POOLING = {"class_path": "vmr_zoo.components.GaussianMaskGenerator", "init_args": {"pointing": False}}
TRANSFORMER = {"layer": "vmr_zoo.components.TransformerLayer"}
SHARED = {"similarity_input": True}

# Each case is a model at its smallest, and how its features are prepared. Between them they take every branch.
CASES = {
    "DRNet": (
        lambda: models.DRNet(12, 12, 16, centre_video=True, **SHARED, **DRNET),
        Preprocessing((4, 8), clip_seconds=2, max_clips=40),
    ),
    "DRNet-plus": (lambda: models.DRNet(12, 12, 16, **SHARED, **DRNET | DRNET_PLUS), Preprocessing(max_clips=40)),
    "DRNet-transformer": (
        lambda: models.DRNet(12, 0, 16, round_to=1, **WORDS, **DRNET | TRANSFORMER),
        Preprocessing(),
    ),
    "DRNetCLIP": (
        lambda: models.DRNetCLIP(12, 12, 16, sentence_dim=8, kernels=8, layer=CIO, feature_input=True, top_k=3),
        Preprocessing((4, 8), shared_stream=1, pooled_sentence=True),
    ),
    "DDCNet": (lambda: models.DDCNet(12, 0, 16, generator=POOLING, **DDCNET), Preprocessing(clip_seconds=1 / 3)),
    "DDCNet-plus": (
        lambda: models.DDCNet(12, 12, 16, layer=CIO, **SHARED, **DDCNET, **DDCNET_PLUS),
        Preprocessing(),
    ),
    "DDCNet-grid": (
        lambda: models.DDCNet(12, 12, 16, **WORDS, **DDCNET_PLUS | NO_GENERATOR),
        Preprocessing(),
    ),
    "DDCNet-recipe": (lambda: create_model("ddcnet_plus_small", 12, 12, alignment_dim=8, **WORDS), Preprocessing()),
    "CPL": (lambda: models.CPL(12, 0, 16, layers=2, frames=24, max_words=9, **WORDS), Preprocessing(max_clips=40)),
    "CPL-converted": (
        lambda: models.CPL(12, 0, 16, layers=1, frames=24, postprocessor="vmr_zoo.models.cpl.Consensus", **WORDS),
        Preprocessing(scale_video=False),
    ),
    "UniVTG": (
        lambda: models.UniVTG(12, 12, 16, layers=1, network="vmr_zoo.models.univtg.PublishedNetwork", top_k=3),
        Preprocessing((4, 8), clip_seconds=2, scale_text=False, clip_limit=20),
    ),
    "VMS-denoised": (
        lambda: models.VMS(12, 0, 16, layers=1, layer=CIO, denoiser=MASK, top_k=3, **WORDS),
        Preprocessing(clip_limit=20, max_clips=20),
    ),
    "MomentDETR": (lambda: models.MomentDETR(12, 0, 16, max_words=9, **WORDS, **DETR), Preprocessing()),
    "QDDETR": (
        lambda: models.QDDETR(12, 12, 16, centre_video=True, max_words=9, **SHARED, **DETR | {"decoder_layers": 2}),
        Preprocessing(shared_stream=0),
    ),
    "TRDETR": (lambda: models.TRDETR(12, 12, 16, **DETR), Preprocessing(clip_seconds=2, clip_limit=20)),
    "CGDETR": (lambda: models.CGDETR(12, 12, 16, **DETR, **CG_DETR), Preprocessing()),
    "Similarity": (lambda: models.Similarity(12, 12, top_k=3), Preprocessing(clip_seconds=2)),
    "SimilarityPlus": (lambda: models.SimilarityPlus(12, 12, top_k=3), Preprocessing(clip_seconds=2)),
    "QueryOnly": (lambda: models.QueryOnly(steps=8, top_k=3, hidden_dim=8, vocabulary_size=6), Preprocessing()),
    "FixedSpan": (lambda: models.FixedSpan(steps=8, top_k=3), Preprocessing()),
}


def build(name):
    """Its weights are shaken, since some start at 0, and would hide what lies before them."""
    make, preprocessing = CASES[name]
    model = make()
    model.preprocessing = preprocessing
    records = [Annotation(0, "a", "dog jumps over the gate", 8, ((0, 2),)), Annotation(1, "b", "dog", 8, ((3, 7),))]
    model.prepare(records)
    with torch.no_grad():
        for weight in model.parameters():
            weight += 0.1 * torch.randn_like(weight)
    return model.eval()


@pytest.fixture(params=CASES)
def any_model(request):
    return build(request.param)


@pytest.fixture
def model_named():
    return build


@pytest.fixture
def case_names():
    return [*CASES]


@pytest.fixture(params=[name for name in CASES if getattr(models, name.partition("-")[0]).needs_checkpoint])
def trainable_model(request):
    return build(request.param)
