"""Trained models as graphs that run without the zoo."""

from vmr_zoo.export.onnx_file import to_onnx
from vmr_zoo.export.tracing import to_program

__all__ = ["to_onnx", "to_program"]
