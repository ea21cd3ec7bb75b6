"""Finding scored runs, and grouping those that differ in their seed or fold alone: not in settings, data or code."""

import json
import logging
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from vmr_zoo.annotations.prediction_layouts import first_object
from vmr_zoo.annotations.predictions import NOTES
from vmr_zoo.errors import InputError, require
from vmr_zoo.imports import resolve, strictly
from vmr_zoo.metrics.pairing import PredictionFlags
from vmr_zoo.reports.lists import shown
from vmr_zoo.settings import flattened, merged, within
from vmr_zoo.training import runs
from vmr_zoo.training.results import read_query_scores

_SEED, _FOLD, _DOMAIN, _CHECKPOINT = "seed_everything", "data.fold", "data.domain", "checkpoint"
_CALLBACKS = "trainer.callbacks"
# Settings that change no score, by the start of their names.
_INCIDENTAL = (
    *("ckpt_path", "config", "format_version", "strict", "compile", "corpus", "verbose", "wandb."),
    *("data.num_workers", "data.prefetch", "data.cache_gb", "data.allow_"),
    *("trainer.default_root_dir", "trainer.log", "trainer.enable_", "trainer.profiler", "trainer.num_sanity"),
)
# For these, what counts is how the checkpoint was trained. The last is a plug-in's.
_AS_TRAINED = re.compile(
    r"(data\.(batch_size|min_batches|folds?|train_labels|min_score|transforms|weights)(\..+)?|model\..+\.checkpoint)$"
)
# A label leaves out a hash that differs only where these settings do, as other data has other labels.
_OF_LABELS = ("train_labels", "val_labels", "test_labels")
_EXPLAINED_BY = {
    "labels": ("data.root", "data.min_score", _DOMAIN, *(f"data.{name}" for name in _OF_LABELS)),
    "features": ("data.root", "data.video_features", "data.text_features", *_OF_LABELS),
    "code": ("modules",),
    "source": ("data.transforms",),
    "weights": ("init_from",),
}

SEEN, PART = "scored on training videos", "scored on a part of the split"

log = logging.getLogger(__name__)


class Group(NamedTuple):
    """A row of the report."""

    label: str
    seeds: Sequence[pd.DataFrame] = ()  # For each, the scores of every query.
    files: Sequence[Path] = ()  # Of predictions, one for each seed. The other fields are for a row of runs.
    runs: Sequence[Sequence[Path]] = ()  # For each seed, a run, or one for each fold.
    records: Sequence[dict[str, Any]] = ()  # Each run's `run.json`.
    seed_values: Sequence[Any] = ()
    settings: Mapping[str, Any] = {}
    notes: Sequence[str] = ()  # What a reader must know of its scores, such as why they are no fair test.
    flags: PredictionFlags = PredictionFlags("seconds")  # Of its files. A run's predictions need none.
    negatives: Sequence[Path] = ()  # Its answers to queries with no moment: a file for each seed, or folders of runs.

    @classmethod
    def of_files(cls, label: str, files: Sequence[Path], flags: PredictionFlags) -> "Group":
        """A file that still lies in its run's folder keeps that run's notes. An ensemble's holds its members'."""
        own = [(x.parent, y) for x in files for y in ("val", "test") if x.name == runs.predictions_file(y)]
        notes = [x for run, split in own if runs.is_run(run) for x in _notes(run, split)]
        for file in filter(Path.is_file, files):  # A pipe can be read only once.
            with suppress(InputError):  # Scoring will say what is wrong.
                if isinstance(held := first_object(file).get(NOTES), list):
                    notes += map(str, held)
        return cls(label, files=files, notes=notes, flags=flags)

    @property
    def domain(self) -> str | None:
        """Of a highlight benchmark."""
        return self.settings.get(_DOMAIN)

    @property
    def family(self) -> str:
        """What the rows share that differ in their domain alone."""
        return repr([x for x in self.settings.items() if not _follows_domain(x[0])])

    def has(self, name: str, value: Any) -> bool:
        """Whether a setting has this value. A short name counts, and so does a list as the label shows it."""
        if isinstance(setting := self.settings.get(name), list):
            text = f"[{', '.join(map(str, value))}]" if isinstance(value, list) else str(value)
            is_as_shown = text == shown(setting) or f" {name}={text} " in f"{self.label} "
            return is_as_shown or setting == value or _equal(setting, value)
        if name in self.settings or not name.startswith("model."):
            return _equal(self.settings.get(name, ...), value)
        own = {key.removeprefix("model."): x for key, x in self.settings.items() if key.startswith("model.")}
        with suppress(InputError), strictly(True):  # A report imports none of the user's code.
            settings = merged(cls := resolve(self.settings["model"]), {}, own)
            changed = flattened(merged(cls, settings, {name.removeprefix("model."): value}))
            return changed.keys() == (before := flattened(settings)).keys() and all(
                _equal(before[key], x) for key, x in changed.items()
            )
        return False

    def with_metrics(self, metrics: Sequence[str]) -> "Group":
        """Just those, and NaN for any that it lacks."""
        return self._replace(seeds=[x.reindex(columns=metrics) for x in self.seeds])

    def summary(self) -> dict[str, float]:
        """The count of its seeds, and each metric's mean and standard deviation over them."""
        summary: dict[str, float] = {"seeds": len(self.seeds)}
        for name, means in pd.DataFrame([x.mean() for x in self.seeds]).items():
            summary |= {name: means.mean(skipna=False), f"{name} sd": means.std(skipna=False)}
        return summary


