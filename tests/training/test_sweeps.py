import os
import sys
from itertools import islice
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import yaml
from wandb import wandb_agent

from vmr_zoo import DDCNet, DRNet, InputError
from vmr_zoo.cli import main
from vmr_zoo.settings import at_home, flattened
from vmr_zoo.training import runs, sweeps

SWEEPS = sorted(x for x in (Path(__file__).parents[2] / "recipes/sweeps").iterdir() if "domains" not in x.name)
ABLATIONS = sorted((Path(__file__).parents[2] / "recipes/ablations").iterdir())


def by_homes(flags, cls):
    """As a run stores them."""
    flags = dict(flags)
    if "model.similarity_level" in flags:
        flags |= dict.fromkeys(["model.ranker.level", "model.guidance.level"], flags.pop("model.similarity_level"))
    return {f"model.{at_home(cls, x[6:])}" if x.startswith("model.") else x: value for x, value in flags.items()}


@pytest.fixture
def sweep(vmr_zoo, repository, data_folder, tmp_path, monkeypatch):
    """Trials run in this process, which saves their imports."""
    (tmp_path / "recipes").symlink_to(repository / "recipes")
    commands = []

    def start(command, check):
        assert command[:3] == [sys.executable, "-m", "vmr_zoo"]
        commands.append(command[3])
        main(command[3:])

    monkeypatch.setattr(sweeps, "subprocess", SimpleNamespace(run=start))  # A run also calls git.

    def run(*flags, **changes):
        content = yaml.safe_load(Path("recipes/sweeps/drnet_table3.yaml").read_text()) | changes
        Path("mine.yaml").write_text(yaml.safe_dump(content, sort_keys=False))
        commands.clear()
        tiny = ["--config", "recipes/drnet_small.yaml", "--model.hidden_dim=8", "--trainer.max_epochs=1"]
        result = vmr_zoo("sweep", "mine.yaml", *tiny, "--data.root", data_folder, *flags)
        return result, list(commands)

    return run


@pytest.mark.slow
def test_a_sweep_goes_past_a_failure_and_then_skips_what_is_done(sweep, vmr_zoo):
    parameters = {"model.decoder_layers": {"values": [0, -1, 1]}, "model.round_to": {"value": None}}
    result, commands = sweep(parameters=parameters)
    assert (result.status, commands) == (1, 3 * ["fit"]) and "these failed: 2." in result.err
    assert sweep("--test", parameters=parameters)[1] == ["test", "fit", "test"]

    done = min(Path("runs/mine").glob("*/version_0/run.json"))
    done.write_text(done.read_text().replace('"finished": true', '"finished": false'))  # As a kill leaves it.
    result, commands = sweep("--only", "0", "[1", parameters=parameters)
    assert (result.status, commands) == (0, ["fit"])
    assert "drnet_small model.decoder_layers=1 " in vmr_zoo("report", "runs/mine").out


def test_a_sweep_tests_the_classes_that_its_trials_name(sweep, examples, tmp_path, monkeypatch):
    def in_a_new_process(command, check):
        main(command[3:])
        del sys.modules["swept"]

    (tmp_path / "swept.py").write_text(examples("extending")["my_layers.py"])
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sweeps.subprocess, "run", in_a_new_process)
    result, _ = sweep("--test", parameters={"model.layer": {"value": "swept.DilatedConv"}})
    assert result.status == 0, result.err


def test_a_sweep_repeats_what_changed_labels_or_features_bear_on(sweep, data_folder):
    def again():
        return sweep("--test", parameters={"model.decoder_layers": {"value": 0}})

    def shorten(split):
        path = data_folder / f"{split}.jsonl"
        path.write_text("".join(path.read_text().splitlines(keepends=True)[1:]))

    assert [again()[1], again()[1]] == [["fit", "test"], []]
    shorten("test")
    assert again()[1] == ["test"]
    shorten("train")
    np.savez(path := data_folder / "video/synthetic_val_0.npz", features=-np.load(path)["features"])
    result, commands = again()
    assert (
        commands == ["fit", "test"]
        and "version_0: the train labels, the train features, the val features." in result.err
    )


def test_a_sweep_is_still_done_after_its_project_has_moved(sweep, data_folder, monkeypatch):
    def again():
        result, commands = sweep("--test", "--data.root=data", parameters={"model.decoder_layers": {"value": 0}})
        return result.status, commands

    assert again() == (0, ["fit", "test"])
    Path("moved").mkdir()
    for name in ("data", "runs", "recipes"):
        Path(name).rename(f"moved/{name}")
    monkeypatch.chdir("moved")
    assert again() == (0, [])


def test_a_random_search_repeats_its_trials_when_restarted(sweep):
    search = {"method": "random", "run_cap": 1, "parameters": {"model.lr": {"min": 0.001, "max": 0.002}}}
    assert [sweep(*flags, **search)[1] for flags in ([], [], ["--count=2"])] == [["fit"], [], ["fit"]]
    assert len({runs.settings(run)["model.optimizer.lr"] for run in Path("runs/mine").glob("*/version_0")}) == 2


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"method": "bayes"}, "grid or random"),
        ({"method": "random"}, "needs run_cap"),
        ({"parameters": None}, "no parameters"),
        ({"parameters": {"model.lr": {"min": 0.1, "max": 1.0}}}, "A grid needs `values` for model.lr"),
        ({"parameters": {"config": {"value": "none.yaml"}}}, "no file none.yaml"),
        ({"command": ["rm", "${args}"]}, "the command must be"),
    ],
)
def test_a_wrong_sweep_file_starts_nothing(changes, message, sweep):
    result, commands = sweep(**changes)
    assert (result.status, commands) == (1, []) and message in result.err


