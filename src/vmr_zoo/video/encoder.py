"""Frames, pictures and sentences as vectors in one space."""

import logging
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from hashlib import sha256
from itertools import islice
from os import PathLike
from pathlib import Path
from threading import Lock
from typing import Any, BinaryIO

import numpy as np
import torch
from torch import Tensor

from vmr_zoo.errors import InputError, require
from vmr_zoo.hub import cached_folder, is_hub_id, split_revision
from vmr_zoo.video import quantisation
from vmr_zoo.video.images import read_image

DEFAULT_ENCODER = "google/siglip2-base-patch16-224"

_QUANTISING = Lock()  # A server encodes new videos while it answers.

log = logging.getLogger(__name__)


class Encoder:
    """A CLIP- or SigLIP-family model from transformers.

    Args:
        name: A folder, or a Hub id, which is downloaded if it is not in Hugging Face's cache.
        device: By default CUDA if there is a GPU, and else the CPU.
        exact: Keep to float32. Otherwise SigLIP runs in int8 on an x86 CPU, which is much faster.

    Attributes:
        fingerprint: A hash of its weights and preprocessing, which is the same wherever it was loaded from.
    """

    def __init__(
        self, name: str | PathLike[str] = DEFAULT_ENCODER, device: str | None = None, *, exact: bool = False
    ) -> None:
        self.name = str(name) if is_hub_id(name) else str(Path(name).expanduser().resolve())
        require(is_hub_id(name) or Path(self.name).is_dir(), f"There is no encoder folder {name}. Give --encoder.")
        self.device = _device(device)
        self._model, self._processor = _load(self.name)
        self.fingerprint = _fingerprint(self._model, self._processor)
        self._model.to(self.device)
        # On a CPU, more frames at once would spend a quarter of the time in getting fresh memory from the system.
        self._frames_at_once, self._sentences_at_once = (64, 64) if self.device.type == "cuda" else (4, 8)
        is_siglip = self._model.config.model_type == "siglip"  # SigLIP 2 too. No other's loss has been measured.
        self._is_int8 = not exact and is_siglip and self.device.type == "cpu" and quantisation.is_supported()

    @torch.no_grad()
    def frames(self, images: Iterable[np.ndarray]) -> Tensor:
        """(height, width, 3) RGB arrays to (frames, width). Each is shrunk as it arrives, and a repeat is free."""
        self._speed_up(self._model.vision_model)
        options = {"return_tensors": "pt", "input_data_format": "channels_last"}
        repeats: list[int] = []
        inputs, features = (self._processor.image_processor(x, **options) for x in _distinct(images, repeats)), []
        while rows := list(islice(inputs, self._frames_at_once)):
            batch = {name: torch.cat([row[name] for row in rows]).to(self.device) for name in rows[0]}
            features.append(self._model.get_image_features(**batch).pooler_output.cpu().clone())
        return torch.cat(features).repeat_interleave(torch.tensor(repeats), 0)

    def images(self, sources: Sequence[str | PathLike[str] | BinaryIO]) -> Tensor:
        """Image files to (images, width), as queries."""
        return self.frames(map(read_image, sources))

    @torch.no_grad()
    def sentences(self, sentences: Sequence[str], *, quiet: bool = False) -> Tensor:
        """(sentences, width). It reads a fixed number of tokens, and unless `quiet` warns of a sentence with more."""
        return torch.cat([output.pooler_output.cpu().clone() for output, _ in self._read(sentences, quiet)])

    @torch.no_grad()
    def tokens(self, sentences: Sequence[str]) -> list[Tensor]:
        """(tokens, width) for each: the last hidden state, from the start mark to the end mark, with no projection."""
        return [
            states[:length].cpu().clone()
            for output, lengths in self._read(sentences)
            for states, length in zip(output.last_hidden_state, lengths, strict=True)
        ]

    def reads_whole(self, sentence: str) -> bool:
        """Whether the sentence is short enough for its end to count."""
        tokens = self._processor.tokenizer(sentence.lower(), verbose=False)["input_ids"]
        return bool(len(tokens) <= self._model.config.text_config.max_position_embeddings)

    def _speed_up(self, tower: Any) -> None:
        """At its first use, as a search of encoded videos has no use for the image tower."""
        if self._is_int8:
            with _QUANTISING:
                quantisation.quantise(tower.encoder)

    def _read(self, sentences: Sequence[str], quiet: bool = False) -> Iterator[tuple[Any, list[int]]]:
        """The text tower's output for each batch, with each sentence's count of tokens."""
        tokenizer, limit = self._processor.tokenizer, self._model.config.text_config.max_position_embeddings
        self._speed_up(self._model.text_model)
        for first in range(0, len(sentences), self._sentences_at_once):
            # These models were trained on lower case, and SigLIP on text padded to its full length.
            texts = [x.lower() for x in sentences[first : first + self._sentences_at_once]]
            lengths = [len(tokens) for tokens in tokenizer(texts, verbose=False)["input_ids"]]
            for text, length in zip(texts, lengths, strict=True):
                if length > limit and not quiet:
                    log.warning(f'The encoder reads just {limit} of the {length} tokens of "{text:.40}…".')
            batch = tokenizer(texts, padding="max_length", truncation=True, max_length=limit, return_tensors="pt")
            with torch.inference_mode():
                output = self._model.get_text_features(**batch.to(self.device))
            yield output, lengths


