"""Every older format, turned into today's as it is read. No other module knows of one.

A migration also writes out each default that has changed since, so a default is free to be the best value.

| file | version | what changed in it |
| --- | --- | --- |
| checkpoint, saved model | 2 | DDCNet's weights have other names, and the metadata tells the training data |
| checkpoint, saved model | 3 | a part's settings are nested in it, and some weights moved with them |
| checkpoint, saved model | 4 | each weight of a `CIO` holds both directions |
| config, `run.json` | 2 | the same settings |
| `splits.json` | 2 | a video is known by its content too, and the label files by their hashes |
"""

import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from copy import copy
from pathlib import PurePosixPath
from typing import Any

from vmr_zoo.components.mamba import join_directions
from vmr_zoo.errors import InputError
from vmr_zoo.imports import in_zoo, resolve, strictly
from vmr_zoo.parts import accepted, class_path, is_a, parameters, part, part_class, unpacked
from vmr_zoo.settings import Settings, checked, completed, flattened, merged

CHECKPOINT_VERSION, CONFIG_VERSION, RECORD_VERSION, SPLITS_VERSION = 4, 2, 2, 2

TRAINING = "vmr_zoo_training"
"""Where a checkpoint of `fit` holds that run's settings and hashes."""

# With Lightning's `WeightAveraging`, the first holds the average, and the second the latest weights.
_WEIGHTS = "state_dict", "current_model_state"
# By the version that brought them, and a class of the model: regular expressions for the names of its weights.
_RENAMES = {
    (2, "DDCNet"): {
        r"^critic\.reconstructor\.": "network.reconstructor.transformer.",
        r"^critic\.(video|words)\.": r"network.reconstructor.aligner.\1.",
        r"^critic\.features\.": "network.reconstructor.aligner.text.",
        r"^critic\.": "network.reconstructor.",
        r"^proposer\.": "network.proposer.",
    },
    (3, "DDCNet"): {
        r"^network\.reconstructor\.(embedding|aligner)\.": r"network.inputs.\1.",
        r"^network\.reconstructor\.transformer\.": "network.reconstructor.",
        r"^(intra|inter|denoise)_loss\.": r"loss.\1_loss.",
        r"^alignment_loss\.": "alignment.contrast.",
    },
    (3, "DRNet"): {
        r"^network\.reconstructor\.": "network.feedback.",
        r"^network\.boundary_head\.": "network.head.boundaries.",
        r"^network\.foreground_head\.": "network.head.foreground.",
        r"^network\.span_head\.": "network.head.map.",
        r"^network\.aligner\.": "network.head.aligner.",
        r"^(intra|inter|noise)_loss\.": r"loss.\1_loss.",
    },
    (3, "DETRModel"): {r"^learner\.": "loss.teacher.", r"^set_loss\.": "loss.set_loss."},
    (3, "UniVTG"): {
        r"^network\.(video|text)\.": r"network.inputs.\1.",
        r"^(network\.layers\.\d+\.attention)\.in_proj_": r"\1.inputs.",
        r"^(network\.layers\.\d+\.attention)\.out_proj": r"\1.output",
        r"^(network\.layers\.\d+)\.attention_norm": r"\1.after_attention.norm",
        r"^(network\.layers\.\d+)\.mlp\.0": r"\1.feedforward.up",
        r"^(network\.layers\.\d+)\.mlp\.2": r"\1.feedforward.down",
        r"^(network\.layers\.\d+)\.mlp_norm": r"\1.after_feedforward.norm",
    },
}
_PARTS = (
    *("layer", "network", "generator", "matcher", "postprocessor"),
    *("intra_loss", "inter_loss", "noise_loss", "denoise_loss", "alignment_loss"),
)
_OLD_DDCNET = {
    "sigmas": 9.0,
    "denoise_weight": 1.0,
    "loss.diversity_width": None,
    "reconstructor.segments": None,
    "reconstructor.label_smoothing": 0.0,
}
_LATER_FLAGS = (
    *("optimizer", "lr_scheduler", "data.resample", "data.shared_stream", "data.crop", "data.min_batches"),
    *("data.train_labels", "data.val_labels", "data.test_labels", "data.label_unit"),
    *("data.transforms", "data.min_score", "data.weights", "data.label_names"),
)


