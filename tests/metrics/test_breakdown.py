import json

import pytest


@pytest.mark.parametrize(
    ("by", "expected"),
    [
        ("length", {"0-5s": (2, 50), "5-10s": (0, None), "10-30s": (1, 0), "30-60s": (0, None), "60s+": (1, 100)}),
        ("position", {"0-20%": (1, 100), "20-40%": (0, None), "40-60%": (1, 100), "80-100%": (1, 0)}),
    ],
)
def test_a_breakdown_on_paper(by, expected, vmr_zoo, write_jsonl):
    # The first query's short window is found, and its other is not. The second lies past its video's end.
    cases = [([[0, 5], [10, 30]], [0, 5]), ([[100, 104]], [0, 5]), ([[10, 90]], [10, 90])]
    rows = [
        {"qid": n, "vid": "v", "query": "q", "duration": 100, "relevant_windows": x, "pred_relevant_windows": [[*y, 1]]}
        for n, (x, y) in enumerate(cases)
    ]
    command = "evaluate", write_jsonl("both.jsonl", rows), "--annotations=both.jsonl", f"--by={by}"
    scores = json.loads(vmr_zoo(*command, "--json").out)
    assert {name: (scores[f"queries-{name}"], scores[f"R1@0.5-{name}"]) for name in expected} == expected
    assert all(name in vmr_zoo(*command).out for name in expected)
