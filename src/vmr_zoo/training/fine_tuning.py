"""What a model takes from another that was trained before: the layers that fit, and the metadata that still holds."""

import logging
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from vmr_zoo.components import WordEmbedding
from vmr_zoo.components.freezing import is_frozen
from vmr_zoo.data.samples import Preprocessing
from vmr_zoo.errors import InputError, require
from vmr_zoo.io.checkpoints import Metadata, StoredModel
from vmr_zoo.models import MomentModel
from vmr_zoo.settings import WIDTHS, differences, within

Weights = Mapping[str, Any]

_LEAST_SHARE = 0.4  # Of the matrices. Another hidden_dim leaves up to a quarter, and DRNet gives UniVTG a third.
_LISTED = 5  # Modules in a line of the log.

log = logging.getLogger(__name__)


def inherited_metadata(stored: StoredModel, model: MomentModel) -> Metadata:
    """Without what rests on features of another width. The record of the training data stays, for the leak checks."""
    metadata, old = stored.metadata, stored.metadata.preprocessing
    same_video, same_text = (stored.settings.get(x, getattr(model, x)) == getattr(model, x) for x in WIDTHS)
    if same_video and same_text:
        return metadata
    # The projection that is kept expects its features as before.
    kept: dict[str, Any] = {"scale_video": old.scale_video, "clip_limit": old.clip_limit} if same_video else {}
    kept |= {"scale_text": old.scale_text} if same_text else {}
    return metadata._replace(preprocessing=Preprocessing(**kept), matcher=None)


def take_weights(model: MomentModel, stored: StoredModel, source: MomentModel, borrowed: Weights) -> None:
    """Load each layer that fits, and log what was loaded, what is new and what was left.

    Args:
        source: A model with the stored settings. It tells which class of module each stored weight belongs to.
        borrowed: The weights that plug-ins have taken from other models, and keep.
    """
    own, theirs = model.state_dict(), stored.weights
    rows = _shared_vocabularies(model, source, stored, borrowed)
    taken: dict[str, Any] = {}
    for path, names in _layers(model):
        if all(x in theirs and x not in borrowed for x in names) and _same_kind(model, source, path):
            taken |= _fitted({x: own[x] for x in names}, theirs, rows, _word_counts(model))

    _check_enough(model, source, stored, taken)
    new = [x for x in own if x not in taken and x not in borrowed]
    _check_frozen(model, new, stored)
    model.load_state_dict(own | taken)

    left = [x for x in theirs if x not in taken]
    if not (new or left or borrowed):
        log.info("Loaded all of the model's weights.")
        return
    log.info(f"Loaded {_summary(taken, model, own, 'model')}.")
    if new:
        log.info(f"New are {_summary(new, model, own, 'model')}.")
    if left:
        log.info(f"Left out are {_summary(left, source, theirs, 'checkpoint')}.")


# Which layers fit


def _layers(model: nn.Module) -> list[tuple[str, list[str]]]:
    """The names of the weights that are taken together or not at all, each group with the path of its module."""
    modules, groups = dict(model.named_modules(remove_duplicate=False)), defaultdict(list)
    embeddings = [path for path, x in modules.items() if isinstance(x, WordEmbedding)]
    for name in model.state_dict():
        groups[next((x for x in embeddings if within(name, [x])), name.rpartition(".")[0])].append(name)
    layers = []
    for path, names in groups.items():
        # The tokens that a network holds beside its layers have nothing to do with each other.
        is_network = path not in embeddings and path in modules and any(True for _ in modules[path].children())
        are_apart = is_network and not any("bias" in x.rpartition(".")[2] for x in names)
        layers += [(path, [x]) for x in names] if are_apart else [(path, names)]
    return layers


def _same_kind(model: nn.Module, source: nn.Module, path: str) -> bool:
    """Whether both have this module in one class, or in a class and its subclass.

    A layer of torch's means nothing by itself, so the same must hold for the nearest module around it that is not.
    """
    try:
        ours, theirs = type(model.get_submodule(path)), type(source.get_submodule(path))
    except AttributeError:
        return False
    is_stock = any(x.__module__.startswith("torch.") for x in (ours, theirs))
    return _related(ours, theirs) and (not is_stock or _same_kind(model, source, path.rpartition(".")[0]))


def _related(one: type, other: type) -> bool:
    return issubclass(one, other) or issubclass(other, one)


def _word_counts(model: MomentModel) -> set[int]:
    """The lengths by which a weight shows that it has a row for each word, as a reconstructor's output layer has."""
    return {x.size + 1 for x in model.word_embeddings.values()}