class _Foreign:
    """Stands for the user's class under a flat `argument`, so that its home is found without importing it."""

    def __init__(self, argument: str) -> None: ...


def migrate_checkpoint(content: dict[str, Any], cls: type, model: Any = None) -> dict[str, Any]:
    """A checkpoint, or a saved model in the form of one.

    Only the `model` itself can tell where it has a `CIO`, and which weights an optimiser's state is for. Without it, an
    older file therefore stays at version 3, and loses that state.
    """
    for state in content.get("lr_schedulers", ()) if model is not None else ():
        if "lr_lambdas" in state:  # A warm-up used to count updates, however many batches each one took.
            state.setdefault("batches_per_step", 1)
    if content["vmr_zoo"]["format_version"] == CHECKPOINT_VERSION:
        return content
    if content["vmr_zoo"]["format_version"] < 3:
        content = _version_3(content, cls)
    if model is None:
        return {name: x for name, x in content.items() if name != "optimizer_states"}
    weights = content["state_dict"]
    migrated = content | {
        "vmr_zoo": content["vmr_zoo"] | {"format_version": CHECKPOINT_VERSION},
        **{key: migrate_weights(content[key], model.state_dict()) for key in _WEIGHTS if key in content},
    }
    if states := content.get("optimizer_states"):
        pairs = zip(states, model.optimised_parts(), strict=False)
        moved = [_optimizer_state(state, half, model, weights) for state, half in pairs]
        migrated["optimizer_states"] = moved + states[len(moved) :]
    return migrated


def migrate_weights(weights: dict[str, Any], wanted: Collection[str]) -> dict[str, Any]:
    """Weights of version 3 or later, for a module that has the `wanted` names."""
    weights = copy(weights)
    for name in wanted:
        if len(halves := _stored_as(name, weights)) == 2:
            weights[name] = _joined(name, [weights.pop(x) for x in halves])
    return weights


def migrate_model_settings(cls: type, settings: Settings, version: int, is_overlay: bool) -> Settings:
    """What a config says of a model of this class. What an overlay leaves out stays as it was, and is no default."""
    if version == CONFIG_VERSION or not _zoo_class(cls):
        return settings
    if is_overlay:
        return _in_effect(_families(cls), _with_public_paths(settings))
    migrated = _settings(cls, settings, complete=False)
    return accepted(cls, migrated) | {name: x for name, x in migrated.items() if name in settings}


def changed_data_defaults(config: Settings) -> list[str]:
    """The flags that give the data what was its default when a config, by the names of its flags, was written."""
    return ["--data.crop=false"] if _pooled_long_videos(config) else []


def migrate_flags(flags: Settings) -> Settings:
    """A run's settings by the names of their flags, for a report. It imports nothing from outside the zoo.

    A model of the user's own therefore keeps the flat names that it was run with.
    """
    if flags.get("format_version", 1) == CONFIG_VERSION:
        return flags
    old_defaults = {"data.crop": False} if _pooled_long_videos(flags) else {}
    flags = dict.fromkeys(_LATER_FLAGS) | old_defaults | flags | {"format_version": CONFIG_VERSION}
    flat: Settings = {}
    for key in sorted(x for x in flags if x.startswith("model.")):
        name, _, below = key.removeprefix("model.").partition(".")
        path, arguments = unpacked(flat.get(name) or {}) if below else ("", {})
        flat[name] = {"class_path": path, **arguments, below: flags[key]} if below else flags[key]
    foreign = {name: x for name, x in flat.items() if name in _PARTS and x and not in_zoo(unpacked(x)[0])}
    flat |= {name: part(_Foreign, argument=name) for name in foreign}
    with suppress(InputError), strictly(True):
        nested = flattened(_settings(resolve(flags["model"]), flat, complete=True), "model")
        for home in [name for name, x in nested.items() if x == class_path(_Foreign)]:
            nested |= flattened({home: foreign[nested.pop(f"{home}.argument")]})
        return {name: x for name, x in flags.items() if not name.startswith("model.")} | nested
    return flags


