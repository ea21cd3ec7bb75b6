"""DataModules: labels and features on disk to batches."""

from vmr_zoo.annotations import read_annotations
from vmr_zoo.data.benchmarks import (
    ActivityNetCaptions,
    CharadesCD,
    CharadesCNM,
    CharadesSTA,
    QVHighlights,
    TACoS,
    TVSum,
    YouTubeHighlights,
)
from vmr_zoo.data.datamodule import MomentDataModule
from vmr_zoo.data.glove import glove_features
from vmr_zoo.data.synthetic import write_synthetic_data
from vmr_zoo.data.transforms import Crop, DropWords, Shift, Speed, Splice, Transform

__all__ = [
    "ActivityNetCaptions",
    "CharadesCD",
    "CharadesCNM",
    "CharadesSTA",
    "Crop",
    "DropWords",
    "MomentDataModule",
    "QVHighlights",
    "Shift",
    "Speed",
    "Splice",
    "TACoS",
    "TVSum",
    "Transform",
    "YouTubeHighlights",
    "glove_features",
    "read_annotations",
    "write_synthetic_data",
]
