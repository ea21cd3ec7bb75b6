"""From a few timestamps: training on them alone, weak supervision, and pre-training on pseudo-labels of the rest.

    python -m benchmarks.pseudo_labels ROOT OUT --glove FILE

Each seed draws whole videos from the train split until it has so many labels. Every model is scored on the test split
after its last epoch, so the val split's timestamps choose no checkpoint.
"""

from argparse import ArgumentParser
from pathlib import Path

import pandas as pd

from benchmarks.few_labels import drawn
from vmr_zoo.annotations import read_annotations, write_annotations
from vmr_zoo.metrics.scoring import score
from vmr_zoo.training.cli import RecipeCLI

_METRICS = ["R1@0.5", "R1@0.7", "mAP"]
_WEAK, _SUPERVISED = "--config=ddcnet_plus_small", "--config=drnet_plus_small"
_CAUTIOUS = "--config=ema", "--model.input_dropout=0.7"
_NO_VALIDATION = "--trainer.limit_val_batches=0"
_TRANSFORMS = "--data.transforms=[{class_path: Splice, p: 0.5}, DropWords]"
_ON_FEW = *_CAUTIOUS, "--model.dropout=0.3", "--model.head.evidence_weight=12"
_ALONE = *_ON_FEW, _TRANSFORMS, "--trainer.max_epochs=24"
_PRETRAINING = *_CAUTIOUS, _TRANSFORMS, "--trainer.max_epochs=10", "--data.min_score=0.35"
_FINE_TUNING = *_ON_FEW, "--trainer.max_epochs=6", "--model.lr=5e-4"


def one_seed(root: Path, out: Path, glove: Path, labels: int, seed: int) -> dict[str, dict[str, float | None]]:
    out.mkdir(parents=True)
    records = read_annotations(root / "train.jsonl")
    write_annotations(out / "few.jsonl", few := drawn(records, labels, seed))
    write_annotations(out / "rest.jsonl", [x.without_labels() for x in records if x not in few])
    scores = {}

    def run(command: str, name: str, recipe: str, *flags: str) -> RecipeCLI:
        data = f"--data.root={root}", "--data.text_features=false", f"--trainer.default_root_dir={out / name}"
        return RecipeCLI(command, [recipe, *flags, *data, "--trainer.enable_progress_bar=false"]).prepare().execute()

    def trained(name: str, recipe: str, *flags: str) -> Path:
        fit = run("fit", name, recipe, *flags, f"--model.glove={glove}", f"--seed_everything={seed}", _NO_VALIDATION)
        last = fit.run.folder / "last.ckpt"
        scores[name] = score(run("test", name, recipe, f"--ckpt_path={last}").model.results)
        return last

    true = f"--data.train_labels={out / 'few.jsonl'}"
    trained("few", _SUPERVISED, *_ALONE, true)
    weak = trained("weak", _WEAK)
    labelling = run("predict", "labels", _WEAK, f"--ckpt_path={weak}", f"--data.test_labels={out / 'rest.jsonl'}")
    pseudo = f"--data.train_labels={labelling.run.folder / 'predictions.jsonl'}"
    pretrained = trained("pretrained", _SUPERVISED, *_PRETRAINING, pseudo)
    trained("fine-tuned", _SUPERVISED, *_FINE_TUNING, true, f"--init_from={pretrained}")
    return scores


def main() -> None:
    parser = ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("root", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--glove", type=Path, required=True)
    parser.add_argument("--labels", type=int, default=300)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    given = parser.parse_args()
    rows = [
        {"model": name, "seed": seed, **scores}
        for seed in given.seeds
        for name, scores in one_seed(
            given.root, (given.out / str(seed)).resolve(), given.glove, given.labels, seed
        ).items()
    ]
    table = pd.DataFrame(rows).set_index(["model", "seed"])[_METRICS]
    print(table.groupby("model", sort=False).agg(["mean", "std"]).round(2).to_string())
    gains = table.loc["fine-tuned"] - table.loc["weak"]
    print("\nThe fine-tuned model minus the one that made its labels:", gains.round(2).to_string(), sep="\n")


if __name__ == "__main__":
    main()