def _distinct(images: Iterable[np.ndarray], repeats: list[int]) -> Iterator[np.ndarray]:
    """The first of each run of equal images. `repeats` is filled with the runs' lengths."""
    last = None
    for image in images:
        if last is not None and np.array_equal(image, last):
            repeats[-1] += 1
        else:
            last = np.asarray(image).copy()  # The caller may fill one buffer again and again.
            repeats.append(1)
            yield image


def _fingerprint(model: Any, processor: Any) -> str:
    """From samples of all weights, a sentence's tokens, and a plain picture, which every resizing library leaves so."""
    weights = torch.cat([x.flatten()[:: x.numel() // 64 + 1] for _, x in sorted(model.named_parameters())])
    picture = np.full((48, 64, 3), (200, 100, 50), np.uint8)
    pixels = processor.image_processor(picture, return_tensors="pt")["pixel_values"]
    values = sorted({round(100 * x) for x in pixels.unique().tolist()})
    probes = [*pixels.shape], values, [*processor.tokenizer("a dog runs in the park")["input_ids"]]
    return sha256(weights.detach().numpy().tobytes() + repr(probes).encode()).hexdigest()[:16]


def _device(name: str | None) -> torch.device:
    try:
        return torch.empty(0, device=name or ("cuda" if torch.cuda.is_available() else "cpu")).device
    except (RuntimeError, AssertionError) as error:
        raise InputError(f"Cannot use the device {name}: {str(error).splitlines()[0]}") from None


def _load(name: str) -> tuple[Any, Any]:
    """What is cached opens as a folder, since under an id transformers may ask the Hub even for local files."""
    try:
        if not is_hub_id(name):
            return _opened(name, local_files_only=True)
        if folder := cached_folder(name, "config.json"):
            with suppress(OSError, ValueError, TypeError):  # Its download is unfinished, and goes on.
                return _opened(folder, local_files_only=True)
        log.info(f"Downloading the encoder {name} from the Hugging Face Hub.")
        os.environ.setdefault("DISABLE_SAFETENSORS_CONVERSION", "1")  # Or it would download a second copy.
        repository, revision = split_revision(name)
        return _opened(repository, revision=revision)
    except Exception as error:  # transformers passes on the errors of every library beneath it.
        raise InputError(f"Cannot load the encoder {name}: {' '.join(str(error).split()):.300}") from None


def _opened(source: str | Path, local_files_only: bool = False, revision: str | None = None) -> tuple[Any, Any]:
    """transformers makes up any weights and any vocabulary whose files it does not find."""
    from transformers import AutoModel, AutoProcessor

    options: dict[str, Any] = {"local_files_only": local_files_only, "revision": revision, "trust_remote_code": False}
    with _quiet(bars=not local_files_only):
        model, report = AutoModel.from_pretrained(source, dtype=torch.float32, output_loading_info=True, **options)
        require(hasattr(model, "get_image_features") and hasattr(model, "get_text_features"), "it is not like CLIP")
        require(not report["missing_keys"], "some of its weights are missing")
        processor = AutoProcessor.from_pretrained(source, **options)
    known = len(processor.tokenizer) - len(processor.tokenizer.added_tokens_decoder)
    require(
        known >= model.config.text_config.vocab_size / 2,  # A model's table may be padded.
        "its tokenizer's vocabulary is missing, as after an unfinished download. Download or copy it again.",
    )
    return model.eval(), processor


@contextmanager
def _quiet(bars: bool) -> Iterator[None]:
    from transformers.utils import logging as theirs

    level, had_bars = theirs.get_verbosity(), theirs.is_progress_bar_enabled()
    theirs.set_verbosity_error()
    if not bars:
        theirs.disable_progress_bar()
    try:
        yield
    finally:
        theirs.set_verbosity(level)
        if had_bars:
            theirs.enable_progress_bar()
