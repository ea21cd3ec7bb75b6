"""Text features from a GloVe file, as Lighthouse and CG-DETR make them when they load a query."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from os import PathLike
from pathlib import Path

import numpy as np
from torch import Tensor

from vmr_zoo.components.words import read_glove
from vmr_zoo.data.arrays import Stored
from vmr_zoo.data.features import WORDS, FeatureStore
from vmr_zoo.errors import require
from vmr_zoo.files import numbered_lines


def glove_features(file: str | PathLike[str], sentences: Sequence[str]) -> list[Tensor]:
    """(words, width) for each sentence, for the `retrieve()` of a model that was trained on a GloVe file.

    A sentence is put in lower case and split at its spaces, so a full stop stays on its word. A word that the file
    lacks gets zeros. Each call reads the whole file, so give all the sentences at once.
    """
    require(not isinstance(sentences, str), "Give glove_features a list of sentences.")
    store = GloVeStore(Path(file).expanduser(), {str(number): x for number, x in enumerate(sentences)})
    return [store.read(number) for number in range(len(sentences))]


class GloVeStore(FeatureStore):
    """The `glove_features` of sentences, by their qids."""

    def __init__(self, path: Path, sentences: Mapping[str, str]) -> None:
        super().__init__(path, WORDS, [""])
        self._words = {qid: sentence.lower().split() for qid, sentence in sentences.items()}
        width = len(next(numbered_lines(path), (0, ""))[1].split()) - 1
        require(width > 1, f"{path} is not a GloVe text file, whose every line is a word and its vector.")
        vectors = read_glove(path, {word for words in self._words.values() for word in words}, width)
        self.vectors, self._unknown = {word: x.numpy() for word, x in vectors.items()}, np.zeros(width, np.float32)

    def _has(self, name: str) -> bool:
        return name in self._words

    @contextmanager
    def _open(self, name: str) -> Iterator[Stored]:
        rows = [self.vectors.get(word, self._unknown) for word in self._words[name]]
        yield Stored((len(rows), len(self._unknown)), lambda: np.stack(rows))
