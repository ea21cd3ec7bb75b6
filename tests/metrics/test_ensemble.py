import json
import random
import shutil
from pathlib import Path

import pytest

from vmr_zoo import InputError, ensemble, evaluate, report
from vmr_zoo.annotations import read_predictions

W, S, C = "pred_relevant_windows", "pred_saliency_scores", "pred_corpus_moments"


@pytest.fixture
def files(write_jsonl):
    """Each argument is a file's rows, or its only row."""
    return lambda *contents: [
        write_jsonl(f"{name}.jsonl", x if isinstance(x, list) else [{"qid": 1} | x])
        for name, x in zip("abcd", contents, strict=False)
    ]


def rows(path):
    return [json.loads(x) for x in Path(path).read_text().splitlines()]


def test_a_case_worked_on_paper(files, vmr_zoo):
    """A span with an IoU of 0.65 is half a hit. Of the votes 1, 1, 1 and 1/2, [0, 20] has 1 + 1/2 + 1/2 = 2.

    That leaves 1 for [50, 60], and 1/2 for [0, 13]. The agreement is (1 + 0.65 + 1/2) / 3.
    """
    paths = files(
        {W: [[0, 20, -3.0]], S: [1, 3], "duration": 60},
        {"qid": "1", W: [[0, 13]], S: [-500, -700], "vid": "v"},
        {W: [[50, 60, 900], [0, 20, 800]], S: [0.1, 0.2], "query": "A dog."},
    )
    result = vmr_zoo("ensemble", *paths, "--out", "new/out.jsonl")
    assert (result.status, result.out, result.err) == (0, "new/out.jsonl\n", "")
    (row,) = rows("new/out.jsonl")
    assert [x[:2] for x in row[W]] == [[0, 20], [50, 60], [0, 13]]
    assert [x[2] for x in row[W]] == pytest.approx([2.15 / 3, 2.15 / 6, 2.15 / 12], abs=1e-6)
    assert row[S] == pytest.approx([-1 / 3, 1 / 3], abs=1e-6)
    assert row.items() >= {"qid": 1, "query": "A dog.", "vid": "v", "duration": 60}.items()
    assert read_predictions("new/out.jsonl") == ensemble(paths)


@pytest.mark.parametrize("seed", range(5))
def test_order_and_scale_do_not_count_and_a_file_agrees_with_itself(seed, files, tmp_path):
    rng = random.Random(seed)

    def model():
        for qid in range(30):
            spans = [sorted(rng.choices(range(0, 40, 4), k=2)) for _ in range(rng.choice([0, 1, 1, 3, 12]))]
            moments = [[*x, 1 / (n + 1)] for n, x in enumerate(spans)]
            corpus = [[rng.choice("uv"), *x] for x in moments]
            yield {"qid": qid, W: moments, C: corpus, S: [rng.random() for _ in range(rng.choice([5, 6]))]}

    a, b, c = ([*model()] for _ in range(3))
    answers = ensemble(files(a, b, c), tmp_path / "one")
    other = [x | {"qid": str(x["qid"]), W: [[*y[:2], 90 * y[2] - 500] for y in x[W]]} for x in a]
    other = [x | {S: [1024 * y - 7 for y in x[S]]} for x in rng.sample(other, len(other))]
    ensemble(files(c, other, b), tmp_path / "two")
    assert (tmp_path / "one").read_bytes() == (tmp_path / "two").read_bytes()

    for answer, *given in zip(answers, a, b, c, strict=True):
        spans, scores = [x[:2] for x in answer.moments], [x.score for x in answer.moments]
        offered = {tuple(y[:2]) for x in given for y in x[W]}
        assert len(spans) == len({*spans}) >= min(len(offered), 10) and {*spans} <= offered
        assert scores == sorted(scores, reverse=True) and all(0 < x <= 1 for x in scores)
    for answer, row in zip(ensemble(files(a, a)), a, strict=True):
        assert answer.moments[:1] == [(*x[:2], 1) for x in row[W][:1]]
        assert answer.corpus[:1] == [(*x[:3], 1) for x in row[C][:1]]


def test_the_first_score_is_the_agreement_and_an_empty_answer_counts(files, caplog):
    a, b = [[[0, 10]], [[0, 10]], [[0, 10]], []], [[[0, 10], [20, 30]], [[0, 8]], [], []]
    answers = ensemble(files(*([{"qid": n, W: x} for n, x in enumerate(own)] for own in (a, b))))
    assert [[y.score for y in x.moments[:1]] for x in answers] == [[1], [0.9], [0.5], []]
    assert "b.jsonl, 2 answers have no moment, such as qid 2" in caplog.text


def test_corpus_moments_vote_within_their_video(files):
    a = {"vid": "u", "duration": 30, C: [["u", 0, 10, 9], ["w", 0, 10, 8]]}
    b = {"vid": "u.mp4", C: [["v", 0, 10, 9], ["u.mp4", 0, 10, 8]]}
    (answer,) = ensemble(files(a, b))
    assert answer.corpus == [("u", 0, 10, 0.75), ("v", 0, 10, 0.5), ("w", 0, 10, 0.25)]


