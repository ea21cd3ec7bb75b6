import numpy as np
import pytest
import torch

from vmr_zoo import DDCNet, DRNet, Moment, Similarity, load
from vmr_zoo.data import read_annotations
from vmr_zoo.postprocessing import Chunking
from vmr_zoo.types import Annotation


@pytest.mark.parametrize("length", [1, 4, 9])
def test_a_moment_anywhere_comes_back_whole_and_first(length):
    def find(clips, duration):
        assert duration <= 40
        (marked,) = clips.nonzero(as_tuple=True)
        # The worst case: a piece scores higher than the whole.
        return [Moment(2.0 * marked[0].item(), 2.0 * marked[-1].item() + 2, 1 / len(marked))] if len(marked) else []

    for first in range(68 - length):
        video = (torch.arange(67) >= first) & (torch.arange(67) < first + length)
        assert Chunking(40)(find, video, 134, 2)[0][:2] == (2 * first, 2 * (first + length))


def test_one_pass_over_a_video_longer_than_those_of_training_warns(recwarn):
    model, untrained, text = DRNet(3, 3, 8, denoiser_layers=0, decoder_layers=1), Similarity(3, 3), torch.randn(2, 3)
    model.longest_video = untrained.longest_video = 10
    model.retrieve(torch.randn(6, 3), text, 12)
    model.retrieve(torch.randn(50, 3), text, 100, long_videos="windows")
    untrained.retrieve(torch.randn(50, 3), text, 100)
    assert not [x for x in recwarn if "long_videos" in str(x.message)]
    for clips in (7, 50):
        with pytest.warns(UserWarning, match=r'\(10 s\).*long_videos="windows"') as caught:
            assert model.retrieve(torch.randn(clips, 3), text, 2 * clips)
        assert caught[0].filename == __file__


def test_ddcnets_best_score_compares_between_videos():
    model = DDCNet(3, 3, 8, layers=1, similarity_input=True, rank_by="similarity")
    model.prepare([Annotation(0, "v", "scene", 8)])
    # So the features' own cosine alone differs between clips.
    torch.nn.init.zeros_(model.network.inputs.aligner.video[-1].weight)

    def best_score(cosines):
        video = [[x, (1 - x * x) ** 0.5, 0] for x in cosines]
        return model.retrieve(video, [[1, 0, 0]], 8, "scene")[0].score

    # The video's own level hides a shift of all its cosines, which make up half of the similarity.
    cosines = np.array([0, 0, 0.1, 0.3, 0.3, 0.1, 0, 0])
    assert best_score(cosines + 0.6) - best_score(cosines) == pytest.approx(0.3, abs=0.03)


@pytest.mark.slow
def test_drnet_finds_a_moment_near_the_end_of_two_hours(vmr_zoo, tmp_path):
    vmr_zoo("demo", "--out=.")
    model, data = load("version_0/runs/version_0/best.ckpt"), tmp_path / "version_0/data"
    target, *others = read_annotations(data / "test.jsonl")

    def scene(record):
        return np.load(data / f"video/{record.vid}.npz")["features"][slice(*(int(x / 2) for x in record.windows[0]))]

    unlike = [scene(x) for x in others if x.query != target.query]
    filler = np.concatenate([unlike[n] for n in np.random.default_rng(0).integers(len(unlike), size=1000)])
    video = np.concatenate([filler[:3570], scene(target), filler[3570:]])[:3600]
    text = np.load(data / f"text/qid{target.qid}.npz")["last_hidden_state"]
    start, end, _ = model.retrieve(video, text, 7200, long_videos="windows")[0]
    true_end = 7140 + 2 * len(scene(target))
    assert (min(end, true_end) - max(start, 7140)) / (max(end, true_end) - min(start, 7140)) >= 0.5
