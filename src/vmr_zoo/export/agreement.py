"""Checking an ONNX file against the model that it was made from."""

from pathlib import Path

import numpy as np
from onnxruntime import InferenceSession, SessionOptions

from vmr_zoo.errors import InputError
from vmr_zoo.export.probes import Probe, probe
from vmr_zoo.models import MomentModel

SECONDS = 0.01
"""How far a moment's start or end may lie from PyTorch's."""

_SCORE = 1e-3  # Both relative and absolute.
_DRAWS = 3  # Rounding may tip a near tie on one random query. A fault in the graph shows on all.
_FEW_CLIPS = 3  # With no more, spans may tie by symmetry, whatever the features.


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
    for clips in sorted({1, 2, 11, 60, *past_limits}):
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
    """Between the times of two (n, 3) lists of moments. It is None past `SECONDS`, or if the scores differ.

    Args:
        ties: Let the lists part at two moments of one score. The choice between those changes all that follow.
    """
    largest = 0.0
    for one, other in zip(ours, theirs, strict=False):
        if not np.isclose(one[2], other[2], rtol=_SCORE, atol=_SCORE):
            return None
        if not (difference := float(abs(one[:2] - other[:2]).max())) <= SECONDS:
            return largest if ties else None
        largest = max(largest, difference)
    return largest if len(ours) == len(theirs) else None
