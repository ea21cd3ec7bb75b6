"""How the data at hand differs from a model's training data, in sentences about "the model"."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from vmr_zoo.data.datamodule import MomentDataModule
from vmr_zoo.data.features import FeatureStore
from vmr_zoo.data.glove import GloVeStore
from vmr_zoo.data.layout import GLOVE, GLOVE_FILE
from vmr_zoo.data.mixture import Data
from vmr_zoo.data.provenance import Features, TrainingData, labels_hash
from vmr_zoo.data.samples import Preprocessing, clip_mismatch
from vmr_zoo.data.streams import CLIP_TEXT, canonical_name

_SAMPLED_VIDEOS = 16


def listed(names: Sequence[object]) -> str:
    return f"[{', '.join(map(str, names))}]"


def reordering(trained: TrainingData | None, prepared: Preprocessing, data: MomentDataModule) -> str | None:
    """What is wrong, if a stream stands in another's place. Its values tell a stream, or else its name or width."""
    if not data.needs.video:
        return None
    if trained and (problem := misplaced(trained, data.video_names, [x.store for x in data.video_streams])):
        return problem
    theirs, ours = prepared.stream_dims or (), data.preprocessing.stream_dims or ()
    if theirs != ours and sorted(theirs) == sorted(ours):
        return (
            f"The model was trained on video streams of widths {listed(theirs)}, but these have {listed(ours)}. "
            "Give --data.video_features in the order of training."
        )
    return None


def misplaced(trained: TrainingData, names: Sequence[str], stores: Sequence[FeatureStore]) -> str | None:
    """`reordering`, for streams that may have no DataModule."""
    positions = [_positions(trained.video, name, store) for name, store in zip(names, stores, strict=True)]
    if not any(found and position not in found for position, found in enumerate(positions)):
        return None
    theirs = listed([x.name for x in trained.video])
    return (
        f"The model was trained on the video streams {theirs}, and {listed(names)} holds them in "
        f"another order. Give them in the order of training, as in --data.video_features '{theirs}'."
    )


def other_features(trained: TrainingData | None, prepared: Preprocessing, data: MomentDataModule) -> Iterator[str]:
    """What shows that the model would misread the features."""
    ours = data.preprocessing
    yield from other_scaling(prepared, ours)
    if trained and trained.is_converted and trained.text and ours.fingerprint:
        yield "The model was trained on a vector per token, but `vmr-zoo extract` gave this data one per sentence."
    elif trained and trained.is_converted and _reads_glove(data) and not _same_text(trained, data):
        name = trained.text.name if trained.text else None
        yield f"The model was trained on {GLOVE_FILE if name == GLOVE else _text(name)}, not on {data.text_name}."
    elif trained and not (prepared.fingerprint and ours.fingerprint) and is_training_data(trained, data):
        pairs = [*zip(trained.video, data.video_streams, strict=False)] if data.needs.video else []
        if data.needs.text and trained.text and data.text_stream and _has_probed_queries(trained, data):
            pairs.append((trained.text, data.text_stream))
        for theirs, stream in pairs:
            if theirs.matches(stream.store) is False:
                yield f"{stream.store.path} holds other values than the model was trained on."


def _reads_glove(data: MomentDataModule) -> bool:
    return bool(data.needs.text and data.text_stream and isinstance(data.text_stream.store, GloVeStore))


def other_scaling(theirs: Preprocessing, ours: Preprocessing) -> Iterator[str]:
    """Each stream and each word is scaled to unit length apart, so the model would get other numbers."""
    if theirs.stream_dims and ours.stream_dims and theirs.stream_dims != ours.stream_dims:
        widths = listed(theirs.stream_dims), listed(ours.stream_dims)
        yield f"The model was trained on video streams of widths {widths[0]}, but this data has {widths[1]}."
    for name in ("scale_text", "scale_video"):
        if theirs.stream_dims and (before := getattr(theirs, name)) != getattr(ours, name):
            yield f"The model was trained with {name}={before}, but this data has {not before}."


def renamed_features(trained: TrainingData, data: MomentDataModule) -> Iterator[str]:
    """Features under other names, whose values do not show them to be the same, as another data set's cannot."""
    if data.needs.video and trained.video:
        streams = zip(trained.video, data.video_names, data.video_streams, strict=False)
        renamed = any(theirs.name != name and not theirs.matches(x.store) for theirs, name, x in streams)
        if renamed or len(trained.video) != len(data.video_names):
            names = listed([x.name for x in trained.video])
            yield f"The model was trained on the video streams {names}, but reads {listed(data.video_names)} here."
    if data.needs.text and trained.text and data.text_stream and trained.text.name != data.text_name:
        known = _has_probed_queries(trained, data) and trained.text.matches(data.text_stream.store)
        if not known:
            yield f"The model was trained on {_text(trained.text.name)}, but reads {_text(data.text_name)} here."


