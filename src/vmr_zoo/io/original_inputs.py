"""What another code base fed its model, from its options: the streams, their scaling, and the clips' length."""

import math
from collections.abc import Sequence

import torch

from vmr_zoo.data.layout import GLOVE
from vmr_zoo.data.provenance import Features, TrainingData
from vmr_zoo.data.samples import Preprocessing
from vmr_zoo.data.streams import CLIP_ENCODER, CLIP_TEXT, WIDTHS, canonical_name
from vmr_zoo.errors import require
from vmr_zoo.io.checkpoints import Metadata
from vmr_zoo.io.originals import Original

_TIME_COLUMNS = 2
_FIRST_LAYER = [f"input_vid_proj.0.{name}" for name in ("LayerNorm.weight", "LayerNorm.bias", "net.1.weight")]
_YOUTUBE = ("youtube_highlight", "youtube_uni", "youtube")
_YOUTUBE_CLIP_SECONDS = 5 / 3  # At 30 frames a second. Its clips count frames, and its `clip_length` is never used.
_RAW_TEXT = ("tvsum", *_YOUTUBE)
_USUAL_CLIPS = 75

LONGEST = {"charades": 195.0, "charadesSTA": 195.0, "CharadesSTA": 195.0, "tacos": 1403.0, "ActivityNet": 756.0}
"""The seconds of the longest training video, by each code base's name for the data set."""


def with_time_last(original: Original) -> Original:
    """Refuse inputs that we cannot give, and make Lighthouse's audio one more stream of the video.

    Lighthouse joins video, time and audio, and our models append the time last. The first layer is a layer norm and a
    linear map, so moving its columns changes nothing.
    """
    original.require_options(no_norm_vfeat=False, span_loss_type="l1")
    # QD-DETR and TR-DETR append the time to their audio too, so that their first layer sees it twice.
    original.require_options(a_feat_dir=None)
    if original.options.get("ctx_mode") != "video_audio_tef":
        original.require_options(ctx_mode="video_tef")
        return original
    video, audio = original.option("v_feat_dim"), original.option("a_feat_dim")
    weights = dict(original.weights)
    for name in _FIRST_LAYER:
        fits = name in weights and weights[name].shape[-1:] == (video + audio,) and min(video, audio) > _TIME_COLUMNS
        require(fits, f"{original.path} has no {name} as wide as its v_feat_dim and a_feat_dim together.")
        clips, time, sound = weights[name].split([video - _TIME_COLUMNS, _TIME_COLUMNS, audio], dim=-1)
        weights[name] = torch.cat([clips, sound, time], dim=-1)
    folders = [*original.option("v_feat_dirs", list), *original.option("a_feat_dirs", list)]
    options = {name: x for name, x in original.options.items() if not name.startswith("a_feat")}
    options |= {"ctx_mode": "video_tef", "v_feat_dim": video + audio, "v_feat_dirs": folders}
    return Original(original.path, options, weights)


def metadata(original: Original, model: str, video_dim: int, text_dim: int, streams: Sequence[str] = ()) -> Metadata:
    """That of the converted model. `streams` is as in `convert`."""
    video = given_streams(streams, video_dim) if streams else _named(original, video_dim)
    names, widths = [x.name for x in video], tuple(x.width for x in video)
    clip_seconds = float(original.option("clip_length", int | float))
    require(0 < clip_seconds < math.inf, f"{original.path} has clip_length={clip_seconds}, which is not a length.")
    is_youtube = original.options.get("dset_name") in _YOUTUBE
    # Six VGG frames a second drift too far from Charades' durations to check against them.
    is_spread = is_youtube or names == ["vgg"]

    text = _text_name(original)
    is_clip = names == ["clip"] and text == CLIP_TEXT and video_dim == text_dim == WIDTHS["clip"]
    preprocessing = Preprocessing(
        stream_dims=widths if all(widths) else None,
        clip_seconds=None if is_spread else clip_seconds,
        encoder=CLIP_ENCODER if is_clip else None,
        token_features=True,
        scale_text=not (has_raw_text(original) or original.options.get("no_norm_tfeat")),
        clip_limit=_clip_limit(original),
    )
    trained_on = TrainingData(video, Features(None if text == CLIP_TEXT else text, text_dim), labels="")
    longest = _longest_video(original, _YOUTUBE_CLIP_SECONDS if is_youtube else clip_seconds)
    return Metadata(model, preprocessing, longest, trained_on)


def has_raw_text(original: Original) -> bool:
    """Whether the original read a query's features as they are, with no scaling and no limit on the words."""
    of_highlights = original.options.get("dset_name") in _RAW_TEXT and not _is_univtg_code(original)
    return of_highlights or _text_name(original) == GLOVE


def _text_name(original: Original) -> str:
    folders = original.options.get("v_feat_dirs")
    is_vgg = isinstance(folders, list) and [canonical_name(str(x)) for x in folders[:1]] == ["vgg"]
    if is_vgg and original.options.get("t_feat_dim") == WIDTHS[GLOVE]:  # CG-DETR then ignores its folder of text.
        return GLOVE
    return canonical_name(str(original.options.get("t_feat_dir") or "")) or CLIP_TEXT


def _named(original: Original, video_dim: int) -> tuple[Features, ...]:
    """The options give the streams' folders and their total width. Published features have known widths."""
    folders = original.options.get("v_feat_dirs")
    names = [canonical_name(str(x)) for x in folders] if isinstance(folders, list) else []
    if names == ["video_features"] and original.options.get("dset_name") == "tvsum":
        names = ["i3d"]
    require(
        bool(names) and all(names) and len(set(names)) == len(names),
        f"{original.path} has v_feat_dirs={folders!r:.100}, which does not tell its video streams. Name them in the "
        "order of training, as in --streams slowfast clip.",
    )
    return given_streams(names, video_dim)


def given_streams(streams: Sequence[str], video_dim: int) -> tuple[Features, ...]:
    """From each one's "NAME" or "NAME=WIDTH". A width that cannot be told is 0."""
    names, _, texts = zip(*(x.partition("=") for x in streams), strict=True)
    require(all(names) and len(set(names)) == len(names), "Each of --streams needs a name of its own.")
    if any(texts):
        require(
            all(x.isdecimal() and int(x) for x in texts), "Give each of --streams a width, as in clip=512, or none."
        )
        widths = [int(x) for x in texts]
        require(sum(widths) == video_dim, f"The widths of --streams sum to {sum(widths)}, not the model's {video_dim}.")
    else:
        widths = [WIDTHS.get(name, 0) for name in names] if len(names) > 1 else [video_dim]
        if sum(widths) != video_dim or not all(widths):
            widths = [0] * len(names)
    return tuple(map(Features, names, widths))


def _clip_limit(original: Original) -> int | None:
    """The DETR code bases cut a video at `max_v_l` clips, unless that is -1. UniVTG's has the option and never cuts."""
    limit = original.option("max_v_l") if "max_v_l" in original.options else -1
    return limit if limit > 0 and not _is_univtg_code(original) else None


def _longest_video(original: Original, clip_seconds: float) -> float:
    if limit := _clip_limit(original):
        return limit * clip_seconds
    return LONGEST.get(str(original.options.get("dset_name")), _USUAL_CLIPS * clip_seconds)


def _is_univtg_code(original: Original) -> bool:
    return "model_id" in original.options