def test_what_only_some_files_hold_is_kept_or_named(files, tmp_path, caplog):
    (answer,) = ensemble(files({W: [[0, 5]], "pred_exist_score": 0.3}, {S: [2, 2, 2]}, {S: [0, 4]}))
    assert (answer.moments, answer.saliency) == ([(0, 5, 1)], [-0.5, 0.5, 0])
    assert "pred_exist_score" in caplog.text and f"{W} come from {tmp_path / 'a.jsonl'} alone" in caplog.text
    ensemble(files({S: [1, 2]}, {S: [2, 4]}), tmp_path / "out")
    assert rows(tmp_path / "out") == [{"qid": 1, S: [-1, 1], "vmr_zoo_format": 1}]


def test_other_ids_names_and_units(files, tmp_path, caplog):
    ours = [{"qid": n, "vid": f"v{n}", "query": f"Dog {n}.", W: [[n, 10, 1]]} for n in (1, 2)]
    theirs = [{"video": f"v{n}.mp4", "sentence": f"dog {n}", "pred": [5 * n, 50], "duration": 20} for n in (2, 1)]
    ensemble(files(ours, theirs), tmp_path / "out", prediction_unit=["seconds", "percent"])
    assert [(x[W], x["duration"]) for x in rows(tmp_path / "out")] == [([[2, 10, 1]], 20), ([[1, 10, 1]], 20)]
    assert "leaves out" not in caplog.text
    with pytest.raises(InputError, match=r"c\.jsonl could follow either"):
        ensemble(files(ours, theirs, [{"qid": n, W: []} for n in (1, 2)]))


ROW = {"qid": 7, "vid": "video1", "query": "A dog.", "duration": 30, W: [[0, 5, 1]], S: [0.0] * 15}
MANY = [{"qid": n, W: [[n, n + 5, 2], [0, 1, 1]]} for n in range(20)]


@pytest.mark.parametrize(
    ("a", "b", "message"),
    [
        ([ROW], [ROW, ROW | {"qid": 8, "query": "A cat."}], "a.jsonl has no answer to 1 of .* qid 8"),
        ([ROW], [ROW | {"vid": "video10"}], "qid 7, the video is 'video1'"),
        ([ROW], [ROW | {"query": "A cat."}], "qid 7, the sentence"),
        ([ROW], [ROW | {"duration": 60}], "qid 7, the duration"),
        ([ROW], [ROW | {"duration": "long"}], "b.jsonl, line 1: expected the duration"),
        ([ROW], [ROW | {S: [0.0] * 30}], "qid 7, the number of clips"),
        ([ROW], [ROW, {"qid": 8, W: []}], f"no {S} for qid 8"),
        ([ROW], [], "b.jsonl holds no predictions"),
        ([ROW], [{"qid": 7, W: [[0, 5000]]}], "b.jsonl.* --prediction_unit milliseconds"),
        (MANY, [x | {W: [[25 * y for y in x[W][0]]]} for x in MANY], "different units"),
        (MANY, [x | {W: x[W][::-1]} for x in MANY], "lower score first"),
    ],
)
def test_files_that_do_not_belong_together_are_refused(a, b, message, files, tmp_path):
    with pytest.raises(InputError, match=message):
        ensemble(files(a, b), tmp_path / "out")
    assert sorted(x.name for x in tmp_path.iterdir()) == ["a.jsonl", "b.jsonl"]


def test_no_file_is_written_over(files, vmr_zoo):
    a, b = files([ROW], [ROW])
    Path("link").symlink_to("nowhere")
    for out in (a, "link", "."):
        result = vmr_zoo("ensemble", a, b, "--out", out)
        assert result.status == 1 and "exists already" in result.err
    assert rows(a) == [ROW] and "two prediction files" in vmr_zoo("ensemble", a, "--out", "new").err


def test_the_notes_of_a_members_run_reach_the_report(repository, tmp_path):
    run = Path(shutil.copytree(repository / "tests/released/74614ac/runs/drnet/version_1", tmp_path / "version_0"))
    record = json.loads((run / "run.json").read_text()) | {"seen_videos": {"test": 2}, "pseudo_labels": True}
    (run / "run.json").write_text(json.dumps(record))
    ensemble([run / "predictions.jsonl"] * 2, first := tmp_path / "first.jsonl")
    ensemble([first] * 2, second := tmp_path / "second.jsonl")
    notes = report([first, second], annotations=run / "test_labels.jsonl")["note"].tolist()
    assert notes == ["scored on training videos; trained on pseudo-labels"] * 2


@pytest.mark.realdata
@pytest.mark.slow
def test_three_published_models_have_a_higher_map_than_each_alone(real_data, tmp_path):
    paths = [real_data / f"evaluator/{x}_val.jsonl" for x in ("moment_detr", "qd_detr", "univtg")]
    labels = real_data / "annotations/qvhighlights/highlight_val_release.jsonl"
    ensemble(paths, tmp_path / "out.jsonl")
    assert evaluate(tmp_path / "out.jsonl", labels)["mAP"] > 1 + max(evaluate(x, labels)["mAP"] for x in paths)