def migrate_record(record: dict[str, Any]) -> dict[str, Any]:
    """A `run.json`. The first release recorded no hash of the features or of the code."""
    if record["format_version"] == RECORD_VERSION:
        return record
    record = {"training_finished": None, "timed_out": False, "partial": False, **_with_hashes(record)}
    return record | {"format_version": RECORD_VERSION, "training": record["training"] and _training(record["training"])}


def migrate_extracted_source(source: str, size: int, digest: str) -> str:
    """What a file in an `extract` folder's `video/` was made from. Version 0.1.0 knew that by its size.

    Args:
        size: The bytes of the video file that now has that vid.
        digest: That file's hash, by which a source is known today.
    """
    return digest if source == f"{size} bytes" else source


def migrate_splits(stored: dict[str, Any], digests: Mapping[str, str]) -> dict[str, Any]:
    """An `extract` folder's `splits.json`.

    Args:
        digests: By vid, the hash of the file that each video's features were made from.
    """
    if stored["format_version"] > 1:
        return stored
    paths = {PurePosixPath(path): split for path, split in stored["videos"].items()}
    by_vid = {name: split for path, split in paths.items() for name in (path.name, path.stem)}
    by_vid |= {str(name): split for path, split in paths.items() for name in (path, path.with_suffix(""))}
    trained_last = sorted(digests.keys() & by_vid.keys(), key=lambda vid: ("test", "val", "train").index(by_vid[vid]))
    return {"videos": {digests[vid]: by_vid[vid] for vid in trained_last}, "paths": stored["videos"], "written": {}}


def _pooled_long_videos(flags: Settings) -> bool:
    """A data folder's long videos used to be pooled whole, and are now cropped by default."""
    return flags.get("format_version") == 1 and str(flags.get("data")).rpartition(".")[2] == "MomentDataModule"


def _version_3(content: dict[str, Any], cls: type) -> dict[str, Any]:
    metadata, weights = content["vmr_zoo"], {key: content[key] for key in _WEIGHTS if key in content}
    for (version, family), renames in _RENAMES.items():
        if version > metadata["format_version"] and family in _families(cls):
            weights = {key: {_renamed(name, renames): x for name, x in old.items()} for key, old in weights.items()}

    flat, training = content.get("hyper_parameters", {}), content.get(TRAINING)
    trained_on = metadata.get("trained_on") or (training and _trained_on(training, metadata, flat.get("text_dim", 0)))
    migrated = content | {
        "vmr_zoo": {"longest_video": None, **metadata, "trained_on": trained_on, "format_version": 3},
        "hyper_parameters": _settings(cls, flat, complete=True),
        **weights,
    }
    if training:
        migrated[TRAINING] = _training(training)
    return migrated


def _training(training: dict[str, Any]) -> dict[str, Any]:
    return _with_hashes(training) | {"settings": migrate_flags(training["settings"])}


def _with_hashes(record: dict[str, Any]) -> dict[str, Any]:
    return {"features": dict.fromkeys(record["annotations"]), "code": {"source": None, "modules": None}, **record}


def _trained_on(training: dict[str, Any], metadata: dict[str, Any], text_dim: int) -> dict[str, Any] | None:
    """What a checkpoint of version 1 tells of its data, through the settings of the `fit` that wrote it."""
    flags = training["settings"]
    if not flags["data"].startswith("vmr_zoo.data."):
        return None
    names = flags.get("data.video_features") or resolve(_with_public_paths(flags["data"])).layout.default_streams
    text = flags.get("data.text_features")
    streams = zip(names, metadata["preprocessing"].get("stream_dims") or (), strict=False)
    return {
        "video": [{"name": name, "width": width} for name, width in streams],
        "text": {"name": text if isinstance(text, str) else None, "width": text_dim} if text_dim else None,
        "labels": training["annotations"]["train"],
    }


