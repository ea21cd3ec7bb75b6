"""Readers and writers of label and prediction files."""

from vmr_zoo.annotations.labels import read_annotations, write_annotations
from vmr_zoo.annotations.predictions import read_predictions, write_predictions

__all__ = ["read_annotations", "read_predictions", "write_annotations", "write_predictions"]
