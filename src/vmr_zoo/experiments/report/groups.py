"""Finding scored runs, and grouping those that differ in their seed alone."""

import json
import logging
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from vmr_zoo.errors import require
from vmr_zoo.experiments import runs
from vmr_zoo.experiments.report.scores import read_query_scores

_SEED = "seed_everything"
# Settings that change no score, by the start of their names.
_INCIDENTAL = (
    *("ckpt_path", "config", "format_version", "wandb.", "data.num_workers", "data.cache_gb"),
    *("trainer.default_root_dir", "trainer.log", "trainer.enable_", "trainer.profiler", "trainer.num_sanity"),
)

log = logging.getLogger(__name__)


class Group(NamedTuple):
    """A row of the report."""

    label: str
    seeds: list[pd.DataFrame]  # For each, the scores of every query.


def scored_runs(roots: Sequence[Path], split: str) -> list[Path]:
    """The finished runs at or under `roots` that scored the split, oldest first."""
    for root in roots:
        require(root.is_dir(), f"There is no folder {root}.")
    found = {path.parent.resolve() for root in roots for path in root.rglob(runs.query_scores(split))}
    if unfinished := {run for run in found if not runs.record(run).get("finished")}:
        log.warning(f"Left out, as unfinished: {', '.join(sorted(map(str, unfinished)))}")
    return sorted(found - unfinished, key=lambda run: (run / runs.CONFIG).stat().st_mtime_ns)


def grouped(roots: Sequence[Path], split: str) -> list[Group]:
    """In the order of the roots, and then of age. Of runs with the same settings and seed, the newest counts."""
    groups: dict[str, dict[Any, Path]] = defaultdict(dict)
    for run in scored_runs(roots, split):
        settings = _settings(run, split)
        seed = settings.pop(_SEED, None)
        seeds = groups[json.dumps(settings, sort_keys=True)]
        if seed in seeds:
            log.info(f"{run} repeats {seeds[seed]}, and takes its place.")
        seeds[seed] = run

    def place(key: str) -> int:
        return min(n for n, root in enumerate(roots) for x in groups[key].values() if x.is_relative_to(root.resolve()))

    groups = {key: groups[key] for key in sorted(groups, key=place)}
    labels = _labels([json.loads(key) for key in groups])
    return [
        Group(label, [read_query_scores(run, split) for run in seeds.values()])
        for label, seeds in zip(labels, groups.values(), strict=True)
    ]


def _settings(run: Path, split: str) -> dict[str, Any]:
    """The settings that trained the scored checkpoint, with the scoring run's changes to model and data."""
    settings, record = runs.settings(run), runs.record(run)
    if record["command"] != "fit" and settings.get("ckpt_path"):
        checkpoint = Path(settings["ckpt_path"])
        if (checkpoint.parent / runs.CONFIG).is_file():
            training = runs.settings(checkpoint.parent)
            changes = {name: x for name, x in settings.items() if name.startswith(("model.", "data."))}
            changes.pop("data.batch_size", None)  # It matters in training alone.
            settings = training | changes | {"trained_on": training.get("data.root")}
        else:
            log.warning(f"{run} scored {checkpoint}, whose run is gone. Its training settings are unknown.")
            settings["trained_by"] = str(checkpoint.parent)
        settings["checkpoint"] = checkpoint.name
    settings.setdefault("checkpoint", runs.BEST)
    if settings.get("trained_on") == settings.get("data.root"):
        settings.pop("trained_on", None)
    settings["annotations"] = record["annotations"][split][:15]
    return {name: x for name, x in settings.items() if not name.startswith(_INCIDENTAL)}


def _labels(groups: list[dict[str, Any]]) -> list[str]:
    """The recipe, and each setting that is not the commonest among that recipe's rows."""
    labels = []
    for group in groups:
        peers = [x for x in groups if x.get("recipe") == group.get("recipe")]
        changes = []
        for name in sorted({name for x in peers for name in x}):
            ((usual, _),) = Counter(str(x.get(name)) for x in peers).most_common(1)
            if name in group and str(group[name]) != usual:
                changes.append(f"{name}={group[name]}")
        labels.append(" ".join([group.get("recipe") or group["model"], *changes]))
    return labels
