"""Giving a run the features that its checkpoint was trained on."""

import logging
from collections.abc import Callable
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from jsonargparse import Namespace

import vmr_zoo.data
from vmr_zoo.components import Plugin
from vmr_zoo.data import MomentDataModule
from vmr_zoo.data.checks import feature_differences, listed, reordering, seen_queries
from vmr_zoo.data.layout import Layout
from vmr_zoo.data.provenance import Features, TrainingData
from vmr_zoo.data.streams import shared_candidates
from vmr_zoo.errors import require
from vmr_zoo.models import MomentModel, load
from vmr_zoo.models.io.checkpoint import Metadata

log = logging.getLogger(__name__)


def adopt_features(data: Namespace, trained: TrainingData, is_chosen: Callable[[str], bool]) -> None:
    """Change the `data` section of a config to the trained features, if it has them and the user chose no others."""
    layout: Layout = resolve_name(data.class_path).layout
    given = data.get("init_args", {})
    if not given.get("root"):
        return
    root = Path(given.root)

    def adopt(name: str, value: Any, shown: object) -> None:
        if name in given and not is_chosen(f"data.{name}"):
            log.info(f"The checkpoint has {name}={shown}, which replaces the recipe's.")
            given[name] = value

    names = [str(x.name) for x in trained.video]
    differ = names != list(given.get("video_features") or layout.default_streams)
    if names and differ and all(layout.stream(name).present(root) for name in names):
        adopt("video_features", names, listed(names))

    text = trained.text.name or True if trained.text else False
    source, here = layout.text_at(root, text), layout.text_at(root, given.get("text_features"))
    if source is None and here and trained.video:
        adopt("text_features", False, "false")
    elif source and source.present(root) and (not here or here.search(root) != source.search(root)):
        adopt("text_features", text, str(text).lower() if text is True else text)


def adopt_shared_stream(data: Namespace, metadata: Metadata, is_chosen: Callable[[str], bool]) -> None:
    """Likewise for the stream that the model compared with the sentence, if the data would not take that one."""
    given, place = data.get("init_args", {}), metadata.preprocessing.shared_stream
    names = list(given.get("video_features") or resolve_name(data.class_path).layout.default_streams)
    if place is None or len(names) != len(metadata.preprocessing.stream_dims or ()):
        return
    taken = shared_candidates(names, given.get("shared_stream"))
    if "shared_stream" in given and taken != [names[place]] and not is_chosen("data.shared_stream"):
        log.info(f"The checkpoint has shared_stream={names[place]}, which replaces the recipe's.")
        given.shared_stream = names[place]


def check_lenders(model: MomentModel, data: MomentDataModule, command: str) -> None:
    """Compare the data with that of each model whose weights a plug-in has taken."""
    for path in (x.checkpoint for x in model.modules() if isinstance(x, Plugin) and x.checkpoint):
        lender = load(path)
        problem = reordering(lender.trained_on, lender.preprocessing, data)
        require(not problem, f"{path}: {problem}")
        if trained := lender.trained_on:
            for message in (
                *feature_differences(trained, data),
                *seen_queries(trained, data, data.splits(command)[-1]),
            ):
                log.warning(f"{path}: {message}")


def from_settings(training: dict[str, Any], metadata: Metadata, text_dim: int) -> TrainingData | None:
    """What a checkpoint of version 0.1.0 tells of its data, through the settings of the `fit` that wrote it."""
    settings = training["settings"]
    package, _, name = settings["data"].rpartition(".")
    if not package.startswith("vmr_zoo.data") or not hasattr(vmr_zoo.data, name):
        return None
    names = settings.get("data.video_features") or getattr(vmr_zoo.data, name).layout.default_streams
    text = settings.get("data.text_features")
    return TrainingData(
        video=tuple(map(Features, names, metadata.preprocessing.stream_dims or ())),
        text=Features(text if isinstance(text, str) else None, text_dim) if text_dim else None,
        labels=training["annotations"]["train"],
    )
