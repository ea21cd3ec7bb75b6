"""The checkpoints of minghangz/cpl, and the `glove.pkl` that holds their words."""

import logging
import pickletools
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
import torch
from torch import Tensor

from vmr_zoo.components.words import WordEmbedding
from vmr_zoo.data.provenance import TrainingData
from vmr_zoo.data.samples import Preprocessing
from vmr_zoo.errors import InputError, require
from vmr_zoo.io.checkpoints import Metadata
from vmr_zoo.io.original_inputs import LONGEST, given_streams
from vmr_zoo.io.originals import Original, load_renamed
from vmr_zoo.models.cpl.losses import PUBLISHED_STEPS
from vmr_zoo.models.cpl.module import CPL, Consensus
from vmr_zoo.models.cpl.network import STRIDE
from vmr_zoo.parts import part
from vmr_zoo.postprocessing import Sorting

_RENAMES = {
    r"^frame_fc": "inputs.video",
    r"^word_fc": "inputs.words",
    r"^pred_vec": "inputs.summary",
    r"^start_vec": "inputs.start",
    r"^mask_vec": "inputs.hidden",
    r"^fc_gauss": "span_head",
    r"^fc_comp": "word_head",
    r"^trans\.decoder1\.decoder_": "video.",
    r"^trans\.decoder2\.decoder_": "text.",
    r"self_attn_layer_norm": "after_self.norm",
    r"encoder_attn_layer_norm": "after_source.norm",
    r"final_layer_norm": "after_feedforward.norm",
    r"self_attn": "to_self",
    r"encoder_attn": "to_source",
    r"in_proj_": "inputs.",
    r"out_proj": "output",
    r"\.fc1\.": ".feedforward.up.",
    r"\.fc2\.": ".feedforward.down.",
    r"^": "network.",
}
_NETWORK, _TRANSFORMER = "model.config.", "model.config.DualTransformer."
_REAL = int | float
_DEPTH = 4  # Its code writes checkpoints/DATA_SET/TAG/model-best.pt.

log = logging.getLogger(__name__)


def holds_cpl(original: Original) -> bool:
    return original.options.get("model.name") == "CPL"


def from_original(original: Original, vocabulary: Path | None = None) -> CPL:
    """`vocabulary` is its `glove.pkl`, which by default is looked for around the checkpoint."""
    option, frames = original.option, original.option("dataset.max_num_frames")
    word_dim, size = option(_NETWORK + "words_input_size"), len(original.weights["fc_comp.bias"]) - 1
    path = vocabulary or _find_vocabulary(original)
    words, vectors = read_vocabulary(path, option("dataset.vocab_size"), word_dim)
    require(len(words) == size, f"{original.path} knows {size} words, but {path} gives {len(words)}. Give its own.")
    log.info(f"The words and their vectors come from {path}.")

    require(frames >= 2 * STRIDE, f"{original.path} has max_num_frames={frames}, but CPL needs at least {2 * STRIDE}.")
    scale = frames // STRIDE / PUBLISHED_STEPS
    loss = {
        "intra_weight": option("loss.alpha_1", _REAL) * bool(original.options.get(_NETWORK + "use_negative", True)),
        "diversity_weight": option("loss.alpha_2", _REAL) / scale**2,
        "diversity_target": option("loss.lambda", _REAL) * scale,
        "whole_margin": option("loss.margin_1", _REAL),
        "side_margin": option("loss.margin_2", _REAL),
        "gamma": option(_NETWORK + "gamma", _REAL),
    }
    vote = part(Consensus, weighted=original.options.get("dataset.dataset") == "CharadesSTA")
    model = CPL(
        option(_NETWORK + "frames_input_size"),
        hidden_dim=option(_NETWORK + "hidden_size"),
        proposals=option(_NETWORK + "num_props"),
        layers=option(_TRANSFORMER + "num_decoder_layers1"),
        text_layers=option(_TRANSFORMER + "num_decoder_layers2"),
        heads=option(_TRANSFORMER + "num_heads"),
        frames=frames,
        sigmas=float(option(_NETWORK + "sigma", _REAL)),
        input_dropout=float(option(_NETWORK + "dropout", _REAL)),
        dropout=float(original.options.get(_TRANSFORMER + "dropout", 0)),
        inputs={"freeze_words": True, "feature_scale": None},
        loss={name: float(x) for name, x in loss.items()},
        postprocessor=vote if original.options.get("vote") else Sorting,
        vocabulary_size=size,
        word_dim=word_dim,
        max_words=option("dataset.max_num_words"),
    )
    model.network.inputs.embedding.set_extra_state(state := WordEmbedding.as_state(words))  # It gives that its shape.
    table = torch.cat([torch.zeros(1, word_dim), vectors])
    embedding = {"inputs.embedding.table.weight": table, "inputs.embedding._extra_state": state}
    load_renamed(model, original._replace(weights=original.weights | embedding), _RENAMES, {})
    return model


