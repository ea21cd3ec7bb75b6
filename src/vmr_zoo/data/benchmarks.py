"""The public benchmarks: their file names, layouts and protocols."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar, Literal

from vmr_zoo.annotations.charades import UNNUMBERED
from vmr_zoo.data.datamodule import MomentDataModule
from vmr_zoo.data.layout import DATA_FOLDER, Layout, Source, text_features, video_features
from vmr_zoo.data.splits import SPLITS, hold_out
from vmr_zoo.errors import InputError, require
from vmr_zoo.types import TVSUM_MAP, YOUTUBE_MAP, Annotation, HighlightAnnotation

_MOMENT_DETR = "https://github.com/jayleicn/moment_detr"
_LIGHTHOUSE = "https://github.com/line/lighthouse"
_UNIVTG = "https://github.com/showlab/UniVTG"
_CPL = "https://github.com/minghangz/cpl"
_LGI = "https://github.com/JonghwanMun/LGI4temporalgrounding"


def _labels(what: str, names: Sequence[str], origin: str) -> Source:
    folders = ("", "annotations/", "data/", "metadata/")
    return Source(what, [folder + name for name in names for folder in folders], origin)


def _published_layout(name: str, labels: Mapping[str, Sequence[str]]) -> Layout:
    """SlowFast and CLIP features under UniVTG's or Lighthouse's names, or in a checkout of Lighthouse.

    Args:
        name: Of the data set's folders in that checkout.
        labels: Each split's file names, with Lighthouse's first.
    """
    origin = f"Published at {_LIGHTHOUSE} and {_UNIVTG}."
    files = {
        split: _labels(f"the {split} split", x, f"Published in data/{name}/ of {_LIGHTHOUSE}.")
        for split, x in labels.items()
    }
    streams = {x: video_features(x, [x, f"vid_{x}", f"features/{name}/{x}"], origin) for x in ("slowfast", "clip")}
    return Layout(
        labels={split: replace(x, paths=[*x.paths, f"data/{name}/{labels[split][0]}"]) for split, x in files.items()},
        streams=streams,
        default_streams=[*streams],
        text=text_features(["clip_text", "txt_clip", f"features/{name}/clip_text"], origin),
        is_published=True,
    )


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
        is_published=True,
    )


_CHARADES_FEATURES = f"Published at {_LIGHTHOUSE} and {_UNIVTG}."
_CHARADES_STREAMS = {
    "slowfast": video_features("slowfast", ["slowfast", "vid_slowfast", "slowfast_features"], _CHARADES_FEATURES),
    "clip": video_features("clip", ["clip", "vid_clip", "clip_features"], _CHARADES_FEATURES),
    "vgg": video_features(
        "vgg",
        ["vgg", "vgg_rgb_features", "rgb_features"],
        "Published at https://prior.allenai.org/projects/charades, and as one HDF5 file at "
        "https://github.com/microsoft/2D-TAN.",
    ),
    "i3d": video_features(
        "i3d",
        ["i3d_features", "i3d", "i3d_finetuned", "features/i3d_finetuned"],
        f"Published as the folder i3d_finetuned at {_LGI}, and as i3d_features.hdf5 at {_CPL}.",
    ),
}


def _words_only(labels: dict[str, Source], streams: dict[str, Source], default_stream: str) -> Layout:
    """The layout of a benchmark for which nobody publishes text features."""
    return Layout(labels, streams, [default_stream], DATA_FOLDER.text, text_is_optional=True, is_published=True)


class CharadesSTA(MomentDataModule):
    """Charades-STA (Gao et al., 2017), from its text files or the JSON Lines of UniVTG or Lighthouse.

    The streams are `slowfast` and `clip`, or `vgg`, or `i3d`. There is no official validation split, so 5% of
    the training videos are held out as one.
    """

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
        streams=_CHARADES_STREAMS,
        default_streams=["slowfast", "clip"],
        text=text_features(["clip_text", "txt_clip", "clip_text_features"], _CHARADES_FEATURES),
        is_published=True,
    )

    def without_text_features(self, records: list[Annotation]) -> set[int | str]:
        return {record.qid for record in records if str(record.qid).startswith(UNNUMBERED)}

    def annotations(self, split: str) -> list[Annotation]:
        if split == "test" or "val" in self.layout.labels:  # The user has named a val split.
            return super().annotations(split)
        train, val = hold_out(super().annotations("train"), 0.05)
        # No published text features cover the four reversed spans, and no answer could match them.
        return {"train": train, "val": [x for x in val if all(start < end for start, end in x.windows)]}[split]


class CharadesCNM(CharadesSTA):
    """The subset of Charades-STA that weakly supervised papers use (Zheng et al., 2022), with I3D features.

    Videos are pooled to at most 200 clips, and 5% of the training videos are held out to validate on.
    """

    default_max_clips = 200
    layout = _words_only(
        {
            split: _labels(f"the {split} split", [f"{split}.json"], f"Published in data/charades/ of {_CPL}.")
            for split in ("train", "test")
        },
        _CHARADES_STREAMS,
        "i3d",
    )


class CharadesCD(MomentDataModule):
    """Charades-CD (Yuan et al., 2021): Charades-STA split anew, so that a position prior fails. I3D features.

    Videos are pooled to at most 200 clips.

    Args:
        test_split: "ood", whose moments lie elsewhere than in training, or "iid".
    """

    default_max_clips = 200
    layout = _words_only({}, _CHARADES_STREAMS, "i3d")  # The labels depend on `test_split`.

    def __init__(self, root: str | Path, *, test_split: Literal["ood", "iid"] = "ood", **kwargs: Any) -> None:
        require(test_split in ("ood", "iid"), f'test_split must be "ood" or "iid", not {test_split!r}.')
        origin = "Published at https://github.com/yytzsy/grounding_changing_distribution."
        names = {"train": "train", "val": "val", "test": f"test_{test_split}"}
        labels = {split: _labels(f"the {x} split", [f"charades_{x}.json"], origin) for split, x in names.items()}
        self.layout = _words_only(labels, _CHARADES_STREAMS, "i3d")
        super().__init__(root, **kwargs)


class TACoS(MomentDataModule):
    """TACoS (Regneri et al., 2013), from the JSON Lines of UniVTG or Lighthouse, with `slowfast` and `clip`."""

    metrics = ("R1@0.3", "R1@0.5", "R1@0.7", "mIoU")
    layout = _published_layout("tacos", {x: [f"tacos_{x}_release.jsonl", f"{x}.jsonl"] for x in SPLITS})


class ActivityNetCaptions(MomentDataModule):
    """ActivityNet Captions (Krishna et al., 2017), with C3D features: val_1 validates, and val_2 tests.

    Videos are pooled to at most 200 clips.
    """

    _LABELS = "Published at https://cs.stanford.edu/people/ranjaykrishna/densevid/."
    _FEATURES = "Published at http://activity-net.org/challenges/2016/download.html."

    default_max_clips = 200
    layout = _words_only(
        {
            "train": _labels("the train split", ["train.json"], _LABELS),
            "val": _labels("the val_1 split", ["val_1.json"], _LABELS),
            "test": _labels("the val_2 split", ["val_2.json"], _LABELS),
        },
        {"c3d": video_features("c3d", ["sub_activitynet_v1-3.c3d.hdf5", "c3d"], _FEATURES)},
        "c3d",
    )


def _highlight_layout(name: str, train: Sequence[str], val: Sequence[str]) -> Layout:
    """The one scored split serves as val and as test."""
    layout = _published_layout(name, {"train": train, "val": val})
    return replace(layout, labels={**layout.labels, "test": layout.labels["val"]})


class HighlightDataModule(MomentDataModule):
    """One domain of a highlight benchmark, which has a rating for every clip, no windows, and a model per domain."""

    domains: ClassVar[tuple[str, ...]]
    scores_whole_videos = True

    def __init__(self, root: str | Path, *, domain: str | None = None, **kwargs: Any) -> None:
        """
        Args:
            domain: The one to train and score on. It must be given.
        """
        require(
            domain in self.domains,
            f"{type(self).__name__} has a model for each domain. Give --data.domain as one of "
            f"{', '.join(self.domains)}" + (f", not {domain!r}." if domain else "."),
        )
        self.domain = domain
        super().__init__(root, **kwargs)
        require(
            self.fold is None or not self._validates_on_test,
            f"The val split of {type(self).__name__} is its test split, so a fold would train on test videos. "
            "Leave out --data.fold, or name other videos with --data.val_labels.",
        )

    @property
    def _validates_on_test(self) -> bool:
        return self.layout.labels["val"] is self.layout.labels["test"]

    def annotations(self, split: str) -> list[Annotation]:
        records, path = super().annotations(split), self.layout.labels[split].find(self.root)
        rated = [x for x in records if isinstance(x, HighlightAnnotation) and x.metric in self.metrics]
        require(bool(rated), f"{path} does not hold a 'label' and a 'domain' for each video, as {type(self).__name__}.")
        if not (chosen := [x for x in rated if x.domain == self.domain]):
            raise InputError(f"{path} has no video of the domain {self.domain}.")
        return [*chosen]

    def setup(self, stage: str) -> None:
        super().setup(stage)
        if stage == "fit" and self._validates_on_test:
            warning = (
                f"{type(self).__name__} has one scored split, which is both val and test. Choosing best.ckpt on it is "
                "the published protocol, and flatters the score. Report that of last.ckpt beside it."
            )
            self._labels.say([warning])


_TVSUM = _highlight_layout(
    "tvsum", ["tvsum_train_release.jsonl", "tvsum_train.jsonl"], ["tvsum_val_release.jsonl", "tvsum_val.jsonl"]
)
_I3D = video_features("i3d", ["i3d", "features/tvsum/i3d"], f"Published at {_LIGHTHOUSE}.")


class TVSum(HighlightDataModule):
    """TVSum (Song et al., 2015): 20 annotators rate each 2 s clip from 1 to 5. The query is the video's title.

    The streams are `slowfast` and `clip`, or `i3d`. A domain has four videos to train on and one to score, which is
    both val and test.
    """

    domains = ("BK", "BT", "DS", "FM", "GA", "MS", "PK", "PR", "VT", "VU")
    metrics = (TVSUM_MAP,)
    default_clip_seconds = 2.0
    layout = replace(_TVSUM, streams={**_TVSUM.streams, "i3d": replace(_I3D, parts=("_rgb", "_opt"))})


class YouTubeHighlights(HighlightDataModule):
    """YouTube Highlights (Sun et al., 2014): each clip is a highlight or not. The query is the domain's name.

    The streams are `slowfast` and `clip`. The one scored split is both val and test.
    """

    domains = ("dog", "gymnastics", "parkour", "skating", "skiing", "surfing")
    metrics = (YOUTUBE_MAP,)
    layout = _highlight_layout(
        "youtube_highlight",
        ["youtube_highlight_train_release.jsonl", "youtube_train.jsonl"],
        ["youtube_highlight_val_release.jsonl", "youtube_valid.jsonl"],
    )
