"""From video files to moments. It needs the `[video]` extra."""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, NamedTuple

from vmr_zoo.errors import require

require(
    all(map(find_spec, ("av", "filelock", "transformers", "turbovec"))),
    "Reading videos needs PyAV, filelock, transformers and turbovec. Install vmr-zoo with its [video] extra.",
)

if TYPE_CHECKING:
    from vmr_zoo.video.cutting import cut
    from vmr_zoo.video.encoder import Encoder
    from vmr_zoo.video.extraction import extract
    from vmr_zoo.video.pictures import filmstrip, plot_hits
    from vmr_zoo.video.search.searcher import Searcher

__all__ = ["Encoder", "Hit", "Searcher", "cut", "extract", "filmstrip", "plot_hits"]

# Imported on first use: a search does not wait for Lightning or Matplotlib.
_HOMES = {
    "Encoder": "video.encoder",
    "Searcher": "video.search.searcher",
    "cut": "video.cutting",
    "extract": "video.extraction",
    "filmstrip": "video.pictures",
    "plot_hits": "video.pictures",
}


class Hit(NamedTuple):
    """A moment of a video file, in seconds."""

    video: str
    query: str
    start: float
    end: float
    score: float


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"vmr_zoo.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
