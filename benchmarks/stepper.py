"""Runs one recipe's `fit` or `test` a step at a time, for `benchmarks.steps`.

It uses only what every release offers, so that it can run on an older checkout too, with that checkout's recipe.
"""

import copy
import logging
import runpy
import sys
import time
import warnings
from collections.abc import Callable
from contextlib import nullcontext
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple
from unittest.mock import patch

import torch
import yaml

from benchmarks.operators import HostSyncs, Operators

REPOSITORY = Path(__file__).parents[1]
TINY = 16  # The width of the features and of the model, at which a step is all the host's work.
WARM_UP = 5  # Steps. A CUDA graph is recorded at its second call, and replayed from its third.


class Case(NamedTuple):
    recipe: str
    stage: str  # "fit" or "test"
    root: Path
    rounds: int
    device: str = "cpu"
    bf16: bool = False
    layer: str | None = None  # In place of the recipe's.
    backend: str | None = None  # The scan's.
    tiny: bool = False
    compiled: bool = False


def recipe_file(name: str, checkout: Path | None) -> Path:
    return (checkout or REPOSITORY) / "recipes" / f"{name}.yaml"


def run(case: Case, checkout: Path | None, pipe: Connection) -> None:
    """Send the counts of operators and host syncs. Then, whenever asked, the seconds of a step and of its floor."""
    if checkout:
        sys.path.insert(0, str(checkout / "src"))
    from lightning import Trainer
    from lightning.pytorch.callbacks import LambdaCallback

    warnings.simplefilter("ignore")
    logging.disable(logging.INFO)
    torch.set_num_threads(1)
    torch.manual_seed(0)
    recipe = yaml.safe_load(recipe_file(case.recipe, checkout).read_text())
    model, batch = _build(case, recipe)
    syncs = None if checkout else _host_syncs(model, batch, case.stage)
    for module in model.modules():
        if case.backend and hasattr(module, "backend"):
            module.backend = case.backend
    turns = _Turns(pipe, case.device, syncs, 2 + WARM_UP * case.compiled, case.compiled and not checkout)
    hooks = {f"on_{x}_batch_{end}": getattr(turns, end) for x in ("train", "test") for end in ("start", "end")}
    trainer = Trainer(
        accelerator=case.device,
        devices=1,
        precision="bf16-mixed" if case.bf16 else "32-true",
        max_epochs=1,
        limit_val_batches=0,
        gradient_clip_val=recipe["trainer"].get("gradient_clip_val"),
        inference_mode=False,  # Under it, a dispatch mode sees `linear` and `matmul` whole.
        callbacks=LambdaCallback(**hooks),
        **dict.fromkeys(["logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"], False),
    )
    loader = torch.utils.data.DataLoader([batch] * (case.rounds + turns.first), batch_size=None)
    # As the commands do. It goes by its file, since the other checkout may lack it.
    keeping_freed_memory = runpy.run_path(f"{REPOSITORY}/src/vmr_zoo/ops/memory.py")["keeping_freed_memory"]
    with keeping_freed_memory(case.device == "cpu"):
        if case.stage == "fit":
            trainer.fit(model, loader)
        else:
            trainer.test(model, loader, verbose=False)


def _build(case: Case, recipe: dict) -> tuple[Any, Any]:
    import vmr_zoo
    from vmr_zoo.data import MomentDataModule

    wanted = ("video_features", "batch_size", "max_clips")
    data = MomentDataModule(case.root, **{k: v for k, v in recipe["data"]["init_args"].items() if k in wanted})
    settings = recipe["model"]["init_args"] | ({"layer": case.layer} if case.layer else {})
    settings |= {"hidden_dim": TINY} if case.tiny else {}
    model_class = getattr(vmr_zoo, recipe["model"]["class_path"].removeprefix("vmr_zoo."))
    model = model_class(**{"video_dim": data.video_dim, "text_dim": data.text_dim} | settings)
    model.prepare(data.dataset("train").annotations)
    return model, next(iter(data.train_dataloader()))


def _host_syncs(model: Any, batch: Any, stage: str) -> int:
    model, batch = copy.deepcopy(model).to("meta").train(stage == "fit"), batch.to("meta")
    no_autocast = patch("torch.autocast", lambda *_, **__: nullcontext())  # It knows no meta device.
    with no_autocast, HostSyncs() as syncs, torch.set_grad_enabled(stage == "fit"):
        if stage == "fit":
            sum(model.losses(batch).values()).backward()
        else:
            model.test_step(batch, 0)
    return syncs.count


class _Turns:
    """The first step warms up, the second is recorded, and from the `first` each waits for its turn and is timed."""

    def __init__(self, pipe: Connection, device: str, syncs: int | None, first: int, compiles: bool) -> None:
        self.first, self.compiles = first, compiles
        self.pipe, self.device, self.syncs, self.operators = pipe, device, syncs, Operators()
        self.floor: Callable[[], None] = lambda: None

    def now(self) -> float:
        torch.get_device_module(self.device).synchronize()
        return time.process_time() if self.device == "cpu" else time.perf_counter()

    def start(self, trainer: object, model: object, batch: object, index: int, *_: object) -> None:
        if index == 1:
            self.operators.__enter__()
        elif index >= self.first:
            self.pipe.recv()
            self.started = self.now()

    def end(self, trainer: object, model: Any, outputs: object, batch: object, index: int, *_: object) -> None:
        if index == 1:
            self.operators.__exit__(None, None, None)
            if self.syncs is not None:  # An older checkout's floor is not wanted.
                self.floor = self.operators.floor()
            self.pipe.send((self.operators.count, self.syncs))
            if self.compiles:
                model.compile_steps()
        elif index >= self.first:
            ended = self.now()
            self.floor()
            self.pipe.send((ended - self.started, self.now() - ended))
