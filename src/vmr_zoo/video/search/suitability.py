"""Whether search can make the features that a model was trained on."""

import logging

from vmr_zoo.data.streams import CLIP_TEXT, canonical_name
from vmr_zoo.errors import require
from vmr_zoo.hub import is_hub_id, split_revision
from vmr_zoo.models import MomentModel
from vmr_zoo.video.encoder import Encoder

log = logging.getLogger(__name__)


def check_model(model: MomentModel, has_encoder: bool, clip_seconds: float | None) -> None:
    """All that can be told before an encoder is loaded."""
    prepared = model.preprocessing
    _check_streams(model)
    require(
        _reads_the_encoders_text(model),
        "The model was trained on text features that search cannot make: it has only the encoder's one vector for a "
        "sentence. Train it on a folder from `vmr-zoo extract`, or call its retrieve() with features of your own.",
    )
    require(
        not model.needs_checkpoint or bool(prepared.encoder or has_encoder),
        "The model was not trained on a folder from `vmr-zoo extract`, so its encoder is unknown. "
        "If all its features are those of one CLIP- or SigLIP-family model, name that with --encoder.",
    )
    require(
        None in (clip_seconds, prepared.clip_seconds) or clip_seconds == prepared.clip_seconds,
        f"The model was trained on clips of {prepared.clip_seconds} s, not {clip_seconds} s.",
    )


def check_encoder(model: MomentModel, encoder: Encoder) -> None:
    prepared = model.preprocessing
    require(
        prepared.fingerprint in (None, encoder.fingerprint),
        f"The model was trained with the encoder {prepared.encoder}, and {encoder.name} has other weights "
        "or preprocessing.",
    )
    if prepared.encoder not in (None, encoder.name) and not prepared.fingerprint:
        require(
            not is_hub_id(encoder.name) or split_revision(encoder.name)[0] == split_revision(str(prepared.encoder))[0],
            f"The model needs the features of {prepared.encoder}, not {encoder.name}. Leave out --encoder, or name a "
            "folder that holds a copy.",
        )
        log.warning(f"The model needs the features of {prepared.encoder}. {encoder.name} is taken for a copy.")


def _check_streams(model: MomentModel) -> None:
    """Refuse a model that reads more than one encoder's view of single frames."""
    if trained := model.trained_on:
        names = [str(x.name) for x in trained.video]
        require(
            len(names) < 2 and (names == ["clip"] or not trained.is_converted),
            f"The model reads {' and '.join(names)} features, and search can make only those of a CLIP- or "
            "SigLIP-family encoder. Use a model that was trained on CLIP features alone.",
        )


def _reads_the_encoders_text(model: MomentModel) -> bool:
    """Search has a sentence's vector, and for a converted model CLIP's tokens. Equal widths prove neither."""
    prepared, text = model.preprocessing, model.trained_on and model.trained_on.text
    if not (model.text_dim and model.needs_checkpoint and (text or prepared.stream_dims)):
        return True  # It reads no text features, or was not trained on any data folder.
    name, rows = (text.name, text.rows) if text else (None, 0)
    if prepared.token_features:
        return canonical_name(name or CLIP_TEXT) == CLIP_TEXT and rows != 1
    if prepared.encoder:  # The folder's own text features are that encoder's.
        return name is None and rows <= 1
    return rows == 1
