"""Turning another code base's checkpoint into one of our models."""

from collections.abc import Callable, Sequence
from os import PathLike

from vmr_zoo.errors import InputError
from vmr_zoo.io.original_inputs import metadata, with_time_last
from vmr_zoo.io.originals import Original, read_original
from vmr_zoo.models.base import MomentModel
from vmr_zoo.models.detr import originals as detr
from vmr_zoo.models.univtg import originals as univtg

FAMILIES: list[Callable[[Original], MomentModel | None]] = [univtg.from_original, detr.from_original]
"""Each builds its model with the weights in place, or gives None for a checkpoint of another family."""


def convert(checkpoint: str | PathLike[str], streams: Sequence[str] = ()) -> MomentModel:
    """The model in a checkpoint of Lighthouse, or of Moment-DETR's, QD-DETR's, CG-DETR's, TR-DETR's or UniVTG's code.

    Args:
        streams: The video streams in the order of training, each as "NAME" or "NAME=WIDTH". By default they are
            told by the names of the checkpoint's feature folders.
    """
    original = with_time_last(read_original(checkpoint))
    model = _build(original)
    model.metadata = metadata(original, type(model).__name__, model.video_dim, model.text_dim, streams)
    return model.eval()


def _build(original: Original) -> MomentModel:
    for from_original in FAMILIES:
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
    name = original.options.get("model_name") or original.options.get("model_id")
    held = f"the model {name!r:.40}" if name else "an unknown model"
    raise InputError(f"{original.path} holds {held}. Moment-DETR, QD-DETR, TR-DETR, CG-DETR and UniVTG convert.")
