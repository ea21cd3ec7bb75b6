"""GloVe's text format: a word and its vector on each line."""

from collections.abc import Set
from pathlib import Path

import torch
from torch import Tensor

from vmr_zoo.errors import InputError, require
from vmr_zoo.files import numbered_lines


def read_glove(path: Path, words: Set[str], dim: int) -> dict[str, Tensor]:
    """The vectors of those `words` that the file has. Other lines are not parsed: there may be two million."""
    vectors = {}
    for number, line in numbered_lines(path):
        word, _, rest = line.partition(" ")
        # In glove.840B a few entries hold spaces, such as "at name@domain.com". They follow their first word's own.
        if word in words and word not in vectors:
            try:
                vectors[word] = torch.tensor([float(value) for value in rest.split()])
            except ValueError as error:
                raise InputError(f"{path}, line {number}: expected a word and its vector, but {error}.") from None
            require(bool(vectors[word].isfinite().all()), f"{path}, line {number}: the vector holds NaN or infinity.")
            require(
                len(vectors[word]) == dim,
                f"{path}, line {number}: the vector has {len(vectors[word])} numbers, but word_dim is {dim}.",
            )
    require(bool(vectors), f"{path} has no word of the training queries. Give a GloVe text file, unzipped.")
    return vectors