def is_training_data(trained: TrainingData, data: MomentDataModule) -> bool:
    """Whether the model was trained on most of this train split, which then does not merely reuse its ids."""
    return trained.has_seen_most(data.unchecked("train"))


def _has_probed_queries(trained: TrainingData, data: MomentDataModule) -> bool:
    """Another data set has other sentences under the same qids."""
    probed = {qid for probes in trained.text.all_probes for qid in probes} if trained.text else set()
    return bool(trained.seen(x for x in data.all_records if str(x.qid) in probed))


def preprocessing_differences(theirs: Preprocessing, ours: Preprocessing) -> Iterator[str]:
    for before, now in zip(_described(theirs), _described(ours), strict=True):
        if before != now:
            yield f"The model was trained with {before}, but this data has {now}."


def training_split_differences(trained: TrainingData, data: Data) -> Iterator[str]:
    """For a run that resumes."""
    mixed = "have changed since the checkpoint, so this run mixes two versions of the data."
    if trained.labels != labels_hash(data.annotations("train")):
        yield f"The train split's labels {mixed}"
    elif trained.features not in (None, data.features_hash("train")):
        yield f"The train split's features {mixed}"


def _positions(trained: Sequence[Features], name: str, store: FeatureStore) -> list[int]:
    """Where this stream stood in training."""
    by_values = [position for position, x in enumerate(trained) if x.matches(store)]
    by_name = [position for position, x in enumerate(trained) if x.name == name]
    return by_values or by_name or [position for position, x in enumerate(trained) if x.name == canonical_name(name)]


def _text(name: str | None) -> str:
    return f"the text features {name}" if name else "the data set's usual text features"


def _described(x: Preprocessing) -> list[str]:
    sentence = "pooler_output" if x.pooled_sentence else "the mean word"
    return [
        f"clips of {x.clip_seconds:g} s (clip_seconds)" if x.clip_seconds else "clips spread evenly over each video",
        f"videos pooled to {x.max_clips} clips (max_clips)" if x.max_clips else "videos that are not pooled",
        "features of a recorded encoder" if x.fingerprint else "features of an unknown encoder",
        "no shared_stream" if x.shared_stream is None else f"stream {x.shared_stream + 1} in the space of {sentence}",
    ]


def converted_differences(
    trained: TrainingData, prepared: Preprocessing, data: MomentDataModule, stage: str
) -> Iterator[str]:
    """All differences for a converted model, whose options give no hashes, and may not give its streams' widths."""
    theirs = [str(x.name) for x in trained.video]
    if not _same_streams(trained, data):
        yield f"The model was trained on the video streams {listed(theirs)}, but reads {listed(data.video_names)} here."
    if stage in ("validate", "fine-tune") and ("val" not in data.layout.labels or data.fold is not None):
        yield (
            "This val split holds videos of the published train split. If the original was trained on that, val "
            "scores are too high, so score it with `test`."
        )
    if stage == "fine-tune":
        return
    if trained.text and not _same_text(trained, data):
        name = (trained.text and trained.text.name) or CLIP_TEXT
        yield f"The model was trained on the text features {name}, but reads {data.text_name or 'the usual ones'} here."

    videos = {x.vid: x.duration for x in data.dataset(data.splits(stage)[0]).annotations}
    seconds, store = prepared.clip_seconds or 0, data.video_streams[0].store
    sample = list(videos)[:: len(videos) // _SAMPLED_VIDEOS + 1] if seconds else []
    problems = [(vid, x) for vid in sample if (x := clip_mismatch(store.shape(vid)[0], seconds, videos[vid]))]
    if len(problems) > len(sample) / 2:
        yield f"The model was trained on clips of {seconds:g} s, but video {' '.join(problems[0])}"


def after_training(trained: TrainingData | None, prepared: Preprocessing, data: Data) -> Preprocessing:
    """That of the data. A converted model that goes on with the features of its original keeps their encoder."""
    ours = data.preprocessing
    if prepared.token_features and trained and not ours.encoder:
        known = all(_same_streams(trained, x) and _same_text(trained, x) for x in data.members)
        return replace(ours, token_features=True, encoder=prepared.encoder if known else None)
    return ours


def _same_streams(trained: TrainingData, data: MomentDataModule) -> bool:
    return [canonical_name(str(x.name)) for x in trained.video] == [canonical_name(name) for name in data.video_names]


def _same_text(trained: TrainingData, data: MomentDataModule) -> bool:
    theirs = trained.text and trained.text.name
    return canonical_name(theirs or CLIP_TEXT) == canonical_name(data.text_name or CLIP_TEXT)
