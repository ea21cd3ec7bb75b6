"""The commands that turn a model into another form: `convert` from other code bases, and `export` to ONNX."""

import logging
from argparse import Namespace
from pathlib import Path
from typing import Any

from vmr_zoo.imports import add_trust_option

log = logging.getLogger(__name__)


def add_convert_command(commands: Any) -> None:
    convert = commands.add_parser("convert", help="make a saved model from another code base's checkpoint")
    origins = "of Lighthouse, or of the Moment-DETR, QD-DETR, CG-DETR, TR-DETR, UniVTG or CPL repository"
    convert.add_argument("checkpoint", type=Path, metavar="CHECKPOINT", help=origins)
    convert.add_argument("--out", type=Path, required=True, metavar="DIR", help="a new folder")
    streams = "the video streams in the order of training; default: from the checkpoint's feature folders"
    convert.add_argument("--streams", nargs="+", default=[], metavar="NAME[=WIDTH]", help=streams)
    words = "CPL's glove.pkl; default: the one beside the checkpoint, or in its repository's layout"
    convert.add_argument("--vocabulary", type=Path, metavar="FILE", help=words)
    convert.set_defaults(run=_convert)


def _convert(options: Namespace) -> None:
    from vmr_zoo.data.layout import GLOVE, GLOVE_FILE
    from vmr_zoo.models.convert import convert

    model = convert(options.checkpoint, options.streams, options.vocabulary)
    model.save_pretrained(options.out)
    streams = model.trained_on.video if model.trained_on else ()
    shown = " + ".join(f"{x.name} ({x.width})" if x.width else str(x.name) for x in streams)
    seconds = model.preprocessing.clip_seconds
    clips = f"clips of {seconds:g} s" if seconds else "clips spread evenly over each video"
    print(f"{options.out} holds a {type(model).__name__}, which reads {shown} in {clips}.")
    if model.trained_on and model.trained_on.text and model.trained_on.text.name == GLOVE:
        log.info(
            f"Its text features come from {GLOVE_FILE}. Put that file in the data's root. For retrieve(), make them "
            "with vmr_zoo.data.glove_features."
        )
    if not model.preprocessing.stream_dims:
        log.info(
            f"The checkpoint gives only the streams' total width, {model.video_dim}. Runs read each width from their "
            "data. For retrieve(), convert with --streams NAME=WIDTH for each."
        )


def add_export_command(commands: Any) -> None:
    export = commands.add_parser("export", help="write a trained model as an ONNX file: features in, moments out")
    export.add_argument("model", metavar="MODEL", help="a checkpoint, a saved folder, or its id on the Hub")
    export.add_argument("--out", type=Path, required=True, metavar="FILE", help="a new file, such as model.onnx")
    add_trust_option(export)
    export.add_argument("--strict", action="store_true", help="allow the zoo's classes alone")
    export.set_defaults(run=_export)


def _export(options: Namespace) -> None:
    from vmr_zoo.export import to_onnx
    from vmr_zoo.models import load

    model = load(options.model, trust=options.trust, strict=options.strict)
    differences = to_onnx(model, options.out)
    print(
        f"{options.out} holds a {type(model).__name__}. On random queries of {min(differences)} to {max(differences)} "
        f"clips, ONNX Runtime gave PyTorch's moments to within {max(differences.values()):.1g} s."
    )
