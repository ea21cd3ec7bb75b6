"""What the benchmark counts. No time is checked."""

import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from importlib import import_module
from multiprocessing import get_context

import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode


@pytest.fixture
def operators(repository, monkeypatch):
    monkeypatch.syspath_prepend(repository)
    return import_module("benchmarks.operators")


def test_the_floor_holds_the_products_of_both_passes(operators):
    layer, x = torch.nn.Linear(5, 7), torch.randn(3, 5, requires_grad=True)
    with operators.Operators() as seen:
        layer(x).relu().sum().backward()
    floor = seen.floor()
    with FlopCounterMode(display=False) as counter:
        floor()
    assert counter.get_total_flops() == 3 * (2 * 3 * 5 * 7)


def test_each_read_of_the_device_is_one_host_sync(operators):
    x = torch.ones(3, device="meta")
    with operators.HostSyncs() as syncs:
        x.sum().item(), bool(x.any()), x.tolist(), x.cpu().tolist(), (x + 1).float()
    assert syncs.count == 4


@pytest.mark.slow
def test_the_command_prints_a_row(repository, demo_folder):
    command = ["-m", "benchmarks.steps", "drnet_plus_small", "--stages=fit", "--rounds=1", f"--data={demo_folder}"]
    table = subprocess.check_output([sys.executable, *command, f"--against={repository}"], cwd=repository, text=True)
    header, _, cells = ([x.strip() for x in line.split("|")] for line in table.splitlines())
    row = dict(zip(header, cells, strict=True))
    assert row["host syncs"] == "0" and row["operators"] == row["its operators"]


@pytest.fixture
def gpu(repository, monkeypatch):
    monkeypatch.syspath_prepend(repository)
    return import_module("benchmarks.gpu")


def test_the_gpu_check_stops_a_late_part_and_keeps_what_each_printed(gpu, tmp_path):
    parts = [gpu.Part("Late", 0, "timeit 'import time; time.sleep(600)'"), gpu.Part("Wrong", 60, "no_such_module")]
    parts.append(gpu.Part("Right", 60, "calendar 2000 1"))
    assert not gpu.report(parts, "A GPU", tmp_path / "figures.md")
    late, wrong, right = (tmp_path / "figures.md").read_text().split("## ")[1:]
    assert late.startswith("Late: stopped at its deadline")
    assert wrong.startswith("Wrong: failed") and "No module named no_such_module" in wrong
    assert right.startswith("Right: passed") and "January 2000" in right
    assert gpu.report(parts[2:], "A GPU", tmp_path / "figures.md")


def test_the_gpu_checks_deadlines_lie_within_eight_minutes(gpu, monkeypatch):
    monkeypatch.setattr(gpu, "find_spec", lambda name: name)
    deadlines = [x.deadline for x in gpu.parts()]
    assert deadlines == sorted(deadlines) and deadlines[-1] <= 465 and "mamba_ssm" in gpu.parts()[-2].command


@pytest.mark.slow
def test_the_waits_are_found_under_the_names_that_lightnings_profiler_gives_them(repository, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(repository)
    waits = import_module("benchmarks.waits")
    waits.write_data(tmp_path, shrink=100)
    flags = [f"--data.root={tmp_path}", "--model.hidden_dim=16", "--trainer.max_epochs=2", "--trainer.accelerator=cpu"]
    with ProcessPoolExecutor(1, get_context("spawn")) as process:  # It patches Lightning and DRNet.
        seconds, _ = process.submit(waits.fit, repository, flags, waits.idle).result()
    assert all(seconds[name] > 0 for name in waits.COLUMNS)
