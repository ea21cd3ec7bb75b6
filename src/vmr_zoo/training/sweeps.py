"""`vmr-zoo sweep`: a W&B sweep file's trials, one after another, with no server."""

import logging
import math
import os
import random
import re
import subprocess
import sys
from collections.abc import Iterator, Sequence
from hashlib import sha256
from itertools import count, islice, product
from pathlib import Path
from typing import Any

from vmr_zoo.catalogue import find_config
from vmr_zoo.errors import InputError, require
from vmr_zoo.files import read_mapping
from vmr_zoo.imports import in_zoo, paths_in
from vmr_zoo.settings import flag_name, flattened
from vmr_zoo.training import runs

_PROGRAM = ["${env}", "${interpreter}", "-m", "vmr_zoo", "fit"]

Trial = dict[str, Any]

log = logging.getLogger(__name__)


def run_sweep(
    path: Path, flags: Sequence[str], out: Path, count: int | None, seed: int, only: Sequence[str], test: bool
) -> None:
    """Each trial has a folder under `out`, named by a hash of its flags and config files.

    Args:
        flags: For every run. An option given here replaces that option in the file's command or parameters.
        only: Words, one of which must be among a trial's values.
        test: Whether to score each run's best checkpoint on the test split.
    """
    sweep, given = read_mapping(path), _joined(flags)
    shared, count = _shared_flags(path, sweep, given), count or sweep.get("run_cap")
    trials = _trials(path, sweep, count, seed, pinned={_option(x) for x in given} - {"config"})
    for word in only:
        require(any(word in str([*x.values()]) for x in trials), f"No trial of {path} has {word} among its values.")
    trials = [x for x in trials if not only or any(word in str([*x.values()]) for word in only)][:count]

    failed = []
    for number, trial in enumerate(trials, start=1):
        own = [f"--{name}={value}" for name, value in trial.items()]
        folder = out / _fingerprint([*shared, *own])
        log.info(f"Trial {number} of {len(trials)}, in {folder}: {' '.join(own)}")
        fit = _once(folder, "fit", [*shared, *own, f"--trainer.default_root_dir={folder}"])
        if not fit or (test and not _once(folder, "test", _test_flags(fit, [*shared, *own]), after=fit)):
            failed.append(str(number))
    require(not failed, f"Of {len(trials)} trials, these failed: {', '.join(failed)}. Run again to retry them.")
    log.info(f"All {len(trials)} trials are done. Compare them with: vmr-zoo report {out}")


def _test_flags(fit: Path, flags: list[str]) -> list[str]:
    """A run's config imports nothing by itself, so trust the packages of the classes that the trial's flags name."""
    from vmr_zoo.training.layers import Layers  # It imports Lightning.

    layers, config = Layers(flags), (fit / runs.CONFIG).read_text(encoding="utf-8")
    named = {x.partition(".")[0] for x in paths_in(layers.named) if not in_zoo(x)}
    packages = sorted(named & {*re.findall(r"class_path: (\w+)", config)})
    roots = [f"--data.root={x.values['data.root']}" for x in layers.layers if "data.root" in x.values]  # It may move.
    return [f"--config={fit / runs.CONFIG}", *roots[-1:], *(f"--trust={x}" for x in (*layers.trusted, *packages))]


def _once(folder: Path, command: str, flags: list[str], after: Path | None = None) -> Path | None:
    """The folder's finished run of this command line on today's data and code, which is made if there is none.

    Args:
        after: The run whose checkpoint it scores.

    Returns:
        None if the run fails.
    """

    def same(others: list[str]) -> bool:
        return [x for x in others if folder.name not in x] == [x for x in flags if folder.name not in x]  # It may move.

    def newest(since: Path | None) -> Path | None:
        found = [run for run in runs.finished(folder, command) if same(runs.record(run)["flags"])]
        run = max(found, key=runs.number, default=None)
        return None if run and since and runs.number(run) <= runs.number(since) else run

    if run := newest(after):
        if not (changed := _changes(runs.record(run), flags)):
            log.info(f"Its {command} is already done.")
            return run
        log.info(f"Its {command} is repeated, as these have changed since {run}: {', '.join(changed)}.")
    subprocess.run([sys.executable, "-m", "vmr_zoo", command, *flags], check=False)
    return newest(run or after)


def _changes(record: dict[str, Any], flags: list[str]) -> list[str]:
    """What the same flags would read otherwise today than that run did."""
    from vmr_zoo.training.reopening import fingerprints  # It imports Lightning, which a first start does not need.

    try:
        now = fingerprints(record["command"], flags)
    except InputError:  # The run will say what is wrong.
        return ["its data or its settings"]
    hashes = {"the source code": (record["code"]["source"], now.code["source"])}
    hashes["the transforms' source code"] = record["code"].get("transforms"), now.code.get("transforms")
    for split in now.annotations:
        hashes[f"the {split} labels"] = record["annotations"][split], now.annotations[split]
        hashes[f"the {split} features"] = record["features"][split], now.features[split]
    return [name for name, (before, today) in hashes.items() if before not in (None, today)]


