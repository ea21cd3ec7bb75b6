import json
import shutil
import subprocess
from io import StringIO
from pathlib import Path

import pandas as pd
import pytest
import yaml

from vmr_zoo import InputError, evaluate, paper_table, report

NAME = r"*$5 <b> 9% a|b [red]_x_ \z & #1 ^{~}--"
CITED = {"name": "Old", "cited": {"R1@0.7": 50.004}, "source": "Doe, Table 1"}
DATASET = {"annotations": "labels.jsonl", "metrics": ["R1@0.7", "mIoU", "mAP-short"]}


@pytest.fixture
def files(write_jsonl, vmr_zoo):
    """Two queries. The file `n` has IoUs of 1 and n / 10, and the file `half` answers the second alone."""
    labels = [
        {"qid": n, "vid": f"v{n}", "query": "q", "duration": 60, "relevant_windows": [[0, 10 + 10 * n]]} for n in (0, 1)
    ]
    write_jsonl("labels.jsonl", labels)
    for n in (2, 6, 8):
        write_jsonl(f"{n}.jsonl", [{"qid": q, "pred_relevant_windows": [[0, x, 1]]} for q, x in enumerate([10, 2 * n])])
    write_jsonl("half.jsonl", [{"qid": 1, "pred_relevant_windows": [[0, 20, 1]]}])


@pytest.fixture
def table(files, vmr_zoo):
    def run(rows, form="markdown", datasets=None, **style):
        described = {"datasets": datasets or {"A": DATASET}, "rows": rows, **style}
        Path("table.yaml").write_text(yaml.safe_dump(described, sort_keys=False))
        return vmr_zoo("report", "table.yaml", f"--format={form}")

    return run


def test_files_are_rows_with_any_metric_and_paired_differences(files, vmr_zoo):
    rows = report(["2.jsonl", "8.jsonl"], metrics=["mIoU-middle", "mAP-long"], annotations="labels.jsonl")
    assert rows[["run", "mIoU-middle"]].values.tolist() == [["2", 20], ["8", 80]] and rows["mAP-long"].isna().all()
    assert rows["difference"][2] == pytest.approx(60)
    command = "report", "2.jsonl", "8.jsonl", "--annotations=labels.jsonl"
    rows = pd.read_csv(StringIO(vmr_zoo(*command, "--metrics=mIoU", "--by=length", "--format=csv").out))
    assert rows.loc[1, ["mIoU", "mIoU-5-10s", "mIoU-10-30s", "low", "high"]].tolist() == [90, 100, 80, 0, 60]
    assert "Did you mean mAP-short?" in vmr_zoo(*command, "--metrics=map_short").err
    assert "needs labels" in vmr_zoo("report", "2.jsonl").err


def test_a_subset_is_the_same_for_every_row(files):
    rows = report(["2.jsonl", "half.jsonl"], metrics=["mIoU"], annotations="labels.jsonl", subset=True)
    assert rows["mIoU"].tolist() == [20, 100] and rows["difference"][2] == 80
    with pytest.raises(InputError, match=r"half\.jsonl has no line for 1"):
        report(["2.jsonl", "half.jsonl"], annotations="labels.jsonl")


def test_a_table_on_paper(table):
    rows = [CITED | {"group": "G"}, {"name": "x", "group": "G", "results": "2.jsonl"}]
    rows.append({"name": "y", "group": "H", "results": ["6.jsonl", "8.jsonl"]})
    assert table(rows, caption="Scores.", decimals=1).out.replace("\N{EN DASH}", "-") == (
        "**Table:** Scores.\n\n| Method | R1@0.7 | mIoU | mAP-short |\n| --- | --- | --- | --- |\n"
        "| *G* |  |  |  |\n| Old† | 50.0 | - | - |\n| x | 50.0 | 60.0 | **100.0** |\n"
        "| *H* |  |  |  |\n| y | **75.0** ± 35.4 | **85.0** ± 7.1 | **100.0** ± 0.0 |\n\n† Cited from Doe, Table 1.\n"
    )
    frame = paper_table("table.yaml")
    assert frame.loc[("H", "y"), ("A", "mIoU")] == 85 and frame["A", "source"].iloc[0] == "Doe, Table 1"
    by_group = table(rows, bold="group", deviations=False).out
    assert by_group.count("**50.00**") == 2 and "| y | 75.00 | 85.00 | 100.00 |" in by_group


