"""The public benchmarks and their protocols. `downloads` says where their files lie."""

from pathlib import Path
from typing import Any, ClassVar, Literal

from vmr_zoo.annotations.charades import UNNUMBERED
from vmr_zoo.data import downloads
from vmr_zoo.data.datamodule import MomentDataModule
from vmr_zoo.data.splits import OWN_TRAIN, hold_out
from vmr_zoo.errors import InputError, require
from vmr_zoo.types import TVSUM_MAP, YOUTUBE_MAP, Annotation, HighlightAnnotation


class QVHighlights(MomentDataModule):
    """QVHighlights (Lei et al., 2021), with 2 s clips, in the layout of CG-DETR, UniVTG or Lighthouse.

    The streams are `slowfast` and `clip`. The test split is scored if its labelled file is there.
    """

    default_clip_seconds = 2.0
    layout = downloads.QVHIGHLIGHTS


class CharadesSTA(MomentDataModule):
    """Charades-STA (Gao et al., 2017), from its text files or the JSON Lines of UniVTG, Lighthouse or CG-DETR.

    The streams are `slowfast` and `clip`, or `vgg`, or `i3d`. There is no official validation split, so 5% of
    the training videos are held out as one.
    """

    layout = downloads.CHARADES_STA

    def without_text_features(self, records: list[Annotation]) -> set[int | str]:
        return {record.qid for record in records if str(record.qid).startswith(UNNUMBERED)}

    def annotations(self, split: str) -> list[Annotation]:
        if split == "test" or "val" in self.layout.labels:  # The user has named a val split.
            return super().annotations(split)
        train, val = hold_out(records := super().annotations("train"), 0.05)
        if self.has_pseudo_labels:  # The held-out videos and their labels stay those of the published file.
            problem = f"{self.root} has no published train split to validate on. Give --data.val_labels."
            require(OWN_TRAIN in self._labels.sources, problem)
            val = hold_out(self._labels.read(OWN_TRAIN)[1], 0.05)[1]
            held = {x.vid for x in val}
            train = [x for x in records if x.vid not in held]
        # No published text features cover the four reversed spans, and no answer could match them.
        return {"train": train, "val": [x for x in val if all(start < end for start, end in x.windows)]}[split]


class CharadesCNM(CharadesSTA):
    """The subset of Charades-STA that weakly supervised papers use (Zheng et al., 2022), with I3D features.

    Videos are pooled to at most 200 clips, and 5% of the training videos are held out to validate on.
    """

    default_max_clips = 200
    layout = downloads.CHARADES_CNM


class CharadesCD(MomentDataModule):
    """Charades-CD (Yuan et al., 2021): Charades-STA split anew, so that a position prior fails. I3D features.

    Videos are pooled to at most 200 clips.

    Args:
        test_split: "ood", whose moments lie elsewhere than in training, or "iid".
    """

    default_max_clips = 200
    layout = downloads.CHARADES_CD["ood"]

    def __init__(
        self, root: str | Path | list[Any], *, test_split: Literal["ood", "iid"] = "ood", **kwargs: Any
    ) -> None:
        require(test_split in ("ood", "iid"), f'test_split must be "ood" or "iid", not {test_split!r}.')
        self.layout = downloads.CHARADES_CD[test_split]
        super().__init__(root, **kwargs)


class TACoS(MomentDataModule):
    """TACoS (Regneri et al., 2013), in the layout of CG-DETR, UniVTG or Lighthouse, with `slowfast` and `clip`."""

    metrics = ("R1@0.3", "R1@0.5", "R1@0.7", "mIoU")
    layout = downloads.TACOS


class ActivityNetCaptions(MomentDataModule):
    """ActivityNet Captions (Krishna et al., 2017): val_1 validates, and val_2 tests.

    The streams are `c3d`, or `slowfast` and `clip`. Videos are pooled to at most 200 clips.
    """

    default_max_clips = 200
    layout = downloads.ACTIVITYNET


class HighlightDataModule(MomentDataModule):
    """One domain of a highlight benchmark, which has a rating for every clip, no windows, and a model per domain."""

    domains: ClassVar[tuple[str, ...]]
    scores_whole_videos = True

    def __init__(self, root: str | Path | list[Any], *, domain: str | None = None, **kwargs: Any) -> None:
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


class TVSum(HighlightDataModule):
    """TVSum (Song et al., 2015): 20 annotators rate each 2 s clip from 1 to 5. The query is the video's title.

    The streams are `slowfast` and `clip`, or `i3d`, which is the default where it is alone. A domain has four videos to
    train on and one to score, which is both val and test.
    """

    domains = ("BK", "BT", "DS", "FM", "GA", "MS", "PK", "PR", "VT", "VU")
    metrics = (TVSUM_MAP,)
    default_clip_seconds = 2.0
    layout = downloads.TVSUM


class YouTubeHighlights(HighlightDataModule):
    """YouTube Highlights (Sun et al., 2014): each clip is a highlight or not. The query is the domain's name.

    The streams are `slowfast` and `clip`. The one scored split is both val and test.
    """

    domains = ("dog", "gymnastics", "parkour", "skating", "skiing", "surfing")
    metrics = (YOUTUBE_MAP,)
    layout = downloads.YOUTUBE
