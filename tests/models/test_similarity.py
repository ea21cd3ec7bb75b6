import re
from itertools import combinations

import numpy as np
import pytest
import torch

from vmr_zoo import InputError, Similarity
from vmr_zoo.models.similarity.module import best_spans


def with_cosines(cosines):
    return np.stack([cosines, np.sqrt(1 - np.square(cosines))], axis=1), np.array([[1, 0]])


def test_a_case_on_paper():
    # The mean is 0.3 and the best 0.7, so the level is 0.4. The two stretches stand 0.5 and 0.1 above it in all.
    video, text = with_cosines([0.1, 0.7, 0.6, 0.0, 0.0, 0.5, 0.2, 0.3])
    moments = Similarity(2, 2, smoothing=0, nms_threshold=0).retrieve(video, text, duration=16)
    np.testing.assert_allclose(moments[:2], [(2, 6, 0.65), (10, 12, 0.45)], atol=1e-5)


@pytest.mark.parametrize("clips", [1, 9])
def test_a_video_that_never_changes_is_the_answer(clips):
    assert Similarity(2, 2).retrieve(*with_cosines(clips * [0.3]), duration=5) == [(0, 5, pytest.approx(0.3, abs=1e-5))]


@pytest.mark.parametrize("seed", range(5))
def test_stretches_equal_trying_them_all(seed):
    gains = np.random.default_rng(seed).normal(size=12)
    first, last, real = best_spans(torch.tensor(gains)[None], torch.ones(1, 12, dtype=bool), 8)
    free, expected = set(range(12)), []
    while options := [(a, b) for a, b in combinations(range(13), 2) if free >= {*range(a, b)} and gains[a:b].sum() > 0]:
        a, b = max(options, key=lambda x: gains[slice(*x)].sum())
        expected.append((a, b - 1))
        free -= {*range(a, b)}
    assert list(zip(first[real].tolist(), last[real].tolist(), strict=True)) == expected


def test_padding_changes_nothing(make_batch):
    model = Similarity(12, 12)
    alone, padded = model(make_batch((7, 2, []))), model(make_batch((7, 2, []), (20, 5, [])))
    for name in ("spans", "scores"):
        torch.testing.assert_close(getattr(alone, name)[alone.mask], getattr(padded, name)[0, padded.mask[0]])


def test_features_of_two_spaces_are_refused():
    with pytest.raises(InputError, match="from one space"):
        Similarity(512, 128)


def test_the_recipe_scores_with_no_fit_before_it(vmr_zoo, repository, write_jsonl, tmp_path):
    row = {"qid": 1, "vid": "a", "query": "the second axis", "duration": 20, "relevant_windows": [[6, 12]]}
    write_jsonl("test.jsonl", [row])
    for name, axes in {"video/a": [0, 0, 0, 1, 1, 1, 2, 2, 2, 2], "text/qid1": [1]}.items():
        (tmp_path / name).parent.mkdir()
        torch.save(torch.eye(3)[axes], tmp_path / f"{name}.pt")
    result = vmr_zoo("test", "--config", repository / "recipes/similarity.yaml", "--data.root", tmp_path)
    assert re.search(r"test/R1@0\.7 +100", result.out), result.err
