"""Guessing the hidden words of a sentence: which to hide, and how wrong the guesses are."""

import math

import torch
from torch import Tensor

from vmr_zoo.components.masking import sample_means
from vmr_zoo.components.words import UNKNOWN, Words

_GOLDEN_RATIO = (1 + math.sqrt(5)) / 2


def hidden_words(words: Words, at_random: bool, content_odds: float = 2.0) -> Tensor:
    """(batch, words), True for a third of each sentence's words, and at least one.

    At random, a content word is `content_odds` times as likely to be drawn as a function word. Otherwise content
    words come first, spread over the sentence in an order that depends on their positions alone.
    """
    content = words.is_content
    if at_random:
        # The earliest of exponential clocks are a weighted draw without replacement.
        turn = torch.empty_like(content, dtype=torch.float32).exponential_() / torch.where(content, content_odds, 1)
    else:
        turn = (torch.arange(1, content.shape[1] + 1, device=content.device) * _GOLDEN_RATIO).frac() + ~content
    rank = turn.masked_fill(~words.mask, torch.inf).argsort(1).argsort(1)
    return rank < (words.mask.sum(1, keepdim=True) // 3).clamp(min=1)


def word_errors(logits: Tensor, ids: Tensor, smoothing: float = 0.0) -> Tensor:
    """(batch, n): the mean cross-entropy of a sentence's words, in each of n attempts. Unknown words are not asked for.

    Args:
        logits: (batch, n, words, vocabulary).
        ids: (batch, words), the right answers.
        smoothing: The share of each label that is spread evenly over the vocabulary.
    """
    ids = ids.repeat_interleave(logits.shape[1], dim=0)
    # Not `cross_entropy`, which the ONNX exporter takes for a scalar whatever its reduction.
    log_chances = logits.flatten(0, 1).float().log_softmax(-1)
    hits = log_chances.gather(-1, ids[..., None]).squeeze(-1)
    if smoothing:
        hits = (1 - smoothing) * hits + smoothing / logits.shape[-1] * log_chances.sum(-1)
    return sample_means(-hits, ids != UNKNOWN).view(logits.shape[:2])


def word_likelihoods(errors: Tensor, ids: Tensor) -> Tensor:
    """(batch, n): from `word_errors` to the geometric mean of the words' probabilities.

    It is 0 for a sentence with no known word, since guessing no word at all is no success.
    """
    return (ids != UNKNOWN).any(1, keepdim=True) * (-errors).exp()