def _settings(cls: type, flat: Settings, complete: bool) -> Settings:
    """From flat arguments to nested ones. Those that only a user's subclass takes stay as they are."""
    flat = {name: _noise_mask(x, bool(flat.get("text_dim"))) for name, x in _with_public_paths(flat).items()}
    if not (zoo := _zoo_class(cls)):
        return flat
    known = {*parameters(zoo), *getattr(zoo, "short_names", ())}
    effective = _in_effect(_families(cls), {name: x for name, x in flat.items() if name in known})
    if "DDCNet" in _families(cls):
        effective = _with_old_generator(_OLD_DDCNET | effective)
    nested = merged(zoo, {}, effective)
    if complete:
        nested = checked(zoo, completed(zoo, nested))
    of_subclass = parameters(cls).keys() - parameters(zoo).keys()
    return nested | {name: x for name, x in flat.items() if name not in known or name in of_subclass}


def _in_effect(families: set[str], flat: Settings) -> Settings:
    """The flat arguments without those that their constructor ignored."""
    optional = "postprocessor", "intra_loss", "inter_loss", "alignment_loss", "matcher", "network", "layer", "layers"
    flat = {name: x for name, x in flat.items() if x is not None or name not in optional}
    ignored: list[str] = []
    if "postprocessor" in flat:
        ignored += ["nms_threshold", "top_k", "round_to"]
    if "temperature" in flat:
        temperature = flat.pop("temperature")
        flat |= {f"loss.{name}.temperature": temperature for name in ("intra_loss", "inter_loss") if name not in flat}
    if flat.get("text_dim") and "DDCNet" not in families:
        ignored.append("glove")

    if "DRNet" in families:
        ignored += ["voting"] * ("postprocessor" in flat) + ["nms_threshold"] * bool(flat.get("voting"))
        ignored += ["evidence_weight"] * (not flat.get("span_map_weight"))
    elif "DDCNet" in families:
        ignored += ["easy_margin", "hard_margin"] * ("intra_loss" in flat)
        ignored += ["inter_positive", "inter_negative"] * ("inter_loss" in flat)
        ignored += ["alignment_window", "alignment_loss"] * (not flat.get("alignment_weight"))
        ignored += ["similarity_level"] * (flat.get("rank_by") != "similarity" and not flat.get("guidance_weight"))
    elif "TRDETR" in families:
        ignored.append("background_weight")
    elif "Similarity" in families and "postprocessor" in flat:
        flat["spans_per_level"] = flat.get("top_k", 10)
    return {name: x for name, x in flat.items() if name not in ignored}


def _with_old_generator(flat: Settings) -> Settings:
    """Its own arguments used to win over the model's sizes."""
    gaussian = "vmr_zoo.components.GaussianMaskGenerator"
    path, arguments = unpacked(flat.get("generator", gaussian))
    sizes = {name: arguments.pop(name) for name in ("proposals", "max_width", "sigmas") if name in arguments}
    if is_a(path := path or gaussian, resolve(gaussian)):
        arguments = accepted(part_class(path), {"pointing": False, "min_width": 0.01}) | arguments
    return flat | sizes | {"generator": {"class_path": path, "init_args": arguments}}


def _noise_mask(value: Any, has_text_features: bool) -> Any:
    """The settings that a `NoiseMask` worked out, which a user's model may hold under any name."""
    path, arguments = unpacked(value) if isinstance(value, dict) else ("", {})
    if not arguments.keys() >= {"frozen", "noise_threshold"}:
        return value
    classes = {"inputs": "vmr_zoo.components.InputEmbedding", "denoiser": "vmr_zoo.components.TextConditionedDenoiser"}
    mask = resolve("vmr_zoo.models.NoiseMask")
    nested = merged(mask, {}, classes | arguments | ({"glove": None} if has_text_features else {}))
    nested = {name: x for name, x in completed(mask, nested).items() if name in nested}
    return {"class_path": path, "init_args": nested} if path else nested


