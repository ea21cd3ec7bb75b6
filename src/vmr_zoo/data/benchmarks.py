"""The public benchmarks: their file names, layouts and protocols."""

from collections.abc import Sequence

from vmr_zoo.data.datamodule import MomentDataModule
from vmr_zoo.data.layout import Layout, Source, text_features, video_features
from vmr_zoo.data.splits import hold_out
from vmr_zoo.types import Annotation

_MOMENT_DETR = "https://github.com/jayleicn/moment_detr"
_LIGHTHOUSE = "https://github.com/line/lighthouse"
_UNIVTG = "https://github.com/showlab/UniVTG"


def _labels(what: str, names: Sequence[str], origin: str) -> Source:
    folders = ("", "annotations/", "data/", "metadata/")
    return Source(what, [folder + name for name in names for folder in folders], origin)


class QVHighlights(MomentDataModule):
    """QVHighlights (Lei et al., 2021), with 2 s clips, in the layout of Moment-DETR, UniVTG or Lighthouse.

    The streams are `slowfast` and `clip`. The test split is scored if its labelled file is there.
    """

    _FEATURES = f"Published as moment_detr_features.tar.gz at {_MOMENT_DETR}."
    _LABELS = f"Published in the folder data/ of {_MOMENT_DETR}."

    default_clip_seconds = 2.0
    layout = Layout(
        labels={
            "train": _labels("the train split", ["highlight_train_release.jsonl", "qvhighlights_train.jsonl"], _LABELS),
            "val": _labels("the val split", ["highlight_val_release.jsonl", "qvhighlights_val.jsonl"], _LABELS),
            "test": _labels(
                "the test split",
                ["highlight_test_with_gt.jsonl", "highlight_test_release.jsonl", "qvhighlights_test.jsonl"],
                _LABELS,
            ),
        },
        streams={
            "slowfast": video_features(
                "slowfast",
                ["features/slowfast_features", "slowfast_features", "vid_slowfast", "slowfast"],
                _FEATURES,
            ),
            "clip": video_features("clip", ["features/clip_features", "clip_features", "vid_clip", "clip"], _FEATURES),
        },
        default_streams=["slowfast", "clip"],
        text=text_features(["features/clip_text_features", "clip_text_features", "txt_clip", "clip_text"], _FEATURES),
    )


class CharadesSTA(MomentDataModule):
    """Charades-STA (Gao et al., 2017), from its text files or the JSON Lines of UniVTG or Lighthouse.

    The streams are `slowfast` and `clip`, or `vgg`. There is no official validation split, so 5% of the
    training videos are held out as one.
    """

    _FEATURES = f"Published at {_LIGHTHOUSE} and {_UNIVTG}."
    _LABELS = f"Published at https://github.com/jiyanggao/TALL, and as JSON Lines at {_LIGHTHOUSE}."

    # JSON Lines come first: text features are filed under the ids of the release that they came with.
    layout = Layout(
        labels={
            "train": _labels(
                "the train split",
                ["charades_train.jsonl", "charades_train_release.jsonl", "charades_sta_train.txt"],
                _LABELS,
            ),
            "test": _labels(
                "the test split",
                ["charades_test.jsonl", "charades_test_release.jsonl", "charades_sta_test.txt"],
                _LABELS,
            ),
        },
        streams={
            "slowfast": video_features("slowfast", ["slowfast", "vid_slowfast", "slowfast_features"], _FEATURES),
            "clip": video_features("clip", ["clip", "vid_clip", "clip_features"], _FEATURES),
            "vgg": video_features(
                "vgg",
                ["vgg", "vgg_rgb_features", "rgb_features"],
                "Published at https://prior.allenai.org/projects/charades, and as one HDF5 file at "
                "https://github.com/microsoft/2D-TAN.",
            ),
        },
        default_streams=["slowfast", "clip"],
        text=text_features(["clip_text", "txt_clip", "clip_text_features"], _FEATURES),
    )

    def annotations(self, split: str) -> list[Annotation]:
        if split == "test":
            return super().annotations("test")
        train, val = hold_out(super().annotations("train"), 0.05)
        # No published text features cover the four reversed spans, and no answer could match them.
        return {"train": train, "val": [x for x in val if any(start < end for start, end in x.windows)]}[split]
