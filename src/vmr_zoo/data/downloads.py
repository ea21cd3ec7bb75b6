"""Where each benchmark's files can be had, and the names and folders that they unpack to.

Text features are filed under the ids of the release that they came with. So its JSON Lines come before the data set's
own label files, and where a root holds several releases, their labels and their features are tried in the same order.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from vmr_zoo.data.layout import DATA_FOLDER, Layout, Source, text_features, video_features
from vmr_zoo.data.splits import SPLITS

_MOMENT_DETR = "https://github.com/jayleicn/moment_detr"
_CG_DETR = "https://github.com/wjun0830/CGDETR"
_LIGHTHOUSE = "https://github.com/line/lighthouse"
_UNIVTG = "https://github.com/showlab/UniVTG/blob/main/install.md"
_2D_TAN = "https://github.com/microsoft/VideoX/tree/master/2D-TAN"
_CPL = "https://github.com/minghangz/cpl"
_LGI = "http://cvlab.postech.ac.kr/research/LGI/charades_data.tar.gz"

_FROM_LIGHTHOUSE = f"Download them from {_LIGHTHOUSE}."
_FROM_ANY = f"Download them from {_CG_DETR}, {_LIGHTHOUSE} or {_UNIVTG}."

_NAMES = {  # Of a video stream, and of the text features.
    _CG_DETR: ("{}_features", "clip_text_features"),
    _LIGHTHOUSE: ("{}", "clip_text"),
    _UNIVTG: ("vid_{}", "txt_clip"),
}
_ORDER = _LIGHTHOUSE, _UNIVTG, _CG_DETR


def _folders(*names: str) -> list[str]:
    """A data set's own folders under each of its names: bare, in a checkout, and as UniVTG's archives hold them."""
    return [parent + x for parent in ("", "features/", "data/", "data/home/qinghonglin/univtg/data/") for x in names]


def _labels(folders: Sequence[str], origin: str, **names: Sequence[str]) -> dict[str, Source]:
    folders = [*folders, *(f"{x}/metadata" for x in folders), "annotations", "data", "metadata"]
    return {split: Source(f"the {split} split", x, origin, folders=folders) for split, x in names.items()}


def _streams(folders: Sequence[str], origin: str = _FROM_ANY, order: Sequence[str] = _ORDER) -> dict[str, Source]:
    """SlowFast and CLIP under each project's names, and Lighthouse's ResNet."""
    names = [_NAMES[project][0] for project in order]
    streams = {x: video_features(x, [name.format(x) for name in names], origin, folders) for x in ("slowfast", "clip")}
    return streams | {"resnet": video_features("resnet", ["resnet"], _FROM_LIGHTHOUSE, folders)}


def _with_clip_text(
    labels: Mapping[str, Source], folders: Sequence[str], order: Sequence[str] = _ORDER, **other_streams: Source
) -> Layout:
    text = text_features([*(_NAMES[project][1] for project in order), "query_features"], _FROM_ANY, folders)
    return Layout(labels, _streams(folders, order=order) | other_streams, ["slowfast", "clip"], text, is_published=True)


_QVH = _folders("qvhighlight", "qvhighlights", "QVHighlight")
QVHIGHLIGHTS = _with_clip_text(
    _labels(
        _QVH,
        f"It is in the folder data/ of {_MOMENT_DETR}.",
        train=["highlight_train_release.jsonl", "qvhighlights_train.jsonl"],
        val=["highlight_val_release.jsonl", "qvhighlights_val.jsonl"],
        test=["highlight_test_with_gt.jsonl", "highlight_test_release.jsonl", "qvhighlights_test.jsonl"],
    ),
    [*_QVH, *(f"{x}/features" for x in _QVH), "features"],  # Moment-DETR's archive held one folder, `features`.
    (_CG_DETR, _UNIVTG, _LIGHTHOUSE),
    pann=video_features("pann", ["pann"], _FROM_LIGHTHOUSE, _QVH),
)

_CHARADES = _folders("charades", "Charades", "charades_sta", "Charades-STA")
CHARADES_STA = _with_clip_text(
    _labels(
        _CHARADES,
        f"It is in data/charades/ of {_LIGHTHOUSE}, and as a text file in data/Charades-STA/ of {_2D_TAN}.",
        **{
            x: [
                f"charades_{x}.jsonl",
                f"charades_{x}_release.jsonl",
                f"charades_sta_{x}_tvr_format.jsonl",
                f"charades_sta_{x}.txt",
            ]
            for x in ("train", "test")
        },
    ),
    _CHARADES,
    (_UNIVTG, _LIGHTHOUSE, _CG_DETR),
    vgg=video_features(
        "vgg",
        ["vgg", "vgg_rgb_features", "rgb_features", "vgg_features/rgb_features", "charades_vgg_rgb.hdf5"],
        f"Download them from {_CG_DETR} or {_2D_TAN}.",
        _CHARADES,
    ),
    i3d=video_features(
        "i3d",
        ["i3d_features", "i3d", "i3d_finetuned", "features/i3d_finetuned"],
        f"CPL's copy is gone, and {_LGI} may be too. SlowFast and CLIP features can stand in, with "
        f"--data.video_features '[slowfast, clip]' or the recipe ddcnet_charades_clip_slowfast. {_FROM_ANY}",
        _CHARADES,
    ),
)


def _charades_words(origin: str, **names: Sequence[str]) -> Layout:
    """Nobody publishes text features for these splits."""
    labels = _labels(_CHARADES, origin, **names)
    return replace(CHARADES_STA, labels=labels, default_streams=["i3d"], text=DATA_FOLDER.text, text_is_optional=True)


CHARADES_CNM = _charades_words(f"It is in data/charades/ of {_CPL}.", train=["train.json"], test=["test.json"])
CHARADES_CD = {
    x: _charades_words(
        "It is published at https://github.com/yytzsy/grounding_changing_distribution.",
        train=["charades_train.json"],
        val=["charades_val.json"],
        test=[f"charades_test_{x}.json"],
    )
    for x in ("ood", "iid")
}

_ANET = _folders("activitynet", "ActivityNet", "anet")
ACTIVITYNET = Layout(
    _labels(
        _ANET,
        f"It is in data/ActivityNet/ of {_2D_TAN}, where val.json is val_1 and test.json is val_2.",
        train=["activitynet_train_release.jsonl", "train.json"],
        val=["activitynet_val_release.jsonl", "val_1.json", "val.json"],
        test=["val_2.json", "test.json"],
    ),
    _streams(_ANET, f"Download them from {_LIGHTHOUSE} or {_UNIVTG}.")
    | {
        "c3d": video_features(
            "c3d",
            ["sub_activitynet_v1-3.c3d.hdf5", "c3d"],
            f"The official download is gone, and {_2D_TAN} links to a copy. SlowFast and CLIP features can stand in, "
            "with --data.video_features '[slowfast, clip]' or the recipe ddcnet_activitynet_clip_slowfast. "
            + _FROM_LIGHTHOUSE,
            _ANET,
        )
    },
    ["c3d"],
    text_features(["text", "clip_text"], f"Those of {_LIGHTHOUSE} need its labels, and do not cover val_2.", _ANET),
    text_is_optional=True,
    is_published=True,
)

_TACOS = _folders("tacos")
TACOS = _with_clip_text(
    _labels(
        _TACOS,
        f"It is in data/tacos/ of {_LIGHTHOUSE}.",
        **{x: [f"tacos_{x}_release.jsonl", f"{x}.jsonl"] for x in SPLITS},
    ),
    _TACOS,
)


def _highlights(names: Sequence[str], train: str, val: str) -> Layout:
    """Lighthouse's labels, or the same under CG-DETR's names. The one scored split serves as val and as test."""
    name, folders = names[0], _folders(*names)
    files = {split: [f"{name}_{split}_release.jsonl", x] for split, x in {"train": train, "val": val}.items()}
    labels = _labels(folders, f"It is in data/{name}/ of {_LIGHTHOUSE}.", **files)
    return _with_clip_text(labels | {"test": labels["val"]}, folders)


YOUTUBE = _highlights(["youtube_highlight", "youtube_uni", "youtube"], "youtube_train.jsonl", "youtube_valid.jsonl")
_TVSUM = _highlights(["tvsum"], "tvsum_train.jsonl", "tvsum_val.jsonl")
_I3D = video_features(
    "i3d", ["i3d", "video_features"], f"Download them from {_CG_DETR} or {_LIGHTHOUSE}.", _folders("tvsum")
)
TVSUM = replace(_TVSUM, streams={**_TVSUM.streams, "i3d": replace(_I3D, parts=("_rgb", "_opt"))}, other_streams=["i3d"])