def scored_runs(roots: Sequence[Path], split: str) -> list[Path]:
    """The runs at or under `roots` that scored the split, oldest first. They and their training are finished."""
    for root in roots:
        require(root.is_dir(), f"There is no folder {root}.")
    found, recorded = (
        {path.parent.resolve() for root in roots for path in root.rglob(name)}
        for name in (runs.scores_file(split), runs.RECORD)
    )
    # Other programs have a run.json too.
    records = {x: runs.record(x) for x in found | recorded if x in found or runs.is_run(x)}
    unfinished = {run for run, record in records.items() if not record.get("finished")}
    unfinished |= {run for run in found - unfinished if runs.settings(run)["trainer.fast_dev_run"]}
    fits = [record for record in records.values() if record.get("command") == "fit"]
    premature = {run for run in found - unfinished if _scored_too_early(records[run], fits)}
    for reason, left_out in {"unfinished": unfinished, "scores of an unfinished `fit`": premature}.items():
        if left_out:
            log.warning(f"Left out, as {reason}: {', '.join(sorted(map(str, left_out)))}")
    # `predict` answers the val split only for a submission.
    whole = [run for run in found - unfinished - premature if split in records[run]["annotations"]]
    reasons = {
        "Scored on a part of the split alone": [x for x in whole if records[x].get("partial")],
        "trainer.max_time stopped the training of": [x for x in whole if records[x].get("timed_out")],
        "No `fit` was found to show that the training finished": [x for x in whole if _lost_its_fit(records[x], fits)],
    }
    for reason, affected in reasons.items():
        if affected:
            log.warning(f"{reason}: {', '.join(sorted(map(str, affected)))}")
    return sorted(whole, key=lambda run: records[run]["started"])


def _scored_too_early(record: dict[str, Any], fits: list[dict[str, Any]]) -> bool:
    """A run whose checkpoint was copied out of its folder does not say. Its `fit` may."""
    if record["training_finished"] is not None:
        return not record["training_finished"]
    finished = [fit["finished"] for fit in fits if fit["training"] == record["training"]]
    return bool(finished) and not any(finished)


def _lost_its_fit(record: dict[str, Any], fits: list[dict[str, Any]]) -> bool:
    """Its checkpoint was copied out of a run that is not here."""
    unknown = record["training"] and record["training_finished"] is None
    return bool(unknown) and not any(fit["training"] == record["training"] for fit in fits)


