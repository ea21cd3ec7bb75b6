"""Searching video files."""

import logging
from collections.abc import Sequence
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from vmr_zoo.errors import InputError, require
from vmr_zoo.video import Hit
from vmr_zoo.video.cache import VideoCache
from vmr_zoo.video.decoding import DEFAULT_CLIP_SECONDS, check_clip_seconds
from vmr_zoo.video.encoder import DEFAULT_ENCODER, Encoder
from vmr_zoo.video.folders import list_videos
from vmr_zoo.video.jobs import encode_missing
from vmr_zoo.video.search.library import Library, common_folder
from vmr_zoo.video.search.ranking import Match, SearchOptions, rank
from vmr_zoo.video.search.scores import Query, Scale, image_query

if TYPE_CHECKING:
    from vmr_zoo.models import MomentModel

LONGEST_SENTENCE = 10_000
Videos = str | PathLike[str] | Sequence[str | PathLike[str]]

log = logging.getLogger(__name__)


class Searcher:
    """Finds moments in video files. Each video is encoded once, and its features are cached on disk.

    Args:
        model: A trained model, or whatever `vmr_zoo.load` opens. It answers in the videos that a search without it
            finds. By default the moments are those of `SimilarityPlus`, which needs no training.
        encoder: An `Encoder`, or its Hub id or folder. By default the one that the model was trained with, or else
            that of `Encoder()`. Another than the model's is refused.
        clip_seconds: One frame is encoded for each clip of this length. By default the model's, or 1.
        device: For the encoder and a model that is loaded here. By default a GPU, if there is one.
        trust: The modules outside the zoo that a model which is loaded here may import, as in `vmr_zoo.load`.
        strict: Allow it the zoo's classes alone.
    """

    def __init__(
        self,
        model: "MomentModel | str | PathLike[str] | None" = None,
        encoder: Encoder | str | PathLike[str] | None = None,
        clip_seconds: float | None = None,
        device: str | None = None,
        *,
        trust: Sequence[str] = (),
        strict: bool = False,
    ) -> None:
        self.model = self._refiner = None
        if model is not None:
            from vmr_zoo.models import MomentModel, load  # These import Lightning, which takes seconds.
            from vmr_zoo.video.search import refining, suitability

            self.model = model if isinstance(model, MomentModel) else load(model, trust=trust, strict=strict)
            suitability.check_model(self.model, bool(encoder), clip_seconds)
            self._refiner = refining.Refiner(self.model)
            encoder = encoder or self.model.preprocessing.encoder
            clip_seconds = self.model.preprocessing.clip_seconds or clip_seconds
        self.clip_seconds = DEFAULT_CLIP_SECONDS if clip_seconds is None else clip_seconds
        check_clip_seconds(self.clip_seconds)

        self.encoder = encoder if isinstance(encoder, Encoder) else Encoder(encoder or DEFAULT_ENCODER, device)
        self._cache = VideoCache(self.encoder.fingerprint, self.clip_seconds)
        if self.model is not None:
            suitability.check_encoder(self.model, self.encoder)
            if self.model is not model:
                self.model.to(self.encoder.device)

    def index(self, videos: Videos) -> Library:
        """Encode what is new. `search` takes the result in place of `videos`, and then looks at no file.

        Args:
            videos: A file or a folder, or several. Among several files, a broken one is reported and passed over.
        """
        given = [videos] if isinstance(videos, str | PathLike) else [*videos]
        require(bool(given) and all(isinstance(x, str | PathLike) for x in given), "Give video files, or folders.")
        roots = [Path(x).expanduser() for x in given]
        listing = list_videos(roots)
        outcome = encode_missing(listing.videos, self.encoder, self._cache)
        outcome.failures, outcome.left_out = listing.unreadable + outcome.failures, listing.left_out
        if len(outcome.failures) == 1 and not outcome.videos:
            raise InputError(outcome.failures[0])
        for failure in outcome.failures:
            log.warning(f"Passed over: {failure}")
        require(bool(outcome.videos), f"No video in {common_folder(roots)} could be searched.")
        return Library(outcome, self._cache, common_folder(roots))

    def search(
        self,
        videos: Videos | Library,
        *queries: str | PathLike[str],
        top_k: int = 5,
        length: float | None = None,
        min_score: float | None = None,
    ) -> list[Hit]:
        """The best moments for each query in turn, best first.

        With no model, a score means the same for every query and video, and one under 0.5 is weak. A model gives its
        own scores.

        Args:
            videos: As in `index`, or what that gave.
            queries: Each a sentence, or the `Path` of an image.
            top_k: The most moments per query, over all videos.
            length: About how many seconds a moment lasts. It is a hint, which a model does not take.
            min_score: Moments that score less are left out.
        """
        options = SearchOptions(top_k, length, min_score)
        return [x.hit for x in self.matches(videos, self.queries(queries), options)]

    def queries(self, queries: Sequence[str | PathLike[str]]) -> list[Query]:
        """The first half of `search`: its sentences and images, encoded, each once."""
        is_each_one = all(isinstance(x, str | PathLike) for x in queries)
        require(is_each_one, "Give each sentence as an argument: search(video, *queries).")
        require(bool(queries) and all(str(x).strip() for x in queries), "Give a sentence to search for.")
        return [self._sentence(x) if isinstance(x, str) else self._image(Path(x)) for x in dict.fromkeys(queries)]

    def matches(self, videos: Videos | Library, queries: Sequence[Query], options: SearchOptions) -> list[Match]:
        """The second half: each hit, with whether it is weak, and the score of each clip of its video."""
        require(not (self.model and options.length), "A model has learned how long moments are. Leave out length.")
        rerankers = [
            self._refiner.reranker(x, self.encoder) if self._refiner and not x.is_image else None for x in queries
        ]
        library = videos if isinstance(videos, Library) else self.index(videos)
        require(
            library.cache.folder == self._cache.folder, "The videos were indexed with another encoder or clip length."
        )
        pairs = zip(queries, rerankers, strict=True)
        return [x for query, reranker in pairs for x in rank(library, query, options, reranker)]

    @cached_property
    def _scale(self) -> Scale:
        return Scale.of(self.encoder, self._cache)

    def _sentence(self, text: str) -> Query:
        require(len(text) <= LONGEST_SENTENCE, f"A sentence may have up to {LONGEST_SENTENCE:,} characters.")
        require(text.encode(errors="ignore").decode() == text, f"The sentence {text!a:.60} is not UTF-8 text.")
        return self._scale.sentence(text, self.encoder.sentences([text])[0].numpy())

    def _image(self, path: Path) -> Query:
        return image_query(str(path), self.encoder.images([path.expanduser()])[0].numpy())
