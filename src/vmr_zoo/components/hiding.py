"""Guessing the hidden words of a sentence: which to hide, and how wrong the guesses are."""

import math

import torch
from torch import Tensor

from vmr_zoo.components.masking import sample_means
from vmr_zoo.components.words import UNKNOWN, Words, padded_on
from vmr_zoo.tokens import word_key

# English articles, pronouns, prepositions, conjunctions and auxiliaries. A tagger would need a download.
_FUNCTION_WORDS = """
    a an the this that these those some any each every another other both all
    i you he she it we they me him her us them my your his its our their s t
    himself herself itself themselves who whom whose which what
    of to in on at by for with from into onto as about over under through around across along
    after before during between behind while when where then there here
    and or but so if than not also again very
    am is are was were be been being has have had do does did can could will would may might
"""
FUNCTION_WORDS = frozenset(_FUNCTION_WORDS.split())
_FUNCTION_KEYS = sorted(map(word_key, FUNCTION_WORDS))
_GOLDEN_RATIO = (1 + math.sqrt(5)) / 2


def hidden_words(words: Words, at_random: bool, content_odds: float = 2.0) -> Tensor:
    """(batch, words), True for a third of each sentence's words, and at least one.

    At random, a content word is `content_odds` times as likely to be drawn as a function word. Otherwise content
    words come first, spread over the sentence in an order that depends on their positions alone.
    """
    content = _is_content(words)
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


def _is_content(words: Words) -> Tensor:
    if isinstance(keys := words.tokens, Tensor):
        return (keys[..., None] != keys.new_tensor(_FUNCTION_KEYS)).all(-1)
    return padded_on(words.mask.device, [torch.tensor([word not in FUNCTION_WORDS for word in x]) for x in keys])
