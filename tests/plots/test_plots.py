from xml.etree import ElementTree

import matplotlib
import pytest
import torch
from matplotlib.figure import Figure
from torch.testing import assert_close

from vmr_zoo import DDCNet, DRNet, InputError
from vmr_zoo.components.attention import MultiHeadAttention
from vmr_zoo.plots import plot_attention, plot_clip_scores, plot_masks, plot_timeline
from vmr_zoo.types import Annotation

QUERY = r"pays $5 for \half, <b> & $6 at 9%"
RECORD = Annotation(0, "v", QUERY, 18, ((2, 6),))
VIDEO = torch.randn(9, 12, generator=torch.Generator().manual_seed(0))


def explained(cls, **options):
    model = cls(12, hidden_dim=16, **options)
    model.prepare([RECORD])
    explanation = model.explain(VIDEO, QUERY, 18)
    assert explanation.moments == model.retrieve(VIDEO, QUERY, 18) and model.training
    return explanation


@pytest.mark.parametrize(
    "draw",
    [
        lambda **x: plot_timeline(RECORD, explained(DRNet).moments, **x),
        lambda **x: plot_clip_scores(RECORD, explained(DRNet), **x),
        lambda **x: plot_masks(RECORD, explained(DDCNet), **x),
        lambda **x: plot_attention(RECORD, explained(DDCNet), **x),
    ],
    ids=["timeline", "clip scores", "masks", "attention"],
)
def test_the_query_shows_as_typed_and_given_axes_are_used(draw, tmp_path):
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        draw().savefig(tmp_path / "picture.svg")
    assert f'"{QUERY}" in v' in ElementTree.parse(tmp_path / "picture.svg").getroot().itertext()
    figure = Figure()
    ours, other = figure.subplots(2)
    assert draw(ax=ours) is figure and ours.has_data() and not other.has_data() and not figure.legends


def test_the_shaded_clips_are_those_below_the_threshold():
    threshold = explained(DRNet).denoiser.median().item()
    torch.manual_seed(0)
    scores = explained(DRNet, noise_threshold=threshold)
    true, *masked = plot_clip_scores(RECORD, scores).axes[0].patches
    assert (true.get_x(), true.get_width()) == (2, 4)
    assert [x.get_x() for x in masked] == [2 * n for n, x in enumerate(scores.denoiser) if x <= threshold]
    assert len(masked) == 5
    with pytest.raises(InputError, match="no denoiser"):
        explained(DRNet, denoiser_layers=0)


def test_each_mask_belongs_to_its_moment_and_guesses_are_known_words():
    found = explained(DDCNet, max_width=0.3)
    peaks = found.clip_spans.mean(-1)[found.masks.argmax(1)]
    assert all(abs((start + end) / 2 - peak) <= 1 for (start, end, _), peak in zip(found.moments, peaks, strict=True))
    assert found.words == ["pays", "5", "for", "half", "b", "6", "at", "9"] and sum(found.hidden) == 2
    assert {word for guess in found.guesses for word in guess} <= set(found.words)
    assert_close(found.attention.sum(1), torch.ones(8))


def test_the_attention_shown_is_the_attention_used():
    attention, x, source, keys = MultiHeadAttention(4, 1), torch.randn(1, 3, 4), torch.randn(1, 5, 4), torch.randn(1, 5)
    used = attention.output(attention.weights(x, keys, source) @ attention.value(source))
    assert_close(x + used, attention(x, keys, source))
