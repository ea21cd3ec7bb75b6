"""Tracing a model with torch.export."""

from copy import deepcopy
from typing import Any

import torch
from torch import Tensor
from torch.export import Dim, ExportedProgram

from vmr_zoo.components import Mamba
from vmr_zoo.export.probes import probe
from vmr_zoo.export.retrieval import Retrieval
from vmr_zoo.internals import tracing_any_length
from vmr_zoo.models import MomentModel
from vmr_zoo.tokens import word_keys

LENGTHS = {"video": "clips", "text": "tokens", "words": "words"}
"""The inputs whose first axis has any length, and its name."""


def to_program(model: MomentModel) -> ExportedProgram:
    """The model's `retrieve()` for any number of clips and words, as a program of `torch.export`.

    It takes the inputs of `to_onnx`'s graph as keyword tensors, with `words` as `vmr_zoo.tokens.word_keys` gives them.
    """
    module, inputs = traceable(model)
    with torch.no_grad(), tracing_any_length():
        return torch.export.export(module, (), inputs, dynamic_shapes=dynamic_shapes(inputs))


def traceable(model: MomentModel) -> tuple[Retrieval, dict[str, Tensor]]:
    """A copy of the model, on the CPU and in evaluation mode, with inputs to trace it on."""
    model = deepcopy(model).cpu().eval()
    for module in model.modules():
        if isinstance(module, Mamba):
            module.backend = "auto"  # The back ends in plain PyTorch would unroll for one length.
    example = probe(model, clips=37, tokens=7, words=5)
    model.retrieve(**example._asdict())  # It says what is wrong with a model that cannot answer.
    arrays = example.inputs
    inputs = {x: word_keys([example.sentence])[0] if x == "words" else torch.from_numpy(arrays[x]) for x in arrays}
    return Retrieval(model).eval(), inputs


def dynamic_shapes(inputs: dict[str, Tensor]) -> dict[str, Any]:
    return {name: {0: Dim.DYNAMIC} if name in LENGTHS else None for name in inputs}
