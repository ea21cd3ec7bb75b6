import torch
import torch.nn.functional as F
from torch.testing import assert_close

from vmr_zoo.components.alignment import Aligned, Aligner
from vmr_zoo.components.cues import likeness_cues, neighbour_cues
from vmr_zoo.components.masking import variation


def padded(video):
    return torch.cat([video, torch.randn(3, 5)])[None], torch.arange(len(video) + 3)[None] < len(video)


def test_neighbour_cues_against_a_loop():
    video = torch.randn(11, 5)
    x = video - video.mean(0)

    def at(edge):
        sides = [(x[max(edge - reach, 0) : edge], x[edge : edge + reach]) for reach in (1, 2, 4, 8)]
        return [2 * F.cosine_similarity(before.sum(0), after.sum(0), dim=0) for before, after in sides]

    assert_close(
        neighbour_cues(variation(*padded(video)))[0, :11], torch.tensor([at(n) + at(n + 1) for n in range(11)])
    )


def test_likeness_is_highest_in_the_scene_of_the_clip_that_fits():
    video, fit = torch.eye(5)[[0, 0, 0, 1, 1]], torch.tensor([[0.0, 0, 0, 1, 0, 9, 9, 9]])
    assert_close(likeness_cues(*padded(video), fit)[0, :5], torch.tensor([-2.0, -2, -2, 2, 2])[:, None].expand(5, 2))


def test_two_spaces_side_by_side_average_their_cosines_even_for_blank_features():
    learned, given = (Aligned(torch.randn(3, 6, width), 9 * torch.randn(3, width)) for width in (4, 7))
    aligner = Aligner(7, 0, 4, dropout=0, similarity=True)
    assert_close(aligner.complete(*learned, given).cosine, (learned.cosine + given.cosine) / 2)
    given.clips[0, 2], given.sentence[1] = 0, 0
    joined = aligner.complete(*learned, given)
    assert_close(joined.cosine, F.cosine_similarity(joined.clips, joined.sentence[:, None], dim=-1))