def _shared_vocabularies(
    model: MomentModel, source: MomentModel, stored: StoredModel, borrowed: Weights
) -> set[tuple[int, int]]:
    """Our rows and theirs, for each word table that is taken. Only there does a word keep its id."""
    rows = set()
    for path, ours in model.word_embeddings.items():
        theirs, key = source.word_embeddings.get(path), f"{path}._extra_state"
        if theirs is None or theirs.dim != ours.dim or key not in stored.weights or key in borrowed:
            continue
        known = len(WordEmbedding.from_state(stored.weights[key]))
        require(
            known <= ours.size,
            f"{stored.source} knows {known} words, so vocabulary_size cannot be {ours.size}. Give at least {known}.",
        )
        if ours.glove and ours.glove != theirs.glove:  # A stored path may be gone, but a new one is a mistake.
            require(Path(ours.glove).expanduser().is_file(), f"There is no GloVe file at {ours.glove}.")
        rows.add((ours.size + 1, theirs.size + 1))
    return rows


def _fitted(layer: Weights, theirs: Weights, rows: set[tuple[int, int]], word_counts: set[int]) -> Weights:
    """Their weights for one of our layers, or none."""
    found = {}
    for name, ours in layer.items():
        x = theirs[name]
        if name.endswith("_extra_state"):
            found[name] = x
        elif ours.ndim and x.ndim and (len(ours), len(x)) in rows and ours.shape[1:] == x.shape[1:]:
            found[name] = ours.clone()
            found[name][: len(x)] = x[: len(ours)]
        elif ours.shape == x.shape and not (ours.ndim and len(ours) in word_counts):
            found[name] = x
        else:
            return {}
    return found


# Refusals


def _check_enough(model: MomentModel, source: MomentModel, stored: StoredModel, taken: Weights) -> None:
    """Matrices are counted, whatever their size: a word table or a wide projection can outweigh a whole network."""
    ours, theirs = (
        [name for name, x in y.named_parameters() if x.ndim > 1 and len(x) not in _word_counts(y)]
        for y in (model, source)
    )
    fit, most = sum(x in taken for x in ours), min(len(ours), len(theirs))
    is_related = _related(type(model), type(source))
    if fit >= _LEAST_SHARE * most and (fit or is_related):
        return
    causes = [] if type(model) is type(source) else [f"holds a {stored.name}, and this is a {type(model).__name__}"]
    free = [*model.inference_settings, "loss", "optimizer"]
    shared = {name: x for name, x in stored.settings.items() if name in model.hparams}
    is_kin = is_related or type(model).__base__ is type(source).__base__ is not MomentModel
    if is_kin and (changes := differences(shared, dict(model.hparams), free)):
        causes.append(f"has {changes}")
    raise InputError(
        f"Almost nothing of {stored.source} fits this model, just {fit} of its {len(ours)} weight matrices. It "
        f"{'. It '.join(causes) or 'was written by other code'}. Use its class and sizes, or leave out --init_from."
    )


def _check_frozen(model: MomentModel, new: Collection[str], stored: StoredModel) -> None:
    """A vocabulary is spared, since its vectors may come from GloVe."""
    sizes = _sizes(model, model.state_dict())
    modules = dict(model.named_modules(remove_duplicate=False))
    spared = [path for path, x in model.word_embeddings.items() if x.glove]
    stuck = [x for x in new if sizes[x] and is_frozen(modules[x.rpartition(".")[0]]) and not within(x, spared)]
    require(
        not stuck,
        f"{stored.source} has no weights that fit {', '.join(_modules(stuck, sizes))}, which would be frozen at "
        "random values. Freeze only what is loaded, and give a frozen noise mask a checkpoint of these features.",
    )


# The log


def _sizes(model: nn.Module, weights: Weights) -> dict[str, int]:
    """The number of parameters under each name, which is 0 for a buffer or a vocabulary."""
    buffers = dict(model.named_buffers(remove_duplicate=False))
    others = {name for name, x in weights.items() if name.endswith("_extra_state") or not isinstance(x, Tensor)}
    return {name: 0 if name in buffers or name in others else x.numel() for name, x in weights.items()}


def _modules(names: Collection[str], sizes: Mapping[str, int]) -> dict[str, int]:
    """The outermost modules that hold only these weights, each with its number of parameters, the largest first."""

    def paths(name: str) -> list[str]:
        return [name.rsplit(".", n)[0] for n in range(name.count("."), -1, -1)]

    mixed = {path for name in sizes.keys() - set(names) for path in paths(name)}
    found: Counter[str] = Counter()
    for name in names:
        found[next(x for x in paths(name) if x not in mixed)] += sizes[name]
    return dict(found.most_common())


def _summary(names: Collection[str], model: MomentModel, weights: Weights, whose: str) -> str:
    """The share leaves out the weights with a row for each word, most of which may be unused."""
    sizes, word_counts = _sizes(model, weights), _word_counts(model)
    counted = {name: n for name, n in sizes.items() if n > 0 and not word_counts & {*weights[name].shape[:1]}}
    share = sum(counted.get(x, 0) for x in names) / max(sum(counted.values()), 1)
    modules, aside = [*_modules(names, sizes)], ", word tables aside" if word_counts else ""
    more = f" and {len(modules) - _LISTED} more" if len(modules) > _LISTED else ""
    return f"{share:.1%} of the {whose}'s parameters{aside}: {', '.join(modules[:_LISTED])}{more}"