def test_draws_follow_their_distributions():
    parameters = {
        "log": {"distribution": "log_uniform_values", "min": "1e-4", "max": 1},
        "whole": {"min": 2, "max": 4},
        "choice": {"values": ["a", "b"], "probabilities": [0.9, 0.1]},
    }
    trials = list(islice(sweeps.samples(parameters, seed=0), 2000))
    assert sum(x["log"] < 0.01 for x in trials) == pytest.approx(1000, abs=70)
    assert sum(x["choice"] == "b" for x in trials) == pytest.approx(200, abs=45)
    assert {x["whole"] for x in trials} == {2, 3, 4}
    with pytest.raises(InputError, match="draws from uniform"):
        next(sweeps.samples({"x": {"distribution": "beta", "min": 0, "max": 1}}, 0))


def test_every_ablation_is_in_a_sweep_over_three_seeds(repository):
    tables = [yaml.safe_load(path.read_text())["parameters"] for path in SWEEPS if "search" not in path.name]
    assert all(table["seed_everything"] == {"values": [0, 1, 2]} for table in tables)
    assert {repository / name for table in tables for name in table["config"]["values"]} == set(ABLATIONS)


@pytest.mark.slow
@pytest.mark.parametrize("path", ABLATIONS, ids=lambda path: path.stem)
def test_an_ablation_trains_with_its_settings(path, tiny):
    recipe, cls = ("ddcnet_small", DDCNet) if path.stem.startswith("ddcnet") else ("drnet_small", DRNet)
    tiny("fit", "--config", path, recipe=recipe)
    wanted = by_homes(flattened(yaml.safe_load(path.read_text())), cls)
    assert wanted.items() <= runs.settings(Path("runs", recipe, "version_0")).items()


@pytest.mark.slow
@pytest.mark.parametrize("path", SWEEPS, ids=lambda path: path.stem)
def test_the_command_that_an_agent_builds_runs(path, benchmark_files, data_folder, repository, tmp_path, monkeypatch):
    content = yaml.safe_load(path.read_text())
    trials = sweeps.samples(content["parameters"], seed=0)
    # A search's trial has a null, which an agent spells None. A table's gets a narrower model.
    trial = next(x for x in trials if None in x.values() or ("config" in x and "full" not in x["config"]))
    if "search" not in path.stem:
        trial |= {"model.hidden_dim": 16}
        benchmark_files("qvhighlights" if "drnet" in path.stem else "charades")
        data_folder = tmp_path / "root"
    (tmp_path / "recipes").symlink_to(repository / "recipes")
    monkeypatch.chdir(tmp_path)
    environment = {"WANDB_MODE": "offline", "WANDB_SWEEP_ID": "sweep", "WANDB_ERROR_REPORTING": "false"}
    environment |= {f"WANDB_{name}_DIR": str(tmp_path / name) for name in ("CACHE", "CONFIG", "DATA")}
    environment |= {"DATA_ROOT": str(data_folder), "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    monkeypatch.setattr(os, "environ", os.environ | environment)

    # The agent's own code, given what the server would send it.
    agent = object.__new__(wandb_agent.Agent)
    vars(agent).update(_sweep_command=content["command"], _run_processes={})
    vars(agent).update(dict.fromkeys(["_function", "_in_jupyter", "_forward_signals"]))
    arguments = {
        name: {"value": value}
        for name, value in (trial | {"trainer.max_epochs": 1, "trainer.accelerator": "cpu"}).items()
    }
    agent._command_run({"run_id": "trial", "program": None, "args": arguments})
    assert agent._run_processes["trial"].wait() == 0

    (run,) = Path("runs").glob("*/version_0")
    wanted = by_homes({k: x for k, x in trial.items() if k != "config"}, DRNet if "drnet" in path.stem else DDCNet)
    assert wanted.items() <= runs.settings(run).items()
    assert content["metric"]["name"] in (run / "metrics.csv").read_text().splitlines()[0].split(",")
    assert list(run.glob("wandb/offline-run-*-trial/run-trial.wandb"))


def test_a_flag_pins_a_parameter_and_count_comes_after_only(sweep, vmr_zoo):
    assert sweep("--only", "a1", "--count=1", "--seed_everything=9")[1] == ["fit"]
    (run,) = Path("runs/mine").glob("*/version_0")
    assert runs.settings(run).items() >= {"seed_everything": 9, "model.denoiser_layers": 0}.items()
    vmr_zoo("test", "--config", run / "config.yaml", "--data.shuffle_queries=true")  # It is not the sweep's test.
    assert sweep("--only", "a1", "--seed_everything=9", "--test")[1] == ["test"]
    assert "has typo among" in sweep("--only", "a1", "typo")[0].err


def test_an_overlay_adds_to_the_files_recipe(sweep, vmr_zoo, data_folder):
    flags = "--config=recipes/ablations/drnet_a1.yaml", "--count=1", "--trainer.max_epochs=1", "--model.hidden_dim=8"
    assert vmr_zoo("sweep", "recipes/sweeps/drnet_search.yaml", "--data.root", data_folder, *flags).status == 0
    (run,) = Path("runs/drnet_search").glob("*/version_0")
    wanted = {"recipe": "drnet_small", "model.denoiser_layers": 0, "model.hidden_dim": 8}
    assert runs.settings(run).items() >= wanted.items()
