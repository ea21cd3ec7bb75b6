"""Against the real client, offline."""

import json
import struct
from pathlib import Path

import pandas as pd
import pytest
import wandb
import yaml
from wandb.proto.wandb_internal_pb2 import Record

from vmr_zoo.metrics import evaluator
from vmr_zoo.training.callbacks.tracking import SECTIONS, workspace

BLOCK = 32768


@pytest.fixture(autouse=True)
def offline(tmp_path, monkeypatch):
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    for name in ("CACHE", "CONFIG", "DATA"):
        monkeypatch.setenv(f"WANDB_{name}_DIR", str(tmp_path / name))
    yield
    wandb.teardown()


def records(run, kind):
    """A .wandb file is a LevelDB log of protobuf records, behind seven bytes of its own."""
    (path,) = run.glob("wandb/offline-run-*/*.wandb")
    data, position, pending, found = path.read_bytes(), 7, b"", []
    while position + 7 <= len(data):
        if -position % BLOCK in range(1, 7):
            position += -position % BLOCK
            continue
        _, length, part = struct.unpack_from("<IHB", data, position)
        pending += data[position + 7 : position + 7 + length]
        position += 7 + length
        if part in (1, 4):  # Whole, or the last part.
            found.append(Record.FromString(pending))
            pending = b""
    return [getattr(record, kind) for record in found if record.HasField(kind)]


def values(items):
    return {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}


@pytest.mark.slow
def test_two_runs_in_one_folder_log_their_config_metrics_and_table(tiny, repository, data_folder):
    query = "pays $5 for <half> & $6 at 9%"
    rows = [json.loads(line) | {"query": query} for line in (data_folder / "val.jsonl").read_text().splitlines()]
    (data_folder / "val.jsonl").write_text("\n".join(map(json.dumps, rows)))
    logged, ids = set(), set()
    for version, (recipe, keep) in enumerate([("drnet_small", True), ("ddcnet_small", False)]):
        flags = ["--config", repository / "recipes/overlays/wandb.yaml", "--wandb.offline=true", "--model.lr=0.004"]
        flags += [f"--wandb.checkpoint={keep}", "--trainer.default_root_dir=runs", "--trainer.max_epochs=2"]
        tiny("fit", *flags, *(() if keep else ["--model.denoise_weight=1"]), recipe=recipe)
        run = Path(f"runs/version_{version}")

        (start,) = records(run, "run")
        config = values(start.config.update)
        assert (start.project, config["model.optimizer.lr"], config["data.batch_size"]) == ("vmr-zoo", 0.004, 4)
        ids.add(start.run_id)

        history = pd.DataFrame([values(row.item) for row in records(run, "history")])
        table = pd.read_csv(run / "metrics.csv").drop(columns=["step", "epoch"])
        for name in table:
            assert history[name].dropna().tolist() == pytest.approx(table[name].dropna().tolist())
        logged |= set(history)

        (path,) = run.glob("wandb/offline-run-*/files/media/table/val/examples*.json")
        examples = json.loads(path.read_text())
        assert [row[:3] for row in examples["data"]] == [[str(x["qid"]), x["vid"], query] for x in rows]
        artifacts = {x.type: [entry.path for entry in x.manifest.contents] for x in records(run, "artifact")}
        assert sum(name.endswith(".png") for name in artifacts["run_table"]) == len(rows)
        assert artifacts.get("model") == (["best.ckpt"] if keep else None)
        assert [x.exit_code for x in records(run, "exit")] == [0]

    assert len(ids) == 2
    assert {metric for metrics in SECTIONS.values() for metric in metrics} <= logged


@pytest.mark.slow
def test_the_summary_holds_the_best_score_under_the_key_that_each_sweep_sorts_on(tiny, repository, monkeypatch):
    keys = {yaml.safe_load(x.read_text())["metric"]["name"] for x in (repository / "recipes/sweeps").iterdir()}
    scores, summary, finish = iter([99, 20, 60, 40]), {}, wandb.Run.finish  # The first is the sanity check's.
    monkeypatch.setattr(evaluator, "score", lambda *_, **__: dict.fromkeys(evaluator.HEADLINE, float(next(scores))))

    def read_and_finish(run, **options):
        summary.update(run.summary)
        finish(run, **options)

    monkeypatch.setattr(wandb.Run, "finish", read_and_finish)
    flags = "--wandb.project=p", "--wandb.offline=true", "--wandb.examples=0", "--trainer.num_sanity_val_steps=1"
    tiny("fit", *flags, "--trainer.max_epochs=3", recipe="ddcnet_small")
    assert {key: summary[key] for key in keys} == dict.fromkeys(keys, 60)
    losses = pd.read_csv("runs/ddcnet_small/version_0/metrics.csv")["val/loss"]
    assert summary["val/loss"] == pytest.approx(losses.min())


@pytest.mark.slow
def test_a_resumed_fit_continues_its_run_and_each_folder_holds_what_a_sync_reads(tiny, monkeypatch):
    scores, summaries, finish = iter([60, 40, 30]), [], wandb.Run.finish
    monkeypatch.setattr(evaluator, "score", lambda *_, **__: dict.fromkeys(evaluator.HEADLINE, float(next(scores))))
    monkeypatch.setattr(wandb.Run, "finish", lambda x, **y: summaries.append(x.summary["val/mAP"]) or finish(x, **y))
    flags = "--wandb.project=p", "--wandb.offline=true", "--wandb.checkpoint=true", "--trainer.num_sanity_val_steps=0"
    folders = [Path(f"runs/drnet_small/version_{n}") for n in range(3)]
    tiny("fit", *flags)
    said = tiny("fit", *flags, f"--ckpt_path={folders[0]}/last.ckpt", "--trainer.max_epochs=2").err
    assert "`resume` will be ignored" not in said  # As it is before wandb 0.31.
    tiny("fit", *flags, f"--init_from={folders[0]}/last.ckpt")
    first, resumed, tuned = (records(x, "run")[0] for x in folders)
    assert first.run_id == resumed.run_id != tuned.run_id and resumed.resume
    assert summaries == [60, 60, 30]

    for folder in folders:
        files = [Path(x.local_path) for artifact in records(folder, "artifact") for x in artifact.manifest.contents]
        assert len(files) >= 3 and all(x.is_absolute() for x in files)  # The checkpoint, the table and its images.
        (media,) = folder.glob("wandb/offline-run-*/files")
        files += [media / x.path for record in records(folder, "files") for x in record.files]
        assert [x for x in files if not (x.is_file() and x.resolve().is_relative_to(folder.resolve()))] == []


def test_without_the_overlay_there_is_no_trace_of_it(tiny):
    tiny("fit")
    assert not list(Path().rglob("wandb"))


def test_the_dashboard_serialises_with_its_panels():
    view = workspace("team", "project")._to_model().model_dump_json()
    assert "val/true-clips-kept" in view and "val/examples" in view