def test_data_sets_stand_side_by_side_and_a_mixed_row_marks_its_cited_cells(table):
    datasets = {"A": DATASET | {"metrics": ["mIoU"]}, "=B": {"metrics": ["mIoU", "parameters"]}}
    rows = [
        {"name": "=x", "results": {"A": "2.jsonl"}, "cited": {"=B": {"mIoU": 3, "parameters": 9000}}, "source": "S"}
    ]
    rows.append({"name": "y", "cited": {"=B": {"mIoU": 4, "parameters": 10000}}, "source": "T"})
    assert (
        "| =x | 60.00 | 3.00† | **9,000**† |\n| y‡ | \N{EN DASH} | **4.00** | 10,000 |"
        in table(rows, datasets=datasets).out
    )
    assert r"\multicolumn{1}{c}{A} & \multicolumn{2}{c}{=B}" in table(rows, "latex", datasets).out
    assert "3.00†" in table(rows, "terminal", datasets).out
    flat = pd.read_csv(StringIO(table(rows, "csv", datasets).out))
    assert flat.loc[0, ["name", "A mIoU", "'=B mIoU", "'=B source"]].tolist() == ["'=x", 60, 3, "S"]


@pytest.mark.parametrize(
    ("row", "changes", "message"),
    [
        (CITED, {"captoin": "x"}, "table.yaml: there is no key 'captoin' here. Did you mean caption?"),
        (CITED | {"result": "2.jsonl"}, {}, "row 1: there is no key 'result' here. Did you mean results?"),
        (CITED | {"cited": {"R1@.7": 1}}, {}, "Did you mean R1@0.7?"),
        (CITED | {"cited": {"mIoU": "4,5"}}, {}, "mIoU must be a number"),
        (CITED | {"cited": {"parameters": 4.8}}, {"datasets": {"A": {"metrics": ["parameters"]}}}, "whole number"),
        (CITED | {"source": None}, {}, "cited figures need a source"),
        (CITED | {"results": "2.jsonl"}, {}, "both results and cited"),
        (CITED | {"name": 1.10}, {}, "name must be text"),
        (CITED | {"cite": r"a}\input{b"}, {}, "cite may hold letters"),
        ({"name": "x", "results": "3.jsonl"}, {}, "there is no 3.jsonl"),
        ({"name": "x", "results": {"B": "2.jsonl"}}, {}, "there is no data set 'B'"),
        ({"name": "x", "results": "2.jsonl"}, {"datasets": {"A": DATASET, "B": DATASET}}, "which data set"),
        ({"name": "x", "results": "2.jsonl"}, {"datasets": {"A": {"metrics": ["mAP"]}}}, "it needs labels"),
        ({"name": "x", "results": "2.jsonl"}, {"datasets": {"A": DATASET | {"metrics": ["R9"]}}}, "No row has"),
        (CITED, {"format_version": 2}, "Upgrade vmr-zoo"),
    ],
)
def test_a_mistake_is_one_message(row, changes, message, table):
    result = table([row], **changes)
    assert (result.status, result.out, result.err.count("\n")) == (1, "", 1) and message in result.err


def test_a_repeated_key_or_a_flag_that_would_be_lost_is_refused(vmr_zoo):
    Path("t.yaml").write_text("rows:\n  - name: a\n    name: b\n")
    assert "'name' comes a second time on line 3" in vmr_zoo("report", "t.yaml").err
    assert "Leave out --cost" in vmr_zoo("report", "t.yaml", "--cost").err


def test_a_row_takes_its_runs_by_their_settings(table, repository):
    shutil.copytree(repository / "tests/released/d35ab9f/runs", "runs")
    row, datasets = {"name": "x", "results": "runs"}, {"A": {"metrics": ["mAP"]}}
    assert "9 rows of runs under runs fit it" in table([row], datasets=datasets).err
    assert "| x | 9.64 |" in table([row | {"where": {"recipe": "univtg_small"}}], datasets=datasets).out


def test_names_do_not_hide_that_rows_had_other_labels(table, repository):
    rows = [{"name": x, "results": x} for x in "ab"]
    for name in "ab":
        shutil.copytree(repository / "tests/released/d35ab9f/runs/fixed_span", name)
    assert table(rows, datasets={"A": {"metrics": ["mAP"]}}).err == ""
    for path in Path("b").rglob("run.json"):
        path.write_text(path.read_text().replace('"test": "sha256:', '"test": "sha256:0'))
    assert "scored on different labels" in table(rows, datasets={"A": {"metrics": ["mAP"]}}).err


