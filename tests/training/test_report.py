import html
import json
import re
import shutil
from io import StringIO
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from markdown import markdown

from vmr_zoo import evaluate, load
from vmr_zoo import report as vmr_zoo_report
from vmr_zoo.reports.formats import terminal
from vmr_zoo.reports.groups import grouped
from vmr_zoo.reports.statistics import paired_bootstrap


def series(scores, queries_per_video=1):
    index = pd.MultiIndex.from_tuples([(n // queries_per_video, n) for n in range(len(scores))])
    return pd.Series(scores, index, dtype=float)


def half_width(ours, theirs):
    _, low, high = paired_bootstrap(ours, theirs)
    return (high - low) / 2


def test_the_interval_is_that_of_paired_differences():
    rng = np.random.default_rng(0)
    base, gain = rng.normal(50, 30, 400), rng.normal(1, 2, 400)
    mean, low, high = paired_bootstrap([series(base + gain)], [series(base)])
    error = 1.96 * gain.std() / 20
    assert (mean, low, high) == pytest.approx((gain.mean(), gain.mean() - error, gain.mean() + error), abs=0.02)

    # Four copies of each query say no more than one.
    copies = [[series(x.repeat(4), queries_per_video=4)] for x in (base + gain, base)]
    assert half_width(*copies) == pytest.approx(error, rel=0.1)
    # Seeds that disagree widen it. Of two, both draws are the same seed half of the time.
    assert half_width([series(base + 3), series(base - 3)], [series(base)]) == pytest.approx(3)
    assert paired_bootstrap([series(base[:9])], [series(base)]) is None


def test_seeds_that_two_rows_share_are_drawn_together():
    """Of two seeds, both draws are the same one half of the time, so the interval's ends are the seeds' differences."""
    theirs = [series([30] * 4), series([60] * 4)]
    ours = [series([59.22] * 4), series([30.78] * 4)]
    assert paired_bootstrap(ours, theirs, ([1, 0], [0, 1])) == pytest.approx((0, -0.78, 0.78))
    assert paired_bootstrap(ours, theirs, ([2, 3], [0, 1])) == pytest.approx((0, -29.22, 29.22))
    assert paired_bootstrap(ours, theirs[:1], ([1, 0], [0])) == pytest.approx((15, 0.78, 29.22))

    rng = np.random.default_rng(0)
    base, gain = rng.normal(50, 10, 40), rng.normal(1, 2, 40)
    rows = ([series([x] * 4) for x in means] for means in (base + gain, base))
    _, *ends = paired_bootstrap(*rows, (range(40), range(40)))
    assert ends == pytest.approx(gain.mean() + 1.96 * gain.std() / 40**0.5 * np.array([-1, 1]), abs=0.06)


@pytest.fixture
def stored_run(repository, vmr_zoo):
    """Copies a released test run, with changes to its record and the same score for each of its first queries."""

    def copy(folder, score, queries=None, seed=0, labels=None, settings=(), **facts):
        run = Path(shutil.copytree(repository / "tests/released/74614ac/runs/drnet/version_1", folder))
        record = json.loads((run / "run.json").read_text()) | facts
        record["training"]["settings"] |= {"seed_everything": seed, "recipe": run.parent.name, **dict(settings)}
        record["annotations"]["test"] = labels or record["annotations"]["test"]
        (run / "run.json").write_text(json.dumps(record))
        pd.read_csv(path := run / "test_queries.csv")[:queries].assign(mAP=score).to_csv(path, index=False)
        return record

    return copy


def test_a_report_pairs_seeds_and_compares_no_rows_on_other_labels(stored_run):
    for folder, seed, score in [
        ("a/version_0", 0, 30),
        ("a/version_1", 1, 60),
        ("b/version_0", 1, 59),
        ("b/version_1", 0, 32),
    ]:
        stored_run(f"runs/{folder}", score, seed=seed)
    stored_run("runs/c/version_0", 99, labels="sha256:other")
    shown = vmr_zoo_report(["runs/a", "runs/b", "runs/c"], metrics=["mAP"])
    assert shown.loc[2, ["difference", "low", "high"]].tolist() == pytest.approx([0.5, -1, 2])
    assert np.isnan(shown["difference"][3]) and "other queries" in terminal(shown)


@pytest.mark.parametrize("form", ["terminal", "markdown", "csv", "latex"])
def test_every_format_marks_scores_on_training_videos(form, stored_run, vmr_zoo, repository):
    stored_run("runs/a/version_0", 30)
    stored_run("runs/b/version_0", 40)
    stored_run("runs/c/version_0", 90, seen_videos={"test": 2})
    rows = [{"name": x, "results": f"runs/{x}"} for x in "abc"]
    Path("t.yaml").write_text(json.dumps({"datasets": {"A": {"metrics": ["mAP"]}}, "rows": rows}))
    file = "runs/c/version_0/predictions.jsonl", f"--annotations={repository}/tests/released/74614ac/data/test.jsonl"
    for source in (["runs"], file, ["t.yaml"]):
        out = vmr_zoo("report", *source, f"--format={form}").out
        assert out.lower().count("scored on training videos") == 1
    assert {"markdown": "| **40.00** |\n| c | 90.00† |", "latex": r"c & 90.00$^{\dagger}$"}.get(form, "") in out


@pytest.mark.parametrize("form", ["terminal", "markdown", "csv", "latex"])
def test_every_format_marks_pseudo_labels_and_the_row_stays_a_rival(form, stored_run, vmr_zoo):
    stored_run("runs/a/version_0", 30)
    stored_run("runs/b/version_0", 90, pseudo_labels=True)
    rows = [{"name": x, "results": f"runs/{x}"} for x in "ab"]
    Path("t.yaml").write_text(json.dumps({"datasets": {"A": {"metrics": ["mAP"]}}, "rows": rows}))
    for source in ("runs", "t.yaml"):
        out = vmr_zoo("report", source, f"--format={form}").out
        assert out.lower().count("trained on pseudo-labels") == 1
    assert {"markdown": "**90.00**", "latex": r"\textbf{90.00}"}.get(form, "") in out


def test_a_list_of_parts_shows_what_tells_the_rows_apart(stored_run):
    def part(name, **arguments):
        return {"class_path": name if "." in name else f"vmr_zoo.data.{name}", "init_args": {"p": 1, **arguments}}

    expected = {
        "None": None,
        "[Crop(least=0.5)]": [part("Crop", least=0.5)],
        "[Crop(least=0.2), vmr_zoo.data.Speed, Crop]": [part("Crop", least=0.2), part("Speed"), part("Crop", least=1)],
        "[own.Speed, OneOf(parts=[Drop(n=1)])]": [part("own.Speed"), part("OneOf", parts=[part("Drop", n=1)])],
        "[OneOf(parts=[Drop(n=2)])]": [part("OneOf", parts=[part("Drop", n=2)])],
    }
    for number, value in enumerate(expected.values()):
        stored_run(f"runs/a/version_{number}", 30, started=str(number), settings={"data.transforms": value})
        config = Path(f"runs/a/version_{number}/config.yaml")  # What a scoring run was given does not count.
        config.write_text(config.read_text().replace("    batch_size:", "    transforms: null\n    batch_size:"))
        assert "transforms" in config.read_text()
    groups = grouped([Path("runs")], "test")
    assert [x.label for x in groups] == [f"a data.transforms={x}" for x in expected]
    for wanted in (["Crop"], ["Crop(least=0.5)"], expected["[Crop(least=0.5)]"]):
        assert [x.has("data.transforms", wanted) for x in groups] == [False, True, False, False, False]


def test_a_row_may_have_been_trained_on_several_roots(stored_run):
    for number, root in enumerate(["/a", ["/a", {"root": "/b", "weight": 2}]]):
        stored_run(f"runs/a/version_{number}", 30, started=str(number), settings={"data.root": root})
    labels = ["a trained_on=/a", "a trained_on=[/a, {root: /b, weight: 2}]"]
    assert vmr_zoo_report("runs")["run"].tolist() == labels


def test_a_checkpoint_that_was_chosen_on_the_test_split_is_marked(stored_run, report):
    val = stored_run("elsewhere/version_0", 30)["training"]["annotations"]["val"]
    stored_run("runs/a/version_0", 30, labels=val)
    assert "a (checkpoint chosen on the scored queries)" in report().out
    config = Path("runs/a/version_0/config.yaml")
    config.write_text(config.read_text().replace("best.ckpt", "last.ckpt"))
    assert "chosen" not in report().out


def test_a_papers_table_refuses_rows_on_different_queries(stored_run, vmr_zoo):
    stored_run("a/version_0", 30)
    stored_run("b/version_0", 90, queries=2)
    rows = [{"name": x, "results": x} for x in "ab"]
    Path("t.yaml").write_text(json.dumps({"datasets": {"A": {"metrics": ["mAP"]}}, "rows": rows}))
    result = vmr_zoo("report", "t.yaml", "--format=latex")
    assert (result.status, result.out) == (1, "") and "different queries" in result.err


@pytest.mark.parametrize("answered", [1, 2])
def test_a_cited_score_is_no_rival_of_one_on_a_subset(answered, write_jsonl, vmr_zoo):
    queries = [{"qid": x, "vid": f"v{x}", "query": "a goal", "duration": 20} for x in range(2)]
    write_jsonl("labels.jsonl", [x | {"relevant_windows": [[2, 8]]} for x in queries])
    write_jsonl("ours.jsonl", [x | {"pred_relevant_windows": [[2, 8, 1]]} for x in queries[:answered]])
    rows = [{"name": "ours", "results": "ours.jsonl"}, {"name": "theirs", "cited": {"mAP": 50}, "source": "a paper"}]
    dataset = {"metrics": ["mAP"], "annotations": "labels.jsonl", "subset": True}
    Path("t.yaml").write_text(json.dumps({"datasets": {"A": dataset}, "rows": rows}))
    out = vmr_zoo("report", "t.yaml", "--format=markdown").out
    assert ("**100.00**" in out, "a part of the split" in out) == (answered == 2, answered == 1)


@pytest.fixture
def report(vmr_zoo):
    def run(*arguments, status=0):
        result = vmr_zoo("report", "runs", *arguments)
        assert result.status == status, result.err
        return result

    return run


@pytest.mark.slow
def test_runs_are_grouped_by_what_differs(tiny, report, data_folder):
    for flags in (["--seed_everything=1"], ["--seed_everything=2", "--data.num_workers=1"], ["--model.lr=0.1"]):
        tiny("fit", *flags)
    rows = pd.read_csv(StringIO(report("--format=csv").out))
    logged = [pd.read_csv(f"runs/drnet_small/version_{n}/metrics.csv")["val/mAP"].max() for n in range(3)]
    assert rows[["run", "seeds", "split"]].values.tolist() == [
        ["drnet_small model.lr=0.0015", 2, "val"],
        ["drnet_small model.lr=0.1", 1, "val"],
    ]
    assert rows["mAP"].tolist() == pytest.approx([np.mean(logged[:2]), logged[2]], abs=1e-3)

    # These are all given seed 0, one of them twice. What counts is the seed that trained the checkpoint.
    for version, flags in [(0, []), (0, []), (1, []), (1, ["--data.shuffle_queries=true"])]:
        tiny("test", f"--ckpt_path=runs/drnet_small/version_{version}/best.ckpt", *flags)
    result = report("--format=csv", "--metrics=mIoU", "--against=2")
    rows = pd.read_csv(StringIO(result.out))
    paths = [f"runs/drnet_small/version_{n}/predictions.jsonl" for n in (4, 5, 6)]
    *seeds, shuffled = (evaluate(path, data_folder / "test.jsonl")["mIoU"] for path in paths)
    assert rows["run"].tolist() == [f"drnet_small data.shuffle_queries={x}" for x in (False, True)]
    expected = [2, np.mean(seeds), np.std(seeds, ddof=1), np.mean(seeds) - shuffled]
    assert rows.loc[0, ["seeds", "mIoU", "mIoU sd", "difference"]].tolist() == pytest.approx(expected, abs=1e-3)
    assert "takes its place" in result.err

    record = Path("runs/drnet_small/version_6/run.json")
    record.write_text(json.dumps(json.loads(record.read_text()) | {"finished": False}))
    assert "unfinished" in report().err and "shuffle" not in report().out
    assert "from 1 to 1" in report("--against=2", status=1).err
    assert "Choose among" in report("--metrics=R9", status=1).err


def test_a_label_shows_as_typed_in_every_format(tiny, report):
    name = r"$5 <b> 9% a|b [red]_x_ *y* \z & :smile: ~$6"
    tiny("fit", f"--recipe={name}")
    assert name in report().out
    assert pd.read_csv(StringIO(report("--format=csv").out))["run"][0] == name
    cell = re.findall(r"<td>(.*?)</td>", markdown(report("--format=markdown").out, extensions=["tables"]))[1]
    assert html.unescape(cell) == name and not set(cell) & set("<$")
    assert (
        r"1 & \$5 \textless{}b\textgreater{} 9\% a\textbar{}b {[}red{]}\_x\_ *y* \textbackslash{}z \& :smile: "
        r"\textasciitilde{}\$6 & 1 &"
    ) in report("--format=latex").out


def test_nothing_to_report_is_one_message(report):
    assert "no folder runs" in report(status=1).err
    Path("runs").mkdir()
    assert "No finished run" in report(status=1).err


@pytest.mark.slow
def test_a_report_is_misled_by_no_control_trial_run_edit_or_move(tiny, vmr_zoo, data_folder):
    tiny("fit", "--seed_everything=1")
    for flags in (["--data.shuffle_queries=true"], [], ["--trainer.fast_dev_run=true"]):
        tiny("test", *flags)
    Path("runs/drnet_small").rename("moved")
    train = data_folder / "train.jsonl"
    train.write_text(train.read_text().replace("dog", "cat"))
    tiny("fit", "--seed_everything=1")

    result = vmr_zoo("report", "moved", "runs", "--format=csv")
    assert "Nothing under runs has scored the test split" in result.err and "version_3" in result.err
    table = pd.read_csv(StringIO(result.out))
    assert table["run"].tolist() == [f"drnet_small data.shuffle_queries={x}" for x in (True, False)]
    assert table["mAP"][1] == pytest.approx(pd.read_csv("moved/version_2/metrics.csv")["test/mAP"][0], abs=1e-3)
    assert vmr_zoo("report", "moved", "runs", "--split=val").out.count("train_labels=") == 2


def test_folds_are_pooled_into_one_score_for_each_query_of_train_and_val(tiny, report, data_folder):
    tiny("fit", "--data.folds=2", "--data.fold=0")
    assert "only 1 of 2 folds" in report().err
    tiny("fit", "--data.folds=2", "--data.fold=1")
    (row,) = pd.read_csv(StringIO(report("--format=csv", "--cost").out)).to_dict("records")

    runs = [Path(f"runs/drnet_small/version_{fold}") for fold in (0, 1)]
    logged = [pd.read_csv(run / "metrics.csv")["val/mAP"].max() for run in runs]
    assert row["seeds"] == 1 and row["mAP"] == pytest.approx(np.mean(logged), abs=1e-3)  # The folds are of one size.
    assert row["parameters"] == sum(x.numel() for x in load(runs[0] / "best.ckpt").parameters())
    seconds = [json.loads((run / "run.json").read_text())["seconds"] for run in runs]
    assert row["minutes"] == pytest.approx(np.mean(seconds) / 60, abs=1e-3)


@pytest.mark.slow
def test_a_fold_is_never_taken_for_another(tiny, report):
    folds = [[], ["--data.fold=0"], ["--data.fold=1"]]
    paths = [f"runs/drnet_small/version_{n}/best.ckpt" for n in range(3)]
    for flags in folds:
        tiny("fit", *flags)
    assert "Leave out --data.fold" in tiny("fit", f"--init_from={paths[0]}", *folds[1], status=1).err
    for flags in ([], folds[2], [*folds[1], "--data.folds=2"]):
        assert "Give --data.fold 0 --data.folds 3" in tiny("validate", f"--ckpt_path={paths[1]}", *flags, status=1).err
    tiny("validate", f"--ckpt_path={paths[1]}", *folds[1])
    for path in paths:
        tiny("test", f"--ckpt_path={path}")
    assert re.findall(r"fold=(\w+)", report("--format=csv").out) == ["None", "0", "1"]


def test_a_run_from_before_an_option_joins_the_row_of_its_default(repository, report):
    for seed in (0, 1):
        shutil.copytree(repository / "tests/released/74614ac/runs/drnet/version_0", f"runs/drnet/version_{seed}")
    for name in ("config.yaml", "run.json"):
        path = Path("runs/drnet/version_1", name)
        text, count = re.subn(r".*\b(resample|train_labels|voting|evidence_weight)\"?: .*\n", "", path.read_text())
        assert count == 4
        path.write_text(re.sub(r'(seed_everything"?): 0', r"\1: 1", text).replace(",\n    }", "\n    }"))
    assert pd.read_csv(StringIO(report("--format=csv").out))[["run", "seeds"]].values.tolist() == [["drnet_small", 2]]


def test_a_short_name_stands_in_a_label_and_chooses_a_row(tiny, report):
    for lr in (0.001, 0.002):
        tiny("fit", f"--model.optimizer.lr={lr}")
    rows = pd.read_csv(StringIO(report("--format=csv").out))
    assert rows["run"].tolist() == ["drnet_small model.lr=0.001", "drnet_small model.lr=0.002"]
    first, second = grouped([Path("runs")], "val")
    for name, value in [("model.lr", "1e-3"), ("model.optimizer.lr", 0.001)]:
        assert first.has(name, value) and not second.has(name, value)
    assert first.has("model.voting", False) and not first.has("model.voting", True)


@pytest.mark.slow
def test_a_baseline_scored_with_no_checkpoint_repeats_its_fit(vmr_zoo, data_folder, report):
    def labels():
        return pd.read_csv(StringIO(report("--format=csv").out))["run"].tolist()

    for command in ("fit", "validate"):
        assert vmr_zoo(command, "--config=fixed_span", "--data.root", data_folder).status == 0
    assert labels() == ["fixed_span"]
    # With other scores, it was not the same model.
    path = Path("runs/fixed_span/version_1/val_queries.csv")
    pd.read_csv(path).assign(mAP=1).to_csv(path, index=False)
    assert labels() == ["fixed_span checkpoint=best.ckpt", "fixed_span checkpoint=None"]
