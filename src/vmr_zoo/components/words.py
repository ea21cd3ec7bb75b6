"""Word embeddings, for models that read the sentence itself."""

import logging
import re
from collections import Counter
from collections.abc import Iterable, Sequence, Set
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor, nn

from vmr_zoo.components.freezing import is_frozen
from vmr_zoo.errors import InputError, require, require_positive
from vmr_zoo.files import numbered_lines
from vmr_zoo.tokens import FUNCTION_WORDS, tokenize, word_key, word_keys
from vmr_zoo.types import Batch

UNKNOWN = 0
"""The id of every word outside the vocabulary, and of padding."""

# Thai and Lao, Burmese, Khmer, kana, and Chinese characters: scripts that put no spaces between words.
_UNSPACED = re.compile(r"[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff]{4}")
_ONE_WORD = (
    "Each such sentence or clause is read as one word, so the model learns nothing that carries over to another. "
    "Put spaces between the words, or use text features from an encoder that knows the language."
)

log = logging.getLogger(__name__)


class Words(NamedTuple):
    vectors: Tensor  # (batch, words, dim)
    mask: Tensor  # (batch, words)
    ids: Tensor  # (batch, words)
    is_content: Tensor  # (batch, words), False for a function word


class WordEmbedding(nn.Module):
    """Sentences to word vectors. The vocabulary is part of the state dict, so it travels with the weights.

    Within a `MomentModel`, the vocabulary is built from the training queries when training starts.
    Fine-tuning lets it grow.

    Args:
        size: The most words to know; the commonest are taken. All others share one more vector.
        dim: The vectors' width.
        glove: A GloVe text file of that width, to start the vectors from. Only `build` and `grow` read it.
        max_words: Words past this many are ignored.

    Attributes:
        vocabulary: Each known word's id, from 1.
    """

    keys: Tensor  # The `word_key` of each id, or -1 if no word has it, in rising order
    ids: Tensor  # The id of each of those
    function_keys: Tensor

    def __init__(self, size: int = 8000, dim: int = 300, glove: str | None = None, max_words: int | None = None):
        super().__init__()
        require_positive(vocabulary_size=size, word_dim=dim, max_words=max_words)
        self.size, self.dim, self.glove, self.max_words = size, dim, glove, max_words
        self.vocabulary: dict[str, int] = {}
        self._warned = False
        self.table = nn.Embedding(size + 1, dim)
        nn.init.normal_(self.table.weight, std=0.4)  # About GloVe's spread, for the words that it lacks.
        self.register_buffer("keys", torch.full((size,), -1), persistent=False)
        self.register_buffer("ids", torch.arange(1, size + 1), persistent=False)
        self.register_buffer("function_keys", torch.tensor(sorted(map(word_key, FUNCTION_WORDS))), persistent=False)

    def build(self, sentences: Iterable[str]) -> None:
        """Choose the vocabulary, and copy its GloVe vectors."""
        counts = self._counts(sentences)
        require(bool(counts), "The training queries hold no words to build a vocabulary from.")
        words = [*counts][: self.size]
        vectors = read_glove(Path(self.glove).expanduser(), set(words), self.dim) if self.glove else {}
        require(
            bool(vectors or not self.glove),
            f"{self.glove} has no word of the queries. Give a GloVe text file, unzipped.",
        )
        self._know(words)
        self._start_from(vectors)
        self.table.weight.data[UNKNOWN] = 0  # Training may meet no unknown word, and its vector should say nothing.
        log.info(f"Vocabulary: {len(words)} words of the training queries, {len(vectors)} with a GloVe vector.")

    def grow(self, sentences: Iterable[str]) -> None:
        """Give the commonest new words the free rows. Known words keep their ids and their vectors."""
        counts, known = self._counts(sentences), len(self.vocabulary)
        if not (new := [word for word in counts if word not in self.vocabulary]):
            return
        glove = Path(self.glove).expanduser() if self.glove else None
        has_glove = glove is not None and glove.is_file()
        is_fixed = is_frozen(self) or not (self.table.weight.requires_grad or has_glove)
        if words := new[: 0 if is_fixed else self.size - known]:
            if glove and not has_glove:
                log.warning(f"{glove} is gone, so new words start from random vectors. Name it with --model.glove.")
            vectors = read_glove(glove, set(words), self.dim) if glove and has_glove else {}
            self._know([*self.vocabulary, *words])
            self._start_from(vectors)
            log.info(f"Vocabulary: {known} known words and {len(words)} new ones, {len(vectors)} with a GloVe vector.")
        if unknown := new[len(words) :]:
            causes = ["are frozen"] if is_frozen(self) else []
            if is_fixed and not causes:
                causes.append("are not trained, so new words need --model.glove FILE")
            if known + len(new) > self.size and not is_frozen(self):
                causes.append(f"need more rows. Give --model.vocabulary_size {known + len(new)}")
            log.warning(
                f"{sum(counts[x] for x in unknown)} of the {counts.total()} tokens of the training queries stay "
                f'unknown, such as "{unknown[0]}". The word vectors {", and ".join(causes)}.'
            )

    def _counts(self, sentences: Iterable[str]) -> Counter[str]:
        """The commonest word comes first."""
        sentences = list(sentences)
        require(2 * len(_unspaced(sentences)) <= len(sentences), f"Most training queries have no spaces. {_ONE_WORD}")
        self._warn_of_unspaced(sentences)
        counts = Counter(word for sentence in sentences for word in tokenize(sentence))
        return Counter(dict(sorted(counts.items(), key=lambda x: (-x[1], x[0]))))

    @torch.no_grad()
    def _start_from(self, vectors: dict[str, Tensor]) -> None:
        for word, vector in vectors.items():
            self.table.weight[self.vocabulary[word]] = vector

    def forward(self, sentences: Sequence[str]) -> Words:
        """A sentence with no words counts as one unknown word."""
        self._warn_of_unspaced(sentences)
        return self._look_up(word_keys(sentences).to(self.keys.device))

    def read(self, batch: Batch) -> Words:
        """The words of a batch. Unlike `forward`, it copies nothing to the device, and it can be traced."""
        if not torch.compiler.is_compiling():
            self._warn_of_unspaced(batch.sentences)
        return self._look_up(batch.sentence_keys())

    def _look_up(self, keys: Tensor) -> Words:
        keys = keys[:, : self.max_words].contiguous()
        if torch.compiler.is_exporting():  # ONNX has no binary search.
            places = (keys[..., None] == self.keys).int().argmax(-1)
        else:
            places = torch.searchsorted(self.keys, keys).clamp(max=self.size - 1)
        ids = torch.where(self.keys[places] == keys, self.ids[places], UNKNOWN)
        return Words(self.table(ids), keys > 0, ids, (keys[..., None] != self.function_keys).all(-1))

    def get_extra_state(self) -> Tensor:
        return self.as_state(self.vocabulary)

    @staticmethod
    def as_state(words: Iterable[str]) -> Tensor:
        """The words as UTF-8 bytes: tools that handle state dicts expect tensors alone."""
        return torch.tensor(list(" ".join(words).encode()), dtype=torch.uint8)

    @staticmethod
    def from_state(state: Tensor) -> list[str]:
        return bytes(state.tolist()).decode().split()

    def set_extra_state(self, state: Tensor) -> None:
        self._know(self.from_state(state))

    def _warn_of_unspaced(self, sentences: Sequence[str]) -> None:
        if not self._warned and (found := _unspaced(sentences)):
            self._warned = True
            log.warning(
                f'{len(found)} of {len(sentences)} queries have no spaces, such as "{found[0]:.40}". {_ONE_WORD}'
            )

    def _know(self, words: list[str]) -> None:
        self.vocabulary = {word: id_ for id_, word in enumerate(words, start=1)}
        keys, places = torch.tensor([*map(word_key, words), *[-1] * (self.size - len(words))]).sort()
        self.keys.copy_(keys)
        self.ids.copy_(places + 1)


def _unspaced(sentences: Sequence[str]) -> list[str]:
    return [x for x in sentences if len(x.split()) == 1 and _UNSPACED.search(x)]


def own_words(
    text_dim: int, size: int, dim: int, glove: str | None, max_words: int | None = None
) -> WordEmbedding | None:
    """For a model that embeds the words itself only where there are no text features."""
    require(
        not (text_dim and glove),
        "glove starts the word vectors that a model learns in place of text features. Add --data.text_features false.",
    )
    return None if text_dim else WordEmbedding(size, dim, glove, max_words)


def read_glove(path: Path, words: Set[str], dim: int) -> dict[str, Tensor]:
    """The vectors of these words in a GloVe text file. Other lines are not parsed: there may be two million."""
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
    return vectors