def grouped(roots: Sequence[Path], split: str) -> list[Group]:
    """In the order of the roots, and then of age. Of runs with the same settings and seed, the newest counts."""
    groups: dict[str, dict[tuple[Any, Any], Path]] = defaultdict(dict)
    found = {run: _settings(run, split) for run in scored_runs(roots, split)}
    for run in found:
        settings = dict(found[_fitted_twin(run, found, split)])
        seed, fold = settings.pop(_SEED, None), settings.get(_FOLD) if split == "val" else None
        if fold is not None:
            settings[_FOLD] = "pooled"
        group = groups[json.dumps(settings, sort_keys=True)]
        if (seed, fold) in group:
            log.info(f"{run} repeats {group[seed, fold]}, and takes its place.")
        group[seed, fold] = run

    def place(key: str) -> int:
        return min(n for n, root in enumerate(roots) for x in groups[key].values() if x.is_relative_to(root.resolve()))

    groups = {key: groups[key] for key in sorted(groups, key=place)}
    rows = [json.loads(key) for key in groups]
    return [_group(*x, split) for x in zip(_labels(rows), rows, groups.values(), strict=True)]


def _fitted_twin(run: Path, settings: dict[Path, dict[str, Any]], split: str) -> Path:
    """A baseline with no checkpoint fits itself on the spot. This is the `fit` that it repeats, or else the run."""
    if settings[run][_CHECKPOINT]:
        return run
    own = {name: x for name, x in settings[run].items() if name != _CHECKPOINT}
    alike = (other for other, x in settings.items() if x[_CHECKPOINT] and x.items() >= own.items())
    return next((x for x in alike if read_query_scores(x, split).equals(read_query_scores(run, split))), run)


def _group(label: str, settings: dict[str, Any], members: dict[tuple[Any, Any], Path], split: str) -> Group:
    """The folds of a seed make one table, in which each query was scored by the model that had not seen it."""
    seeds: dict[Any, list[Path]] = defaultdict(list)
    for (seed, _), run in members.items():
        seeds[seed].append(run)
    pooled = any(fold is not None for _, fold in members)
    for first, *others in seeds.values():
        if pooled and 1 + len(others) < (folds := runs.settings(first)["data.folds"]):
            log.warning(f"With {first}, only {1 + len(others)} of {folds} folds were found.")
    return Group(
        label,
        [pd.concat(read_query_scores(run, split) for run in found).sort_index() for found in seeds.values()],
        runs=[*seeds.values()],
        records=[runs.record(run) for run in members.values()],
        seed_values=[*seeds],
        settings=settings,
        notes=[note for run in members.values() for note in _notes(run, split)],
    )


def _notes(run: Path, split: str) -> list[str]:
    if not (record := runs.record(run)):
        return []
    validated = record["training"] and record["training"]["annotations"]["val"]
    chosen = split == "test" and validated and validated == record["annotations"].get(split)
    applies = {
        SEEN: record.get("seen_videos", {}).get(split),
        "checkpoint chosen on the scored queries": chosen and Path(runs.settings(run)["ckpt_path"]).name != runs.LAST,
        PART: record.get("partial"),
        "trained on pseudo-labels": record.get("pseudo_labels"),
    }
    return [note for note in applies if applies[note]]


def joined_notes(groups: Sequence[Group]) -> str:
    return "; ".join(dict.fromkeys(note for group in groups for note in group.notes))


def scored_alike(rows: Sequence[Sequence[Group]], split: str) -> bool:
    """Whether rows of runs, each with a group for each domain, had the same labels."""
    return len({frozenset(x.settings[f"{split}_labels"] for x in groups) for groups in rows}) < 2


def _follows_domain(name: str) -> bool:
    return name == _DOMAIN or ("." not in name and name.endswith(("_labels", "_features")))


