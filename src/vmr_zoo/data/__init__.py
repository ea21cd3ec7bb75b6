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

__all__ = [
    "ActivityNetCaptions",
    "CharadesCD",
    "CharadesCNM",
    "CharadesSTA",
    "MomentDataModule",
    "QVHighlights",
    "TACoS",
    "TVSum",
    "YouTubeHighlights",
    "glove_features",
    "read_annotations",
    "write_synthetic_data",
]
