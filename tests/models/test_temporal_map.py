"""The 2D temporal map, its loss, the evidence added to it and the vote, against loops and cases worked out on paper."""

import math
from itertools import combinations_with_replacement
from types import SimpleNamespace

import pytest
import torch
from torch.testing import assert_close

from vmr_zoo.components import Proposals
from vmr_zoo.components.alignment import Aligned, evidence
from vmr_zoo.losses.localisation import temporal_map_loss
from vmr_zoo.models.ddcnet import GridRanker, SimilarityRanker
from vmr_zoo.models.drnet import HeadOutput, TemporalMapHead
from vmr_zoo.models.drnet.temporal_map import ScoredSpans, TemporalMap, span_ends, span_sums
from vmr_zoo.postprocessing import Candidates, Voting


def vote(spans, logits, top_k):
    ranked = Voting(top_k)(Candidates(spans, logits, logits), duration=torch.tensor([100.0]))
    return ranked.spans, ranked.scores, ranked.mask


def test_the_map_holds_each_span_of_real_clips_once(make_batch):
    batch = make_batch((4, 1, []), (2, 1, []))
    spans, logits = TemporalMap(12, 8)(batch.video, batch.video_mask, batch.relative(batch.clip_spans))
    for row, clips in enumerate((4, 2)):
        expected = [[a / clips, (b + 1) / clips] for a, b in combinations_with_replacement(range(clips), 2)]
        assert spans[row, logits[row].isfinite()].tolist() == expected


def test_sums_and_evidence_follow_the_maps_order(make_batch):
    batch, cosine = make_batch((7, 1, []), (3, 1, [])), torch.randn(2, 7)
    sums = [cosine[:, a : b + 1].sum(1) for a, b in combinations_with_replacement(range(7), 2)]
    assert_close(span_sums(cosine, *span_ends(7, cosine.device)), torch.stack(sums, dim=1))

    spans, logits = TemporalMap(12, 8)(batch.video, batch.video_mask, batch.relative(batch.clip_spans))
    real, aligned, seen = logits.isfinite(), Aligned(batch.video, batch.text[:, 0]), []
    head, postprocessor = TemporalMapHead(12, 8, 12, 12, 0, False, evidence_weight=1), Voting()
    postprocessor.register_forward_pre_hook(lambda _, arguments: seen.append(arguments[0]))
    head.rank(HeadOutput(cosine, None, ScoredSpans(spans, torch.zeros_like(logits), aligned)), batch, postprocessor)
    assert_close(seen[0].logits[real], evidence(batch, spans, aligned.cosine, level=0)[real])


def test_the_loss_on_paper():
    # The IoUs are 1 and 0.95, so the labels stand as e to 1. The third span is padding, and the second window too.
    spans, logits = torch.tensor([[[0, 1], [0, 0.95], [0, 1]]]), torch.tensor([[0.2, 0.8, 0]]).log()
    loss = temporal_map_loss(spans, logits, torch.tensor([[[0.0, 1], [0, 0]]]), torch.tensor([[True, False]]))
    assert loss.item() == pytest.approx(-(math.e * math.log(0.2) + math.log(0.8)) / (math.e + 1), abs=1e-5)


def test_spans_that_agree_outvote_the_likeliest_and_are_then_spent():
    spans = torch.tensor([[[50.0, 60], [0, 10], [0, 11], [30, 30], [70, 80]]])
    winners, votes, found = vote(spans, torch.tensor([[0.4, 0.3, 0.3, 9, 0]]).log(), top_k=3)
    assert winners[found].tolist() == [[0, 10], [50, 60]]  # Neither the empty span nor the padding stands.
    assert votes[found].tolist() == pytest.approx([0.6, 0.4])


def test_a_part_of_a_hit_gets_a_part_of_the_vote():
    # An IoU of 0.55 is half a hit. The second place gets what the first left of its own vote.
    winners, votes, _ = vote(torch.tensor([[[0.0, 11], [0, 20]]]), torch.tensor([[0.2, 0.8]]).log(), top_k=2)
    assert winners[0].tolist() == [[0, 20], [0, 11]] and votes[0].tolist() == pytest.approx([0.9, 0.1])


def test_the_grid_counts_spans_that_overhang():
    # Of widths 1 to 4, only the last may lie a step outside, which leaves one more of width 3 at each end.
    expected = [(a, a + width) for width in range(1, 5) for a in range(41 - width)] + [(0, 3), (37, 40)]
    assert sorted(map(tuple, (40 * GridRanker(0.1).grid).round().tolist())) == sorted(expected)


def test_self_similarity_lifts_a_clip_that_looks_like_the_best(make_batch):
    batch = make_batch((4, 1, []))
    batch.video[0] = torch.eye(12)[[0, 0, 1, 2]]
    aligned = Aligned(torch.eye(2)[None, [0, 1, 1, 1]], torch.eye(2)[:1])
    output = SimpleNamespace(aligned=aligned, proposals=Proposals(batch.relative(batch.clip_spans), masks=None))
    # Each proposal is one clip, which is a quarter of the video.
    best, twin, *others = (4 * SimilarityRanker(self_similarity=True).scores(output, batch))[0].tolist()
    # The cosine's z-scores are √3 and thrice -1/√3, and the likeness's are 1, 1, -1 and -1.
    low, spread = -(3**-0.5), (2 + 2 * 3**-0.5) ** 0.5  # Their sum is standardised in its turn.
    assert [spread * x for x in (best, twin, *others)] == pytest.approx(
        [3**0.5 + 1, low + 1, low - 1, low - 1], abs=0.01
    )


@pytest.mark.parametrize("exactness", [0, 0.4])
def test_voting_against_a_loop_in_plain_python(exactness):
    spans, logits = (100 * torch.rand(1, 25, 2)).sort().values, torch.randn(1, 25)
    pairs, chances = spans[0].tolist(), logits[0].softmax(0).tolist()

    def hit(a, b):
        shared = max(min(a[1], b[1]) - max(a[0], b[0]), 0)
        above = max(shared / (a[1] - a[0] + b[1] - b[0] - shared) - 0.3, 0)
        return (1 - exactness) * min(above / 0.5, 1) + exactness * above / 0.7

    def satisfied(answers):
        return sum(chance * max(hit(x, voter) for x in answers) for voter, chance in zip(pairs, chances, strict=True))

    ranked = Voting(5, exactness=exactness)(Candidates(spans, logits, logits), duration=torch.tensor([100.0]))
    chosen, before = [], 0
    for span, votes in zip(ranked.spans[0].tolist(), ranked.scores[0].tolist(), strict=True):
        best = max(satisfied([*chosen, x]) for x in pairs)
        chosen.append(span)
        assert (satisfied(chosen), votes) == pytest.approx((best, best - before), abs=1e-5)
        before = best