def _settings(run: Path, split: str) -> dict[str, Any]:
    """The settings that trained the scored checkpoint, with the scoring run's changes to model and data."""
    settings, record = runs.settings(run), runs.record(run)
    checkpoint = Path(settings.get("ckpt_path") or runs.BEST)
    if training := record["training"]:
        scoring = ("model.", "data.", f"trainer.limit_{split}_batches")
        changes = {name: x for name, x in settings.items() if name.startswith(scoring) and not _AS_TRAINED.match(name)}
        settings = training["settings"] | (changes if record["command"] != "fit" else {})
        if settings["data.root"] != training["settings"]["data.root"]:
            settings["trained_on"] = training["settings"]["data.root"]
    elif settings.get("ckpt_path"):
        log.warning(f"{run} scored {checkpoint}, which `fit` did not write. Its training settings are unknown.")
        settings["trained_by"] = str(checkpoint.parent)
    if record.get("partial"):
        settings["queries"] = len(read_query_scores(run, split))
    settings[_CHECKPOINT] = checkpoint.name if training or settings.get("ckpt_path") else None
    settings |= _fingerprints(record, split)
    return {name: x for name, x in settings.items() if not name.startswith(_INCIDENTAL)}


def _fingerprints(record: dict[str, Any], split: str) -> dict[str, Any]:
    """Short hashes of the data and the code, in training and in scoring. Those that a run lacks are None."""
    code, training = record["code"], record["training"]
    hashes = {"code": code["source"]}
    if training:
        hashes = runs.training_hashes(training) | {"val_labels": training["annotations"]["val"]}
        hashes["scoring_code"] = code["source"] if code["source"] != hashes["code"] else None
        hashes["resumed_from"] = training.get("history")
        hashes["initial_weights"] = training.get("initial_weights")
    hashes[f"{split}_labels"] = record["annotations"][split]
    hashes[f"{split}_features"] = record["features"][split]
    return {name: x and x.removeprefix("sha256:")[:8] for name, x in hashes.items()} | {"modules": code["modules"]}


def _labels(groups: list[dict[str, Any]]) -> list[str]:
    """The recipe or else the model's class, and each setting on which the rows of that name disagree."""
    labels, names = [], [x.get("recipe") or x["model"].rpartition(".")[-1] for x in groups]
    for title, group in zip(names, groups, strict=True):
        peers = [x for name, x in zip(names, groups, strict=True) if name == title]
        varying = [name for name in group if name != "modules" and _varies(name, _alike(name, group, peers))]
        short = {_short_name(name, group): shown(group[name], [x.get(name) for x in peers]) for name in varying}
        if isinstance(group.get(_CALLBACKS), str) and _CALLBACKS in short:  # One that was given alone.
            short[_CALLBACKS] = group[_CALLBACKS].rpartition(".")[2]
        labels.append(" ".join([title, *(f"{name}={short[name]}" for name in sorted(short))]))
    return labels


def _short_name(name: str, settings: dict[str, Any]) -> str:
    """`model.lr` for `model.optimizer.lr`, and so on, by the table of the zoo's model or part that it lies in."""
    for owner in (x for x in sorted(settings) if name.startswith(f"{x}.") and within(x, ["model"])):
        with suppress(InputError), strictly(True):
            for short, home in getattr(resolve(settings[owner]), "short_names", {}).items():
                if name == f"{owner}.{home}":
                    return f"{owner}.{short}"
    return name


def _alike(name: str, group: dict[str, Any], peers: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """The rows among which a difference in this setting or hash needs saying."""
    causes = () if "." in name else _EXPLAINED_BY.get(name.rpartition("_")[-1], ())
    peers = [x for x in peers if name in x or not causes]  # A row with no `fit` has no hashes of one.
    if name.endswith("code") and not all(x["modules"] for x in peers):  # Code that is not known is other code.
        return peers
    return [x for x in peers if all(x.get(cause) == group.get(cause) for cause in causes)]


def _varies(name: str, groups: list[dict[str, Any]]) -> bool:
    """A part's argument is compared among the rows that have that part."""
    part = name.rpartition(".")[0]
    classes = [x.get(part) for x in groups if name in x]
    return len({str(x.get(name)) for x in groups if x.get(part) in classes}) > 1


def _equal(setting: Any, wanted: Any) -> bool:
    """As a report's label shows it. YAML reads 1e-3 as text."""
    with suppress(TypeError, ValueError):
        return float(setting) == float(wanted)
    return str(setting) == str(wanted)