def _with_public_paths(value: Any) -> Any:
    """A part that was named through its file goes by its public name, since files have moved."""
    if isinstance(value, Mapping):
        return {name: _with_public_paths(x) for name, x in value.items()}
    if not isinstance(value, str):
        return value
    value = re.sub(
        r"^(vmr_zoo\.(?:components|data|losses|postprocessing|models\.univtg))\.\w+\.(\w+)$", r"\1.\2", value
    )
    return re.sub(r"^vmr_zoo\.models\.[\w.]+\.NoiseMask$", "vmr_zoo.models.NoiseMask", value)


def _stored_as(name: str, weights: Collection[str]) -> list[str]:
    """A `CIO` used to have a block for each direction."""
    halves = [re.sub(r"\bmamba(?=\.(\w+\.)?\w+$)", f"{x}_block", name) for x in ("forward", "backward")]
    return halves if name not in weights and all(x in weights for x in halves) else [name]


def _joined(name: str, halves: list[Any]) -> Any:
    """Of the two directions' weights, or of what an optimiser keeps for them. Their counts of steps are equal."""
    if len(halves) == 1 or not getattr(halves[0], "ndim", 0):
        return halves[0]
    return join_directions(name, halves)


def _optimizer_state(stored: dict[str, Any], optimised: Any, model: Any, weights: dict[str, Any]) -> dict[str, Any]:
    """It knows the parameters by their order alone. Some have moved, and some are joined."""
    names = {id(x): name for name, x in model.named_parameters()}
    own = {names[id(x)]: x for x in optimised.parameters()}
    sources = {name: _stored_as(name, weights) for name in own}
    ids = _optimizer_ids(stored, {old: own[name] for name in own for old in sources[name]}, weights)
    if ids is None:
        return stored
    groups = [x | {"params": []} for x in stored["param_groups"]]
    homes = {index: new for old, new in zip(stored["param_groups"], groups, strict=True) for index in old["params"]}
    state = {}
    for name, olds in sources.items():
        if (index := ids.get(olds[0])) is not None:
            homes[index]["params"].append(index)
            if index in stored["state"]:
                halves = [stored["state"][ids[x]] for x in olds]
                state[index] = {key: _joined(name, [x[key] for x in halves]) for key in halves[0]}
    return stored | {"state": state, "param_groups": groups}


def _optimizer_ids(stored: dict[str, Any], own: dict[str, Any], weights: dict[str, Any]) -> dict[str, int] | None:
    """Each stored weight's index in the optimiser, by the first of the usual orders that fits the state's shapes."""
    ids = [index for group in stored["param_groups"] for index in group["params"]]
    every = [name for name in weights if name in own]
    decayed_first = sorted(every, key=lambda name: own[name].ndim < 2 or name.endswith("A_log"))
    orders = [decayed_first, every] if len(stored["param_groups"]) == 2 else [every]
    orders += [[name for name in order if own[name].requires_grad] for order in orders]
    for found in (dict(zip(order, ids, strict=True)) for order in orders if len(order) == len(ids)):
        kept = ((name, x) for name, index in found.items() for x in stored["state"].get(index, {}).values())
        if all(x.shape == weights[name].shape for name, x in kept if getattr(x, "ndim", 0)):
            return found
    return None


def _renamed(name: str, renames: Mapping[str, str]) -> str:
    for pattern, replacement in renames.items():
        name = re.sub(pattern, replacement, name)
    return name


def _families(cls: type) -> set[str]:
    return {x.__name__ for x in cls.__mro__ if in_zoo(x.__module__)}


def _zoo_class(cls: type) -> type | None:
    """The model of the zoo that this class is, or derives from."""
    return next((x for x in cls.__mro__ if in_zoo(x.__module__) and parameters(x)), None)