def metadata(original: Original, video_dim: int, streams: Sequence[str]) -> Metadata:
    """Its code spreads a video's clips over the duration, and does not scale them."""
    file = PurePosixPath(str(original.options.get("dataset.feature_path") or "video")).stem
    known = re.search(r"[ci]3d", file.lower())
    video = given_streams(streams or [known[0] if known else file], video_dim)
    widths = tuple(x.width for x in video)
    preprocessing = Preprocessing(stream_dims=widths if all(widths) else None, scale_video=False)
    longest = LONGEST.get(str(original.options.get("dataset.dataset")))
    return Metadata(CPL.__name__, preprocessing, longest, TrainingData(video, None, labels=""))


def _find_vocabulary(original: Original) -> Path:
    named, folders = Path(original.option("dataset.vocab_path", str)), [*original.path.absolute().parents][:_DEPTH]
    for path in (folders[0] / named.name, *(folder / named for folder in folders)):
        if path.is_file():
            return path
    raise InputError(
        f"{original.path} holds neither words nor their vectors. They are in {named} of CPL's repository. Put that "
        "file beside the checkpoint, or give it as --vocabulary FILE."
    )


def read_vocabulary(path: Path, size: int, dim: int) -> tuple[list[str], Tensor]:
    """The `size` commonest words of a `glove.pkl`, in the order of their ids, and their (words, dim) vectors.

    The file is never unpickled. Its constants are read in turn: after "w2id" each word with its row, after "id2vec" the
    rows' bytes, and after the name `Counter` each word with its count.
    """
    require(path.is_file(), f"There is no vocabulary file at {path}.")
    numbers: dict[str, dict[str, int]] = {"w2id": {}, "Counter": {}}
    rows, section, previous, sizes = [], "", None, {4 * dim}
    for value in _constants(path):
        if value in ("w2id", "id2vec", "Counter"):
            section = value
        elif section in numbers and isinstance(value, int) and isinstance(previous, str):
            numbers[section][previous] = value
        elif section == "id2vec" and isinstance(value, bytes | bytearray) and len(value) in sizes:
            rows.append(np.frombuffer(value, f"<f{len(value) // dim}").astype(np.float32))
        elif section == "id2vec" and value == "f8":  # NumPy's float64.
            sizes.add(8 * dim)
        previous = value

    ids, words = numbers["w2id"], [word for word, _ in Counter(numbers["Counter"]).most_common(size)]
    whole = sorted(ids.values()) == [*range(len(rows))] and all(x in ids and x.split() == [x] for x in words)
    require(whole and bool(words), f"{path} is not CPL's glove.pkl, with a vector of width {dim} for each word.")
    vectors = torch.from_numpy(np.stack([rows[ids[word]] for word in words]))
    require(bool(vectors.isfinite().all()), f"The vectors of {path} hold NaN or infinity.")
    return words, vectors


def _constants(path: Path) -> Iterator[Any]:
    """The strings, numbers, bytes and class names of a pickle, in order. One that recurs is given each time."""
    memo: dict[Any, Any] = {}
    latest = None
    try:
        for opcode, argument, _ in pickletools.genops(path.read_bytes()):
            if opcode.name.endswith(("PUT", "MEMOIZE")):
                memo[len(memo) if argument is None else argument] = latest
            elif opcode.name.endswith("GET"):
                yield memo.get(argument)
            elif opcode.name not in ("PROTO", "FRAME"):
                yield (latest := str(argument).rpartition(" ")[2] if opcode.name == "GLOBAL" else argument)
    except (OSError, ValueError):
        raise InputError(f"Cannot read {path}: it is truncated, or is not CPL's glove.pkl.") from None
