"""Turning another code base's checkpoint into one of our models."""

from collections.abc import Callable, Sequence
from functools import partial
from os import PathLike
from pathlib import Path

from vmr_zoo.errors import InputError, require
from vmr_zoo.io.original_inputs import metadata, with_time_last
from vmr_zoo.io.originals import Original, read_original
from vmr_zoo.models.base import MomentModel
from vmr_zoo.models.cpl import originals as cpl
from vmr_zoo.models.detr import originals as detr
from vmr_zoo.models.univtg import originals as univtg

Family = Callable[[Original], MomentModel | None]
"""It builds its model with the weights in place, or gives None for a checkpoint of another family."""

FAMILIES: list[Family] = [univtg.from_original, detr.from_original]


def convert(
    checkpoint: str | PathLike[str], streams: Sequence[str] = (), vocabulary: str | PathLike[str] | None = None
) -> MomentModel:
    """The model in a checkpoint of Lighthouse, or of the code of Moment-DETR, QD-DETR, CG-DETR, TR-DETR, UniVTG or CPL.

    Args:
        streams: The video streams in the order of training, each as "NAME" or "NAME=WIDTH". By default they are
            told by the names of the checkpoint's feature folders.
        vocabulary: CPL's `glove.pkl`. By default it is found beside the checkpoint, or in its repository's layout.
    """
    original = read_original(checkpoint)
    if cpl.holds_cpl(original):
        words = Path(vocabulary).expanduser() if vocabulary else None
        model = _build(original, [partial(cpl.from_original, vocabulary=words)])
        model.metadata = cpl.metadata(original, model.video_dim, streams)
        return model.eval()
    require(not vocabulary, f"Only CPL's checkpoints take a vocabulary, and {original.path} is not one.")
    require("model.name" not in original.options, _unknown(original))
    model = _build(original := with_time_last(original), FAMILIES)
    model.metadata = metadata(original, type(model).__name__, model.video_dim, model.text_dim, streams)
    return model.eval()


def _build(original: Original, families: Sequence[Family]) -> MomentModel:
    for from_original in families:
        try:
            model = from_original(original)
        except InputError:
            raise
        except KeyError as error:
            raise InputError(f"{original.path} lacks {error}, which its model needs.") from None
        except (TypeError, ValueError, AssertionError, ArithmeticError, RuntimeError) as error:
            reason = " ".join(str(error).split())
            raise InputError(f"No model can be built from the options of {original.path}: {reason:.200}") from None
        if model is not None:
            return model
    raise InputError(_unknown(original))


def _unknown(original: Original) -> str:
    name = next(filter(None, map(original.options.get, ("model_name", "model_id", "model.name"))), None)
    held = f"the model {name!r:.40}" if name else "an unknown model"
    return f"{original.path} holds {held}. Moment-DETR, QD-DETR, TR-DETR, CG-DETR, UniVTG and CPL convert."
