"""From sentences to words, and from words to numbers that need no vocabulary."""

import re
import unicodedata
from collections.abc import Sequence
from functools import lru_cache
from hashlib import blake2b

import torch
from torch import Tensor

WORD_PATTERN = r"[^\W_]+"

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


def tokenize(sentence: str) -> list[str]:
    """Runs of letters and digits, in lower case."""
    return re.findall(WORD_PATTERN, unicodedata.normalize("NFKC", sentence).lower())


@lru_cache(maxsize=2**16)
def word_key(word: str) -> int:
    """A positive 63-bit hash. A traced graph holds no strings, so this stands for the word there."""
    return int.from_bytes(blake2b(word.encode(), digest_size=8).digest()) >> 1 or 1


def word_keys(sentences: Sequence[str]) -> Tensor:
    """(sentences, words), padded with 0. A sentence with no words has the key of the empty one."""
    rows = [[*map(word_key, tokenize(sentence) or [""])] for sentence in sentences]
    longest = max(map(len, rows), default=0)
    return torch.tensor([row + [0] * (longest - len(row)) for row in rows], dtype=torch.long)
