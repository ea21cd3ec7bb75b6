import shutil
from pathlib import Path

import pytest
import torch
from torch import nn

from vmr_zoo import evaluate, report
from vmr_zoo.reports.cost import per_query_costs

TIME, WIDTH = 50, 32
PROJECTION, ATTENTION = 2 * TIME * WIDTH * WIDTH, 2 * 2 * TIME * TIME * WIDTH


class Model(nn.Module):
    device = torch.device("cpu")

    def __init__(self, step):
        super().__init__()
        self.step = step

    def read(self, x):
        yield self.step(x)


@pytest.mark.parametrize(
    ("step", "flops"),
    [
        (lambda x: nn.functional.scaled_dot_product_attention(x[None], x[None], x[None]), ATTENTION),
        (nn.TransformerEncoderLayer(WIDTH, 2, WIDTH, batch_first=True), 6 * PROJECTION + ATTENTION),
        (nn.LSTM(WIDTH, WIDTH, batch_first=True), 8 * PROJECTION),
    ],
    ids=["attention", "transformer", "lstm"],
)
def test_fused_layers_count_as_on_paper(step, flops):
    assert per_query_costs(Model(step).eval(), [torch.ones(1, TIME, WIDTH)])["GFLOPs"] == pytest.approx(flops / 1e9)
    assert torch.backends.mha.get_fastpath_enabled() and torch.backends.mkldnn.enabled


def test_memory_is_the_most_at_once_for_the_largest_query():
    model = Model(lambda x: ((x + x) + x) + x)  # The first sum is freed before the third is made.
    assert per_query_costs(model, [torch.ones(10), torch.ones(250_000), torch.ones(10)])["memory-MB"] == 2


@pytest.mark.slow
def test_runs_have_costs_and_every_metric_and_lose_only_what_needs_their_data(tiny, vmr_zoo, data_folder, caplog):
    tiny("fit")
    tiny("test")
    tiny("predict")  # Its config has options that `test` lacks.
    for command, model in {"validate": "FixedSpan", "fit": "QueryOnly"}.items():
        flags = "--data=MomentDataModule", f"--data.root={data_folder}", f"--trainer.default_root_dir=runs/{model}"
        assert vmr_zoo(command, f"--model=vmr_zoo.{model}", *flags, "--trainer.max_epochs=1").status == 0
    Path("runs/drnet_small").rename("runs/moved")
    assert report("runs/moved", cost=True)["GFLOPs"][1] > 0
    before = sorted(data_folder.parent.rglob("*"))
    table = report("runs", "val", metrics=["mAP@0.55", "mIoU-10-30s"], cost=True).set_index("run")
    assert [*table.index] == ["drnet_small", "FixedSpan", "QueryOnly"] and before == sorted(
        data_folder.parent.rglob("*")
    )
    scores = evaluate("runs/moved/version_0/val_predictions.jsonl", data_folder / "val.jsonl")
    assert table["mAP@0.55"].iloc[0] == pytest.approx(scores["mAP@0.55"])
    assert table["GFLOPs"].iloc[0] > table["GFLOPs"].iloc[2] > table["GFLOPs"].iloc[1] == 0
    assert (table[["latency-ms", "memory-MB"]] > 0).all(axis=None)

    shutil.rmtree(data_folder)
    bare = report("runs", "val", metrics=["mAP@0.55"], cost=True).set_index("run")
    assert bare["GFLOPs"].isna().all() and "need its checkpoint and its data" in caplog.text
    assert bare[["mAP@0.55", "parameters", "minutes"]].equals(table[["mAP@0.55", "parameters", "minutes"]])
