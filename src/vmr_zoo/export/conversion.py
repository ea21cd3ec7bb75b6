"""From a model to an ONNX graph."""

import json
from typing import Any

import onnx_ir as ir
import torch
from onnx_ir.passes.common import ClearMetadataAndDocStringPass, RemoveUnusedNodesPass
from onnxscript.optimizer import fold_constants

from vmr_zoo import __version__
from vmr_zoo.export.tracing import LENGTHS, dynamic_shapes, traceable
from vmr_zoo.export.translations import TRANSLATIONS
from vmr_zoo.models import MomentModel
from vmr_zoo.models.ddcnet.hiding import FUNCTION_WORDS
from vmr_zoo.tokens import WORD_PATTERN, word_key

FORMAT_VERSION = 1
_OPSET, _ML_DOMAIN = 18, "ai.onnx.ml"


def convert(model: MomentModel) -> Any:
    """An `onnx_ir.Model`, whose inputs and outputs are those of `Retrieval`."""
    module, inputs = traceable(model)
    with torch.no_grad():
        program = torch.onnx.export(
            module,
            kwargs=inputs,
            dynamic_shapes=dynamic_shapes(inputs),
            custom_translation_table=TRANSLATIONS,
            opset_version=_OPSET,
            dynamo=True,
            optimize=False,  # It takes ten times as long as the folding below, and a runtime does the rest.
            verbose=False,
        )
    assert program is not None
    converted = program.model
    fold_constants(converted, onnx_shape_inference=True)  # ONNX Runtime would warn of some that it cannot fold.
    _name(converted.graph)
    if model.word_embeddings:
        _take_strings(converted.graph, {word for x in model.word_embeddings.values() for word in x.vocabulary})
    RemoveUnusedNodesPass()(converted)
    ClearMetadataAndDocStringPass()(converted)  # They hold stack traces, with the paths of this machine.
    converted.metadata_props["vmr_zoo"] = json.dumps(_metadata(model))
    return converted


def _name(graph: Any) -> None:
    """Name the outputs and the axes. A node that checks an input is named by its message, which a runtime shows."""
    for value in graph.inputs:
        if value.name in LENGTHS:
            value.shape = ir.Shape([LENGTHS[value.name], *value.shape[1:]])
    for value, name in zip(graph.outputs, ("moments", "highlights"), strict=False):
        value.name, value.shape = name, ir.Shape([name, 3])
    for node in graph:
        node.name = node.doc_string or node.name


def _take_strings(graph: Any, vocabulary: set[str]) -> None:
    """Put before the words' keys a table that finds them. Function words count even outside the vocabulary."""
    place, keys = next(x for x in enumerate(graph.inputs) if x[1].name == "words")
    words = ir.Value(name="words", type=ir.TensorType(ir.DataType.STRING), shape=keys.shape)
    known = sorted(vocabulary | FUNCTION_WORDS)
    table = {"keys_strings": known, "values_int64s": [*map(word_key, known)], "default_int64": word_key("")}
    node = ir.node("LabelEncoder", [words], table, domain=_ML_DOMAIN, name="vocabulary")
    node.outputs[0].name = "word_keys"
    keys.replace_all_uses_with(node.outputs[0])
    graph.inputs[place], graph.opset_imports[_ML_DOMAIN] = words, 2
    graph.insert_before(graph[0], node)


def _metadata(model: MomentModel) -> dict[str, Any]:
    prepared, trained = model.preprocessing, model.trained_on
    return {
        "format_version": FORMAT_VERSION,
        "version": __version__,
        "model": type(model).__name__,
        "video_streams": [{"name": x.name, "width": x.width} for x in trained.video] if trained else None,
        "text_features": trained.text.name if trained and trained.text else None,
        "encoder": prepared.encoder,
        "word_pattern": WORD_PATTERN if model.word_embeddings else None,
        "clip_seconds": prepared.clip_seconds,
        "max_clips": prepared.max_clips,
        "longest_video": model.longest_video,
    }
