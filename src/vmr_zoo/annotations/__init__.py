"""Readers and writers of label and prediction files."""

from vmr_zoo.annotations.labels import read_annotations, write_annotations
from vmr_zoo.annotations.predictions import read_predictions, write_predictions
from vmr_zoo.annotations.prose import read_times

__all__ = ["read_annotations", "read_predictions", "read_times", "write_annotations", "write_predictions"]
