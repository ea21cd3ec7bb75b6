"""From a model to an ONNX graph, and the check of its file against that model. It needs the `export` extra."""

import json
import math
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir
import torch
from onnx_ir.passes.common import ClearMetadataAndDocStringPass, RemoveUnusedNodesPass
from onnxruntime import InferenceSession, SessionOptions
from onnxscript.optimizer import fold_constants

from vmr_zoo import __version__
from vmr_zoo.errors import InputError
from vmr_zoo.export.tracing import LENGTHS, Probe, dynamic_shapes, probe, traceable
from vmr_zoo.export.translations import TRANSLATIONS
from vmr_zoo.models import MomentModel
from vmr_zoo.tokens import FUNCTION_WORDS, WORD_PATTERN, word_key

FORMAT_VERSION = 1
_OPSET, _ML_DOMAIN = 18, "ai.onnx.ml"

_SECONDS = 0.01  # How far a moment's start or end may lie from PyTorch's.
_SCORE = 1e-3  # Both relative and absolute.
_DRAWS = 3  # Rounding may tip a near tie on one random query. A fault in the graph shows on all.
_FEW_CLIPS = 3  # With no more, spans may tie by symmetry, whatever the features.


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
    ClearMetadataAndDocStringPass()(converted)  # They hold stack traces, with the exporting computer's paths.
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
    index, keys = next(x for x in enumerate(graph.inputs) if x[1].name == "words")
    words = ir.Value(name="words", type=ir.TensorType(ir.DataType.STRING), shape=keys.shape)
    known = sorted(vocabulary | FUNCTION_WORDS)
    table = {"keys_strings": known, "values_int64s": [*map(word_key, known)], "default_int64": word_key("")}
    node = ir.node("LabelEncoder", [words], table, domain=_ML_DOMAIN, name="vocabulary")
    node.outputs[0].name = "word_keys"
    keys.replace_all_uses_with(node.outputs[0])
    graph.inputs[index], graph.opset_imports[_ML_DOMAIN] = words, 2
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


def check_file(model: MomentModel, path: Path) -> dict[int, float]:
    """Run both on random queries, and refuse a file that differs.

    Returns:
        For each number of clips that was tried, the largest difference in a moment's start or end, in seconds.
    """
    options = SessionOptions()
    options.log_severity_level = 4  # Its errors are raised as well.
    session = InferenceSession(path, options, providers=["CPUExecutionProvider"])
    prepared, differences = model.preprocessing, {}
    past_limits = [x + 1 for x in (prepared.clip_limit, prepared.max_clips) if x]
    most = model.whole_up_to / prepared.clip_seconds if prepared.clip_seconds else math.inf
    for clips in sorted({int(min(x, max(0.99 * most, 1))) for x in (1, 2, 11, 60, *past_limits)}):
        words = min(clips, 40)
        found = (_difference(model, session, probe(model, clips, words, words, x), clips) for x in range(_DRAWS))
        if (difference := next((x for x in found if x is not None), None)) is None:
            raise InputError(f"ONNX Runtime and PyTorch give different answers for a {clips}-clip video.")
        differences[clips] = difference
    return differences


def _difference(model: MomentModel, session: InferenceSession, query: Probe, clips: int) -> float | None:
    """In seconds, or None if the answers are not the same."""
    moments, *highlights = session.run(None, query.inputs)
    arguments = query._asdict()
    if highlights and largest_difference(highlights[0], np.array(model.highlights(**arguments))) is None:
        return None
    return largest_difference(moments, np.array(model.retrieve(**arguments)).reshape(-1, 3), clips <= _FEW_CLIPS)


def largest_difference(ours: np.ndarray, theirs: np.ndarray, ties: bool = False) -> float | None:
    """Between the times of two (n, 3) lists of moments. It is None past `_SECONDS`, or if the scores differ.

    Args:
        ties: Let the lists part at two moments of one score. The choice between those changes all that follow.
    """
    largest = 0.0
    for one, other in zip(ours, theirs, strict=False):
        if not np.isclose(one[2], other[2], rtol=_SCORE, atol=_SCORE):
            return None
        if not (difference := float(abs(one[:2] - other[:2]).max())) <= _SECONDS:
            return largest if ties else None
        largest = max(largest, difference)
    return largest if len(ours) == len(theirs) else None