def _trials(path: Path, sweep: dict[str, Any], count: int | None, seed: int, pinned: set[str]) -> list[Trial]:
    method, parameters = sweep.get("method"), sweep.get("parameters")
    require(method in ("grid", "random"), f"{path}: without W&B's server the method is grid or random, not {method}.")
    require(method == "grid" or bool(count), f"{path}: a random search needs run_cap, or --count.")
    require(count is None or (isinstance(count, int) and count > 0), f"The count of trials cannot be {count}.")
    if not parameters or not isinstance(parameters, dict):
        raise InputError(f"{path} has no parameters.")
    free = {name: spec for name, spec in parameters.items() if _option(name) not in pinned}
    return list(grid(free) if method == "grid" else islice(samples(free, seed), count))


def _shared_flags(path: Path, sweep: dict[str, Any], given: list[str]) -> list[str]:
    command = sweep.get("command") or []
    require(
        command[: len(_PROGRAM)] == _PROGRAM and command[-1] == "${args}",
        f"{path}: the command must be {', '.join(_PROGRAM)}, any flags, and ${{args}}.",
    )
    replaced = {_option(flag) for flag in given}
    if not any("model" in flattened(config) for config in _configs(given)):
        replaced.discard("config")  # Overlays add to the file's recipe.
    kept = [x for x in _joined([*map(str, command[len(_PROGRAM) : -1])]) if _option(x) not in replaced]

    def expand(match: re.Match[str]) -> str:
        option = match.string.partition("=")[0]
        require(match[1] in os.environ, f"Give {option}, or set the environment variable {match[1]}.")
        return os.environ[match[1]]

    flags = [re.sub(r"\$\{envvar:(\w+)\}", expand, flag) for flag in kept] + given
    # Later settings win, so the recipes go first.
    return sorted(flags, key=lambda flag: not flag.startswith("--config="))


def _joined(arguments: Sequence[str]) -> list[str]:
    """`--option value` as `--option=value`."""
    flags, rest = [], iter(arguments)
    for argument in rest:
        require(argument.startswith("--"), f"Expected an option such as --data.root DIR, but got {argument!r}.")
        flags.append(argument if "=" in argument else f"{argument}={next(rest, '')}")
    return flags


def _option(flag: str) -> str:
    return flag_name(flag.removeprefix("--").partition("=")[0])


def _configs(flags: list[str]) -> list[dict[str, Any]]:
    return [read_mapping(find_config(x.removeprefix("--config="))) for x in flags if x.startswith("--config=")]


def _fingerprint(flags: list[str]) -> str:
    return sha256(repr((flags, _configs(flags))).encode()).hexdigest()[:10]


def grid(parameters: dict[str, dict[str, Any]]) -> Iterator[Trial]:
    """Every combination. The first parameter changes slowest."""
    choices = {name: _choices(name, spec) for name, spec in parameters.items()}
    for name, values in choices.items():
        require(values is not None, f"A grid needs `values` for {name}, or whole numbers as its min and max.")
    return (dict(zip(choices, values, strict=True)) for values in product(*choices.values()))


def samples(parameters: dict[str, dict[str, Any]], seed: int) -> Iterator[Trial]:
    """Random trials without end. One seed always gives the same ones."""
    rng = random.Random(seed)
    return ({name: _draw(name, spec, rng) for name, spec in parameters.items()} for _ in count())


def _choices(name: str, spec: dict[str, Any]) -> Any:
    require(isinstance(spec, dict), f"The parameter {name} needs `value`, `values`, or `min` and `max`.")
    if "value" in spec:
        return [spec["value"]]
    if "values" in spec:
        require(isinstance(spec["values"], list) and bool(spec["values"]), f"The values of {name} must be a list.")
        return spec["values"]
    bounds = spec.get("min"), spec.get("max")
    if all(type(x) is int for x in bounds) and spec.get("distribution", "int_uniform") == "int_uniform":
        require(spec["min"] <= spec["max"], f"The min of {name} is above its max.")
        return range(spec["min"], spec["max"] + 1)
    return None


def _draw(name: str, spec: dict[str, Any], rng: random.Random) -> Any:
    if choices := _choices(name, spec):
        return rng.choices(choices, spec.get("probabilities"))[0]
    try:
        low, high = float(spec["min"]), float(spec["max"])  # YAML reads 1e-4 as text.
    except (KeyError, TypeError, ValueError):
        raise InputError(f"The parameter {name} needs `value`, `values`, or numbers as `min` and `max`.") from None
    distribution = spec.get("distribution", "uniform")
    if distribution == "uniform":
        return rng.uniform(low, high)
    require(
        distribution == "log_uniform_values" and min(low, high) > 0,
        f"{name}: a local sweep draws from uniform, int_uniform, and log_uniform_values between positive bounds.",
    )
    return math.exp(rng.uniform(math.log(low), math.log(high)))