def test_a_mean_over_fewer_domains_is_not_compared_in_silence(table, repository):
    release = repository / "tests/released/d35ab9f/runs/fixed_span"
    tested = next(release.rglob("test_queries.csv")).parent
    for number, (name, domain) in enumerate([("a", "dog"), ("a", "ski"), ("b", "dog"), ("b", "ski")]):
        run = Path(shutil.copytree(tested, f"{name}/version_{number}"))
        config = yaml.safe_load((run / "config.yaml").read_text())
        config["data"]["init_args"]["domain"] = domain
        (run / "config.yaml").write_text(yaml.safe_dump(config))
        (run / "test_queries.csv").write_text(f"qid,vid,YouTube-mAP\n{domain},{domain},{10 * number}\n")
    rows, datasets = [{"name": x, "results": x} for x in "ab"], {"A": {"metrics": ["YouTube-mAP"]}}
    result = table(rows, datasets=datasets)
    assert "| a | 5.00 |\n| b | **25.00** |" in result.out and "cannot be compared" not in result.err
    shutil.rmtree("b/version_3")
    assert "the same domains" in table(rows, datasets=datasets).err


def test_a_released_run_gets_further_metrics_from_its_predictions(repository, vmr_zoo):
    release = repository / "tests/released/d35ab9f"
    run, labels = release / "runs/drnet", release / "data/test.jsonl"
    assert "Give its labels as annotations" in vmr_zoo("report", run, "--metrics=R1@0.55").err
    rows = report([file := run / "version_1/predictions.jsonl", run], metrics=["mAP@0.55"], annotations=labels)
    assert rows["run"].tolist() == ["predictions", "drnet_small"] and rows["high"][2] == 0
    assert rows["mAP@0.55"].tolist() == pytest.approx([evaluate(file, labels)["mAP@0.55"]] * 2)


def typeset(latex):
    page = r"\documentclass[twocolumn]{article}\usepackage[T1]{fontenc}\usepackage{lmodern,booktabs,graphicx}"
    Path("paper.tex").write_text(page + r"\begin{document}" + latex + r"\end{document}")
    log = subprocess.run(["pdflatex", "-interaction=nonstopmode", "paper"], capture_output=True, text=True)
    assert log.returncode == 0 and "Overfull" not in log.stdout, log.stdout
    return " ".join(subprocess.check_output(["pdftotext", "-layout", "paper.pdf", "-"], text=True).split())


@pytest.mark.slow
def test_the_latex_compiles_and_shows_text_as_typed(table):
    rows = [{"name": NAME, "group": NAME, "results": {"A": ["2.jsonl", "6.jsonl"]}, "cite": "doe_2020"}]
    rows += [{"name": "é λ≥0 ✓", "cited": {NAME: {"mIoU": n}}, "source": f"{NAME}{n}"} for n in range(5)]
    datasets = {"A": DATASET, NAME: DATASET}
    text = typeset(table(rows, "latex", datasets, caption=NAME, label="tab:a_b").out)
    assert text.replace(" ", "").count(NAME.replace(" ", "")) == 9 and "λ≥0" in text.replace(" ", "")
    assert "XeLaTeX" in table([CITED | {"name": "模型"}], "latex").err
    assert "fontenc" in table([CITED | {"name": "Wałęsa"}], "latex").err


@pytest.mark.slow
def test_a_long_source_wraps_and_does_not_shrink_the_table(table):
    def widths(source):
        typeset(table([CITED | {"source": source}], "latex").out)
        words = subprocess.check_output(["pdftotext", "-bbox", "paper.pdf", "-"], text=True)
        return [x.split()[1:4:2] for x in words.splitlines() if ">Method<" in x]

    assert widths("Doe") == widths("A title of many words, " * 8) != []


@pytest.mark.slow
@pytest.mark.realdata
def test_the_qvhighlights_table_has_the_official_figures(real_data, table):
    official = {"R1@0.5": "MR-full-R1@0.5", "R1@0.7": "MR-full-R1@0.7", "mAP@0.5": "MR-full-mAP@0.5"}
    official |= {"mAP@0.75": "MR-full-mAP@0.75", "mAP": "MR-full-mAP", "mAP-short": "MR-short-mAP"}
    official |= {"HL-mAP": "HL-min-VeryGood-mAP", "HL-Hit1": "HL-min-VeryGood-Hit1"}
    files = sorted((real_data / "evaluator").glob("*_val.jsonl"))
    labels = real_data / "annotations/qvhighlights/highlight_val_release.jsonl"
    rows = [*({"name": x.stem[:2], "results": str(x)} for x in files), CITED]
    text = typeset(table(rows, "latex", {"QVHighlights": {"annotations": str(labels), "metrics": [*official]}}).out)
    assert len(files) == 3 and "Cited from Doe" in text
    for file in files:
        brief = json.loads(file.with_suffix(".metrics.json").read_text())["brief"]
        assert " ".join([file.stem[:2], *(f"{brief[x]:.2f}" for x in official.values())]) in text
