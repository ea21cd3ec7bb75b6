"""`drnet_clip_small` beside `similarity_plus`, from a few of a data folder's labels.

    python -m benchmarks.few_labels ROOT OUT [flags, such as --data.text_features clip_text]

Each seed draws whole videos from the train split until it has so many labels, and 12 queries from the val split
likewise. Both recipes see those alone, and are scored on the whole test split.
"""

import random
from argparse import ArgumentParser
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from vmr_zoo.annotations import read_annotations, write_annotations
from vmr_zoo.metrics.scoring import score
from vmr_zoo.training.cli import RecipeCLI
from vmr_zoo.training.corpus import CorpusSearch
from vmr_zoo.types import Annotation

_VAL_QUERIES = 12


def drawn(records: Sequence[Annotation], count: int, seed: int) -> list[Annotation]:
    vids = sorted({x.vid for x in records})
    order = {vid: place for place, vid in enumerate(random.Random(seed).sample(vids, len(vids)))}
    return sorted(records, key=lambda x: order[x.vid])[:count]


def tested(flags: list[str]) -> dict[str, float | None]:
    run = RecipeCLI("test", flags).prepare().execute()
    search, scores = CorpusSearch(run.model.eval(), run.datamodule, "test", 5), score(run.model.results)
    records = search.dataset.annotations
    hits = [x.vid in (records[n].vid for n in found) for x, found in zip(records, search.shortlists(), strict=True)]
    return {"R1@0.5": scores["R1@0.5"], "mAP": scores["mAP"], "VR@5": 100 * sum(hits) / len(hits)}


def main() -> None:
    parser = ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("root", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--labels", type=int, nargs="+", default=[20, 60, 200])
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    options, given = parser.parse_known_args()
    rows = []
    for labels in options.labels:
        for seed in options.seeds:
            folder = (options.out / f"{labels}_{seed}").resolve()
            folder.mkdir(parents=True)
            flags = [f"--data.root={options.root}", f"--seed_everything={seed}", *given]
            for split, count in {"train": labels, "val": _VAL_QUERIES}.items():
                records = drawn(read_annotations(options.root / f"{split}.jsonl"), count, seed)
                write_annotations(folder / f"{split}.jsonl", records)
                flags.append(f"--data.{split}_labels={folder / split}.jsonl")
            for recipe in ("similarity_plus", "drnet_clip_small"):
                chosen = [f"--config={recipe}", f"--trainer.default_root_dir={folder / recipe}", *flags]
                if recipe != "similarity_plus":
                    RecipeCLI("fit", chosen).prepare().execute()
                rows.append({"labels": labels, "recipe": recipe, "seed": seed, **tested(chosen)})
    table = pd.DataFrame(rows).set_index(["recipe", "labels", "seed"])
    gains = table.loc["drnet_clip_small"] - table.loc["similarity_plus"]
    print(table.groupby(["labels", "recipe"]).agg(["mean", "std"]).round(2).to_string())
    print("\nThe trained model minus similarity_plus:", gains.round(2).to_string(), sep="\n")


if __name__ == "__main__":
    main()
