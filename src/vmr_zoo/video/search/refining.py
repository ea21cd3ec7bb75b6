"""A trained model's answers, in the videos that a search without it finds."""

from vmr_zoo.models import MomentModel
from vmr_zoo.models.shared_space import SharedSpaceModel
from vmr_zoo.types import Moment
from vmr_zoo.video.cache import VideoFeatures
from vmr_zoo.video.encoder import Encoder
from vmr_zoo.video.search.ranking import Reranker
from vmr_zoo.video.search.scores import Query

_SHORTLIST = 20  # For a model whose scores compare across videos. Any other gets only as many moments as are wanted.


class Refiner:
    """Puts queries to a model that `suitability` has passed."""

    def __init__(self, model: MomentModel) -> None:
        self.model, self.trained = model, model.preprocessing

    def reranker(self, query: Query, encoder: Encoder) -> Reranker:
        model = self.model
        words = encoder.tokens([query.text])[0].numpy() if self.trained.token_features else query.vector[None]
        model.check_widths(len(query.vector), words.shape[1])
        model.check_words(query.text, model.text_dim > 0)
        text = words if model.text_dim else query.text

        def answer(video: VideoFeatures) -> list[Moment]:
            found: dict[tuple[float, float], Moment] = {}
            for x in model.retrieve(video.features, text, video.duration, query.text, sentence_vector=query.vector):
                found.setdefault((x.start, x.end), x)  # Several of a DETR's queries may round to one span.
            return [*found.values()]

        return Reranker(answer, _SHORTLIST if isinstance(model, SharedSpaceModel) else 0)
