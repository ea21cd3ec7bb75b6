"""Scores by a field of the labels, and negatives in a report."""

import json
from pathlib import Path

import pytest
import yaml

from vmr_zoo import InputError, evaluate, paper_table, report
from vmr_zoo.types import Answer, Moment

KINDS = ["short", "a/b: $x$", "short", None, "short", "a/b: $x$"]
ENDS = [10, 8, 6, 4, 1, 1]  # The last two have no moment.
SCORES = [0.9, 0.3, 0.7, 0.6, 0.8, 0.1]


@pytest.fixture(autouse=True)
def files(write_jsonl, vmr_zoo):
    labels = [
        {"qid": n, "vid": f"v{n}", "query": "q", "duration": 20, "kind": x, "relevant_windows": [[0, 10]] * (n < 4)}
        for n, x in enumerate(KINDS)
    ]
    answers = [{"qid": n, "pred": [[0, end, x]]} for n, (end, x) in enumerate(zip(ENDS, SCORES, strict=True))]
    for name, lines in {"labels": labels, "p": answers, "present": labels[:4], "q": answers[:4]}.items():
        write_jsonl(f"{name}.jsonl", lines)
    write_jsonl("negatives.jsonl", [x | {"qid": n} for n, x in enumerate(answers[4:])])


def test_a_report_and_evaluate_score_each_value_apart(vmr_zoo):
    expected = {"mIoU:kind=a/b: $x$": 80, "mIoU:kind=none": 40, "mIoU:kind=short": 80}
    expected |= {"AUROC:kind=a/b: $x$": 100, "AUROC:kind=short": 50}
    table = report("p.jsonl", annotations="labels.jsonl", metrics=["mIoU", "AUROC"], by="kind")
    assert table.attrs["metrics"][:5] == ["mIoU", *[*expected][:3], "AUROC"]
    assert table.loc[1, [*expected]].to_dict() == pytest.approx(expected)
    command = "p.jsonl", "--annotations=labels.jsonl", "--by=kind"
    assert json.loads(vmr_zoo("evaluate", *command, "--json").out).items() >= expected.items()
    assert "short 3 100.00 100.00 50.00 80.00" in " ".join(vmr_zoo("evaluate", *command).out.split())
    assert r"R1@0.5 (a/b: \$x\$)" in vmr_zoo("report", *command, "--format=latex").out
    assert "'length', 'position', 'kind'" in vmr_zoo("report", *command, "--by=knid").err


def test_a_field_with_too_many_values_is_refused(vmr_zoo, monkeypatch):
    monkeypatch.setattr("vmr_zoo.limits.FIELD_VALUES", 5)
    assert "vid has 6 values" in vmr_zoo("report", "p.jsonl", "--annotations=labels.jsonl", "--by=vid").err


def test_negatives_apart_score_as_those_among_the_labels(write_jsonl):
    metrics = ["AUROC", "rejection-accuracy", "R1@0.5"]
    expected = [*map(evaluate("p.jsonl", "labels.jsonl", min_score=0.5).get, metrics)]
    assert expected[:3] == [62.5, 50, 50]
    options = {"annotations": "present.jsonl", "metrics": metrics, "min_score": 0.5}
    assert report("q.jsonl", negatives="negatives.jsonl", **options).loc[1, metrics].tolist() == pytest.approx(expected)
    options["metrics"] = ["set-IoU"]
    assert (
        report("q.jsonl", negatives="negatives.jsonl", **options)["set-IoU"][1]
        == report("q.jsonl", **options)["set-IoU"][1]
    )
    Path("r.jsonl").write_text(Path("q.jsonl").read_text())
    for negatives, message in {
        ("negatives.jsonl",): "each of the 2 rows",
        ("negatives.jsonl", "q.jsonl"): "same",
    }.items():
        with pytest.raises(InputError, match=message):
            report(["q.jsonl", "r.jsonl"], negatives=negatives, **options)


def test_a_papers_table_takes_fields_negatives_and_latex(vmr_zoo):
    row = {"name": r"$\mathcal{L}_1$", "results": "q.jsonl", "negatives": "negatives.jsonl"}
    dataset = {"annotations": "present.jsonl", "metrics": ["mIoU:kind=short", "mIoU:kind=none", "AUROC"]}
    Path("t.yaml").write_text(yaml.safe_dump({"datasets": {"A": dataset}, "rows": [row | {"latex": True}, row]}))
    assert paper_table("t.yaml")["A"].iloc[0, :3].tolist() == pytest.approx([80, 40, 62.5])
    latex = vmr_zoo("report", "t.yaml", "--format=latex").out
    assert latex.count(r"{$\mathcal{L}_1$} &") == latex.count(r"\$\textbackslash{}mathcal") == 1
    assert r"\multicolumn{2}{c}{mIoU}" in latex and "Method & short & none & AUROC" in latex
    assert "$" not in vmr_zoo("report", "t.yaml", "--format=markdown").out


def test_runs_are_broken_down_by_their_own_labels_and_take_a_folder_as_negatives(data_folder, vmr_zoo, write_jsonl):
    rows = [json.loads(x) for x in (data_folder / "test.jsonl").read_text().splitlines()]
    write_jsonl(data_folder / "test.jsonl", [x | {"kind": n % 2} for n, x in enumerate(rows)])
    for folder in ("runs", "absent"):
        flags = f"--data.root={data_folder}", f"--trainer.default_root_dir={folder}"
        assert vmr_zoo("test", "--config=fixed_span", *flags).status == 0
    (stored,) = Path("runs").rglob("test_labels.jsonl")
    write_jsonl(stored, [json.loads(x) | {"query": ""} for x in stored.read_text().splitlines()])  # It still opens.
    expected = evaluate(stored.with_name("predictions.jsonl"), write_jsonl("odd.jsonl", rows[1::2]))["mIoU"]
    assert report("runs", metrics=["mIoU"], by="kind")["mIoU:kind=1"][1] == pytest.approx(expected)
    table = report("runs", metrics=["AUROC"], annotations=data_folder / "test.jsonl", negatives="absent")
    assert table["AUROC"][1] == 50


def test_a_threshold_in_a_report_passes_over_a_row_of_highlight_scores(write_jsonl):
    label = {"qid": 0, "vid": "v", "query": "q", "duration": 4, "relevant_windows": [[0, 2]]}
    labels = write_jsonl("rated.jsonl", [label | {"relevant_clip_ids": [0], "saliency_scores": [[4]]}])
    write_jsonl("moments.jsonl", [{"qid": 0, "pred_relevant_windows": [[0, 2, 0.9]]}])
    write_jsonl("clips.jsonl", [{"qid": 0, "pred_saliency_scores": [1, 0]}])
    table = report(["moments.jsonl", "clips.jsonl"], metrics=["mIoU", "HL-Hit1"], annotations=labels, min_score=0.5)
    assert (table["mIoU"][1], table["HL-Hit1"][2]) == (100, 100)
    with pytest.raises(InputError, match="need moments"):
        evaluate("clips.jsonl", labels, min_score=0.5)


def test_a_negative_whose_score_is_nan_is_refused():
    with pytest.raises(InputError, match="NaN"):
        evaluate("q.jsonl", "present.jsonl", negatives=[Answer(0, [Moment(0, 1, float("nan"))])])
